"""Adapts unittest and pytest as they are imported, in a Python where gitwitness need not be installed.

It runs at the start of every Python in a run, from 3.8 on, so it imports nothing until one of them appears.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
_CAN_RUN_GITWITNESS = sys.version_info[:2] >= (3, 11)
_INHERITED_PYTEST_LABEL = os.environ.get("PYTEST_CURRENT_TEST")
__unittest = True  # unittest then leaves these frames out of tracebacks


def _provide_gitwitness() -> bool:
    """Make the package importable, and nothing that lies beside it. Returns False if it already was."""
    import importlib.util

    if "gitwitness" in sys.modules or importlib.util.find_spec("gitwitness"):
        return False
    spec = importlib.util.spec_from_file_location("gitwitness", os.path.join(_PACKAGE, "__init__.py"))
    assert spec and spec.loader
    module = sys.modules["gitwitness"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return True


def _adapt_pytest(module: Any) -> None:
    get_config = module.get_config

    def get_config_with_plugin(*args: Any, **kwargs: Any) -> Any:
        config = get_config(*args, **kwargs)
        if _CAN_RUN_GITWITNESS and int(sys.modules["_pytest"].__version__.split(".")[0]) >= 7:
            _provide_gitwitness()
            from gitwitness.runners import pytest_options

            # Under the entry point's name, so that an installed copy is not loaded a second time.
            if not config.pluginmanager.has_plugin("gitwitness") and not config.pluginmanager.is_blocked("gitwitness"):
                config.pluginmanager.register(pytest_options, "gitwitness")
        return config

    module.get_config = get_config_with_plugin


def _adapt_unittest(module: Any) -> None:
    run_case, run_suite = module.TestCase.run, module.TestSuite.run

    def labelled_run(case: Any, *args: Any, **kwargs: Any) -> Any:
        """For a Python too old for the real adapter: only child processes are named."""
        outer = {name: os.environ.get(name) for name in ("GITWITNESS_TEST", "GITWITNESS_LABEL_SOURCE")}
        if os.environ.get("PYTEST_CURRENT_TEST") == _INHERITED_PYTEST_LABEL and not outer["GITWITNESS_LABEL_SOURCE"]:
            os.environ.update(GITWITNESS_TEST=case.id(), GITWITNESS_LABEL_SOURCE="unittest")
        try:
            return run_case(case, *args, **kwargs)
        finally:
            for name, value in outer.items():
                os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    def adapted_run(suite: Any, *args: Any, **kwargs: Any) -> Any:
        if os.environ.get("PYTEST_CURRENT_TEST") == _INHERITED_PYTEST_LABEL:
            _provide_gitwitness()
            from gitwitness.runners.adapters.unittest_adapter import activate

            activate()
        return run_suite(suite, *args, **kwargs)

    if _CAN_RUN_GITWITNESS:
        module.TestSuite.run = adapted_run
    else:
        module.TestCase.run = labelled_run


class _AfterImport:
    """Finds nothing itself. It only has the real loader call an adapter afterwards."""

    def __init__(self) -> None:
        self._adapters = {"unittest": _adapt_unittest, "_pytest.config": _adapt_pytest}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._adapters or "GITWITNESS_RUN" not in os.environ:
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        spec = PathFinder.find_spec(name, path)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        adapt = self._adapters[name]

        class Loader(SourceFileLoader):
            def exec_module(self, module: Any) -> None:
                super().exec_module(module)
                if hasattr(module, "TestSuite") or hasattr(module, "get_config"):  # not a project's namesake
                    adapt(module)

        spec.loader = Loader(name, spec.loader.path)
        return spec


sys.meta_path.insert(0, _AfterImport())
