"""Findings and runs for tests that need no kernel."""

from gitwitness.model.findings import timestamp
from gitwitness.model.scope import RunFacts, Scope, new_id


def facts(**fields):
    return RunFacts(
        **{"run": new_id(), "mode": "daemon", "uid": 0, "project": "app", "repo": "/app/.git", "worktree": "/app"}
        | fields
    )


def finding(run, test="tests/test_a.py::test_a", kind="config", name="core.bare", **fields):
    change = {"kind": kind, "path": "config", "name": name, "before": "false", "after": "true"}
    writer = {"pid": 7, "uid": 0, "exe": "/usr/bin/git", "argv": ["git", "init"], "cwd": "/tmp/x"}
    return run.finding(Scope(test, "call")) | {"changes": [change], "ancestry": [writer]} | fields


def record(journal, run, findings=(), tests=(), gaps=()):
    journal.save_findings((each, run.uid, True) for each in findings)
    verdict = "violated" if findings else "incomplete" if gaps else "clean"
    summary = run.summary(len(tests), gaps) | {"ended": run.started, "verdict": verdict, "exit_status": 0}
    journal.save_run(summary, [{"test": test, "start": timestamp(), "end": timestamp()} for test in tests])
