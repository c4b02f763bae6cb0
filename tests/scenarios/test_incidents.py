"""The ways in which real suites have damaged their own repository, and the look-alikes that are innocent."""

import contextlib
import shlex

import pytest

from support.tools import stopped
from support.world import PYTEST


def from_hook(world, hook, outer, tests):
    world.suite(tests, "wt")
    report = world.root / "report.json"
    command = shlex.join(["gitwitness", "run", "--report", str(report), "--", *PYTEST])
    world.write(f"live/.git/hooks/{hook}", f"#!/bin/sh\n{command}\necho $? > $WORLD/status\nexit 1\n").chmod(0o755)
    result = world.start("sh", "-c", outer, at="wt", report=report).wait()
    result.status = int((world.root / "status").read_text())
    return result


def test_a_hooks_git_dir_is_inherited(world):
    tests = """
    def test_before(): pass
    def test_throwaway(tmp_path): sh("git init", tmp_path)
    def test_after(): pass
    """
    result = from_hook(world, "pre-push", "git push origin topic", tests).expect(test_throwaway="config core.bare=true")
    (finding,) = result.violations
    assert (finding["cause"], finding["phase"], finding["late"]) == ("inherited-git-dir", "call", False)
    assert [process["argv"][0] for process in finding["ancestry"][:3]] == ["git", "sh", "python"]
    assert finding["ancestry"][-1]["pid"] == 1
    assert "1 failed, 2 passed" in result.text
    for words in ("core.bare  false → true", "└─ git init", "git inherited GIT_DIR=", "git config core.bare false"):
        assert words in result.out


def test_a_hooks_index_file_is_inherited(world):
    tests = """
    def test_stages(tmp_path): sh("unset GIT_DIR; git init; touch new; git add new", tmp_path)
    """
    result = from_hook(world, "pre-commit", "git commit --allow-empty -m x", tests).expect(test_stages="index new")
    assert result.violations[0]["cause"] == "inherited-index-file"


def test_the_git_that_started_the_hook_is_an_outsider(world):
    from_hook(world, "pre-commit", "echo x > app.txt; git commit -am x", "def test_reads(): sh('git status')").expect()


@pytest.mark.parametrize(
    ("script", "cause", "change"),
    [
        ("mkdir -p tmp/t; cd tmp/t; git config user.name Fixture", "walk-up", "config user.name=Fixture"),
        ('git -C "$UNSET" tag fixture', "cwd", "ref refs/tags/fixture"),
        ("cd src; git tag fixture", "cwd", "ref refs/tags/fixture"),
        ("cd /; git -C $WORLD/live tag fixture", "explicit-path", "ref refs/tags/fixture"),
        ("cd /; GIT_DIR=$WORLD/live/.git git tag fixture", "explicit-path", "ref refs/tags/fixture"),
        (
            "cp -a ../wt $TMPDIR/c; cd $TMPDIR/c; git commit --allow-empty -m x",
            "copied-gitfile",
            "ref refs/heads/topic",
        ),
    ],
)
def test_the_cause_is_named(world, script, cause, change):
    assert world.as_test(script).expect(it=change).violations[0]["cause"] == cause


GUILTY = {
    "another branch's config": ("git config branch.old.remote origin", "config branch.old.remote=origin"),
    "a packed ref": ("git update-ref -d refs/heads/old", "ref refs/heads/old=None"),
    "a leaked worktree": ("git worktree add -b j/a $TMPDIR/a; rm -r $TMPDIR/a", ["worktree", "ref refs/heads/j/a"]),
    "a hook": ("echo exit 1 > .git/hooks/commit-msg", "hook commit-msg"),
    "a hook's mode": ("chmod -x .git/hooks/commit-msg", "hook commit-msg"),
    "a hook's mode put back": ("sleep 0.02; chmod -x .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg", "hook"),
    "made and removed": ("git tag x; git tag -d x", "ref refs/tags/x"),
    "made and removed in a new directory": ("git branch a/b; git branch -D a/b", "ref"),
    "a directory made and removed": ("mkdir .git/d; touch .git/d/f; rm -r .git/d", "other"),
    "a stale lock after one that was dropped": ("touch .git/a.lock; rm .git/a.lock; touch .git/a.lock", "lock"),
    "a stale lock in a new directory": ("mkdir .git/refs/heads/a; touch .git/refs/heads/a/b.lock", "lock"),
    "staged and unstaged": ("touch new; git add new; git rm -q --cached new", "index"),
    "put back": ("git checkout -q --detach HEAD~; git checkout -q -", "head"),
    "the same bytes": ("git config core.bare false", "config core.bare"),
    "the git dir deleted": ("rm -rf .git", "head"),
    "the git dir moved and back": ("mv .git away; mv away .git", "other"),
    "the checkout moved and back": ("cd ..; mv live away; mv away live", "other"),
    "the git dir's mode": ("chmod 700 .git", "other"),
    "any other path": ("echo x > .git/info/exclude", "other"),
    "merge state": ("mkdir .git/rebase-merge", "state"),
    "a reflog": ("git reflog expire --expire=now --all", "reflog"),
    "gc": ("git gc -q --prune=now", "object"),
    "staging": ("echo x > app.txt; git add app.txt", "index app.txt"),
    "discarding edits": ("echo x > app.txt; git checkout .", "index"),
    "a stale lock": ("touch .git/index.lock", "lock"),
    "an object deleted": ("rm -f $(find .git/objects/?? -type f | head -n 1)", "object"),
    "an object replaced": ("echo x > x; mv -f x $(find .git/objects/?? -type f | head -n 1)", "object"),
    "a clone's shared object": (
        "git clone -q . $TMPDIR/c; echo x > $(find $TMPDIR/c/.git/objects/?? -type f | head -n 1)",
        "object",
    ),
    "a hard-linked copy": ("cp -al . $TMPDIR/c; git -C $TMPDIR/c commit --allow-empty -m x", "reflog"),
    "a symlink": ("ln -s $PWD/.git/config $TMPDIR/l; echo '[a] b = c' >> $TMPDIR/l", "config a.b=c"),
    "deep new directories": ("git branch a/b/c/d/e", "ref refs/heads/a/b/c/d/e"),
    "a new directory moved in": (
        "mkdir -p $TMPDIR/d/e; cp .git/ORIG_HEAD .git/HEAD $TMPDIR/d/e || :; mv $TMPDIR/d .git/refs",
        "ref",
    ),
    "global config": ("git config --global user.name Fixture", "global-config user.name=Fixture"),
    "a new XDG config": ("mkdir -p ~/.config/git; echo '[a] b = c' > ~/.config/git/config", "global-config a.b=c"),
    "a linked worktree's gitfile": ("rm ../wt/.git", "worktree wt"),
    "clean": ("touch notes; git clean -fd", "command clean"),
    "clean by alias": ("git -c alias.tidy='clean -f' tidy", "command clean"),
    "apply": ("git diff HEAD HEAD~ > $TMPDIR/p; git apply $TMPDIR/p", "command apply"),
    "restore from a commit": ("git restore -s HEAD~ app.txt", "command restore"),
    "push to a path": ("git push -q ../origin.git HEAD:refs/heads/x", "command push"),
    "worktree remove": ("git worktree remove ../sibling", "command worktree"),
    "a push into it": (
        "git clone -q . $TMPDIR/c; git -C $TMPDIR/c push -q origin HEAD:refs/heads/x",
        "ref refs/heads/x",
    ),
}


@pytest.fixture(params=["prompt agent", "stalled agent"])
def as_test(request, world):
    """No verdict may hang on how the events fall into batches."""
    return world.as_test if request.param == "prompt agent" else world.as_test_unheard


@pytest.mark.parametrize("name", GUILTY)
def test_guilty(as_test, name):
    script, changes = GUILTY[name]
    as_test(script).expect(it=changes)


INNOCENT = {
    "reading": "git status; git describe --always --dirty; git diff; git stash list; git worktree list; git write-tree",
    "dry runs": "touch x; git add -n x; git clean -n; git commit --dry-run || :; git push -n origin HEAD:x; git gc --auto",
    "a stash that is only made": "echo x > app.txt; git stash create",
    "objects": "echo new | git hash-object -w --stdin; git hash-object -w app.txt; git commit-tree -m x HEAD^{tree}",
    "clones": "git clone -q . $TMPDIR/a; git clone -q -s . $TMPDIR/b; cd $TMPDIR/a; git gc -q; git fetch; rm -rf $TMPDIR/?",
    "a lock taken and dropped": "touch .git/index.lock; rm .git/index.lock; git config --unset no.such || :",
    "a lock dropped by its taker's child": ": > .git/HEAD.lock; rm .git/HEAD.lock",
    "a lock dropped by its taker's parent": "python -c \"import os; os.system('touch .git/a.lock'); os.unlink('.git/a.lock')\"",
    "a lock taken again and again": "for n in 1 2 3; do touch .git/index.lock; rm .git/index.lock; git status; done",
    "touched, then refreshed": "touch .git/index; git status",
    "opened, then touched": ": >> .git/config; touch .git/config; touch -d yesterday .git/config",
    "an object added and freshened": "for n in 1 2; do echo new | git hash-object -w --stdin; done",
    "an object added and cloned": "echo new | git hash-object -w --stdin; git clone -q . $TMPDIR/a; rm -rf $TMPDIR/a",
    "opened and not written": ": >> .git/config; touch .git/HEAD",
    "its own repository inside": "git init -q tmp/r; cd tmp/r; git commit --allow-empty -m x; git clean -fd; rm -rf ../r",
    "apply as a patch tool": "git diff HEAD HEAD~ > $TMPDIR/p; mkdir -p tmp/a; cd tmp/a; git apply $TMPDIR/p",
    "clean somewhere else": "mkdir $TMPDIR/e; git --work-tree=$TMPDIR/e clean -f",
    "its own index": "GIT_INDEX_FILE=$TMPDIR/index git add app.txt",
    "its own HOME": "HOME=$TMPDIR git config --global user.name Fixture; touch ~/.other",
    "working files": "echo x > app.txt; mkdir d; mv d e; rm -r e",
}


@pytest.mark.parametrize("name", INNOCENT)
def test_innocent(world, as_test, name):
    world.sh("touch -d '1 hour ago' app.txt")
    as_test(INNOCENT[name]).expect()


def test_a_commit_is_one_finding_with_its_values(world):
    before = world.sh("git rev-parse HEAD")
    (finding,) = (
        world.as_test("echo x > app.txt; git commit -qam x").expect(it=["ref", "index app.txt", "reflog"]).violations
    )
    ref = next(change for change in finding["changes"] if change["kind"] == "ref")
    assert (ref["name"], ref["before"], ref["after"]) == ("refs/heads/main", before, world.sh("git rev-parse HEAD"))


def test_files_that_steer_the_repository_from_outside(world):
    world.sh("mkdir ../hooks; git config core.hooksPath ../hooks; git config include.path ../../extra; touch ../extra")
    world.sh("mv ~/.gitconfig ../dotfile; ln -s ../dotfile ~/.gitconfig")
    tests = """
    def test_hooks_path(): sh("echo exit 1 > ../hooks/pre-commit")
    def test_include(): sh("git config -f ../extra a.b c")
    def test_symlinked_global(): sh("git config --global d.e f")
    def test_beside_them(): sh("touch ../other")
    """
    world.pytest(tests).expect(
        test_hooks_path="hook pre-commit", test_include="config a.b=c", test_symlinked_global="global-config d.e=f"
    )


def test_writers_that_are_not_git(world):
    world.sh("touch -d '1 hour ago' app.txt; touch .git/theirs.lock")
    tests = """
    def test_dulwich_refreshes():
        from dulwich import porcelain
        porcelain.status(".")
    def test_dulwich_branches():
        from dulwich import porcelain
        porcelain.branch_create(".", "from-dulwich")
    def test_dulwich_stages():
        from dulwich import porcelain
        Path("new").touch()
        porcelain.add(".", ["new"])
    def test_libgit2_reads(tmp_path):
        import pygit2
        repository = pygit2.Repository(".")
        repository.status(); repository.create_blob(b"new"); repository.index.write()
        pygit2.clone_repository(".", tmp_path)
    def test_libgit2_tags():
        import pygit2
        repository = pygit2.Repository(".")
        repository.references.create("refs/tags/from-libgit2", repository.head.target)
    def test_gitpython_configures():
        import git
        with git.Repo(".").config_writer() as config:
            config.set_value("a", "b", "c")
    def test_maps_and_stores():
        with open(COMMON / "config", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            at = memory.find(b"filemode = true")
            memory[at : at + 15] = b"filemode = no  "
    def test_maps_and_reads():
        with open(COMMON / "config", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            assert memory.find(b"core") > 0
    def test_takes_anothers_lock():
        os.unlink(COMMON / "theirs.lock")
    """
    world.pytest(tests).expect(
        test_dulwich_branches="ref refs/heads/from-dulwich",
        test_dulwich_stages="index new",
        test_libgit2_tags="ref refs/tags/from-libgit2",
        test_gitpython_configures="config a.b=c",
        test_maps_and_stores="config core.filemode=no",
        test_takes_anothers_lock="lock",
    )


def test_tests_after_a_new_git_dir_are_still_judged(world):
    tests = """
    def test_replaces(): sh("rm -rf .git; git init")
    def test_innocent(): sh("git status")
    def test_configures(): sh("git config a.b c")
    """
    world.pytest(tests).expect(test_replaces="head", test_configures="config a.b=c")


def test_a_siblings_work_fails_nothing(make_world, world, any_git):
    world = make_world(git=any_git)
    job = world.start_pytest("def test_waits(): pause(); sh('git status')", at="wt")
    with world.paused(job):
        world.sh(
            """git commit -q --allow-empty -m work; git push -q -u origin sibling; git branch -q -D old
            git worktree add -q -b a/b ../another origin/main; git fetch -q --prune; git gc -q
            git worktree remove ../another; git config --global a.b c; touch x; git stash -qu""",
            at="sibling",
        )
    result = job.wait().expect()
    assert "refs/heads/old" in [change["name"] for each in result.report["outsiders"] for change in each["changes"]]


def test_a_touch_of_a_file_that_a_sibling_has_just_replaced(world):
    tests = """
    def test_opens(): global fd; fd = os.open(COMMON / "config", os.O_WRONLY); pause()
    def test_touches(): os.utime(fd); os.close(fd)
    """
    job = world.start_pytest(tests)
    with world.paused(job):
        # Its mtime is then older than its ctime, as after a chmod.
        world.sh("cp .git/config .git/config.lock; sleep 0.02; mv .git/config.lock .git/config")
    job.wait().expect()


def test_a_touch_is_not_taken_for_anothers_chmod(world):
    job = world.start_pytest("def test_touches(): pause(); sh('touch .git/config'); pause('touched')")
    with contextlib.ExitStack() as stall:
        with world.paused(job):
            stall.enter_context(stopped(world.agents()[0].pid))
            world.sh("chmod 600 .git/config")
        with world.paused(job, "touched"):
            stall.close()
    result = job.wait()
    assert (result.violations, result.gaps) == ([], {"unknown writer"})


def test_a_change_that_no_event_explains_is_a_gap(world):
    """A mapping that is still open when the run ends has given no event."""
    script = "import mmap, time; f = open('.git/config', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[1:5] = b'CORE'"
    job = world.start_pytest("def test_waits(): pause()")
    with world.paused(job):
        mapper = world.start("python", "-c", f"{script}; open('../mapped', 'w'); time.sleep(60)")
        with world.paused(mapper, "mapped"):
            pass
    result = job.wait()
    assert (result.status, result.report["verdict"], result.gaps) == (91, "incomplete", {"unexplained change"})
