"""A connection to an agent."""

import contextlib
import socket
from collections.abc import Sequence
from typing import Any

from gitwitness.model.errors import AgentUnreachable, error_from_json
from gitwitness.model.protocol import PROTOCOL_VERSION, Channel, Message, socket_address

ANSWER_SECONDS = 10


class AgentSilent(AgentUnreachable):
    pass


class Client:
    def __init__(self, address: str) -> None:
        self.address = address
        self.channel = Channel(socket.socket(socket.AF_UNIX))
        try:
            self.channel.socket.settimeout(ANSWER_SECONDS)
            self.channel.socket.connect(socket_address(address))
        except OSError as error:
            self.close()
            raise AgentUnreachable(f"no agent answers at {address}: {error.strerror or error}") from None

    def ask(
        self, op: str, descriptors: Sequence[int] = (), seconds: float | None = ANSWER_SECONDS, **fields: Any
    ) -> Message:
        try:
            if seconds != self.channel.socket.gettimeout():
                self.channel.socket.settimeout(seconds)
            with contextlib.suppress(BrokenPipeError):  # it may have said why before it hung up
                self.channel.send({"op": op, "version": PROTOCOL_VERSION, **fields}, descriptors)
            reply = self.channel.receive()
        except TimeoutError:
            raise AgentSilent(f"the agent did not answer within {seconds} s", "Check that it is running.") from None
        except OSError:
            reply = None
        if reply is None:
            raise AgentUnreachable("the agent has gone", "Check its log, and run again.")
        if "error" in reply:
            raise error_from_json(reply)
        return reply

    def close(self) -> None:
        self.channel.close()
