"""gitwitness doctor: a real run on a scratch repository, on the live one's file system."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from gitwitness.git.files import is_within
from gitwitness.model.errors import EXIT_UNOBSERVED, GitwitnessError
from gitwitness.model.findings import KINDS
from gitwitness.model.labels import TEST_VARIABLE
from gitwitness.model.protocol import RUN_VARIABLE, socket_path
from gitwitness.model.text import printable
from gitwitness.runners.opening import prepare
from gitwitness.worktrees.model import run_git, without_git_locations

OK, NOTE, FAIL = "ok", "note", "FAIL"
_MAP = "import mmap; f = open('.git/description', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[:1] = b'!'; m.close()"
# What each trial shows, its shell command, and the path that it must be seen to write.
TRIALS = {
    "a grandchild's write is traced to its test": ("sh -c 'git config doctor.key value; :'", "config"),
    "a write in a new directory is seen": ("mkdir .git/new && echo x > .git/new/file", "new/file"),
    "a write through a hard link is seen": ("ln .git/linked link && echo x >> link", "linked"),
    "a write through mmap is seen": (shlex.join([sys.executable, "-c", _MAP]), "description"),
}
_UNSEEN = {
    "overlay": "a write made straight to the overlay's upper directory shows only as a gap",
    **dict.fromkeys(
        ("nfs", "nfs4", "cifs", "9p", "virtiofs", "ceph", "fuse"), "another machine's write shows only as a gap"
    ),
}
Line = tuple[str, str]


def doctor(options: Namespace) -> int:
    failed = False
    for status, text in _examine(options.repo):
        print(f"{status:5} {printable(text)}", flush=True)
        failed |= status == FAIL
    return EXIT_UNOBSERVED if failed else 0


def _examine(directory: str | None) -> Iterator[Line]:
    try:
        repository, _ = prepare(directory)
        yield OK, f"{repository.worktree} is a sound repository, and its policy is valid"
        mounts = [
            each for each in psutil.disk_partitions(all=True) if is_within(repository.common_dir, each.mountpoint)
        ]
        file_system = max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype if mounts else "unknown"
        # Beside the git dir: on its file system, and no write in it.
        with tempfile.TemporaryDirectory(
            prefix=".gitwitness-doctor-", dir=Path(repository.common_dir).parent
        ) as scratch:
            yield from _try_mechanisms(Path(scratch), file_system)
    except GitwitnessError as error:
        yield FAIL, f"{error.message}. {error.remedy}"
        return
    except OSError as error:
        yield FAIL, f"no scratch repository can be made beside the git dir ({error}). Run as the checkout's owner."
        return
    if unseen := _UNSEEN.get(file_system.partition(".")[0]):
        yield NOTE, f"on {file_system}, {unseen}"
    yield NOTE, "work handed to a server outside the run, such as dockerd, counts as an outsider's"


def _try_mechanisms(scratch: Path, file_system: str) -> Iterator[Line]:
    run_git("init", "--quiet", "--template=", str(scratch))
    for name in ("description", "linked"):
        (scratch / ".git" / name).write_text("scratch\n")
    script = "\n".join(
        f"{TEST_VARIABLE}={shlex.quote(name)} sh -c {shlex.quote(line)}" for name, (line, _) in TRIALS.items()
    )
    report, said = _run(scratch, script)
    if report is None:
        yield FAIL, said
        return
    through = f"the daemon at {socket_path()}" if report["mode"] == "daemon" else "an embedded agent"
    yield OK, f"the probes and fanotify work on {file_system}, through {through}"
    findings = report["allowed"] + report["violations"]
    seen = {(finding["test"], change["path"]) for finding in findings for change in finding["changes"]}
    for name, (_, path) in TRIALS.items():
        remedy = f"Move the checkout off {file_system}, to ext4, xfs or btrfs."
        yield (OK, name) if (name, path) in seen else (FAIL, f"not so: {name}. {remedy}")
    for gap in report["gaps"]:
        yield FAIL, f"the trial had a gap: {gap['reason']}: {gap['detail']}"
    report, said = _run(scratch, "! git config doctor.key other", "--block")
    if report and report["exit_status"] == 0:
        yield OK, "--block refuses a write"
    else:
        yield NOTE, f"--block does not work here; allow user namespaces, or run as root ({said})"


def _run(scratch: Path, script: str, *options: str) -> tuple[Any, str]:
    """The report, if there is one, and what gitwitness said. Everything is allowed, so that no alert fires."""
    environment = without_git_locations(os.environ) | {"HOME": str(scratch), "GITWITNESS_STATE_DIR": f"{scratch}/state"}
    environment.pop(RUN_VARIABLE, None)
    report = scratch / "report.json"
    command = [sys.executable, "-m", "gitwitness", "run", "--report", str(report), *options]
    command += [*(f"--allow={kind}" for kind in KINDS), "--", "sh", "-c", script]
    # With HOME moved, a per-user installation would no longer be found.
    environment["PYTHONPATH"] = os.pathsep.join(sys.path[1:])
    said = subprocess.run(command, cwd=scratch, env=environment, capture_output=True).stderr
    content = report.read_bytes() if report.exists() else b""
    return json.loads(content) if content else None, " ".join(os.fsdecode(said).removeprefix("gitwitness: ").split())
