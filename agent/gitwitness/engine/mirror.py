"""What each watched file looked like when events last explained it."""

import os
import stat
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gitwitness.git.files import READ_FLAGS, TEXT_LIMIT, read_regular
from gitwitness.git.layout import Layout
from gitwitness.git.state import State, Unreadable
from gitwitness.model.events import Slot

# Past these limits a write is still seen and blamed, but its values are left out.
CONTENT_BUDGET = 192 << 20
OTHER_INDEX_BUDGET = 32 << 20
LARGE_FILE_LIMIT = 96 << 20
LOOSE_REF_BUDGET = 20_000
_READ_KINDS = frozenset(("head", "ref", "config", "global-config", "hook", "index"))


class FileState(NamedTuple):
    mode: int
    uid: int
    inode: int
    size: int
    mtime: int
    content: bytes | None = None
    touched_last: bool = False  # nothing about it has changed since its mtime

    @classmethod
    def of(cls, status: os.stat_result, content: bytes | None = None) -> "FileState":
        if stat.S_ISDIR(status.st_mode):  # its size and time only echo its entries
            return cls(status.st_mode, status.st_uid, status.st_ino, 0, 0)
        mtime = status.st_mtime_ns
        return cls(
            status.st_mode, status.st_uid, status.st_ino, status.st_size, mtime, content, mtime == status.st_ctime_ns
        )


BLURRED = FileState(0, -1, -1, -1, -1)  # it kept changing while it was read


class Mirror:
    def __init__(self, layout: Layout, own_git_dir: str) -> None:
        self._layout, self._own_git_dir = layout, own_git_dir
        self._directories: dict[str, dict[str, FileState]] = {}
        self._bytes = self.count = 0
        self._bytes_to_come = 0  # read, and not yet put

    def get(self, path: str) -> FileState | None:
        directory, _, name = path.rpartition("/")
        entries = self._directories.get(directory)
        return entries.get(name) if entries else None

    def entries(self, directory: str) -> dict[str, FileState]:
        return dict(self._directories.get(directory, ()))

    def paths(self) -> Iterator[str]:
        return (f"{parent}/{name}" for parent, entries in list(self._directories.items()) for name in list(entries))

    def put(self, path: str, state: FileState | None) -> FileState | None:
        """Returns what was there."""
        directory, _, name = path.rpartition("/")
        entries = self._directories.setdefault(directory, {})
        old = entries.pop(name, None)
        if state:
            entries[name] = state
        elif not entries:
            del self._directories[directory]
        self._bytes_to_come = 0
        self.count += bool(state) - bool(old)
        self._bytes += len((state and state.content) or b"") - len((old and old.content) or b"")
        return old

    def read(self, directory: int, name: str, slot: Slot, scanning: bool) -> FileState | None:
        try:
            status = os.lstat(name, dir_fd=directory)
        except (FileNotFoundError, NotADirectoryError):
            return None
        limit = self._limit(slot, scanning) if stat.S_ISREG(status.st_mode) else -1
        if status.st_size > limit:
            return FileState.of(status)
        self._bytes_to_come += status.st_size
        try:
            return FileState.of(status, read_regular(os.open(name, READ_FLAGS, dir_fd=directory), limit))
        except OSError:
            return FileState.of(status)

    def _limit(self, slot: Slot, scanning: bool) -> int:
        one_of_many_refs = scanning and slot.kind == "ref" and slot.name and self.count > LOOSE_REF_BUDGET
        if slot.kind not in _READ_KINDS or one_of_many_refs:
            return -1
        budget = CONTENT_BUDGET
        if slot.kind == "index" and scanning and slot.git_dir != self._own_git_dir:
            budget = OTHER_INDEX_BUDGET
        is_large = slot.kind == "index" or (slot.kind == "ref" and not slot.name)
        return min(LARGE_FILE_LIMIT if is_large else TEXT_LIMIT, budget - self._bytes - self._bytes_to_come)

    def state(self, overlay: Mapping[str, FileState | None] | None = None) -> State:
        """The repository as it is mirrored, or as it was if `overlay` holds what has since been replaced."""

        def content(slot_path: str) -> bytes | None:
            path = self._layout.absolute(slot_path)
            state = overlay[path] if overlay and path in overlay else self.get(path)
            if state is None or stat.S_ISDIR(state.mode):
                return None
            if state.content is None:
                raise Unreadable(path)
            return state.content

        return State(content)
