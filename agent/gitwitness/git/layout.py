"""Every path that makes up a live repository or steers it from outside, and what each one means."""

import os
import re
from collections.abc import Mapping, Sequence

from gitwitness.git.config import Config, last_value, lenient_config
from gitwitness.git.discovery import Repository, follow_gitfile, linked_worktrees, main_worktree
from gitwitness.git.files import LOCAL, Files, is_within
from gitwitness.git.slots import classify
from gitwitness.model.events import Role, Slot
from gitwitness.model.patterns import literal_directory, path_pattern

MAX_INCLUDE_DEPTH = 10  # git's own
MAX_INCLUDES = 100
MAX_OUTSIDE_FILES = 4096
SYSTEM_CONFIG = "/etc/gitconfig"
CONFIG_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


def global_configs(environment: Mapping[str, str]) -> list[str]:
    if "GIT_CONFIG_GLOBAL" in environment:
        paths = [environment["GIT_CONFIG_GLOBAL"]]
    else:
        home = environment.get("HOME")
        xdg = environment.get("XDG_CONFIG_HOME") or (home and f"{home}/.config")
        paths = [f"{xdg}/git/config" if xdg else "", f"{home}/.gitconfig" if home else ""]
    return [path for path in paths if path.startswith("/") and path != os.devnull]


def system_configs(environment: Mapping[str, str]) -> list[str]:
    path = environment.get("GIT_CONFIG_SYSTEM", SYSTEM_CONFIG)
    ignored = environment.get("GIT_CONFIG_NOSYSTEM", "0").lower() not in ("", "0", "false", "no", "off")
    return [] if ignored or path == os.devnull or not path.startswith("/") else [path]


class Layout:
    def __init__(
        self,
        repository: Repository,
        environment: Mapping[str, str],
        protected: Sequence[str] = (),
        files: Files = LOCAL,
    ) -> None:
        self.common_dir = repository.common_dir
        self.modules: set[str] = set()  # filled in by whoever walks the common dir
        self.worktrees = {repository.worktree: repository.private_dir}  # each top, and its git dir
        self.outside_files: dict[str, Slot] = {}
        self.hook_trees: list[str] = []
        self.grafts: dict[str, str] = {}  # parts of the repository that lie elsewhere, and their place in it
        self._repository, self._environment, self._files = repository, environment, files
        self._prefix = self.common_dir + "/"
        self._protected = re.compile("|".join(map(path_pattern, protected)), re.DOTALL) if protected else None
        self._configs: set[str] = set()
        self.protected_trees: dict[str, str] = {}  # each tree that may hold one, and the top of its worktree
        self._find_worktrees()
        self.protected_trees = {
            f"{top}/{literal_directory(glob)}".rstrip("/"): top for top in self.worktrees for glob in protected
        }
        self._find_submodules()
        self._find_steering()
        self._list_trees()

    def is_in_tree(self, path: str) -> bool:
        return any(is_within(path, tree) for tree in self.trees)

    def absolute(self, slot_path: str) -> str:
        for outside, inside in self.grafts.items():
            if is_within(slot_path, inside):
                return outside + slot_path[len(inside) :]
        return self.common_dir if slot_path == "." else os.path.join(self.common_dir, slot_path)

    def slot(self, path: str) -> Slot | None:
        """What an absolute path means, or None if it is no part of the repository."""
        if path.startswith(self._prefix):
            return classify(path[len(self._prefix) :], self.modules)
        if path == self.common_dir:
            return Slot("other", Role.GUARDED, ".", None, "")
        if slot := self.outside_files.get(path):
            return slot
        for outside, inside in self.grafts.items():
            if is_within(path, outside):
                return classify(inside + path[len(outside) :], self.modules)
        for tree in self.hook_trees:
            if is_within(path, tree):
                return Slot("hook", Role.GUARDED, path, path[len(tree) + 1 :] or None)
        for tree, top in self.protected_trees.items():
            if is_within(path, tree) and self._protected and self._protected.fullmatch(name := path[len(top) + 1 :]):
                is_cache = "/__pycache__/" in path + "/"  # importing a module is only reading it
                return Slot("protected-path", Role.SCRATCH if is_cache else Role.GUARDED, path, name)
        return None

    def absorb(self, other: "Layout") -> None:
        """Add what a later survey of the same repository found, and drop files whose directory has gone."""
        kept = {path: slot for path, slot in self.outside_files.items() if self._files.is_dir(os.path.dirname(path))}
        self.outside_files = dict(list((kept | other.outside_files).items())[-MAX_OUTSIDE_FILES:])
        self.worktrees = other.worktrees
        self.modules |= other.modules
        self.grafts |= other.grafts
        self.hook_trees = list(
            dict.fromkeys(filter(self._files.is_dir, self.hook_trees)) | dict.fromkeys(other.hook_trees)
        )
        self._protected, self.protected_trees = other._protected, other.protected_trees
        self._list_trees()

    def _list_trees(self) -> None:
        self.trees = [self.common_dir, *self.grafts, *self.hook_trees, *self.protected_trees]

    def config_files(self, git_dir: str) -> dict[str, str]:
        """Each config file that applies to this worktree, and its kind."""
        own = dict.fromkeys((self._prefix + "config", f"{self._prefix}{git_dir}config.worktree"), "config")
        return own | {path: slot.kind for path, slot in self.outside_files.items() if slot.kind.endswith("config")}

    def hook_directories(self) -> list[str]:
        return [self._prefix + "hooks", *self.hook_trees]

    def hook_files(self) -> list[str]:
        names = ((top, name) for top in self.hook_directories() for name in self._files.names(top))
        return [f"{top}/{name}" for top, name in names if not name.endswith(".sample")]

    def note_git_dir(self, path: str) -> None:
        """`path` holds a HEAD. Under modules/, that makes it a submodule's git dir."""
        slot = self.slot(path)
        if slot and slot.git_dir is not None and slot.path.startswith(f"{slot.git_dir}modules/"):
            self.modules.add(slot.path + "/")

    def _find_worktrees(self) -> None:
        if main := main_worktree(self.common_dir, self._files):
            self.worktrees.setdefault(main, "")
        for name, top in linked_worktrees(self.common_dir, self._files).items():
            if follow_gitfile(f"{top}/.git", self._files) == f"{self.common_dir}/worktrees/{name}":
                self.worktrees.setdefault(top, f"worktrees/{name}/")
        for top, git_dir in self.worktrees.items():
            if self._files.read(f"{top}/.git") is not None:
                self._add_file(f"{top}/.git", "worktree", git_dir.split("/")[-2] if git_dir else None)

    def _find_submodules(self) -> None:
        pending = [self._repository.worktree]
        while pending and len(self.worktrees) < MAX_OUTSIDE_FILES:
            parent = pending.pop()
            for key, values in lenient_config(self._files.read(f"{parent}/.gitmodules")).items():
                top = self._files.resolve(os.path.join(parent, values[-1])) if key.endswith(".path") else parent
                git_dir = follow_gitfile(f"{top}/.git", self._files)
                if git_dir is None or top in self.worktrees or not is_within(top, parent):
                    continue
                inside = os.path.relpath(git_dir, self.common_dir)
                if not is_within(git_dir, self.common_dir):  # a clone that was added keeps its own .git
                    inside = self.grafts[git_dir] = "modules/" + os.path.relpath(top, self._repository.worktree)
                if git_dir != f"{top}/.git":
                    self._add_file(f"{top}/.git", "worktree")
                self.modules.add(inside + "/")
                self.worktrees[top] = inside + "/"
                pending.append(top)

    def _find_steering(self) -> None:
        config: Config = {}
        for path in system_configs(self._environment) + global_configs(self._environment):
            self._read_config(path, "global-config", config)
        for path in (f"{self.common_dir}/config", f"{self._repository.git_dir}/config.worktree"):
            self._read_config(path, "config", config)
        for name in ("hooks", "info", "refs", "logs", "objects", "rr-cache"):
            target = self._files.resolve(self._prefix + name)
            if not is_within(target, self.common_dir) and self._files.is_dir(target):
                self.grafts[target] = name
        storage = (last_value(config, "extensions.refstorage") or "").partition("://")[2]
        for name in ("refs", "logs", "reftable") if storage else ():
            self.grafts[self._files.resolve(os.path.join(self.common_dir, storage, name))] = name
        hooks = self._prefix + "hooks"
        if (hooks_path := last_value(config, "core.hookspath")) and hooks_path != os.devnull:
            hooks = self._files.resolve(self._expand(hooks_path, self._repository.worktree))
            # A hooks path that holds the checkout itself would make every file a hook.
            if self.slot(hooks) is None and not is_within(self._repository.worktree, hooks):
                self.hook_trees.append(hooks)
        for name in self._files.names(hooks)[:MAX_OUTSIDE_FILES]:
            if not name.endswith(".sample") and (self.slot(f"{hooks}/{name}") or re.fullmatch(r"[a-z]+-[a-z-]+", name)):
                self._add_file(f"{hooks}/{name}", "hook", name)

    def _read_config(self, path: str, kind: str, config: Config, depth: int = 0) -> None:
        resolved = self._files.resolve(path)
        if depth and (depth > MAX_INCLUDE_DEPTH or resolved in self._configs or len(self._configs) > MAX_INCLUDES):
            return
        self._add_file(path, kind)
        self._configs.add(resolved)
        for key, values in lenient_config(self._files.read(path)).items():
            config[key] = values
            if key == "include.path" or (key.startswith("includeif.") and key.endswith(".path")):
                for value in values[:MAX_INCLUDES]:
                    # A conditional include is watched, but may not apply, so its settings are not taken.
                    target = config if key == "include.path" else {}
                    self._read_config(self._expand(value, os.path.dirname(path)), kind, target, depth + 1)

    def _expand(self, path: str, base: str) -> str:
        if path.startswith("~/") and "HOME" in self._environment:
            return self._environment["HOME"] + path[1:]
        return os.path.join(base, path)

    def _add_file(self, path: str, kind: str, name: str | None = None) -> None:
        """Watch a file, and each symlink that stands in its place."""
        if "\0" in path or len(path) > 4096:
            return
        links: list[str] = []
        target = self._files.resolve(path, links)
        for each in (target, *(link for link in links if not self._files.is_dir(link))):
            if (
                self.slot(each) is None
                and not self._files.is_dir(each)
                and not each.startswith(("/dev/null", "/proc/"))
            ):
                self.outside_files[each] = Slot(kind, Role.GUARDED, each, name)
