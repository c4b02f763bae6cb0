"""Checks that a worker is where it should be, and that its claims have evidence. It only reads."""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from gitwitness.git.discovery import discover, linked_worktrees, main_worktree
from gitwitness.git.files import LOCAL, is_within
from gitwitness.model.errors import GitwitnessError
from gitwitness.model.patterns import matches, path_pattern
from gitwitness.worktrees.model import Worktree

PROTECTED_BRANCHES = ("main", "master", "develop", "trunk", "release/*")
CLOCK_SLACK_SECONDS = 1.0  # a process's start is known only to about this


class Failed(Exception):
    pass


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Expectations:
    position: bool = True  # whether to check the worktree and its HEAD at all
    worktree: str | None = None
    base: str | None = None
    branches: Sequence[str] = ()
    protected: Sequence[str] = PROTECTED_BRANCHES
    verdict_files: Sequence[str] = ()
    commits: Sequence[str] = ()
    only_paths: Sequence[str] = ()
    alive: Sequence[str] = ()
    clean_runs: Sequence[str] = ()


def verify(expected: Expectations, verdict_of_run: Callable[[str], str]) -> list[Check]:
    checks = []

    def check(name: str, test: Callable[..., str], *arguments: object) -> None:
        try:
            checks.append(Check(name, True, test(*arguments)))
        except Failed as failure:
            checks.append(Check(name, False, str(failure)))
        except (GitwitnessError, OSError, ValueError, psutil.Error) as error:
            checks.append(Check(name, False, f"cannot be checked: {getattr(error, 'message', error)}"))

    if expected.position:
        check("worktree", _in_worktree, expected.worktree)
        check("branch", _on_branch, expected)
    if expected.base is not None:
        check("base", _at_base, expected.base)
    for path in expected.verdict_files:
        check("verdict", _says_pass, path)
    for revision in expected.commits or (["HEAD"] if expected.only_paths else []):
        check("commit", _commit_is_sound, revision, expected.only_paths)
    for worker in expected.alive:
        check("alive", _is_alive, worker)
    for run in expected.clean_runs:
        check("run", _is_clean, run, verdict_of_run)
    return checks


def _here() -> Worktree:
    return Worktree.at(os.getcwd())


def _in_worktree(expected: str | None) -> str:
    here = _here()
    if expected is not None and os.path.realpath(expected) != here.top:
        raise Failed(f"the cwd is in {here.top}, and should be in {expected}")
    used = discover(os.getcwd(), os.environ)
    index = os.path.realpath(os.environ.get("GIT_INDEX_FILE") or f"{here.repository.git_dir}/index")
    if used is None or used.git_dir != here.repository.git_dir or os.path.dirname(index) != used.git_dir:
        raise Failed(f"GIT_DIR or GIT_INDEX_FILE leads git away from {here.top}")
    if "GIT_WORK_TREE" in os.environ and used.worktree != here.top:
        raise Failed(f"GIT_WORK_TREE leads git away from {here.top}")
    return here.top


def _on_branch(expected: Expectations) -> str:
    here = _here()
    branch, commit = here.head()
    if branch is None:
        raise Failed("HEAD is detached")
    if commit is None:
        raise Failed(f"HEAD is unborn: {branch} has no commit")
    if any(matches(pattern, branch) for pattern in expected.protected):
        raise Failed(f"HEAD is on the protected branch {branch}")
    if expected.branches and not any(matches(pattern, branch) for pattern in expected.branches):
        raise Failed(f"HEAD is on {branch}, outside {', '.join(expected.branches)}")
    here.git("cat-file", "-e", f"{commit}^{{commit}}")
    return branch


def _at_base(base: str) -> str:
    here = _here()
    wanted, commit = here.resolve(base), here.head()[1]
    if wanted is None:
        raise Failed(f"the base {base!r} names no commit")
    if commit != wanted:
        raise Failed(f"HEAD is at {commit}, and should be at {wanted}")
    return wanted


def _only_once(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if sum(key.lower() == "verdict" for key, _ in pairs) > 1:
        raise Failed("the verdict file gives more than one verdict")
    return {key.lower(): value for key, value in pairs}


def _says_pass(path: str) -> str:
    content = LOCAL.read(os.path.abspath(path))
    if content is None:
        raise Failed(f"{path} is missing, unreadable, or over 1 MB")
    try:
        text = content.decode("utf-8-sig").strip()
        verdict = json.loads(text, object_pairs_hook=_only_once).get("verdict") if text.startswith("{") else text
    except (ValueError, RecursionError) as error:
        raise Failed(f'{path} does not parse ({error}). Write {{"verdict": "PASS"}} or PASS, in UTF-8') from None
    if not isinstance(verdict, str) or verdict.strip().upper() != "PASS":
        raise Failed(f"{path} says {verdict!r:.60}, not PASS")
    return f"{path} says PASS"


def _commit_is_sound(revision: str, only_paths: Sequence[str]) -> str:
    here = _here()
    commit = here.resolve(revision)
    if commit is None:
        raise Failed(f"{revision!r} names no commit")
    if only_paths:
        options = (
            "-r",
            "-m",
            "-z",
            "--root",
            "--no-renames",
            "--name-only",
            "--no-commit-id",
            "--ignore-submodules=none",
        )
        touched = filter(None, here.git("--no-replace-objects", "diff-tree", *options, commit).split("\0"))
        allowed = re.compile("|".join(path_pattern(glob.removeprefix("./")) for glob in only_paths), re.DOTALL)
        if stray := sorted({path for path in touched if not allowed.fullmatch(path)}):
            raise Failed(f"{commit[:10]} also touches {', '.join(stray[:10])}{' …' if stray[10:] else ''}")
    return commit


def _is_alive(worker: str) -> str:
    """A pid alone could be anyone's by now, so each form carries evidence of whose it is."""
    if match := re.fullmatch(r"(\d{1,9})(?:@(\d+(?:\.\d*)?))?", worker):
        pid, known_alive_at = int(match[1]), float(match[2]) if match[2] else None
    else:
        known_alive_at = os.stat(worker).st_mtime
        pid = int((LOCAL.read(os.path.abspath(worker)) or b"").decode("utf-8-sig"))
    try:
        process = psutil.Process(pid)
    except psutil.NoSuchProcess:
        raise Failed(f"pid {pid} is not running") from None
    if process.status() == psutil.STATUS_ZOMBIE:
        raise Failed(f"pid {pid} is a zombie")
    if known_alive_at is None:
        common_dir = _here().repository.common_dir
        tops = [main_worktree(common_dir), *linked_worktrees(common_dir).values()]
        if not any(top and is_within(process.cwd(), top) for top in tops):
            raise Failed(f"pid {pid} works outside this repository, so it may be reused. Give PID@TIME or a pid file")
    elif process.create_time() > known_alive_at + CLOCK_SLACK_SECONDS:
        raise Failed(f"pid {pid} has been reused by a later process")
    return f"pid {pid} is running"


def _is_clean(run: str, verdict_of_run: Callable[[str], str]) -> str:
    if (verdict := verdict_of_run(run)) != "clean":
        raise Failed(f"the journal shows run {run} as {verdict}")
    return f"run {run} is clean"
