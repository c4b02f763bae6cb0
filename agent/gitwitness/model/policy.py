"""What a project and a host allow, and which rule covers a change."""

import time
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from gitwitness.model.findings import Change
from gitwitness.model.patterns import has_wildcard, matches, matches_test, test_stem


class Suspect(NamedTuple):
    """Who made a change, as far as rules care."""

    test: str | None
    fixture: str | None
    programs: Collection[str]  # names of the writer and its ancestors in the run
    subcommand: str | None = None  # git's


class Rule(NamedTuple):
    """Allows the changes that match every field that it sets."""

    reason: str
    test: str | None = None
    fixture: str | None = None
    kind: str | None = None
    name: str | None = None
    path: str | None = None
    program: str | None = None
    expires: str | None = None  # the last day on which it holds, as YYYY-MM-DD

    def has_expired(self) -> bool:
        return self.expires is not None and self.expires < time.strftime("%Y-%m-%d", time.gmtime())

    def applies_to(self, suspect: Suspect) -> bool:
        return (
            (self.test is None or matches_test(self.test, suspect.test))
            and (self.fixture is None or matches(self.fixture, suspect.fixture))
            and (self.program is None or any(matches(self.program, name) for name in suspect.programs))
        )

    def covers(self, change: Change, suspect: Suspect) -> bool:
        if self.kind == "command" and suspect.subcommand:  # to allow a command is to allow what it does
            change = Change(kind="command", path=change["path"], name=suspect.subcommand)
        # git cannot move a ref without logging it.
        logged = change["kind"] == "reflog" and self.kind in ("ref", "head") and suspect.subcommand
        return (
            bool(logged or self.kind in (None, change["kind"]))
            and (self.name is None or _name_matches(self.name, change))
            and (self.path is None or matches(self.path, change["path"]))
            and self.applies_to(suspect)
        )


def _name_matches(pattern: str, change: Change) -> bool:
    if change["kind"].endswith("config"):  # people write core.hooksPath, and git reports core.hookspath
        return matches(pattern.lower(), change["name"] and change["name"].lower())
    return matches(pattern, change["name"])


class Rules(tuple[Rule, ...]):
    """Indexed by test: a baseline holds thousands, nearly all for some other one."""

    def for_test(self, test: str | None) -> list[Rule]:
        return [*(self._by_test.get(test_stem(test), ()) if test else ()), *self._by_test.get(None, ())]

    @cached_property
    def _by_test(self) -> dict[str | None, list[Rule]]:
        rules: dict[str | None, list[Rule]] = {}
        for rule in self:
            stem = test_stem(rule.test) if rule.test else None
            rules.setdefault(None if stem is None or has_wildcard(stem) else stem, []).append(rule)
        return rules


class Policy(NamedTuple):
    allow: Rules = Rules()
    own_branch: bool = False
    protected: Sequence[str] = ()
    label_variables: Sequence[str] = ()
    warn_only: bool = False
    gaps: str = "fail"
    require_tests: bool = False
    isolate: bool = False
    base: str | None = None
    commands: Sequence[str] | None = None  # the only ones that `run` may start
    # Only a host sets these two.
    never_allow: Sequence[str] = ()
    enforce: bool = False

    def under(self, host: "Policy") -> "Policy":
        """This project's policy on a host, which it cannot weaken."""
        return self._replace(
            allow=Rules(host.allow + self.allow),
            protected=tuple(dict.fromkeys((*host.protected, *self.protected))),
            label_variables=tuple(dict.fromkeys((*host.label_variables, *self.label_variables))),
            warn_only=self.warn_only and not host.enforce,
            gaps="fail" if host.enforce else self.gaps,
            never_allow=host.never_allow,
        )

    def reason_for(self, change: Change, suspect: Suspect, marked: Iterable[Rule] = ()) -> str | None:
        """Why this change is allowed, or None if it is not."""
        if change["kind"] in self.never_allow:
            return None
        return next((rule.reason for rule in self.rules_for(suspect, marked) if rule.covers(change, suspect)), None)

    def rules_for(self, suspect: Suspect, marked: Iterable[Rule] = ()) -> list[Rule]:
        """`marked` are the rules from the test's own markers."""
        rules = (*marked, *self.allow.for_test(suspect.test))
        return [rule for rule in rules if rule.applies_to(suspect) and not rule.has_expired()]
