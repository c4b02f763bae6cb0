"""Queries, written once for every kind of store."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from gitwitness.journal.schema import INDEXED_LENGTH
from gitwitness.model.findings import OUTSIDER, VIOLATION, Finding, Gap, RunSummary, SeenTest, TracedCommand, timestamp
from gitwitness.model.patterns import has_wildcard, literal_prefix, test_patterns
from gitwitness.model.query import MAX_LIMIT, Query, TestSummary
from gitwitness.model.text import storable_json

MAX_DOUBTFUL_RUNS = 20
_LIKE = str.maketrans({"*": "%", "?": "_", "%": "!%", "_": "!_", "!": "!!"})


class Where:
    def __init__(self) -> None:
        self._clauses = ["1 = 1"]
        self.values: list[object] = []

    def __str__(self) -> str:
        return " AND ".join(self._clauses)

    def add(self, clause: str, *values: object) -> None:
        """Does nothing if a value is None."""
        if None not in values:
            self._clauses.append(f"({clause})")
            self.values += values

    def add_test(self, column: str, pattern: str | None) -> None:
        if pattern is None:
            return
        if not has_wildcard(pattern):
            pattern = pattern[:INDEXED_LENGTH]
        # The range lets an index do the work; LIKE does the rest.
        prefix = literal_prefix(pattern)
        self.add(f"{column} >= ? AND {column} < ?", prefix, prefix + ("\U0010ffff" if has_wildcard(pattern) else "\\"))
        like = f"{column} LIKE ? ESCAPE '!'"
        self.add(f"{like} OR {like}", *(each.translate(_LIKE) for each in test_patterns(pattern)))

    def add_origin(self, table: str, run_column: str, query: Query) -> None:
        self.add(f"{table}.{run_column} = ?", query.run)
        self.add(f"{table}.host = ?", query.host)
        self.add(f"{table}.uid = ?", query.uid)
        self.add(f"{table}.repo = ? OR {table}.project = ?", query.repo, query.repo)
        self.add(f"{table}.time <= ?", query.until)


def _finding_filter(query: Query) -> Where:
    where = Where()
    where.add_origin("findings", "run", query)
    where.add("findings.time >= ?", query.since)
    where.add_test("findings.test", query.test)
    where.add("kinds LIKE ?", query.kind and f"%,{query.kind},%")
    if query.name is not None:
        name = query.name[:INDEXED_LENGTH]
        spellings = (name, name.lower(), *(f"refs/{space}/{name}" for space in ("heads", "tags", "remotes")))
        where.add("id IN (SELECT finding FROM names WHERE name IN (?, ?, ?, ?, ?))", *spellings)
    elif query.run is None:
        where.add("status != ?", OUTSIDER)
    return where


def _run_filter(query: Query, by_test: bool = True) -> Where:
    where = Where()
    where.add_origin("runs", "id", query)
    where.add("runs.ended >= ? OR runs.ended IS NULL", query.since)
    if by_test and query.test is not None:
        seen = Where()
        seen.add_test("tests.test", query.test)
        where.add(f"EXISTS (SELECT 1 FROM tests WHERE tests.run = runs.id AND {seen})", *seen.values)
    return where


class Store(ABC):
    @abstractmethod
    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Run a statement that has ? for each value."""

    @abstractmethod
    def close(self) -> None: ...

    def _bodies(self, table: str, where: Where, limit: int) -> list[Any]:
        # Sorting ids alone spares the store from copying every matching body.
        newest = f"SELECT id FROM {table} WHERE {where} ORDER BY time DESC LIMIT ?"
        sql = f"SELECT body FROM {table} WHERE id IN ({newest}) ORDER BY time DESC"
        return [json.loads(body) for (body,) in self.rows(sql, [*where.values, limit])]

    def findings(self, query: Query) -> list[Finding]:
        """Newest first. Outsiders' are included only for a run or a name."""
        return self._bodies("findings", _finding_filter(query), query.limit)

    def runs(self, query: Query) -> list[RunSummary]:
        return self._bodies("runs", _run_filter(query), query.limit)

    def coverage(self, query: Query) -> tuple[bool, list[Gap]]:
        """Whether any matching run was observed, and why those runs might have missed something."""
        where = _run_filter(query, by_test=False)
        where.add_test("tests.test", query.test)
        tables = "runs" if query.test is None else "tests JOIN runs ON tests.run = runs.id"
        if not self.rows(f"SELECT 1 FROM {tables} WHERE {where} LIMIT 1", where.values):
            return False, []
        where = _run_filter(query)
        where.add("conclusive = 0")
        gaps = []
        for run in self._bodies("runs", where, MAX_DOUBTFUL_RUNS):
            gaps += [Gap(reason=gap["reason"], detail=f"run {run['run']}: {gap['detail']}") for gap in run["gaps"]]
            if run["ended"] is None:
                gaps.append(Gap(reason="unfinished", detail=f"run {run['run']} has not ended"))
            elif not run["gaps"] and query.test is not None:
                gaps.append(Gap(reason="unnamed violation", detail=f"run {run['run']} has one that no test owns"))
        return True, gaps

    def summary(self, query: Query) -> list[TestSummary]:
        where = _finding_filter(query)
        where.add("status = ?", VIOLATION)
        sql = f"""SELECT test, fixture, COUNT(*), COUNT(DISTINCT run), MAX(time) FROM findings WHERE {where}
                  GROUP BY test, fixture ORDER BY 3 DESC, 5 DESC LIMIT ?"""
        return [
            TestSummary(test=test, fixture=fixture, violations=violations, runs=runs, last=last)
            for test, fixture, violations, runs, last in self.rows(sql, [*where.values, query.limit])
        ]

    def tests(self, query: Query) -> list[SeenTest]:
        where = _run_filter(query, by_test=False)
        where.add_test("tests.test", query.test)
        sql = f"""SELECT test, tests.started, tests.ended FROM runs JOIN tests ON tests.run = runs.id WHERE {where}
                  ORDER BY tests.started LIMIT {MAX_LIMIT}"""
        return [SeenTest(test=test, start=start, end=end) for test, start, end in self.rows(sql, where.values)]

    def commands(self, query: Query) -> list[TracedCommand]:
        """The git commands of the newest matching run, in order."""
        run = next((run["run"] for run in self.runs(query._replace(limit=1))), "")
        where = Where()
        where.add("run = ?", run)
        where.add_test("test", query.test)
        groups = self.rows(
            f"SELECT body FROM commands WHERE {where} ORDER BY number LIMIT ?", [*where.values, query.limit]
        )
        commands = [
            TracedCommand(run=run, test=test, time=timestamp(time), argv=argv, cwd=cwd)
            for test, group in (json.loads(body) for (body,) in groups)
            for time, argv, cwd in group
        ]
        return storable_json(sorted(commands, key=lambda command: command["time"])[: query.limit])


QUESTIONS = ("findings", "runs", "coverage", "summary", "tests", "commands")
