"""Turns fanotify's events into writes on slots, and keeps the marks up with directories that come and go."""

import os
import stat
import threading

from gitwitness.engine.marks import Marks
from gitwitness.engine.mirror import Mirror
from gitwitness.git.files import Files
from gitwitness.git.layout import Layout
from gitwitness.kernel import fanotify as fan
from gitwitness.model.events import (
    APPEARED,
    ATTRIBUTES,
    CLOSED,
    CREATED,
    DELETED,
    DIRECTORY,
    MODIFIED,
    OPENED,
    REPLACED,
    Role,
    Slot,
    Write,
)

IN_PLACE = MODIFIED | ATTRIBUTES | CLOSED
OPERATIONS = IN_PLACE | OPENED | CREATED | DELETED | DIRECTORY
SLOT_CACHE_SIZE = 4096


class WriteReader:
    def __init__(self, layout: Layout, files: Files, marks: Marks, mirror: Mirror) -> None:
        self._layout, self._files, self._marks, self._mirror = layout, files, marks, mirror
        self._places: dict[fan.Entry, tuple[str, Slot | None]] = {}
        self._arrivals: dict[str, bytes] = {}  # the file that was last moved to each path
        self._writes: list[Write] = []
        self._touched: dict[str, Slot] = {}
        self.overflowed = False
        self.events = 0

    def drain(self, writes: list[Write]) -> dict[str, Slot]:
        """Add what is queued to `writes`. Returns the paths that may now differ from the mirror."""
        self._writes, self._touched = writes, {}
        events = self._marks.group.drain()
        self.events += len(events)
        own_tid = threading.get_native_id()
        for mask, tid, entry, destination, handle in events:
            if mask & fan.FAN_RENAME:
                self._at_entry(entry, tid, DELETED | mask & DIRECTORY, handle)
                self._at_entry(destination, tid, REPLACED | mask & DIRECTORY, handle)
            elif entry is None:  # an overflow, or a link count that changed
                if mask & fan.FAN_Q_OVERFLOW:
                    self.overflowed = True
                    self._arrivals.clear()
            elif mask & OPERATIONS & ~DIRECTORY == OPENED:
                if entry[1] in (b"HEAD", b"config") and tid != own_tid:
                    self._at_entry(entry, tid, OPENED, None)
            elif mask & OPERATIONS & ~DIRECTORY:
                self._at_entry(entry, tid, mask & OPERATIONS & ~OPENED, handle)
            if entry and mask & (fan.FAN_MOVE_SELF | fan.FAN_DELETE_SELF):
                self._parent_left(entry[0], tid if mask & fan.FAN_MOVE_SELF else None)
        return self._touched

    def forget_places(self) -> None:
        self._places.clear()

    def _place(self, entry: fan.Entry) -> tuple[str, Slot | None]:
        if place := self._places.get(entry):
            return place
        directory = self._marks.directories.get(entry[0])
        if directory is None:
            return "", None
        if entry[1] == b"HEAD" and "/modules/" in directory:
            self._layout.note_git_dir(directory)
            self._places.clear()
        path = directory if entry[1] == b"." else f"{directory.rstrip('/')}/{os.fsdecode(entry[1])}"
        if len(self._places) >= SLOT_CACHE_SIZE:
            self._places.clear()
        place = self._places[entry] = path, self._layout.slot(path)
        return place

    def _at_entry(self, entry: fan.Entry | None, tid: int, operations: int, handle: bytes | None) -> None:
        if entry is None:
            return
        path, slot = self._place(entry)
        in_place = operations & IN_PLACE and not operations & DIRECTORY
        if slot is None and handle and in_place and (linked := self._marks.path_of_file(handle)):
            path, slot, operations = linked, self._layout.slot(linked), operations & IN_PLACE
        if slot and (slot.role is Role.SCRATCH or self._is_about_former_file(path, operations, handle)):
            return
        if slot:
            self._add(Write(tid, operations, slot), path)
        if operations & DIRECTORY and operations & (CREATED | REPLACED | DELETED) and path:
            if slot or self._layout.is_in_tree(path):
                if operations & DELETED:
                    self._left(path, tid)
                else:
                    self._arrived(path, tid, handle)
            else:
                self._revisit(path, tid)

    def _is_about_former_file(self, path: str, operations: int, handle: bytes | None) -> bool:
        """A file that is replaced while it is open keeps its name in events. Touching or closing it changes nothing."""
        if operations == REPLACED and handle:
            if len(self._arrivals) >= SLOT_CACHE_SIZE:
                self._arrivals.clear()
            self._arrivals[path] = handle
        elif operations & (APPEARED | DELETED):
            self._arrivals.pop(path, None)
        elif handle and not operations & MODIFIED:
            return self._arrivals.get(path, handle) != handle
        return False

    def _add(self, write: Write, path: str) -> None:
        if write.inferred:  # it came with its directory, so no event told which file it is
            self._arrivals.pop(path, None)
        self._writes.append(write)
        if write.operations != OPENED:
            self._touched[path] = write.slot

    def _arrived(self, top: str, tid: int, handle: bytes | None = None) -> None:
        for path, slot, is_directory in self._marks.discover(top, handle):
            self._add(Write(tid, CREATED | (DIRECTORY if is_directory else 0), slot, inferred=True), path)

    def _left(self, top: str, tid: int) -> None:
        self._places.clear()
        for directory in self._marks.forget(top):
            for name, state in self._mirror.entries(directory).items():
                path = f"{directory}/{name}"
                if path not in self._touched and (slot := self._layout.slot(path)):
                    self._add(Write(tid, DELETED | (DIRECTORY if stat.S_ISDIR(state.mode) else 0), slot), path)

    def _parent_left(self, handle: bytes, tid: int | None) -> None:
        """`tid` is None for a deletion, whose event names whoever last held the directory open."""
        parent = self._marks.directories.get(handle)
        if parent is None or self._layout.is_in_tree(parent):
            return
        if tid is not None:
            self._revisit(parent, tid)
            return
        self._marks.forget(parent)
        for target in self._marks.targets_below.get(parent, ()):
            self._marks.approach(target)

    def _revisit(self, parent: str, tid: int) -> None:
        """A directory above some targets came, went or moved."""
        for target in self._marks.targets_below.get(parent, ()):
            self._marks.approach(target)
            slot, is_tree = self._layout.slot(target), target in self._layout.trees
            kind = DIRECTORY if is_tree else 0
            if slot and self._mirror.get(target):
                self._add(Write(tid, DELETED | kind, slot), target)
            if is_tree:
                self._left(target, tid)
            if slot and self._files.mode(target):
                self._add(Write(tid, CREATED | kind, slot, inferred=True), target)
            if is_tree:
                self._arrived(target, tid)
