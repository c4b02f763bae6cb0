"""What all watches share: the process tree, the adapters' marks and the journal."""

import os
import select
import threading
import time
import traceback
from collections.abc import Callable, Iterable

from gitwitness.engine.link import Link
from gitwitness.engine.processes import Exec, ProcessFeed, runs_git
from gitwitness.engine.recorder import Recorder
from gitwitness.engine.watch import Watch
from gitwitness.journal.sqlite import Journal
from gitwitness.judge.docket import SECOND
from gitwitness.judge.runs import Run, blame
from gitwitness.judge.tree import Task
from gitwitness.kernel.records import FLAG_GIT, FLAG_LABELLED, decode_image, variable_bytes
from gitwitness.model.policy import Policy
from gitwitness.model.protocol import kernel_time

TICK_SECONDS = 0.25
REMEMBER_DEAD = 2 * SECOND  # a process's last close is reported after its exit
WAIT_FOR_STUCK_WATCH = 60 * SECOND


class Engine:
    def __init__(self, mode: str, feed: ProcessFeed, journal: Journal) -> None:
        self.mode, self.feed, self.tree = mode, feed, feed.tree
        self.shared = mode == "daemon"  # by tenants, none of whom may use up its memory
        self.recorder = Recorder(journal)
        self.host_policy = Policy()
        self.lock = threading.RLock()  # held to change the tree. Never take a watch's lock under it.
        self.runs: set[Run] = set()
        self.watches: set[Watch] = set()
        self.on_tick: Callable[[], None] | None = None
        self.on_flush: Callable[[], None] | None = None
        self.overflows = self._retired_events = 0
        self.last_tick = self._last_forgetting = kernel_time()
        self._links: set[Link] = set()
        self._pid = os.getpid()

    def start(self) -> None:
        threading.Thread(target=self._tick_forever, name="probes", daemon=True).start()

    def is_own(self, task: Task) -> bool:
        return task.pid == self._pid

    def file_events(self) -> int:
        return self._retired_events + sum(watch.observer.reader.events for watch in list(self.watches))

    def retire(self, watch: Watch) -> None:
        self.watches.discard(watch)
        self._retired_events += watch.observer.reader.events

    def listen_to(self, link: Link) -> None:
        with self.lock:
            self._links.add(link)

    def stop_listening(self, link: Link) -> None:
        with self.lock:
            self._links.discard(link)

    def catch_up(self, writers: Iterable[int] = (), thorough: bool = False) -> None:
        """Learn of every fork, exec and scope up to now, and of these writers even if they predate us."""
        with self.lock:
            before, execs = self.feed.records, self.feed.drain()
            # Marks come second: any that precedes a fork just read is then in its buffer.
            self._links -= {link for link in self._links if not link.read_marks()}
            # A ring that has overflowed is not empty.
            if (thorough or self.feed.records != before) and self.feed.check_loss(thorough):
                for run in self.runs:
                    run.add_gap("overflow", "the probes dropped process events")
            for tid in writers:
                if self.feed.find(tid) is None and tid == 0:
                    self.tree.fork(0, 0, None, None, None)
            for each in execs:
                self._trace(each)

    def flush(self) -> None:
        """Put all that has happened in the journal, so that a query made now finds it."""
        self.catch_up()
        if self.on_flush:
            self.on_flush()
        for watch in list(self.watches):
            # Another tenant's watch may be busy, and must not keep this one's query waiting.
            if watch.lock.acquire(timeout=0.05):
                try:
                    watch.sync()
                finally:
                    watch.lock.release()
        self.recorder.flush()

    def _trace(self, started: Exec) -> None:
        task, time, flags, record = started
        for run in task.runs:
            # An adapter has already said which tests there are.
            if run not in self.runs or (run.adapters and not flags & FLAG_GIT):
                continue
            test = self._test_of(run, started)
            if not run.adapters or test not in run.tests:
                run.saw(test, time)
            if flags & FLAG_GIT and runs_git(image := decode_image(record)):
                self.recorder.git_command(run, test, time, image)
                if run.blocked:
                    run.attempts.append((task, time))

    def _test_of(self, run: Run, started: Exec) -> str | None:
        """Only for the list of tests and their commands. No verdict depends on the shortcut here."""
        task, time, flags, record = started
        adapter = task.parent and run.adapters.get(task.parent)
        if adapter and task.parent and (test := adapter.scope_at(task.parent, task.born).test):
            return test
        circumstances = task.parent, variable_bytes(record)
        if not flags & FLAG_LABELLED or circumstances != run.last_named[0] or adapter:
            scope = blame(self.tree, run, task, time).scope
            run.last_named = (
                circumstances,
                scope.test or (scope.candidates[0] if scope.phase and scope.candidates else scope.suite),
            )
        return run.last_named[1]

    def _tick_forever(self) -> None:
        ring = select.epoll()
        ring.register(self.feed.probes.ring.fd, select.EPOLLIN | select.EPOLLET)
        while True:
            ring.poll(TICK_SECONDS)
            try:
                self._tick()
            except Exception as error:
                traceback.print_exc()
                for run in list(self.runs):
                    run.add_gap("internal error", f"{type(error).__name__}: {error}")
                time.sleep(TICK_SECONDS)

    def _tick(self) -> None:
        now = kernel_time()
        due = now - self._last_forgetting > REMEMBER_DEAD
        self.catch_up(thorough=due and bool(self.runs))
        if due:
            self.recorder.flush()
        if due and (now - self._last_forgetting > WAIT_FOR_STUCK_WATCH or self._watches_are_current()):
            with self.lock:
                self.tree.forget_dead()
            self._last_forgetting = kernel_time()
        if self.on_tick:
            self.on_tick()
        self.last_tick = now

    def _watches_are_current(self) -> bool:
        """Whether no watch may still hold a write by a task that was dead at the last forgetting."""
        stale = (watch for watch in list(self.watches) if watch.judge.drained <= self._last_forgetting)
        return not any(watch.observer.marks.group.pending() or watch.busy_since is not None for watch in stale)
