"""Keeps a fanotify mark on everything that a layout names, and knows which path each handle is."""

import contextlib
import errno
import os
from collections import deque
from collections.abc import Callable, Iterator

from gitwitness.git.files import Files, current_entries
from gitwitness.git.layout import Layout
from gitwitness.kernel import fanotify as fan
from gitwitness.model.events import Role, Slot

ENTRIES = fan.FAN_CREATE | fan.FAN_DELETE | fan.FAN_RENAME | fan.FAN_ONDIR
CONTENT = fan.FAN_MODIFY | fan.FAN_CLOSE_WRITE
IN_TREE = ENTRIES | CONTENT | fan.FAN_ATTRIB | fan.FAN_EVENT_ON_CHILD
ABOVE = fan.FAN_MOVE_SELF | fan.FAN_ONDIR
PARENT = ABOVE | ENTRIES | fan.FAN_DELETE_SELF
DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY
VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
MAX_ENTRIES = 1_000_000

Found = tuple[str, Slot, bool]  # a path, its meaning, and whether it is a directory


class Marks:
    def __init__(self, layout: Layout, files: Files, bounded: bool, on_failure: Callable[[str, OSError], None]) -> None:
        self.group = fan.Group(bounded)
        self.directories: dict[bytes, str] = {}
        self._layout, self._files, self._on_failure = layout, files, on_failure
        self._handles: dict[str, bytes] = {}
        self._subdirectories: dict[str, set[str]] = {}
        self._unindexed: set[str] = set()
        self._file_paths: dict[bytes, str] = {}
        self.list_targets()

    def list_targets(self) -> None:
        self.targets = [*self._layout.trees, *self._layout.outside_files]
        self.targets_below: dict[str, list[str]] = {}  # by each directory above them
        for target in self.targets:
            for parent in _parents(target):
                self.targets_below.setdefault(parent, []).append(target)

    def approach(self, target: str) -> None:
        """Mark the way to a target, to see it come, go, or move along with a parent."""
        mask = PARENT
        for parent in _parents(target):
            if mask == ABOVE and parent in self._handles:
                return
            try:
                with self._files.opened(parent, os.O_PATH | os.O_DIRECTORY) as fd:
                    self._mark_directory(fd, parent, mask)
            except OSError as error:
                if error.errno in VANISHED:
                    continue
                # A change there is then left to the reconciler.
            mask = ABOVE

    def discover(self, top: str, handle: bytes | None = None) -> Iterator[Found]:
        """Mark each directory and then list it, so that nothing falls between. `handle` is the one expected."""
        pending, count = deque([top]), 0
        while pending:
            path = pending.popleft()
            try:
                entries = self._enter(path, handle if path == top else None)
            except OSError as error:
                if error.errno not in VANISHED:
                    self._on_failure(path, error)
                continue
            count += len(entries)
            if count > MAX_ENTRIES:
                self._on_failure(top, OSError(errno.E2BIG, f"it has over {MAX_ENTRIES} entries"))
                return
            for name, is_directory in entries:
                child = f"{path}/{name}"
                slot = self._layout.slot(child)
                if slot is None or slot.role is not Role.SCRATCH:
                    if slot:
                        yield child, slot, is_directory
                    if is_directory and child not in self._layout.trees:
                        pending.append(child)

    def _enter(self, path: str, expected: bytes | None) -> list[tuple[str, bool]]:
        with self._files.opened(path, DIRECTORY_FLAGS) as fd:
            if expected and fan.file_handle(fd) != expected:
                return []  # already replaced; the new one has an event of its own
            slot = self._layout.slot(path)
            # Who opens HEAD and config tells which git commands work on this repository.
            may_be_git_dir = slot and (slot.path == "." or slot.git_dir == slot.path + "/" or "modules/" in slot.path)
            self._subdirectories.setdefault(os.path.dirname(path), set()).add(path)
            try:
                self._mark_directory(fd, path, IN_TREE | (fan.FAN_OPEN if may_be_git_dir else 0))
            except OSError as error:
                self._on_failure(path, error)
            entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in current_entries(fd)]
        if ("HEAD", False) in entries:
            self._layout.note_git_dir(path)
        return entries

    def _mark_directory(self, fd: int, path: str, mask: int) -> None:
        self.group.mark(fd, ".", mask)
        handle = fan.file_handle(fd)
        self.directories[handle], self._handles[path] = path, handle

    def forget(self, top: str) -> list[str]:
        """Stop listening to a directory that has left. Returns it and those below it."""
        self._subdirectories.get(os.path.dirname(top), set()).discard(top)
        gone = [top]
        for path in gone:
            handle = self._handles.pop(path, b"")
            if self.directories.get(handle) == path:
                del self.directories[handle]
            gone += self._subdirectories.pop(path, ())
        return gone

    def watched_directories(self) -> list[str]:
        return [path for paths in list(self._subdirectories.values()) for path in list(paths)]

    def mark_file(self, directory: int, name: str, path: str, slot: Slot) -> None:
        """A write through a hard link elsewhere reaches only a mark on the file itself."""
        try:
            self.group.mark(directory, name, CONTENT if slot.role is Role.STORE else CONTENT | fan.FAN_ATTRIB)
            self._unindexed.add(path)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.ENOMEM):
                self._on_failure(path, error)

    def forget_file(self, path: str) -> None:
        self._unindexed.discard(path)

    def path_of_file(self, handle: bytes) -> str | None:
        """Hard links are rare, so files' handles are looked up only once one is written."""
        while self._unindexed:
            path = self._unindexed.pop()
            self._file_paths[self._handle_at(path)] = path
        known = self._file_paths.get(handle)
        if known and self._handle_at(known) != handle:
            del self._file_paths[handle]
            return None
        return known

    def _handle_at(self, path: str) -> bytes:
        directory, name = os.path.split(path)
        with contextlib.suppress(OSError), self._files.opened(directory, os.O_PATH) as fd:
            return fan.file_handle(fd, name)
        return b""


def _parents(path: str) -> Iterator[str]:
    while path != "/":
        path = os.path.dirname(path)
        yield path
