"""A repository that the daemon watches whether or not anyone asked, and the implicit runs at home in it."""

import os
import pwd
from dataclasses import replace

from gitwitness.daemon.implicit import ImplicitRun, implicit_run
from gitwitness.engine.engine import Engine
from gitwitness.engine.watch import Watch
from gitwitness.git.discovery import Repository, checkout_at, project_name
from gitwitness.git.files import Files, is_within
from gitwitness.git.layout import Layout
from gitwitness.judge.cases import Case
from gitwitness.judge.runs import Run, blame
from gitwitness.judge.tree import Task
from gitwitness.kernel.access import Identity, acting_as
from gitwitness.model.errors import UsageError
from gitwitness.model.labels import TEST_VARIABLE
from gitwitness.model.policy_file import load_policy
from gitwitness.model.protocol import kernel_time, wall_clock_lead


def owner_of(status: os.stat_result) -> tuple[Identity, dict[str, str]]:
    """A file's owner, and the environment that says where their global config is."""
    try:
        account = pwd.getpwuid(status.st_uid)
    except KeyError:
        return Identity(status.st_uid, status.st_uid, ()), {}
    groups = tuple(os.getgrouplist(account.pw_name, account.pw_gid))
    return Identity(account.pw_uid, account.pw_gid, groups), {"HOME": account.pw_dir}


def covers(engine: Engine, explicit: Run, implicit: Run, repository_id: tuple[int, int] | None) -> bool:
    """Whether a client's run takes over from the daemon's own. A test cannot hide by opening one."""
    if not explicit.explicit or explicit.repository_id != repository_id or explicit not in engine.runs:
        return False
    return implicit not in explicit.root.runs or blame(engine.tree, implicit, explicit.root).scope.source in (
        None,
        TEST_VARIABLE,
    )


class Checkout:
    def __init__(
        self,
        engine: Engine,
        repository: Repository,
        files: Files,
        owner: os.stat_result,
        appeared: int,
    ) -> None:
        """`appeared` is 0 for a checkout that was there before the daemon looked."""
        self._engine, self._files, self._appeared = engine, files, appeared
        self.runs: set[ImplicitRun] = set()
        identity, environment = owner_of(owner)
        self.watch = Watch(engine, repository, files, identity, environment, engine.host_policy.protected, self)
        self.watch.on_cases = self._on_cases
        self._ready = kernel_time()

    def worktree_holding(self, directory: str | None) -> str | None:
        layout = self.watch.observer.layout
        tops = (top for top, git_dir in layout.worktrees.items() if "modules/" not in git_dir)
        return max((top for top in tops if is_within(directory or "", top)), key=len, default=None)

    def adopt(self, run: ImplicitRun) -> None:
        """Make this the run's home. It reads no file, so it may be called under the engine's lock."""
        if run.home or any(covers(self._engine, other, run, self.watch.repository_id) for other in run.members[0].runs):
            return
        own, layout = self.watch.facts, self.watch.observer.layout
        top = self.worktree_holding(run.cwd) or own.worktree
        branch, commit = self.watch.site.head(layout.worktrees.get(top, ""))
        run.home, run.repository_id = self, self.watch.repository_id
        run.facts = replace(run.facts, project=own.project, repo=own.repo, worktree=top, branch=branch, commit=commit)
        if run.began < self._ready:
            run.add_gap("late start", "the run began before the daemon was watching its checkout")
        if not run.ended:
            self.runs.add(run)
            self._engine.runs.add(run)
        self.watch.defer(lambda: self._prepare(run))

    def _prepare(self, run: ImplicitRun) -> None:
        """Read the project's policy, and survey what steers the repository now."""
        watch = self.watch
        with watch.lock:
            if run.prepared or watch.closed:
                return
            run.prepared = True
            with acting_as(watch.identity):
                repository = checkout_at(run.facts.worktree, self._files)
                if repository and repository.common_dir == watch.repository.common_dir:
                    watch.facts.project = run.facts.project = project_name(repository, self._files)
                    self._survey(run, repository)
            self._engine.recorder.run_began(run)

    def _survey(self, run: ImplicitRun, repository: Repository) -> None:
        try:
            policy = load_policy(repository.worktree, self._files.read_settings)
            run.policy = policy.under(self._engine.host_policy)
        except UsageError:  # its text could come from any file that the owner can read
            run.add_gap("bad policy", "the project's policy was ignored; `gitwitness doctor` says what is wrong")
        variables = run.image.variables if run.image else {}
        observer = self.watch.observer
        for path in observer.extend(Layout(repository, variables, run.policy.protected, self._files)):
            state = observer.mirror.get(path)
            if state and state.mtime > run.began + wall_clock_lead():
                run.add_gap("late start", f"{path} changed before it was watched")

    def finish(self, run: ImplicitRun) -> None:
        self._prepare(run)
        if not self.watch.was_removed:
            self.watch.reconcile()
        self.watch.end_run(run)
        with self.watch.lock:
            if run not in self.runs:
                return
            self.runs.discard(run)
            with self._engine.lock:
                self._engine.runs.discard(run)
            if run.superseded and not run.findings:
                self._engine.recorder.run_superseded(run)
            else:
                self._engine.recorder.run_ended(run, run.facts.summary())

    def close(self, reason: str, detail: str) -> None:
        for run in list(self.runs):
            if run.quiet_since() is None:
                run.add_gap(reason, detail)
            self.finish(run)
        self.watch.sync(lambda actor: True)
        self.watch.close()

    def _on_cases(self, cases: list[Case]) -> None:
        runs = {case.actor.run for case in cases}
        for run in runs:
            # What an ended run left running is still its own.
            if isinstance(run, ImplicitRun) and run.home and run.ended and run not in run.home.runs:
                self._engine.recorder.run_ended(run, run.facts.summary(), announce=False)

    # As the judge's jurisdiction:

    def run_of(self, task: Task) -> Run | None:
        run = implicit_run(task)
        if run is None or self.ignores(task):
            return None
        if run.home is not self and run.began < self._appeared and not self.worktree_holding(run.cwd):
            return None  # it came after the run began, so it is a fixture's, or another job's
        with self._engine.lock:
            self.adopt(run)
        if run.home is self:
            self._prepare(run)
        return run if run.home else None

    def ignores(self, task: Task) -> bool:
        implicit = implicit_run(task)
        for run in task.runs:
            is_here = run.explicit and run.repository_id == self.watch.repository_id
            if is_here and (implicit is None or covers(self._engine, run, implicit, run.repository_id)):
                return True
        return self._engine.is_own(task)

    def add_gap(self, reason: str, detail: str) -> None:
        for run in list(self.runs):
            # A job's clean-up may well delete the checkout just after its tests.
            if reason != "repository gone" or run.quiet_since() is None:
                run.add_gap(reason, detail)
