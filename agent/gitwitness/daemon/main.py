"""The daemon's life: start, reload and stop."""

import contextlib
import gc
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from http.server import ThreadingHTTPServer

from gitwitness.daemon.checkouts import Checkouts, is_granted
from gitwitness.daemon.config import DaemonConfig
from gitwitness.daemon.conversation import Service
from gitwitness.daemon.metrics import Metrics, Reading, serve_metrics
from gitwitness.daemon.outlets import Forwarding, Output
from gitwitness.daemon.server import Server, listen
from gitwitness.engine.engine import Engine
from gitwitness.engine.processes import ProcessFeed
from gitwitness.journal.forwarder import backlog
from gitwitness.journal.sqlite import Journal
from gitwitness.judge.docket import SECOND
from gitwitness.kernel.access import Identity
from gitwitness.kernel.libc import release_free_memory, use_one_heap
from gitwitness.model.errors import GitwitnessError, JournalError, UsageError
from gitwitness.model.findings import Gap
from gitwitness.model.protocol import DAEMON_STATE_DIR, kernel_time, socket_address, socket_path
from gitwitness.model.query import Query

SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)
UPKEEP_SECONDS = 60
STALLED = 10 * SECOND
RESTART = Gap(reason="restart", detail="the daemon stopped during the run")


class Daemon:
    def __init__(self, load_config: Callable[[], DaemonConfig]) -> None:
        self._load_config = load_config
        self._config = load_config()
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # before any thread starts, so that all inherit it
        sys.setswitchinterval(0.0005)
        use_one_heap()
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self._socket_path = socket_path() if socket_path().startswith("@") else os.path.abspath(socket_path())
        directory = os.path.abspath(os.environ.get("GITWITNESS_STATE_DIR") or DAEMON_STATE_DIR)
        os.chdir("/")  # the cwd would keep its mount busy
        feed = ProcessFeed()
        self._listener = listen(self._socket_path)
        self._journal = Journal(directory)
        self._engine = Engine("daemon", feed, self._journal)
        self._output = Output()
        self._checkouts = Checkouts(self._engine, self._output.log)
        self._forwarding: Forwarding | None = None
        self._metrics = Metrics(self._reading)
        self._metrics_server: ThreadingHTTPServer | None = None
        self._service = Service(self._engine, self._may_watch, self._may_read_all)
        self._service.on_open, self._service.on_barrier = self._checkouts.on_client_run, self._metrics.barrier.observe

    def serve(self) -> None:
        self._end_unfinished_runs()
        self._metrics.remember(self._journal.findings(Query(limit=500)), self._journal.runs(Query(limit=500)))
        self._apply(self._config)
        self._checkouts.start(self._config)
        self._engine.start()
        Server(self._service, self._listener).start()
        self._serve_metrics(self._config)
        gc.freeze()
        self._output.log(f"ready at {self._socket_path}")
        _notify_systemd("READY=1")
        while True:
            self._upkeep()
            received = signal.sigtimedwait(SIGNALS, UPKEEP_SECONDS)
            if received and received.si_signo == signal.SIGHUP:
                self._reload()
            elif received:
                return self._stop()

    def _apply(self, config: DaemonConfig) -> None:
        self._config, self._engine.host_policy = config, config.policy
        self._service.runs.limit = config.runs_per_user
        if self._forwarding and self._forwarding.url != config.forward:
            self._forwarding.close()
            self._forwarding = None
        if config.forward and not self._forwarding:
            self._forwarding = Forwarding(self._journal.directory, config.forward, self._output)
        self._engine.recorder.listeners = [self._metrics, self._output, *filter(None, [self._forwarding])]

    def _serve_metrics(self, config: DaemonConfig) -> None:
        """The new address is taken before the old is given up."""
        previous, address = self._metrics_server, config.metrics_address()
        try:
            self._metrics_server = serve_metrics(address, self._metrics.registry) if address else None
        except OSError as error:
            raise UsageError(f"cannot serve metrics on {config.listen}: {error}", "Pass another --listen.") from None
        if previous:
            previous.socket.shutdown(socket.SHUT_RDWR)  # wakes its loop
            previous.shutdown()
            previous.server_close()

    def _reload(self) -> None:
        try:
            config = self._load_config()
            if config.metrics_address() != self._config.metrics_address():
                self._serve_metrics(config)
            self._apply(config)
            self._checkouts.configure(config)
        except GitwitnessError as error:
            self._output.log(f"the config was not reloaded: {error}")
        else:
            self._output.log("the config was reloaded")

    def _upkeep(self) -> None:
        try:
            self._journal.prune(self._config.retention_days, self._config.retention_megabytes)
        except JournalError as error:
            self._output.log(str(error))
        release_free_memory()

    def _stop(self) -> None:
        _notify_systemd("STOPPING=1")
        with contextlib.suppress(OSError):
            os.unlink(self._socket_path)
        self._checkouts.close()
        for watch in list(self._engine.watches):
            watch.sync(lambda actor: True)
            watch.lock.acquire()  # for good: nothing may be found, and not recorded, after this
        self._engine.recorder.flush()
        with contextlib.suppress(JournalError):
            self._end_unfinished_runs()
        if self._forwarding:
            self._forwarding.close()
        self._output.close()

    def _end_unfinished_runs(self) -> None:
        for run in self._journal.unfinished_runs("daemon"):
            self._journal.end_abandoned(run, RESTART)

    def _may_watch(self, identity: Identity, common_dir: os.stat_result) -> bool:
        return identity.uid in (0, common_dir.st_uid) or is_granted(self._config, identity.uid, common_dir)

    def _may_read_all(self, identity: Identity) -> bool:
        return identity.uid == 0 or self._config.readers_gid in (identity.gid, *identity.groups)

    def _reading(self) -> Reading:
        engine, checkouts, now = self._engine, self._checkouts, kernel_time()
        is_stuck = any(now - (watch.busy_since or now) > STALLED for watch in list(engine.watches))
        up = {"probes": now - engine.last_tick < STALLED, "fanotify": not checkouts.failures and not is_stuck}
        up["journal"], waiting = engine.recorder.error is None, 0
        if self._forwarding:
            up["store"] = self._forwarding.healthy
            with contextlib.suppress(JournalError):
                waiting = backlog(self._journal)
        return Reading(
            events={"probes": engine.feed.records, "fanotify": engine.file_events()},
            losses={"probes": engine.feed.lost, "fanotify": engine.overflows},
            up=up,
            watched=len(checkouts.watched),
            unwatched=len(checkouts.failures),
            runs=len(engine.runs),
            backlog=waiting,
        )


def _notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(state.encode(), socket_address(address))
