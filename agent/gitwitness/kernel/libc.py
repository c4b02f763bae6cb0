"""The C library, and the one place where its failures become OSError."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
M_ARENA_MAX = -8


def checked(result: int, path: str | None = None) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), path)
    return result


def release_free_memory() -> None:
    """glibc keeps what the compiler, or a large scan, has freed."""
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)


def use_one_heap() -> None:
    """glibc would give each client's thread a heap of its own, and never fully release any of them."""
    if hasattr(libc, "mallopt"):
        libc.mallopt(M_ARENA_MAX, 1)
