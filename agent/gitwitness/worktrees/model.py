"""A worktree as its user sees it. Isolation, verification, recovery and repair all start from this."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from gitwitness.git.discovery import LOCATION_VARIABLES, Repository, find_live_repository
from gitwitness.git.state import State, disk_source
from gitwitness.model.errors import CorruptRepository, GitwitnessError

WORKTREE_VARIABLE = "GITWITNESS_WORKTREE"  # where an isolated command is meant to stay


class GitFailed(GitwitnessError):
    pass


def without_git_locations(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name not in LOCATION_VARIABLES}


def run_git(*arguments: str, cwd: str = "/", stdin: bytes = b"") -> str:
    """Run git as this user, clear of any hook's variables, and without refreshing an index or fetching."""
    environment = without_git_locations(os.environ) | {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
    try:
        done = subprocess.run(["git", *arguments], cwd=cwd, env=environment, input=stdin, capture_output=True)
    except (OSError, ValueError) as error:
        raise GitFailed(f"git could not be started in {cwd}: {error}", "Check that git is on the PATH.") from None
    if done.returncode:
        said = os.fsdecode(done.stderr).strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise GitFailed(f"git failed: {said}")
    return os.fsdecode(done.stdout).removesuffix("\n")


@dataclass(frozen=True)
class Worktree:
    repository: Repository

    @classmethod
    def at(cls, directory: str) -> "Worktree":
        return cls(find_live_repository(directory, {}))

    @property
    def top(self) -> str:
        return self.repository.worktree

    def git(self, *arguments: str) -> str:
        return run_git(*arguments, cwd=self.top)

    def head(self) -> tuple[str | None, str | None]:
        """The branch's short name (None if detached) and the commit (None if unborn), read without git."""
        try:
            branch, commit = State(disk_source(self.repository.common_dir)).head(self.repository.private_dir)
        except ValueError as error:
            raise CorruptRepository(f"HEAD cannot be read in {self.top}: {error}", "Run `git fsck`.") from None
        return branch and branch.removeprefix("refs/heads/"), commit

    def resolve(self, revision: str) -> str | None:
        """The commit that this names, if it names one that exists."""
        try:
            return self.git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        except GitFailed:
            return None
