"""A run with no agent. It gathers what its pytest processes found, and has a snapshot of its own for the rest."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from gitwitness.git.discovery import Repository, project_name
from gitwitness.git.layout import Layout
from gitwitness.model.findings import Finding, Gap, Report, SeenTest, report_of, timestamp
from gitwitness.model.jobs import job_of
from gitwitness.model.outcome import gap_at_end
from gitwitness.model.policy import Policy
from gitwitness.model.policy_file import policy_to_json
from gitwitness.model.protocol import PORTABLE_PREFIX, RUN_VARIABLE
from gitwitness.model.redact import redact_argv
from gitwitness.model.scope import NO_SCOPE, RunFacts, new_id
from gitwitness.model.text import storable, storable_json
from gitwitness.runners.owned_run import Identifier, OwnedRun, git_environment
from gitwitness.runners.portable import FACTS_FILE, weighed
from gitwitness.runners.snapshot import Snapshot


class PortableRun(OwnedRun):
    def __init__(self, repository: Repository, policy: Policy, command: Sequence[str]) -> None:
        environment = git_environment()
        self.policy = policy
        self._snapshot = Snapshot(repository, Layout(repository, environment))
        branch = self._snapshot.branch and self._snapshot.branch.removeprefix("refs/heads/")
        self._facts = RunFacts(
            *(new_id(), "portable", os.getuid(), project_name(repository), repository.common_dir, repository.worktree),
            *(branch, self._snapshot.commit, job_of(os.environ), redact_argv(command)),
        )
        self.summary = self._facts.summary()
        self.tests: dict[str, SeenTest] = {}
        self._spool = Path(tempfile.mkdtemp(prefix="gitwitness-"))
        shared: dict[str, object] = {
            "environment": environment,
            "policy": policy_to_json(policy),
            "facts": asdict(self._facts),
        }
        shared |= {**repository._asdict(), "inherited_test": os.environ.get("PYTEST_CURRENT_TEST")}
        (self._spool / FACTS_FILE).write_text(json.dumps(shared))
        self.variables = {RUN_VARIABLE: f"{PORTABLE_PREFIX}{self._spool}"}

    def poll(self, seconds: float | None = None) -> list[Finding]:
        return []

    def finish(self, exit_status: int | None, identify: Identifier | None = None) -> Report:
        findings = _without_echoes(self._read_spool())
        known = {(change["path"], change["name"]) for finding in findings for change in finding["changes"]}
        is_gone = (".", None) in known
        if changes := [c for c in self._snapshot.changes() if (c["path"], c["name"]) not in known and not is_gone]:
            findings.append(weighed(self._facts.finding(NO_SCOPE), changes, self.policy))
            findings[-1]["confidence"] = "snapshot"
        if gap := gap_at_end(self.policy, len(self.tests), exit_status):
            self.summary["gaps"].append(gap)
        self.summary["ended"], self.summary["exit_status"] = timestamp(), exit_status
        self.summary["tests_seen"] = len(self.tests)
        return storable_json(report_of(self.summary, findings))

    def seen_tests(self) -> list[SeenTest]:
        return list(self.tests.values())

    def _read_spool(self) -> list[Finding]:
        findings = []
        try:
            (self._spool / FACTS_FILE).stat()
            for path in self._spool.glob("*.jsonl"):
                last = None  # each test lasts until its process starts the next
                for entry in map(json.loads, path.read_bytes().splitlines()):
                    if "test" in entry:
                        name, time = storable(entry["test"]), timestamp(entry["time"])
                        if last:
                            last["end"] = time
                        last = self.tests.setdefault(name, SeenTest(test=name, start=time, end=time))
                    else:
                        findings.append(entry["finding"])
        except (OSError, ValueError) as error:
            self.summary["gaps"].append(Gap(reason="spool", detail=f"what the tests found cannot be read: {error}"))
        shutil.rmtree(self._spool, ignore_errors=True)
        return findings


def _without_echoes(findings: list[Finding]) -> list[Finding]:
    """Under xdist every process's snapshot shows every change. Keep the best account of each."""

    def rank(finding: Finding) -> tuple[bool, bool]:
        return finding["confidence"] == "snapshot", not (finding["test"] or finding["fixture"] or finding["candidates"])

    kept: list[Finding] = []
    accounts: dict[tuple[object, ...], Finding] = {}
    for finding in sorted(findings, key=rank):
        keys = [(change["path"], change["name"], change.get("after")) for change in finding["changes"]]
        is_echo = finding["confidence"] == "snapshot" and not finding["test"] and all(key in accounts for key in keys)
        if not is_echo:
            kept.append(finding)
            accounts = dict.fromkeys(keys, finding) | accounts
        elif accounts[keys[0]]["candidates"]:
            accounts[keys[0]]["candidates"] += finding["candidates"]
    return kept
