import os
import signal

import pytest

from support.world import blamed_in

API = """
from gitwitness.api import WorktreeIsolationError, isolate
try:
    print(isolate().path)
except WorktreeIsolationError as error:
    print("refused:", error)
"""


def isolation_failures(world):
    runs = world.gitwitness("runs", "--format", "json").json()["runs"]
    return [run for run in runs if [gap["reason"] for gap in run["gaps"]] == ["worktree_isolation_failed"]]


def test_the_command_gets_a_fresh_worktree_which_goes_if_unused(world):
    script = "git branch --show-current; git rev-parse HEAD; pwd; gitwitness verify; mkdir __pycache__; touch __pycache__/a.pyc"
    result = world.run(
        "sh", "-ec", script, at="live/src", flags=["--isolate", "--base", "HEAD~"], env={"GIT_DIR": world.common}
    )
    branch, commit, cwd = result.expect().out.split()[:3]
    assert (branch.split("/")[0], commit, cwd[-4:]) == ("gitwitness", world.sh("git rev-parse HEAD~"), "/src")
    assert not os.path.exists(cwd)
    assert branch not in world.sh("git branch")


@pytest.mark.parametrize(
    "work",
    [
        "touch new",
        "mkdir tmp; touch tmp/ignored",
        "echo x > app.txt",
        "git commit -q --allow-empty -m x; git reset -q HEAD~",
    ],
)
def test_a_worktree_that_holds_work_is_never_removed(world, work):
    result = world.run("sh", "-ec", f"pwd; {work}", flags=["--isolate"])
    assert os.path.isdir(result.out.strip())
    assert f"kept {result.out.strip()}" in result.err


@pytest.mark.parametrize(
    ("prepare", "flags", "words"),
    [
        ("git checkout -q --orphan unborn", [], ["unborn", "first commit", "--no-isolation"]),
        (":", ["--base", "nowhere"], ["names no commit"]),
        ("git branch gitwitness", [], ["no worktree could be made", "--no-isolation"]),
        (
            "printf '#!/bin/sh\\nexit 1' > .git/hooks/post-checkout; chmod +x .git/hooks/post-checkout",
            [],
            ["no worktree"],
        ),
    ],
    ids=["unborn", "bad base", "branch in the way", "hook fails"],
)
def test_failed_isolation_spawns_and_changes_nothing(plain_world, prepare, flags, words):
    world = plain_world
    world.write("live/gitwitness.toml", "isolate = true")
    world.sh(prepare)
    before = world.sh("git for-each-ref; git worktree list; git status -s")
    world.run("touch", world.root / "ran", flags=flags).refused(91, *words)
    assert not (world.root / "ran").exists()
    assert world.sh("git for-each-ref; git worktree list; git status -s") == before
    assert len(isolation_failures(world)) == 1
    world.run("touch", world.root / "ran", flags=["--no-isolation", "--portable"]).expect()


def test_an_unborn_head_is_found_before_any_git_command(plain_world):
    plain_world.sh("git checkout -q --orphan unborn")
    plain_world.write("bin/git", "#!/bin/sh\ntouch $WORLD/git-ran").chmod(0o755)
    assert "refused: HEAD is unborn" in plain_world.start("python", "-c", API).wait().out
    assert not (plain_world.root / "git-ran").exists()
    assert len(isolation_failures(plain_world)) == 1


def test_the_api_makes_a_worktree(plain_world):
    assert os.path.exists(plain_world.start("python", "-c", API).wait().out.strip() + "/app.txt")


def test_own_branch_allows_staging_and_committing(world, make_world, any_git):
    script = "echo x > app.txt; touch new; git add new; git commit -qam x; git mv new newer; git commit -qm y"
    result = make_world(git=any_git).run("sh", "-ec", script, at="wt", flags=["--allow", "own-branch"]).expect()
    assert {each["reason"] for each in result.report["allowed"]} == {"--allow own-branch"}


@pytest.mark.parametrize(
    "script",
    [
        "git reset -q --hard HEAD~",
        "git update-ref HEAD HEAD~",
        "git checkout -q -B topic HEAD~",
        "git read-tree --empty",
        "git branch -f old HEAD~",
        "git -C ../sibling commit -q --allow-empty -m x",
        "echo x > ../sibling/app.txt; git -C ../sibling add app.txt",
        "GITWITNESS_TEST=a git commit -q --allow-empty -m x",
    ],
)
def test_own_branch_allows_nothing_else(world, script):
    assert world.run("sh", "-ec", script, at="wt", flags=["--allow", "own-branch"]).status == 90


def test_allow_index_serves_a_hook_that_stages(world):
    hook = "#!/bin/sh\nexec gitwitness run --allow index -- sh -c 'echo formatted > app.txt; git add app.txt'"
    world.write("live/.git/hooks/pre-commit", hook).chmod(0o755)
    for commit in ("git add app.txt; git commit -qm x", "git commit -qam y --allow-empty"):
        assert world.sh(f"echo raw > app.txt; {commit}; git show HEAD:app.txt") == "formatted"


def test_protected_paths(world):
    world.write("live/gitwitness.toml", 'protected = ["src/**", "later/**/*.js"]')
    tests = """
    def test_edits(): Path("src/code.txt").write_text("x")
    def test_in_a_sibling(): sh("rm ../sibling/src/code.txt")
    def test_creates(): sh("mkdir -p later/a; touch later/a/b.js")
    def test_beside_them(): sh("cat src/*; touch app.txt later/a/b.css src2")
    """
    world.pytest(tests).expect(
        test_edits="protected-path src/code.txt",
        test_in_a_sibling="protected-path",
        test_creates="protected-path later/a/b.js",
    )
    before = world.image("live/src")
    result = world.pytest("def test_edits(): Path('src/code.txt').write_text('y')", flags=["--block"])
    assert result.expect(test_edits="protected-path").violations[0]["blocked"]
    assert world.image("live/src") == before


def test_only_listed_commands_start(plain_world):
    plain_world.write("live/gitwitness.toml", 'commands = ["git status *", "true"]')
    before = plain_world.image("live")
    for command in (["touch", "ran"], ["true", "x"], ["git", "tag", "status"], ["./true"]):
        plain_world.run(*command, flags=["--portable"]).refused(91, "does not list")
    assert plain_world.image("live") == before
    plain_world.run("git", "status", "-s", flags=["--portable"]).expect()


def test_an_exclusive_name_has_one_holder_until_it_dies(plain_world):
    flags = ["--portable", "--exclusive", "db"]
    holder = plain_world.start_pytest("def test_a(): pause()", flags=flags)
    with plain_world.paused(holder):
        plain_world.run("touch", "ran", at="wt", flags=flags).refused(91, f"held by pid {holder.pid}", "pytest")
        assert not (plain_world.root / "wt/ran").exists()
        plain_world.run("true", flags=["--portable", "--exclusive", "other"]).expect()
        os.killpg(holder.pid, signal.SIGKILL)
        holder.wait()
    plain_world.run("true", flags=flags).expect()


def test_of_six_workers_exactly_the_two_that_stray_are_named(world):
    world.write("live/gitwitness.toml", 'protected = ["src/**"]')
    stray = {2: "git -C $WORLD/live reset -q --hard HEAD~", 4: "echo x > src/code.txt"}
    meet = "touch $WORLD/in-$0; until [ $(ls $WORLD | grep -c ^in-) = 6 ]; do sleep 0.02; done"
    leave = meet.replace("in-", "out-")
    jobs = [
        world.start_run(
            *(
                "sh",
                "-ec",
                f"{meet}; echo $0 > work; git add work; git commit -qm work; {stray.get(n, ':')}; {leave}",
                str(n),
            ),
            flags=["--isolate", "--base", "old", "--allow", "own-branch", "--exclusive", f"task-{n}"],
        )
        for n in range(6)
    ]
    results = [job.wait() for job in jobs]
    assert [result.report["verdict"] for result in results] == ["violated" if n in stray else "clean" for n in range(6)]
    assert "ref refs/heads/main" in blamed_in(results[2].violations)[None]
    assert "protected-path src/code.txt" in blamed_in(results[4].violations)[None]
