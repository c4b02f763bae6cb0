"""Runs, and the scope that each of their tasks belongs to."""

import os
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gitwitness.judge.tree import NOW, ProcessTree, Task
from gitwitness.model.events import Image
from gitwitness.model.findings import Finding, Gap
from gitwitness.model.labels import (
    LABELS,
    TEST_VARIABLE,
    cargo_suite,
    ctest_suite,
    custom_label,
    go_suite,
    new_label,
    with_thread_name,
)
from gitwitness.model.policy import Policy
from gitwitness.model.scope import NO_SCOPE, RunFacts, Scope

MAX_GAPS = 50
MAIN_THREAD = 0


class Timeline:
    """The scopes that one thread of a runner went through."""

    def __init__(self) -> None:
        self.times: list[int] = []
        self.scopes: list[Scope] = []

    def at(self, time: int | None, since: int = 0) -> Scope:
        position = 0 if time is None else bisect_right(self.times, time)
        return self.scopes[position - 1] if position and self.times[position - 1] >= since else NO_SCOPE


class Adapter:
    """What a runner's process has said about its scopes."""

    def __init__(self, process: Task) -> None:
        self.process = process
        self.timelines: dict[int, Timeline] = {}  # by the id of a thread or a pool's worker, as the runner knows it

    def scope_at(self, thread: Task, time: int | None) -> Scope:
        timeline = self.timelines.get(MAIN_THREAD if thread is self.process else thread.inner_tid)
        # What was said before this task was born concerned an earlier holder of its id.
        return timeline.at(time, thread.born or 0) if timeline else NO_SCOPE

    def current(self) -> Scope:
        """The scope of the thread that runs the tests, which is the first to speak."""
        return next(iter(self.timelines.values()), Timeline()).at(NOW)

    def running(self) -> str | None:
        scope = self.current()
        return scope.test or scope.during


@dataclass(eq=False)
class Run:
    facts: RunFacts
    root: Task
    inherited: Mapping[str, str]  # variables from above the root, which name nothing
    policy: Policy
    explicit: bool = True
    spares_root: bool = False  # the root only starts the tests
    blocked: bool = False  # its processes see the git dir read-only
    adapters: dict[Task, Adapter] = field(default_factory=dict)
    tests: dict[str, list[int]] = field(default_factory=dict)  # when each was first and last seen
    findings: dict[str, Finding] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    git_commands: int = 0
    last_named: tuple[object, str | None] = (None, None)  # the circumstances of the last exec, and its test
    repository_id: tuple[int, int] | None = None  # its device and inode: a container knows it by another path
    attempts: list[tuple[Task, int]] = field(default_factory=list)  # a blocked run's git execs, still to be judged

    def __post_init__(self) -> None:
        self.labels = (*LABELS, *map(custom_label, self.policy.label_variables))

    def add_gap(self, reason: str, detail: str) -> bool:
        gap = Gap(reason=reason, detail=detail)
        if is_new := gap not in self.gaps and len(self.gaps) < MAX_GAPS:
            self.gaps.append(gap)
        return is_new

    def mark(self, adapter: Adapter, thread: int, time: int, scope: Scope) -> None:
        timeline = adapter.timelines.get(thread) or adapter.timelines.setdefault(thread, Timeline())
        if timeline.times:
            time = max(time, timeline.times[-1])
            self.saw(timeline.scopes[-1].test, time)
        timeline.times.append(time)
        timeline.scopes.append(scope)
        self.saw(scope.test, time)

    def saw(self, test: str | None, time: int) -> None:
        if test is not None:
            self.tests.setdefault(test, [time, time])[1] = time


class Blame(NamedTuple):
    scope: Scope = NO_SCOPE
    late: bool = False
    during: str | None = None


def blame(tree: ProcessTree, run: Run, task: Task, time: int = NOW, alive_at: int = 0) -> Blame:
    """The scope in which this task's branch of the tree was forked. The outermost test wins.

    A test that has a process of its own is over if that process ended before `alive_at`.
    """
    line = []
    for ancestor, until in task.lineage():
        line.append((ancestor, time if ancestor is task else until))
        if ancestor is run.root:
            break
    line.reverse()

    labelled, suite = None, NO_SCOPE
    for position, (ancestor, until) in enumerate(line):
        images = list(tree.images(ancestor, until)) if labelled is None else []
        for image in images:
            if label := new_label(image, run.inherited, run.labels):
                scope, owns_process = label
                ended = owns_process and ancestor.ended_before(alive_at)
                labelled = Blame(_relative(scope, run), ended)
                if scope.source != TEST_VARIABLE:  # a runner's own label: whatever lies below is nested in it
                    return labelled
                break
        if (adapter := run.adapters.get(ancestor)) and (told := _told(adapter, line[position:])):
            return told
        for image in images:
            if suite is NO_SCOPE:
                suite = _suite(tree, image, line[position:])
    return labelled or Blame(_relative(suite, run))


def _told(adapter: Adapter, line: list[tuple[Task, int | None]]) -> Blame | None:
    scope = NO_SCOPE
    for thread, until in line:
        # A pool's worker answers to whoever gave it the job, not to the test that started it.
        if (own := adapter.scope_at(thread, until)) is not NO_SCOPE:
            scope = own
    if scope is NO_SCOPE:
        return None
    running = adapter.running()
    late = running != scope.test if scope.test else scope.phase == "collection" != adapter.current().phase
    return Blame(scope, late, running if late else None)


def _suite(tree: ProcessTree, image: Image, line: list[tuple[Task, int | None]]) -> Scope:
    """What a test program that names no test still gives away."""
    process, *below = (task for task, _ in line)
    started_by_ctest = process.parent and process.maker_name.startswith(b"ctest\0")
    if started_by_ctest and process.parent and (suite := ctest_suite(tree.image(process.parent, process.born), image)):
        return suite
    if suite := cargo_suite(image):
        threads = [task for task in below if task.pid == process.pid]
        if len(threads) == 1:  # a thread that a test started may be a pool's, and work for any test
            name = (below[1].maker_name if below[1:] else threads[0].name).partition(b"\0")[0]
            return with_thread_name(suite, os.fsdecode(name)) if name else suite
        return suite
    return go_suite(image) or NO_SCOPE


def _relative(scope: Scope, run: Run) -> Scope:
    """A test's id must not depend on where the checkout is."""
    top = run.facts.worktree + "/"
    if scope.test and scope.test.startswith(top):
        return scope._replace(test=scope.test.removeprefix(top))
    if scope.suite and (scope.suite + "/").startswith(top):
        return scope._replace(suite=scope.suite[len(top) :] or ".")
    return scope
