"""Two unprivileged users share one daemon. Neither can read, label, end or blind the other's run."""

import json
import socket

import pytest

from gitwitness.model.errors import GitwitnessError
from gitwitness.model.protocol import REQUEST_LIMIT
from gitwitness.runners.client import Client
from support.daemon import Daemon
from support.tools import ALICE, BOB, wait_until

SECRET = "s3cr3t-of-ours"
ASK = """
import json, sys
from gitwitness.model.errors import GitwitnessError
from gitwitness.runners.client import Client
import os
client = Client(os.environ["GITWITNESS_SOCKET"])
for op, fields in json.loads(sys.argv[1]):
    try:
        print(json.dumps(client.ask(op, [os.open(p, os.O_PATH) for p in fields.pop("fds", ())], **fields)))
    except GitwitnessError as error:
        print("refused:", error)
"""


@pytest.fixture
def bob(make_world, daemon):
    world = make_world(user=BOB)
    world.env["GITWITNESS_SOCKET"] = daemon.socket
    return world


def ask(world, *requests):
    return world.start("python", "-c", ASK, json.dumps(requests, default=str)).wait().text


def opening(repo, passed=None):
    paths = {"common_dir": repo, "git_dir": repo, "worktree": repo.parent}
    return "open", {**paths, "environment": {}, "policy": {}, "command": [], "fds": ["/", passed or repo]}


def everything_stored(daemon):
    return b"".join(path.read_bytes() for path in daemon.state.iterdir()).decode(errors="replace")


def test_each_reads_only_their_own(alice, bob, daemon):
    run = alice.as_test("git tag x").expect(it="ref").report["run"]
    for arguments in (
        ("violations",),
        ("violations", "--run", run),
        ("who", "x"),
        ("runs",),
        ("commands", "--run", run),
    ):
        assert run not in bob.gitwitness(*arguments, "--format", "json").out
        assert run in alice.gitwitness(*arguments, "--format", "json").out
        assert run in bob.gitwitness(*arguments, "--format", "json", user=0).out
    assert run not in ask(bob, ("query", {"question": "runs", "query": {"uid": ALICE, "limit": 9}}))
    assert bob.start("ls", daemon.state).wait().status != 0


def test_the_readers_group_reads_all_and_a_grant_opens_anothers_checkout(alice, make_world):
    config = f'readers-group = {BOB}\n[[grant]]\nuser = {BOB}\npath = "{alice.root}/li*"'
    daemon, bob = Daemon(alice, config=config), make_world(user=BOB)
    bob.env["GITWITNESS_SOCKET"] = daemon.socket
    alice.as_test("git tag x").expect(it="ref")
    assert bob.gitwitness("violations", "--format", "json").json()["verdict"] == "violated"
    bob.run("true", flags=["--repo", alice.live]).expect()


def test_one_cannot_watch_label_or_end_the_others_run(alice, bob, daemon):
    job = alice.start_pytest("def test_a(): pause(); sh('git tag x')")
    with alice.paused(job):
        assert "not yours to watch" in ask(bob, opening(alice.common))
        assert "not yours to watch" in ask(bob, opening(alice.common, passed=bob.common))
        assert "in no run" in ask(bob, ("join", {"source": "x"}))
        assert "join a run first" in ask(bob, ("scope", {"test": "framed"}))
        assert "only the connection that opened" in ask(bob, ("close", {"exit_status": 0}))
        (run,) = alice.gitwitness("runs", "--format", "json").json()["runs"]
        op, fields = opening(bob.common)
        assert run["run"] not in ask(bob, (op, fields | {"resumes": run["run"]}))
    job.wait().expect(test_a="ref refs/tags/x")


def test_a_test_can_neither_close_nor_leave_its_run(alice, daemon):
    requests = json.dumps([("join", {"source": "x"}), ("scope", {"test": "framed"}), ("close", {"exit_status": 0})])
    tests = f"""
    def test_a():
        assert "only the connection" in subprocess.check_output([sys.executable, "-c", {ASK!r}, {requests!r}], text=True)
        sh("git tag x")
    """
    alice.pytest(tests).expect(test_a="ref refs/tags/x")


def test_a_flood_in_ones_repository_does_not_blind_the_other(alice, bob, daemon):
    flood = "import os\nwhile not os.path.exists('../stop'): open('.git/f', 'w').close(); os.unlink('.git/f')"
    noisy = bob.start_run("python", "-c", flood)
    wait_until(lambda: daemon.metric("events_total", source="fanotify") > 20_000)
    alice.pytest("def test_a(): pass\ndef test_b(): sh('git tag x')").expect(test_b="ref refs/tags/x")
    (bob.root / "stop").touch()
    assert noisy.wait().status == 90


def test_a_user_at_their_quota_does_not_use_up_anothers(alice, make_world):
    daemon, bob = Daemon(alice, config="runs-per-user = 1"), make_world(user=BOB)
    bob.env["GITWITNESS_SOCKET"] = daemon.socket
    holder = bob.start_pytest("def test_a(): pause()")
    with bob.paused(holder):
        bob.run("true").refused(91, "limited to 1 runs")
        alice.run("true").expect()
    holder.wait().expect()


@pytest.mark.parametrize(
    "plant",
    [
        "ln -sf $SECRET .git/refs/heads/main; ln -sf $SECRET .git/packed-refs; ln -sf $SECRET .git/config",
        "git config core.hooksPath $(dirname $SECRET); git config include.path $SECRET",
        "mkfifo ../pipe; git config include.path ../../pipe; for f in HEAD index packed-refs; do rm .git/$f; mkfifo .git/$f; done",
        "truncate -s 200G .git/packed-refs .git/index .git/config",
        "git config include.path config; ln -s . .git/loop; ln -s /dev/zero .git/hooks/pre-push",
    ],
    ids=["symlinks", "includes", "fifos", "huge files", "loops"],
)
def test_a_hostile_repository_leaks_nothing_and_stalls_nothing(alice, daemon, plant):
    secret = daemon.home / "private/file"
    secret.parent.mkdir(0o700)
    secret.write_text(f"[leak]\nkey = {SECRET}\n")
    alice.sh(f"GITWITNESS_TEST=plants sh -c '{plant}'", env={"SECRET": secret})
    alice.gitwitness("runs")
    job = alice.start(
        "env", "GITWITNESS_TEST=waits", "sh", "-c", "touch ../paused; while [ -e ../paused ]; do sleep .02; done"
    )
    with alice.paused(job):
        alice.gitwitness("runs")
        secret.write_text(f"[leak]\nkey = {SECRET}-2\n")
    job.wait()
    ask(alice, opening(alice.common), ("close", {"exit_status": 0}))
    found = alice.gitwitness("violations", "--format", "json")
    assert {finding["test"] for finding in found.json()["violations"]} == {"plants"}
    assert SECRET not in found.out + everything_stored(daemon) + daemon.job.output(0) + daemon.log + daemon.scrape()
    assert daemon.metric("source_up") == 3


def test_credentials_reach_no_journal_log_or_metric(alice, daemon):
    script = f"""
    git remote set-url origin https://bot:{SECRET}@git.example/o/app.git
    git remote add two https://{SECRET}@git.example/o/app.git
    git config http.https://git.example/.extraheader "AUTHORIZATION: basic {SECRET}"
    git config url.https://x:{SECRET}@git.example/.insteadOf https://git.example/
    git -c http.extraHeader="Authorization: Bearer {SECRET}" -c sendemail.smtpPass={SECRET} tag x
    git config github.token {SECRET}
    sh -c 'git tag y; :' --password {SECRET} API_TOKEN={SECRET}
    """
    result = alice.as_test(script).expect(it=["config github.token=[redacted]", "ref refs/tags/y"])
    alice.sh(f"GITWITNESS_TEST=again git config --unset github.token; git config x.password {SECRET}")
    alice.gitwitness("runs")
    wait_until(lambda: len(daemon.findings()) == 8)
    shown = result.text + json.dumps(result.report) + daemon.job.output(0) + daemon.log + daemon.scrape()
    assert SECRET not in shown + everything_stored(daemon)


@pytest.mark.parametrize(
    ("request_bytes", "words"),
    [
        (b"not json\n", "one JSON object"),
        (b"[" * 100_000 + b"\n", "one JSON object"),
        (b'{"op": 7}\n', "must be a str"),
        (b'{"op": "close"}\n', "only the connection"),
        (b'{"op": "open", "version": 1}\n', "passes descriptors"),
        (b'{"op": "hello", "version": 99}\n', "Upgrade the gitwitness daemon"),
        (b'{"op": "hello", "version": 0}\n', "Upgrade gitwitness where the tests run"),
        (b"x" * (REQUEST_LIMIT + 70_000), "is limited to"),
    ],
    ids=range(8),
)
def test_a_bad_message_is_refused(daemon, request_bytes, words):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(20)
        connection.connect(str(daemon.socket))
        try:
            connection.sendall(request_bytes)
        except (BrokenPipeError, ConnectionResetError):
            assert len(request_bytes) > REQUEST_LIMIT
        assert words in connection.recv(1 << 16).decode()
    assert Client(str(daemon.socket)).ask("hello")["version"] == 1


def test_too_frequent_requests_are_refused_for_that_user_alone(alice, daemon):
    client = Client(str(daemon.socket))
    with pytest.raises(GitwitnessError, match="a second"):
        for _ in range(20_000):
            client.ask("query", question="runs", query={"limit": 1})
    alice.run("true").expect()
