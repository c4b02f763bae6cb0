"""Queries over large stores, as whole processes."""

import contextlib
import json
import time
from functools import partial

from bench.harness import show, spread, timed
from gitwitness.journal.sqlite import Journal
from support import samples
from support.daemon import Daemon

TEST = "tests/test_17.py::test_4217"


def fill(store, series, count):
    """100 findings in each run and for each test. `series` is SQL for the numbers n from 1 to {}."""
    run = samples.facts(started="2027-01-01T00:00:00.000Z")
    body, summary = json.dumps(samples.finding(run, TEST)), json.dumps(run.summary() | {"ended": run.started})
    test = f"'tests/test_' || (n - n / 100 * 100) || '.py::test_' || (n - n / {count // 100} * {count // 100})"
    when, place = "'2027-01-01T' || (100000000 + n)", "'host', 0, '/app/.git', 'app'"
    for statement, values in (
        (
            f"runs SELECT 'r' || n, {place}, {when}, 'daemon', {when}, 1, 2, ? FROM {series.format(count // 100)}",
            [summary],
        ),
        (
            f"findings SELECT 'f' || n, {place}, {when}, 'r' || (n / 100), {test}, NULL, 'violation', ',config,', 2, ? FROM {series.format(count)}",
            [body],
        ),
        (f"tests SELECT 'r' || (n / 100), {test}, {when}, {when} FROM {series.format(count)}", []),
        (f"names SELECT 'f' || n, 'key.' || (n / 100) FROM {series.format(count)}", []),
    ):
        store(f"INSERT INTO {statement}", values)


def local(bench):
    world, series = (
        bench.world(),
        "(WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {}) SELECT n FROM s)",
    )
    local_socket = {"GITWITNESS_SOCKET": world.env["GITWITNESS_SOCKET"]}
    daemon = Daemon(world, config="retention-days = 100000\nretention-megabytes = 100000")
    with contextlib.closing(Journal(str(daemon.state))) as journal:
        fill(journal.rows, series, 1_000_000)
        journal.rows("PRAGMA wal_checkpoint(TRUNCATE)")
    ask = partial(timed, world, "gitwitness", env=local_socket | {"GITWITNESS_STATE_DIR": daemon.state})
    contenders = {
        "one test": partial(ask, "violations", "--test", TEST),
        "one test, as JSON": partial(ask, "violations", "--test", TEST, "--format", "json"),
        "one test, through the daemon": partial(timed, world, "gitwitness", "violations", "--test", TEST),
        "a test never seen": partial(ask, "violations", "--test", "nowhere"),
        "one run": partial(ask, "violations", "--run", "r77"),
        "who": partial(ask, "who", "key.77"),
        "runs": partial(ask, "runs"),
        "the newest 1,000": partial(ask, "violations"),
        "a pattern that starts with *": partial(ask, "violations", "--test", "*::test_4217"),
        "--summary of all": partial(ask, "violations", "--summary"),
    }
    for name, contender in contenders.items():
        rounds = 2 if "*" in name or "all" in name else None
        show(f"ms over 1,000,000 findings: {name}", spread(bench.interleaved({name: contender}, rounds)[name], 1000))


def fleet(bench):
    from gitwitness.journal.forwarder import Forwarder
    from gitwitness.journal.postgres import PostgresStore
    from support.servers import Postgres

    world, server = bench.world(), Postgres(bench.scratch / "postgres")
    try:
        with contextlib.closing(PostgresStore(server.url(), migrate=True)) as store:
            for what, runs, findings, tests in (("findings", 200, 100, 0), ("test rows", 50, 0, 2000)):
                with contextlib.closing(Journal(str(bench.scratch / what))) as journal:
                    for _ in range(runs):
                        run = samples.facts()
                        found = [samples.finding(run) for _ in range(findings)]
                        samples.record(
                            journal, run, found, [f"tests/test_module.py::test_case_{n}" for n in range(tests)]
                        )
                size = "SELECT pg_database_size('postgres')"
                before, started, rows = server.sql(size)[0][0], time.perf_counter(), runs * (findings or tests)
                with contextlib.closing(Forwarder(journal.directory, server.url())) as forwarder:
                    forwarder.flush()
                rate = rows / (time.perf_counter() - started)
                show(
                    f"{what} a second from one host, and bytes for each",
                    f"{rate:.0f}, {(server.sql(size)[0][0] - before) / rows:.0f}",
                )
            indexes = server.sql(
                "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'gitwitness' AND indexname !~ 'pkey'"
            )
            for name, _ in indexes:  # building them afterwards is much quicker
                server.sql(f"DROP INDEX gitwitness.{name}")
            fill(
                lambda sql, values: store.rows(f"WITH added AS ({sql}) SELECT 1", values),
                "generate_series(1, {}) AS n",
                10_000_000,
            )
            for _, definition in indexes:
                server.sql(definition)
            server.sql("ANALYZE")
        ask = partial(timed, world, "gitwitness", "violations", "--store", server.url(), "--test")
        for name, seconds in bench.interleaved(
            {"one test": partial(ask, TEST), "a test never seen": partial(ask, "no")}
        ).items():
            show(f"ms over 10,000,000 findings: {name}", spread(seconds, 1000))
    finally:
        server.stop()
