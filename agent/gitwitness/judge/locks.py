"""Who holds each lock, whose it is to remove, and which were left behind."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gitwitness.judge.actors import Actor
from gitwitness.judge.tree import ProcessTree, Task
from gitwitness.model.events import APPEARED, CREATED, DELETED, Slot, Write


class Lock(NamedTuple):
    actor: Actor
    slot: Slot
    inferred: bool


class Locks:
    """`drained` is always the time up to which every write has been judged."""

    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self.held: dict[str, Lock] = {}

    def is_foreign(self, write: Write, actor: Actor, existed: bool) -> bool:
        """Take note of a write to a lock. Returns whether the lock was someone else's."""
        operations, path = write.operations, write.slot.path
        lock = self.held.get(path)
        if operations & CREATED:
            foreign = False
        elif lock is None:  # an outsider's, or one from a directory that was not yet marked
            foreign = existed
        else:
            foreign = not lock.inferred and not self._is_own(lock, actor)
        if operations & DELETED:
            self.held.pop(path, None)
        elif operations & APPEARED and not foreign:
            self.held[path] = Lock(actor, write.slot, write.inferred)
        return foreign

    def any_in_runs(self) -> bool:
        return any(lock.actor.run for lock in self.held.values())

    def take_stale(self, concerns: Callable[[Actor], bool], ending: Task | None, drained: int) -> Iterator[Lock]:
        """The runs' locks whose holder has gone, or is `ending` now."""
        for path, lock in list(self.held.items()):
            actor = lock.actor
            if actor.run and concerns(actor) and (actor.command is ending or self._is_left(lock, drained)):
                yield self.held.pop(path)

    def forget_outsiders(self, drained: int) -> None:
        self.held = {
            path: lock for path, lock in self.held.items() if lock.actor.run or not self._is_left(lock, drained)
        }

    def _is_own(self, lock: Lock, actor: Actor) -> bool:
        """A test may drop its lock through another of its processes, unless a git of its own is still using it."""
        holder = lock.actor
        if holder.command is actor.command:
            return True
        if holder.party != actor.party:
            return False
        taker = holder.task.leader()
        return taker.ended is not None or (not holder.git and actor.task.descends_from(taker))

    def _is_left(self, lock: Lock, drained: int) -> bool:
        """Whether a lock's holder has gone. git hands some locks to a child that outlives it."""
        holder, command = lock.actor.task.leader(), lock.actor.command
        if not holder.ended_before(drained):
            return False
        remaining = (task for task in list(self._tree.tasks.values()) if not task.ended_before(drained))
        return not any(
            task.pid == holder.pid or (lock.actor.git and task.descends_from(command) and task is not command)
            for task in remaining
        )
