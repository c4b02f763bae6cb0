"""Findings and reports, in the shape that their JSON has. docs/report.schema.json describes it."""

import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NotRequired, TypedDict, cast

REPORT_VERSION = 1

# A finding's status, and the list that a report files it under.
VIOLATION, ALLOWED, OUTSIDER = "violation", "allowed", "outsider"

# In the order in which a finding lists them: what people care about most comes first.
KINDS = (
    *("command", "config", "global-config", "head", "ref", "hook", "worktree", "protected-path"),
    *("index", "lock", "object", "other", "state", "reflog"),
)


class Change(TypedDict):
    kind: str
    path: str | None
    name: str | None
    before: NotRequired[str | None]
    after: NotRequired[str | None]


class Ancestor(TypedDict):
    pid: int
    uid: int | None
    exe: str | None
    argv: NotRequired[list[str]]
    cwd: NotRequired[str | None]


class Job(TypedDict):
    provider: str
    id: str
    url: str | None


class Finding(TypedDict):
    id: str
    status: str
    run: str | None
    host: str
    project: str
    repo: str
    worktree: str
    branch: str | None
    commit: str | None
    job: Job | None
    time: str
    test: str | None
    fixture: str | None
    phase: str | None
    candidates: list[str]
    suite: str | None
    label_source: str | None
    call_site: str | None
    attempted: list[str] | None
    late: bool
    during: str | None
    blocked: bool
    decoy: bool
    confidence: str
    cause: str | None
    cause_detail: str | None
    reason: str | None
    changes: list[Change]
    omitted_changes: int
    ancestry: list[Ancestor]


class Gap(TypedDict):
    reason: str
    detail: str


class SeenTest(TypedDict):
    test: str
    start: str
    end: str


class TracedCommand(TypedDict):
    run: str
    test: str | None
    time: str
    argv: list[str]
    cwd: str | None


class RunSummary(TypedDict):
    run: str
    mode: str
    host: str
    uid: int
    project: str
    repo: str
    worktree: str
    branch: str | None
    commit: str | None
    job: Job | None
    command: list[str]
    started: str
    ended: str | None
    exit_status: int | None
    tests_seen: int
    verdict: str
    gaps: list[Gap]
    survivors: list[Ancestor]


class Envelope(TypedDict):
    version: int
    verdict: str
    gaps: list[Gap]
    violations: list[Finding]
    allowed: list[Finding]
    outsiders: list[Finding]


class Report(RunSummary, Envelope):
    pass


def envelope(findings: Iterable[Finding], gaps: Sequence[Gap], observed: bool = True) -> Envelope:
    ordered = sorted(findings, key=lambda finding: finding["time"])
    violations, allowed, outsiders = (
        [finding for finding in ordered if finding["status"] == status] for status in (VIOLATION, ALLOWED, OUTSIDER)
    )
    return {
        "version": REPORT_VERSION,
        "verdict": "violated" if violations else "incomplete" if gaps else "clean" if observed else "unknown",
        "gaps": list(gaps),
        "violations": violations,
        "allowed": allowed,
        "outsiders": outsiders,
    }


def report_of(run: RunSummary, findings: Iterable[Finding]) -> Report:
    return cast(Report, {"version": REPORT_VERSION, **run, **envelope(findings, run["gaps"])})


def timestamp(milliseconds: int | None = None) -> str:
    """ISO 8601 in UTC, at a fixed width, so that the text sorts as the time does. Now, by default."""
    seconds, fraction = divmod(time.time_ns() // 1_000_000 if milliseconds is None else milliseconds, 1000)
    return f"{_second(seconds)}.{fraction:03}Z"


@lru_cache(4)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def likeliest(test: str | None, candidates: Sequence[str]) -> str | None:
    """The test to look at: the one blamed, or else the only candidate."""
    return test or (candidates[0] if len(candidates) == 1 else None)


def subject(finding: Finding) -> str | None:
    return likeliest(finding["test"], finding["candidates"])


def weigh(finding: Finding, reasons: Sequence[str | None]) -> None:
    """It is allowed if each of its changes has a reason to be."""
    finding["status"], finding["reason"] = (ALLOWED, reasons[0]) if all(reasons) else (VIOLATION, None)


def all_findings(found: Envelope) -> list[Finding]:
    return [*found["violations"], *found["allowed"], *found["outsiders"]]


def culprit(finding: Finding) -> str:
    """Who is blamed, in words."""
    if finding["status"] == OUTSIDER:
        return "an outsider"
    if finding["test"]:
        return finding["test"]
    if finding["fixture"]:
        return f"fixture {finding['fixture']}"
    if finding["phase"] == "collection":
        return "test collection"
    if finding["phase"] and subject(finding):
        return f"a fixture in the {finding['phase']} of {subject(finding)}"
    return f"a test in {finding['suite']}" if finding["suite"] else "the run, outside any named test,"
