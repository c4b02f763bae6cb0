import contextlib
import time

import pytest

from gitwitness.journal.sqlite import Journal
from gitwitness.model.errors import JournalError
from gitwitness.model.findings import timestamp
from gitwitness.model.query import Query
from support import samples


@pytest.fixture
def journal(tmp_path):
    with contextlib.closing(Journal(str(tmp_path))) as opened:
        yield opened


def record_days_ago(journal, days, padding=0):
    run = samples.facts(started=timestamp(int((time.time() - days * 86400) * 1000)))
    samples.record(journal, run, [samples.finding(run, reason="x" * padding)], ["tests/test_a.py::test_a"])
    return run.run


def test_retention_by_age_drops_a_run_with_all_that_it_found(journal):
    old, recent = record_days_ago(journal, 31), record_days_ago(journal, 29)
    journal.prune(days=30)
    assert (
        [run["run"] for run in journal.runs(Query())]
        == [finding["run"] for finding in journal.findings(Query())]
        == [recent]
    )
    assert journal.coverage(Query(run=old)) == (False, [])
    assert journal.rows("SELECT (SELECT COUNT(*) FROM tests), (SELECT COUNT(*) FROM names)") == [(1, 2)]


def test_retention_by_size_keeps_the_newest(journal):
    runs = [record_days_ago(journal, 50 - number / 10, padding=20_000) for number in range(200)]
    journal.prune(megabytes=1)
    kept = [run["run"] for run in reversed(journal.runs(Query()))]
    assert 20 < len(kept) < 52
    assert kept == runs[-len(kept) :]


def test_a_later_format_is_refused_and_left_alone(journal):
    record_days_ago(journal, 0)
    journal.rows("PRAGMA user_version = 99")
    with pytest.raises(JournalError, match="Upgrade"):
        Journal(journal.directory)
    assert len(journal.findings(Query())) == 1


def test_many_agents_create_one_journal_at_once(tmp_path, plain_world):
    jobs = [
        plain_world.start_run("true", flags=["--portable"], env={"GITWITNESS_STATE_DIR": tmp_path}) for _ in range(8)
    ]
    assert all("journal" not in job.wait().expect().err for job in jobs)
    with contextlib.closing(Journal(str(tmp_path), writable=False)) as journal:
        assert len(journal.runs(Query())) == 8
