"""Threads and processes, linked to whoever forked them. No exit, setsid or re-parenting changes that link."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gitwitness.model.events import Image

if TYPE_CHECKING:
    from gitwitness.judge.runs import Run

MAX_DEPTH = 1024
MAX_EXECS = 16
NOW = 1 << 63


class Task:
    __slots__ = (
        *("tid", "inner_tid", "pid", "uid", "parent", "born", "ended", "depth"),
        *("runs", "execs", "name", "maker_name", "previous"),
    )

    def __init__(self, tid: int, pid: int, uid: int | None, parent: "Task | None", born: int | None) -> None:
        self.tid = self.inner_tid = tid
        self.pid = pid
        self.uid = uid
        self.parent = parent
        self.born = born  # None if its fork was not seen
        self.ended: int | None = None
        self.depth: int = parent.depth + 1 if parent else 0
        self.runs: tuple[Run, ...] = parent.runs if parent else ()
        # When each program started. Most are never looked at, so they stay as the probe sent them.
        self.execs: list[tuple[int, Image | bytes]] = []
        self.name = self.maker_name = b""  # thread names: its own at exit, and its maker's at the fork
        self.previous: Task | None = None  # the last holder of this tid, while events may still name it

    def leader(self) -> "Task":
        task = self
        while task.tid != task.pid and task.parent and task.parent.pid == task.pid:
            task = task.parent
        return task

    def lineage(self) -> Iterator[tuple["Task", int | None]]:
        """This task and each ancestor, with the moment at which the line left it."""
        task: Task | None = self
        until: int | None = NOW
        while task:
            yield task, until
            until = task.born
            task = task.parent

    def ended_before(self, time: int) -> bool:
        return self.ended is not None and self.ended < time

    def descends_from(self, other: "Task") -> bool:
        return any(task is other for task, _ in self.lineage())


class ProcessTree:
    def __init__(self, decode: Callable[[bytes], Image]) -> None:
        self.tasks: dict[int, Task] = {}
        self._decode = decode
        self._dead: list[Task] = []
        self._long_dead: list[Task] = []

    def fork(self, tid: int, pid: int, uid: int | None, parent: Task | None, time: int | None) -> Task:
        if parent and parent.depth >= MAX_DEPTH:
            # A process that forks and exits for ever would hold all its ancestors. Blame is settled near the top.
            parent = next(task for task, _ in parent.lineage() if task.depth <= MAX_DEPTH // 2)
        task = Task(tid, pid, uid, parent, time)
        task.previous = self.tasks.get(tid)
        if task.previous and task.previous.ended is None:
            self.exit(task.previous, time or 0)
        self.tasks[tid] = task
        return task

    def exec(self, task: Task, time: int, uid: int | None, image: Image | bytes) -> None:
        if task.ended is not None:  # another thread called exec, and took over the leader's id
            for thread in [each for each in self.alive() if each.pid == task.pid]:
                self.exit(thread, time)
            task.ended = None
        if len(task.execs) >= MAX_EXECS:
            del task.execs[MAX_EXECS // 2]
        task.uid = uid
        task.execs.append((time, image))

    def exit(self, task: Task, time: int) -> None:
        task.ended = time
        self._dead.append(task)

    def forget_dead(self) -> None:
        """Drop the tasks that were already dead at the last call. Their descendants still hold them."""
        tasks = self.tasks
        for task in self._long_dead:
            holder = tasks.get(task.tid)
            if holder is task and task.ended is not None:
                del tasks[task.tid]
            elif holder and holder.previous is task:
                holder.previous = None
            task.previous = None
        self._long_dead, self._dead = self._dead, []

    def alive(self) -> Iterator[Task]:
        return (task for task in list(self.tasks.values()) if task.ended is None)

    def holders(self, tid: int, since: int, until: int) -> list[Task]:
        """Each task that had this id in that span. A task's last close comes after its exit, so there is always one."""
        holders = []
        task = self.tasks.get(tid)
        while task:
            if (task.born or 0) <= until:
                holders.append(task)
                if (task.born or 0) <= since:
                    break
            task = task.previous
        return [task for task in holders if task.ended is None or task.ended >= since] or holders[:1]

    def images(self, task: Task, until: int | None = NOW) -> Iterator[Image]:
        """The programs that this task itself started up to that moment, oldest first."""
        for position, (time, image) in enumerate(task.execs):
            if until is not None and time > until:
                return
            if isinstance(image, bytes):
                image = self._decode(image)
                task.execs[position] = time, image
            yield image

    def image(self, task: Task, until: int | None = NOW) -> Image | None:
        """The program that a task was running: its own, or the one that it was forked from."""
        for ancestor, left in task.lineage():
            if images := list(self.images(ancestor, until if ancestor is task else left)):
                return images[-1]
            if ancestor.born is None and ancestor.tid == ancestor.pid:
                break
        return None
