"""Reading files that someone else controls: regular files only, to a limit, and never waiting."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from gitwitness.model.errors import UsageError
from gitwitness.model.settings import SETTINGS_LIMIT

TEXT_LIMIT = 1 << 20
MAX_SYMLINKS = 40
READ_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW


def read_regular(fd: int, limit: int) -> bytes | None:
    """The content of an open file, unless it is no regular file or is too large. Closes it."""
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
            return None
        return os.read(fd, status.st_size + 1)
    finally:
        os.close(fd)


def current_entries(directory: int) -> list[os.DirEntry[str]]:
    """Without the rewind, btrfs leaves out whatever was added after the directory was opened."""
    os.lseek(directory, 0, os.SEEK_SET)
    return list(os.scandir(directory))


class Files:
    """This process's own view of the file system. The engine overrides the first three methods."""

    def open(self, path: str, flags: int) -> int:
        return os.open(path, flags)

    def lstat(self, path: str) -> os.stat_result:
        return os.lstat(path)

    def readlink(self, path: str) -> str:
        return os.readlink(path)

    @contextmanager
    def opened(self, path: str, flags: int) -> Iterator[int]:
        fd = self.open(path, flags)
        try:
            yield fd
        finally:
            os.close(fd)

    def resolve(self, path: str, links: list[str] | None = None) -> str:
        """Like os.path.realpath. `links` collects each symlink on the way."""
        resolved, pending, followed = "/", path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name == "..":
                resolved = os.path.dirname(resolved)
            elif name not in ("", "."):
                step = os.path.join(resolved, name)
                try:
                    target = self.readlink(step) if followed < MAX_SYMLINKS else None
                except (OSError, ValueError):
                    target = None
                if target is None:
                    resolved = step
                    continue
                followed += 1
                if links is not None:
                    links.append(step)
                resolved = "/" if target.startswith("/") else resolved
                pending += target.split("/")[::-1]
        return resolved

    def mode(self, path: str) -> int:
        """st_mode after symlinks, or 0 if there is nothing there."""
        try:
            return self.lstat(self.resolve(path)).st_mode
        except (OSError, ValueError):
            return 0

    def is_dir(self, path: str) -> bool:
        return stat.S_ISDIR(self.mode(path))

    def read(self, path: str, limit: int = TEXT_LIMIT) -> bytes | None:
        try:
            path = self.resolve(path)
            if not stat.S_ISREG(self.lstat(path).st_mode):
                return None
            return read_regular(self.open(path, READ_FLAGS), limit)
        except (OSError, ValueError):
            return None

    def read_settings(self, path: str) -> bytes | None:
        """None if the file does not exist. One that cannot be read must not pass for that."""
        content = self.read(path, SETTINGS_LIMIT)
        if content is None and self.mode(path):
            raise UsageError(f"{path} cannot be read", f"Make it a readable file of {SETTINGS_LIMIT >> 20} MB at most.")
        return content

    def read_line(self, path: str) -> str | None:
        content = self.read(path)
        return None if content is None else os.fsdecode(content).rstrip("\r\n")

    def names(self, path: str) -> list[str]:
        try:
            with self.opened(self.resolve(path), os.O_RDONLY | os.O_DIRECTORY) as fd:
                return sorted(os.listdir(fd))
        except (OSError, ValueError):
            return []


LOCAL = Files()


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")
