"""What `run`'s options do to the project's policy, and what that policy refuses at the door."""

import shlex
from argparse import Namespace
from collections.abc import Sequence

from gitwitness.model.errors import Refused, UsageError
from gitwitness.model.findings import KINDS
from gitwitness.model.patterns import matches
from gitwitness.model.policy import Policy, Rule, Rules
from gitwitness.model.redact import redact_argv
from gitwitness.model.settings import nearest


def with_options(policy: Policy, options: Namespace) -> Policy:
    rules = []
    for what in options.allow:
        kind, _, name = what.partition(":")
        if what != "own-branch" and kind not in KINDS:
            raise UsageError(f"--allow cannot be {what!r}", nearest(kind, (*KINDS, "own-branch")))
        rules += [] if what == "own-branch" else [Rule(f"--allow {what}", kind=kind, name=name or None)]
    if options.provoke and options.portable:
        raise UsageError("--provoke needs the kernel", "Leave out --portable.")
    if options.base and not (options.isolate or policy.isolate):
        raise UsageError("--base says where an isolated worktree starts", "Add --isolate.")
    return policy._replace(
        allow=Rules((*rules, *policy.allow)),
        own_branch=policy.own_branch or "own-branch" in options.allow,
        warn_only=policy.warn_only or options.warn_only,
        gaps=options.gaps or policy.gaps,
        require_tests=policy.require_tests or options.require_tests,
        isolate=(policy.isolate or options.isolate) and not options.no_isolation,
        base=options.base or policy.base,
    )


def refuse_unlisted(policy: Policy, command: Sequence[str]) -> None:
    if policy.commands is not None and not any(_is_listed_as(entry, command) for entry in policy.commands):
        listed = "; ".join(policy.commands) or "none"
        raise Refused(f"the policy does not list `{shlex.join(redact_argv(command))}`", f"Its commands are: {listed}")


def _is_listed_as(entry: str, command: Sequence[str]) -> bool:
    """Word by word. A last word `*` stands for any further arguments."""
    words = shlex.split(entry)
    if words[-1:] == ["*"]:
        words, command = words[:-1], command[: len(words) - 1]
    return len(words) == len(command) and all(map(matches, words, command))
