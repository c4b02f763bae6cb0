import os
import pty
import select
import signal
import subprocess

import pytest

from support.tools import ALICE, need, wait_until


def test_exit_statuses(world):
    assert world.run("true").expect().report["mode"] == "embedded"
    assert world.run("sh", "-c", "exit 7").status == 7
    assert world.run("sh", "-c", "kill -9 $$").status == 137
    guilty = world.run("sh", "-c", "git tag x; exit 7")
    assert (guilty.status, guilty.report["exit_status"], guilty.violations[0]["test"]) == (90, 7, None)
    assert not world.agents()


def test_the_command_keeps_its_descriptors_and_output(world):
    assert world.sh("echo in | gitwitness run -- sh -c 'cat; echo three >&3' 3>&1 2>/dev/null") == "in\nthree"


def test_a_write_in_the_grace_counts_and_survivors_are_listed(world):
    result = world.as_test("(sleep 0.2; git tag late) & sleep 20 & echo $! > ../pid").expect(it="ref refs/tags/late")
    pid = int((world.root / "pid").read_text())
    assert [each["pid"] for each in result.report["survivors"]] == [pid]
    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_signals_reach_the_command(world, number):
    job = world.start_run("sh", "-c", "trap 'exit 5' TERM INT HUP; touch ../paused; while :; do sleep 0.02; done")
    with world.paused(job):
        job.process.send_signal(number)
    assert job.wait().report["exit_status"] == 5


def test_the_terminal_is_passed_through_and_ctrl_c_arrives_once(world):
    script = """
import signal, sys, time
count = []
signal.signal(signal.SIGINT, lambda *_: count.append(1))
print("name?", sys.stdin.isatty(), flush=True)
print("hello", input(), flush=True)
while not count: time.sleep(0.01)
time.sleep(0.3)
print("interrupts", len(count))
"""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", "gitwitness", "run", "--", "python", "-c", script]
    environment = {name: str(value) for name, value in world.env.items()}
    child = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=world.live, env=environment)
    seen = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 4096))
        return text in seen

    for expected, typed in (
        (b"name? True", b"you\n"),
        (b"hello you", b"\x03"),
        (b"interrupts 1", b""),
        (b"\x1b[1mclean", b""),
    ):
        wait_until(lambda expected=expected: shows(expected))
        os.write(ours, typed)
    assert child.wait() == 0
    os.close(ours)
    os.close(theirs)


def test_with_sudo_only_the_agent_is_elevated(alice):
    need("sudo")
    alice.sh(
        f"""cp -a /etc/passwd /etc/shadow .; echo 'scratch:x:{ALICE}:{ALICE}::/nonexistent:/bin/sh' >> passwd
        echo 'scratch:*:1::::::' >> shadow
        printf 'Defaults use_pty, !fqdn, !syslog\\nscratch ALL=(ALL) NOPASSWD: ALL\\n' > sudoers; chmod 440 sudoers""",
        at=".",
        user=0,
    )
    script = 'for f in passwd shadow sudoers; do mount --bind ../$f /etc/$f; done; mount -t tmpfs none /run; exec "$@"'
    prefix = (
        "unshare",
        "--mount",
        "sh",
        "-ec",
        script,
        "sh",
        "setpriv",
        f"--reuid={ALICE}",
        f"--regid={ALICE}",
        "--clear-groups",
    )
    result = alice.as_test("id -u; echo $KEPT; git tag x", prefix=prefix, user=0, env={"KEPT": "kept"}).expect(it="ref")
    assert result.out.split() == [str(ALICE), "kept"]
    assert {path.stat().st_uid for path in (alice.root / "state").rglob("*")} == {ALICE}
    assert alice.gitwitness("violations", "--test", "it", "--format", "json").json()["verdict"] == "violated"


def test_without_privilege_it_refuses_and_names_the_way_out(alice):
    alice.run("touch", "ran").refused(91, "--portable", "sudo")
    assert not (alice.live / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "status", "words"),
    [
        ("rm -rf .git", 91, ["not a git repository", "--repo"]),
        ("echo '[broken' >> .git/config", 91, ["config is corrupt", "line"]),
        ("echo junk > .git/index", 91, ["index is corrupt", "git reset"]),
        ("printf x | dd of=.git/index bs=1 seek=60 conv=notrunc", 91, ["index is corrupt", "checksum"]),
        ("echo 'gap = \"warn\"' > gitwitness.toml", 2, ["gitwitness.toml", "gap is not a known key", "'gaps'"]),
        ("touch ../state", 91, ["journal", "GITWITNESS_STATE_DIR"]),
    ],
)
def test_bad_input_starts_nothing(world, damage, status, words):
    world.sh(damage)
    assert world.run("touch", "ran").refused(status, *words).report is None
    assert not (world.live / "ran").exists()


@pytest.mark.parametrize(
    ("hidden", "words"),
    [
        ("mount -t tmpfs none /usr/lib/python3/dist-packages", ["bcc is not installed", "apt install python3-bpfcc"]),
        ("mount -t tmpfs none /sys/kernel/btf", ["no BTF", "--portable"]),
        ("mount -t proc none .git/info", ["cannot watch", ".git/info"]),
    ],
    ids=["no bcc", "no BTF", "marks refused"],
)
def test_a_host_that_cannot_observe(world, hidden, words):
    world.run("touch", "ran", prefix=("unshare", "--mount", "sh", "-ec", f'{hidden}; exec "$@"', "sh")).refused(
        91, *words
    )
    assert not (world.live / "ran").exists()


def test_a_command_that_cannot_start_is_not_clean(world):
    assert world.run("no-such-program").refused(127, "cannot run no-such-program").report["verdict"] == "incomplete"
    world.run("./app.txt").refused(126, "Permission denied")


def test_usage_errors(plain_world):
    plain_world.gitwitness("run").refused(2, "needs a command")
    plain_world.gitwitness("run", "--allow", "indx", "--", "true").refused(2, "Did you mean 'index'")
    plain_world.gitwitness("run", "--report", "app.txt/x", "--", "true").refused(2, "cannot be written")
    plain_world.gitwitness("violations", "--since", "teatime").refused(2, "2h")


def test_every_git_exec_is_traced_to_its_test(world):
    world.pytest("def test_a(): sh('for i in $(seq 97); do git --version; done')\ndef test_b(): sh('git log')").expect()
    commands = world.gitwitness("commands", "--test", "*test_a", "--format", "json").json()["commands"]
    assert [each["argv"] for each in commands] == [["git", "--version"]] * 97


def test_warn_only_and_require_tests(world):
    result = world.pytest("def test_a(): subprocess.run(['git', 'tag', 'x'], check=True)", flags=["--warn-only"])
    assert (result.status, result.report["verdict"], world.sh("git tag")) == (0, "violated", "x")
    assert "1 passed" in result.out
    assert world.run("true", flags=["--require-tests", "--gaps", "warn"]).refused(91, "no test was seen").gaps == {
        "no tests"
    }
    world.as_test("true", flags=["--require-tests"]).expect()


def test_doctor_tries_each_mechanism_and_leaves_nothing(world):
    before = world.image("live")
    result = world.gitwitness("doctor").refused(0, "ok    a write through mmap is seen", "ok    --block")
    assert "FAIL" not in result.out
    assert world.image("live") == before


def test_doctor_says_what_to_change(alice):
    alice.gitwitness("doctor").refused(91, "FAIL", "--portable")
