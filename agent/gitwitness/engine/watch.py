"""One watched repository: its thread, its barrier and its reconciliation."""

import contextlib
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from gitwitness.engine.link import Link
from gitwitness.engine.observer import Observer
from gitwitness.engine.reconciler import differing_paths, differs
from gitwitness.engine.site import LiveSite
from gitwitness.git.discovery import Repository, project_name
from gitwitness.git.files import Files
from gitwitness.git.layout import Layout
from gitwitness.judge.actors import Actor
from gitwitness.judge.cases import Case
from gitwitness.judge.runs import Run
from gitwitness.judge.tree import Task
from gitwitness.judge.verdicts import Judge, Jurisdiction
from gitwitness.kernel.access import Identity, acting_as
from gitwitness.model.events import DELETED, UNKNOWN_TID, Batch
from gitwitness.model.findings import OUTSIDER
from gitwitness.model.protocol import kernel_time
from gitwitness.model.scope import RunFacts

if TYPE_CHECKING:
    from gitwitness.engine.engine import Engine

MAX_FINDINGS, MAX_OUTSIDERS = 10_000, 200  # kept in memory for a run's report; the journal has them all
SETTLE_SECONDS = 0.05
IN_FLIGHT_SECONDS = 0.1  # a write changes the file a moment before its event is queued


class Watch:
    """Methods that are not private take the lock themselves."""

    def __init__(
        self,
        engine: "Engine",
        repository: Repository,
        files: Files,
        identity: Identity,
        environment: Mapping[str, str],
        protected: Sequence[str],
        jurisdiction: Jurisdiction,
        run_id: str = "",
    ) -> None:
        self.repository, self.identity = repository, identity
        self.lock = threading.RLock()
        self.links: list[Link] = []
        self.own_run: Run | None = None  # whose report lists the outsiders
        self.busy_since: int | None = None
        self.closed = self.was_removed = False
        self.on_cases: Callable[[list[Case]], None] | None = None
        self._engine, self._jurisdiction = engine, jurisdiction
        self._outsiders = 0
        self._reconciling = threading.Lock()
        self._touched: set[str] | None = None
        with acting_as(identity):
            layout = Layout(repository, environment, protected, files)
            self.observer = Observer(layout, files, repository.private_dir, engine.shared, jurisdiction.add_gap)
            self.site = LiveSite(repository, self.observer)
            project = project_name(repository, files)
            status = files.lstat(repository.common_dir)
        self.repository_id = status.st_dev, status.st_ino
        self.facts = RunFacts(run_id, engine.mode, identity.uid, project, repository.common_dir, repository.worktree)
        self.facts.branch, self.facts.commit = self.site.head(repository.private_dir)
        self.judge = Judge(engine.tree, self.site, self.facts, jurisdiction)
        self._thread = threading.Thread(target=self._serve, name="watch", daemon=True)
        self._jobs: deque[Callable[[], None]] = deque()

    def start(self) -> None:
        self._engine.watches.add(self)
        self._thread.start()

    def defer(self, job: Callable[[], None]) -> None:
        """Do this on the watch's own thread, where it can keep no other repository waiting. Takes no lock."""
        self._jobs.append(job)
        self.observer.marks.group.wake()

    def close(self) -> None:
        with self.lock:
            if not self.closed:
                self.closed = True
                self._engine.retire(self)
                self.defer(lambda: None)

    def _serve(self) -> None:
        group = self.observer.marks.group
        while not self.closed:
            group.wait(0 if self.observer.is_behind() else SETTLE_SECONDS if self.judge.docket else None)
            self.sync()
            while self._jobs:
                with self._guarded():
                    self._jobs.popleft()()
        with self.lock:
            group.close()

    def sync(self, settles: Callable[[Actor], bool] | None = None) -> None:
        with self.judging(settles):
            pass

    @contextlib.contextmanager
    def judging(self, settles: Callable[[Actor], bool] | None = None) -> Iterator[None]:
        """The barrier. Every write made before entry has been judged inside, and recorded on exit."""
        with self.lock:
            if self.closed:
                yield
                return
            self.busy_since = kernel_time()
            try:
                with self._guarded():
                    self._pump(self.busy_since)
                yield
                with self._guarded():
                    self._publish(settles)
            finally:
                self.busy_since = None
                if threading.current_thread() is not self._thread and (self.judge.docket or self.observer.is_behind()):
                    self.defer(lambda: None)  # the queue that would have woken it is empty now

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Whatever goes wrong here must neither end the watch nor pass for a quiet repository."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self._jurisdiction.add_gap("internal error", f"{type(error).__name__}: {error}")

    def _pump(self, now: int) -> None:
        if not self.observer.has_news():
            self._engine.catch_up()
            self.judge.judge(self.observer.quiet_batch(now))
            return
        for link in self.links:
            link.signal()
        with acting_as(self.identity):
            batch = self.observer.next_batch()
        self._engine.catch_up({write.tid for write in batch.writes} - {UNKNOWN_TID})
        self._engine.overflows += batch.overflowed
        self._note_touched(batch)
        if "." in batch.deltas or batch.overflowed:
            # The inode's number says nothing: a fresh clone often gets the old one.
            self.was_removed |= any(w.slot.path == "." and w.operations & DELETED for w in batch.writes)
            self.was_removed |= self.observer.mirror.get(self.repository.common_dir) is None
        with acting_as(self.identity):
            self.judge.judge(batch)

    def _note_touched(self, batch: Batch) -> None:
        if self._touched is not None:
            self._touched.update(self.observer.layout.absolute(path) for path in batch.deltas)

    def _publish(self, settles: Callable[[Actor], bool] | None) -> None:
        docket = self.judge.docket
        while self.own_run and self.own_run.attempts:
            with acting_as(self.identity):
                self.judge.note_blocked_exec(self.own_run, *self.own_run.attempts.pop(0))
        self.judge.forget_finished()
        if not docket:
            return
        with acting_as(self.identity):
            changed = docket.take_changed()
        settled = docket.settle(self.judge.drained, settles)
        for case in changed:
            self._file(case)
        self._engine.recorder.findings(
            *([(case.finding, (case.actor.run or self).facts.uid) for case in cases] for cases in (changed, settled))
        )
        if self.on_cases and changed:
            self.on_cases(changed)

    def _file(self, case: Case) -> None:
        finding, run = case.finding, case.actor.run or self.own_run
        if run is None:
            return
        if finding["id"] not in run.findings:
            is_outsider = finding["status"] == OUTSIDER
            self._outsiders += is_outsider
            if is_outsider and self._outsiders > MAX_OUTSIDERS:
                return
            if len(run.findings) >= MAX_FINDINGS:
                run.add_gap("too many findings", f"only the journal has those after the first {MAX_FINDINGS}")
                return
        run.findings[finding["id"]] = finding
        for link in self.links:
            if case.actor.run and is_behind(link, case.actor):
                link.undelivered[finding["id"]] = finding
                link.signal()

    def reconcile(self) -> None:
        """Any difference that no event explains is a gap."""
        with self._reconciling:
            self._reconcile()

    def _reconcile(self) -> None:
        with self.judging():
            self._touched = set()
        try:
            with acting_as(self.identity):
                suspects = differing_paths(self.observer)
            with self.judging():
                suspects -= self._touched
            if suspects:
                time.sleep(IN_FLIGHT_SECONDS)
                self._report_unexplained(suspects)
        finally:
            self._touched = None

    def _report_unexplained(self, suspects: set[str]) -> None:
        with self.judging(), acting_as(self.identity):
            paths = sorted(path for path in suspects - (self._touched or set()) if differs(self.observer, path))
            if not self.closed:
                for path in paths:
                    self._jurisdiction.add_gap("unexplained change", path)
                self.observer.resynchronise(paths)

    def end_run(self, run: Run, ending: Task | None = None) -> None:
        """Charge what the run leaves behind, and settle its cases."""
        with self.judging(lambda actor: actor.run is run or run is self.own_run):
            self.judge.charge_stale_locks(lambda actor: actor.run is run, ending)


def is_behind(link: Link, actor: Actor) -> bool:
    """Whether this adapter's scopes are the ones that this actor is blamed on."""
    return actor.task.descends_from(link.process)
