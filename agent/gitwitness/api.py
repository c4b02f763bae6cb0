"""gitwitness for Python programs: the journal's queries, and isolation for background jobs.

with History() as history:
    history.violations(Query(test="tests/test_release.py::test_tag"))["verdict"]
"""

import contextlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from gitwitness.journal.sqlite import FILE_NAME, Journal
from gitwitness.model.errors import AgentUnreachable, GitwitnessError, JournalError, WorktreeIsolationError
from gitwitness.model.findings import OUTSIDER, Envelope, Finding, Gap, RunSummary, SeenTest, TracedCommand, envelope
from gitwitness.model.protocol import DAEMON_STATE_DIR, socket_path, state_dir
from gitwitness.model.query import Query, TestSummary
from gitwitness.model.text import storable
from gitwitness.runners.client import Client

if TYPE_CHECKING:
    from gitwitness.git.discovery import Repository
    from gitwitness.journal.store import Store
    from gitwitness.worktrees.isolate import IsolatedWorktree

__all__ = ["Envelope", "Finding", "GitwitnessError", "History", "Query", "WorktreeIsolationError", "isolate"]

DAEMON_QUERY_SECONDS = 30
ISOLATION_FAILED = "worktree_isolation_failed"


class History:
    """Answers from this host's daemon and this user's own journal together, or from the store at a URL."""

    def __init__(self, store: str | None = None) -> None:
        self._sources: list[Callable[[str, Query], Any]] = []
        self._open = contextlib.ExitStack()
        if store is not None:
            from gitwitness.journal.postgres import PostgresStore

            self._add_store(PostgresStore(store))
            return
        directories = [state_dir()]
        try:
            daemon = self._open.enter_context(contextlib.closing(Client(socket_path())))
        except AgentUnreachable:
            directories += [] if os.environ.get("GITWITNESS_STATE_DIR") else [DAEMON_STATE_DIR]
        else:
            served = daemon.ask("hello")["state_dir"]
            directories = [directory for directory in directories if directory != served]
            self._sources.append(
                lambda question, query: daemon.ask(
                    "query", seconds=DAEMON_QUERY_SECONDS, question=question, query=query._asdict()
                )["answer"]
            )
        for directory in directories:
            if os.access(os.path.join(directory, FILE_NAME), os.R_OK):
                self._add_store(Journal(directory, writable=False))

    def _add_store(self, store: "Store") -> None:
        self._open.callback(store.close)
        self._sources.append(lambda question, query: getattr(store, question)(query))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def _ask(self, question: str, query: Query) -> list[Any]:
        query = Query(*(storable(value) if isinstance(value, str) else value for value in query))  # type: ignore[arg-type]
        return [source(question, query) for source in self._sources]

    def _merged(self, question: str, query: Query, order: str, newest_first: bool = True) -> list[Any]:
        rows = [row for answer in self._ask(question, query) for row in answer]
        return sorted(rows, key=lambda row: row[order], reverse=newest_first)

    def violations(self, query: Query) -> Envelope:
        """The verdict is "unknown" if nothing that matches was observed."""
        findings = self._merged("findings", query, "time")[: query.limit]
        coverage = self._ask("coverage", query)
        gaps: list[Gap] = [gap for _, each in coverage for gap in each]
        if len(findings) == query.limit:
            gaps.append(Gap(reason="limit", detail=f"only the newest {query.limit} findings are shown"))
        return envelope(findings, gaps, observed=bool(findings) or any(observed for observed, _ in coverage))

    def who(self, name: str, query: Query = Query()) -> list[Finding]:  # noqa: B008 (it is immutable)
        """Everyone who changed this ref, config key, hook or path, newest first."""
        findings: list[Finding] = self._merged("findings", query._replace(name=name), "time")
        # Each watch on a repository records the write, and to all but one the writer is an outsider.
        accounts: dict[tuple[object, ...], Finding] = {}
        for finding in sorted(findings, key=lambda finding: finding["status"] == OUTSIDER):
            writer = [process["pid"] for process in finding["ancestry"][:3]], finding["changes"][:1]
            key = finding["host"], finding["repo"], repr(writer), finding["time"][:16]
            accounts.setdefault(
                key if key not in accounts or finding["status"] == OUTSIDER else (finding["id"],), finding
            )
        return sorted(accounts.values(), key=lambda finding: finding["time"], reverse=True)[: query.limit]

    def summary(self, query: Query) -> list[TestSummary]:
        """Violations by test, the worst first."""
        totals: dict[tuple[str | None, str | None], TestSummary] = {}
        for row in self._merged("summary", query, "last"):
            if total := totals.get((row["test"], row["fixture"])):
                total["violations"] += row["violations"]
                total["runs"] += row["runs"]
            else:
                totals[row["test"], row["fixture"]] = row
        return sorted(totals.values(), key=lambda row: -row["violations"])[: query.limit]

    def runs(self, query: Query) -> list[RunSummary]:
        return self._merged("runs", query, "started")[: query.limit]

    def tests(self, query: Query) -> list[SeenTest]:
        return self._merged("tests", query, "start", newest_first=False)

    def git_commands(self, query: Query) -> list[TracedCommand]:
        """Those of the newest matching run, in order."""
        newest = self.runs(query._replace(limit=1))
        return self._merged("commands", query._replace(run=newest[0]["run"]), "time", False) if newest else []


def isolate(directory: str = ".", base: str | None = None) -> "IsolatedWorktree":
    """A fresh worktree on its own branch off `base`. Call it before starting a job, and start none if it raises.

    Raises WorktreeIsolationError, after recording the failure in the journal.
    """
    from gitwitness.git.discovery import find_live_repository
    from gitwitness.worktrees.isolate import create_isolated

    repository = None
    try:
        repository = find_live_repository(directory, {})
        return create_isolated(repository, base)
    except GitwitnessError as error:
        record_isolation_failure(repository, error)
        raise WorktreeIsolationError(error.message, error.remedy) from None


def record_isolation_failure(repository: "Repository | None", error: GitwitnessError) -> RunSummary:
    from gitwitness.git.discovery import project_name
    from gitwitness.model.scope import RunFacts, new_id
    from gitwitness.model.text import storable_json

    place = (project_name(repository), repository.common_dir, repository.worktree) if repository else ("", "", "")
    facts = RunFacts(new_id(), "refused", os.getuid(), *place)
    summary = storable_json(facts.summary(gaps=[Gap(reason=ISOLATION_FAILED, detail=error.message)]))
    summary["ended"] = summary["started"]
    # The refusal matters more than its record.
    with contextlib.suppress(JournalError), contextlib.closing(Journal(state_dir())) as journal:
        journal.save_run(summary)
    return summary
