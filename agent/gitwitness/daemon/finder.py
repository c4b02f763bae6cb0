"""Notices checkouts as they appear under the configured patterns. It holds marks, and nothing open."""

import contextlib
import fnmatch
import os
import threading
import time
import traceback
from collections.abc import Callable, Sequence

from gitwitness.git.files import LOCAL, current_entries
from gitwitness.kernel import fanotify as fan
from gitwitness.model.patterns import literal_directory

MASK = fan.FAN_CREATE | fan.FAN_RENAME | fan.FAN_ONDIR
RESCAN_SECONDS = 30  # a new mount gives no event
UNFINISHED_POLL_SECONDS, UNFINISHED_SECONDS = 0.005, 5
MAX_DIRECTORIES = 50_000

Rest = tuple[str, ...]  # what is left of a pattern below a directory


class Finder:
    def __init__(self, offer: Callable[[str], bool]) -> None:
        """`offer` is given each matching directory that has a .git, until it says that it needs no second look."""
        self._offer = offer
        self._patterns: Sequence[str] = ()
        self._group = fan.Group(bounded=True)
        self._directories: dict[bytes, tuple[str, set[Rest]]] = {}
        self._unfinished: dict[str, float] = {}
        self._lock = threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._serve, name="finder", daemon=True).start()

    def look_for(self, patterns: Sequence[str]) -> None:
        with self._lock:
            self._patterns = patterns
            self._rescan()

    def look_again(self, directory: str) -> None:
        with self._lock:
            for path, rests in list(self._directories.values()):
                if path == directory and () in rests:
                    self._consider(directory)

    def _rescan(self) -> None:
        self._directories.clear()
        for pattern in self._patterns:
            # Only the operator's own, literal part of a pattern may go through a symlink.
            fixed = literal_directory(pattern.replace("[", "*")) or "/"
            start, parts = os.path.realpath(fixed), pattern[len(fixed) :].split("/")
            while not os.path.isdir(start):
                start, name = os.path.split(start)
                parts.insert(0, name)
            self._descend(start, tuple(filter(None, parts)))

    def _descend(self, path: str, rest: Rest) -> None:
        if len(self._directories) >= MAX_DIRECTORIES:
            return
        names: list[str] = []
        with contextlib.suppress(OSError), LOCAL.opened(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as fd:
            with contextlib.suppress(OSError):  # without a mark, the periodic scan still finds it
                self._group.mark(fd, ".", MASK | fan.FAN_DELETE_SELF | fan.FAN_MOVE_SELF)
                handle = fan.file_handle(fd)
                known, rests = self._directories.get(handle, (path, set()))
                self._directories[handle] = path, {rest} | (rests if known == path else set())
            if rest:
                names = [entry.name for entry in current_entries(fd)]
            elif os.lstat(".git", dir_fd=fd):
                names = [".git"]
        for name in names:
            self._appeared(path, name, rest)

    def _appeared(self, directory: str, name: str, rest: Rest) -> None:
        if not rest:
            if name == ".git":
                self._consider(directory)
        elif fnmatch.fnmatchcase(name, rest[0]):
            self._descend(os.path.join(directory, name), rest[1:])

    def _consider(self, directory: str) -> None:
        if self._offer(directory):
            self._unfinished.pop(directory, None)
        else:  # git has made .git, and is still filling it
            if directory not in self._unfinished:
                self._unfinished[directory] = time.monotonic()
                self._group.wake()

    def _serve(self) -> None:
        rescan_at = time.monotonic() + RESCAN_SECONDS
        while True:
            self._group.wait(UNFINISHED_POLL_SECONDS if self._unfinished else RESCAN_SECONDS)
            try:
                with self._lock:
                    if self._follow_events() or time.monotonic() > rescan_at:
                        rescan_at = time.monotonic() + RESCAN_SECONDS
                        self._rescan()
                    for directory, since in list(self._unfinished.items()):
                        self._consider(directory)
                        if time.monotonic() - since > UNFINISHED_SECONDS:
                            self._unfinished.pop(directory, None)
            except Exception:
                traceback.print_exc()
                time.sleep(1)

    def _follow_events(self) -> bool:
        """Returns whether everything must be looked at again."""
        lost = False
        for mask, _, entry, destination, _ in self._group.drain():
            if mask & fan.FAN_Q_OVERFLOW:
                lost = True
            elif entry and mask & (fan.FAN_DELETE_SELF | fan.FAN_MOVE_SELF):
                path, _ = self._directories.get(entry[0], (None, None))
                parents = (known for known, _ in self._directories.values())
                lost |= path is not None and os.path.dirname(path) not in parents  # a pattern's own start
                if mask & fan.FAN_DELETE_SELF:
                    self._directories.pop(entry[0], None)
            elif (place := destination if mask & fan.FAN_RENAME else entry) and place[0] in self._directories:
                directory, rests = self._directories[place[0]]
                for rest in list(rests):
                    self._appeared(directory, os.fsdecode(place[1]), rest)
        return lost
