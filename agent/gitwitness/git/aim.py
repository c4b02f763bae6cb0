"""Whether a git command's writes would land in the live repository, worked out as git would."""

import os
from collections.abc import Mapping

from gitwitness.git.command_line import Options
from gitwitness.git.discovery import discover, follow_gitfile
from gitwitness.git.files import Files
from gitwitness.git.layout import Layout, global_configs, system_configs
from gitwitness.model.events import GitCommand


def redirected_target(command: GitCommand, cwd: str, environment: Mapping[str, str]) -> str | None:
    """Where a command writes if that is not the repository that it finds. "" if it is nowhere."""
    if command.subcommand == "config":
        file = command.config_file or environment.get("GIT_CONFIG")
        if file in ("--global", "--system"):
            return ((global_configs if file == "--global" else system_configs)(environment) or [""])[-1]
        return os.path.join(cwd, file) if file else None
    if command.subcommand in ("init", "init-db"):
        options = Options("init", command.arguments)
        directory = os.path.join(cwd, options.verb)
        git_dir = command.git_dir or environment.get("GIT_DIR")
        if options.has("--bare") and (options.verb or not git_dir):
            return directory
        return os.path.join(directory, git_dir or ".git")
    if command.index_only and environment.get("GIT_INDEX_FILE"):
        return os.path.join(cwd, environment["GIT_INDEX_FILE"])
    return None


def is_live(path: str, layout: Layout, files: Files) -> bool:
    return bool(path) and layout.slot(follow_gitfile(path, files) or files.resolve(path)) is not None


def is_aimed_at(layout: Layout, command: GitCommand, cwd: str, environment: Mapping[str, str], files: Files) -> bool:
    """False whenever that is unsure."""
    cwd = os.path.join(cwd, command.directory)
    if not files.is_dir(cwd):
        return False
    if (target := redirected_target(command, cwd, environment)) is not None:
        return is_live(target, layout, files)
    if command.git_dir is not None:
        environment = {**environment, "GIT_DIR": command.git_dir}
    found = discover(cwd, environment, files)
    if found is None or layout.slot(found.common_dir) is None:
        return False
    if command.work_tree or "GIT_DIR" in environment or "GIT_WORK_TREE" in environment:
        top = files.resolve(os.path.join(cwd, command.work_tree)) if command.work_tree else found.worktree
        return command.subcommand not in ("clean", "apply", "checkout-index") or top in layout.worktrees
    # Below the top, `apply` is a patch tool that may touch nothing of the checkout's.
    return command.subcommand not in ("apply", "checkout-index") or files.resolve(cwd) == found.worktree
