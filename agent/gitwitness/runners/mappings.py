"""A store through mmap gives no event until the mapping ends, which may be many tests later."""

import fcntl
import os
from collections.abc import Callable

from gitwitness.git.layout import Layout
from gitwitness.model.scope import Scope


class Mappings:
    """The repository's files that this process may have mapped for writing, and the test that mapped each."""

    def __init__(self, layout: Callable[[], Layout]) -> None:
        self._layout = layout
        self.tests: dict[str, str | None] = {}

    def note(self, fd: int, scope: Scope) -> bool:
        """Returns whether that file is one of them."""
        if fd < 0 or not fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_RDWR:
            return False
        path = os.readlink(f"/proc/self/fd/{fd}")
        if self._layout().slot(path):
            self.tests[path] = scope.test
        return path in self.tests

    def take(self, scope: Scope, alone: bool) -> dict[str, bool]:
        """Each path, and whether a store there is surely this scope's. One that is unmapped is given a last time.

        `alone` says that no test's thread is running.
        """
        taken = {path: alone or test == scope.test for path, test in list(self.tests.items())}
        with open("/proc/self/maps", "rb") as file:
            maps = os.fsdecode(file.read())
        for path in taken:
            if f" {path}\n" not in maps:
                del self.tests[path]
        return taken
