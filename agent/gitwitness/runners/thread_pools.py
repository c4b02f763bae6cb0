"""A pool's thread outlives the test that started it, and later tests give it work. That work is theirs."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gitwitness.model.scope import NO_SCOPE, Scope
from gitwitness.runners.witness import Witness, current_thread


def carry_scopes_into_pools(witness: Witness) -> None:
    carried = threading.local()
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    def work(scope: Scope, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        carried.scope, thread = scope, current_thread()
        witness.enter(scope, thread)
        try:
            return job(*args, **kwargs)
        finally:
            witness.enter(NO_SCOPE, thread)
            carried.scope = NO_SCOPE

    @functools.wraps(submit)
    def submit_in_scope(pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        scope = getattr(carried, "scope", NO_SCOPE) if current_thread() else witness.scope
        # A subclass may send the job to another interpreter, where this wrapper could not follow.
        if scope is NO_SCOPE or not witness.active or type(pool).__name__ == "InterpreterPoolExecutor":
            return submit(pool, job, *args, **kwargs)
        return submit(pool, work, scope, job, *args, **kwargs)

    ThreadPoolExecutor.submit = submit_in_scope  # type: ignore[assignment,method-assign]
