from pathlib import Path

import pytest

from support.world import PYTEST, blamed_in


def test_phases_and_wider_fixtures(world):
    tests = """
    sh("git tag at-import")

    @pytest.fixture(scope="session", autouse=True)
    def identity(request):
        sh("git config --global user.name Fixture")
        helper = subprocess.Popen(["sh", "-c", "read go; git tag by-helper"], stdin=subprocess.PIPE)
        yield helper, request
        sh("git tag session-teardown")

    @pytest.fixture
    def narrow():
        sh("git tag setup")
        yield
        sh("git tag teardown")

    def test_first(): pass
    def test_phases(narrow): sh("git tag call")
    def test_wakes_the_helper(identity):
        identity[0].communicate(b"\\n")
        identity[1].addfinalizer(lambda: sh("git tag added-finalizer"))
    def test_last(): pass
    """
    result = world.pytest(tests)
    tags = ["ref refs/tags/" + name for name in ("by-helper", "session-teardown", "added-finalizer")]
    result.expect_blamed(
        {None: "ref refs/tags/at-import", "test_phases": "ref", "fixture:identity": ["global-config", *tags]}
    )
    phases = {each["changes"][0]["name"].rpartition("/")[2]: each["phase"] for each in result.violations}
    assert [phases[name] for name in ("at-import", "setup", "call", "teardown")] == [
        "collection",
        "setup",
        "call",
        "teardown",
    ]
    assert "1 failed, 3 passed, 1 error" in result.out
    assert result.report["tests_seen"] == 4


def test_late_writers_are_blamed_on_the_test_that_left_them(world):
    tests = """
    go, done = threading.Event(), threading.Event()
    def test_leaves_a_daemon():
        script = f"(until [ -e {WORLD}/go ]; do sleep 0.01; done; git config core.x y) &"
        subprocess.run(["sh", "-c", script], env={"PATH": os.environ["PATH"]}, start_new_session=True)
    def test_leaves_a_thread():
        threading.Thread(target=lambda: (go.wait(), (COMMON / "description").write_text("x"), done.set())).start()
    def test_bystander():
        (WORLD / "go").touch(); go.set(); done.wait()
        until(lambda: "x = y" in (COMMON / "config").read_text())
    """
    result = world.pytest(tests).expect(test_leaves_a_daemon="config core.x=y", test_leaves_a_thread="other")
    assert {(each["late"], each["during"]) for each in result.violations} == {
        (True, "tests/test_case.py::test_bystander")
    }
    assert "3 passed" in result.out


def test_portable_mode_knows_a_late_thread_too(plain_world):
    tests = """
    go = threading.Event()
    thread = threading.Thread(target=lambda: (go.wait(), (COMMON / "description").write_text("x")))
    def test_leaves_a_thread(): thread.start()
    def test_bystander(): go.set(); thread.join()
    """
    assert plain_world.pytest(tests, flags=["--portable"]).expect(test_leaves_a_thread="other").violations[0]["late"]


def test_a_shared_thread_pool_works_for_whoever_gave_it_the_job(world):
    tests = """
    from concurrent.futures import ThreadPoolExecutor
    pool = ThreadPoolExecutor(1)
    def test_starts_the_thread(): assert pool.submit(int, "7").result() == 7
    def test_spawns_in_it(): pool.submit(sh, "git tag x").result()
    def test_writes_in_it(): pool.submit((COMMON / "description").write_text, "x").result()
    def test_from_a_thread():
        thread = threading.Thread(target=lambda: pool.submit(sh, "git tag y").result()); thread.start(); thread.join()
    """
    result = world.pytest(tests).expect(
        test_spawns_in_it="ref refs/tags/x", test_writes_in_it="other", test_from_a_thread="ref"
    )
    assert "3 failed, 1 passed" in result.out


POOLS = {
    "executor": "ProcessPoolExecutor(1, get_context(METHOD))",
    "multiprocessing": "get_context(METHOD).Pool(1)",
    "replaced workers": "get_context(METHOD).Pool(1, maxtasksperchild=1)",
    "slowly replaced workers": "slow_to_list_workers(get_context(METHOD)).Pool(1, maxtasksperchild=1)",
    "threads": "__import__('multiprocessing.pool').pool.ThreadPool(1)",
}
POOL_SUITE = """
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
pools, pause = [], 0
def slow_to_list_workers(context):
    global pause; pause = 0.15
    start = context.Process.start
    context.Process.start = lambda process: (start(process), time.sleep(0.2))
    return context
def give(job, *arguments):
    time.sleep(pause)
    if hasattr(pools[0], "submit"): return pools[0].submit(job, *arguments).result
    return pools[0].apply_async(job, arguments).get
def test_starts_it():
    pools.append(POOL); assert [wait() for wait in [give(int, "7"), give(int, "8")]] == [7, 8]
"""


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *((kind, "fork") for kind in POOLS),
        ("executor", "spawn"),
        ("multiprocessing", "forkserver"),
        ("replaced workers", "forkserver"),
    ],
)
def test_a_shared_process_pool_works_for_whoever_gave_it_the_job(world, kind, method):
    tests = POOL_SUITE.replace("POOL", POOLS[kind].replace("METHOD", repr(method)))
    tests += """
def test_spawns_in_it(): give(os.system, "git tag x; :")()
def test_innocent(): give(os.system, "git status")()
def test_from_a_thread():
    thread = threading.Thread(target=lambda: give(os.mkdir, ".git/made")()); thread.start(); thread.join()
"""
    result = world.pytest(tests).expect(test_spawns_in_it="ref refs/tags/x", test_from_a_thread="other")
    assert "2 failed, 2 passed" in result.out


def test_a_fork_servers_child_belongs_to_the_test_that_asked_for_it(world):
    """The default way to start a process from Python 3.14 on."""
    tests = """
    def start(command):
        process = __import__("multiprocessing").get_context("forkserver").Process(target=os.system, args=[command])
        process.start(); return process
    started = []
    def test_starts_the_server(): start("git status").join()
    def test_guilty(): start("git tag x; :").join()
    def test_leaves_one(): started.append(start("until [ -e ../go ]; do sleep 0.02; done; git tag y; :"))
    def test_innocent(): start("touch ../go").join(); started[0].join()
    """
    world.pytest(tests).expect(test_guilty="ref refs/tags/x", test_leaves_one="ref refs/tags/y")


def test_a_pool_with_two_tests_jobs_at_once_names_neither(world):
    tests = POOL_SUITE.replace("POOL", "ProcessPoolExecutor(1)")
    tests += """
def test_leaves_a_job(): give(exec, "import os, time\\nwhile not os.path.exists('../go'): time.sleep(0.01)\\nos.system('git tag x')")
def test_waits_behind_it(): wait = give(int); (WORLD / "go").touch(); wait()
def test_has_it_alone(): give(os.system, "git tag y")()
"""
    world.pytest(tests).expect_blamed({None: "ref refs/tags/x", "test_has_it_alone": "ref refs/tags/y"})


MAP = "file = open(COMMON / '{}', 'r+b'); maps.append(mmap.mmap(file.fileno(), 0)); file.close()"


def test_a_mapping_that_outlives_its_test(world):
    tests = f"""
    maps = []
    def test_maps_and_stores(): {MAP.format("description")}; maps[0][:1] = b"!"
    def test_only_maps(): {MAP.format("hooks/commit-msg")}
    def test_opens_and_writes_nothing(): open(COMMON / "description", "a").close()
    def test_stores_in_anothers(): maps[1][-2:-1] = b"1"
    def test_unmaps(): maps.clear()
    def test_last(): pass
    """
    result = world.pytest(tests).expect(test_maps_and_stores="other", test_stores_in_anothers="hook commit-msg")
    assert "2 failed, 4 passed" in result.out


def test_anothers_mapping_is_not_put_on_whoever_closes_the_file_next(world):
    script = f"import mmap, pathlib, time; COMMON = pathlib.Path('.git'); maps = []; {MAP.format('config')}"
    job = world.start_pytest("def test_writes_nothing(): pause(); open(COMMON / 'config', 'a').close()")
    with world.paused(job):
        mapper = world.start(
            "python", "-c", f"{script}; maps[0][1:5] = b'CORE'; open('../mapped', 'w'); time.sleep(60)"
        )
        with world.paused(mapper, "mapped"):
            pass
    result = job.wait()
    assert (result.status, result.violations, result.gaps) == (91, [], {"unknown writer"})


FAKES = """
@pytest.fixture
def frozen():
    import freezegun
    with freezegun.freeze_time("2040-01-01"): yield
def test_freezes_time(frozen): sh("git status")
def test_fakes_the_files(tmp_path, request): sh("git status"); request.getfixturevalue("fs").create_file("/x")
def test_mocks_the_library(monkeypatch):
    import json
    sh("git status")
    for module, name in ((os, "stat"), (os, "access"), (os, "write"), (time, "monotonic_ns"), (json, "loads"), (json, "dumps")):
        monkeypatch.setattr(module, name, lambda *_, **__: 1 / 0)
def test_guilty(): sh("git config a.b c")
def test_last(): pass
"""


@pytest.mark.parametrize("flags", [(), ("--portable",)])
def test_what_a_test_fakes_does_not_mislead_the_plugin(world, flags):
    result = world.pytest(FAKES, "-p", "pyfakefs.pytest_plugin", flags=flags).expect(test_guilty="config a.b=c")
    assert "1 failed, 4 passed in" in result.out


def test_marks_from_a_false_clock_name_no_test(world):
    """As under libfaketime, which no Python code can get round."""
    tests = """
    def test_sets_the_clock():
        sys.modules["gitwitness.runners.agent_witness"].kernel_time = lambda: time.monotonic_ns() + 10**15
    def test_guilty(): (COMMON / "description").write_text("x"); sh("git tag x")
    """
    result = world.pytest(tests)
    assert (blamed_in(result.violations).keys(), result.gaps) == ({None, "test_guilty"}, {"bad adapter"})


def test_the_marks_outgrow_their_buffer(world):
    tests = """
    @pytest.mark.parametrize("n", range(211), ids=lambda n: f"{n}-{'x' * 3000}")
    def test_long(n): pass
    def test_guilty(): sh("git tag x")
    """
    assert world.pytest(tests).expect(test_guilty="ref").report["tests_seen"] == 212


def test_exactly_the_guilty_fail_under_xdist(world):
    tests = """
    @pytest.mark.parametrize("n", range(41))
    def test_many(n):
        if n == 13: (COMMON / "description").write_text("x")
        else: sh(f"git tag t{n}" if n in (7, 31) else "git status")
    """
    result = world.pytest(tests, "-n", "2")
    result.expect_blamed(
        {"test_many[7]": "ref refs/tags/t7", "test_many[31]": "ref refs/tags/t31", "test_many[13]": "other"}
    )
    assert "3 failed, 38 passed" in result.out
    assert result.report["tests_seen"] == 41


def test_the_outermost_test_wins(world):
    tests = '''
    INNER = f"""
    import os, pytest
    @pytest.fixture(scope="session")
    def wide(): yield; os.system("cd {WORLD}/live; git tag -f teardown")
    def test_inner(wide): os.system("cd {WORLD}/live; git tag -f inner")
    """
    def test_in_process(pytester):
        pytester.makepyfile(INNER); pytester.runpytest_inprocess().assert_outcomes(passed=1)
        sh("git -C $WORLD/live tag -d inner teardown")
    def test_between(): pass
    def test_subprocess(pytester):
        pytester.makepyfile(INNER); pytester.runpytest_subprocess().assert_outcomes(passed=1)
    def test_nested_run():
        sh("gitwitness run --allow ref -- gitwitness scope inner -- git tag nested")
    '''
    result = world.pytest(tests, "-p", "pytester")
    result.expect(
        test_in_process="ref refs/tags/inner", test_subprocess="ref refs/tags/teardown", test_nested_run="ref"
    )
    assert "also failed by itself" not in result.out


def test_a_label_from_above_the_run_names_nothing(world):
    labels = {"GITWITNESS_TEST": "above", "PYTEST_CURRENT_TEST": "above (call)"}
    world.run("git", "tag", "a", env=labels).expect_blamed({None: "ref"})
    world.pytest("def test_own(): sh('git tag b')", env=labels).expect(test_own="ref")


def test_an_adapters_scope_outranks_a_label(world):
    world.suite("def test_own(): sh('GITWITNESS_TEST=inner git tag b')")
    world.run("gitwitness", "scope", "outer", "--", *PYTEST).expect(test_own="ref")


def test_xfail_skip_and_reruns_erase_nothing(world):
    tests = """
    @pytest.mark.xfail
    def test_xfail(): sh("git tag a"); assert False
    def test_skip(): sh("git tag b"); pytest.skip()
    @pytest.mark.flaky(reruns=2)
    def test_rerun(): sh("git tag c", check=False)
    """
    result = world.pytest(tests).expect(test_xfail="ref", test_skip="ref", test_rerun="ref")
    assert "3 failed" in result.out


@pytest.mark.parametrize("death", ["os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_a_runner_that_dies(world, death):
    tests = f"def test_a(): pass\ndef test_dies(): (COMMON / 'description').write_text('x'); {death}"
    world.pytest(tests).expect(test_dies="other")


def test_a_stale_lock_fails_the_test_that_left_it(world):
    tests = """
    @pytest.fixture
    def locked():
        sh("touch .git/config.lock"); yield; os.unlink(COMMON / "config.lock")
    def test_simulates_contention(locked): pass
    def test_leaves_one(): sh("touch .git/HEAD.lock")
    def test_after(): pass
    def test_drops_it_later():
        script = "touch .git/a.lock; touch ../taken; read go; rm .git/a.lock"
        sys.helper = subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE); until((WORLD / "taken").exists)
    def test_lets_it(): sys.helper.communicate(b"\\n")
    """
    result = world.pytest(tests).expect(test_leaves_one="lock")
    assert "ERROR tests/test_case.py::test_leaves_one" in result.out


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_flag_opens_a_run_of_its_own(world, workers):
    world.write("live/conftest.py", "import os; os.system('git tag -f from-conftest; :')")
    world.suite("def test_guilty(): sh('git tag x')\ndef test_innocent(): pass")
    result = world.start(*PYTEST[:-1], "-n", workers, "--gitwitness", "tests").wait()
    result.refused(1, "1 failed, 1 passed", "test collection changed the live repository", "gitwitness: violated")
    assert world.gitwitness("violations", "--test", "*test_innocent", "--format", "json").json()["violations"] == []


def test_a_late_or_fixture_finding_fails_the_session(world):
    world.suite("@pytest.fixture(scope='session')\ndef wide(): yield; sh('git tag x')\ndef test_a(wide): pass")
    world.start(*PYTEST, "--gitwitness").wait().refused(1, "1 passed", "fixture wide changed")


def test_installed_but_off_it_does_nothing(plain_world):
    plain_world.suite(
        """
        def test_off():
            subprocess.run(["git", "tag", "x"], check=True)
            loaded = {name for name in sys.modules if name.startswith(("gitwitness", "psutil", "bcc", "prometheus"))}
            assert loaded == {"gitwitness", "gitwitness.runners", "gitwitness.runners.pytest_options"}
        @pytest.mark.gitwitness_allow(reason="known")
        def test_marked(): pass
        """
    )
    plain_world.start(*PYTEST, "--strict-markers").wait().refused(0, "2 passed")
    assert not (plain_world.root / "state").exists()


@pytest.mark.parametrize("flags", [(), ("--portable",)])
def test_on_it_imports_nothing_heavy_or_linux_only(world, flags):
    tests = "def test_on(): assert not {'psutil', 'bcc', 'prometheus_client', 'ctypes', 'sqlite3'} & set(sys.modules)"
    world.pytest(tests, "-p", "no:rerunfailures", flags=flags).expect()


@pytest.fixture
def pytest_alone(world):
    """A Python with pytest's files on its path, and neither gitwitness nor its entry point."""
    packages = world.root / "packages"
    packages.mkdir()
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py.py"):
        (packages / name).symlink_to(Path(pytest.__file__).parents[1] / name)
    world.suite(
        """
        @pytest.fixture(scope="session")
        def wide(): sh("git tag wide")
        def test_innocent(wide): pass
        @pytest.mark.parametrize("n", ["a (b)"])
        def test_guilty(n): sh("git tag x")
        """
    )
    world.sh("python -m venv --without-pip ../bare")
    return packages, (world.root / "bare/bin/python", "-m", "pytest", "-q", "-W", "error")


def test_run_brings_the_plugin_to_a_pytest_without_it(world, pytest_alone):
    packages, command = pytest_alone
    result = world.run(*command, env={"PYTHONPATH": packages})
    result.expect_blamed({"test_guilty[a (b)]": "ref refs/tags/x", "fixture:wide": "ref refs/tags/wide"})
    assert "1 failed, 1 passed" in result.out


def test_behind_a_scrubbed_environment_the_label_names_the_test(world, pytest_alone):
    """As under tox. A set-up label may be a wider fixture's, so it makes only a candidate."""
    packages, command = pytest_alone
    kept = [f"{name}={world.env[name]}" for name in ("PATH", "HOME", "WORLD")]
    result = world.run("env", "-i", *kept, f"PYTHONPATH={packages}", *command)
    result.expect_blamed({"test_guilty[a (b)]": "ref refs/tags/x", None: "ref refs/tags/wide"})
    assert [each["candidates"] for each in result.violations] == [["tests/test_case.py::test_innocent"], []]
    assert {each["label_source"] for each in result.violations} == {"PYTEST_CURRENT_TEST"}
