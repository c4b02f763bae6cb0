"""Starts the user's command as if we were not there: same terminal, descriptors and signals."""

import errno
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from types import FrameType

from gitwitness.model.errors import CannotStart, GitwitnessError

FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def cannot_start(program: str, error: OSError) -> CannotStart:
    failure = CannotStart(f"cannot run {program}: {error.strerror}", "Check its name, its permissions and the PATH.")
    failure.exit_status = 127 if error.errno == errno.ENOENT else 126  # as a shell's
    return failure


def _terminal_signals_us() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


class Command:
    def __init__(
        self, argv: Sequence[str], environment: Mapping[str, str], cwd: str | None, confine: Callable[[], None] | None
    ) -> None:
        """`confine` runs in the child, before the command."""
        self._child: subprocess.Popen[bytes] | None = None
        self._missed: list[int] = []
        # These stay until we exit, so that a second Ctrl-C does not cost the report.
        for number in FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._forward)
        reader, writer = os.pipe()

        def prepare() -> None:
            try:
                assert confine
                confine()
            except OSError as error:
                os.write(writer, os.fsencode(str(error)))
                raise

        try:
            # An open descriptor would reach the git dir past the read-only view.
            self._child = subprocess.Popen(
                argv, env=environment, cwd=cwd, close_fds=bool(confine), preexec_fn=prepare if confine else None
            )
        except OSError as error:
            raise cannot_start(argv[0], error) from None
        except subprocess.SubprocessError:
            os.write(writer, b" ")
            raise GitwitnessError(
                f"the git dir could not be made read-only: {os.fsdecode(os.read(reader, 4096)).strip()}",
                "--block needs root, or user namespaces (see `gitwitness doctor`).",
            ) from None
        finally:
            os.close(reader)
            os.close(writer)
        for missed in self._missed:
            self._child.send_signal(missed)

    def _forward(self, number: int, _: FrameType | None) -> None:
        if self._child is None:
            self._missed.append(number)
        # The terminal sends these two to the command as well, and a second would cut its clean-up short.
        elif number not in (signal.SIGINT, signal.SIGQUIT) or not _terminal_signals_us():
            self._child.send_signal(number)

    def wait(self) -> int:
        assert self._child
        status = self._child.wait()
        return 128 - status if status < 0 else status
