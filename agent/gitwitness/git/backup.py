"""Private copies of the config and the hooks, which have no history in git."""

import base64
import contextlib
import json
import os
import shutil
import stat
import time
from typing import NamedTuple

from gitwitness.git.files import LOCAL
from gitwitness.git.layout import Layout
from gitwitness.model.errors import JournalError
from gitwitness.model.protocol import state_dir

KEPT_DAYS = 90


class SavedFile(NamedTuple):
    mode: int
    content: bytes


def backup_dir(run: str) -> str:
    return os.path.join(state_dir(), "backups", os.path.basename(run))


def save_backup(layout: Layout, git_dir: str, run: str, moment: str) -> None:
    """`moment` is "start" or "end"."""
    saved = {}
    for path in (*layout.config_files(git_dir), *layout.hook_files(), *layout.outside_files):
        if (content := LOCAL.read(path)) is not None:
            saved[path] = stat.S_IMODE(LOCAL.mode(path)), base64.b64encode(content).decode()
    try:
        os.makedirs(state_dir(), 0o700, exist_ok=True)
        os.makedirs(backup_dir(run), 0o700, exist_ok=True)
        with open(
            os.open(f"{backup_dir(run)}/{moment}.json", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w"
        ) as file:
            json.dump(saved, file)
    except OSError as error:
        raise JournalError(f"no copy of the config and hooks could be kept for `repair`: {error}") from None


def load_backup(run: str, moment: str) -> dict[str, SavedFile]:
    try:
        with open(f"{backup_dir(run)}/{moment}.json") as file:
            saved = json.load(file)
    except (OSError, ValueError):
        return {}
    return {path: SavedFile(mode, base64.b64decode(content)) for path, (mode, content) in saved.items()}


def drop_backup(run: str) -> None:
    shutil.rmtree(backup_dir(run), ignore_errors=True)


def drop_old_backups() -> None:
    with contextlib.suppress(OSError):
        for entry in os.scandir(backup_dir("")):
            if entry.stat().st_mtime < time.time() - KEPT_DAYS * 86400:
                drop_backup(entry.name)
