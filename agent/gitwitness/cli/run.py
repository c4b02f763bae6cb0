"""gitwitness run"""

import contextlib
import os
import sys
import threading
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from gitwitness.cli.command import Command
from gitwitness.cli.run_outputs import check_outputs, forward, keep_in_journal, publish, with_journalled_findings
from gitwitness.cli.run_policy import refuse_unlisted, with_options
from gitwitness.git.discovery import LOCATION_VARIABLES, Repository
from gitwitness.model.errors import GitwitnessError, UsageError, WorktreeIsolationError
from gitwitness.model.findings import Report, all_findings, report_of
from gitwitness.model.outcome import exit_status
from gitwitness.model.policy import Policy
from gitwitness.model.protocol import claims_dir, state_dir
from gitwitness.model.text import printable
from gitwitness.runners.adapters import add_adapters, identify_tests
from gitwitness.runners.opening import WatchedRun, prepare

if TYPE_CHECKING:
    from gitwitness.worktrees.isolate import IsolatedWorktree

POLL_SECONDS, DECOY_POLL_SECONDS = 0.3, 0.05


def run(options: Namespace) -> int:
    check_outputs(options)
    if os.path.isdir(claims_dir()):
        from gitwitness.worktrees.claims import refuse_if_recovering

        with contextlib.suppress(OSError):  # a cwd that is gone gets its message below
            refuse_if_recovering(os.path.realpath(options.repo or "."))
    repository = None
    with contextlib.ExitStack() as held:
        try:
            repository, policy = prepare(options.repo)
            policy = with_options(policy, options)
            refuse_unlisted(policy, options.command)
            if options.exclusive is not None:
                from gitwitness.worktrees.claims import exclusive

                held.enter_context(exclusive(options.exclusive, options.command))
            isolated = _isolate(repository, policy) if policy.isolate else None
        except GitwitnessError as error:
            if isinstance(error, WorktreeIsolationError) or (options.isolate and not isinstance(error, UsageError)):
                from gitwitness.api import record_isolation_failure

                publish(report_of(record_isolation_failure(repository, error), []), options, quiet=True)
            raise
        report = None
        try:
            cwd = _enter(isolated, repository) if isolated else None
            report, policy = _watch(isolated.worktree.repository if isolated else repository, policy, options, cwd)
        finally:
            if isolated and ((report and report["survivors"]) or not isolated.remove_if_unused()):
                print(printable(f"gitwitness: kept {isolated.path}, on branch {isolated.branch}"), file=sys.stderr)
    publish(report, options)
    forward(options.forward, report)
    return exit_status(report, policy)


def _isolate(repository: Repository, policy: Policy) -> "IsolatedWorktree":
    from gitwitness.worktrees.isolate import create_isolated

    return create_isolated(repository, policy.base)


def _enter(isolated: "IsolatedWorktree", origin: Repository) -> str:
    """Point the environment at the new worktree. Returns the directory there that matches the cwd."""
    from gitwitness.worktrees.model import WORKTREE_VARIABLE

    for name in LOCATION_VARIABLES:  # a hook's would lead straight back
        os.environ.pop(name, None)
    below = os.path.relpath(os.getcwd(), origin.worktree)
    cwd = os.path.normpath(os.path.join(isolated.path, below))
    os.environ[WORKTREE_VARIABLE] = isolated.path
    os.environ["PWD"] = cwd if not below.startswith("..") and os.path.isdir(cwd) else isolated.path
    return os.environ["PWD"]


def _watch(repository: Repository, policy: Policy, options: Namespace, cwd: str | None) -> tuple[Report, Policy]:
    with contextlib.ExitStack() as cleanup:
        decoy = None
        if options.provoke:
            from gitwitness.worktrees.decoy import Decoy

            decoy = cleanup.enter_context(contextlib.closing(Decoy(repository)))
        live = WatchedRun(
            repository, policy, options.command, options.portable, spares_root=True, blocked=options.block
        )
        runs = [live]
        try:
            if decoy:
                os.environ |= decoy.variables
                runs.append(WatchedRun(decoy.repository, policy, options.command, spares_root=True, decoy=True))
            environment = {**os.environ, **runs[-1].run.variables}
            if not options.no_adapters:
                add_adapters(environment)
            if options.one_test_per_process:
                from gitwitness.runners.adapters.one_by_one import wrapping_test_binaries

                cleanup.enter_context(wrapping_test_binaries(environment))
            confine = None
            if options.block:
                from gitwitness.cli.block import confinement

                confine = confinement(live.layout)
            command = Command(options.command, environment, cwd, confine)
        except GitwitnessError:
            for each in reversed(runs):
                report = each.finish(None)
            publish(report, options, quiet=True)
            raise
        # Threads start only now: the child is forked without any.
        stop = threading.Event()
        for each in runs:
            # A runner with an adapter asks for the decoy to be mended. For any other, do it on every finding.
            on_news = decoy.restore if decoy and each is not live else None
            threading.Thread(target=_keep_in_touch, args=(each, stop, on_news), daemon=True).start()
        if decoy:
            threading.Thread(target=decoy.serve, daemon=True).start()
        status = command.wait()
        stop.set()
        reports = [with_journalled_findings(each.finish(status, identify_tests)) for each in reversed(runs)]
    if options.portable:
        keep_in_journal(reports[0], live.run.seen_tests(), state_dir())
    return _combined(reports), live.run.policy


def _keep_in_touch(watched: WatchedRun, stop: threading.Event, on_news: Callable[[], None] | None) -> None:
    while not stop.wait(DECOY_POLL_SECONDS if on_news else POLL_SECONDS):
        unasked = [finding for finding in watched.run.poll() if finding["label_source"] not in ("pytest", "unittest")]
        if unasked and on_news:
            on_news()


def _combined(reports: list[Report]) -> Report:
    """A provoked run watches the live repository too, for the tests that get there without the hook's help."""
    report = reports[0]
    findings = all_findings(report)
    for other in reports[1:]:
        report["gaps"] += [gap for gap in other["gaps"] if gap not in report["gaps"] and gap["reason"] != "no tests"]
        # Both runs watch the files outside.
        inside = (f for f in other["violations"] if any(not (c["path"] or "").startswith("/") for c in f["changes"]))
        findings += inside
    return report_of(report, findings)
