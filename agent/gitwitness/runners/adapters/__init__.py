"""Adapters for the runners that name no test by themselves. None needs an edit to the project."""

import json
import os
from collections.abc import MutableMapping

from gitwitness.model.findings import Finding

_HERE = os.path.dirname(os.path.abspath(__file__))


def add_adapters(environment: MutableMapping[str, str]) -> None:
    """Any command may lead to Python or Node, so both always get theirs. The user's own settings stay."""
    additions = {
        "PYTHONPATH": (os.path.join(_HERE, "site"), os.pathsep),
        "NODE_OPTIONS": ("--require " + json.dumps(os.path.join(_HERE, "node.cjs"), ensure_ascii=False), " "),
    }
    for name, (ours, separator) in additions.items():
        if ours not in environment.get(name, ""):
            environment[name] = separator.join(filter(None, (ours, environment.get(name))))


def identify_tests(finding: Finding) -> tuple[list[str], bool]:
    """The tests that a finding in a test program could belong to, and whether the only one is certain."""
    from gitwitness.runners.adapters.candidates import candidates_for

    return candidates_for(finding)
