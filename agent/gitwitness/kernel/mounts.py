"""Read-only views for one process and its descendants."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

from gitwitness.kernel.libc import checked, libc

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000
SYS_MOUNT_SETATTR, MOUNT_ATTR_RDONLY, AT_FDCWD = 442, 1, -100


def _mount(source: str, target: str, flags: int, file_system: bytes | None = None) -> None:
    checked(libc.mount(os.fsencode(source), os.fsencode(target), file_system, ctypes.c_ulong(flags), None), target)


def _bind_read_only(source: str, target: str) -> None:
    _mount(source, target, MS_BIND)
    attributes = struct.pack("QQQQ", MOUNT_ATTR_RDONLY, 0, 0, 0)
    size = ctypes.c_size_t(len(attributes))
    checked(libc.syscall(SYS_MOUNT_SETATTR, AT_FDCWD, os.fsencode(target), 0, attributes, size), target)


def _enter_namespace() -> None:
    uid, gid = os.geteuid(), os.getegid()
    if libc.unshare(CLONE_NEWNS) < 0:
        checked(libc.unshare(CLONE_NEWUSER | CLONE_NEWNS), "a user namespace")
        for name, content in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
            Path("/proc/self", name).write_text(content)
    _mount("none", "/", MS_REC | MS_SLAVE)


def make_read_only(git_dir: str, others: Sequence[str], pinned: Iterable[str], scratch: Iterable[str]) -> None:
    """Move this process to a mount namespace where these paths cannot be written, and prove it.

    `pinned` directories, and those above them, cannot be renamed. `scratch` ones become empty and writable.
    """
    cwd = os.getcwd()
    _enter_namespace()
    original = os.open(git_dir, os.O_PATH)
    # A mount point cannot be renamed, in whichever view it is one. In the visible view it would also make
    # rename() across it fail, so the pins go in a second view, which the read-only git dir then covers.
    _mount("/", git_dir, MS_BIND | MS_REC)
    for directory in sorted(
        {str(each) for path in pinned for each in (Path(path), *Path(path).parents[:-1])}, reverse=True
    ):
        _mount("tmpfs", git_dir + directory, 0, b"tmpfs")
    _bind_read_only(f"/proc/self/fd/{original}", git_dir)
    os.close(original)
    for path in others:
        _bind_read_only(path, path)
    for path in scratch:
        _mount("tmpfs", path, 0, b"tmpfs")
    os.chdir(cwd)  # a cwd keeps the view that it was entered through
    try:
        os.close(os.open(f"{git_dir}/HEAD", os.O_WRONLY))
    except OSError as error:
        if error.errno in (errno.EROFS, errno.EACCES) and os.statvfs(git_dir).f_flag & os.ST_RDONLY:
            return
        raise
    raise OSError(errno.EINVAL, "a write was not refused", git_dir)
