"""Why a git command reached the live repository."""

import os
from collections.abc import Mapping, Sequence

from gitwitness.model.events import Harm, Image, Place, Site
from gitwitness.model.findings import Change


def working_directory(image: Image) -> str | None:
    """Where git worked, after every -C."""
    if image.git is None or (image.cwd is None and not image.git.directory.startswith("/")):
        return None
    return os.path.normpath(os.path.join(image.cwd or "/", image.git.directory))


def cause_of(
    image: Image | None, inherited: Mapping[str, str], changes: Sequence[Change], site: Site
) -> tuple[str | None, str | None]:
    """The cause, and the path behind it."""
    if image is None or image.git is None or all(change["kind"] == "global-config" for change in changes):
        return None, None
    command, variables = image.git, image.variables
    if named := command.git_dir or command.config_file:
        return "explicit-path", named
    if git_dir := variables.get("GIT_DIR"):
        return "inherited-git-dir" if git_dir == inherited.get("GIT_DIR") else "explicit-path", git_dir
    directory = working_directory(image)
    if directory is None:
        return None, None
    place = site.locate(directory)
    index = variables.get("GIT_INDEX_FILE")
    if index and place is not Place.TRACKED and all(change["kind"] in ("index", "lock") for change in changes):
        return "inherited-index-file" if index == inherited.get("GIT_INDEX_FILE") else "explicit-path", index
    if place is Place.TRACKED:
        return "explicit-path" if command.directory else "cwd", directory
    if command.subcommand in ("push", "receive-pack", "init", "clone"):
        return "explicit-path", next((word for word in command.arguments if "/" in word), None)
    if place is Place.UNTRACKED:
        return "walk-up", directory
    return ("copied-gitfile", directory) if site.has_gitfile_above(directory) else (None, None)


def harms_checkout(image: Image, git_dir: str | None, site: Site) -> bool:
    """Whether a command that has read this live git dir does damage that leaves no write in it."""
    command = image.git
    if command is None or command.harm is None:
        return False
    directory = working_directory(image)
    if command.harm is Harm.BEYOND or directory is None:
        return True
    work_tree = command.work_tree or image.variables.get("GIT_WORK_TREE")
    if work_tree or command.git_dir or image.variables.get("GIT_DIR"):
        # With the git dir named, the work tree is the one named, or else the cwd.
        return site.locate(os.path.join(directory, work_tree or "")) is Place.TRACKED
    place = site.locate(directory)
    if command.subcommand == "apply":  # it leaves alone what lies above its cwd
        return place is Place.TRACKED
    # From outside, git finds only a linked git dir, through a copied gitfile. A container has other paths, though.
    return place is not Place.OUTSIDE or git_dir == ""
