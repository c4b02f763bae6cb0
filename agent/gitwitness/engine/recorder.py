"""Puts runs and findings in the journal before anyone hears of them, and tells those who listen."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from gitwitness.journal.sqlite import CommandGroup, Journal, JournalDamaged
from gitwitness.judge.runs import Run
from gitwitness.kernel.access import acting_as
from gitwitness.model.errors import JournalError
from gitwitness.model.events import Image
from gitwitness.model.findings import VIOLATION, Finding, RunSummary, SeenTest, timestamp
from gitwitness.model.protocol import wall_clock_lead
from gitwitness.model.redact import redact_argv
from gitwitness.model.text import storable, storable_json

MAX_WAITING_WRITES = 10_000
MAX_COMMANDS = 200_000  # for each run


class Listener:
    """Is told what is final. It must not wait."""

    def on_finding(self, finding: Finding) -> None:
        pass

    def on_run(self, run: RunSummary) -> None:
        pass

    def on_git(self, argv: Sequence[str]) -> None:
        pass


class Recorder:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.listeners: list[Listener] = []
        self.error: JournalError | None = None
        self._waiting: deque[Callable[[], None]] = deque(maxlen=MAX_WAITING_WRITES)
        self._commands: dict[tuple[str, str | None], tuple[int, list[tuple[int, list[str], str | None]]]] = {}
        self._commands_lock = threading.Lock()
        self._lock = threading.Lock()

    def findings(self, changed: Iterable[tuple[Finding, int]], final: Iterable[tuple[Finding, int]]) -> None:
        """Each comes with the uid that may read it."""
        rows = {finding["id"]: (finding, uid, False) for finding, uid in changed}
        rows |= {finding["id"]: (finding, uid, True) for finding, uid in final}
        if not rows:
            return
        stored = [(storable_json(finding), uid, is_final) for finding, uid, is_final in rows.values()]
        # A test binary's finding may still get its test's name, up to the run's end.
        rows_to_save = [(finding, uid, is_final and not finding["suite"]) for finding, uid, is_final in stored]
        self.flush(partial(self.journal.save_findings, rows_to_save))
        for listener in self.listeners:
            for finding in (finding for finding, _, is_final in stored if is_final):
                listener.on_finding(finding)

    def amend(self, finding: Finding, uid: int) -> None:
        self.flush(partial(self.journal.save_findings, [(storable_json(finding), uid, True)]))

    def git_command(self, run: Run, test: str | None, time: int, image: Image) -> None:
        run.git_commands += 1
        for listener in self.listeners:
            listener.on_git(image.argv)
        if run.git_commands <= MAX_COMMANDS:
            with self._commands_lock:
                group = self._commands.setdefault((run.facts.run, test), (run.git_commands, []))
                group[1].append((time, redact_argv(image.argv), image.cwd))

    def run_began(self, run: Run) -> None:
        self.flush(partial(self.journal.save_run, storable_json(run.facts.summary(gaps=run.gaps))))

    def run_superseded(self, run: Run) -> None:
        self.flush(partial(self.journal.drop_runs, [run.facts.run]))

    def run_ended(self, run: Run, summary: RunSummary, announce: bool = True) -> RunSummary:
        """Completes the summary with the verdict, which is not clean unless it could be stored."""
        lead = wall_clock_lead()
        tests = [
            SeenTest(
                test=storable(test), start=timestamp((start + lead) // 10**6), end=timestamp((end + lead) // 10**6)
            )
            for test, (start, end) in list(run.tests.items())
        ]
        summary["ended"], summary["tests_seen"] = timestamp(), len(tests)
        stored = self._concluded(run, summary)
        self.flush(partial(self.journal.save_run, stored, tests))
        if self.error:
            run.add_gap("journal", self.error.message)
            stored |= self._concluded(run, summary)  # in place, for the write that still waits
        for listener in self.listeners if announce else ():
            listener.on_run(stored)
        return stored

    def _concluded(self, run: Run, summary: RunSummary) -> RunSummary:
        violated = any(finding["status"] == VIOLATION for finding in list(run.findings.values()))
        summary["gaps"] = list(run.gaps)
        summary["verdict"] = "violated" if violated else "incomplete" if run.gaps else "clean"
        return storable_json(summary)

    def _take_commands(self) -> list[CommandGroup]:
        with self._commands_lock:
            taken, self._commands = self._commands, {}
        lead = wall_clock_lead()
        return [
            CommandGroup(
                run, number, test and storable(test), [((at + lead) // 10**6, argv, cwd) for at, argv, cwd in commands]
            )
            for (run, test), (number, commands) in taken.items()
        ]

    def flush(self, write: Callable[[], None] | None = None) -> None:
        """A write that fails waits, in order, for the next call."""
        with self._lock, acting_as(None):
            if groups := self._take_commands():
                self._waiting.append(partial(self.journal.save_commands, groups))
            if write:
                self._waiting.append(write)
            try:
                while self._waiting:
                    try:
                        self._waiting[0]()
                    except JournalDamaged:
                        self.journal.start_afresh()
                        self._waiting[0]()
                    self._waiting.popleft()
                self.error = None
            except JournalError as error:
                self.error = error
