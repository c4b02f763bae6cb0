"""Who is at the other end of a socket, as the kernel says, and how much each user may ask for."""

import contextlib
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gitwitness.kernel.access import Identity
from gitwitness.model.errors import Refused

SO_PEERGROUPS = 59
MAX_GROUPS_BYTES = 1024  # Python's own limit for getsockopt


class Peer(NamedTuple):
    pid: int  # 0 if it lies outside our pid namespace
    identity: Identity


def peer_of(connection: socket.socket) -> Peer:
    pid, uid, gid = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    try:
        groups = tuple(memoryview(connection.getsockopt(socket.SOL_SOCKET, SO_PEERGROUPS, MAX_GROUPS_BYTES)).cast("I"))
    except OSError:  # too many to fetch, so it gets only the rights that need none
        groups = ()
    return Peer(pid, Identity(uid, gid, groups))


class Quota:
    """How many of something each user may hold at once."""

    def __init__(self, what: str, limit: int) -> None:
        self.what, self.limit = what, limit
        self._held: Counter[int] = Counter()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def held_by(self, uid: int) -> Iterator[None]:
        with self._lock:
            if self._held[uid] >= self.limit:
                raise Refused(f"a user is limited to {self.limit} {self.what} at once", "Wait for some to end.")
            self._held[uid] += 1
        try:
            yield
        finally:
            with self._lock:
                self._held[uid] -= 1


class Rate:
    """How often each user may do something."""

    def __init__(self, what: str, per_second: int, burst: int) -> None:
        self._what, self._per_second, self._burst = what, per_second, burst
        self._buckets: dict[int, tuple[float, float]] = {}

    def spend(self, uid: int) -> None:
        now = time.monotonic()
        tokens, then = self._buckets.get(uid, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._per_second)
        if tokens < 1:
            raise Refused(f"a user is limited to {self._per_second} {self._what} a second", "Slow down, and try again.")
        self._buckets[uid] = tokens - 1, now
