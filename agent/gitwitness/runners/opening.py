"""The steps that `gitwitness run` and `pytest --gitwitness` share."""

import os
import sys
from collections.abc import Sequence

from gitwitness.git.backup import drop_backup, drop_old_backups, save_backup
from gitwitness.git.discovery import Repository, check_sound, find_live_repository
from gitwitness.git.files import LOCAL
from gitwitness.git.layout import Layout
from gitwitness.model.errors import JournalError
from gitwitness.model.findings import Report
from gitwitness.model.policy import Policy
from gitwitness.model.policy_file import load_policy
from gitwitness.model.text import printable
from gitwitness.runners.owned_run import AgentRun, Identifier, OwnedRun


def prepare(directory: str | None) -> tuple[Repository, Policy]:
    repository = find_live_repository(directory, os.environ)
    check_sound(repository)
    return repository, load_policy(repository.worktree, LOCAL.read_settings)


class WatchedRun:
    """A run of either kind, with the copies that `repair` may need."""

    def __init__(
        self, repository: Repository, policy: Policy, command: Sequence[str], portable: bool = False, **manner: bool
    ) -> None:
        self.run: OwnedRun
        if portable:
            from gitwitness.runners.portable_run import PortableRun

            self.run = PortableRun(repository, policy, command)
        else:
            self.run = AgentRun(repository, policy, command, **manner)
        self.layout = Layout(repository, dict(os.environ), self.run.policy.protected)
        self._git_dir, self._id = repository.private_dir, self.run.summary["run"]
        self._save("start")

    def finish(self, exit_status: int | None, identify: Identifier | None = None) -> Report:
        report = self.run.finish(exit_status, identify)
        if report["gaps"] or any(not f["blocked"] and not f["decoy"] for f in report["violations"]):
            self._save("end")
            drop_old_backups()
        else:
            drop_backup(self._id)
        return report

    def _save(self, moment: str) -> None:
        try:
            save_backup(self.layout, self._git_dir, self._id, moment)
        except JournalError as error:  # a container's user often has no home, and the verdict needs none
            if moment == "end":
                print(f"gitwitness: {printable(error.message)}", file=sys.stderr)
