"""Feeds the process tree from the probes, and from psutil for processes that predate them."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterable

import psutil

from gitwitness.git.command_line import is_git, parse_command
from gitwitness.git.layout import CONFIG_VARIABLES
from gitwitness.judge.tree import ProcessTree, Task
from gitwitness.kernel.probes import Probes
from gitwitness.kernel.records import EXEC, EXIT, FLAG_LABELLED, FORK, RECORD_EXEC, RECORD_FORK, decode_image
from gitwitness.model.events import Image
from gitwitness.model.jobs import JOB_VARIABLES
from gitwitness.model.labels import LABELS
from gitwitness.model.protocol import kernel_time

GIT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_CONFIG", *CONFIG_VARIABLES)
START_TIME_SLACK = 50_000_000  # /proc counts in clock ticks, from a little earlier in the fork

Exec = tuple[Task, int, int, bytes]  # the task, the time, the probe's flags and its record


def runs_git(image: Image) -> bool:
    return is_git(image.exe or (image.argv[0] if image.argv else ""))


def with_git_command(image: Image) -> Image:
    if runs_git(image):
        return Image(image.exe, image.argv, image.cwd, image.variables, parse_command(image.argv))
    return image


class ProcessFeed:
    def __init__(self) -> None:
        self._variables = dict.fromkeys((*GIT_VARIABLES, *JOB_VARIABLES), 0)
        for label in LABELS:
            self._variables |= {label.variable: FLAG_LABELLED, **dict.fromkeys(label.companions, 0)}
        self.probes = Probes(self._variables)
        self.tree = ProcessTree(lambda record: with_git_command(decode_image(record)))
        # Called before any later fork is read, so that a run opened there is inherited. None for a seeded process.
        self.on_exec: Callable[[Task, bytes | None], None] | None = None
        self.records = self.lost = 0

    def capture_labels(self, variables: Iterable[str]) -> None:
        if new := {name: FLAG_LABELLED for name in variables if self._variables.get(name) != FLAG_LABELLED}:
            self.probes.capture(new)
            self._variables |= new

    def drain(self) -> list[Exec]:
        """Read every record up to now. Returns the execs in runs that are git's or may be a test's."""
        tree, tasks, on_exec = self.tree, self.tree.tasks, self.on_exec
        read_fork, read_exec, read_exit = FORK.unpack_from, EXEC.unpack_from, EXIT.unpack_from
        records = self.probes.ring.drain()
        self.records += len(records)
        notable = []
        for record in records:
            kind = record[0]
            if kind == RECORD_FORK:
                _, _, tid, at, pid, parent, inner_tid, uid, maker_name = read_fork(record)
                task = tree.fork(tid, pid, uid, tasks.get(parent) or self.find(parent), at)
                task.inner_tid, task.maker_name = inner_tid, maker_name
            elif kind == RECORD_EXEC:
                _, flags, tid, at, uid, _, _, _ = read_exec(record)
                task = tasks.get(tid) or self.find(tid) or tree.fork(tid, tid, uid, None, None)
                tree.exec(task, at, uid, record)
                if on_exec:
                    on_exec(task, record)
                if task.runs and (flags or _may_start_tests(task, record)):
                    notable.append((task, at, flags, record))
            else:
                _, _, tid, at, name = read_exit(record)
                task = tasks.get(tid) or tree.fork(tid, tid, None, None, None)
                task.name = name
                tree.exit(task, at)
        return notable

    def check_loss(self, thorough: bool) -> bool:
        """Whether records were lost since the last call. If so, drop each task whose id may have been reused."""
        lost = self.probes.lost(thorough)
        if lost == self.lost:
            return False
        self.lost = lost
        for tid, task in list(self.tree.tasks.items()):
            if task.ended is not None or not _is_same_task(task):
                task.ended = task.ended or kernel_time()
                del self.tree.tasks[tid]
        return True

    def seed_all(self) -> None:
        for pid in psutil.pids():
            self.find(pid)

    def find(self, tid: int) -> Task | None:
        """The task with this id, read from /proc if its fork was not seen. Id 0 is anyone outside our namespace."""
        missing: list[tuple[int, int, int, Image | None]] = []
        while (task := self.tree.tasks.get(tid)) is None and tid and len(missing) < 256:
            try:
                pid, parent, uid, image = self._inspect(tid)
            except (psutil.Error, OSError):
                break
            missing.append((tid, pid, uid, image))
            tid = parent
        for tid, pid, uid, image in reversed(missing):
            task = self.tree.fork(tid, pid, uid, task, None)
            if image:  # what a run's root had forked before the run began is no part of it
                task.runs = tuple(run for run in task.runs if not run.explicit)
                self.tree.exec(task, 0, uid, image)
                if self.on_exec:
                    self.on_exec(task, None)
        return task

    def _inspect(self, tid: int) -> tuple[int, int, int, Image | None]:
        """A task's process, its parent task, its uid and, unless it is a thread, its program."""
        with open(f"/proc/{tid}/status", "rb") as status:
            pid = int(re.findall(rb"\nTgid:\s*(\d+)", status.read())[0])
        process = psutil.Process(pid)
        if tid != pid:
            return pid, pid, process.uids().real, None
        facts = process.as_dict(["ppid", "uids", "exe", "cmdline", "cwd", "name"])
        variables = {}
        with contextlib.suppress(psutil.AccessDenied, ProcessLookupError, psutil.NoSuchProcess):
            variables = {name: value for name, value in process.environ().items() if name in self._variables}
        image = Image(facts["exe"] or facts["name"], facts["cmdline"] or [], facts["cwd"], variables)
        return pid, facts["ppid"], facts["uids"].real, with_git_command(image)


def _may_start_tests(task: Task, record: bytes) -> bool:
    """A quick look for the programs of go test, cargo test and ctest, which carry no label."""
    return b"\0-test." in record or b"\0deps\0" in record or task.maker_name.startswith(b"ctest\0")


def _is_same_task(task: Task) -> bool:
    try:
        with open(f"/proc/{task.tid}/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19])
    except (OSError, IndexError):
        return False
    age = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - ticks * 10**9 // os.sysconf("SC_CLK_TCK")
    return task.born is None or abs(kernel_time() - age - task.born) < START_TIME_SLACK
