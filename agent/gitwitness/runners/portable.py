"""The witness that needs no agent: an audit hook for this process, and snapshots for everything else."""

import json
import os
import sys
import time
from functools import partial
from typing import NamedTuple

from gitwitness.git.files import LOCAL, is_within
from gitwitness.git.meaning import explain
from gitwitness.git.state import State, disk_source
from gitwitness.judge.causes import cause_of
from gitwitness.model.errors import AgentUnreachable
from gitwitness.model.events import Image, Place, Slot
from gitwitness.model.findings import Ancestor, Change, Finding, weigh
from gitwitness.model.policy import Policy, Suspect
from gitwitness.model.protocol import to_json
from gitwitness.model.redact import redact_argv
from gitwitness.model.scope import NO_SCOPE, RunFacts, Scope
from gitwitness.model.text import storable_json
from gitwitness.runners.snapshot import Signature, Snapshot, signature
from gitwitness.runners.witness import Witness, is_xdist_worker

FACTS_FILE = "run.json"


def weighed(finding: Finding, changes: list[Change], policy: Policy, scope: Scope = NO_SCOPE) -> Finding:
    """The finding with its changes, allowed if rules cover them all."""
    suspect = Suspect(scope.test, scope.fixture, [os.path.basename(word) for word in sys.orig_argv[:2]])
    finding["changes"] = changes
    weigh(finding, [policy.reason_for(change, suspect, scope.allow) for change in changes])
    return finding


class PendingWrite(NamedTuple):
    slot: Slot
    signature: Signature
    content: bytes | None
    scope: Scope
    call_site: str | None


class PortableWitness(Witness):
    """Each process appends what it finds to a file of its own, which the run's owner reads at the end."""

    wants_writes = True

    def __init__(self, spool: str, source: str) -> None:
        try:
            with open(os.path.join(spool, FACTS_FILE)) as file:
                facts = json.load(file)
            self._spool = os.open(f"{spool}/{os.getpid()}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError as error:
            raise AgentUnreachable(f"the portable run has ended: {error}") from None
        super().__init__(facts)
        self._append = partial(os.write, self._spool)
        self.nested = os.environ.get("PYTEST_CURRENT_TEST") not in (None, facts["inherited_test"])
        self._facts, self._source = RunFacts(**facts["facts"]), source
        self.common_dir, self.git_dir = self.repository.common_dir, self.repository.private_dir
        self._snapshot = Snapshot(self.repository, self.layout)
        self._just_checked = self._call_unchecked = False
        self._pending: dict[str, PendingWrite] = {}
        self._is_parallel = is_xdist_worker()

    def enter(self, scope: Scope) -> None:
        if self.active:
            # A test's phases share its checks, and its runner has made the last as it ended.
            if not self._just_checked and (scope.test is None or scope.test != self.scope.test):
                self._compare()
            self._just_checked &= scope is NO_SCOPE
            if scope.test and scope.test != self.scope.test:
                self._write({"test": scope.test, "time": time.time_ns() // 10**6})
            self.scope = scope

    def close(self) -> None:
        if self.active:
            self._compare()
            super().close()
            os.close(self._spool)

    def check(self, test_ended: bool = False) -> None:
        # If the call started and wrote nothing that we heard of, the snapshot at the test's end will do for it.
        if self.scope.phase == "call" and not (test_ended or self._pending or self.has_spawned):
            self._call_unchecked = True
        elif self.active:
            self._compare()
            self._just_checked = test_ended

    def _compare(self) -> None:
        with self._lock:
            written = self._settle_writes() if self._pending else set()
            if changes := [c for c in self._snapshot.changes() if not {c["path"], "."} & written]:
                self._record_snapshot(changes)
            self._just_checked = self._call_unchecked = self.has_spawned = False

    def _record_snapshot(self, changes: list[Change]) -> None:
        scope = self.scope._replace(phase=None) if self._call_unchecked else self.scope
        if self._is_parallel:  # every worker sees the change, and each has a different test running
            running = scope.test or scope.during
            finding = self._finding(Scope(candidates=(running,) if running else ()), None)
        else:
            finding = self._finding(scope, None)
        finding["confidence"], finding["ancestry"] = "snapshot", []
        self._record(weighed(finding, changes, self.policy, scope))

    def note_write(self, path: str, slot: Slot, call_site: str | None) -> None:
        with self._lock:
            if path not in self._pending:
                self._pending[path] = PendingWrite(
                    slot, signature(path), LOCAL.read(path), self.scope_of_thread(), call_site
                )

    def _settle_writes(self) -> set[str | None]:
        """An audit event comes before its call, which may fail or write nothing. Returns the paths that changed."""
        pending, self._pending = self._pending, {}
        disk, written = disk_source(self.common_dir), set[str | None]()
        old = {write.slot.path: write.content for write in pending.values()}
        before = State(lambda path: old[path] if path in old else disk(path))
        by_site: dict[tuple[Scope, str | None], list[Change]] = {}
        for path, write in pending.items():
            if signature(path) != write.signature or LOCAL.read(path) != write.content:
                slot = write.slot
                changes = explain(slot, before, State(disk)) or [Change(kind=slot.kind, path=slot.path, name=slot.name)]
                by_site.setdefault((write.scope, write.call_site), []).extend(changes)
                written.add(slot.path)
        for (scope, call_site), changes in by_site.items():
            self._record(weighed(self._finding(scope, call_site), changes, self.policy, scope))
        return written

    def note_git(self, git: Image, call_site: str | None, refused: bool) -> None:
        finding = self._finding(self.scope_of_thread(), call_site)
        finding["changes"] = [Change(kind="command", path=None, name=git.git.subcommand if git.git else None)]
        finding["blocked"], finding["attempted"] = refused, redact_argv(git.argv) if refused else None
        finding["cause"], finding["cause_detail"] = cause_of(git, self.environment, finding["changes"], self)
        self._record(finding)

    def _finding(self, scope: Scope, call_site: str | None) -> Finding:
        finding = self._facts.finding(scope._replace(source=self._source))
        running = self.scope.test or self.scope.during
        if scope.test not in (None, running):
            finding["late"], finding["during"] = True, running
        finding["call_site"] = call_site
        finding["ancestry"] = [
            Ancestor(pid=self.pid, uid=os.getuid(), exe=sys.executable, argv=redact_argv(sys.orig_argv))
        ]
        return finding

    def _record(self, finding: Finding) -> None:
        self.findings[finding["id"]] = finding = storable_json(finding)
        self._write({"finding": finding})

    def _write(self, entry: dict[str, object]) -> None:
        self._append(to_json(entry).encode() + b"\n")

    # What the judge asks of a site, as far as it can be told without the index.

    def locate(self, directory: str) -> Place:
        directory = os.path.realpath(directory)
        if directory in self.layout.worktrees:
            return Place.TRACKED
        return Place.UNTRACKED if any(is_within(directory, top) for top in self.layout.worktrees) else Place.OUTSIDE

    def is_open_for_writing(self, slot: Slot) -> bool:
        return False

    def has_gitfile_above(self, directory: str) -> bool:
        return True  # the audit hook has already found that git would get here

    def is_redirected_here(self, image: Image) -> bool | None:
        return None
