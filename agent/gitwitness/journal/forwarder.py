"""Sends the local journal's finished rows to PostgreSQL: at least once, and harmlessly twice."""

from collections.abc import Sequence
from typing import Any

from gitwitness.journal.postgres import PostgresStore
from gitwitness.journal.schema import READY, SENT
from gitwitness.journal.sqlite import Journal
from gitwitness.model.errors import JournalError

FINDINGS_AT_ONCE, RUNS_AT_ONCE = 500, 20
_READY = f"outbox < {SENT} AND outbox = {READY}"  # the first half lets SQLite use the partial index


def backlog(journal: Journal) -> int:
    return sum(journal.rows(f"SELECT COUNT(*) FROM {table} WHERE {_READY}")[0][0] for table in ("runs", "findings"))


class Forwarder:
    def __init__(self, directory: str, url: str) -> None:
        self._journal, self._url = Journal(directory), url
        self._store: PostgresStore | None = None

    def flush(self) -> None:
        """Raises JournalError if something is left, which the next call sends."""
        try:
            while True:
                # A run that arrived before its findings would look clean.
                runs = self._ready("runs", RUNS_AT_ONCE)
                while findings := self._ready("findings", FINDINGS_AT_ONCE):
                    self._send("findings", findings, {"names": "finding"})
                if not runs:
                    return
                self._send("runs", runs, {"tests": "run", "commands": "run"})
        except JournalError:
            self._disconnect()
            raise

    def _ready(self, table: str, limit: int) -> list[Any]:
        return self._journal.rows(f"SELECT * FROM {table} WHERE {_READY} LIMIT {limit}")

    def _send(self, table: str, rows: Sequence[Any], dependants: dict[str, str]) -> None:
        """A row begins with its id, and ends with its outbox state and its body."""
        self._store = self._store or PostgresStore(self._url, migrate=True)
        ids = [row[0] for row in rows]
        batch = [(table, [(*row[:-2], SENT, row[-1]) for row in rows])]
        for dependant, column in dependants.items():
            sql = f"SELECT * FROM {dependant} WHERE {column} IN ({', '.join('?' * len(ids))})"
            batch.append((dependant, self._journal.rows(sql, ids)))
        self._store.insert(batch)
        with self._journal.transaction() as database:
            sent = f"UPDATE {table} SET outbox = {SENT} WHERE id = ? AND body = ?"
            database.executemany(sent, ((row[0], row[-1]) for row in rows))

    def _disconnect(self) -> None:
        store, self._store = self._store, None
        if store:
            store.close()

    def close(self) -> None:
        self._disconnect()
        self._journal.close()
