"""The C library, and the one place where its failures become OSError."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, path: str | None = None) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), path)
    return result


def release_free_memory() -> None:
    """glibc keeps what the compiler, or a large scan, has freed."""
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
