"""The socket protocol: one JSON object a line, with descriptors alongside. See docs/protocol.md."""

import json
import os
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gitwitness.model import errors

PROTOCOL_VERSION = 1
REQUEST_LIMIT = 4 << 20
MAX_DESCRIPTORS = 4
MAX_NAME_LENGTH = 4096
MARK_BUFFER_BYTES = 1 << 20
LOST = -1  # in a mark, in place of a thread: the adapter gave up waiting, so nothing later can be placed
DEFAULT_SOCKET = "/run/gitwitness/agent.sock"
DAEMON_STATE_DIR = "/var/lib/gitwitness"
DECOY_VARIABLE = "GITWITNESS_DECOY"  # under --provoke, where to ask for the decoy to be mended
RUN_VARIABLE = "GITWITNESS_RUN"  # the address of the agent that watches the enclosing run
PORTABLE_PREFIX = "portable:"  # there, before the directory of a run that has no agent

Message = dict[str, Any]

# Adapters talk while a test's mocks are still in place, so they hold on to what they call.
to_json, _from_json = json.JSONEncoder().encode, json.JSONDecoder().decode


def socket_path() -> str:
    return os.environ.get("GITWITNESS_SOCKET") or DEFAULT_SOCKET


def state_dir() -> str:
    """Where this user's own journal and backups are."""
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.abspath(os.environ.get("GITWITNESS_STATE_DIR") or os.path.join(base, "gitwitness"))


def claims_dir() -> str:
    return os.path.join(state_dir(), "claims")


def socket_address(address: str) -> str:
    """A leading @ means the abstract namespace."""
    return "\0" + address[1:] if address.startswith("@") else address


def clock_offset() -> int:
    """How far this process's monotonic clock runs ahead of the kernel's own, in a time namespace."""
    try:
        with open("/proc/self/timens_offsets") as file:
            _, seconds, nanoseconds = file.readline().split()
    except (OSError, ValueError):
        return 0
    return int(seconds) * 10**9 + int(nanoseconds)


_CLOCK_OFFSET = clock_offset()


# Not time.monotonic_ns, which freezegun would find and replace.
_monotonic = partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC)
# The clock that the probes read, in nanoseconds.
kernel_time: Callable[[], int] = (lambda: _monotonic() - _CLOCK_OFFSET) if _CLOCK_OFFSET else _monotonic


def wall_clock_lead() -> int:
    """What to add to a kernel time to get nanoseconds since the epoch."""
    return time.time_ns() - kernel_time()


def parse_message(line: bytes) -> Message:
    try:
        message = _from_json(line.decode())
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise errors.Refused("a message must be one JSON object on one line")
    return message


class Channel:
    def __init__(self, connection: socket.socket, limit: int | None = None) -> None:
        self.socket = connection
        self.descriptors: list[int] = []  # received, and the caller's to take or close
        self._limit = limit
        self._buffer = bytearray()

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        line = to_json(message).encode() + b"\n"
        sent = socket.send_fds(self.socket, [line], descriptors, socket.MSG_NOSIGNAL) if descriptors else 0
        if sent < len(line):
            self.socket.sendall(line[sent:], socket.MSG_NOSIGNAL)

    def receive(self) -> Message | None:
        """None once the peer has gone."""
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            if self._limit and (searched > self._limit or len(self.descriptors) > MAX_DESCRIPTORS):
                raise errors.Refused(f"a request is limited to {self._limit} bytes and {MAX_DESCRIPTORS} descriptors")
            data, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 16, MAX_DESCRIPTORS)
            for fd in descriptors:
                os.set_inheritable(fd, False)
            self.descriptors += descriptors
            if not data:
                return None
            self._buffer += data
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return parse_message(line)

    def drop_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    def close(self) -> None:
        self.drop_descriptors()
        self.socket.close()
