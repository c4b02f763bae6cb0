"""Compares the repository with what events have explained."""

import os
import stat

from gitwitness.engine.marks import DIRECTORY_FLAGS
from gitwitness.engine.mirror import BLURRED, FileState
from gitwitness.engine.observer import Observer
from gitwitness.model.events import Role

VERIFIED_BYTES = 1 << 16


def differing_paths(observer: Observer) -> set[str]:
    """Paths that are not as mirrored. Some may only have events still on their way."""
    paths = {path for path in observer.marks.targets if differs(observer, path)}
    for directory in observer.marks.watched_directories():
        mirrored = observer.mirror.entries(directory)
        try:
            with observer.files.opened(directory, DIRECTORY_FLAGS) as fd:
                for name in os.listdir(fd):
                    known = mirrored.pop(name, None)
                    if not known or not _has_same_status(fd, name, known) or _needs_reading(name, directory):
                        paths.add(f"{directory}/{name}")
        except OSError:
            paths.add(directory)
        paths.update(f"{directory}/{name}" for name in mirrored)
    return {path for path in paths if differs(observer, path)}


def _has_same_status(directory: int, name: str, known: FileState) -> bool:
    try:
        status = os.lstat(name, dir_fd=directory)
    except OSError:
        return False
    if stat.S_ISDIR(status.st_mode):
        return known[:3] == (status.st_mode, status.st_uid, status.st_ino)
    return known[:5] == (status.st_mode, status.st_uid, status.st_ino, status.st_size, status.st_mtime_ns)


def _needs_reading(name: str, directory: str) -> bool:
    """A store through a mapping that is still open may leave the time as it was."""
    return name in ("config", "HEAD") or (directory.endswith("/hooks") and not name.endswith(".sample"))


def differs(observer: Observer, path: str) -> bool:
    slot, known = observer.layout.slot(path), observer.mirror.get(path)
    if slot is None or slot.role in (Role.SCRATCH, Role.LOCK) or known is BLURRED:
        return False
    try:
        now = FileState.of(observer.files.lstat(path))
    except OSError:
        return known is not None
    if known is None:
        return True
    if slot.role is Role.STORE:  # a clone that shares an object's inode may freshen it
        return (now.inode, now.size) != (known.inode, known.size)
    if now[:5] != known[:5]:
        return True
    return known.content is not None and now.size < VERIFIED_BYTES and observer.files.read(path) != known.content
