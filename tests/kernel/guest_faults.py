"""Faults that take a whole machine: its clock, its limits and its pids. Only the emulated ones run these."""

import contextlib
import os
import time
from pathlib import Path

import pytest

from support.tools import stopped, wait_until

if os.environ.get("GITWITNESS_TEST_GUEST") != "1":
    pytest.skip("it would change this machine's clock and limits", allow_module_level=True)


@contextlib.contextmanager
def sysctl(name, value):
    path = Path("/proc/sys", name)
    before = path.read_text()
    path.write_text(str(value))
    try:
        yield
    finally:
        path.write_text(before)


def test_no_fanotify_group_is_left(world):
    with sysctl("fs/fanotify/max_user_groups", 0):
        world.as_test("git tag x").refused(91, "max_user_groups")
    assert world.sh("git tag") == ""


def test_no_mark_is_left_and_the_clock_is_stepped(world):
    steps = f"date -s @{int(time.time()) + 10**8}; GITWITNESS_TEST=ahead git branch a/b; date -s @{10**9}"
    script = f"{steps}; GITWITNESS_TEST=innocent git status; GITWITNESS_TEST=behind git config a.b c; :"
    now = time.time() - time.monotonic()
    try:
        with sysctl("fs/fanotify/max_user_marks", 1):
            result = world.run("sh", "-c", script)
    finally:
        time.clock_settime(time.CLOCK_REALTIME, now + time.monotonic())
    result.expect(ahead="ref refs/heads/a/b", behind="config a.b=c")


WRAP = """
import os
first = os.getpid(); seen_lower = False
while True:
    if (pid := os.fork()) == 0: os._exit(0)
    os.waitpid(pid, 0); seen_lower |= pid < first
    if seen_lower and pid > first + 20: break
"""


def test_pids_wrap_round_while_the_agent_is_stalled(world):
    script = 'touch ../ready; until [ -e ../go ]; do sleep 1; done; GITWITNESS_TEST=innocent python -S -c "$0"; touch ../done'
    with sysctl("kernel/pid_max", 600):
        job = world.start_run("sh", "-c", script, WRAP)
        wait_until((world.root / "ready").exists)
        Path("/proc/sys/kernel/ns_last_pid").write_text("400")
        with stopped(world.agents()[0].pid):
            world.sh("git tag outsiders; touch ../go")
            wait_until((world.root / "done").exists)
        result = job.wait()
    assert (result.status, result.violations, result.gaps) == (91, [], {"unknown writer"}), result.text
