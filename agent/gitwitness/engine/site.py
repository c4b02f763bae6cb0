"""Answers the judge's questions about the live repository."""

import errno
import fcntl
import os
import re
import signal

from gitwitness.engine.observer import Observer
from gitwitness.git.aim import is_live, redirected_target
from gitwitness.git.discovery import Repository, discover
from gitwitness.git.files import READ_FLAGS, is_within
from gitwitness.judge.causes import working_directory
from gitwitness.model.events import Image, Place, Slot


class LiveSite:
    def __init__(self, repository: Repository, observer: Observer) -> None:
        self.common_dir, self.git_dir = repository.common_dir, repository.private_dir
        self._observer = observer
        self._tracked: dict[str, tuple[object, set[bytes]]] = {}

    def head(self, git_dir: str) -> tuple[str | None, str | None]:
        """The branch's short name and the commit."""
        try:
            branch, commit = self._observer.mirror.state().head(git_dir)
        except ValueError:
            return None, None
        return branch and branch.removeprefix("refs/heads/"), commit

    def locate(self, directory: str) -> Place:
        directory = self._observer.files.resolve(directory)
        worktrees = self._observer.layout.worktrees
        top = max((top for top in worktrees if is_within(directory, top)), key=len, default=None)
        if top is None:
            return Place.OUTSIDE
        if directory == top or os.fsencode(directory[len(top) + 1 :]) in self._tracked_directories(worktrees[top]):
            return Place.TRACKED
        return Place.UNTRACKED

    def _tracked_directories(self, git_dir: str) -> set[bytes]:
        version = self._observer.mirror.get(self._observer.layout.absolute(git_dir + "index"))
        if git_dir not in self._tracked or self._tracked[git_dir][0] is not version:
            try:
                parents = {entry[0].rpartition(b"/")[0] for entry in self._observer.mirror.state().index(git_dir)}
            except ValueError:
                parents = set()
            self._tracked[git_dir] = version, {p[: m.start()] for p in parents for m in re.finditer(b"/|$", p)}
        return self._tracked[git_dir][1]

    def is_open_for_writing(self, slot: Slot) -> bool:
        """The kernel refuses a read lease on such a file."""
        try:
            with self._observer.files.opened(self._observer.layout.absolute(slot.path), READ_FLAGS) as fd:
                fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease sends SIGIO, which would end us
                fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return error.errno == errno.EAGAIN
        return False

    def has_gitfile_above(self, directory: str) -> bool:
        found = discover(directory, {}, self._observer.files)
        if found or self._observer.files.is_dir(directory):
            return found is not None and found.common_dir == self.common_dir
        # A copy that has been cleaned up since is still the only way to get here from outside.
        return any(slot.kind == "worktree" for slot in self._observer.layout.outside_files.values())

    def is_redirected_here(self, image: Image) -> bool | None:
        cwd = working_directory(image)
        target = redirected_target(image.git, cwd, image.variables) if image.git and cwd else None
        return None if target is None else is_live(target, self._observer.layout, self._observer.files)
