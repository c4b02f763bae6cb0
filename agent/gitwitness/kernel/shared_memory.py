"""Memory to share with a client that is not trusted."""

import fcntl
import mmap
import os

from gitwitness.kernel.libc import checked, libc

# Builds of Python for an old glibc, such as conda's, have none of these names, nor os.memfd_create.
MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2
F_ADD_SEALS, F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW = 1033, 1, 2, 4


def sealed_memory(name: bytes, size: int) -> tuple[int, mmap.mmap]:
    """A descriptor to hand over, and our own mapping of it."""
    fd = checked(libc.memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING))
    try:
        os.ftruncate(fd, size)
        # Reading past the end of one that the client had shrunk would be the end of us.
        fcntl.fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
        return fd, mmap.mmap(fd, size)
    except OSError:
        os.close(fd)
        raise
