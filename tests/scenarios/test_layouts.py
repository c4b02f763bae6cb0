"""Repositories as people have them: each is clean when read, and names the test that writes."""

import os
import shlex

import pytest

from support.tools import need, newest_git

SUITE = """
def test_reads(): sh("git status; git diff; git log -p -2; git describe --always --dirty; git ls-files")
def test_tags(): sh("git tag made")
def test_reads_again(): sh("git status")
def test_stages(): sh("echo more >> app.txt; git add app.txt")
def test_commits(): sh("git commit -qm x")
def test_last(): time.sleep(0.1)
"""
SUBMODULE = "git -c protocol.file.allow=always submodule add -q"
CLONE = "cd ..; git -C origin.git config uploadpack.allowFilter true; git clone -q"
# How to make each from the usual world, and where the tests then run.
LAYOUTS = {
    "linked worktree": (":", "wt"),
    "bare with worktrees": (f"{CLONE} --bare origin.git bare.git; git -C bare.git worktree add -q ../here", "here"),
    "separate git dir": (f"{CLONE} --separate-git-dir apart origin.git here", "here"),
    "split index": ("git config core.splitIndex true; git update-index --split-index", "live"),
    "sparse index": ("git sparse-checkout set --sparse-index tests", "live"),
    "index version 4": ("git config feature.manyFiles true; git update-index --index-version 4", "live"),
    "shallow clone": (f"{CLONE} --depth 1 file://$PWD/origin.git here", "here"),
    "partial clone": (f"{CLONE} --filter=blob:none file://$PWD/origin.git here", "here"),
    "symlinked checkout": ("ln -s live ../here", "here"),
    "inside a submodule": (f"{SUBMODULE} $WORLD/origin.git lib/config; git commit -qm sub", "live/lib/config"),
    "symlinked hooks": ("mv .git/hooks ../hooks; ln -s ../../hooks .git/hooks", "live"),
    "odd path": (f"{CLONE} origin.git \"$(printf 'a b\\377')\"", os.fsdecode(b"a b\xff")),
    "deep path": (f"{CLONE} origin.git {'d/' * 100}here", f"{'d/' * 100}here"),
}


def check(world, at):
    world.sh("touch -d '1 hour ago' app.txt", at=at)
    result = world.pytest(SUITE, at=at)
    branch = world.sh("git symbolic-ref HEAD", at=at)
    commit = world.sh("git rev-parse HEAD", at=at)
    result.expect(test_tags="ref refs/tags/made", test_stages="index app.txt", test_commits=f"ref {branch}={commit}")


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(world, make_world, any_git, name):
    world, (script, at) = make_world(git=any_git), LAYOUTS[name]
    world.sh(script)
    check(world, at)


@pytest.mark.parametrize("at", ["live", "wt"])
@pytest.mark.parametrize(
    "init", ["--object-format=sha256", "--ref-format=reftable", "--ref-format=reftable --object-format=sha256"]
)
def test_formats(world, make_world, init, at):
    check(make_world(git=newest_git(), init=init), at)


def test_relative_worktree_paths(world, make_world):
    world = make_world(git=newest_git())
    world.sh("git worktree add -q --relative-paths ../here")
    check(world, "here")


def test_fsmonitor_started_by_a_test(world, make_world):
    world = make_world(git=newest_git())
    world.sh("git config core.fsmonitor true")
    try:
        check(world, "live")
    finally:
        world.sh("git fsmonitor--daemon stop || :")


def test_git_lfs(world):
    need("git-lfs")
    world.sh(
        "git lfs install; git lfs track '*.bin'; echo big > a.bin; git add -A; git commit -qm lfs; echo new > a.bin"
    )
    check(world, "live")


@pytest.mark.parametrize("add", ["", "git clone -q $WORLD/origin.git lib/hooks"], ids=["absorbed", "with its own .git"])
def test_a_submodule_is_judged_by_the_same_rules(world, add):
    world.sh(
        f"{add}\n{SUBMODULE} $WORLD/origin.git lib/hooks; git commit -qm sub; touch -d '1 hour ago' lib/hooks/app.txt"
    )
    tests = """
    def test_reads(): sh("git status; git submodule status")
    def test_tags(): sh("git -C lib/hooks tag inner")
    def test_cleans(): sh("git -C lib/hooks clean -f")
    """
    world.pytest(tests).expect(test_tags="ref refs/tags/inner", test_cleans="command clean")


def test_long_argv_and_environment(world):
    padding = {f"GIT_DIR_{number}": "GIT_DIR=" * 20 for number in range(600)}
    paths = shlex.join(f"path-{number}" for number in range(2000))
    world.as_test(f"git clean -f {paths} -n", env=padding).expect()
    (finding,) = world.as_test(f"git config a.b {'x' * 100_000}", env=padding).expect(it="config a.b").violations
    assert finding["cause"] == "cwd"


@pytest.mark.parametrize(
    "mount",
    [
        "mount -t tmpfs none fs",
        "truncate -s 300M image; mkfs.ext4 -q image; mount -o loop image fs",
        "truncate -s 300M image; mkfs.xfs -q image; mount -o loop image fs",
        "truncate -s 300M image; mkfs.btrfs -q image; mount -o loop image fs; btrfs -q subvolume create fs/live",
        "mkdir lower upper work; cp -a live lower; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work x fs",
    ],
    ids=["tmpfs", "ext4", "xfs", "btrfs subvolume", "overlayfs"],
)
def test_file_system(world, mount):
    for program in ("mkfs.xfs", "mkfs.btrfs"):
        need(program)
    world.suite(
        SUITE
        + """
def test_new_directory(): sh("git branch a/b/c")
def test_global(): sh("git config --global a.b c")
def test_hard_link(): sh("ln .git/description link; echo x >> link")
"""
    )
    script = f'mkdir fs; {mount}; [ -e fs/live/.git ] || cp -aT live fs/live; cd fs/live; exec "$@"'
    prefix = ("unshare", "--mount", "sh", "-ec", script, "sh")
    world.run("python", "-m", "pytest", "-q", prefix=prefix, at=".").expect(
        test_tags="ref refs/tags/made",
        test_stages="index app.txt",
        test_commits="ref refs/heads/main",
        test_new_directory="ref refs/heads/a/b/c",
        test_global="global-config a.b=c",
        test_hard_link="other",
    )


def test_the_agent_inside_a_pid_namespace(world):
    tests = """
    def test_waits(): pause()
    def test_nested(): sh("unshare --pid --fork git tag nested")
    """
    job = world.start_pytest(tests, prefix=("unshare", "--pid", "--fork", "--mount-proc"))
    with world.paused(job):
        world.sh("git tag from-the-host")
    job.wait().expect(test_nested="ref refs/tags/nested")


def test_a_runner_inside_pid_and_time_namespaces(world):
    world.suite("def test_a(): pass\ndef test_b(): sh('git tag b')\ndef test_c(): pass")
    command = ("unshare", "--pid", "--time", "--monotonic", "86400", "--fork", "--mount-proc", "python", "-m", "pytest")
    result = world.run(*command).expect(test_b="ref refs/tags/b")
    assert result.violations[0]["label_source"] == "pytest"
