"""The agent that one run starts for itself when there is no daemon. It ends when that run does."""

import contextlib
import json
import os
import select
import sys
from typing import Any

from gitwitness.daemon.conversation import Service
from gitwitness.daemon.server import Server, listen
from gitwitness.engine.engine import Engine
from gitwitness.engine.processes import ProcessFeed
from gitwitness.journal.sqlite import Journal
from gitwitness.kernel.access import Identity, become
from gitwitness.model.errors import GitwitnessError, error_to_json

OWNER_POLL_SECONDS = 0.25


def main(arguments: str) -> None:
    """Prints one line, the agent's pid or an error, and leaves the agent running on its own.

    sudo then has no part in the run: it neither holds the terminal nor relays Ctrl-C.
    """
    reader, writer = os.pipe()
    if os.fork():
        os.close(writer)
        os.write(1, os.read(reader, select.PIPE_BUF))
        os._exit(0)
    os.setsid()
    os.chdir("/")
    try:
        _serve(json.loads(arguments), writer)
    except GitwitnessError as error:
        os.write(writer, json.dumps(error_to_json(error)).encode())
    os._exit(0)


def _serve(settings: dict[str, Any], status: int) -> None:
    feed = ProcessFeed()
    user = Identity(settings["uid"], settings["gid"], tuple(settings["groups"]))
    become(user)
    owner = feed.find(settings["pid"])
    journal = Journal(settings["state_dir"])
    engine = Engine("embedded", feed, journal)
    finished = os.eventfd(0)
    service = Service(engine, lambda identity, _: identity.uid == user.uid and not service.sessions)
    Server(service, listen(settings["address"]), lambda: os.eventfd_write(finished, 1)).start()
    engine.start()

    # Whoever reads the run's output waits for every holder of these to let go.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1) if os.environ.get("GITWITNESS_DEBUG") else (0, 1, 2):
        os.dup2(nowhere, fd)
    sys.setswitchinterval(0.0005)
    os.write(status, json.dumps({"pid": os.getpid()}).encode())
    with contextlib.suppress(GitwitnessError):
        journal.prune()
    while not select.select([finished], [], [], OWNER_POLL_SECONDS)[0]:
        # A run ends when its owner's socket closes. This is for an owner that died before opening one.
        if not engine.runs and (owner is None or owner.ended is not None):
            select.select([finished], [], [], OWNER_POLL_SECONDS)
            return
