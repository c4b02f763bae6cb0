"""A pool's workers outlive the test that started them, and later tests give them work. That work is theirs."""

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from gitwitness.model.scope import NO_SCOPE, Scope
from gitwitness.runners.witness import Witness

SHARED = Scope(phase="pool")  # jobs of several tests are under way, and any worker may have any of them


def carry_scopes_into_workers(witness: Witness) -> dict[str, Callable[..., None]]:
    """Returns the audit events that this needs."""
    _carry_into_thread_pools(witness)
    start, pools = threading.Thread.start, ProcessPools(witness)

    # Python 3.11 raises no audit event for this.
    @functools.wraps(start)
    def start_in_scope(thread: threading.Thread) -> None:
        witness.thread_scopes[thread] = witness.scope_of_thread()
        pools.adapt()
        start(thread)

    threading.Thread.start = start_in_scope  # type: ignore[assignment,method-assign]
    return {"socket.connect": functools.partial(_lend_fork_server, witness)}


def _lend_fork_server(witness: Witness, _: object, address: object) -> None:
    """One server forks the processes of every test. A connection to it asks for the next."""
    if (module := sys.modules.get("multiprocessing.forkserver")) and address == module._forkserver._forkserver_address:
        witness.lend(witness.scope_of_thread(), [module._forkserver._forkserver_pid])


def _carry_into_thread_pools(witness: Witness) -> None:
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    def work(scope: Scope, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        witness.enter_on_thread(scope)
        try:
            return job(*args, **kwargs)
        finally:
            witness.enter_on_thread(NO_SCOPE)

    @functools.wraps(submit)
    def submit_in_scope(pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        scope = witness.scope_of_thread()
        # A subclass may send the job to another interpreter, where this wrapper could not follow.
        if scope is NO_SCOPE or not witness.active or type(pool).__name__ == "InterpreterPoolExecutor":
            return submit(pool, job, *args, **kwargs)
        return submit(pool, work, scope, job, *args, **kwargs)

    ThreadPoolExecutor.submit = submit_in_scope  # type: ignore[assignment,method-assign]


class PoolKind(NamedTuple):
    name: str
    takes_job: str  # the method that every new job goes through first
    hires: str  # the one that starts a worker, and then lists it
    is_busy: Callable[[Any], bool]
    # Its workers, and the threads that replace them and run callbacks.
    crew: Callable[[Any], list[Any]]


_KINDS = {
    "concurrent.futures.process": PoolKind(
        "ProcessPoolExecutor",
        "submit",
        "_spawn_process",
        lambda pool: bool(pool._pending_work_items),
        lambda pool: [*pool._processes.values(), pool._executor_manager_thread],
    ),
    "multiprocessing.pool": PoolKind(
        "Pool",
        "_check_running",
        "_maintain_pool",
        lambda pool: not all(hasattr(job, "ready") and job.ready() for job in list(pool._cache.values())),
        lambda pool: [*pool._pool, pool._worker_handler, pool._result_handler, pool._task_handler],
    ),
}


class ProcessPools:
    """Their jobs are pickled, so they are left as they are. The whole crew is lent to whoever gives it work."""

    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._unadapted = dict(_KINDS)
        self._employers: weakref.WeakKeyDictionary[Any, Scope] = weakref.WeakKeyDictionary()
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        # A worker that is started but not yet listed would miss a change of employer.
        self._roll_call = threading.RLock()

    def adapt(self) -> None:
        """Call it when a thread starts, as every pool does one. Importing them ourselves would slow each run."""
        for module, kind in list(self._unadapted.items()):
            if (pool_class := getattr(sys.modules.get(module), kind.name, None)) and self._unadapted.pop(module, None):
                self._wrap(pool_class, kind, self._witness.scope_of_thread())

    def _wrap(self, pool_class: type, kind: PoolKind, first_employer: Scope) -> None:
        take_job, hire = getattr(pool_class, kind.takes_job), getattr(pool_class, kind.hires)

        @functools.wraps(take_job)
        def take_job_in_scope(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
            # It may be shut down, or a subclass built otherwise.
            with self._roll_call, contextlib.suppress(AttributeError, TypeError):
                self._employ(pool, kind, first_employer)
            return take_job(pool, *args, **kwargs)

        @functools.wraps(hire)
        def hire_between_roll_calls(*args: Any, **kwargs: Any) -> Any:
            with self._roll_call:
                return hire(*args, **kwargs)

        setattr(pool_class, kind.takes_job, take_job_in_scope)
        setattr(pool_class, kind.hires, hire_between_roll_calls)

    def _employ(self, pool: Any, kind: PoolKind, first_employer: Scope) -> None:
        scope, last = self._witness.scope_of_thread(), self._employers.get(pool)
        employer = last or first_employer  # only the pool that led to `adapt` can be busy and not yet known
        if (scope.test, scope.fixture) != (employer.test, employer.fixture) and kind.is_busy(pool):
            scope = SHARED
        if scope != last:
            self._employers[pool] = scope
            crew = list(filter(None, kind.crew(pool)))
            threads = [each for each in crew if isinstance(each, threading.Thread)]
            self._witness.thread_scopes.update(dict.fromkeys(threads, scope))
            self._witness.lend(scope, [each.native_id if each in threads else each.pid for each in crew])
