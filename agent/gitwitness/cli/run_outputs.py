"""Where a run's report goes."""

import contextlib
import json
import os
import sys
from argparse import Namespace
from typing import cast

from gitwitness.cli.terminal import style_for
from gitwitness.model.errors import GitwitnessError, UsageError
from gitwitness.model.findings import Report, RunSummary, SeenTest, all_findings, report_of
from gitwitness.model.outcome import describe_report
from gitwitness.model.protocol import state_dir
from gitwitness.model.query import MAX_LIMIT, Query
from gitwitness.model.text import printable


def warn(error: object) -> None:
    print(f"gitwitness: {printable(str(error).replace(chr(10), ' '))}", file=sys.stderr)


def check_outputs(options: Namespace) -> None:
    """Before the tests run, not after."""
    for path in filter(None, (options.report, options.junit, options.html)):
        folder = os.path.dirname(os.path.abspath(path))
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        writable = os.access(path, os.W_OK) if os.path.exists(path) else os.access(folder, os.W_OK)
        if os.path.isdir(path) or not os.path.isdir(folder) or not writable:
            raise UsageError(f"a report cannot be written to {path}", "Name a file in a directory that you can write.")
        # An earlier run's must not pass for this one's, if this one never gets to write.
        if os.path.isfile(path) and not os.path.islink(path):
            os.truncate(path, 0)
    if options.forward:
        from gitwitness.journal.postgres import check_url

        check_url(options.forward)


def with_journalled_findings(report: Report) -> Report:
    """If our own agent died, its journal has what it had found. End the run there too."""
    if report["mode"] != "embedded" or not any(gap["reason"] in ("agent lost", "timeout") for gap in report["gaps"]):
        return report
    from gitwitness.journal.sqlite import Journal

    findings = {finding["id"]: finding for finding in all_findings(report)}
    with contextlib.suppress(GitwitnessError), contextlib.closing(Journal(state_dir())) as journal:
        query = Query(run=report["run"], limit=MAX_LIMIT)
        findings |= {finding["id"]: finding for finding in journal.findings(query)}
        for run in journal.runs(query):
            if run["ended"] is None:
                journal.end_abandoned(run, report["gaps"][-1])
    return report_of(report, findings.values())


def keep_in_journal(report: Report, tests: list[SeenTest], directory: str) -> None:
    """For a run that no agent of this user's has recorded."""
    from gitwitness.journal.sqlite import Journal

    summary = cast(RunSummary, {key: value for key, value in report.items() if key in RunSummary.__annotations__})
    try:
        with contextlib.closing(Journal(directory)) as journal:
            journal.save_findings((finding, report["uid"], True) for finding in all_findings(report))
            journal.save_run(summary, tests)
            journal.prune()
    except GitwitnessError as error:
        warn(error)


def _tests_of(report: Report) -> list[SeenTest]:
    from gitwitness.api import History

    with contextlib.suppress(GitwitnessError), History() as history:
        return history.tests(Query(run=report["run"]))
    return []


def publish(report: Report, options: Namespace, quiet: bool = False) -> None:
    outputs = [(options.report, json.dumps(report, indent=1) + "\n")] if options.report else []
    if options.junit or options.html:
        from gitwitness.cli.html_report import render_html
        from gitwitness.cli.junit_report import render_junit

        tests = _tests_of(report)
        outputs += [
            (path, render(report, tests))
            for path, render in ((options.junit, render_junit), (options.html, render_html))
            if path
        ]
    for path, text in outputs:
        try:
            os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
            with open(path, "w", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:  # the verdict and the exit status still stand
            warn(f"the report could not be written: {error}")
    with contextlib.suppress(OSError):  # nor may a closed pipe change them
        if options.github:
            from gitwitness.cli.github_report import publish_to_github

            publish_to_github(report)
        if not quiet:
            print(f"\n{describe_report(report, style_for(sys.stderr))}", file=sys.stderr)


def forward(url: str | None, report: Report) -> None:
    if not url:
        return
    from gitwitness.journal.forwarder import Forwarder

    directory = state_dir()
    if report["mode"] == "daemon":  # whose journal is not ours to read
        directory = os.path.join(directory, "outbox")
        keep_in_journal(report, _tests_of(report), directory)
    try:
        with contextlib.closing(Forwarder(directory, url)) as forwarder:
            forwarder.flush()
    except GitwitnessError as error:
        warn(f"{error.message}. It stays in the journal, and goes with the next run.")
