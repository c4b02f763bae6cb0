import os
import subprocess
import time

import pytest

from support.tools import wait_until


@pytest.mark.parametrize(
    ("prepare", "arguments", "words"),
    [
        ("git checkout -q --detach", [], "detached"),
        ("git checkout -q --orphan new", [], "unborn"),
        ("git checkout -q -b release/1.0", [], "protected branch release/1.0"),
        (":", ["--protected", "top*"], "protected branch topic"),
        (":", ["--branch", "agent/*"], "outside agent/*"),
        (":", ["--base", "HEAD~"], "should be at"),
        (":", ["--base", "nowhere"], "names no commit"),
        (":", ["--base", ""], "names no commit"),
        (":", ["--worktree", "../sibling"], "should be in"),
        ("rm -r ../live/.git/worktrees/wt", [], "cannot be checked"),
        (":", ["--verdict", "missing"], "missing"),
        ('echo \'{"verdict": "FAIL"}\' > v', ["--verdict", "v"], "not PASS"),
        ('echo \'{"verdict": "PASS"\' > v', ["--verdict", "v"], "does not parse"),
        ('echo \'{"verdict": "FAIL", "verdict": "PASS"}\' > v', ["--verdict", "v"], "more than one"),
        ("echo 'did not PASS' > v", ["--verdict", "v"], "not PASS"),
        (":", ["--commit", "0123456789" * 4], "names no commit"),
        (":", ["--commit", "HEAD", "--only", "src/**"], "also touches app.txt"),
        (":", ["--clean-run", "0000"], "unknown"),
        (":", ["--alive", "999999999"], "not running"),
        (":", ["--alive", "1@1000"], "reused"),
    ],
)
def test_a_failed_check_is_fatal_and_changes_nothing(plain_world, prepare, arguments, words):
    plain_world.sh(f"{prepare}; touch -d '1 hour ago' app.txt", at="wt")
    before = plain_world.image("live/.git", "wt")
    plain_world.gitwitness("verify", *arguments, at="wt").refused(42, "FATAL", words)
    assert plain_world.image("live/.git", "wt") == before


def test_a_sound_worker_passes(plain_world):
    world = plain_world
    run = world.run("true", at="wt", flags=["--portable"]).report["run"]
    world.write("v.json", b'\xef\xbb\xbf{"verdict": "pass"}\r\n')
    world.write("v.txt", "PASS\n")
    worker = world.start("sleep", "60", at="sibling")
    world.write("pid", f"{worker.pid}\n")
    arguments = [
        "--base",
        "main",
        "--branch",
        "top*",
        "--worktree",
        ".",
        "--verdict",
        "../v.json",
        "--verdict",
        "../v.txt",
    ]
    arguments += ["--commit", "HEAD", "--only", "*.txt", "--clean-run", run, "--format", "json"]
    for form in ("../pid", str(worker.pid), f"{worker.pid}@{time.time()}"):
        arguments += ["--alive", form]
    result = world.gitwitness("verify", *arguments, at="wt").refused(0).json()
    assert (result["passed"], len(result["checks"])) == (True, 10)
    world.gitwitness("verify", "--claims-only", "--commit", "topic").refused(0)
    world.gitwitness("verify").refused(42, "protected branch main")
    world.gitwitness("verify", at="wt", env={"GIT_DIR": world.common}).refused(42, "GIT_DIR")


def test_a_violated_run_a_zombie_and_a_reused_pid_are_no_evidence(plain_world):
    run = plain_world.run("git", "config", "a.b", "c", flags=["--portable"]).report["run"]
    plain_world.gitwitness("verify", "--claims-only", "--clean-run", run).refused(42, "violated")
    with subprocess.Popen(["true"]) as zombie:
        wait_until(lambda: os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG))
        plain_world.gitwitness("verify", "--claims-only", "--alive", str(zombie.pid)).refused(42, "zombie")
    os.utime(plain_world.write("pid", str(os.getpid())), (1000, 1000))
    plain_world.gitwitness("verify", "--claims-only", "--alive", "../pid").refused(42, "reused")
