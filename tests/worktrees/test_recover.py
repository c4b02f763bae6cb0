import pytest

KILLED = """
import os, sys
from gitwitness.cli.main import main
steps = [int(os.environ["STEP"])]
def hook(event, arguments):
    if event in ("subprocess.Popen", "os.rename", "os.mkdir", "shutil.copyfile"):
        steps[0] -= 1
        if steps[0] < 0: os.kill(os.getpid(), 9)
sys.addaudithook(hook)
sys.exit(main())
"""
WORK = "git commit -q --allow-empty -m mine; echo edited > app.txt; rm src/code.txt; mkdir tmp; echo secret > tmp/env; ln -s app.txt link"


@pytest.fixture
def lost(plain_world):
    plain_world.sh(WORK, at="wt")
    plain_world.run("true", at="wt", flags=["--portable"])
    plain_world.sh("rm -r .git/worktrees/wt")
    return plain_world


def check_recovered(world, original):
    (new,) = world.root.glob("wt-recovered-*")
    (snapshot,) = (world.root / "state/snapshots").iterdir()
    assert world.sh("git status --porcelain; git log -1 --format=%s", at=new).splitlines() == [
        "M app.txt",
        " D src/code.txt",
        "?? link",
        "mine",
    ]
    assert world.sh("git branch --show-current", at=new).startswith("topic-recovered-")
    assert (new / "tmp/env").read_text() == (snapshot / "tmp/env").read_text() == "secret\n"
    assert snapshot.stat().st_mode & 0o077 == 0
    assert world.image("wt") == original
    assert len(world.sh("git worktree list").splitlines()) == 3
    assert "prunable" not in world.sh("git worktree list")
    return new


def test_the_files_get_a_sibling_worktree_on_the_recorded_branch(lost):
    original = lost.image("wt")
    lost.gitwitness("recover", "../wt").refused(0, "Not restored: what was staged", "missing")
    lost.run("true", at=check_recovered(lost, original), flags=["--portable"]).expect()
    lost.gitwitness("recover", "../wt").refused(0)
    check_recovered(lost, original)


def test_killed_at_every_step_it_can_be_run_again(lost):
    original, step, refusals = lost.image("wt"), 0, 0
    while lost.start("python", "-B", "-c", KILLED, "recover", "../wt", env={"STEP": step}).wait().status == -9:
        assert lost.image("wt") == original
        refusals += step % 5 == 0 and "claimed for recovery" in lost.run("true", at="wt", flags=["--portable"]).err
        step += 1
    assert step > 10
    assert refusals
    check_recovered(lost, original)


@pytest.mark.parametrize(
    ("prepare", "arguments", "words"),
    [
        ("git branch -q -D topic", ["../wt"], "topic no longer resolves"),
        (":", ["../wt", "--branch", "nowhere"], "no longer resolves"),
        ("rm -r ../state", ["../wt"], "--branch"),
        (":", ["../sibling"], "nothing to recover"),
        (":", ["../wt/src"], "not the top"),
        (":", ["."], "not the top"),
        ("git worktree add -q ../else/wt old", ["../wt"], "ambiguous"),
    ],
)
def test_a_refusal_changes_nothing(lost, prepare, arguments, words):
    lost.sh(prepare)
    before = lost.image("live", "wt"), sorted(lost.root.iterdir())
    lost.gitwitness("recover", *arguments).refused(91, words)
    assert (lost.image("live", "wt"), sorted(lost.root.iterdir())) == before


def test_a_worktree_in_use_is_refused(lost):
    worker = lost.start("sleep", "60", at="wt/src")
    before = lost.image("live", "wt")
    lost.gitwitness("recover", "../wt").refused(91, f"in use by pid {worker.pid}")
    assert lost.image("live", "wt") == before
