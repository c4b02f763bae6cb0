"""Under --provoke, asks `gitwitness run` to mend the decoy before the next test starts."""

import contextlib
import os
import socket

from gitwitness.model.protocol import DECOY_VARIABLE, socket_address

_ADDRESS = os.environ.get(DECOY_VARIABLE)  # read before a test can clear the environment
RESTORE_SECONDS = 10


def restore_decoy() -> None:
    if _ADDRESS:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(RESTORE_SECONDS)
            connection.connect(socket_address(_ADDRESS))
            connection.recv(1)
