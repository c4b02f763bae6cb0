"""Prometheus metrics. Every label is bounded. docs/metrics.md is made from this: see `reference`."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from http.server import ThreadingHTTPServer
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, MetricsHandler, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from gitwitness import __version__
from gitwitness.engine.recorder import Listener
from gitwitness.git.command_line import SUBCOMMANDS, parse_command
from gitwitness.model.findings import VIOLATION, Finding, RunSummary, culprit, subject
from gitwitness.model.protocol import PROTOCOL_VERSION
from gitwitness.model.text import printable

MAX_PROJECTS, MAX_RECENT, MAX_LABEL_LENGTH = 100, 20, 200
SCRAPE_SECONDS = 5
BARRIER_BUCKETS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.1, 1, 10)


class Reading(NamedTuple):
    """The daemon's state at a scrape. Mappings are by source."""

    events: Mapping[str, int] = {}
    losses: Mapping[str, int] = {}
    up: Mapping[str, bool] = {}
    watched: int = 0
    unwatched: int = 0
    runs: int = 0
    backlog: int = 0


class _Recent:
    """The newest few label sets, each with a time."""

    def __init__(self, gauge: Gauge) -> None:
        self._gauge = gauge
        self._times: dict[tuple[str, ...], float] = {}
        self._lock = threading.Lock()

    def note(self, time: str, *labels: str) -> None:
        with self._lock:
            self._times[labels] = max(self._times.get(labels, 0), datetime.fromisoformat(time).timestamp())
            self._gauge.labels(*labels).set(self._times[labels])
            if len(self._times) > MAX_RECENT:
                oldest = min(self._times, key=self._times.__getitem__)
                del self._times[oldest]
                self._gauge.remove(*oldest)


class Metrics(Listener, Collector):
    def __init__(self, read: Callable[[], Reading]) -> None:
        self.registry = registry = CollectorRegistry()
        self._read = read
        self._projects: set[str] = set()
        self.labels: dict[str, tuple[str, ...]] = {}  # by metric, for the reference page

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(self._named(name, labels), meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(self._named(name, labels), meaning, labels, registry=registry)

        self._violations = counter(
            "violations", "Violations, counted once for each kind of change in them.", "repo", "kind"
        )
        self._last_violation = _Recent(
            gauge(
                "last_violation_timestamp_seconds",
                f"When this test last changed this repository. Only the newest {MAX_RECENT} pairs.",
                *("repo", "test"),
            )
        )
        self._runs = counter("runs", "Runs that have ended.", "verdict")
        self._gaps = counter("gaps", "Runs that could not see everything, once for each reason.", "reason")
        self._last_gap = _Recent(
            gauge(
                "last_gap_timestamp_seconds",
                f"When a run here last ended with this gap. Only the newest {MAX_RECENT} pairs.",
                *("repo", "reason"),
            )
        )
        self._git_execs = counter("git_execs", "git commands started in runs. Unknown ones are `other`.", "subcommand")
        self.barrier = Histogram(
            self._named("barrier_seconds", ()),
            "How long a test runner waited for a verdict.",
            buckets=BARRIER_BUCKETS,
            registry=registry,
        )
        gauge("build_info", "Always 1.", "version", "protocol").labels(__version__, PROTOCOL_VERSION).set(1)
        for verdict in ("clean", "incomplete", "violated"):
            self._runs.labels(verdict)
        registry.register(self)
        ProcessCollector(namespace="gitwitness", registry=registry)

    def _named(self, name: str, labels: tuple[str, ...]) -> str:
        self.labels[f"gitwitness_{name}"] = labels
        return f"gitwitness_{name}"

    def collect(self) -> Iterator[Metric]:
        now = self._read()
        for kind, name, meaning, values in (
            (CounterMetricFamily, "events", "Events read from the kernel.", now.events),
            (CounterMetricFamily, "losses", "Records that the probes dropped, and overflows of fanotify.", now.losses),
            (GaugeMetricFamily, "source_up", "1 if the probes, fanotify, the journal or the store works.", now.up),
        ):
            family = kind(self._named(name, ("source",)), meaning, labels=["source"])
            for source, value in values.items():
                family.add_metric([source], value)
            yield family
        for name, meaning, value in (
            ("watched_repositories", "Repositories that match a pattern and are watched.", now.watched),
            ("unwatched_repositories", "Repositories that match a pattern but could not be watched.", now.unwatched),
            ("active_runs", "Runs in progress.", now.runs),
            ("forward_backlog", "Runs and findings that wait to be sent to the store.", now.backlog),
        ):
            yield GaugeMetricFamily(self._named(name, ()), meaning, value)

    def _project(self, name: str) -> str:
        name = printable(name)[:MAX_LABEL_LENGTH]
        if len(self._projects) < MAX_PROJECTS:
            self._projects.add(name)
        return name if name in self._projects else "other"

    def remember(self, findings: Iterable[Finding], runs: Iterable[RunSummary] = ()) -> None:
        """Set the timestamps alone. After a restart this comes from the journal, so that alerts carry on."""
        for finding in findings:
            if finding["status"] == VIOLATION:
                test = finding["test"] or (
                    f"{subject(finding)} (unconfirmed)" if subject(finding) else culprit(finding)
                )
                labels = (printable(text)[:MAX_LABEL_LENGTH] for text in (finding["project"], test.rstrip(",")))
                self._last_violation.note(finding["time"], *labels)
        for run in runs:
            for gap in run["gaps"] if run["ended"] else ():
                self._last_gap.note(run["ended"] or "", printable(run["project"])[:MAX_LABEL_LENGTH], gap["reason"])

    def on_finding(self, finding: Finding) -> None:
        self.remember([finding])
        for kind in {change["kind"] for change in finding["changes"]} if finding["status"] == VIOLATION else ():
            self._violations.labels(self._project(finding["project"]), kind).inc()

    def on_run(self, run: RunSummary) -> None:
        self.remember([], [run])
        self._runs.labels(run["verdict"]).inc()
        for reason in {gap["reason"] for gap in run["gaps"]}:
            self._gaps.labels(reason).inc()

    def on_git(self, argv: Sequence[str]) -> None:
        subcommand = argv[1] if argv[1:] and argv[1] in SUBCOMMANDS else parse_command(argv).subcommand
        self._git_execs.labels(subcommand if subcommand in SUBCOMMANDS else "other").inc()


def serve_metrics(address: tuple[str, int], registry: CollectorRegistry) -> ThreadingHTTPServer:
    """prometheus-client's own starter, in Debian's version, gives no way to stop."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            pass  # a scraper hung up

    handler = MetricsHandler.factory(registry)
    handler.timeout = SCRAPE_SECONDS  # type: ignore[attr-defined]
    server = Server(address, handler)
    threading.Thread(target=server.serve_forever, args=(SCRAPE_SECONDS,), name="metrics", daemon=True).start()
    return server


def reference() -> str:
    metrics = Metrics(Reading)
    rows = [
        f"| `{family.name}{'_total' if family.type == 'counter' else ''}` | {family.type} "
        f"| {', '.join(f'`{label}`' for label in metrics.labels[family.name])} | {family.documentation} |"
        for family in metrics.registry.collect()
        if family.name in metrics.labels
    ]
    return "\n".join(
        [
            "# Metrics\n",
            "<!-- Made by `python -m gitwitness.daemon.metrics > docs/metrics.md`. -->\n",
            "The daemon serves these at `http://127.0.0.1:9757/metrics`, beside the usual `gitwitness_process_*` ones.",
            "`repo` is a project's name: the end of its origin's URL, or else its directory's name.",
            f"In counters, projects after the first {MAX_PROJECTS} are `other`.",
            f"Labels are cut at {MAX_LABEL_LENGTH} characters. Allowed findings and outsiders count in none of them.\n",
            "| Metric | Type | Labels | Meaning |",
            "|---|---|---|---|",
            *sorted(rows),
            "\nAlert on the timestamps, not on `increase()` of a counter: that misses a new repository's first",
            "violation, and one made before the first scrape. The [shipped alerts](runbook.md) do so.",
        ]
    )


if __name__ == "__main__":
    print(reference())
