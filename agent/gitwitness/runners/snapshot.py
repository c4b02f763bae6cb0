"""What concerns this worktree alone, so that a sibling's work leaves it unchanged."""

import os
from contextlib import suppress

from gitwitness.git.discovery import Repository
from gitwitness.git.files import LOCAL
from gitwitness.git.layout import Layout
from gitwitness.git.meaning import config_values, fingerprint
from gitwitness.git.state import State, disk_source, shared_dir
from gitwitness.model.findings import Change
from gitwitness.model.redact import redact_setting

Key = tuple[str, str, str | None]  # a change's kind, path and name
Signature = tuple[int, int, int, int] | None
ATTEMPTS = 5
# A check comes while a test's mocks are still in place.
_stat, _access = os.stat, os.access


def signature(path: str) -> Signature:
    try:
        status = _stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode


class Snapshot:
    """Checking costs one stat for each of a dozen files, however large the repository is."""

    def __init__(self, repository: Repository, layout: Layout) -> None:
        self._common_dir, self._git_dir, self._layout = repository.common_dir, repository.private_dir, layout
        self._configs, self._hook_dirs = layout.config_files(self._git_dir), layout.hook_directories()
        self._signatures: dict[str, Signature] = {}
        self._absent: list[str] = []
        self.branch, self.commit = self._head()
        self._values = self._read()

    def _head(self) -> tuple[str | None, str | None]:
        with suppress(ValueError):
            return State(disk_source(self._common_dir)).head(self._git_dir)
        return None, None

    def changes(self) -> list[Change]:
        """What has changed since the last call."""
        if self._is_current():
            return []
        before, after = self._values, self._read()
        self._values = after
        changes = []
        for key in sorted({key for key, _ in before.items() ^ after.items()}, key=str):
            kind, path, name = key
            old, new = before.get(key), after.get(key)
            if name and kind.endswith("config"):
                (name, old), new = redact_setting(name, old), redact_setting(name, new)[1]
            changes.append(Change(kind=kind, path=path, name=name, before=old, after=new))
        return changes

    def _is_current(self) -> bool:
        # access() raises nothing for a missing file, which makes it several times quicker than stat().
        appeared = any(_access(path, os.F_OK) for path in self._absent)
        return not appeared and list(map(signature, self._signatures)) == list(self._signatures.values())

    def _read(self) -> dict[Key, str]:
        """A sibling's gc moves our branch from one file to another, so read until nothing moved meanwhile."""
        values: dict[Key, str] = {}
        for _ in range(ATTEMPTS):
            hooks = self._layout.hook_files()
            refs = [self._git_dir + "HEAD", *([self.branch, "packed-refs"] if self.branch else [])]
            if os.path.isdir(f"{self._common_dir}/reftable"):
                refs = [self._git_dir + "reftable/tables.list", "reftable/tables.list"]
            paths = [*self._configs, *self._hook_dirs, *hooks, *(f"{self._common_dir}/{n}" for n in set(refs))]
            self._signatures = {path: found for path in paths if (found := signature(path))}
            self._absent = [path for path in paths if path not in self._signatures]
            with suppress(ValueError):
                values = self._config_values() | self._hook_values(hooks)
                values |= self._ref_values()
                if self._is_current():
                    break
        return values

    def _ref_values(self) -> dict[Key, str]:
        state = State(disk_source(self._common_dir))
        values = {("head", self._git_dir + "HEAD", "HEAD"): state.ref(self._git_dir, "HEAD")}
        if self.branch:
            values["ref", self.branch, self.branch] = state.ref(shared_dir(self._git_dir), self.branch)
        return {key: value for key, value in values.items() if value}

    def _hook_values(self, hooks: list[str]) -> dict[Key, str]:
        return {
            ("hook", self._relative(path), os.path.basename(path)): fingerprint(content)
            + ("" if os.access(path, os.X_OK) else " (not executable)")
            for path in hooks
            if (content := LOCAL.read(path)) is not None
        }

    def _config_values(self) -> dict[Key, str]:
        values: dict[Key, str] = {}
        own = (self.branch or "").removeprefix("refs/heads/")
        for path, kind in self._configs.items():
            content = LOCAL.read(path)
            try:
                settings = config_values(content)
            except ValueError:
                values[kind, self._relative(path), None] = fingerprint(content or b"")
                continue
            for key, value in settings.items():
                section, _, rest = key.partition(".")
                if section != "branch" or rest.rpartition(".")[0] in (own, ""):
                    values[kind, self._relative(path), key] = value
        return values

    def _relative(self, path: str) -> str:
        return path.removeprefix(self._common_dir + "/")
