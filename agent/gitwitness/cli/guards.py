"""gitwitness verify, recover and repair"""

import json
import os
import sys
from argparse import Namespace

from gitwitness.api import History
from gitwitness.model.errors import EXIT_UNVERIFIED, GitwitnessError, UsageError
from gitwitness.model.findings import REPORT_VERSION
from gitwitness.model.query import MAX_LIMIT, Query
from gitwitness.model.text import printable, storable, storable_json


def _verdict_of_run(run: str) -> str:
    with History() as history:
        return history.violations(Query(run=run, limit=MAX_LIMIT))["verdict"]


def verify(options: Namespace) -> int:
    from gitwitness.worktrees import verify as checks
    from gitwitness.worktrees.model import WORKTREE_VARIABLE

    expected = checks.Expectations(
        position=not options.claims_only,
        worktree=os.environ.get(WORKTREE_VARIABLE) if options.worktree is None else options.worktree,
        base=options.base,
        branches=options.branch,
        protected=options.protected or checks.PROTECTED_BRANCHES,
        verdict_files=options.verdict,
        commits=options.commit,
        only_paths=options.only,
        alive=options.alive,
        clean_runs=options.clean_run,
    )
    if options.claims_only and (options.branch or options.protected or options.worktree):
        raise UsageError("--claims-only skips what --branch, --protected and --worktree check", "Leave out one.")
    results = checks.verify(expected, _verdict_of_run)
    if not results:
        raise UsageError("--claims-only was given no claim", "Add --verdict, --commit, --alive or --clean-run.")
    passed = all(check.passed for check in results)
    for check in results:
        if not check.passed:
            print(printable(f"FATAL {check.name}: {check.detail}"), file=sys.stderr)
        elif options.format == "text":
            print(printable(f"ok {check.name}: {check.detail}"))
    if options.format == "json":
        listed = [check._asdict() for check in results]
        print(json.dumps(storable_json({"version": REPORT_VERSION, "passed": passed, "checks": listed})))
    return 0 if passed else EXIT_UNVERIFIED


def _recorded_branch(top: str) -> str | None:
    from gitwitness.git.discovery import follow_gitfile

    common_dir = os.path.dirname(os.path.dirname(follow_gitfile(f"{top}/.git") or ""))
    with History() as history:
        runs = history.runs(Query(repo=common_dir, limit=10_000))
    return next((run["branch"] for run in runs if run["worktree"] == storable(top) and run["mode"] != "refused"), None)


def recover(options: Namespace) -> int:
    from gitwitness.worktrees import recover as recovery

    done = recovery.recover(options.worktree, options.branch, _recorded_branch)
    lines = [
        f"Recovered to {done.worktree}, on the new branch {done.branch}.",
        f"The original is untouched, at {done.original}.",
        f"A private snapshot, ignored files included, is in {done.snapshot}.",
        "Not restored: what was staged (every change is now unstaged), and any objects that are missing.",
    ]
    print("\n".join(map(printable, lines)))
    return 0


def repair(options: Namespace) -> int:
    from gitwitness.cli.queries import resolve_run
    from gitwitness.worktrees.repair import CANNOT, UNDO, Repair

    with History() as history:
        query = Query(run=resolve_run(history, options.run, Query()), limit=MAX_LIMIT)
        found, runs = history.violations(query), history.runs(query)
    if not runs:
        raise UsageError(f"the journal has no run {options.run}", "`gitwitness runs` lists them.")
    if runs[0]["ended"] is None:
        raise UsageError(f"run {query.run} has not ended", "Wait for it, so that its tests do not undo the repair.")
    statuses = []
    for subject, step in Repair(runs[0]["run"], found, runs[0]["ended"]).steps() if found["violations"] else ():
        status, detail = step.status, step.detail
        if step.apply and options.apply:
            try:
                step.apply()
                status = "undone"
            except (GitwitnessError, OSError) as error:
                status, detail = CANNOT, f"{detail}: {getattr(error, 'message', error)}"
        statuses.append(status)
        print(printable(f"{status:7} {subject}: {detail}"))
    if not statuses:
        print("That run's tests left nothing to undo.")
    elif UNDO in statuses:
        print(f"Nothing was changed. To do it: gitwitness repair {query.run} --apply")
    return int(options.apply and CANNOT in statuses)
