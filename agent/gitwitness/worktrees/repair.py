"""Undoes a run's changes one by one, and only where the value is still the one that the run left."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gitwitness.git.backup import SavedFile, backup_dir, load_backup
from gitwitness.git.config import BadConfig, lenient_config, parse_config
from gitwitness.git.discovery import linked_worktrees
from gitwitness.git.files import LOCAL
from gitwitness.git.index import describe_entry
from gitwitness.git.meaning import fingerprint
from gitwitness.git.state import UNKNOWN_REF_VALUE, State, disk_source
from gitwitness.model.diagnostic import change_cells, is_exact
from gitwitness.model.findings import Change, Envelope, timestamp
from gitwitness.model.redact import redact_argv
from gitwitness.worktrees.model import run_git

UNDO, FINE, KEPT, CANNOT, NOTE = "undo", "fine", "kept", "cannot", "note"
# git must be able to run before refs can be mended, and HEAD must leave a branch before that is deleted.
ORDER = ("config", "global-config", "hook", "lock", "worktree", "head", "ref", "index")
_LOST_EDITS = "uncommitted edits and untracked files that it overwrote or deleted are in no copy"
_NO_UNDO = {
    "command": _LOST_EDITS,
    "object": "objects cannot be made again; run `git fsck`, and fetch what is missing",
    "protected-path": "working files are in no copy; `git restore` brings back what was committed",
    "state": "look at `git status`, and abort any merge or rebase that it shows",
}
_OVERWRITE_FILES = {"checkout", "switch", "--hard", "stash", "rm"}
_BOOKKEEPING = ("COMMIT_EDITMSG", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", ".sample")


class Step(NamedTuple):
    status: str
    detail: str
    apply: Callable[[], object] | None = None


_AS_IT_WAS = Step(FINE, "it is as it was")
_CHANGED_SINCE = Step(KEPT, "someone has changed it since")
_NOT_RECORDED = Step(CANNOT, "its values before and after were not both recorded")


def _git_step(*commands: Sequence[str]) -> Step:
    shown = " && ".join(shlex.join(redact_argv(["git", *command])) for command in commands)
    return Step(UNDO, shown, lambda: [run_git(*command) for command in commands])


def _git_dir(change: Change) -> str:
    endings = ("packed-refs", "reftable/tables.list", change["name"] or "")
    path = change["path"] or ""
    return next((path.removesuffix(ending) for ending in endings if path.endswith(ending)), "")


def net_changes(found: Envelope) -> list[Change]:
    """One change for each value. Where someone else's change came between two, only the later is undone."""
    net: dict[tuple[object, ...], Change] = {}
    for finding in found["violations"]:
        for change in finding["changes"] if not finding["blocked"] and not finding["decoy"] else ():
            key = change["kind"], _git_dir(change) if change["kind"] == "ref" else change["path"], change["name"]
            earlier, net[key] = net.get(key), change.copy()
            if earlier and ("after" not in earlier or "before" not in change or earlier["after"] == change["before"]):
                net[key].pop("before", None)
                if "before" in earlier:
                    net[key]["before"] = earlier["before"]
    return sorted(net.values(), key=lambda change: (*ORDER, change["kind"]).index(change["kind"]))


class Repair:
    def __init__(self, run: str, found: Envelope, ended: str) -> None:
        self._run, self._found, self._ended = run, found, ended
        self._common_dir = found["violations"][0]["repo"]
        self._start, self._end = load_backup(run, "start"), load_backup(run, "end")
        self._indexes: dict[str, dict[str, str]] = {}
        self._staged: dict[str, list[str]] = {}

    def steps(self) -> Iterator[tuple[str, Step]]:
        """Each with its subject. A step reads the repository when it is reached, so apply it before the next."""
        changes = net_changes(self._found)
        made = [
            path.removesuffix("gitdir")
            for change in changes
            if (path := change["path"] or "").endswith("/gitdir") and change.get("before", "") is None
        ]
        for git_dir in made:
            yield f"worktree {git_dir.split('/')[-2]}", self._leaked_worktree(git_dir)
        for change in changes:
            is_noise = change["kind"] == "reflog" or (change["name"] or change["path"] or "").endswith(_BOOKKEEPING)
            if not is_noise and not f"{change['path']}/".startswith(tuple(made)):
                try:
                    step = self._step(change)
                except ValueError as error:
                    step = Step(CANNOT, f"its present value cannot be read: {error}")
                if step is not None:
                    yield " ".join(change_cells(change)[:2]), step
        for git_dir, lines in self._staged.items():
            arguments = f"--git-dir={self._path(git_dir)}", "update-index", "-z", "--index-info"
            detail = f"git update-index, for {len(lines)} of its entries"
            yield (
                f"index {git_dir}index",
                Step(UNDO, detail, partial(run_git, *arguments, stdin=os.fsencode("".join(lines)))),
            )
        yield from self._warnings()

    def _warnings(self) -> Iterator[tuple[str, Step]]:
        for finding in self._found["violations"]:
            kinds = {change["kind"] for change in finding["changes"]}
            words = {word for process in finding["ancestry"][:2] for word in process.get("argv", ())}
            if "index" in kinds and "command" not in kinds and words & _OVERWRITE_FILES:
                yield "working files", Step(NOTE, f"they are left as they are; any {_LOST_EDITS}")
            if finding["omitted_changes"]:
                yield "more changes", Step(CANNOT, f"{finding['omitted_changes']} were too many to record")

    def _path(self, path: str | None) -> str:
        return os.path.normpath(os.path.join(self._common_dir, path or ""))

    def _step(self, change: Change) -> Step | None:
        kind, path = change["kind"], self._path(change["path"])
        if kind.endswith("config"):
            return self._config(change, path)
        if kind == "hook" or (kind == "worktree" and path in self._start):
            return self._file(change, path)
        if kind in ("ref", "head") and change["name"]:
            return self._ref(change, change["name"])
        if kind == "index" and change["name"]:
            return self._index_entry(change, change["name"])
        if kind == "index" and os.path.exists(path):
            return Step(NOTE, "it was rewritten, and no entry is known to have changed")
        if kind == "lock":
            if not os.path.exists(path):
                return _AS_IT_WAS
            is_stale = change.get("after") and timestamp(os.stat(path).st_mtime_ns // 10**6) <= self._ended
            return Step(UNDO, shlex.join(["rm", path]), partial(os.unlink, path)) if is_stale else _CHANGED_SINCE
        if kind == "ref" and (os.path.isdir(path) or not os.path.exists(path) or "reftable" in path):
            return None  # only where refs are kept
        if change["name"] == "push":
            return Step(CANNOT, "a push changed another repository; mend it there")
        return Step(CANNOT, _NO_UNDO.get(kind, "its earlier content is in no copy"))

    def _config(self, change: Change, path: str) -> Step:
        key, saved = change["name"], self._start.get(path)
        try:
            config = parse_config(LOCAL.read(path) or b"")
        except BadConfig:
            if saved is None or LOCAL.read(path) != self._end.get(path, SavedFile(0, b"")).content:
                return Step(CANNOT, "it no longer parses, and has no usable copy; mend it by hand")
            return self._restore(path, saved)
        if key is None:
            return _AS_IT_WAS if saved and config == lenient_config(saved.content) else _NOT_RECORDED
        before, after = self._values(change, "before", path), self._values(change, "after", path)
        now = config.get(key, [])
        if before is None or after is None or not is_exact(key):
            return _NOT_RECORDED
        if "\n".join(now) == "\n".join(before) and bool(now) == bool(before):
            return _AS_IT_WAS
        if "\n".join(now) != "\n".join(after) or bool(now) != bool(after):
            return _CHANGED_SINCE
        edit = ("config", "--file", path)
        first = (*edit, "--replace-all", "--", key, before[0]) if before else (*edit, "--unset-all", "--", key)
        return _git_step(first, *((*edit, "--add", "--", key, value) for value in before[1:]))

    def _values(self, change: Change, side: str, path: str) -> list[str] | None:
        """A key's values. The private copies know secret ones, unless an outsider also changed that key."""
        copies, key = self._start if side == "before" else self._end, change["name"] or ""
        copied = lenient_config(copies[path].content).get(key, []) if path in copies else None
        value = change.get("before", "\\x") if side == "before" else change.get("after", "\\x")
        if value is None:
            return []
        if is_exact(value):
            return copied if copied and "\n".join(copied) == value else value.split("\n")
        others = (
            other for finding in self._found["outsiders"] + self._found["allowed"] for other in finding["changes"]
        )
        return None if any(other["name"] == key for other in others) else copied

    def _file(self, change: Change, path: str) -> Step:
        content, saved = LOCAL.read(path), self._start.get(path)
        left = self._end.get(path)
        now = None if content is None else fingerprint(content)
        before = change.get("before", saved and fingerprint(saved.content))
        after = change.get("after", left and fingerprint(left.content))
        mode = LOCAL.mode(path) & 0o7777
        if os.path.isdir(path) or (now == _digest(before) and (saved is None or saved.mode == mode)):
            return _AS_IT_WAS
        if not self._end and not ("before" in change and "after" in change):
            return _NOT_RECORDED
        if now != _digest(after) or (left and left.mode != mode):
            return _CHANGED_SINCE
        if before is None:
            return Step(UNDO, shlex.join(["rm", path]), partial(self._replace, path, None))
        if saved is None or fingerprint(saved.content) != _digest(before):
            return Step(CANNOT, "its earlier content is in no copy")
        return self._restore(path, saved)

    def _restore(self, path: str, saved: SavedFile) -> Step:
        return Step(
            UNDO, f"restore {path} from the copy in {backup_dir(self._run)}", partial(self._replace, path, saved)
        )

    def _replace(self, path: str, saved: SavedFile | None) -> None:
        if saved is None:
            os.unlink(path)
            return
        path = os.path.realpath(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as file:
            file.write(saved.content)
        os.chmod(file.name, saved.mode)
        os.replace(file.name, path)

    def _ref(self, change: Change, name: str) -> Step:
        git_dir = _git_dir(change)
        now, before = State(disk_source(self._common_dir)).ref(git_dir, name), change.get("before")
        if "before" in change and now == before:
            return _AS_IT_WAS
        if "before" not in change or "after" not in change or before == UNKNOWN_REF_VALUE or not is_exact(name):
            return _NOT_RECORDED
        if now != change["after"]:
            return _CHANGED_SINCE
        if before and (now == UNKNOWN_REF_VALUE or (now is None and name == "HEAD")):  # git refuses to touch these
            path = self._path(git_dir + name)
            content = SavedFile(0o644, os.fsencode(before + "\n"))
            return Step(UNDO, f"write {before} to {path}", partial(self._replace, path, content))
        where = f"--git-dir={self._path(git_dir)}"
        if before and before.startswith("ref: "):
            return _git_step((where, "symbolic-ref", name, before.removeprefix("ref: ")))
        # With the old value given, git itself makes sure that nobody has moved it meanwhile.
        expected = [] if now and " " in now else [now or ""]
        return _git_step((where, "update-ref", "--no-deref", *([name, before] if before else ["-d", name]), *expected))

    def _index_entry(self, change: Change, name: str) -> Step | None:
        git_dir = (change["path"] or "").removesuffix("index")
        if git_dir not in self._indexes:
            entries = State(disk_source(self._common_dir)).index(git_dir)
            self._indexes[git_dir] = {os.fsdecode(entry[0]): describe_entry(entry) for entry in entries}
        now, before = self._indexes[git_dir].get(name), change.get("before")
        if "before" not in change or "after" not in change or not is_exact(name) or (before or "").count(" ") > 1:
            return _NOT_RECORDED
        if now != change["after"] or now == before:
            return None if now == before else _CHANGED_SINCE
        entry = before or f"0 {'0' * len((now or '').split()[1])}"
        self._staged.setdefault(git_dir, []).append(f"{entry}\t{name}\0")
        return None

    def _leaked_worktree(self, git_dir: str) -> Step:
        path = self._path(git_dir)
        top = linked_worktrees(os.path.dirname(os.path.dirname(path))).get(os.path.basename(path))
        if top is None:
            return _AS_IT_WAS
        if timestamp(os.stat(f"{path}/gitdir").st_mtime_ns // 10**6) > self._ended:
            return _CHANGED_SINCE
        if os.path.exists(top):  # git refuses if it holds work
            return _git_step((f"--git-dir={self._common_dir}", "worktree", "remove", top))
        return Step(UNDO, shlex.join(["rm", "-r", path]), partial(shutil.rmtree, path))


def _digest(value: str | None) -> str | None:
    """A file's fingerprint, without any remark after it."""
    return value and value.split(" ")[0]
