"""A client's view of the file system."""

import os

from gitwitness.git.files import Files
from gitwitness.kernel.access import open_beneath


class RootedFiles(Files):
    """Paths mean what they mean beneath `root`, which may be a container's. The kernel follows no symlink."""

    def __init__(self, root: int) -> None:
        self._root = root

    def open(self, path: str, flags: int) -> int:
        return open_beneath(self._root, path, flags)

    def lstat(self, path: str) -> os.stat_result:
        with self.opened(path, os.O_PATH) as fd:
            return os.fstat(fd)

    def readlink(self, path: str) -> str:
        with self.opened(path, os.O_PATH) as fd:
            return os.readlink("", dir_fd=fd)

    def close(self) -> None:
        os.close(self._root)
        self._root = -1
