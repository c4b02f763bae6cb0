"""Refusing at the call site, portable mode, --block and --provoke."""

import pytest

from support.daemon import Daemon
from support.world import PYTEST, blamed_in

DIRECT = """
def git(*arguments, **options):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, **options)
"""


@pytest.mark.parametrize("flags", [(), ("--portable",)], ids=["kernel", "portable"])
def test_a_direct_command_is_refused_before_it_starts(world, flags):
    tests = (
        DIRECT
        + """
def test_commits(): git("commit", "--allow-empty", "-m", "x")
def test_hides_it():
    try: git("config", "user.name", "x")
    except Exception: pass
def test_shell(): os.system("git tag x")
def test_from_elsewhere(tmp_path): git("-C", str(WORLD / "wt/src"), "branch", "x", cwd=tmp_path)
def test_inherits(tmp_path): git("init", cwd=tmp_path, env={**os.environ, "GIT_DIR": str(COMMON / "worktrees/wt")})
def test_global(): git("config", "--global", "a.b", "c")
def test_reading_forms():
    for line in ("stash list", "tag -l", "config user.name", "remote -v", "branch --contains HEAD", "clean -n"):
        git(*line.split())
def test_own_repository():
    os.makedirs("tmp/own/sub")
    git("init", cwd="tmp/own"); git("commit", "--allow-empty", "-m", "x", cwd="tmp/own/sub"); git("init", "tmp/two")
def test_behind_a_ceiling():
    os.makedirs("tmp/plain")
    subprocess.run(["git", "tag", "x"], cwd="tmp/plain", env={**os.environ, "GIT_CEILING_DIRECTORIES": os.getcwd()})
def test_own_index(tmp_path): git("add", "app.txt", env={**os.environ, "GIT_INDEX_FILE": str(tmp_path / "index")})
"""
    )
    before = world.image("live/.git/refs", "live/.git/logs", "home")
    result = world.pytest(tests, flags=flags).expect(
        test_commits="command commit",
        test_hides_it="command config",
        test_shell="command tag",
        test_from_elsewhere="command branch",
        test_inherits="command init",
        test_global="command config",
    )
    assert "6 failed, 4 passed" in result.out
    assert all(each["blocked"] and each["call_site"].startswith("tests/test_case.py:") for each in result.violations)
    assert world.image("live/.git/refs", "live/.git/logs", "home") == before


@pytest.mark.parametrize("flags", [(), ("--portable",)], ids=["kernel", "portable"])
def test_allowed_commands_are_not_refused(world, flags):
    world.write("live/gitwitness.toml", '[[allow]]\nkind = "config"\nname = "core.hooksPath"\nreason = "husky"')
    tests = (
        DIRECT
        + """
def test_by_rule(): git("config", "core.hooksPath", ".husky")
@pytest.mark.gitwitness_allow(reason="tags on purpose", kind="ref")
def test_by_marker(): git("tag", "x")
def test_other_key(): git("config", "core.bare", "true")
def test_other_command(): git("tag", "y")
"""
    )
    result = world.pytest(tests, flags=flags).expect(test_other_key="command", test_other_command="command")
    assert "husky" in [each["reason"] for each in result.report["allowed"]]
    assert world.sh("git tag") == "x"


def test_portable_mode_needs_no_privilege_and_says_what_it_cannot_see(alice):
    alice.suite(
        """
        @pytest.fixture(scope="session")
        def wide(): sh("git config --global a.b c")
        def test_grandchild(): sh("git config core.x y")
        def test_innocent(wide): sh("git status; git gc -q")
        def test_commits(): sh("git commit --allow-empty -m x")
        def test_hook(): sh("echo exit 1 > .git/hooks/pre-push")
        def test_library():
            from dulwich import porcelain
            porcelain.status("."); porcelain.branch_create(".", "made")
        def test_opens_only(): open(COMMON / "config", "a").close()
        """
    )
    result = alice.start(*PYTEST, "--gitwitness=portable").wait()
    result.refused(1, "4 failed, 2 passed", "changed during tests/test_case.py::test_grandchild", "It cannot see")
    for words in (
        "changed during fixture wide",
        "test_library changed the live",
        "refs/heads/made",
        "core.x  (none) → y",
    ):
        assert words in result.out


def test_portable_mode_passes_a_siblings_work(make_world, any_git):
    world = make_world(git=any_git)
    job = world.start_pytest("def test_waits(): pause()", at="wt", flags=["--portable"])
    with world.paused(job):
        world.sh(
            """git commit -q --allow-empty -m work; git push -q -u origin sibling; git branch -q -D old
            git worktree add -q -b another ../another origin/main; git gc -q; git fetch -q --prune""",
            at="sibling",
        )
    assert job.wait().expect().report["mode"] == "portable"


def test_portable_mode_for_any_command(plain_world):
    result = plain_world.run("sh", "-c", "git checkout -q --detach", flags=["--portable"]).expect_blamed({None: "head"})
    assert result.violations[0]["confidence"] == "snapshot"
    assert (
        plain_world.gitwitness("violations", "--run", "last", "--format", "json").json()["violations"]
        == result.violations
    )


def test_portable_mode_under_xdist_lists_candidates_rather_than_guess(plain_world):
    tests = """
    def test_guilty(): until((WORLD / "ready").exists); sh("git config a.b c"); (WORLD / "done").touch()
    def test_innocent(): (WORLD / "ready").touch(); until((WORLD / "done").exists)
    """
    (finding,) = (
        plain_world.pytest(tests, "-n", "2", flags=["--portable"]).expect_blamed({None: "config a.b=c"}).violations
    )
    assert sorted(finding["candidates"]) == ["tests/test_case.py::test_guilty", "tests/test_case.py::test_innocent"]


BLOCKED = """
def test_reads(): sh("git status; git diff; git describe --always --dirty; git clone -q . $TMPDIR/c")
def test_renames_across(tmp_path): (tmp_path / "f").touch(); os.rename(tmp_path / "f", "f")
def test_waits(): pause()
def test_commits(): sh("git commit --allow-empty -m x", check=False)
def test_inherits(tmp_path): sh("GIT_DIR=$WORLD/live/.git git init", tmp_path, check=False)
def test_index(tmp_path): sh("git init; touch f; GIT_INDEX_FILE=$WORLD/live/.git/index git add f", tmp_path, check=False)
def test_global(): sh("git config --global a.b c", check=False)
def test_hook():
    with pytest.raises(OSError): (COMMON / "hooks/commit-msg").write_text("x")
def test_library():
    from dulwich import porcelain
    with pytest.raises(OSError): porcelain.branch_create(".", "x")
def test_escapes():
    for script in ("mv .git x", "rm -rf .git/HEAD", "ln .git/config link", "mv ../live ../x", "mv $WORLD $WORLD.x", "rm ../wt/.git"):
        assert sh(f"{script} && echo escaped", check=False) == "", script
"""


@pytest.mark.parametrize("user", ["root", "unprivileged"])
def test_block(world, request, user):
    if user == "unprivileged":
        world = request.getfixturevalue("alice")
        Daemon(world)
    world.sh("touch -d '1 hour ago' app.txt")
    job = world.start_pytest(BLOCKED, flags=["--block"])
    with world.paused(job):
        world.sh("git commit -q --allow-empty -m work", at="sibling")
        before = world.image("live/.git", "home")
    result = job.wait().expect(
        test_commits="command commit",
        test_inherits="command init",
        test_index="command add",
        test_global="command config",
        test_hook="hook commit-msg",
        test_library="ref refs/heads/x",
    )
    assert all(each["blocked"] for each in result.violations)
    assert "6 failed, 4 passed" in result.out
    assert world.image("live/.git", "home") == before


def test_block_closes_the_way_in_by_cwd_and_descriptor(world):
    before = world.image()
    world.sh("gitwitness run --block -- sh -c '! echo x >> config && ! echo x >&7' 7>> config", at="live/.git")
    assert world.image() == before


def test_block_that_cannot_be_proved_starts_nothing(alice):
    Daemon(alice)
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --bounding-set -all --inh-caps -all "$@"'
    prefix = ("unshare", "--map-root-user", "sh", "-ec", script, "sh")
    alice.run("touch", "ran", flags=["--block"], prefix=prefix).refused(91, "could not be made read-only")
    assert not (alice.live / "ran").exists()


def test_provoke_names_the_tests_that_a_hook_would_turn_on_the_repository(world):
    tests = """
    def test_wrecks_it(tmp_path): sh("git init; git config core.bare true; rm -rf $GIT_DIR", tmp_path)
    def test_is_not_framed(): sh("git status >/dev/null || git init; git log -1; git diff --quiet -- app.txt")
    def test_is_not_hidden(tmp_path): sh("touch f; git add f; git commit -m x", tmp_path)
    def test_scrubs(tmp_path): sh("unset $(git rev-parse --local-env-vars); git init; git commit --allow-empty -m x", tmp_path)
    def test_index_only(tmp_path): sh("unset GIT_DIR; git init; touch f; git add f", tmp_path)
    """
    world.suite(tests)
    before = world.image("live/.git", "home", "origin.git")
    result = world.run(*PYTEST, flags=["--provoke"])
    result.expect(test_wrecks_it="config", test_is_not_hidden="ref refs/heads/topic", test_index_only="index f")
    assert "3 failed, 2 passed" in result.out
    assert "would have changed" in result.err
    assert {each["cause"] for each in result.violations} >= {"inherited-git-dir", "inherited-index-file"}
    assert world.image("live/.git", "home", "origin.git") == before
    assert not list((world.root / "tmp").glob("gitwitness-*"))


def test_provoke_still_watches_the_live_repository(world):
    result = world.as_test("unset GIT_DIR GIT_INDEX_FILE; git tag x", flags=["--provoke"]).expect(it="ref refs/tags/x")
    assert [each["decoy"] for each in result.violations] == [False]
    assert blamed_in(world.as_test("git clean -f src", flags=["--provoke"]).violations).keys() == {"it"}
