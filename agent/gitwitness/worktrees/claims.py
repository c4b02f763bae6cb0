"""Who may use a name or a worktree. Locks are the kernel's, so a holder's death frees them."""

import contextlib
import fcntl
import hashlib
import json
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gitwitness.model.errors import Refused
from gitwitness.model.findings import timestamp
from gitwitness.model.protocol import claims_dir, state_dir
from gitwitness.model.redact import redact_argv


def claim_path(kind: str, name: str) -> Path:
    return Path(claims_dir(), f"{kind}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}")


@contextlib.contextmanager
def locked(path: Path, operation: int) -> Iterator[int]:
    """Raises BlockingIOError if `operation` says not to wait and another holds it."""
    try:
        os.makedirs(state_dir(), 0o700, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise Refused(f"no claim can be made: {error}", "Set GITWITNESS_STATE_DIR to a writable directory.") from None
    try:
        fcntl.flock(fd, operation)
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def exclusive(name: str, command: Sequence[str]) -> Iterator[None]:
    path = claim_path("name", name)
    with contextlib.ExitStack() as held:
        with locked(path.with_name("names"), fcntl.LOCK_EX):  # so that a loser never reads a half-written holder
            try:
                fd = held.enter_context(locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError:
                raise Refused(f"{name!r} is held by {os.fsdecode(path.read_bytes())}", "Wait for it to end.") from None
            holder = f"pid {os.getpid()} since {timestamp()}, in {os.getcwd()}: {shlex.join(redact_argv(command))}"
            os.ftruncate(fd, 0)
            os.write(fd, os.fsencode(holder))
        yield


def read_recovery(top: str) -> dict[str, Any] | None:
    """The durable claim on this worktree, unless it was made for an earlier directory at the same path."""
    try:
        claim: dict[str, Any] = json.loads(claim_path("recovery", top).read_bytes())
        return claim if claim["inode"] == os.stat(top).st_ino else None
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def write_recovery(top: str, claim: dict[str, Any]) -> None:
    path = claim_path("recovery", top)
    with open(path.with_suffix(".new"), "w") as file:
        json.dump(claim, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(path.with_suffix(".new"), path)
    directory = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


def refuse_if_recovering(directory: str) -> None:
    for top in map(str, (Path(directory), *Path(directory).parents)):
        claim = read_recovery(top)
        if claim and not claim["done"]:
            raise Refused(
                f"{top} is claimed for recovery (generation {claim['generation']}, pid {claim['pid']})",
                f"Let it finish, or run `gitwitness recover {shlex.quote(top)}` again.",
            )
