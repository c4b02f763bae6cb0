"""The agent's socket. Each client has a thread, so none can keep another waiting."""

import contextlib
import os
import socket
import stat
import struct
import threading
import time
import traceback
from collections.abc import Callable

from gitwitness.daemon.conversation import Conversation, Service
from gitwitness.daemon.peers import Peer, Quota, Rate, peer_of
from gitwitness.model.errors import GitwitnessError, Refused, UsageError, error_to_json
from gitwitness.model.protocol import REQUEST_LIMIT, Channel, socket_address

PATIENCE_SECONDS = 10  # for a client's first message, and for it to read a reply
MAX_CONNECTIONS = 512


def listen(address: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        if not address.startswith("@"):
            _clear_stale(address)
        listener.bind(socket_address(address))
        if not address.startswith("@"):
            os.chmod(address, 0o666)
    except OSError as error:
        raise UsageError(f"cannot listen on {address}: {error}", "Set GITWITNESS_SOCKET to a short path.") from None
    listener.listen(1024)
    return listener


def _clear_stale(path: str) -> None:
    os.makedirs(os.path.dirname(os.path.abspath(path)), 0o755, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(path) == 0:
            raise Refused(f"a daemon is already listening on {path}", "Stop it first, or set GITWITNESS_SOCKET.")
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            os.unlink(path)


class Server:
    def __init__(self, service: Service, listener: socket.socket, on_run_end: Callable[[], None] | None = None) -> None:
        self._service, self._listener, self._on_run_end = service, listener, on_run_end
        self._connections = Quota("connections", MAX_CONNECTIONS)
        self._connecting = Rate("connections", 500, 2000)
        self._requests = Rate("requests", 20_000, 20_000)

    def start(self) -> None:
        threading.Thread(target=self._accept_forever, name="socket", daemon=True).start()

    def _accept_forever(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(connection,), name="client", daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, for now
                time.sleep(0.1)

    def _serve(self, connection: socket.socket) -> None:
        channel = Channel(connection, REQUEST_LIMIT)
        conversation = None
        with contextlib.closing(channel), contextlib.suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", PATIENCE_SECONDS, 0))
            try:
                peer = peer_of(connection)
                self._connecting.spend(peer.identity.uid)
                with self._connections.held_by(peer.identity.uid):
                    conversation = Conversation(self._service, peer, channel)
                    with contextlib.closing(conversation):
                        self._converse(channel, peer, conversation)
            except GitwitnessError as error:
                channel.send(error_to_json(error))
            except OSError:
                raise
            except Exception as error:
                traceback.print_exc()
                channel.send(error_to_json(GitwitnessError(f"the agent failed: {error!r}", "Please report this.")))
        if conversation and conversation.opened_run and self._on_run_end:
            self._on_run_end()

    def _converse(self, channel: Channel, peer: Peer, conversation: Conversation) -> None:
        """Any refusal ends the connection."""
        channel.socket.settimeout(PATIENCE_SECONDS)
        while (request := channel.receive()) is not None:
            channel.socket.settimeout(None)
            self._requests.spend(peer.identity.uid)
            conversation.answer(request)
            channel.drop_descriptors()
