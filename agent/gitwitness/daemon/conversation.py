"""One client's requests. Nothing in them is trusted. docs/protocol.md describes each."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gitwitness import __version__
from gitwitness.daemon.peers import Peer, Quota, Rate
from gitwitness.engine.engine import Engine
from gitwitness.engine.link import Link
from gitwitness.engine.processes import with_git_command
from gitwitness.engine.session import Opening, Session
from gitwitness.engine.view import RootedFiles
from gitwitness.git.discovery import Repository
from gitwitness.git.files import is_within
from gitwitness.journal.sqlite import Journal
from gitwitness.journal.store import QUESTIONS
from gitwitness.judge.runs import MAIN_THREAD, Run
from gitwitness.judge.tree import Task
from gitwitness.kernel.access import Identity, acting_as
from gitwitness.model.errors import CannotWatch, Refused
from gitwitness.model.events import Image
from gitwitness.model.findings import KINDS, Change
from gitwitness.model.policy_file import policy_from_json, policy_to_json
from gitwitness.model.protocol import MAX_NAME_LENGTH, PROTOCOL_VERSION, Channel, Message, kernel_time
from gitwitness.model.query import MAX_LIMIT, Query

QUERY_SECONDS = 20
MAX_MAPPED = 100


@dataclass
class Service:
    """What the conversations share. The daemon and the embedded agent differ in the callables."""

    engine: Engine
    may_watch: Callable[[Identity, os.stat_result], bool]
    may_read_all: Callable[[Identity], bool] = lambda identity: identity.uid == 0
    on_open: Callable[[Run], None] = lambda run: None
    on_barrier: Callable[[float], None] = lambda seconds: None
    sessions: dict[Run, Session] = field(default_factory=dict)
    runs: Quota = field(default_factory=lambda: Quota("runs", 64))
    queries: Quota = field(default_factory=lambda: Quota("queries", 8))
    heavy_requests: Rate = field(default_factory=lambda: Rate("runs and queries", 100, 500))


def _field(request: Message, name: str, kind: type, optional: bool = False) -> Any:
    value = request.get(name)
    if value is None and optional:
        return None
    if type(value) is not kind or (isinstance(value, str) and (len(value) > MAX_NAME_LENGTH or "\0" in value)):
        raise Refused(f"the request's {name} must be a {kind.__name__}, within the protocol's limits")
    return value


def _strings(request: Message, name: str) -> list[str]:
    return [str(item)[:MAX_NAME_LENGTH] for item in _field(request, name, list)[:1000]]


def _variables(request: Message) -> dict[str, str]:
    variables = _field(request, "environment", dict)
    return {name: _field(variables, name, str) for name in list(variables)[:100]}


class Conversation:
    def __init__(self, service: Service, peer: Peer, channel: Channel) -> None:
        self._service, self._engine, self._peer, self._channel = service, service.engine, peer, channel
        self._held = contextlib.ExitStack()
        self._owned: Session | None = None
        self._joined: tuple[Session, Link] | None = None
        self._survivors: list[Task] = []
        self.opened_run = False
        # Found now, before the pid can pass to another.
        self._engine.catch_up([peer.pid] if peer.pid else [])
        self._task = self._engine.tree.tasks.get(peer.pid) if peer.pid else None

    def answer(self, request: Message) -> None:
        operation = _field(request, "op", str)
        if operation in ("hello", "open", "join", "query"):
            _check_version(request)
        handler = getattr(self, f"_on_{operation}", None)
        if handler is None:
            raise Refused(f"there is no request named {operation[:40]!r}")
        try:
            reply = handler(request)
        except (TypeError, ValueError, OverflowError) as error:
            raise Refused(f"the request is malformed: {error}") from None
        except OSError as error:
            raise CannotWatch(f"the agent failed: {error}", "Check its limit on open files.") from None
        if reply is not None:
            self._channel.send(reply)

    def close(self) -> None:
        with self._held:
            if self._joined:
                self._joined[0].leave(self._joined[1])
            if self._owned:
                self._owned.add_gap("client lost", "the process that opened the run went away without closing it")
                self._end_run(None)

    def _process(self) -> Task:
        task, uid = self._task, self._peer.identity.uid
        # Only root can have changed its uid since its last exec.
        if task is None or task.ended is not None or (uid != 0 and task.uid not in (0, uid)):
            raise Refused("the agent cannot see the process that connected", "Run it in the host's pid namespace.")
        return task

    def _on_hello(self, request: Message) -> Message:
        return {"version": PROTOCOL_VERSION, "agent": __version__, "state_dir": self._engine.recorder.journal.directory}

    def _on_open(self, request: Message) -> Message:
        identity, root = self._peer.identity, self._process()
        if self.opened_run or len(self._channel.descriptors) != 2:
            raise Refused("a connection opens one run, and passes descriptors for / and for the common dir")
        self._service.heavy_requests.spend(identity.uid)
        self._held.enter_context(self._service.runs.held_by(identity.uid))
        repository = Repository(*(_field(request, name, str) for name in Repository._fields))
        opening = Opening(
            repository,
            _variables(request),
            policy_from_json(_field(request, "policy", dict)),
            _strings(request, "command"),
            spares_root=bool(request.get("spares_root")),
            blocked=bool(request.get("blocked")),
            decoy=bool(request.get("decoy")),
            resumes=_field(request, "resumes", str, optional=True),
        )
        files = RootedFiles(self._channel.descriptors.pop(0))
        try:
            self._check_claim(repository, files, os.fstat(self._channel.descriptors[0]))
            self._owned = Session(self._engine, root, identity, files, opening)
        except BaseException:
            files.close()
            raise
        self.opened_run = True
        run = self._owned.run
        self._service.sessions[run] = self._owned
        self._service.on_open(run)
        return {"summary": run.facts.summary(), "policy": policy_to_json(run.policy)}

    def _check_claim(self, repository: Repository, files: RootedFiles, passed: os.stat_result) -> None:
        is_plain = all(path == os.path.normpath(path) and path.startswith("/") for path in repository)
        if not is_plain or not is_within(repository.git_dir, repository.common_dir):
            raise Refused("a repository's paths must be absolute, and its git dir must lie in its common dir")
        with acting_as(self._peer.identity):
            is_same = os.path.samestat(files.lstat(repository.common_dir), passed)
        if not is_same or not self._service.may_watch(self._peer.identity, passed):
            remedy = "Run as its owner, or add a [[grant]] to the daemon's config."
            raise Refused(f"{repository.common_dir} is not yours to watch", remedy)

    def _session(self) -> Session:
        if self._owned is None:
            raise Refused("only the connection that opened a run may ask this")
        return self._owned

    def _on_news(self, request: Message) -> Message:
        return {"findings": self._session().news()}

    def _on_wait(self, request: Message) -> Message:
        self._survivors = self._session().await_stragglers()
        self._session().watch.sync(lambda actor: True)
        return self._on_news(request)

    def _on_identify(self, request: Message) -> Message:
        candidates = _strings(request, "candidates")
        certain = bool(request.get("certain")) and len(candidates) == 1
        self._session().identify_tests(_field(request, "finding", str), candidates, certain)
        return {}

    def _on_close(self, request: Message) -> Message:
        return self._end_run(_field(request, "exit_status", int, optional=True))

    def _end_run(self, exit_status: int | None) -> Message:
        session, self._owned = self._session(), None
        del self._service.sessions[session.run]
        return {"report": session.close(exit_status, self._survivors)}

    def _on_join(self, request: Message) -> Message | None:
        process = self._process()
        session = next(filter(None, map(self._service.sessions.get, reversed(process.runs))), None)
        if session is None or self._joined:
            raise Refused("this process is in no run, or has joined it already")
        opening = session.opening
        reply = {
            **opening.repository._asdict(),
            "environment": opening.environment,
            "policy": policy_to_json(session.run.policy),
            "blocked": opening.blocked,
            "nested": session.is_nested(process),
        }
        link = session.join(process, _field(request, "source", str))
        self._joined = session, link
        if not request.get("marks"):
            return reply
        buffer = link.open_buffer()
        try:
            self._engine.listen_to(link)
            self._channel.send(reply, [buffer, *(beacon.fileno() for beacon in link.beacons)])
        finally:
            os.close(buffer)
        return None

    def _link(self) -> tuple[Session, Link]:
        if self._joined is None:
            raise Refused("join a run first")
        return self._joined

    def _on_sync(self, request: Message) -> Message:
        session, link = self._link()
        started = time.perf_counter()
        mapped = dict(itertools.islice((_field(request, "mapped", dict, optional=True) or {}).items(), MAX_MAPPED))
        findings = session.barrier(link, bool(request.get("test_ended")), mapped)
        if request.get("rewind"):
            with self._engine.lock:
                link.rewind()
        self._service.on_barrier(time.perf_counter() - started)
        return {"findings": findings}

    def _on_scope(self, request: Message) -> Message:
        session, link = self._link()
        with session.watch.lock:
            reply = self._on_sync({"test_ended": request.get("test") != link.adapter.running()})
            with self._engine.lock:
                link.mark(kernel_time(), MAIN_THREAD, *map(request.get, ("test", "phase", "fixture", "during")))
        return reply

    def _on_attempt(self, request: Message) -> Message:
        session, link = self._link()
        if request.get("kind") not in KINDS:
            raise Refused("that is no kind of change")
        path, name, cwd, site = (_field(request, key, str, True) for key in ("path", "name", "cwd", "call_site"))
        argv = _strings(request, "argv")
        git = with_git_command(Image("git", argv, cwd, _variables(request))) if argv else None
        change = Change(kind=request["kind"], path=path, name=name)
        session.note_attempt(link, _field(request, "thread", int), change, git, site)
        return self._on_sync({})

    def _on_query(self, request: Message) -> Message:
        identity, question = self._peer.identity, _field(request, "question", str)
        if question not in QUESTIONS:
            raise Refused(f"there is no question named {question[:40]!r}")
        fields = _field(request, "query", dict)
        texts = {name: _field(fields, name, str, True) for name in Query._fields if name not in ("limit", "uid")}
        limit = max(1, min(_field(fields, "limit", int), MAX_LIMIT))
        query = Query(**texts, limit=limit, uid=None if self._service.may_read_all(identity) else identity.uid)
        self._service.heavy_requests.spend(identity.uid)
        self._engine.flush()
        directory = self._engine.recorder.journal.directory
        with self._service.queries.held_by(identity.uid), contextlib.closing(Journal(directory, False)) as journal:
            journal.give_up_after(QUERY_SECONDS)
            return {"answer": getattr(journal, question)(query)}


def _check_version(request: Message) -> None:
    version = _field(request, "version", int)
    if version != PROTOCOL_VERSION:
        older = "the gitwitness daemon on this host" if version > PROTOCOL_VERSION else "gitwitness where the tests run"
        raise Refused(
            f"the client speaks protocol {version}, and the agent ({__version__}) speaks {PROTOCOL_VERSION}",
            f"Upgrade {older}.",
        )
