"""The witness that talks to an agent."""

import contextlib
import mmap
import os
import select
from collections.abc import Callable, Iterable
from json.encoder import encode_basestring_ascii
from typing import Any

from gitwitness.model.errors import GitwitnessError
from gitwitness.model.events import Image, Slot
from gitwitness.model.findings import Change
from gitwitness.model.policy_file import rule_to_json
from gitwitness.model.protocol import LOST, MARK_BUFFER_BYTES, Message, kernel_time, to_json
from gitwitness.model.scope import NO_SCOPE, Scope
from gitwitness.runners.client import AgentSilent, Client
from gitwitness.runners.mappings import Mappings
from gitwitness.runners.witness import Witness, current_thread

RETRY_SECONDS, SILENT_RETRY_SECONDS = 0.2, 60
REWIND_AT = MARK_BUFFER_BYTES // 2  # so that a mark always fits, even if the agent has stopped


class AgentWitness(Witness):
    """Waits for the agent only when a beacon says that the repository was touched."""

    def __init__(self, address: str, source: str, before_rejoining: Callable[[], object] | None = None) -> None:
        self._address, self._source, self._before_rejoining = address, source, before_rejoining
        self._client: Client | None = None
        self._retry_at = 0.0
        self._must_sync = self._just_checked = False
        self._mappings = Mappings(lambda: self.layout)
        facts = self._join()
        super().__init__(facts)
        self.nested, self.wants_writes = facts["nested"], facts["blocked"]

    def audit_handlers(self) -> dict[str, Callable[..., None]]:
        return {"mmap.__new__": self._on_mmap}

    def _on_mmap(self, fd: int, *_: object) -> None:
        self._must_sync |= self._mappings.note(fd, self.scope)

    def lend(self, scope: Scope, workers: Iterable[int]) -> None:
        for worker in workers:
            self.enter(scope, worker)

    def _join(self) -> Message:
        client = Client(self._address)
        try:
            facts = client.ask("join", source=self._source, marks=True)
        except GitwitnessError:
            client.close()
            raise
        buffer, *beacons = client.channel.descriptors
        self._marks = mmap.mmap(buffer, MARK_BUFFER_BYTES)
        # poll() looks at the beacons in this order. The other way round, an event could slip from one to the other
        # unseen. The socket turns readable if the agent goes.
        self._beacons = select.poll()
        for fd in (*beacons, client.channel.socket.fileno()):
            self._beacons.register(fd, select.POLLIN)
        self._client = client
        return facts

    def _in_child(self) -> None:
        super()._in_child()
        self._disconnect()

    def close(self) -> None:
        self.enter(NO_SCOPE)
        super().close()
        self._disconnect()

    def _disconnect(self, seconds: float = RETRY_SECONDS) -> None:
        client, self._client = self._client, None
        self._retry_at = kernel_time() + seconds * 10**9
        if client:
            with contextlib.suppress(OSError):
                client.close()

    def _rejoin(self) -> None:
        if not self.active or kernel_time() < self._retry_at:
            return
        try:
            if self._before_rejoining:
                self._before_rejoining()
            self._join()
        except GitwitnessError as error:
            self._disconnect(SILENT_RETRY_SECONDS if isinstance(error, AgentSilent) else RETRY_SECONDS)
        else:
            self._sync(False)

    def _ask(self, op: str, **fields: Any) -> None:
        if self._client is None:
            return
        try:
            reply = self._client.ask(op, **fields)
        except BaseException as error:
            # Even a Ctrl-C or a test's timeout leaves a reply on its way that would pass for the next one.
            self._marks.write(b"[%d,%d]\n" % (kernel_time(), LOST))
            self._disconnect(SILENT_RETRY_SECONDS if isinstance(error, AgentSilent) else RETRY_SECONDS)
            if not isinstance(error, GitwitnessError):
                raise
        else:
            self.findings |= {finding["id"]: finding for finding in reply["findings"]}

    def _sync(self, test_ended: bool) -> None:
        alone = not any(thread.is_alive() and scope.test for thread, scope in list(self.thread_scopes.items()))
        mapped = self._mappings.take(self.scope, alone) if self._mappings.tests else None
        rewind = self._marks.tell() > REWIND_AT
        self._ask("sync", test_ended=test_ended, mapped=mapped, rewind=rewind)
        self._must_sync = bool(self._mappings.tests)
        if rewind and self._client:
            self._marks.seek(0)

    # These two run several times for each test, with cold caches, so they make as few calls as they can.

    def check(self, test_ended: bool = False) -> None:
        with self._lock:
            if self._client and (self._must_sync or self._beacons.poll(0)):
                self._sync(test_ended)
            self._just_checked = not test_ended

    def enter(self, scope: Scope, worker: int = 0) -> None:
        test, phase, fixture, _, allow = scope[:5]
        if test and phase and not fixture and not allow:
            fields = f'{encode_basestring_ascii(test)},"{phase}"'
        else:
            fields = to_json([*scope[:4], [rule_to_json(rule) for rule in allow]])[1:-1]
        with self._lock:
            # A check has just settled the test's call, and whatever came since is that same test's.
            settled, self._just_checked = self._just_checked and phase == "teardown" and test == self.scope.test, False
            if self._client and not settled and (self._must_sync or self._beacons.poll(0)):
                self._sync(False)
            if self._client is None:
                self._rejoin()
            if not worker:
                self.scope = scope
            if self._client:
                self._marks.write(f"[{kernel_time()},{worker},{fields}]\n".encode())
                if self._marks.tell() > REWIND_AT:
                    self._must_sync = True

    def note_git(self, git: Image, call_site: str | None, refused: bool) -> None:
        if refused and git.git:  # otherwise the kernel sees what it does
            self._note_attempt(Change(kind="command", path=None, name=git.git.subcommand), call_site, git)

    def note_write(self, path: str, slot: Slot, call_site: str | None) -> None:
        if os.statvfs(_nearest_existing(path)).f_flag & os.ST_RDONLY:
            self._note_attempt(Change(kind=slot.kind, path=slot.path, name=slot.name), call_site)

    def _note_attempt(self, change: Change, call_site: str | None, git: Image | None = None) -> None:
        argv, cwd, variables = (list(git.argv), git.cwd, git.variables) if git else ([], None, {})
        with self._lock:
            self._ask(
                "attempt",
                **change,
                thread=current_thread(),
                call_site=call_site,
                argv=argv,
                cwd=cwd,
                environment=variables,
            )


def _nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
