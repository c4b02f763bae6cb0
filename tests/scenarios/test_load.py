import os
import time

import psutil

from support.daemon import Daemon
from support.tools import wait_until

GUILTY = "until [ -e $WORLD/../go ]; do sleep 0.1; done; for i in 1 2 3; do git status; git tag $NAME-$i; done"


def test_32_runs_at_once_over_8_repositories_of_6_worktrees(world, make_world, scratch):
    daemon = Daemon(world, "--watch", scratch / "*/live")
    jobs = {}
    for _ in range(8):
        each = make_world()
        each.env["GITWITNESS_SOCKET"] = daemon.socket
        each.sh("for n in 0 1 2 3; do git worktree add -q ../w$n; done; git worktree remove ../wt")
        for n in range(4):
            script = GUILTY if n % 2 else GUILTY.replace("git tag $NAME-$i", "git describe --always --dirty")
            name = f"t{len(jobs)}"
            command = ("env", f"GITWITNESS_TEST={name}", f"NAME={name}", "sh", "-ec", script)
            jobs[name, n % 2] = each.start_run(*command, at=f"w{n}")
    wait_until(lambda: daemon.metric("active_runs") == 32, 100)
    (scratch / "go").touch()
    for (name, guilty), job in jobs.items():
        job.wait().expect_blamed({name: [f"ref refs/tags/{name}-{i}" for i in (1, 2, 3)]} if guilty else {})
    assert daemon.metric("violations_total", kind="ref") == 48


def test_soak(world):
    """GITWITNESS_TEST_SOAK_SECONDS=1200 makes this the twenty-minute one."""
    daemon = Daemon(world, "--watch", world.root / "jobs/*")
    process, seconds = psutil.Process(daemon.job.pid), float(os.environ.get("GITWITNESS_TEST_SOAK_SECONDS", 8))
    started, readings = time.monotonic(), []
    while time.monotonic() - started < seconds or len(readings) < 6:
        world.sh("git clone -q origin.git jobs/a", at=".")
        daemon.logged(": watching", len(readings) + 1)
        world.as_test("git tag x; for i in $(seq 50); do /bin/true; done", at="jobs/a").expect(it="ref refs/tags/x")
        world.sh("GITWITNESS_TEST=implicit git tag y; gitwitness runs --limit 1; rm -rf ../a", at="jobs/a")
        daemon.logged("no longer watching", len(readings) + 1)
        time.sleep(seconds / 1000)
        status = process.memory_info()
        readings.append((status.rss - status.shared, process.num_fds(), process.num_threads()))
    third = len(readings) // 3
    early, late = (
        [min(column) for column in zip(*part, strict=True)] for part in (readings[third:-third], readings[-third:])
    )
    print(f"{len(readings)} rounds; private bytes, descriptors and threads: {early} then {late}")
    assert late[0] < 64 << 20
    assert seconds < 300 or late[0] - early[0] < 4 << 20  # a short one is still warming up
    assert late[1] <= early[1] + 4
    assert late[2] <= early[2] + 2
    assert daemon.metric("violations_total") == 2 * len(readings)
    assert daemon.metric("gaps_total") == 0
