"""Where findings go from the daemon. Each has a thread, so a slow reader or store holds up no test."""

import contextlib
import json
import os
import queue
import sys
import threading

from gitwitness.engine.recorder import Listener
from gitwitness.journal.forwarder import Forwarder
from gitwitness.model.errors import GitwitnessError
from gitwitness.model.findings import OUTSIDER, Finding, RunSummary
from gitwitness.model.text import printable

MAX_WAITING_LINES = 10_000
FLUSH_SECONDS = 10
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.5, 30


class LineWriter:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lines: queue.Queue[str | None] = queue.Queue(MAX_WAITING_LINES)
        self._thread = threading.Thread(target=self._write_forever, name="output", daemon=True)
        self._thread.start()

    def write(self, line: str | None) -> None:
        with contextlib.suppress(queue.Full):  # the journal still has it
            self._lines.put_nowait(line)

    def _write_forever(self) -> None:
        while (line := self._lines.get()) is not None:
            data = f"{line}\n".encode()
            with contextlib.suppress(OSError):
                while data:
                    data = data[os.write(self._fd, data) :]

    def close(self) -> None:
        self.write(None)
        self._thread.join(1)


class Output(Listener):
    """Findings as JSON lines on standard output, and messages on standard error."""

    def __init__(self) -> None:
        self._findings, self._messages = LineWriter(sys.stdout.fileno()), LineWriter(sys.stderr.fileno())

    def on_finding(self, finding: Finding) -> None:
        if finding["status"] != OUTSIDER:
            self._findings.write(json.dumps(finding))

    def log(self, message: str) -> None:
        self._messages.write("gitwitness: " + printable(message.replace("\n", " ")))

    def close(self) -> None:
        self._findings.close()
        self._messages.close()


class Forwarding(Listener):
    def __init__(self, directory: str, url: str, output: Output) -> None:
        self.url, self.healthy = url, True
        self._directory, self._output = directory, output
        self._news, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._forward_forever, name="forwarder", daemon=True)
        self._thread.start()

    def on_finding(self, finding: Finding) -> None:
        self._news.set()

    def on_run(self, run: RunSummary) -> None:
        self._news.set()

    def _forward_forever(self) -> None:
        forwarder, delay = None, FIRST_RETRY_SECONDS
        while True:
            last = self._stopping.is_set()
            self._news.clear()
            try:
                forwarder = forwarder or Forwarder(self._directory, self.url)
                forwarder.flush()
                self.healthy, delay = True, FIRST_RETRY_SECONDS
            except GitwitnessError as error:
                if self.healthy:
                    self._output.log(f"forwarding has stopped, and will be tried again: {error}")
                self.healthy, delay = False, min(delay * 2, LAST_RETRY_SECONDS)
            if last:
                break
            if self.healthy:
                self._news.wait(LAST_RETRY_SECONDS)
            self._stopping.wait(delay)  # also gathers a burst into one batch
        if forwarder:
            forwarder.close()

    def close(self) -> None:
        self._stopping.set()
        self._news.set()
        self._thread.join(FLUSH_SECONDS)
