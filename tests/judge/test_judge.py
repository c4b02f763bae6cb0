"""Recorded events replayed through the judge, for orderings that a real kernel gives only by chance."""

import pytest

from gitwitness.git.command_line import parse_command
from gitwitness.git.slots import classify
from gitwitness.judge.runs import Run
from gitwitness.judge.tree import MAX_DEPTH, ProcessTree
from gitwitness.judge.verdicts import Judge
from gitwitness.model.events import CLOSED, CREATED, OPENED, REPLACED, Batch, Delta, Image, Place, Write
from gitwitness.model.policy import Policy
from support import samples


class Replay:
    common_dir, git_dir = "/app/.git", ""

    def __init__(self):
        self.tree = ProcessTree(decode=None)
        self.init, self.root = (self.tree.fork(pid, pid, 0, self.tree.tasks.get(1), 0) for pid in (1, 2))
        self.run = Run(samples.facts(), self.root, {}, Policy())
        self.root.runs = (self.run,)
        self.judge = Judge(self.tree, self, self.run.facts, self)
        self.add_gap = self.run.add_gap

    def locate(self, directory):
        return Place.TRACKED

    def run_of(self, task):
        return self.run if task.runs else None

    def ignores(self, task):
        return False

    def spawn(self, pid, line, test=None, at=10, ends=None):
        task = self.tree.fork(pid, pid, 0, self.root if test else self.init, at)
        argv = line.split()
        git = parse_command(argv) if argv[0] == "git" else None
        self.tree.exec(task, at, 0, Image(argv[0], argv, "/app", {"GITWITNESS_TEST": test or ""}, git))
        if ends:
            self.tree.exit(task, ends)
        return task

    def writes(self, path, pids, changes=(), operations=REPLACED, inferred=False, since=5):
        changes = [
            {"kind": classify(path, set()).kind, "path": path, "name": n, "before": b, "after": a}
            for n, b, a in changes
        ]
        writes = [Write(pid, operations, classify(path, set()), inferred) for pid in pids]
        self.judge.judge(
            Batch(since, 100, 100, writes, {path: Delta(True, False, False, False, False, lambda: changes)})
        )
        return {
            case.finding["test"]: [
                (c["name"], c.get("before", "?"), c.get("after", "?")) for c in case.finding["changes"]
            ]
            for case in self.judge.docket.take_changed()
        }

    @property
    def gaps(self):
        return [gap["reason"] for gap in self.run.gaps]


@pytest.fixture
def replay():
    return Replay()


def test_an_outsiders_key_is_never_put_on_a_test(replay):
    (
        replay.spawn(10, "git config A.b 1", "mine"),
        replay.spawn(11, "git push -u origin x"),
        replay.spawn(12, "git init", "vague"),
    )
    found = replay.writes("config", [10, 11, 12], [("a.b", None, "1"), ("branch.x.remote", None, "origin")])
    assert found == {"mine": [("a.b", None, "1")], None: [(None, "?", "?")], "vague": [(None, "?", "?")]}


def test_of_two_writers_the_first_gets_before_and_the_last_after(replay):
    replay.spawn(10, "git commit", "first"), replay.spawn(11, "git commit", "last")
    found = replay.writes("refs/heads/main", [10, 11], [("refs/heads/main", "a", "c")])
    assert found == {"first": [("refs/heads/main", "a", "?")], "last": [("refs/heads/main", "?", "c")]}


def test_a_pid_that_changed_hands_within_a_batch_blames_nobody(replay):
    replay.spawn(10, "git tag x", at=10, ends=20), replay.spawn(10, "git log", "innocent", at=30)
    assert (replay.writes("refs/tags/x", [10]), replay.gaps) == ({}, ["unknown writer"])


def test_a_pid_that_changed_hands_before_the_batch_is_its_new_holders(replay):
    replay.spawn(10, "git log", at=10, ends=20), replay.spawn(10, "git tag x", "guilty", at=30)
    assert (list(replay.writes("refs/tags/x", [10], since=25)), replay.gaps) == (["guilty"], [])


def test_an_unknown_pid_is_a_gap_only_if_it_wrote(replay):
    assert (replay.writes("config", [99], operations=CLOSED), replay.gaps) == ({}, [])
    assert (replay.writes("config", [99]), replay.gaps) == ({}, ["unknown writer"])


@pytest.mark.parametrize(
    ("maker", "blamed", "gaps"), [("git branch a/b", ["maker"], []), ("git fetch", [], ["unknown writer"])]
)
def test_a_ref_in_an_unmarked_directory_with_a_rival_about(replay, maker, blamed, gaps):
    replay.spawn(10, maker, "maker"), replay.spawn(11, "git pull")
    replay.writes("HEAD", [11], operations=OPENED)
    assert (list(replay.writes("refs/heads/a/b", [10], operations=CREATED, inferred=True)), replay.gaps) == (
        blamed,
        gaps,
    )


def test_a_library_and_an_outsider_in_the_index_at_once_is_a_gap(replay):
    replay.spawn(10, "python", "refreshes"), replay.spawn(11, "git add f")
    assert (list(replay.writes("index", [10, 11], [("f", None, "x")])), replay.gaps) == ([None], ["unknown change"])


@pytest.mark.parametrize(("writes", "gaps"), [(1, []), (2, ["unknown change"])])
def test_a_librarys_index_that_ends_as_it_began(replay, writes, gaps):
    replay.spawn(10, "python", "a_test")
    assert (replay.writes("index", [10] * writes), replay.gaps) == ({}, gaps)


def test_endless_forking_keeps_its_blame_and_a_bounded_chain(replay):
    task = replay.spawn(10, "sh", "guilty")
    for pid in range(11, 5000):
        task = replay.tree.fork(pid, pid, 0, task, 11)
    assert len(list(task.lineage())) <= MAX_DEPTH + 1
    assert list(replay.writes("HEAD", [task.tid])) == ["guilty"]
