"""The local journal. Several agents may write one file at once."""

import contextlib
import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gitwitness.journal.schema import INDEXED_LENGTH, MIGRATIONS, OPEN, READY, VERSION
from gitwitness.journal.store import Store
from gitwitness.model.errors import JournalError
from gitwitness.model.findings import VIOLATION, Finding, Gap, RunSummary, SeenTest, subject, timestamp
from gitwitness.model.query import MAX_LIMIT, Query

FILE_NAME = "journal.sqlite"
BUSY_SECONDS = 5
DEFAULT_DAYS, DEFAULT_MEGABYTES = 90, 1024
PRUNE_ROWS = 500
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class JournalDamaged(JournalError):
    pass


class CommandGroup(NamedTuple):
    """Git commands of one test. A row for each would cost more than tracing them does."""

    run: str
    number: int  # of the first, in its run
    test: str | None
    commands: list[tuple[int, list[str], str | None]]  # milliseconds since the epoch, argv and cwd


def _key(text: str | None) -> str | None:
    return text and text[:INDEXED_LENGTH]


class Journal(Store):
    def __init__(self, directory: str, writable: bool = True) -> None:
        self.directory, self.path = directory, os.path.join(directory, FILE_NAME)
        self._writable, self._booted = writable, time.time() - time.monotonic()
        self._lock = threading.RLock()
        self._database: sqlite3.Connection | None = None
        try:
            self._open()
        except JournalDamaged:
            if not writable:
                raise
            self.start_afresh()

    def _open(self) -> None:
        with self._translated():
            if self._writable:
                os.makedirs(self.directory, 0o700, exist_ok=True)
                # Closing any descriptor of an existing file would drop this process's locks on it.
                with contextlib.suppress(FileExistsError):
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            self._database = sqlite3.connect(
                self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        self.rows("PRAGMA case_sensitive_like = ON")
        self.rows("PRAGMA synchronous = NORMAL")
        if self._version() < VERSION:
            self._migrate()

    def _version(self) -> int:
        ((version,),) = self.rows("PRAGMA user_version")
        if version > VERSION:
            raise JournalError(f"{self.path} has format {version}, and this is {VERSION}", "Upgrade gitwitness.")
        return int(version)

    def _migrate(self) -> None:
        import fcntl

        # SQLite does not wait for others when it changes the journal mode.
        with self._translated(), open(self.path + ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.rows("PRAGMA synchronous = OFF")  # a new file has nothing to lose
            self.rows("PRAGMA journal_mode = WAL")
            self.rows("PRAGMA synchronous = NORMAL")
            with self.transaction() as database:
                for step in MIGRATIONS[self._version() :]:
                    for statement in step:
                        database.execute(statement.format(text="TEXT", clustered=" WITHOUT ROWID"))
                database.execute(f"PRAGMA user_version = {VERSION}")

    def start_afresh(self) -> None:
        """Set a damaged file aside, where `sqlite3 .recover` can still read it."""
        with self._lock, self._translated():
            self.close()
            kept = f"{self.path}.damaged-{time.time_ns()}"
            for suffix in ("", "-wal", "-shm"):
                with contextlib.suppress(FileNotFoundError):
                    os.rename(self.path + suffix, kept + suffix)
            self._open()

    def give_up_after(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        assert self._database
        self._database.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
                remedy = "The next run sets it aside and starts a new one. `sqlite3 FILE .recover` may save its rows."
                raise JournalDamaged(f"the journal {self.path} is damaged: {error}", remedy) from None
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_INTERRUPT:
                raise JournalError("the query took too long", "Narrow it with --since, --repo or --test.") from None
            remedy = "Free some space, or set GITWITNESS_STATE_DIR to a directory that you can write."
            raise JournalError(f"the journal {self.path} cannot be used: {error}", remedy) from None

    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        with self._lock, self._translated():
            assert self._database
            return self._database.execute(sql, values).fetchall()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translated():
            assert self._database
            self._database.execute("BEGIN IMMEDIATE")
            with self._database:
                yield self._database

    def save_run(self, run: RunSummary, tests: Iterable[SeenTest] = ()) -> None:
        with self.transaction() as database:
            unnamed = "SELECT 1 FROM findings WHERE run = ? AND +status = ? AND +test IS NULL AND fixture IS NULL"
            doubtful = run["gaps"] or not run["ended"] or database.execute(unnamed, (run["run"], VIOLATION)).fetchone()
            database.execute(
                "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    *(run["run"], run["host"], run["uid"], run["repo"], run["project"], run["started"], run["mode"]),
                    *(run["ended"], not doubtful, READY if run["ended"] else OPEN, json.dumps(run)),
                ),
            )
            if run["ended"]:
                database.execute(
                    f"UPDATE findings SET outbox = {READY} WHERE run = ? AND +outbox = {OPEN}", [run["run"]]
                )
            database.executemany(
                "INSERT OR REPLACE INTO tests VALUES (?, ?, ?, ?)",
                ((run["run"], _key(test["test"]), test["start"], test["end"]) for test in tests),
            )

    def save_findings(self, findings: Iterable[tuple[Finding, int, bool]]) -> None:
        """Each comes with the uid that may read it, and whether it is final."""
        with self.transaction() as database:
            for finding, uid, final in findings:
                changes = finding["changes"]
                kinds = ",".join(["", *dict.fromkeys(change["kind"] for change in changes), ""])
                database.execute(
                    "INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (
                        *(finding["id"], finding["host"], uid, finding["repo"], finding["project"], finding["time"]),
                        *(finding["run"], _key(subject(finding)), finding["fixture"], finding["status"], kinds),
                        *(READY if final else OPEN, json.dumps(finding)),
                    ),
                )
                names = {change["path"] for change in changes} | {change["name"] for change in changes}
                names |= {name.lower() for c in changes if c["kind"].endswith("config") and (name := c["name"])}
                rows = [(finding["id"], _key(name)) for name in names if name]
                database.executemany("INSERT OR IGNORE INTO names VALUES (?, ?)", rows)

    def save_commands(self, groups: Iterable[CommandGroup]) -> None:
        with self.transaction() as database:
            rows = ((run, number, _key(test), json.dumps([test, commands])) for run, number, test, commands in groups)
            database.executemany("INSERT OR IGNORE INTO commands VALUES (?, ?, ?, ?)", rows)

    def last_command_number(self, run: str) -> int:
        return int(self.rows("SELECT COALESCE(MAX(number), 0) FROM commands WHERE run = ?", [run])[0][0])

    def end_abandoned(self, run: RunSummary, gap: Gap) -> RunSummary:
        """End a run whose agent has gone. What it had found stands."""
        findings = self.findings(Query(run=run["run"], limit=MAX_LIMIT))
        run["gaps"].append(gap)
        run["ended"] = timestamp()
        run["verdict"] = "violated" if any(finding["status"] == VIOLATION for finding in findings) else "incomplete"
        self.save_run(run)
        return run

    def unfinished_runs(self, mode: str) -> list[RunSummary]:
        sql = f"SELECT body FROM runs WHERE outbox < 2 AND outbox = {OPEN} AND mode = ?"
        return [json.loads(body) for (body,) in self.rows(sql, [mode])]

    def prune(self, days: int = DEFAULT_DAYS, megabytes: int = DEFAULT_MEGABYTES) -> None:
        """Drop what is too old, then the oldest until the rest fits. SQLite reuses the space."""
        # A clock that has been stepped forward must not make everything old.
        now = min(time.time(), self._booted + time.monotonic())
        while self._prune_before(timestamp(int((now - days * 86400) * 1000))):
            pass
        while self._used_bytes() > megabytes << 20:
            oldest = "SELECT time FROM (SELECT time FROM {} ORDER BY time LIMIT {})"
            sql = f"{oldest.format('runs', 10)} UNION ALL {oldest.format('findings', PRUNE_ROWS)} ORDER BY 1"
            times = self.rows(sql)
            if not times or not self._prune_before(times[min(len(times), 10) - 1][0]):
                return

    def _used_bytes(self) -> int:
        pages, free, size = (
            self.rows(f"PRAGMA {name}")[0][0] for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * size)

    def _prune_before(self, cutoff: str) -> bool:
        """Returns whether there was anything to drop."""
        if runs := self.rows("SELECT id FROM runs WHERE time <= ? LIMIT 10", [cutoff]):
            self.drop_runs([run for (run,) in runs])
        elif findings := self.rows(f"SELECT id FROM findings WHERE time <= ? LIMIT {PRUNE_ROWS}", [cutoff]):
            with self.transaction() as database:
                _drop_findings(database, findings)
        return bool(runs or findings)

    def drop_runs(self, runs: Iterable[str]) -> None:
        """A run goes with all that it found. Without its findings it would look clean."""
        with self.transaction() as database:
            for run in runs:
                _drop_findings(database, database.execute("SELECT id FROM findings WHERE run = ?", [run]).fetchall())
                for table, column in (("runs", "id"), ("tests", "run"), ("commands", "run")):
                    database.execute(f"DELETE FROM {table} WHERE {column} = ?", [run])


def _drop_findings(database: sqlite3.Connection, ids: Sequence[tuple[str]]) -> None:
    database.executemany("DELETE FROM findings WHERE id = ?", ids)
    database.executemany("DELETE FROM names WHERE finding = ?", ids)
