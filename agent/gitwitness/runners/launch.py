"""Starts the embedded agent. Only it is elevated: the command keeps its user and environment."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import gitwitness
from gitwitness.model.errors import AgentUnreachable, NoPrivilege, UnsupportedKernel, error_from_json
from gitwitness.model.protocol import state_dir

EXIT_SECONDS = 2
# -I and -S keep the cwd, the environment and .pth files from putting code into a root process.
_BOOTSTRAP = "import sys; sys.path += sys.argv[2:]; from gitwitness.daemon.embedded import main; main(sys.argv[1])"


def _import_path() -> list[str]:
    """Where gitwitness and psutil are, in this interpreter's own installation."""
    import importlib.util

    psutil = importlib.util.find_spec("psutil")
    packages = [gitwitness.__file__, *([psutil.origin] if psutil and psutil.origin else [])]
    return list(dict.fromkeys(os.path.dirname(os.path.dirname(package)) for package in packages))


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


class EmbeddedAgent:
    def __init__(self) -> None:
        if sys.platform != "linux":
            raise UnsupportedKernel("this is not Linux")
        self.address = f"@gitwitness-{os.urandom(16).hex()}"
        identity = {"pid": os.getpid(), "uid": os.geteuid(), "gid": os.getegid(), "groups": os.getgroups()}
        settings = json.dumps({**identity, "address": self.address, "state_dir": state_dir()})
        command = [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, settings, *_import_path()]
        if os.geteuid() != 0:
            asking = ["-p", "gitwitness needs root to trace. Password for %p: "] if _has_terminal() else ["-n"]
            command = ["sudo", *asking, "--", command[0], "-B", *command[1:]]  # or root would own the caches
        quiet = os.geteuid() != 0 and not os.environ.get("GITWITNESS_DEBUG")
        try:
            started = subprocess.run(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE if quiet else None
            )
        except FileNotFoundError:
            raise NoPrivilege("no daemon is running, you are not root, and there is no sudo") from None
        if started.returncode and os.geteuid() != 0:
            said = os.fsdecode(started.stderr or b"").strip().rpartition("\n")[2]
            raise NoPrivilege(f"no daemon is running, and sudo would not start the agent ({said})")
        if not started.stdout:
            raise AgentUnreachable("the agent died while starting", "GITWITNESS_DEBUG=1 shows why.")
        status = json.loads(started.stdout)
        if "error" in status:
            raise error_from_json(status)
        self._pid: int = status["pid"]
        self._started = self._start_time()

    def _start_time(self) -> bytes | None:
        """None once it has exited. A pidfd would do, but some builds of Python lack them."""
        try:
            with open(f"/proc/{self._pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
        except OSError:
            return None
        return None if fields[0] in b"ZX" else fields[19]

    def _is_running(self) -> bool:
        return self._started is not None and self._start_time() == self._started

    def wait(self) -> None:
        """For it to exit by itself, which it does when its run ends."""
        deadline = time.monotonic() + EXIT_SECONDS
        while self._is_running() and time.monotonic() < deadline:
            time.sleep(0.002)
        self.kill()

    def kill(self) -> None:
        # An agent started through sudo cannot be signalled, and exits when this process does.
        with contextlib.suppress(PermissionError, ProcessLookupError):
            if self._is_running():
                os.kill(self._pid, signal.SIGKILL)
