"""Tells gitwitness which test or fixture is running, and fails the tests that it finds guilty."""

import contextlib
import os
import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.fixtures import FixtureDef

from gitwitness.git.discovery import discover
from gitwitness.model.diagnostic import diagnostic
from gitwitness.model.errors import GitwitnessError
from gitwitness.model.findings import VIOLATION, Finding, Report
from gitwitness.model.outcome import describe_report, exit_status
from gitwitness.model.policy import Rule
from gitwitness.model.policy_file import marker_rule
from gitwitness.model.protocol import MAX_NAME_LENGTH, RUN_VARIABLE
from gitwitness.model.scope import NO_SCOPE, Scope
from gitwitness.model.text import storable
from gitwitness.runners.attach import attach, connect, is_attached
from gitwitness.runners.client import ANSWER_SECONDS
from gitwitness.runners.opening import WatchedRun, prepare
from gitwitness.runners.provoked import restore_decoy
from gitwitness.runners.witness import Witness, is_xdist_worker

COLLECTION = Scope(phase="collection")
# The new style of wrapper costs half as much. The old is for pytest 7, which distributions still ship.
outermost = (
    pytest.hookimpl(tryfirst=True, wrapper=True)
    if pytest.version_tuple >= (8,)
    else pytest.hookimpl(tryfirst=True, hookwrapper=True)
)
Wrapper = Generator[None, Any, Any]


@contextlib.contextmanager
def watching_conftests(config: pytest.Config, mode: str | None) -> Iterator[None]:
    try:
        plugin = None if is_attached() else _start(config, mode)
    except GitwitnessError as error:
        raise pytest.UsageError(f"gitwitness: {error}") from None
    if plugin is None:
        yield
        return
    config.pluginmanager.register(plugin, "gitwitness-active")
    config.add_cleanup(plugin.stop)
    with plugin.within(COLLECTION):
        yield


def _start(config: pytest.Config, mode: str | None) -> "Plugin | None":
    """Join the run around this process. If there is none for this repository, and one was asked for, open it."""
    witness = None
    if RUN_VARIABLE in os.environ:
        with contextlib.suppress(GitwitnessError):  # the kernel still sees it all, or the run will have a gap
            witness = connect("pytest")
    is_worker = is_xdist_worker()
    here = discover(os.getcwd(), os.environ) if mode and not is_worker else None
    if witness and not witness.nested and (here is None or here.common_dir == witness.repository.common_dir):
        return Plugin(config, witness, None)
    if witness:
        witness.close()
    if not mode or is_worker:
        return None
    repository, policy = prepare(None if here else str(config.rootpath))
    watched = WatchedRun(repository, policy, sys.orig_argv, portable=mode == "portable")
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    for name, value in watched.run.variables.items():
        patch.setenv(name, value)
    return Plugin(config, connect("pytest", lambda: watched.run.poll(ANSWER_SECONDS)), watched)


class _Verdicts:
    def __init__(self, plugin: "Plugin") -> None:
        self._plugin = plugin

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A test that is guilty in set-up still runs, as without us.
        if report.when != "setup" or report.outcome != "passed":
            self._plugin.judge(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._plugin.leave_tests()


class Plugin:
    def __init__(self, config: pytest.Config, witness: Witness, run: WatchedRun | None) -> None:
        self._witness, self._run = witness, run
        self._report: Report | None = None
        self._rules: dict[pytest.Item, tuple[Rule, ...]] = {}
        self._guilty: dict[str, dict[str, Finding]] = {}
        self._unshown = self._any_violation = False
        self._test: str | None = None
        self._allow: tuple[Rule, ...] = ()
        self._patch = pytest.MonkeyPatch()
        attach(witness, refusing=True)
        finish = FixtureDef.finish

        # No hook comes before a fixture's teardown.
        def finish_in_scope(fixture: FixtureDef[Any], request: Any) -> None:
            # The class also serves any pytest that a test runs in-process.
            if fixture.scope == "function" or fixture.cached_result is None or request.config is not config:
                return finish(fixture, request)
            with self._in_fixture(fixture, "teardown"):
                return finish(fixture, request)

        self._patch.setattr(FixtureDef, "finish", finish_in_scope)

    def stop(self) -> None:
        self._patch.undo()
        self._end_run(None)

    def _end_run(self, status: int | None) -> None:
        self._witness.close()
        if self._run and self._witness.pid == os.getpid():
            run, self._run = self._run, None
            self._report = run.finish(status)

    @contextlib.contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        outer = self._witness.scope
        self._witness.enter(scope)
        try:
            yield
        finally:
            self._witness.enter(outer)

    def _in_fixture(self, fixture: FixtureDef[Any], phase: str) -> contextlib.AbstractContextManager[None]:
        return self.within(Scope(phase=phase, fixture=fixture.argname, during=self._test))

    @outermost
    def pytest_collection(self) -> Wrapper:
        with self.within(COLLECTION):
            return (yield)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        try:
            for item in items:
                for marker in item.iter_markers("gitwitness_allow"):
                    values = {**dict(zip(["reason"], marker.args, strict=False)), **marker.kwargs}
                    rule = marker_rule(values, f"the gitwitness_allow marker of {item.nodeid}")
                    self._rules[item] = (*self._rules.get(item, ()), rule)
        except GitwitnessError as error:
            raise pytest.UsageError(f"gitwitness: {error}") from None

    @outermost
    def pytest_fixture_setup(self, fixturedef: FixtureDef[Any]) -> Wrapper:
        if fixturedef.scope == "function":
            return (yield)
        with self._in_fixture(fixturedef, "setup"):
            return (yield)

    @outermost
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Wrapper:
        self._test, self._allow = item.nodeid[:MAX_NAME_LENGTH], self._rules.get(item, ()) if self._rules else ()
        self._witness.enter(Scope(self._test, "setup", None, None, self._allow))
        try:
            return (yield)
        finally:
            self._test = None
            if nextitem is None:  # otherwise the next test's start says as much
                self._witness.enter(NO_SCOPE)
            if self._any_violation:
                restore_decoy()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._witness.enter(Scope(self._test, "call", None, None, self._allow))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._witness.enter(Scope(self._test, "teardown", None, None, self._allow))

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # Of the hooks that ask to go first, the last registered does. The session's own counts the failures.
        session.config.pluginmanager.register(_Verdicts(self), "gitwitness-verdicts")

    def judge(self, report: pytest.TestReport) -> None:
        # xdist's controller gets its workers' reports.
        if self._test is None or str(report.outcome) == "rerun":
            return
        self._witness.check(report.when == "teardown")
        if self._witness.findings:
            self._take_findings()
        if self._test in self._guilty and (report.when != "teardown" or self._unshown):
            self._fail(report, self._guilty[self._test])

    def leave_tests(self) -> None:
        """The session may end early, with a test's scope still in force."""
        self._test = None
        self._witness.enter(NO_SCOPE)

    def _take_findings(self) -> None:
        while self._witness.findings:
            _, finding = self._witness.findings.popitem()
            if finding["status"] == VIOLATION:
                self._any_violation = True
                if self._test and finding["test"] == storable(self._test) and not self._witness.policy.warn_only:
                    self._guilty.setdefault(self._test, {})[finding["id"]] = finding
                    self._unshown = True

    def _fail(self, report: pytest.TestReport, findings: dict[str, Finding]) -> None:
        """Whatever xfail, skip or a rerun made of it."""
        ordered = sorted(findings.values(), key=lambda finding: finding["time"])
        paragraphs = [diagnostic(finding) for finding in ordered[:5]]
        if report.failed:
            paragraphs.append(f"The test also failed by itself:\n{report.longreprtext}")
        report.outcome, report.longrepr = "failed", "\n\n".join(paragraphs)
        vars(report).pop("wasxfail", None)
        self._unshown = False

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._run is None:
            return
        self._end_run(int(session.exitstatus))
        if self._report and exit_status(self._report, self._witness.policy) and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report:
            terminalreporter.section("gitwitness", red=self._report["verdict"] != "clean")
            terminalreporter.write_line(describe_report(self._report))
