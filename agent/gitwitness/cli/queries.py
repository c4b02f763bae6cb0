"""gitwitness violations, who, runs and commands"""

import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable

from gitwitness.api import History
from gitwitness.cli.terminal import style_for, table
from gitwitness.model.diagnostic import diagnostic
from gitwitness.model.errors import UsageError
from gitwitness.model.findings import REPORT_VERSION, Envelope, Finding, envelope
from gitwitness.model.outcome import counted, describe_findings
from gitwitness.model.query import Query
from gitwitness.model.text import printable

_VERDICTS = {
    "clean": "clean: observed, with no violation",
    "unknown": "unknown: nothing that matches was observed",
    "incomplete": "incomplete: no violation was found, but not everything could be seen",
}


def repository_key(directory: str) -> str:
    """The common dir of the checkout there. Anything else is a project's name, or a checkout that is gone."""
    from gitwitness.git.discovery import discover

    if os.path.isdir(directory) and (found := discover(os.path.abspath(directory), {})):
        return found.common_dir
    if directory.startswith(("/", ".")):
        path = os.path.realpath(directory)
        return path if path.endswith(".git") else f"{path}/.git"
    return directory


def resolve_run(history: History, run: str, query: Query) -> str:
    if run != "last":
        return run
    if query.repo is None and os.path.isdir(here := repository_key(".")):
        query = query._replace(repo=here)
    for summary in history.runs(query._replace(limit=1)):
        return summary["run"]
    raise UsageError("no run has been recorded for this repository", "Start one with `gitwitness run -- CMD`.")


def _query(history: History, options: Namespace) -> Query:
    query = Query(
        test=getattr(options, "test", None),
        repo=options.repo and repository_key(options.repo),
        kind=getattr(options, "kind", None),
        host=options.host,
        limit=options.limit,
    )
    if options.since or options.until:
        from gitwitness.cli.times import parse_time

        since, until = options.since and parse_time(options.since), options.until and parse_time(options.until, True)
        query = query._replace(since=since, until=until)
    return query._replace(run=options.run and resolve_run(history, options.run, query))


def _print(options: Namespace, key: str, rows: object, text: Callable[[], str], empty: str) -> int:
    if options.format == "json":
        print(json.dumps({"version": REPORT_VERSION, key: rows}))
    else:
        print(text() if rows else empty)
    return 0


def violations(options: Namespace) -> int:
    if options.summary and options.format not in ("text", "json"):
        raise UsageError("--summary prints text or json", "Leave out --format, or --summary.")
    with History(options.store) as history:
        query = _query(history, options)
        if options.summary:
            rows = history.summary(query)
            cells = [
                (r["violations"], r["runs"], r["last"], r["test"] or f"({r['fixture'] or 'no test'})") for r in rows
            ]
            return _print(options, "tests", rows, lambda: table([("COUNT", "RUNS", "LAST", "TEST"), *cells]), "None.")
        found = history.violations(query)
        wants_tests = options.format in ("junit", "html") and (query.run or query.test)
        tests = history.tests(query) if wants_tests else []
    if options.format == "json":
        print(json.dumps(found))
    elif options.format == "junit":
        from gitwitness.cli.junit_report import render_junit

        sys.stdout.buffer.write(render_junit(found, tests).encode())
    elif options.format == "html":
        from gitwitness.cli.html_report import render_html

        sys.stdout.buffer.write(render_html(found, tests).encode())
    elif options.format == "github":
        from gitwitness.cli.github_report import publish_to_github

        publish_to_github(found)
    else:
        print(_describe(found))
    return 0


def _describe(found: Envelope) -> str:
    verdict = _VERDICTS.get(found["verdict"]) or f"violated: {counted(len(found['violations']), 'violation')}"
    return "\n\n".join([*describe_findings(found, style_for(sys.stdout), with_origin=True), verdict])


def who(options: Namespace) -> int:
    with History(options.store) as history:
        query = _query(history, options)
        findings = history.who(options.name, query)
        if not findings and ("/" in options.name or os.path.lexists(options.name)):
            findings = _who_wrote(history, os.path.realpath(options.name), query)
    if options.format == "json":
        print(json.dumps({**envelope(findings, [], observed=bool(findings)), "findings": findings}))
    else:
        style = style_for(sys.stdout)
        nobody = f"Nobody was seen to change {printable(options.name)}."
        print("\n\n".join(diagnostic(finding, style, with_origin=True) for finding in findings) or nobody)
    return 0


def _who_wrote(history: History, path: str, query: Query) -> list[Finding]:
    """Paths in a git dir are recorded from its common dir, and others in full."""
    from pathlib import Path

    common_dir = repository_key(
        str(next(parent for parent in (*Path(path).parents, Path("/")) if os.path.isdir(parent)))
    )
    if f"{path}/".startswith(common_dir + "/"):
        return history.who(os.path.relpath(path, common_dir), query._replace(repo=common_dir))
    return history.who(path, query)


def runs(options: Namespace) -> int:
    with History(options.store) as history:
        found = history.runs(_query(history, options))
    header = ("RUN", "STARTED", "VERDICT", "TESTS", "HOST", "PROJECT", "BRANCH", "COMMAND")
    cells = [
        (
            *(
                run["run"],
                run["started"],
                run["verdict"] if run["ended"] else "running",
                run["tests_seen"],
                run["host"],
            ),
            *(
                run["project"],
                run["branch"],
                shlex.join(run["command"])[:60] or ", ".join(g["reason"] for g in run["gaps"]),
            ),
        )
        for run in found
    ]
    return _print(options, "runs", found, lambda: table([header, *cells]), "No run matches.")


def commands(options: Namespace) -> int:
    with History(options.store) as history:
        found = history.git_commands(_query(history, options))
    cells = [(each["time"], each["test"], each["cwd"], shlex.join(each["argv"])) for each in found]
    return _print(options, "commands", found, lambda: table([("TIME", "TEST", "IN", "COMMAND"), *cells]), "None.")
