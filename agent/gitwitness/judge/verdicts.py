"""Which writes count, and against whom."""

import re
from collections.abc import Callable, Hashable
from typing import Protocol

from gitwitness.judge.actors import Actor, identify
from gitwitness.judge.causes import harms_checkout
from gitwitness.judge.docket import SECOND, Docket
from gitwitness.judge.locks import Locks
from gitwitness.judge.runs import Run
from gitwitness.judge.sharing import Share, share
from gitwitness.judge.tree import ProcessTree, Task
from gitwitness.model.events import (
    APPEARED,
    ATTRIBUTES,
    CLOSED,
    COMMITTED,
    CREATED,
    DELETED,
    DIRECTORY,
    MAPPED,
    MODIFIED,
    OPENED,
    REPLACED,
    Batch,
    Delta,
    Effect,
    Role,
    Site,
    Slot,
    Write,
)
from gitwitness.model.findings import Change
from gitwitness.model.scope import RunFacts

COMMAND = Slot("command", Role.GUARDED, "")
UNKNOWN_DELTA = Delta(False, False, False, False, False, lambda: None)


class Jurisdiction(Protocol):
    def run_of(self, task: Task) -> Run | None:
        """The run that answers for this task here, or None if it is an outsider."""

    def ignores(self, task: Task) -> bool:
        """Whether its writes are not this judge's to record."""

    def add_gap(self, reason: str, detail: str) -> None: ...


def _is_staging_in_hook(write: Write) -> bool:
    """`git commit -a` gives its hooks its own lock as their index."""
    return write.operations == REPLACED and bool(re.search(r"(^|/)(index|next-index-\d+)\.lock$", write.slot.path))


class Judge:
    def __init__(self, tree: ProcessTree, site: Site, facts: RunFacts, jurisdiction: Jurisdiction) -> None:
        self.docket = Docket(tree, site, facts)
        self._tree, self._site, self._jurisdiction = tree, site, jurisdiction
        self.locks = Locks(tree)
        self._objects: dict[str, Task] = {}  # by the command that added each
        self._readers: dict[Task, tuple[Actor, dict[str, Slot]]] = {}  # each live git, and what it opened, by kind
        self.drained = self._tidied = 0

    def judge(self, batch: Batch) -> None:
        if batch.overflowed:
            self.locks.held.clear()
            self._jurisdiction.add_gap("overflow", "fanotify dropped events")
        actors = {tid: self._actor(tid, batch) for tid in {write.tid for write in batch.writes}}
        written = {write.slot.path for write in batch.writes if write.operations & (COMMITTED | ATTRIBUTES)}
        counted: dict[str, list[tuple[Actor | None, Write]]] = {}
        for write in batch.writes:
            actor, slot = actors[write.tid], write.slot
            if write.operations & OPENED and actor:
                self._note_open(actor, slot, batch.until)
            if self._counts(write, actor, batch.deltas.get(slot.path, UNKNOWN_DELTA), slot.path in written):
                counted.setdefault(slot.path, []).append((actor, write))
        for path, writes in counted.items():
            self._charge_path(writes, batch.deltas.get(path, UNKNOWN_DELTA), batch, actors)
        self.drained = batch.complete_to

    def forget_finished(self) -> None:
        if self.drained - self._tidied < SECOND:
            return
        self._tidied = self.drained
        self._objects = {path: task for path, task in self._objects.items() if not task.ended_before(self.drained)}
        self._readers = {task: entry for task, entry in self._readers.items() if not task.ended_before(self.drained)}
        self.locks.forget_outsiders(self.drained)

    def charge_stale_locks(self, concerns: Callable[[Actor], bool], ending: Task | None = None) -> None:
        for lock in self.locks.take_stale(concerns, ending, self.drained):
            change = Change(kind="lock", path=lock.slot.path, name=None, before=None, after="left behind")
            self.docket.charge(lock.slot, Share(lock.actor, change, lock.inferred), self.drained)

    def note_blocked_exec(self, run: Run, task: Task, time: int) -> None:
        """A refused write gives no event, so a git that names a live target is charged for trying."""
        actor = identify(self._tree, task, run, time)
        writes = actor.git and actor.git.effect is Effect.WRITES
        if writes and actor.image and self._site.is_redirected_here(actor.image):
            self._charge_command(actor, time, blocked=True)

    def _actor(self, tid: int, batch: Batch) -> Actor | None:
        """None if the writer cannot be told."""
        tasks = self._tree.holders(tid, batch.since, batch.until)
        if not tasks:
            return None
        actors = [identify(self._tree, task, self._jurisdiction.run_of(task), batch.since) for task in tasks]
        return actors[0] if len({actor.party for actor in actors}) == 1 else None

    def _counts(self, write: Write, actor: Actor | None, delta: Delta, written: bool) -> bool:
        operations, role = write.operations, write.slot.role
        if role is Role.SCRATCH or operations == OPENED:
            return False
        if role is Role.LOCK:
            return self._lock_counts(write, actor, delta)
        if operations & DIRECTORY:
            return self._directory_counts(write, actor, delta)
        if role is Role.STORE:
            return self._object_counts(write, actor, delta, written)
        if operations & COMMITTED:
            refreshes = role is Role.INDEX and operations & COMMITTED == REPLACED and actor and actor.only_reads
            return not refreshes
        return bool(operations & ATTRIBUTES and delta.chmodded) or (not written and self._stored(write, delta))

    def _stored(self, write: Write, delta: Delta) -> bool:
        """A store through mmap gives no event but the close, which whoever wrote nothing gives too."""
        if not write.operations & (CLOSED | MAPPED) or not (delta.rewritten or delta.restamped):
            return False
        if write.operations & MAPPED or not self._site.is_open_for_writing(write.slot):
            return True
        self._jurisdiction.add_gap("unknown writer", write.slot.path)
        return False

    def _lock_counts(self, write: Write, actor: Actor | None, delta: Delta) -> bool:
        if not write.operations & COMMITTED:
            return False
        if actor is None:
            if write.operations & DELETED:
                self.locks.held.pop(write.slot.path, None)
            return True
        foreign = self.locks.is_foreign(write, actor, delta.existed)
        return foreign and not (_is_staging_in_hook(write) and actor.only_reads)

    def _directory_counts(self, write: Write, actor: Actor | None, delta: Delta) -> bool:
        slot, operations = write.slot, write.operations
        if slot.role is Role.STORE or write.inferred:
            return False
        if operations & ATTRIBUTES and (delta.mode_changed or slot.path == "."):
            return True
        # git makes and prunes directories for refs, even when it only takes a lock.
        return bool(operations & (APPEARED | DELETED)) and not (actor and actor.only_reads)

    def _object_counts(self, write: Write, actor: Actor | None, delta: Delta, written: bool) -> bool:
        operations, slot = write.operations, write.slot
        by_git = bool(actor and actor.git)
        if operations & CREATED or (operations & REPLACED and (by_git or not delta.existed)):
            if actor and not operations & DELETED:
                self._objects[slot.path] = actor.command
            return False
        if by_git and slot.kind != "object":  # it retires tables and shared indexes by itself
            return False
        if slot.path in self._objects and (actor is None or self._objects[slot.path] is actor.command):
            return False
        return bool(operations & COMMITTED) or (not written and self._stored(write, delta))

    def _charge_path(
        self, writes: list[tuple[Actor | None, Write]], delta: Delta, batch: Batch, actors: dict[int, Actor | None]
    ) -> None:
        first = writes[0][1]
        slot = first.slot._replace(kind="index") if _is_staging_in_hook(first) else first.slot
        known = [actor for actor, _ in writes if actor]
        if len(known) < len(writes):
            self._jurisdiction.add_gap("unknown writer", slot.path)
        if slot.path == "." and any(w.operations & DELETED and not (actor and actor.run) for actor, w in writes):
            self._jurisdiction.add_gap("repository gone", "an outsider moved or deleted the git dir")
        inferred = all(write.inferred or not write.operations & (COMMITTED | ATTRIBUTES) for _, write in writes)
        if len({actor.party for actor, write in writes if actor and not write.operations & COMMITTED}) > 1:
            # Any one of them may have had it mapped, or changed its mode while the others only touched it.
            self._jurisdiction.add_gap("unknown writer", slot.path)
            known = [actor for actor, write in writes if actor and write.operations & COMMITTED]
        if first.inferred and known and slot.kind in ("ref", "reflog"):
            known[:1] = self._maker_or_rival(known[0], slot, batch, actors)
        if not any(self._records(actor, slot) for actor in known):
            return

        is_index = slot.role is Role.INDEX
        has_values = slot.role in (Role.GUARDED, Role.INDEX) and not first.operations & DIRECTORY
        wanted = has_values and len(known) == len(writes) and (not is_index or any(actor.run for actor in known))
        changes = delta.changes() if wanted else None
        if is_index and all(write.operations & COMMITTED == REPLACED for _, write in writes):
            known = self._without_refreshes(known, changes, slot)
        if first.operations & DIRECTORY:
            changes, slot = [], slot._replace(name=slot.name if slot.kind == "worktree" else None)
        ordered = not any(write.operations & MODIFIED for _, write in writes)
        for each in share(slot, known, changes, ordered):
            if self._records(each.actor, slot):
                self.docket.charge(slot, each._replace(inferred=each.inferred or inferred), batch.until)

    def _records(self, actor: Actor, slot: Slot) -> bool:
        # A user's global config belongs to every checkout of theirs, but a run answers for it only in its own.
        elsewhere = slot.git_dir is None and actor.run and actor.run.facts.repo != self._site.common_dir
        is_own_lane = slot.kind == "protected-path" and actor.run is None
        return not elsewhere and not is_own_lane and not self._jurisdiction.ignores(actor.task)

    def _without_refreshes(self, writers: list[Actor], changes: list[Change] | None, slot: Slot) -> list[Actor]:
        """A library that replaces the index has only refreshed it if the entries are unchanged."""
        gits = [actor for actor in writers if actor.git and actor.git.effect is not Effect.UNKNOWN]
        others = [actor for actor in writers if actor not in gits]
        if changes == [] and len(writers) == 1 and not gits:
            return []
        # Two writes that end as they began may have been a change and its undoing.
        in_doubt = not changes or len({actor.party for actor in writers}) > 1
        if in_doubt and any(actor.run for actor in others):
            self._jurisdiction.add_gap("unknown change", f"{slot.path} may only have been refreshed")
            return gits
        return writers

    def _maker_or_rival(self, maker: Actor, slot: Slot, batch: Batch, actors: dict[int, Actor | None]) -> list[Actor]:
        """Who put a ref in a directory before it was marked: one actor, or none if that cannot be told."""
        active: dict[Hashable, Actor] = {maker.key: maker}
        for actor in (*actors.values(), *(reader for reader, _ in self._readers.values())):
            ended = actor and actor.task.ended_before(batch.since)
            if actor and not ended and not actor.only_reads and not self._jurisdiction.ignores(actor.task):
                active.setdefault(actor.key, actor)
        suspects = [actor for actor in active.values() if actor.names(slot.name)] or list(active.values())
        if len({actor.party for actor in suspects}) == 1:
            return suspects[:1]
        self._jurisdiction.add_gap("unknown writer", f"{slot.path} appeared before its directory was watched")
        return []

    def _note_open(self, actor: Actor, slot: Slot, now: int) -> None:
        """A git that has opened both HEAD and the config is working on this repository."""
        if actor.image is None or actor.git is None or actor.only_reads:
            return
        opened = self._readers.setdefault(actor.task.leader(), (actor, {}))[1]
        if slot.kind in opened:
            return
        opened[slot.kind] = slot
        if not opened.keys() >= {"head", "config"} or not self._records(actor, slot):
            return
        blocked = bool(actor.run and actor.run.blocked)
        refused = blocked and actor.git.effect is Effect.WRITES and not actor.git.harm
        if harms_checkout(actor.image, opened["head"].git_dir, self._site):
            self._charge_command(actor, now, blocked and actor.git.subcommand == "restore")
        elif refused and self._site.is_redirected_here(actor.image) is None:
            self._charge_command(actor, now, blocked=True)

    def _charge_command(self, actor: Actor, now: int, blocked: bool) -> None:
        change = Change(kind="command", path=None, name=actor.git.subcommand if actor.git else None)
        self.docket.charge(COMMAND, Share(actor, change), now, blocked)
