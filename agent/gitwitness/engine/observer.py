"""Reads a repository in batches: the writes since the last one, and what they changed."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from gitwitness.engine.marks import DIRECTORY_FLAGS, VANISHED, Marks
from gitwitness.engine.mirror import BLURRED, FileState, Mirror
from gitwitness.engine.writes import WriteReader
from gitwitness.git.files import Files, is_within
from gitwitness.git.layout import Layout
from gitwitness.git.meaning import explain
from gitwitness.model.errors import CannotWatch
from gitwitness.model.events import CREATED, MAPPED, MODIFIED, REPLACED, Batch, Delta, Role, Slot, Write
from gitwitness.model.findings import Change
from gitwitness.model.protocol import kernel_time

READ_ATTEMPTS = 6
_UNSUPPORTED = (errno.EOPNOTSUPP, errno.ENODEV, errno.EXDEV, errno.EINVAL, errno.EOVERFLOW)


class Observer:
    def __init__(
        self, layout: Layout, files: Files, own_git_dir: str, bounded: bool, add_gap: Callable[[str, str], None]
    ) -> None:
        self.layout, self.files = layout, files
        self.mirror = Mirror(layout, own_git_dir)
        self.marks = Marks(layout, files, bounded, self._failed)
        self.reader = WriteReader(layout, files, self.marks, self.mirror)
        self._add_gap: Callable[[str, str], None] | None = None
        self._later: list[Write] = []
        self._touched_later: dict[str, Slot] = {}
        self._complete_to = kernel_time()
        try:
            self._scan()
            self.next_batch()  # what happened during the scan has no known "before"
        except BaseException:
            self.marks.group.close()
            raise
        self._add_gap = add_gap

    def is_behind(self) -> bool:
        """Whether it has taken writes from the queue that no batch has had yet."""
        return bool(self._later)

    def has_news(self) -> bool:
        return self.is_behind() or self.marks.group.pending()

    def look_for_store(self, path: str, tid: int) -> None:
        """Have the next batch compare a file that this task has mapped."""
        if self.mirror.get(path) and (slot := self.layout.slot(path)):
            self._later.append(Write(tid, MAPPED, slot))
            self._touched_later[path] = slot

    def quiet_batch(self, time: int) -> Batch:
        """For when there was no news at a moment after `time`."""
        since, self._complete_to = self._complete_to, time
        return Batch(since, time, time)

    def next_batch(self) -> Batch:
        batch = self.quiet_batch(kernel_time())
        writes, slots, states = self._take_writes()
        until = kernel_time()
        replaced = {path: self.mirror.put(path, state) for path, state in states.items()}
        if self.reader.overflowed:  # any file may have had writers that we know nothing of
            self.reader.overflowed = False
            self._scan()
            return batch._replace(until=until, writes=writes, overflowed=True)
        before, after = self.mirror.state(replaced), self.mirror.state()
        deltas = {
            slot.path: _delta(replaced[path], states[path], partial(explain, slot, before, after))
            for path, slot in slots.items()
        }
        return batch._replace(until=until, writes=writes, deltas=deltas)

    def _take_writes(self) -> tuple[list[Write], dict[str, Slot], dict[str, FileState | None]]:
        """What is queued, the paths that it touched, and their states after it."""
        self._touched_later |= self.reader.drain(self._later)
        writes: list[Write] = []
        slots: dict[str, Slot] = {}
        states: dict[str, FileState | None] = {}
        # A reading holds only if no further write to that file came before it was done.
        for _ in range(READ_ATTEMPTS):
            writes += self._later
            slots |= self._touched_later
            states |= self._read(self._touched_later)
            self._later = []
            self._touched_later = self.reader.drain(self._later)
            spoilt = [path for path in self._touched_later.keys() & slots.keys() if slots[path].role is not Role.LOCK]
            if not spoilt:
                break
        states |= dict.fromkeys(spoilt, BLURRED)
        if any(write.inferred for write in writes):
            seen = {w.slot.path for w in writes if not w.inferred and w.operations & (CREATED | REPLACED | MODIFIED)}
            writes = [write for write in writes if not (write.inferred and write.slot.path in seen)]
        return writes, slots, states

    def extend(self, layout: Layout) -> list[str]:
        """Watch what this later survey found too. Returns the new targets."""
        known = set(self.marks.targets)
        self.layout.absorb(layout)
        self.marks.list_targets()
        self.reader.forget_places()
        new = [target for target in self.marks.targets if target not in known]
        for target in new:
            self.marks.approach(target)
        self.resynchronise(new)
        return new

    def resynchronise(self, paths: Iterable[str]) -> None:
        """Take these paths as they now are."""
        for path in paths:
            found = [(path, self.layout.slot(path)), *(entry[:2] for entry in self.marks.discover(path))]
            self._take({each: slot for each, slot in found if slot})

    def _scan(self) -> None:
        slots = {}
        for target in self.marks.targets:
            self.marks.approach(target)
            if slot := self.layout.slot(target):
                slots[target] = slot
        for tree in self.layout.trees:
            slots |= {path: slot for path, slot, _ in self.marks.discover(tree)}
        for path in [path for path in self.mirror.paths() if path not in slots]:
            self.mirror.put(path, None)
        self._take(slots)

    def _take(self, slots: Mapping[str, Slot]) -> None:
        self._read(slots, self.mirror.put)

    def _read(
        self, slots: Mapping[str, Slot], keep: Callable[[str, FileState | None], object] | None = None
    ) -> dict[str, FileState | None]:
        """`keep` takes each state as soon as it is read, so that a scan stays within the mirror's budgets."""
        by_directory: dict[str, list[tuple[str, str, Slot]]] = {}
        for path, slot in slots.items():
            directory, _, name = path.rpartition("/")
            by_directory.setdefault(directory or "/", []).append((name, path, slot))
        states: dict[str, FileState | None] = {}
        store = keep or states.__setitem__
        for directory, entries in by_directory.items():
            try:
                with self.files.opened(directory, os.O_PATH | os.O_DIRECTORY) as fd:
                    for name, path, slot in entries:
                        store(path, self._read_entry(fd, name, path, slot, scanning=keep is not None))
                    if keep is None:
                        _await_renames(fd)
            except OSError as error:
                for _, path, _ in entries:
                    self.marks.forget_file(path)
                    store(path, None if error.errno in VANISHED else BLURRED)
        return states

    def _read_entry(self, directory: int, name: str, path: str, slot: Slot, scanning: bool) -> FileState | None:
        state = self.mirror.read(directory, name, slot, scanning)
        if state is None:
            self.marks.forget_file(path)
        elif slot.role is not Role.LOCK and stat.S_ISREG(state.mode):
            self.marks.mark_file(directory, name, path, slot)
        return state

    def _failed(self, path: str, error: OSError) -> None:
        if error.errno in (*_UNSUPPORTED, errno.EACCES) and not is_within(path, self.layout.common_dir):
            return  # hooks on a network share, say, which the reconciler still compares
        if self._add_gap:
            self._add_gap("unwatched", f"{path}: {error.strerror}")
            return
        remedy = "Check its permissions, and `sysctl fs.fanotify.max_user_marks`."
        if error.errno in _UNSUPPORTED:
            remedy = "Its file system refuses fanotify marks. Move the checkout to a local one, or use --portable."
        raise CannotWatch(f"cannot watch {path}: {error.strerror}", remedy)


def _await_renames(directory: int) -> None:
    """A rename shows before its event is queued. Both happen under the lock that listing a directory takes."""
    try:
        fd = os.open(".", DIRECTORY_FLAGS, dir_fd=directory)
    except OSError:
        return
    try:
        with os.scandir(fd) as entries:
            next(entries, None)
    finally:
        os.close(fd)


def _delta(old: FileState | None, new: FileState | None, changes: Callable[[], list[Change] | None]) -> Delta:
    existed = old is not None and old is not BLURRED
    if old is None or new is None or BLURRED in (old, new):
        return Delta(existed, False, False, False, old is None, changes)
    mode_changed = old[:2] != new[:2]
    if old.inode != new.inode:
        return Delta(existed, False, False, False, mode_changed, changes)
    same_size, same_time = old.size == new.size, old.mtime == new.mtime
    rewritten = same_size and None not in (old.content, new.content) and old.content != new.content
    # chmod and touch give the same event. A second touch within one tick of the clock leaves the time as it was.
    chmodded = mode_changed or (same_time and not new.touched_last)
    return Delta(existed, rewritten, same_size and not same_time, mode_changed, chmodded, changes)
