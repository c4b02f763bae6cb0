"""Where the tests' tools are, and what happens when one is missing."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("GITWITNESS_TOOLS", "/opt/gitwitness-dev"))
SLOWNESS = float(os.environ.get("GITWITNESS_TEST_SLOWNESS", 1))  # emulated kernels need longer
PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin", "/sbin"])
GO_ENVIRONMENT = {"GOCACHE": TOOLS / "go-cache", "GOTOOLCHAIN": "local", "GOPROXY": "off", "GOFLAGS": "-buildvcs=false"}
# Ids with no account, so that nothing of a real user's is within reach.
ALICE, BOB = 61001, 61002


def unavailable(why):
    """CI sets the variable, so that a suite which skipped the kernel cannot look green."""
    (pytest.fail if os.environ.get("GITWITNESS_NO_SKIPS") else pytest.skip)(why)


def need_root():
    if os.geteuid() != 0:
        unavailable("needs root")


def need(program):
    places = [PATH, *map(str, (TOOLS / "conda/bin", TOOLS / "node/node_modules/.bin"))]
    places += map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    return shutil.which(str(program), path=os.pathsep.join(places)) or unavailable(f"needs {program}; run tests/run")


def newest_git():
    return need(TOOLS / "conda/bin/git")


def cargo_environment(world):
    """rustup's proxies need the real HOME, so go straight to its toolchain."""
    rustc = os.path.dirname(need("cargo")) + "/rustc"
    sysroot = subprocess.check_output([rustc, "--print", "sysroot"], text=True).strip()
    return {"PATH": f"{world.root}/bin:{sysroot}/bin:{world.env['PATH']}", "CARGO_NET_OFFLINE": "true"}


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def wait_until(ready, seconds=30):
    deadline = time.monotonic() + seconds * SLOWNESS
    while not (value := ready()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value
