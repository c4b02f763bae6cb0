"""What a runner adapter reports to, and the kind that talks to an agent."""

import contextlib
import json
import os
import select
import sys
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from gitwitness.git.discovery import Repository
from gitwitness.git.layout import Layout
from gitwitness.model.errors import GitwitnessError
from gitwitness.model.events import Image, Slot
from gitwitness.model.findings import Change, Finding
from gitwitness.model.policy import Policy
from gitwitness.model.policy_file import policy_from_json, rule_to_json
from gitwitness.model.protocol import LOST, MARK_PIPE_BYTES, Message, kernel_time
from gitwitness.model.scope import NO_SCOPE, Scope
from gitwitness.runners.client import AgentSilent, Client
from gitwitness.runners.mappings import Mappings

RETRY_SECONDS, SILENT_RETRY_SECONDS = 0.2, 60
UNREAD_LIMIT = MARK_PIPE_BYTES // 2  # so that a mark always fits, even if the agent has stopped


class Witness(ABC):
    wants_writes = False  # whether it must be told of this process's own writes
    nested = False  # an outer runner's test answers for this process
    active = True  # not in a forked child, whose scope is its parent's

    def __init__(self, facts: Message) -> None:
        self.repository = Repository(*(facts[name] for name in Repository._fields))
        self.environment: Mapping[str, str] = facts["environment"]
        self.policy: Policy = policy_from_json(facts["policy"])
        self.scope, self.pid = NO_SCOPE, os.getpid()
        self.findings: dict[str, Finding] = {}  # the new ones, for the adapter to take
        self._lock = threading.RLock()
        self.thread_scopes: weakref.WeakKeyDictionary[threading.Thread, Scope] = weakref.WeakKeyDictionary()
        os.register_at_fork(after_in_child=self._in_child)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.repository, self.environment, self.policy.protected)

    def scope_of_thread(self) -> Scope:
        return self.thread_scopes.get(threading.current_thread(), self.scope)

    def enter_on_thread(self, scope: Scope) -> None:
        self.thread_scopes[threading.current_thread()] = scope
        self.lend(scope, [threading.get_native_id()])

    def audit_handlers(self) -> dict[str, Callable[..., None]]:
        """Further audit events that it needs."""
        return {}

    def lend(self, scope: Scope, workers: Iterable[int]) -> None:
        """These threads or child processes work for this scope from now on."""
        return

    def _in_child(self) -> None:
        self._lock = threading.RLock()
        self.active = False

    @abstractmethod
    def enter(self, scope: Scope) -> None:
        """All that came before belongs to the last scope, and all that follows to this one."""

    @abstractmethod
    def check(self, test_ended: bool = False) -> None:
        """Bring `findings` up to date."""

    @abstractmethod
    def note_git(self, git: Image, call_site: str | None, refused: bool) -> None:
        """This git command is aimed at the live repository, and no rule allows it."""

    @abstractmethod
    def note_write(self, path: str, slot: Slot, call_site: str | None) -> None:
        """This process is about to write there."""

    def close(self) -> None:
        self.active = False


def is_xdist_worker() -> bool:
    """The variable alone is also inherited by a pytest that a worker's test starts."""
    return "PYTEST_XDIST_WORKER" in os.environ and "-c" in sys.orig_argv[:3]


def current_thread() -> int:
    """0 for the main one, and otherwise its native id."""
    return 0 if threading.current_thread() is threading.main_thread() else threading.get_native_id()


class AgentWitness(Witness):
    """Waits for the agent only when a beacon says that the repository was touched."""

    def __init__(self, address: str, source: str, before_rejoining: Callable[[], object] | None = None) -> None:
        self._address, self._source, self._before_rejoining = address, source, before_rejoining
        self._client: Client | None = None
        self._retry_at = 0.0
        self._test = self._encoded_test = ""
        self._mappings = Mappings(lambda: self.layout)
        facts = self._join()
        super().__init__(facts)
        self.nested, self.wants_writes = facts["nested"], facts["blocked"]

    def audit_handlers(self) -> dict[str, Callable[..., None]]:
        return {"mmap.__new__": lambda fd, *_: self._mappings.note(fd, self.scope)}

    def lend(self, scope: Scope, workers: Iterable[int]) -> None:
        for worker in workers:
            self._mark(scope, worker)

    def _join(self) -> Message:
        client = Client(self._address)
        try:
            facts = client.ask("join", source=self._source, pipe=True)
        except GitwitnessError:
            client.close()
            raise
        self._pipe, *beacons = client.channel.descriptors
        # poll() looks at them in this order. The other way round, an event could slip from one to the other unseen.
        self._beacons = select.poll()
        for beacon in beacons:
            self._beacons.register(beacon, select.POLLIN)
        self._client, self._unread = client, 0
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
        self._retry_at = time.monotonic() + seconds
        if client:
            with contextlib.suppress(OSError):
                client.close()

    def _rejoin(self) -> None:
        if not self.active or time.monotonic() < self._retry_at:
            return
        try:
            if self._before_rejoining:
                self._before_rejoining()
            self._join()
        except GitwitnessError as error:
            self._disconnect(SILENT_RETRY_SECONDS if isinstance(error, AgentSilent) else RETRY_SECONDS)

    def _ask(self, op: str, **fields: Any) -> None:
        if self._client is None:
            return
        try:
            reply = self._client.ask(op, **fields)
        except BaseException as error:
            # Even a Ctrl-C or a test's timeout leaves a reply on its way that would pass for the next one.
            with contextlib.suppress(OSError):
                os.write(self._pipe, b"[%d,%d]\n" % (kernel_time(), LOST))
            self._disconnect(SILENT_RETRY_SECONDS if isinstance(error, AgentSilent) else RETRY_SECONDS)
            if not isinstance(error, GitwitnessError):
                raise
        else:
            self._unread = 0
            self.findings |= {finding["id"]: finding for finding in reply["findings"]}

    def check(self, test_ended: bool = False) -> None:
        with self._lock:
            if self._mappings.tests:
                alone = not any(thread.is_alive() and scope.test for thread, scope in list(self.thread_scopes.items()))
                self._ask("sync", test_ended=test_ended, mapped=self._mappings.take(self.scope, alone))
            elif self._client and (self._beacons.poll(0) or self._unread > UNREAD_LIMIT):
                self._ask("sync", test_ended=test_ended)

    def enter(self, scope: Scope) -> None:
        self._mark(scope, 0)

    def _mark(self, scope: Scope, thread: int) -> None:
        with self._lock:
            self.check()
            if self._client is None:
                self._rejoin()
                self.check()
            if not thread:
                self.scope = scope
            if self._client is None:
                return
            if scope.fixture or scope.allow:
                rest = json.dumps([*scope[:4], [rule_to_json(rule) for rule in scope.allow]])[1:-1]
            elif scope.test is None:
                rest = f'null,"{scope.phase}"' if scope.phase else "null"
            else:
                if scope.test != self._test:
                    self._test, self._encoded_test = scope.test, json.dumps(scope.test)
                rest = f'{self._encoded_test},"{scope.phase}"'
            try:
                self._unread += os.write(self._pipe, f"[{kernel_time()},{thread},{rest}]\n".encode())
            except OSError:
                self._disconnect()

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
