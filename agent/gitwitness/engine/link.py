"""The agent's end of a runner adapter: its scope marks, and the beacons that tell it when to wait for us."""

import json
import mmap
import os
import select
from typing import Any

from gitwitness.judge.runs import Adapter, Run
from gitwitness.judge.tree import Task
from gitwitness.kernel.shared_memory import sealed_memory
from gitwitness.model.errors import GitwitnessError, Refused
from gitwitness.model.findings import Finding
from gitwitness.model.policy_file import marker_rule
from gitwitness.model.protocol import LOST, MARK_BUFFER_BYTES, MAX_NAME_LENGTH, kernel_time
from gitwitness.model.scope import NO_SCOPE, Scope

MAX_MARKS = 4_000_000


class Link:
    def __init__(self, run: Run, process: Task, source: str, readiness: select.epoll) -> None:
        self.run, self.process, self._source = run, process, source
        self.adapter = run.adapters.get(process) or Adapter(process)
        self.undelivered: dict[str, Finding] = {}
        self._buffer: mmap.mmap | None = None
        self._partial, self._count, self._joined = b"", 0, kernel_time()
        self._signal = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._signalled = False
        # The first is readable while events are queued. The second is from just before we take any, until the
        # adapter has heard the verdict. Through an epoll, it can look at them and do nothing else.
        self.beacons = select.epoll(), select.epoll()
        for beacon, fd in zip(self.beacons, (readiness.fileno(), self._signal), strict=True):
            beacon.register(fd, select.EPOLLIN)

    def open_buffer(self) -> int:
        """Returns a descriptor for the memory that the adapter appends its marks to, with no system call."""
        fd, self._buffer = sealed_memory(b"gitwitness-marks", MARK_BUFFER_BYTES)
        return fd

    def signal(self) -> None:
        if not self._signalled:
            os.eventfd_write(self._signal, 1)
            self._signalled = True

    def clear(self) -> None:
        if self._signalled:
            os.eventfd_read(self._signal)
            self._signalled = False

    def read_marks(self) -> bool:
        """False once no more will be read."""
        assert self._buffer
        start = self._buffer.tell()
        # What is not written yet is zero, in whatever order the bytes of a line arrive.
        end = self._buffer.find(b"\0")
        if end == start:
            return True
        lines, _, self._partial = (self._partial + self._buffer.read(end - start)).rpartition(b"\n")
        try:
            if end < 0:
                raise Refused("its buffer is full")
            for row in json.loads(b"[%b]" % lines.replace(b"\n", b",")):
                self.mark(*row)
        except (ValueError, TypeError, OverflowError, RecursionError, GitwitnessError) as error:
            self.lose("bad adapter", f"it sent a mark that cannot be used: {error}")
            return False
        return True

    def rewind(self) -> None:
        if self._buffer:
            used = self._buffer.tell()
            self._buffer[:used] = bytes(used)
            self._buffer.seek(0)
            self._partial = b""

    def mark(
        self,
        time: Any,
        thread: Any,
        test: Any = None,
        phase: Any = None,
        fixture: Any = None,
        during: Any = None,
        allow: Any = (),
    ) -> None:
        """Every value comes straight from the client."""
        if not self._joined <= time <= kernel_time():
            raise Refused("its clock is not the kernel's")
        if thread == LOST:
            self.lose("timeout", "the agent did not answer a test runner in time", int(time))
            return
        for name in (test, phase, fixture, during):
            if name is not None and (type(name) is not str or len(name) > MAX_NAME_LENGTH):
                raise Refused(f"a name must be a string of {MAX_NAME_LENGTH} characters at most")
        self._count += 1
        if self._count > MAX_MARKS:
            raise Refused(f"an adapter is limited to {MAX_MARKS} marks")
        rules = tuple(marker_rule(rule, "a marker") for rule in allow) if allow else ()
        scope = Scope(test, phase, fixture, during, rules, self._source) if test or phase or fixture else NO_SCOPE
        self.run.mark(self.adapter, int(thread), int(time), scope)
        self.run.adapters[self.process] = self.adapter

    def lose(self, reason: str, detail: str, time: int | None = None) -> None:
        self.run.add_gap(reason, detail)
        for thread in list(self.adapter.timelines):
            # Marks may be missing from the last one on, unless the adapter said when it gave up.
            self.run.mark(self.adapter, thread, time or 0, NO_SCOPE)

    def close(self) -> None:
        for beacon in self.beacons:
            beacon.close()
        os.close(self._signal)
        if self._buffer:
            self._buffer.close()
