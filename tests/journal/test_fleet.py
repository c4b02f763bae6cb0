import contextlib
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitwitness.journal.forwarder import Forwarder, backlog
from gitwitness.journal.postgres import PostgresStore
from gitwitness.journal.sqlite import Journal
from gitwitness.journal.store import QUESTIONS
from gitwitness.model.errors import JournalError
from gitwitness.model.query import Query
from support import samples
from support.daemon import Daemon
from support.servers import PASSWORD, Postgres
from support.tools import wait_until


@pytest.fixture
def postgres(scratch):
    server = Postgres(scratch / "postgres")
    yield server
    server.stop()


@pytest.fixture
def fleet(postgres, plain_world):
    """With a role that may only insert, and one that may only read."""
    for role in ("host", "reader"):
        postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    plain_world.gitwitness("store", postgres.url(), "--writer", "host", "--reader", "reader").refused(0)
    return postgres


def test_twenty_journals_with_the_server_killed_in_mid_stream(fleet, scratch):
    hosts, expected = [str(scratch / f"host-{number}") for number in range(20)], set()
    for directory in hosts:
        with contextlib.closing(Journal(directory)) as journal:
            for _ in range(50):
                run = samples.facts(host=directory)
                findings = [samples.finding(run, f"t.py::test_{number}") for number in range(23)]
                samples.record(journal, run, findings, ["t.py::test_0", "t.py::test_ok"])
                expected |= {finding["id"] for finding in findings}
    interrupted = threading.Event()

    def forward(directory):
        with contextlib.closing(Forwarder(directory, fleet.url("host"))) as forwarder:
            for _ in range(600):
                try:
                    return forwarder.flush()
                except JournalError:
                    interrupted.set()
                    time.sleep(0.2)
            raise TimeoutError

    with ThreadPoolExecutor(20) as pool:
        sending = [pool.submit(forward, directory) for directory in hosts]
        arrived = wait_until(lambda: fleet.sql("SELECT COUNT(*) FROM gitwitness.findings")[0][0], 100)
        fleet.kill()
        assert interrupted.wait(30)
        assert arrived < len(expected)
        fleet.start()
        for each in sending:
            each.result()
    with contextlib.closing(Journal(hosts[0])) as journal:  # as if it had died before noting what it sent
        assert backlog(journal) == 0
        journal.rows("UPDATE findings SET outbox = 1")
        journal.rows("UPDATE runs SET outbox = 1")
    forward(hosts[0])
    assert sorted(key for (key,) in fleet.sql("SELECT id FROM gitwitness.findings")) == sorted(expected)
    counts = [fleet.sql(f"SELECT COUNT(*) FROM gitwitness.{table}")[0][0] for table in ("runs", "tests", "names")]
    assert counts == [1000, 2000, 2 * len(expected)]


def test_many_hosts_migrate_at_once(postgres):
    with ThreadPoolExecutor(20) as pool:
        for store in pool.map(lambda _: PostgresStore(postgres.url(), migrate=True), range(20)):
            store.close()
    assert postgres.sql("SELECT version FROM gitwitness.format") == [(1,)]


def test_both_stores_give_the_same_answers(fleet, scratch):
    with contextlib.closing(Journal(str(scratch / "one"))) as journal:
        for number, test in enumerate(["t.py::test_a[1]", "t.py::test_a", "T.py::é_100%\\", "x" * 4000]):
            run = samples.facts(host=f"h{number % 2}", started=f"2027-01-0{number + 1}T00:00:00.000Z")
            finding = samples.finding(run, test, time=run.started)
            samples.record(journal, run, [finding], [test], [{"reason": "overflow", "detail": ""}] * (number % 2))
            journal.save_commands([(run.run, 1, test, [(0, ["git"], None)])])
        with contextlib.closing(Forwarder(journal.directory, fleet.url("host"))) as forwarder:
            forwarder.flush()
        queries = [
            Query(),
            Query(host="h1"),
            Query(kind="ref"),
            Query(name="CORE.bare"),
            Query(since="2027-01-03"),
            Query(repo="app"),
        ]
        queries += [
            Query(test=test) for test in ("t.py::test_a", "*::?_100%\\", "t.PY*", "x" * 4000, "'; DROP TABLE runs; --")
        ]
        with contextlib.closing(PostgresStore(fleet.url("reader"))) as store:
            for question in QUESTIONS:
                for query in queries:
                    ours, theirs = (sorted(map(repr, getattr(each, question)(query))) for each in (journal, store))
                    assert ours == theirs, (question, query)
            assert [len(store.findings(query)) for query in queries] == [4, 2, 0, 4, 2, 4, 2, 1, 0, 1, 0]


def test_the_daemon_forwards_through_an_outage_and_flushes_on_shutdown(fleet, world):
    daemon = Daemon(world, "--watch", world.live, "--forward", fleet.url("host"))

    def tests_in_store():
        found = world.gitwitness("violations", "--store", fleet.url("reader"), "--format", "json").json()
        return [finding["test"] for finding in found["violations"]]

    fleet.stop()
    world.as_test("git tag a", "during").expect(during="ref")
    wait_until(lambda: daemon.metric("source_up", source="store") == 0)
    assert daemon.metric("forward_backlog") >= 2
    fleet.start()
    wait_until(lambda: daemon.metric("forward_backlog") == 0)
    world.sh("GITWITNESS_TEST=last git tag b; git tag by-hand")
    assert daemon.stop(signal.SIGTERM).status == 0
    assert tests_in_store() == ["during", "last"]
    assert "an outsider changed" in world.gitwitness("who", "by-hand", "--store", fleet.url("reader")).out
    assert PASSWORD not in daemon.log + daemon.job.output(0) + str(fleet.sql("SELECT body FROM gitwitness.runs"))


@pytest.mark.parametrize("mode", ["embedded", "daemon", "portable"])
def test_run_forwards_and_an_outage_changes_no_verdict(fleet, world, mode):
    if mode == "daemon":
        Daemon(world)
    flags = ["--forward", fleet.url("host"), *(["--portable"] if mode == "portable" else [])]
    fleet.stop()
    first = world.run("git", "config", "a.b", "1", flags=flags).refused(90, "goes with the next run")
    fleet.start()
    second = world.run("git", "config", "a.b", "2", flags=flags)
    found = world.gitwitness("violations", "--store", fleet.url("reader"), "--format", "json")
    assert found.json()["violations"] == first.violations + second.violations
    assert PASSWORD not in found.out + first.text


def test_errors_have_a_remedy_and_no_password(fleet, plain_world):
    for url, status, words in [
        (fleet.url("reader", "wrong-secret"), 91, "authentication failed"),
        (fleet.url("host"), 91, "--reader"),
        (fleet.url("reader", "wrong@secret"), 2, "percent-encode"),
        (fleet.url("reader", "wrong/secret"), 2, "percent-encode"),
        (fleet.url("reader", "wrong%secret"), 2, "percent-encode"),
        ("mysql://u:secret@h/d", 2, "postgresql://"),
    ]:
        result = plain_world.gitwitness("violations", "--store", url).refused(status, words)
        assert "secret" not in result.text
        assert PASSWORD not in result.text
