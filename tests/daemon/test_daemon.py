import os
import signal

import pytest

from support.daemon import Daemon
from support.tools import wait_until
from support.world import PYTEST, blamed_in

SUITE = """
def test_innocent(): sh("git status")
def test_guilty(): sh("git config a.b c")
"""
UNMODIFIED = (*PYTEST, "-p", "no:gitwitness")


def history(world, *arguments, **options):
    return world.gitwitness("violations", "--format", "json", *arguments, **options).json()


def runs(world):
    return world.gitwitness("runs", "--format", "json").json()["runs"]


def test_an_unmodified_suite_is_judged_and_the_jobs_own_steps_are_not(alice, daemon):
    alice.suite(SUITE)
    job = {"GITHUB_RUN_ID": "42", "GITHUB_SERVER_URL": "https://git.example", "GITHUB_REPOSITORY": "o/app"}
    alice.sh(f"git fetch -q; git tag release; {' '.join(UNMODIFIED)}; git tag -d release", env=job)
    found = history(alice)
    assert blamed_in(found["violations"]).keys() == {"test_guilty"}
    (finding,) = found["violations"]
    assert finding["job"] == {"provider": "github", "id": "42", "url": "https://git.example/o/app/actions/runs/42"}
    assert (finding["host"], finding["branch"]) == (os.uname().nodename, "main")
    assert finding["commit"] == alice.sh("git rev-parse HEAD")
    assert wait_until(daemon.findings) == [finding]
    assert [(run["verdict"], run["tests_seen"]) for run in runs(alice)] == [("violated", 2)]
    verdicts = [
        history(alice, "--test", f"tests/test_case.py::test_{name}")["verdict"] for name in ("innocent", "other")
    ]
    assert verdicts == ["clean", "unknown"]
    writers = alice.gitwitness("who", "release", "--format", "json").json()["outsiders"]
    assert [each["ancestry"][0]["argv"][1:] for each in writers] == [["tag", "release"], ["tag", "-d", "release"]]
    assert daemon.metric("violations_total", repo="live", kind="config") == 1
    assert daemon.metric("git_execs_total", subcommand="status") == daemon.metric("runs_total", verdict="violated") == 1


def test_a_label_alone_opens_a_run(alice, daemon):
    alice.sh("GITWITNESS_TEST=one sh -c 'git tag a; :'; git tag between; GITWITNESS_TEST=two git status")
    assert blamed_in(history(alice)["violations"]).keys() == {"one"}
    assert history(alice, "--test", "two")["verdict"] == "clean"


def test_a_runners_own_write_is_a_violation_that_no_test_is_cleared_of(alice, daemon):
    alice.suite("def test_a(): sh('git status'); (COMMON / 'description').write_text('x')")
    alice.start(*UNMODIFIED).wait()
    assert [finding["test"] for finding in history(alice)["violations"]] == [None]
    assert history(alice, "--test", "*test_a")["verdict"] == "incomplete"


def test_checkouts_come_go_and_come_again(alice, daemon):
    checkout = alice.root / "jobs/app/app"
    for number in range(1, 4):
        alice.sh("rm -rf jobs/app/app; mkdir -p jobs/app; git clone -q origin.git jobs/app/app", at=".")
        daemon.logged(f": watching {checkout}", number)
        alice.sh(f"GITWITNESS_TEST=t{number} git tag x", at=checkout)
        assert history(alice, "--test", f"t{number}")["verdict"] == "violated"
    assert daemon.metric("watched_repositories") == 2
    alice.sh("rm -rf jobs", at=".")
    wait_until(lambda: daemon.metric("watched_repositories") == 1)
    alice.sh("git clone -q origin.git jobs/b/b", at=".")
    wait_until(lambda: daemon.metric("watched_repositories") == 2)


def test_a_fixtures_repository_under_the_pattern_is_not_live(alice, daemon):
    alice.suite("def test_a(): sh('git init ../jobs/f/f'); pause(); sh('git -C ../jobs/f/f commit --allow-empty -m x')")
    job = alice.start(*UNMODIFIED)
    with alice.paused(job):
        daemon.logged("jobs/f/f")
    job.wait()
    assert history(alice)["verdict"] == "clean"


def test_it_keeps_no_mount_busy(alice):
    """The mount is in the daemon's namespace, which the other steps enter."""
    alice.sh("mkdir disk", at=".")
    prefix = ("unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none disk; cp -r live disk; exec "$@"', "sh")
    daemon = Daemon(alice, "--watch", alice.root / "disk/*", prefix=prefix)
    enter = f"nsenter --mount --target {daemon.job.pid}"
    alice.sh(f"{enter} sh -c 'cd {alice.root}/disk/live && gitwitness run -- git tag x' || :", user=0)
    assert wait_until(daemon.findings)[0]["changes"][0]["name"] == "refs/tags/x"
    alice.sh(f"{enter} umount {alice.root}/disk", user=0)


def test_unprivileged_clients_use_it_and_nothing_counts_twice(alice, daemon):
    assert alice.pytest(SUITE).expect(test_guilty="config a.b=c").report["mode"] == "daemon"
    alice.start(*PYTEST, "--gitwitness").wait().refused(1, "1 failed, 1 passed")
    assert len(history(alice)["violations"]) == 2
    assert [run["verdict"] for run in runs(alice)] == ["violated"] * 2
    assert alice.gitwitness("doctor").refused(0, "through the daemon")
    assert daemon.metric("violations_total") == 2


def test_a_test_cannot_hide_in_a_run_of_its_own(alice, daemon):
    alice.suite("def test_hides(): sh('gitwitness run --allow ref -- git tag x')")
    alice.start(*UNMODIFIED).wait()
    assert blamed_in(history(alice)["violations"]).keys() == {"test_hides"}


def test_from_a_container(alice, daemon):
    """Its own user, pid and mount namespaces, with the checkout and the socket at other paths."""
    alice.suite(SUITE + "def test_global(): sh('git config --global a.b c')\ndef test_cleans(): sh('git clean -f src')")
    script = f"""mount -t tmpfs none /mnt; mkdir /mnt/src /mnt/home; touch /mnt/sock; mount --bind . /mnt/src
    mount --bind {daemon.socket} /mnt/sock; cd /mnt/src; export GITWITNESS_SOCKET=/mnt/sock HOME=/mnt/home; exec "$@" """
    prefix = ("unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", script, "sh")
    result = alice.run(*PYTEST, prefix=prefix)
    result.expect(test_guilty="config a.b=c", test_global="global-config a.b=c", test_cleans="command")
    assert result.report["repo"] == "/mnt/src/.git"
    assert len(history(alice)["violations"]) == 3


def test_policy_applies_and_the_hosts_cannot_be_weakened(alice):
    config = '[policy]\nnever-allow = ["hook"]\nenforce = true\nlabel-variables = ["CASE_NAME"]'
    Daemon(alice, "--watch", alice.live, config=config)
    alice.write("live/gitwitness.toml", 'warn-only = true\n[[allow]]\ntest = "*"\nreason = "all known"')
    alice.sh("CASE_NAME=tags git tag x; CASE_NAME=hooks rm .git/hooks/commit-msg")
    found = history(alice)
    assert (blamed_in(found["allowed"]).keys(), blamed_in(found["violations"]).keys()) == ({"tags"}, {"hooks"})
    alice.as_test("git tag y; touch .git/hooks/new").expect(it="hook new")


def test_global_config_of_an_unmodified_suite(alice, daemon):
    alice.suite("def test_a(): pause(); sh('git config --global a.b c')")
    job = alice.start(*UNMODIFIED)
    with alice.paused(job):
        wait_until(lambda: runs(alice))
    job.wait()
    assert "global-config a.b=c" in blamed_in(history(alice)["violations"])["test_a"]


def test_sighup_checks_the_config_first_and_loses_nothing(alice, daemon):
    writer = alice.start("sh", "-ec", "for i in $(seq 101); do GITWITNESS_TEST=t$i git tag t$i; done")
    daemon.config.write_text("wacth = []")
    daemon.send(signal.SIGHUP)
    daemon.logged("not reloaded")
    assert "Did you mean 'watch'" in daemon.log
    alice.sh("git clone -q origin.git other", at=".")
    daemon.config.write_text(f'watch = ["{alice.root}/other"]')
    daemon.send(signal.SIGHUP)
    daemon.logged("was reloaded")
    assert writer.wait().status == 0
    assert daemon.metric("watched_repositories") == 2
    assert daemon.stop().status == 0
    assert {finding["test"] for finding in daemon.findings()} == {f"t{i}" for i in range(1, 102)}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_clients_reconnect_after_a_restart(alice, daemon, number):
    tests = """
    def test_before(): sh("git tag before")
    def test_during(): pause()
    def test_later(): time.sleep(2)
    def test_after(): (COMMON / "description").write_text("x")
    """
    job = alice.start_pytest(tests)
    with alice.paused(job):
        daemon.stop(number)
        daemon.start()
    result = job.wait()
    assert blamed_in(result.violations).keys() == {"test_before", "test_after"}, result.text
    assert (result.status, result.gaps) == (90, {"restart"})
    assert daemon.metric("last_violation_timestamp_seconds", test="tests/test_case.py::test_before") > 0


def test_runs_that_a_restart_overlapped_are_incomplete(alice, daemon):
    alice.suite("def test_a(): pause()\ndef test_b(): pause('again')")
    explicit = alice.start_run(*PYTEST, "-k", "test_a")
    implicit = alice.start(*UNMODIFIED, "-k", "test_b")
    with alice.paused(explicit), alice.paused(implicit, "again"):
        wait_until(lambda: len(runs(alice)) == 2)
        daemon.stop(signal.SIGKILL)
        daemon.start()
    assert (explicit.wait().status, implicit.wait().status) == (91, 0)
    assert {run["verdict"] for run in runs(alice)} == {"incomplete"}


def test_bad_configs_and_a_second_daemon(alice, daemon):
    alice.gitwitness("daemon", "--listen", "off", user=0).refused(91, "already listening")
    alice.gitwitness("daemon", "--listen", "off").refused(91, "CAP_SYS_ADMIN")
    alice.gitwitness("daemon", "--listen", "nowhere").refused(2, "HOST:PORT")
    alice.gitwitness("daemon", "--config", "missing.toml").refused(2, "does not exist")
    other = {"GITWITNESS_SOCKET": alice.root / "second.sock", "GITWITNESS_STATE_DIR": daemon.home / "second"}
    alice.gitwitness("daemon", "--listen", f"127.0.0.1:{daemon.port}", user=0, env=other).refused(2, "cannot serve")
