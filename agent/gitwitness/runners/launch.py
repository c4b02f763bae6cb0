"""Starts the embedded agent. Only it is elevated: the command keeps its user and environment."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys

import gitwitness
from gitwitness.model.errors import AgentUnreachable, NoPrivilege, UnsupportedKernel
from gitwitness.model.protocol import error_from_json, state_dir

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
        command = [sys.executable, "-I", "-S", "-B", "-c", _BOOTSTRAP, settings, *_import_path()]
        if os.geteuid() != 0:
            asking = ["-p", "gitwitness needs root to trace. Password for %p: "] if _has_terminal() else ["-n"]
            command = ["sudo", *asking, "--", *command]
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
        self._process = os.pidfd_open(status["pid"])

    def wait(self) -> None:
        """For it to exit by itself, which it does when its run ends."""
        waiting = select.poll()
        waiting.register(self._process, select.POLLIN)
        if not waiting.poll(EXIT_SECONDS * 1000):
            self.kill()
        os.close(self._process)

    def kill(self) -> None:
        # An agent started through sudo cannot be signalled, and exits when this process does.
        with contextlib.suppress(PermissionError, ProcessLookupError):
            signal.pidfd_send_signal(self._process, signal.SIGKILL)
