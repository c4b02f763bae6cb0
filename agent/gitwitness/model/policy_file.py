"""Policy as it is written in files, in markers and on the socket."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from gitwitness.model.errors import UsageError
from gitwitness.model.findings import KINDS
from gitwitness.model.policy import Policy, Rule, Rules
from gitwitness.model.settings import Table, parse_toml

POLICY_FILE = "gitwitness.toml"
BASELINE_FILE = "gitwitness-baseline.toml"
SHARED_KEYS = ("allow", "protected", "label-variables")
PROJECT_KEYS = (*SHARED_KEYS, "own-branch", "warn-only", "gaps", "require-tests", "isolate", "base", "commands")
HOST_KEYS = (*SHARED_KEYS, "never-allow", "enforce")
MAX_LABEL_VARIABLES = 16


def parse_rule(table: Table, needs_subject: bool = True) -> Rule:
    fields = {key: table.get(key, str) for key in ("test", "fixture", "name", "path", "program")}
    kind, reason = table.choice("kind", KINDS), table.get("reason", str)
    if not reason or not reason.strip():
        table.fail("reason", "is missing", 'Say why this is allowed: reason = "…".')
    if needs_subject and kind is None and not any(fields.values()):
        table.fail("reason", "stands alone, which would allow everything", "Add test, kind, name, path or program.")
    import datetime  # only projects that have rules pay for this

    expires = table.values.get("expires")
    try:
        day = None if expires is None else datetime.date.fromisoformat(str(expires).strip()[:10]).isoformat()
    except ValueError:
        table.fail("expires", f"cannot be {expires!r:.80}", "Write a date as YYYY-MM-DD.")
    return Rule(reason, kind=kind, expires=day, **fields)


def parse_policy(table: Table) -> Policy:
    protected, variables = table.strings("protected"), table.strings("label-variables")
    for glob in protected:
        if glob.startswith("/") or ".." in glob.split("/") or glob.count("*") > 8:
            table.fail("protected", f"cannot hold {glob!r:.80}", "Give a path below the worktree, with 8 * at most.")
    if len(variables) > MAX_LABEL_VARIABLES or not all(re.fullmatch(r"\w{3,59}", v, re.ASCII) for v in variables):
        table.fail("label-variables", f"must be {MAX_LABEL_VARIABLES} names at most, of 3 to 59 letters, digits or _")
    for command in table.strings("commands"):
        try:
            shlex.split(command)
        except ValueError as error:
            table.fail("commands", f"cannot hold {command!r:.80}: {error}", "Quote its words as in a shell.")
    return Policy(
        allow=Rules(parse_rule(rule) for rule in table.tables("allow", Rule._fields)),
        own_branch=bool(table.get("own-branch", bool)),
        protected=tuple(glob.removeprefix("./") for glob in protected),
        label_variables=variables,
        warn_only=bool(table.get("warn-only", bool)),
        gaps=table.choice("gaps", ("fail", "warn")) or "fail",
        require_tests=bool(table.get("require-tests", bool)),
        isolate=bool(table.get("isolate", bool)),
        base=table.get("base", str),
        commands=None if table.values.get("commands") is None else table.strings("commands"),
        never_allow=table.choices("never-allow", KINDS),
        enforce=bool(table.get("enforce", bool)),
    )


def rule_to_json(rule: Rule) -> dict[str, str]:
    return {key: value for key, value in rule._asdict().items() if value is not None}


def policy_to_json(policy: Policy) -> dict[str, Any]:
    values = {key: getattr(policy, key.replace("-", "_")) for key in (*PROJECT_KEYS, *HOST_KEYS)}
    return values | {"allow": [rule_to_json(rule) for rule in policy.allow]}


def policy_from_json(values: object) -> Policy:
    return parse_policy(Table(values, "the policy", (*PROJECT_KEYS, *HOST_KEYS)))


def marker_rule(values: Mapping[str, Any], source: str) -> Rule:
    return parse_rule(Table(values, source, [key for key in Rule._fields if key != "test"]), needs_subject=False)


def load_baseline(worktree: str, read: Callable[[str], bytes | None]) -> tuple[Rule, ...]:
    path = os.path.join(worktree, BASELINE_FILE)
    content = read(path)
    return tuple(parse_policy(Table(parse_toml(content, path), path, ["allow"])).allow) if content else ()


def load_policy(worktree: str, read: Callable[[str], bytes | None]) -> Policy:
    """A project's policy, with its baseline. `read` gives None for a file that does not exist."""
    own, shared = os.path.join(worktree, POLICY_FILE), os.path.join(worktree, "pyproject.toml")
    tables = []
    if (content := read(own)) is not None:
        tables.append(Table(parse_toml(content, own), own, PROJECT_KEYS))
    # A pyproject.toml that says nothing to us is not ours to find fault with.
    if (content := read(shared)) and b"gitwitness" in content.lower().replace(b"\0", b""):
        tools = parse_toml(content, shared).get("tool")
        for name, values in tools.items() if isinstance(tools, dict) else ():
            if name.lower() == "gitwitness":
                tables.append(Table(values, shared, PROJECT_KEYS, "tool.gitwitness."))
    if len(tables) > 1:
        raise UsageError(f"both {own} and [tool.gitwitness] in {shared} hold policy", "Keep one of them.")
    policy = parse_policy(tables[0]) if tables else Policy()
    return policy._replace(allow=Rules(policy.allow + load_baseline(worktree, read)))
