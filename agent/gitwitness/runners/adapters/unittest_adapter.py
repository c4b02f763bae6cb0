"""Names unittest's tests and its class and module fixtures. It changes no outcome: `gitwitness run` fails."""

import atexit
import contextlib
import os
import unittest
from collections.abc import Callable
from typing import Any

from gitwitness.model.errors import GitwitnessError
from gitwitness.model.protocol import MAX_NAME_LENGTH, RUN_VARIABLE
from gitwitness.model.scope import NO_SCOPE, Scope
from gitwitness.runners.attach import attach, connect, is_attached
from gitwitness.runners.provoked import restore_decoy
from gitwitness.runners.witness import Witness, current_thread

__unittest = True  # unittest then leaves these frames out of tracebacks
_witness: Witness | None = None
_tried_in: int | None = None


def activate() -> None:
    """Once in each process: parallel runners fork their workers."""
    global _witness, _tried_in
    if _tried_in == os.getpid() or is_attached() or RUN_VARIABLE not in os.environ:
        return
    if _tried_in is None:
        _patch()
    _tried_in = os.getpid()
    with contextlib.suppress(GitwitnessError):  # the kernel still sees it all, or the run will have a gap
        _witness = connect("unittest")
        if _witness.nested:
            _witness.close()
        else:
            attach(_witness, refusing=False)
            atexit.register(_witness.close)


def _scoped(owner: type, method: str, scope_for: Callable[..., Scope | None]) -> None:
    original = getattr(owner, method)

    def in_scope(*args: Any, **kwargs: Any) -> Any:
        witness = _witness
        # A test that runs other tests answers for them.
        scope = scope_for(*args) if witness and witness.active and not witness.scope.test else None
        if witness is None or scope is None or current_thread():
            return original(*args, **kwargs)
        outer = witness.scope
        witness.enter(scope)
        try:
            return original(*args, **kwargs)
        finally:
            witness.check(test_ended=True)
            witness.enter(outer)
            if witness.findings and outer is NO_SCOPE:
                witness.findings.clear()
                restore_decoy()

    setattr(owner, method, in_scope)


def _class_fixture(case_class: type | None, other: type | None, name: str, phase: str) -> Scope | None:
    if case_class is None or case_class is other:
        return None
    return Scope(phase=phase, fixture=f"{case_class.__module__}.{case_class.__qualname__}.{name}")


def _previous(result: object) -> type | None:
    return getattr(result, "_previousTestClass", None)


def _module_set_up(_: object, test: object, result: object) -> Scope | None:
    module = type(test).__module__
    is_new = module != getattr(_previous(result), "__module__", None)
    return Scope(phase="setup", fixture=f"{module}.setUpModule") if is_new else None


def _module_tear_down(_: object, result: object) -> Scope | None:
    previous = _previous(result)
    return Scope(phase="teardown", fixture=f"{previous.__module__}.tearDownModule") if previous else None


def _patch() -> None:
    suite = unittest.TestSuite
    _scoped(unittest.TestCase, "run", lambda case, *_: Scope(case.id()[:MAX_NAME_LENGTH], "call"))
    _scoped(suite, "_handleModuleFixture", _module_set_up)
    _scoped(suite, "_handleModuleTearDown", _module_tear_down)
    _scoped(suite, "_handleClassSetUp", lambda _, t, r: _class_fixture(type(t), _previous(r), "setUpClass", "setup"))
    _scoped(
        suite,
        "_tearDownPreviousClass",
        lambda _, t, r: _class_fixture(_previous(r), type(t), "tearDownClass", "teardown"),
    )
