"""Gives the files of a linked worktree whose metadata is gone a new worktree. The original is never written."""

import contextlib
import fcntl
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from gitwitness.git.discovery import checkout_at, follow_gitfile
from gitwitness.git.files import LOCAL, is_within
from gitwitness.model.errors import Refused
from gitwitness.model.protocol import state_dir
from gitwitness.model.scope import new_id
from gitwitness.worktrees.claims import claim_path, locked, read_recovery, write_recovery
from gitwitness.worktrees.model import Worktree

_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")


class Recovery(NamedTuple):
    original: str
    worktree: str
    branch: str
    snapshot: str


def recover(directory: str, branch: str | None, recorded_branch: Callable[[str], str | None]) -> Recovery:
    """Every step can be done again, so a recovery that was killed is finished by the next call."""
    top = os.path.realpath(directory)
    lost, owner = _lost_metadata(top)
    claim = read_recovery(top)
    if claim and claim["done"] and not os.path.exists(claim["worktree"]):
        claim = None
    if claim and branch not in (None, claim["source"]):
        raise Refused(f"{top} is already claimed for the branch {claim['source']}", "Run again without --branch.")
    plan = claim or _plan(top, owner, branch or recorded_branch(top))
    if not plan["done"]:
        _refuse_if_in_use(top)
        try:
            with locked(claim_path("recovering", top), fcntl.LOCK_EX | fcntl.LOCK_NB):
                latest = read_recovery(top)
                plan = plan if latest is None or (latest["done"] and not claim) else latest
                plan |= {"generation": (latest["generation"] if latest else 0) + 1, "pid": os.getpid()}
                write_recovery(top, plan)
                _refuse_if_in_use(top)  # a run that began before it could see the claim
                _carry_out(top, lost, owner, plan)
                write_recovery(top, plan | {"done": True})
        except BlockingIOError:
            raise Refused(f"another process is recovering {top}", "Wait for it to end.") from None
        except OSError as error:
            raise Refused(f"the recovery stopped: {error}", "Nothing is lost. Mend that, and run it again.") from None
    return Recovery(top, plan["worktree"], plan["branch"], plan["snapshot"])


def _lost_metadata(top: str) -> tuple[str, Worktree]:
    """The git dir that is gone, and the repository that it belonged to."""
    git_dir = follow_gitfile(f"{top}/.git") if os.path.isfile(f"{top}/.git") else None
    if git_dir is None or Path(git_dir).parent.name != "worktrees":
        raise Refused(f"{top} is not the top of a linked worktree", "Name the directory that holds its .git file.")
    registered = LOCAL.read_line(f"{git_dir}/gitdir")
    if registered and os.path.realpath(os.path.join(git_dir, registered)) != f"{top}/.git":
        remedy = "If it was moved, run `git worktree repair` in it. If not, copy its files out by hand."
        raise Refused(f"{top} is ambiguous: its metadata belongs to {os.path.dirname(registered)}", remedy)
    if checkout_at(top):
        raise Refused(f"{top} has its metadata, so there is nothing to recover")
    owner = checkout_at(str(Path(git_dir).parents[1]))
    if owner is None:
        raise Refused(f"the repository of {top} is gone too", "Clone it again, and copy the files over.")
    return git_dir, Worktree(owner)


def _plan(top: str, owner: Worktree, source: str | None) -> dict[str, Any]:
    if source is None:
        raise Refused(f"the journal does not say which branch {top} was on", "Name it with --branch.")
    source = source.removeprefix("refs/heads/")
    commit = owner.resolve(f"refs/heads/{source}") if not set(source) & set("~^:@") else None
    if commit is None:
        remedy = "Bring it back (`git fsck --lost-found` may find its commit). No other branch will stand in for it."
        raise Refused(f"the branch {source} no longer resolves", remedy)
    name = f"recovered-{new_id()[:8]}"
    return {
        "inode": os.stat(top).st_ino,
        "source": source,
        "commit": commit,
        "branch": f"{source}-{name}",
        "worktree": f"{top}-{name}",
        "staging": os.path.join(os.path.dirname(top), name),
        "snapshot": os.path.join(state_dir(), "snapshots", name),
        "done": False,
    }


def _refuse_if_in_use(top: str) -> None:
    ours = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            paths = [] if process.pid in ours else [process.cwd(), *(file.path for file in process.open_files())]
            if any(is_within(path, top) for path in paths):
                raise Refused(f"{top} is in use by pid {process.pid} ({process.name()})", "End it, and run again.")


def _carry_out(top: str, lost: str, owner: Worktree, plan: dict[str, Any]) -> None:
    snapshot, staging, branch = Path(plan["snapshot"]), Path(plan["staging"]), plan["branch"]
    if not snapshot.exists():
        snapshot.parent.mkdir(0o700, exist_ok=True)
        partial = snapshot.with_suffix(".partial")
        _discard(partial)
        _copy(top, partial, lambda _: False)
        partial.chmod(0o700)
        os.sync()
        partial.rename(snapshot)
    if not os.path.exists(plan["worktree"]):
        # Only this recovery has ever used these names, so what a killed attempt left under them can go.
        common = Path(owner.repository.common_dir)
        _discard(staging)
        _discard(common / "worktrees" / staging.name)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            (common / f"refs/heads/{branch}.lock").unlink()
        if owner.resolve(f"refs/heads/{branch}") is None:
            owner.git(*_NO_HOOKS, "branch", "--no-track", branch, plan["commit"])
        staging.mkdir(0o700)
        owner.git(*_NO_HOOKS, "worktree", "add", "--quiet", "--no-checkout", str(staging), branch)
        _copy(top, staging, lambda path: path.endswith("/.git") and is_within(follow_gitfile(path) or "", lost))
        Worktree.at(str(staging)).git(*_NO_HOOKS, "read-tree", "HEAD")
        staging.rename(plan["worktree"])
    Worktree.at(plan["worktree"]).git("worktree", "repair")


def _copy(source: str, target: Path, skips: Callable[[str], bool]) -> None:
    def left_out(directory: str, names: list[str]) -> list[str]:
        kinds = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)  # a socket or a pipe holds nothing
        paths = {name: f"{directory}/{name}" for name in names}
        return [name for name, path in paths.items() if stat.S_IFMT(os.lstat(path).st_mode) not in kinds or skips(path)]

    shutil.copytree(source, target, symlinks=True, ignore=left_out, dirs_exist_ok=True)


def _discard(directory: Path) -> None:
    for path, _, _ in os.walk(directory):  # a copy may hold read-only directories
        os.chmod(path, 0o700)
    shutil.rmtree(directory, ignore_errors=True)
