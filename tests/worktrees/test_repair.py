import pytest

from support.tools import newest_git


def found_by_query(world, test):
    (finding,) = world.gitwitness("violations", "--test", f"tests/test_case.py::{test}", "--format", "json").json()[
        "violations"
    ]
    return finding["run"]


def test_a_hooks_git_dir_is_found_and_repaired_around_a_siblings_change(world):
    job = world.start_pytest(
        "def test_init(tmp_path): sh('git init', tmp_path)\ndef test_waits(): pause()",
        at="wt",
        env={"GIT_DIR": world.common / "worktrees/wt"},
    )
    with world.paused(job):
        world.sh("git config sibling.during yes", at="sibling")
    job.wait()
    world.sh("git config sibling.after yes; ! git -C ../live status 2>/dev/null", at="sibling")
    run, before = found_by_query(world, "test_init"), world.image()
    world.gitwitness("repair", run).refused(0, "core.bare false", "--apply")
    assert world.image() == before
    world.gitwitness("repair", run, "--apply").refused(0, "undone")
    assert world.sh("git status -s; git config sibling.during; git config sibling.after").split() == ["yes", "yes"]
    world.gitwitness("repair", run, "--apply").refused(0, "as it was")


def test_an_overwritten_hook_is_found_and_repaired_around_a_siblings_change(world):
    hook = world.common / "hooks/commit-msg"
    original = hook.read_bytes(), hook.stat().st_mode
    world.pytest("def test_installs(): (COMMON / 'hooks/commit-msg').write_text('#!/bin/sh\\nexit 1')", at="wt")
    theirs = world.write("live/.git/hooks/pre-push", "theirs")
    run = found_by_query(world, "test_installs")
    assert {path.stat().st_mode & 0o077 for path in (world.root / "state/backups").glob("*/**/*")} == {0}
    world.gitwitness("repair", run, "--apply").refused(0)
    assert (hook.read_bytes(), hook.stat().st_mode, theirs.read_text()) == (*original, "theirs")
    world.sh("git commit -q --allow-empty -m works")


STATE = "git for-each-ref; git symbolic-ref HEAD; git config -l | sort; git ls-files -s; git worktree list; ls -l .git/hooks/*-msg | cut -c1-10"


@pytest.mark.parametrize(
    "script",
    [
        "git tag new; git branch -D old; git commit --allow-empty -m a; git commit --allow-empty -m b",
        "git checkout -q -b other",
        "git config --global user.name Fixture; git config --add remote.origin.fetch x; git config a.b ''",
        "git config --unset service.token; git config other.token new",
        "touch new; git add new; git rm -q --cached app.txt",
        "git worktree add -q -b jobs/one $TMPDIR/one; rm -r $TMPDIR/one",
        "touch .git/index.lock; chmod -x .git/hooks/commit-msg; touch .git/hooks/new-msg",
        "echo '[broken' >> .git/config",
        "rm .git/HEAD",
    ],
)
def test_what_can_be_undone_is(world, script):
    world.sh("git config service.token hush-hush")
    before = world.sh(STATE)
    assert world.as_test(script).status == 90
    result = world.gitwitness("repair", "last", "--apply").refused(0)
    assert world.sh(STATE) == before, result.text
    assert "hush-hush" not in result.text
    world.sh("git commit -q --allow-empty -m works")


def test_reftable(world, make_world):
    world = make_world(git=newest_git(), init="--ref-format=reftable")
    before = world.sh(STATE)
    world.as_test("git tag new; git branch -D old; git checkout -q --detach")
    world.gitwitness("repair", "last", "--apply").refused(0)
    assert world.sh(STATE) == before


def test_later_work_survives_and_what_is_lost_is_said(world):
    script = "git config a.b test; git branch -f old HEAD~; git push -q origin HEAD:x; touch notes; git clean -qf; rm .git/hooks/commit-msg"
    world.as_test(script)
    world.sh(
        "git config a.b mine; git commit -q --allow-empty -m mine; git branch -f old; echo mine > .git/hooks/commit-msg"
    )
    result = world.gitwitness("repair", "last", "--apply").refused(1, "a push changed another repository", "in no copy")
    assert result.out.count("someone has changed it since") == 3
    assert world.sh("git config a.b; git log -1 --format=%s old; cat .git/hooks/commit-msg").split() == ["mine"] * 3
    world.gitwitness("repair", "nonesuch").refused(2, "no run")
