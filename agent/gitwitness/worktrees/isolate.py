"""A fresh worktree on its own branch, or a loud failure."""

import contextlib
import fcntl
import os
from dataclasses import dataclass

from gitwitness.git.discovery import Repository, project_name
from gitwitness.model.errors import GitwitnessError, WorktreeIsolationError
from gitwitness.model.protocol import state_dir
from gitwitness.model.scope import new_id
from gitwitness.worktrees.claims import claim_path, locked
from gitwitness.worktrees.model import GitFailed, Worktree

WITHOUT_ISOLATION = "or pass --no-isolation to run in this checkout"


@dataclass(frozen=True)
class IsolatedWorktree:
    worktree: Worktree
    branch: str
    base: str
    origin: Worktree

    @property
    def path(self) -> str:
        return self.worktree.top

    def holds_work(self) -> bool:
        """True whenever that is unsure. Ignored files count, and so does a commit that was reset away."""
        try:
            git = self.worktree.git
            visited = git("log", "--walk-reflogs", "--format=%H", "HEAD").split()
            if self.worktree.head() != (self.branch, self.base) or set(visited) - {self.base}:
                return True
            if any(line[:1] != "H" for line in git("ls-files", "-v").splitlines()):  # status would not look at it
                return True
            status = git(
                "status", "--porcelain", "-z", "--ignored", "--untracked-files=all", "--ignore-submodules=none"
            )
        except GitwitnessError:
            return True
        return any(not self._is_cache(entry) for entry in status.split("\0") if entry)

    def _is_cache(self, entry: str) -> bool:
        parts = entry[3:].split("/")
        tags = (os.path.join(self.path, *parts[:depth], "CACHEDIR.TAG") for depth in range(1, len(parts)))
        return entry[:2] in ("??", "!!") and ("__pycache__" in parts[:-1] or any(map(os.path.exists, tags)))

    def remove_if_unused(self) -> bool:
        if self.holds_work():
            return False
        try:
            with _one_at_a_time(self.origin.repository):
                self.origin.git("worktree", "remove", "--force", self.path)
                self.origin.git("update-ref", "-d", f"refs/heads/{self.branch}", self.base)
        except GitwitnessError:
            return False
        return True


def _one_at_a_time(repository: Repository) -> contextlib.AbstractContextManager[int]:
    """git's worktree commands trip over each other's half-made metadata."""
    return locked(claim_path("worktrees", repository.common_dir), fcntl.LOCK_EX)


def create_isolated(repository: Repository, base: str | None = None) -> IsolatedWorktree:
    """Raises WorktreeIsolationError, and nothing else, if it cannot."""
    try:
        return _create(Worktree(repository), base)
    except WorktreeIsolationError:
        raise
    except (GitwitnessError, OSError) as error:
        cause = error.message if isinstance(error, GitwitnessError) else error
        raise WorktreeIsolationError(
            f"no worktree could be made: {cause}", f"Mend that, {WITHOUT_ISOLATION}."
        ) from None


def _create(origin: Worktree, base: str | None) -> IsolatedWorktree:
    if base in (None, "HEAD") and origin.head()[1] is None:
        raise WorktreeIsolationError(
            f"HEAD is unborn in {origin.top}, so there is nothing to branch from",
            f"Make a first commit, {WITHOUT_ISOLATION}.",
        )
    commit = origin.resolve(base or "HEAD")
    if commit is None:
        raise WorktreeIsolationError(
            f"the base {base or 'HEAD'!r} names no commit", f"Fetch it or name another, {WITHOUT_ISOLATION}."
        )
    name = new_id()
    branch = f"gitwitness/{name}"
    folder = f"{os.path.basename(project_name(origin.repository))}-{name}"
    path = os.path.join(os.path.realpath(state_dir()), "worktrees", folder)
    with _one_at_a_time(origin.repository):
        try:
            origin.git("worktree", "add", "--quiet", "--no-track", "-b", branch, path, commit)
            worktree = Worktree.at(path)
            if worktree.top != path or worktree.head() != (branch, commit):
                raise GitFailed(f"{path} did not end up on {branch}")
        except BaseException:
            # Nothing has run there, so there is no work to lose.
            for undo in (("worktree", "remove", "--force", "--force", path), ("branch", "-D", branch)):
                with contextlib.suppress(GitFailed):
                    origin.git(*undo)
            raise
    return IsolatedWorktree(worktree, branch, commit, origin)
