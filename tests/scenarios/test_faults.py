"""Whatever breaks: a guilty run is never clean, an innocent test is never blamed, and the job is never hung."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest

from support.daemon import Daemon
from support.tools import stopped, wait_until
from support.world import blamed_in


def promise_holds(result, *guilty):
    assert result.report["verdict"] in ("violated", "incomplete"), result.text
    assert blamed_in(result.violations).keys() <= {*guilty, None}, result.text
    assert result.status in (90, 91), result.text
    return result


SUITE = """
def test_early(): sh("git tag early")
def test_guilty(): pause(); (COMMON / "description").write_text("x"); sh("git tag x"); pause("wrote")
def test_innocent(): sh("git status"); pause("last")
"""


def test_the_agent_is_killed(world):
    job = world.start_pytest(SUITE)
    with world.paused(job):
        (agent,) = world.agents()
        agent.kill()
    for name in ("wrote", "last"):
        with world.paused(job, name):
            pass
    result = promise_holds(job.wait(), "test_early")
    assert (blamed_in(result.violations).keys(), result.gaps) == ({"test_early"}, {"agent lost"})
    assert world.gitwitness("violations", "--test", "*test_early", "--format", "json").json()["verdict"] == "violated"


def test_the_agent_is_stopped_for_a_moment(world):
    job = world.start_pytest(SUITE)
    wait_until((world.root / "paused").exists)
    with stopped(world.agents()[0].pid):
        for name in ("paused", "wrote"):
            with world.paused(job, name):
                pass
        time.sleep(2.5)
    with world.paused(job, "last"):
        pass
    job.wait().expect(test_early="ref", test_guilty=["other", "ref refs/tags/x"])


def test_the_agent_is_stopped_past_the_runners_patience(world):
    job = world.start_pytest(SUITE.replace('pause("last")', 'pause("last")\ndef test_after(): sh("git tag y")'))
    wait_until((world.root / "paused").exists)
    with stopped(world.agents()[0].pid):
        for name in ("paused", "wrote"):
            with world.paused(job, name):
                pass
        wait_until((world.root / "last").exists)
    (world.root / "last").unlink()
    assert "timeout" in promise_holds(job.wait(), "test_early", "test_guilty", "test_after").gaps


def test_the_agent_is_stopped_for_good(world):
    job = world.start_pytest("def test_a(): pause(); sh('git tag x')")
    wait_until((world.root / "paused").exists)
    with stopped(world.agents()[0].pid):
        (world.root / "paused").unlink()
        assert promise_holds(job.wait(), "test_a").gaps == {"timeout"}
    assert not world.agents()


def test_the_ring_buffer_overflows(world):
    tests = """
    def test_floods(): pause(); sh("for i in $(seq 700); do git --version $(seq 6000) || :; done >/dev/null 2>&1; git tag x"); pause("wrote")
    def test_innocent(): sh("git status")
    def test_after(): sh("git tag y")
    """
    job = world.start_pytest(tests)
    wait_until((world.root / "paused").exists)
    with stopped(world.agents()[0].pid):
        (world.root / "paused").unlink()
        wait_until((world.root / "wrote").exists, 100)
    (world.root / "wrote").unlink()
    result = promise_holds(job.wait(), "test_floods", "test_after")
    assert "overflow" in result.gaps
    assert "test_after" in blamed_in(result.violations)


def test_the_fanotify_queue_overflows(world):
    daemon = Daemon(world)
    tests = """
    def test_floods():
        pause()
        for n in range(int(Path("/proc/sys/fs/fanotify/max_queued_events").read_text()) + 10):
            (COMMON / f"objects/tmp_{n}").touch(); os.unlink(COMMON / f"objects/tmp_{n}")
        sh("git branch lost/x"); pause("wrote")
    def test_innocent(): sh("git status")
    def test_after(): sh("git branch lost/y")
    """
    job = world.start_pytest(tests)
    wait_until((world.root / "paused").exists)
    with stopped(daemon.job.pid):
        (world.root / "paused").unlink()
        wait_until((world.root / "wrote").exists, 100)
    (world.root / "wrote").unlink()
    result = promise_holds(job.wait(), "test_floods", "test_after")
    assert ("overflow" in result.gaps, daemon.metric("losses_total", source="fanotify")) == (True, 1)
    assert "ref refs/heads/lost/y" in blamed_in(result.violations)["test_after"]


def test_a_pid_is_reused_while_the_agent_is_stalled(world):
    """In a pid namespace of its own, where the next pid can be chosen."""
    world.suite(
        """
        def test_innocent():
            pause()
            Path("/proc/sys/kernel/ns_last_pid").write_text("4999")
            child = subprocess.Popen(["git", "--version"]); child.wait()
            assert child.pid == 5000
            pause("reused")
        """
    )
    script = """
    gitwitness run --report ../report.json -- python -m pytest -q & run=$!
    until [ -e ../paused ]; do sleep 0.02; done
    agent=$(grep -l 'daemon.embedde[d]' /proc/[0-9]*/cmdline | cut -d/ -f3 | tail -n 1); kill -STOP $agent
    echo 4999 > /proc/sys/kernel/ns_last_pid; git tag outsiders
    echo 6000 > /proc/sys/kernel/ns_last_pid; mkfifo ../tick; exec 3<>../tick; rm ../paused
    until [ -e ../reused ]; do read -t 0.05 -u 3 || :; done
    kill -CONT $agent; rm ../reused; wait $run
    """
    command = ("unshare", "--pid", "--fork", "--mount-proc", "bash", "-c", script)
    result = promise_holds(world.start(*command, report=world.root / "report.json").wait())
    assert (result.violations, result.gaps, result.report["exit_status"]) == ([], {"unknown writer"}, 0)


def test_the_client_is_killed(world):
    daemon = Daemon(world)
    job = world.start_pytest("def test_guilty(): sh('git tag x')\ndef test_waits(): pause()")
    with world.paused(job):
        os.killpg(job.pid, signal.SIGKILL)
    wait_until(lambda: daemon.metric("gaps_total", reason="client lost"))
    for test, verdict in (("*test_guilty", "violated"), ("*test_waits", "incomplete")):
        assert world.gitwitness("violations", "--test", test, "--format", "json").json()["verdict"] == verdict
    assert daemon.metric("active_runs") == 0


def test_a_silent_client_holds_up_no_other(world):
    Daemon(world)
    silent = world.start_pytest("def test_guilty(): pause(); sh('git tag x')")
    with world.paused(silent):
        os.killpg(silent.pid, signal.SIGSTOP)
    world.as_test("git tag y", at="wt").expect(it="ref refs/tags/y")
    os.killpg(silent.pid, signal.SIGCONT)
    silent.wait().expect(test_guilty="ref refs/tags/x")


def test_an_embedded_agent_ends_with_a_killed_run(world):
    job = world.start_pytest("def test_waits(): pause()")
    with world.paused(job):
        os.killpg(job.pid, signal.SIGKILL)
    wait_until(lambda: not world.agents())
    assert world.gitwitness("violations", "--format", "json").json()["verdict"] == "incomplete"


@pytest.mark.parametrize(("script", "status"), [("git tag x", 90), ("true", 91)])
def test_the_journals_disk_fills(world, script, status):
    prefix = (
        "unshare",
        "--mount",
        "sh",
        "-ec",
        'mkdir ../state; mount -t tmpfs -o size=1m none ../state; exec "$@"',
        "sh",
    )
    result = world.as_test(f"cat /dev/zero > ../state/filler || :; {script}", prefix=prefix)
    assert (result.status, result.gaps) == (status, {"journal"}), result.text
    assert len(result.violations) == (status == 90)


def test_a_damaged_journal_is_set_aside(world):
    world.as_test("git tag x")
    for path in (world.root / "state").glob("journal.sqlite*"):
        path.write_bytes(b"damaged" * 1000)
    world.gitwitness("violations").refused(91, "damaged", ".recover")
    world.as_test("git tag y").expect(it="ref")
    assert world.gitwitness("violations", "--format", "json").json()["verdict"] == "violated"
    assert any(path.read_bytes().startswith(b"damaged") for path in (world.root / "state").glob("*.damaged-*"))


STEPPED = """
import os, sys, time
real = time.time_ns
time.time_ns = lambda: real() + int(os.readlink(os.environ["WORLD"] + "/step")) * 86400 * 10**9
time.time = lambda: time.time_ns() / 10**9
del sys.argv[0]
from gitwitness.cli.main import main
main()
"""


def test_the_clock_is_stepped(world):
    """Only the daemon's: the machine's is not ours to set."""
    world.sh("ln -s 0 ../step")
    daemon = Daemon(world, prefix=("python", "-c", STEPPED))
    job = world.start_pytest(SUITE)
    for reloads, (name, days) in enumerate((("paused", 1000), ("wrote", -1000), ("last", 0)), 1):
        with world.paused(job, name):
            world.sh(f"ln -s -- {days} ../next; mv -T ../next ../step")
            daemon.send(signal.SIGHUP)  # which also prunes the journal
            daemon.logged("was reloaded", reloads)
    result = job.wait().expect(test_early="ref", test_guilty=["other", "ref refs/tags/x"])
    assert world.gitwitness("violations", "--format", "json").json()["violations"] == result.violations


def test_descriptors_run_out(world):
    job = world.start_pytest(
        "def test_guilty(): pause(); sh('git config a.b c; git branch x/y')\ndef test_innocent(): sh('git status')"
    )
    with world.paused(job):
        world.agents()[0].rlimit(psutil.RLIMIT_NOFILE, (3, 3))
    promise_holds(job.wait(), "test_guilty")


@pytest.mark.parametrize("delay", [0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.9])
def test_ctrl_c_at_any_point_leaves_nothing_behind(world, delay):
    job = world.start_run("sleep", "30", flags=["--block", "--provoke"])
    time.sleep(delay)
    os.killpg(job.pid, signal.SIGINT)
    result = job.wait(20)
    assert result.status in (130, -signal.SIGINT) or "Fatal Python error: init" in result.err, result.text
    wait_until(lambda: not world.agents())  # the probes go with the process that holds them
    assert not list((world.root / "tmp").glob("gitwitness-*"))
    assert str(world.root) not in Path("/proc/self/mountinfo").read_text()
