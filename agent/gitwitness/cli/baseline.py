"""gitwitness baseline"""

import json
import os
from argparse import Namespace

from gitwitness.api import History
from gitwitness.git.discovery import find_live_repository
from gitwitness.git.files import LOCAL
from gitwitness.model.errors import UsageError
from gitwitness.model.findings import Finding, subject
from gitwitness.model.patterns import has_wildcard, test_stem
from gitwitness.model.policy import Rule, Suspect
from gitwitness.model.policy_file import BASELINE_FILE, load_baseline, rule_to_json
from gitwitness.model.query import MAX_LIMIT, Query
from gitwitness.model.text import printable

REASON = "in the baseline"
HEADER = "# Known offenders, written by `gitwitness baseline`. They are reported, and fail nothing.\n"


def _rules_for(finding: Finding) -> list[Rule]:
    """By kind and not by name: a test often makes up a new name each time."""
    test, fixture = subject(finding), finding["fixture"]
    if test is None and fixture is None:  # with no test to tie it to, be exact
        return [
            Rule(REASON, kind=c["kind"], name=c["name"], path=None if c["name"] else c["path"])
            for c in finding["changes"]
        ]
    if finding["blocked"]:  # it was stopped, so what it would go on to do is not known
        return [Rule(REASON, test, fixture)]
    return [Rule(REASON, test, fixture, change["kind"]) for change in finding["changes"]]


def _is_used(rule: Rule, findings: list[Finding]) -> bool:
    return any(
        rule.covers(change, Suspect(subject(finding), finding["fixture"], [rule.program or ""], None))
        for finding in findings
        for change in finding["changes"]
    )


def _label(rule: Rule) -> str:
    return printable(" ".join(filter(None, (rule.test, rule.fixture and f"fixture {rule.fixture}", *rule[3:6]))))


def _toml(rule: Rule) -> str:
    # A JSON string is a TOML string, if characters beyond the first plane stay as they are and DEL does not.
    quoted = {
        key: json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        for key, value in rule_to_json(rule).items()
    }
    return "\n[[allow]]\n" + "".join(f"{key} = {value}\n" for key, value in quoted.items())


def baseline(options: Namespace) -> int:
    repository = find_live_repository(options.repo, os.environ)
    existing = load_baseline(repository.worktree, LOCAL.read_settings)
    with History() as history:
        query = Query(run=options.run, repo=None if options.run else repository.common_dir, limit=MAX_LIMIT)
        run = next((run for run in history.runs(query._replace(limit=20)) if run["ended"]), None)
        if run is None:
            raise UsageError("there is no such run to record", "Run `gitwitness run --warn-only -- CMD` first.")
        found = history.violations(query._replace(run=run["run"]))
        ran = {test["test"] for test in history.tests(query._replace(run=run["run"]))}

    everything = found["violations"] + found["allowed"]
    by_stem: dict[str, list[Finding]] = {}
    for finding in everything:
        by_stem.setdefault(test_stem(subject(finding) or ""), []).append(finding)
    unused = [
        rule
        for rule in existing
        if not _is_used(
            rule, by_stem.get(test_stem(rule.test), []) if rule.test and not has_wildcard(rule.test) else everything
        )
    ]
    # A test that did not run, or a run that missed things, is no evidence that it was fixed.
    stale = {rule for rule in unused if options.prune or (rule.test in ran and not run["gaps"])}
    known = {rule._replace(reason=REASON) for rule in existing}
    new = list(dict.fromkeys(rule for f in found["violations"] for rule in _rules_for(f) if rule not in known))
    for word, rules in (("new", new), ("stale", sorted(stale, key=_label))):
        for rule in rules:
            print(f"{word:8} {_label(rule)}")
    for rule in unused:
        if rule not in stale:
            print(f"unproven {_label(rule)} (not seen in this run; --prune drops it)")
    if options.check:
        return int(bool(new or stale))
    kept = sorted({*existing, *new} - stale, key=_label)
    path = os.path.join(repository.worktree, BASELINE_FILE)
    try:
        with open(f"{path}.new", "w", encoding="utf-8") as file:
            file.write(HEADER + "".join(map(_toml, kept)))
        os.replace(f"{path}.new", path)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}", "Check the directory's permissions.") from None
    print(printable(f"{path}: {len(kept)} in all, {len(new)} new, {len(stale)} dropped (from run {run['run']})"))
    return 0
