"""A scope, a run's fixed facts, and the finding that joins them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gitwitness.model.findings import VIOLATION, Finding, Gap, Job, RunSummary, timestamp
from gitwitness.model.policy import Rule


class Scope(NamedTuple):
    """A test, a wider fixture, or collection."""

    test: str | None = None
    phase: str | None = None
    fixture: str | None = None
    during: str | None = None  # the test that a wider fixture is being set up or torn down for
    allow: tuple[Rule, ...] = ()
    source: str | None = None
    suite: str | None = None
    candidates: tuple[str, ...] = ()


NO_SCOPE = Scope()


def new_id() -> str:
    return os.urandom(8).hex()


@dataclass
class RunFacts:
    run: str
    mode: str
    uid: int
    project: str
    repo: str
    worktree: str
    branch: str | None = None
    commit: str | None = None
    job: Job | None = None
    command: Sequence[str] = ()
    decoy: bool = False  # the repository only stands in for the live one
    host: str = field(default_factory=lambda: os.uname().nodename)
    started: str = field(default_factory=timestamp)

    def summary(self, tests_seen: int = 0, gaps: Sequence[Gap] = ()) -> RunSummary:
        """As for a run that has not ended."""
        return RunSummary(
            run=self.run,
            mode=self.mode,
            host=self.host,
            uid=self.uid,
            project=self.project,
            repo=self.repo,
            worktree=self.worktree,
            branch=self.branch,
            commit=self.commit,
            job=self.job,
            command=list(self.command),
            started=self.started,
            ended=None,
            exit_status=None,
            tests_seen=tests_seen,
            verdict="incomplete",
            gaps=list(gaps),
            survivors=[],
        )

    def finding(self, scope: Scope) -> Finding:
        """A violation with no changes yet."""
        return Finding(
            id=new_id(),
            status=VIOLATION,
            run=self.run or None,
            host=self.host,
            project=self.project,
            repo=self.repo,
            worktree=self.worktree,
            branch=self.branch,
            commit=self.commit,
            job=self.job,
            time=timestamp(),
            test=scope.test,
            fixture=scope.fixture,
            phase=scope.phase,
            candidates=list(scope.candidates),
            suite=scope.suite,
            label_source=scope.source,
            call_site=None,
            attempted=None,
            late=False,
            during=None,
            blocked=False,
            decoy=self.decoy,
            confidence="observed",
            cause=None,
            cause_detail=None,
            reason=None,
            changes=[],
            omitted_changes=0,
            ancestry=[],
        )
