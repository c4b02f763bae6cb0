"""A run that a client opened, with a watch of its own."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gitwitness.engine.engine import Engine
from gitwitness.engine.link import Link
from gitwitness.engine.view import RootedFiles
from gitwitness.engine.watch import Watch, is_behind
from gitwitness.git.discovery import Repository
from gitwitness.judge.actors import Actor, describe, identify
from gitwitness.judge.runs import Run, blame
from gitwitness.judge.sharing import Share
from gitwitness.judge.tree import Task
from gitwitness.judge.verdicts import COMMAND
from gitwitness.kernel.access import Identity
from gitwitness.model.errors import Refused
from gitwitness.model.events import UNKNOWN_TID, Image
from gitwitness.model.findings import ALLOWED, Change, Finding, Report, report_of, subject, weigh
from gitwitness.model.jobs import job_of
from gitwitness.model.labels import TEST_VARIABLE
from gitwitness.model.outcome import gap_at_end
from gitwitness.model.policy import Policy, Suspect
from gitwitness.model.protocol import kernel_time
from gitwitness.model.query import MAX_LIMIT, Query
from gitwitness.model.redact import redact_argv
from gitwitness.model.scope import new_id
from gitwitness.model.text import storable_json

GRACE_SECONDS = 1.0
MAX_SURVIVORS = 100


@dataclass(frozen=True)
class Opening:
    """What a client asks for."""

    repository: Repository
    environment: Mapping[str, str]
    policy: Policy
    command: Sequence[str]
    spares_root: bool = False
    blocked: bool = False
    decoy: bool = False
    resumes: str | None = None


class Session:
    def __init__(self, engine: Engine, root: Task, identity: Identity, files: RootedFiles, opening: Opening) -> None:
        self._engine, self._files, self.opening = engine, files, opening
        policy = opening.policy.under(engine.host_policy)
        with engine.lock:
            engine.feed.capture_labels(policy.label_variables)
        run_id = self._resumable(opening.resumes, identity.uid) or new_id()
        self.watch = Watch(
            engine, opening.repository, files, identity, opening.environment, policy.protected, self, run_id
        )
        image = engine.tree.image(root)
        inherited = {**(image.variables if image else {}), **opening.environment}
        self.watch.facts.job, self.watch.facts.command = job_of(inherited), redact_argv(opening.command)
        self.watch.facts.decoy = opening.decoy
        self.run = self.watch.own_run = Run(
            self.watch.facts, root, inherited, policy, spares_root=opening.spares_root, blocked=opening.blocked
        )
        self.run.repository_id = self.watch.repository_id
        self._news: dict[str, Finding] = {}
        self.watch.on_cases = lambda cases: self._news.update(
            {c.finding["id"]: c.finding for c in cases if c.actor.run}
        )
        if opening.resumes:
            self._resume()
        with engine.lock:
            engine.catch_up(thorough=True)
            for task in engine.tree.alive():
                if task.pid == root.pid or (opening.resumes and task.descends_from(root)):
                    task.runs += (self.run,)
            engine.runs.add(self.run)
        engine.recorder.run_began(self.run)
        self.watch.start()

    def _resumable(self, run_id: str | None, uid: int) -> str | None:
        """The id, if it is that of a run of this user's that a restart cut short."""
        for run in self._engine.recorder.journal.runs(Query(run=run_id, uid=uid)) if run_id else ():
            if any(gap["reason"] in ("restart", "client lost") for gap in run["gaps"]) and run["exit_status"] is None:
                return run_id
        return None

    def _resume(self) -> None:
        journal, query = self._engine.recorder.journal, Query(run=self.run.facts.run, limit=MAX_LIMIT)
        self.run.add_gap("restart", "the daemon restarted during the run")
        self.run.findings |= {finding["id"]: finding for finding in journal.findings(query)}
        self.run.git_commands = journal.last_command_number(self.run.facts.run)
        for earlier in journal.runs(query):
            self.run.facts.started = earlier["started"]

    def run_of(self, task: Task) -> Run | None:
        return self.run if self.run in task.runs else None

    def ignores(self, task: Task) -> bool:
        return self._engine.is_own(task) or (self.run.spares_root and task.pid == self.run.root.pid)

    def add_gap(self, reason: str, detail: str) -> None:
        self.run.add_gap(reason, detail)

    def is_nested(self, process: Task) -> bool:
        """Whether an outer runner's test already answers for all that this process does."""
        self._engine.catch_up()
        if process in self.run.adapters:
            return False
        scope = blame(self._engine.tree, self.run, process).scope
        return scope.source not in (None, TEST_VARIABLE) and not scope.suite

    def join(self, process: Task, source: str) -> Link:
        with self.watch.judging():
            if self.watch.closed:
                raise Refused("the run has ended")
            link = Link(self.run, process, source, self.watch.observer.marks.group.readiness)
            self.watch.links.append(link)
            link.signal()
        return link

    def leave(self, link: Link) -> None:
        with self.watch.judging():
            self._engine.stop_listening(link)
            self.watch.links.remove(link)
            link.close()

    def barrier(self, link: Link, test_ended: bool, mapped: Mapping[str, object]) -> list[Finding]:
        """Judge everything so far. Returns what this adapter's scopes have done that it has not been told.

        `mapped` has the files that its process has mapped, and whether a store there is surely its main thread's.
        """
        watch = self.watch
        with watch.lock:
            for path, is_sure in mapped.items():
                watch.observer.look_for_store(path, link.process.tid if is_sure else UNKNOWN_TID)
            with watch.judging(lambda actor: test_ended and is_behind(link, actor)):
                if test_ended:
                    watch.judge.charge_stale_locks(lambda actor: self._is_over(actor, link))
            # Neither a lock's holder dying nor a blocked write gives an event.
            if not (watch.judge.locks.any_in_runs() or self.run.blocked or watch.observer.is_behind()):
                link.clear()
            findings = storable_json(list(link.undelivered.values()))
            link.undelivered.clear()
        return findings

    def _is_over(self, actor: Actor, link: Link) -> bool:
        """Whether this is one of the adapter's tests, and it has nothing running that may still drop its lock."""
        test, tree, drained = actor.blame.scope.test, self._engine.tree, self.watch.judge.drained
        if not test or not is_behind(link, actor):
            return False
        remaining = (
            task for task in list(tree.tasks.values()) if self.run in task.runs and not task.ended_before(drained)
        )
        return not any(
            task is not link.process and blame(tree, self.run, task).scope.test == test for task in remaining
        )

    def note_attempt(self, link: Link, thread: int, change: Change, git: Image | None, call_site: str | None) -> None:
        """Record what an adapter stopped, or saw fail, at its call site. `git` is the command that never started."""
        tree, now = self._engine.tree, kernel_time()
        with self.watch.judging(lambda other: other is actor):
            threads = (each for each in tree.alive() if each.pid == link.process.pid and each.inner_tid == thread)
            actor = identify(tree, next(threads, link.process) if thread else link.process, self.run, now)
            if git:
                actor.command, actor.command_image = Task(0, 0, None, None, None), git
            case = self.watch.judge.docket.charge(COMMAND, Share(actor, change), now, blocked=True)
            case.finding["call_site"] = call_site
            if git:
                case.finding["attempted"] = redact_argv(git.argv)

    def news(self) -> list[Finding]:
        """The findings that have changed since the last call."""
        with self.watch.lock:
            news = storable_json([finding for finding in self._news.values() if finding["id"] in self.run.findings])
            self._news.clear()
        return news

    def identify_tests(self, finding_id: str, candidates: list[str], certain: bool) -> None:
        """The client could tell which tests a test binary holds, which the kernel cannot."""
        with self.watch.lock:
            finding = self.run.findings.get(finding_id)
            if finding and finding["suite"] and finding["test"] is None:
                finding["test"], finding["candidates"] = (candidates[0], []) if certain else (None, candidates)
                self.run.saw(finding["test"], kernel_time())
                suspect = Suspect(subject(finding), None, ())
                if finding["status"] != ALLOWED:
                    weigh(finding, [self.run.policy.reason_for(change, suspect) for change in finding["changes"]])
                self._engine.recorder.amend(finding, self.run.facts.uid)

    def await_stragglers(self) -> list[Task]:
        """Wait a little for what the command left running. Returns the processes that still are."""
        deadline = time.monotonic() + GRACE_SECONDS
        while True:
            self._engine.catch_up()
            alive = {t.pid: t.leader() for t in self._engine.tree.alive() if self.run in t.runs}
            alive.pop(self.run.root.pid, None)
            if not alive or time.monotonic() > deadline:
                return list(alive.values())
            time.sleep(0.005)

    def close(self, exit_status: int | None, survivors: Sequence[Task] = ()) -> Report:
        engine, run = self._engine, self.run
        self.watch.reconcile()
        self.watch.end_run(run, run.root)
        for watch in list(engine.watches):
            # The daemon's own watch passes over this run's writes only while the run is open.
            if watch.own_run is None and watch.repository_id == run.repository_id:
                watch.sync()
        engine.catch_up(thorough=True)
        self.watch.close()
        with engine.lock:
            engine.runs.discard(run)
            for task in engine.tree.alive():
                task.runs = tuple(other for other in task.runs if other is not run)
        self._files.close()
        if gap := gap_at_end(run.policy, len(run.tests), exit_status):
            run.add_gap(**gap)
        summary = run.facts.summary()
        summary["exit_status"] = exit_status
        summary["survivors"] = [describe(task, engine.tree.image(task)) for task in survivors[:MAX_SURVIVORS]]
        return report_of(engine.recorder.run_ended(run, summary), storable_json(list(run.findings.values())))
