"""Finding the repository that git would use, without running git."""

import os
import re
import stat
from collections.abc import Mapping
from typing import NamedTuple

from gitwitness.git.binary import Malformed
from gitwitness.git.config import BadConfig, hash_bytes, last_value, lenient_config, parse_config
from gitwitness.git.files import LOCAL, Files
from gitwitness.git.index import INDEX_LIMIT, check_index
from gitwitness.model.errors import CorruptRepository, NotARepository

# Those of `git rev-parse --local-env-vars` that say where the repository is.
LOCATION_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_CONFIG", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE"),
)


class Repository(NamedTuple):
    common_dir: str
    git_dir: str
    worktree: str  # the git dir, if there is no work tree

    @property
    def private_dir(self) -> str:
        """The git dir as Slot.git_dir names it."""
        return "" if self.git_dir == self.common_dir else os.path.relpath(self.git_dir, self.common_dir) + "/"


def follow_gitfile(path: str, files: Files = LOCAL) -> str | None:
    """The directory that `path` is, or that it names as a gitfile."""
    if files.is_dir(path):
        return files.resolve(path)
    line = files.read_line(path) or ""
    return files.resolve(os.path.join(os.path.dirname(path), line[8:])) if line.startswith("gitdir: ") else None


def _open(git_dir: str | None, worktree: str, files: Files, common_dir: str | None = None) -> Repository | None:
    if git_dir is None or not files.mode(f"{git_dir}/HEAD"):
        return None
    common_dir = files.resolve(common_dir or os.path.join(git_dir, files.read_line(f"{git_dir}/commondir") or "."))
    if files.is_dir(f"{common_dir}/objects") and files.is_dir(f"{common_dir}/refs"):
        return Repository(common_dir, git_dir, worktree)
    return None


def checkout_at(directory: str, files: Files = LOCAL) -> Repository | None:
    """The repository whose top is exactly this directory."""
    return _open(follow_gitfile(os.path.join(directory, ".git"), files), directory, files) or _open(
        directory, directory, files
    )


def discover(cwd: str, environment: Mapping[str, str], files: Files = LOCAL) -> Repository | None:
    cwd = files.resolve(cwd)

    def variable(name: str) -> str | None:
        return os.path.join(cwd, environment[name]) if environment.get(name) else None

    work_tree = variable("GIT_WORK_TREE")
    if "GIT_DIR" in environment:
        git_dir = variable("GIT_DIR")
        top = files.resolve(work_tree or cwd)
        return _open(git_dir and follow_gitfile(git_dir, files), top, files, variable("GIT_COMMON_DIR"))
    ceilings = {files.resolve(c) for c in environment.get("GIT_CEILING_DIRECTORIES", "").split(":") if c[:1] == "/"}
    directory = cwd
    while not (found := checkout_at(directory, files)):
        parent = os.path.dirname(directory)
        is_broken_gitfile = stat.S_ISREG(files.mode(os.path.join(directory, ".git")))
        if parent == directory or parent in ceilings or is_broken_gitfile:
            return None
        directory = parent
    return found._replace(worktree=files.resolve(work_tree)) if work_tree else found


def find_live_repository(directory: str | None, environment: Mapping[str, str]) -> Repository:
    """The one named, or else the one that git would use here."""
    try:
        start = os.path.abspath(directory or ".")
    except OSError:
        raise NotARepository("the working directory is gone", "Change to a checkout, or pass --repo DIR.") from None
    found = discover(start, {} if directory else environment) if os.path.isdir(start) else None
    if found is None:
        named = f" (GIT_DIR={environment['GIT_DIR']})" if "GIT_DIR" in environment and not directory else ""
        raise NotARepository(f"not a git repository: {start}{named}", "Change to a checkout, or pass --repo DIR.")
    # A hook's GIT_DIR makes the cwd pass for the work tree, even after a `cd`.
    above = discover(start, {})
    return above if above and above.git_dir == found.git_dir and "GIT_WORK_TREE" not in environment else found


def check_sound(repository: Repository) -> None:
    """Refuse a repository that git itself could not use: nothing about it could be judged."""
    config, index = f"{repository.common_dir}/config", f"{repository.git_dir}/index"
    try:
        size = hash_bytes(parse_config(LOCAL.read(config) or b""))
        if (content := LOCAL.read(index, INDEX_LIMIT)) is not None:
            check_index(content, size)
    except BadConfig as error:
        raise CorruptRepository(f"{config} is corrupt: {error}", "Mend that line, and run again.") from None
    except Malformed as error:
        remedy = "Delete it and run `git reset` to rebuild it. That unstages changes, and keeps your files."
        raise CorruptRepository(f"{index} is corrupt: {error}", remedy) from None


def linked_worktrees(common_dir: str, files: Files = LOCAL) -> dict[str, str]:
    """Each linked worktree's top, by its id."""
    tops = {}
    for name in files.names(f"{common_dir}/worktrees"):
        git_dir = f"{common_dir}/worktrees/{name}"
        if gitfile := files.read_line(f"{git_dir}/gitdir"):
            tops[name] = os.path.dirname(files.resolve(os.path.join(git_dir, gitfile)))
    return tops


def main_worktree(common_dir: str, files: Files = LOCAL) -> str | None:
    if top := last_value(lenient_config(files.read(f"{common_dir}/config")), "core.worktree"):
        return files.resolve(os.path.join(common_dir, top))
    return os.path.dirname(common_dir) if os.path.basename(common_dir) == ".git" else None


def project_name(repository: Repository, files: Files = LOCAL) -> str:
    """A name that is the same on every host: the end of origin's URL, or else the checkout's own name."""
    url = last_value(lenient_config(files.read(f"{repository.common_dir}/config")), "remote.origin.url") or ""
    remote = re.match(r"(?:\w+://[^/]+|[^/:]+:(?!//))/*([^?#@]+)", url)
    if remote:
        return "/".join(remote[1].rstrip("/").removesuffix(".git").split("/")[-2:])[:100]
    return os.path.basename(repository.common_dir.removesuffix("/.git")).removesuffix(".git")[:100]
