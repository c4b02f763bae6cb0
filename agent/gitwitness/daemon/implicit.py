"""Runs that the daemon opens by itself, for a test runner's command or a process that carries a label."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gitwitness.engine.engine import Engine
from gitwitness.git.files import is_within
from gitwitness.judge.runs import Run
from gitwitness.judge.tree import Task
from gitwitness.kernel.records import EXEC, FLAG_LABELLED
from gitwitness.model.events import Image
from gitwitness.model.jobs import job_of
from gitwitness.model.labels import LABELS, custom_label, new_label
from gitwitness.model.patterns import literal_prefix, matches
from gitwitness.model.protocol import kernel_time
from gitwitness.model.redact import redact_argv
from gitwitness.model.scope import RunFacts, new_id

if TYPE_CHECKING:
    from gitwitness.daemon.checkout import Checkout

HINT_BYTES = 512  # of argv; a runner's name comes early
_INTERPRETER = re.compile(r"(python|pypy|node|bash|sh|dash|env|ruby|perl)[\d.]*")


@dataclass(eq=False)
class ImplicitRun(Run):
    image: Image | None = None  # the runner's, or else that of whoever started the labelled processes
    cwd: str | None = None
    began: int = 0  # 0 if before the daemon did
    members: list[Task] = field(default_factory=list)  # it lasts as long as one of these does
    home: "Checkout | None" = None  # nothing is recorded of a run that has none
    prepared: bool = False
    superseded: bool = False
    ended: bool = False

    def is_at_home_in(self, cwd: str | None) -> bool:
        return is_within(cwd or "", self.facts.worktree) if self.home else cwd == self.cwd

    def quiet_since(self) -> int | None:
        """When its last member ended, or None if one lives."""
        last = self.members[-1]
        self.members = [task for task in self.members if task.ended is None] or [last]
        return self.members[-1].ended


def implicit_run(task: Task) -> ImplicitRun | None:
    for run in task.runs:
        if isinstance(run, ImplicitRun):
            return run
    return None


def is_runner(argv: Sequence[str], runners: Sequence[str]) -> bool:
    """A runner is its program's name and any words that must follow. A script's argv starts with its interpreter."""
    starts = [argv]
    if argv and _INTERPRETER.fullmatch(os.path.basename(argv[0])):
        script = next((position for position, word in enumerate(argv[1:], 1) if not word.startswith("-")), None)
        starts += [argv[script:]] if script and "-c" not in argv[:script] else []
    for runner in runners:
        program, *words = runner.split()
        for start in starts:
            name = re.sub(r"\.[cm]?js$|-3$", "", os.path.basename(start[0])) if start else ""
            following = iter(start[1 : len(words) + 4])
            if matches(program, name) and all(any(matches(word, each) for each in following) for word in words):
                return True
    return False


class RunOpener:
    """Its methods run under the engine's lock, for every exec on the host, so they read no file."""

    def __init__(self, engine: Engine, on_open: Callable[[ImplicitRun], None]) -> None:
        self._engine, self._on_open = engine, on_open
        self.active: set[ImplicitRun] = set()
        self._by_parent: dict[Task, ImplicitRun] = {}
        self._own_variables = dict(os.environ)

    def configure(self, runners: Sequence[str]) -> None:
        variables = self._engine.host_policy.label_variables
        self._engine.feed.capture_labels(variables)
        self._runners, self._labels = runners, (*LABELS, *map(custom_label, variables))
        # The last word is the rarest: "test" rather than "go".
        hints = {re.escape(os.fsencode(literal_prefix(runner.split()[-1]))) for runner in runners}
        self._hint = re.compile(b"|".join(hints) or b"(?!)").search

    def begin(self) -> None:
        """If a test suite started this daemon, that suite is no run, and its labels name nothing."""
        self._engine.feed.find(os.getpid())
        self._engine.feed.on_exec = self.on_exec
        self._engine.feed.seed_all()

    def on_exec(self, task: Task, record: bytes | None) -> None:
        if task.runs and implicit_run(task):
            return
        if record is not None:
            _, flags, _, _, _, argv_end, _, _ = EXEC.unpack_from(record)
            if not flags & FLAG_LABELLED and not self._hint(record, EXEC.size, EXEC.size + min(argv_end, HINT_BYTES)):
                return
        tree = self._engine.tree
        *earlier, image = tree.images(task)
        parent = task.parent and task.parent.leader()
        above = earlier[-1] if earlier else parent and tree.image(parent, task.born)
        labels = {}  # those that came from above, and so name nothing
        for label in self._labels:
            value = image.variables.get(label.variable)
            if value and value in (
                self._own_variables.get(label.variable),
                above and above.variables.get(label.variable),
            ):
                labels[label.variable] = value
        began = 0 if record is None else task.execs[-1][0]
        if is_runner(image.argv, self._runners):
            locations = {name: value for name, value in image.variables.items() if name.startswith("GIT_")}
            self._join(self._open(task, task, image, image, locations | labels, began), task)
        elif new_label(image, labels, self._labels):
            # The labelled children of one process are one run. That process itself stays an outsider.
            root = parent if parent and parent.uid == task.uid else task
            run = self._by_parent.get(root)
            if run is None or run.ended or not run.is_at_home_in(image.cwd):
                starter = above if above and root is not task else image
                inherited = {**(above.variables if above else {}), **labels}
                run = self._by_parent[root] = self._open(root, task, starter, image, inherited, began)
            self._join(run, task)

    def _open(
        self, root: Task, task: Task, starter: Image, first: Image, inherited: dict[str, str], began: int
    ) -> ImplicitRun:
        facts = RunFacts(new_id(), "daemon", task.uid or 0, "", "", "")
        facts.job, facts.command = job_of(first.variables), redact_argv(starter.argv[:100])
        policy = self._engine.host_policy
        return ImplicitRun(facts, root, inherited, policy, explicit=False, image=starter, cwd=first.cwd, began=began)

    def _join(self, run: ImplicitRun, task: Task) -> None:
        task.runs += (run,)
        run.members.append(task)
        if run not in self.active:
            self.active.add(run)
            self._on_open(run)

    def take_finished(self, quiet_for: int) -> list[ImplicitRun]:
        now = kernel_time()
        finished = [run for run in self.active if (since := run.quiet_since()) and now - since >= quiet_for]
        for run in finished:
            run.ended = True
            self.active.remove(run)
            if self._by_parent.get(run.root) is run:
                del self._by_parent[run.root]
        return finished
