"""Opening files with a user's own rights, inside that user's own view of the file system."""

import contextlib
import ctypes
import os
import platform
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

from gitwitness.kernel.libc import checked, libc
from gitwitness.model.errors import NoPrivilege

SYS_OPENAT2 = 437
SYS_SETGROUPS = {"x86_64": 116, "aarch64": 159}
RESOLVE_NO_SYMLINKS, RESOLVE_IN_ROOT = 0x4, 0x10


class Identity(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...]


_OWN = Identity(os.geteuid(), os.getegid(), tuple(os.getgroups()))
_thread = threading.local()


def adopt(identity: Identity) -> None:
    """Give this thread a user's rights over files. Tracing and marking keep working."""
    # The C library's setgroups would change every thread.
    groups = (ctypes.c_uint * len(identity.groups))(*identity.groups)
    checked(libc.syscall(SYS_SETGROUPS[platform.machine()], len(groups), groups))
    libc.setfsgid(identity.gid)
    libc.setfsuid(identity.uid)
    # These two calls report no failure, only the previous value.
    if (libc.setfsuid(-1) & 0xFFFFFFFF, libc.setfsgid(-1) & 0xFFFFFFFF) != identity[:2]:
        raise NoPrivilege("reading as another user needs CAP_SETUID and CAP_SETGID")
    _thread.identity = identity


def become(identity: Identity) -> None:
    """Adopt an identity for good. Call it before any thread starts, so that they all inherit it."""
    global _OWN
    if identity != _OWN:
        adopt(identity)
    _OWN = identity


@contextlib.contextmanager
def acting_as(identity: Identity | None) -> Iterator[None]:
    """None is the agent's own."""
    identity = identity or _OWN
    previous = getattr(_thread, "identity", _OWN)
    if identity == previous:
        yield
        return
    try:
        adopt(identity)
        yield
    finally:
        adopt(previous)


def open_beneath(root: int, path: str, flags: int) -> int:
    """Open an absolute path as a process whose root is `root` would, but follow no symlink."""
    how = struct.pack("QQQ", flags | os.O_CLOEXEC | os.O_NOFOLLOW, 0, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS)
    return checked(libc.syscall(SYS_OPENAT2, root, os.fsencode(path), how, ctypes.c_size_t(len(how))), path)
