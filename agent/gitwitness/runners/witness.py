"""What a runner adapter reports to."""

import os
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from gitwitness.git.discovery import Repository
from gitwitness.git.layout import Layout
from gitwitness.model.events import Image, Slot
from gitwitness.model.findings import Finding
from gitwitness.model.policy import Policy
from gitwitness.model.policy_file import policy_from_json
from gitwitness.model.protocol import Message
from gitwitness.model.scope import NO_SCOPE, Scope


class Witness(ABC):
    wants_writes = False  # whether it must be told of this process's own writes
    nested = False  # an outer runner's test answers for this process
    has_spawned = False  # the audit hook sets this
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
