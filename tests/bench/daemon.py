"""The daemon's own CPU, memory and throughput."""

import os
import sys
import time

import psutil

from bench.harness import cpu_seconds, show, spread
from bench.overhead import own_mount
from support.daemon import Daemon
from support.tools import wait_until

STORM = """
import os, sys, time
count, rate = int(sys.argv[1]), float(sys.argv[2]); started = time.monotonic()
for n in range(count):
    os.waitpid(os.posix_spawn("/bin/busybox", ["true"], os.environ), 0)
    if n % 10 == 0: time.sleep(max(0, started + n / rate - time.monotonic()))
"""
FLOOD = """
import os, sys, time
rate, seconds, pattern = int(sys.argv[1]), 10, sys.argv[2]; started = time.monotonic(); n = 0
while (now := time.monotonic() - started) < seconds:
    if n > now * rate: time.sleep(0.001); continue
    n += 1  # each is a file of its own, so that the kernel cannot merge their events
    path = f".git/refs/tags/t{n % 500}"
    fd = os.open(path + ".lock", os.O_CREAT | os.O_WRONLY); os.write(fd, b"%040x" % n); os.close(fd)
    os.rename(path + ".lock", path) if pattern == "refs" else os.unlink(path + ".lock")
"""
RUNS = """
import sys
from gitwitness.runners.opening import prepare
from gitwitness.runners.owned_run import AgentRun
import subprocess, time
repository, policy = prepare(None)
started = time.monotonic()
for n in range(int(sys.argv[1])):
    run = AgentRun(repository, policy, ["bench"], spares_root=True)
    subprocess.run(["git", "config", "a.b", str(n)] if n % 10 == 0 else ["git", "--version"], stdout=subprocess.DEVNULL)
    assert run.finish(0)["verdict"] == ("violated" if n % 10 == 0 else "clean")
    time.sleep(max(0, started + n / 90 - time.monotonic()))
"""


def private_megabytes(pid):
    status = psutil.Process(pid).memory_info()
    return (status.rss - status.shared) / 2**20


def share_of_core(pid, work):
    before, started = cpu_seconds(pid), time.monotonic()
    work()
    seconds = time.monotonic() - started
    return 100 * (cpu_seconds(pid) - before) / seconds, seconds


def storm(world, count, rate, processes=1):
    jobs = [
        world.start(sys.executable, "-c", STORM, str(count // processes), str(rate / processes))
        for _ in range(processes)
    ]
    assert [job.wait(3600).status for job in jobs] == [0] * processes


def cpu_and_discovery(bench):
    world = bench.world()
    daemon = Daemon(world, "--watch", world.live, "--watch", world.root / "jobs/*/*")
    time.sleep(1)
    show("% of a core, idle", f"{share_of_core(daemon.job.pid, lambda: time.sleep(30))[0]:.3f}")
    share, seconds = share_of_core(daemon.job.pid, lambda: storm(world, 40_000, 2000, 2))
    show(f"% of a core at {40_000 / seconds:.0f} process starts a second", f"{share:.2f}")
    delays = []
    for number in range(20):
        world.sh(f"mkdir -p jobs/{number}; git clone -q origin.git staged", at=".")
        started = time.perf_counter()
        os.rename(world.root / "staged", world.root / f"jobs/{number}/app")
        while f"jobs/{number}/app" not in daemon.log:
            time.sleep(0.0005)
        delays.append(time.perf_counter() - started)
    show("ms until a new checkout is watched", spread(delays, 1000, 1))


def throughput(bench):
    with own_mount(bench.scratch):
        world = bench.world()
        daemon = Daemon(world)
        for pattern, rate in (("locks", 50_000), ("locks", 100_000), ("refs", 12_500), ("refs", 25_000)):
            before = daemon.metric("events_total", source="fanotify")
            result = world.run(sys.executable, "-c", FLOOD, str(rate), pattern)
            events = daemon.metric("events_total", source="fanotify") - before
            gaps = sorted(result.gaps) or "none"
            show(f"up to {rate} {pattern} a second, for 10 s", f"{events / 10:.0f} events a second, gaps: {gaps}")


def memory(bench):
    world = bench.world()
    daemon = Daemon(world, "--watch", world.live)
    show("private MB at the start", f"{private_megabytes(daemon.job.pid):.1f}")
    for step in range(1, 5):
        runs = world.start(sys.executable, "-c", RUNS, "2500")
        storm(world, 250_000, 10**6, 2)
        assert runs.wait(3600).status == 0, runs.wait().text
        busy = private_megabytes(daemon.job.pid)
        wait_until(lambda: daemon.metric("active_runs") == 0)
        show(f"after {step * 250_000} processes and {step * 2500} runs", f"{busy:.1f}")
