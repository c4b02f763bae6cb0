"""The pytest entry point. It stays this thin so that the plugin costs nothing while it is off."""

import os
import sys
from collections.abc import Generator

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gitwitness")
    # Two flags and no optional value, which would swallow the path in `pytest --gitwitness tests/`.
    group.addoption(
        "--gitwitness", action="store_const", const="kernel", help="fail the tests that change this git repository"
    )
    group.addoption(
        "--gitwitness=portable",
        action="store_const",
        const="portable",
        dest="gitwitness",
        help="the same without root, by snapshots; it sees less",
    )


# The new style of wrapper would break pytest 7.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """The earliest hook, so that what a conftest does on import is seen too."""
    options = early_config.known_args_namespace
    wanted = options.gitwitness or "GITWITNESS_RUN" in os.environ
    if not wanted or getattr(options, "help", False) or getattr(options, "version", False):
        yield
        return
    # pytest would rewrite the asserts of all our modules, on every start if it cannot cache them.
    finders = sys.meta_path[:]
    sys.meta_path[:] = [finder for finder in finders if type(finder).__name__ != "AssertionRewritingHook"]
    try:
        from gitwitness.runners.pytest_plugin import watching_conftests
    finally:
        sys.meta_path[:] = finders

    with watching_conftests(early_config, options.gitwitness):
        yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "gitwitness_allow(reason, kind=None, name=None, path=None, program=None, expires=None): "
        "let this test make those changes to the live repository",
    )
