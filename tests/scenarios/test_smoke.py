"""Each kernel mechanism once, in a single run: what is worth an emulated kernel's time."""


def test_smoke(world):
    tests = """
    def test_reads(): sh("git status")
    def test_waits(): pause()
    def test_grandchild(tmp_path): sh("GIT_DIR=$WORLD/live/.git/worktrees/wt git init", tmp_path)
    def test_new_directory(): sh("git branch a/b")
    def test_hard_link(): sh("ln .git/description link; echo x >> link")
    def test_no_write(): sh("git -C ../wt --work-tree=. clean -f")
    def test_nested_namespace(): sh("unshare --pid --fork git config --global a.b c")
    def test_thread():
        thread = threading.Thread(target=(COMMON / "hooks/new").touch); thread.start(); thread.join()
    """
    job = world.start_pytest(tests, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    with world.paused(job):
        world.sh("git commit -q --allow-empty -m work", at="sibling")
    job.wait().expect(
        test_grandchild="config core.bare=true",
        test_new_directory="ref refs/heads/a/b",
        test_hard_link="other",
        test_no_write="command clean",
        test_nested_namespace="global-config a.b=c",
        test_thread="hook new",
    )
