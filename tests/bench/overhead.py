"""Time with each tool, divided by time without, turn by turn."""

import contextlib
import os
import subprocess
from functools import partial

from bench import peers
from bench.harness import interval, show, spread
from bench.turns import CONFTEST, SwitchedDaemon, Worker
from bench.workloads import SNAPSHOT_GUARD, WORKLOADS
from gitwitness.kernel.libc import checked, libc
from gitwitness.kernel.mounts import CLONE_NEWNS
from support.tools import ALICE

TESTS_A_TURN, TURNS_A_ROUND = 3, 20
AS_ALICE = ("setpriv", f"--reuid={ALICE}", f"--regid={ALICE}", "--clear-groups")


@contextlib.contextmanager
def own_mount(directory, on_disk=False):
    """In a namespace of our own, so that fatrace sees no one else's files. In memory, unless told otherwise."""
    source = f"--bind {directory}" if on_disk else "-t tmpfs -o mode=755 none"
    checked(libc.unshare(CLONE_NEWNS))
    subprocess.run(["sh", "-ec", f"mount --make-rslave /; mount {source} {directory}"], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def against_peers(bench):
    with contextlib.ExitStack() as stack:
        # Marks slow a whole file system a little, so in memory ours is not the one that the others work on.
        for number in range(2):
            (bench.scratch / f"w{number}").mkdir()
            stack.enter_context(own_mount(bench.scratch / f"w{number}", bench.on_disk))
        ours, theirs = worlds = bench.world(user=ALICE), bench.world(user=ALICE)
        for world in worlds:
            world.write("live/conftest.py", CONFTEST)
            world.write("live/snapshot_guard.py", SNAPSHOT_GUARD)
        daemon, nothing = SwitchedDaemon(ours), contextlib.nullcontext
        # What goes before pytest, what goes after, and what must hold while it starts and in its turns.
        tools = dict.fromkeys(("nothing", "nothing, again"), ((), (), nothing))
        tools["gitwitness run"] = ("gitwitness", "run", "--"), (), daemon.attached
        tools["gitwitness daemon alone"] = (), ("-p", "no:gitwitness"), daemon.attached
        if bench.peers:
            tools["snapshot guard"] = (), ("-p", "snapshot_guard"), nothing
            if peers.installed("fatrace"):
                tools["fatrace"] = (), (), partial(peers.fatrace, theirs.root)
            if peers.installed("strace"):
                tools["strace"] = peers.strace(os.devnull), (), nothing
            if peers.installed("auditd") and (watching := stack.enter_context(peers.auditing(bench.scratch / "audit"))):
                tools["auditd"] = (), (), partial(watching, theirs.common, ALICE)
        for name in filter(lambda name: bench.only in name, WORKLOADS):
            for world in worlds:
                count = (TURNS_A_ROUND + 2) * (TESTS_A_TURN + 1)
                world.suite(
                    f"@pytest.mark.parametrize('n', range({count}))\ndef test_work(n, tmp_path):{WORKLOADS[name]}"
                )
            figures = {tool: [] for tool in tools}
            for _ in range(bench.rounds):
                for tool, seconds in one_round(bench, tools, worlds, daemon).items():
                    figures[tool] += seconds
            plain = figures.pop("nothing")
            show(f"{name}: ms a test", spread(plain, 1000, 1))
            for tool, seconds in figures.items():
                ratios = [taken / alone for taken, alone in zip(seconds, plain, strict=True)]
                show(f"  {tool}", interval(ratios, digits=3))


def one_round(bench, tools, worlds, daemon):
    """With new processes: two that run the same code can differ by a percent, as their memory happens to lie."""
    workers = {}
    for tool, (before, after, context) in tools.items():
        with context():
            workers[tool] = Worker(worlds["gitwitness" not in tool], (*AS_ALICE, *before), after)
    turns = {tool: partial(workers[tool].turn, tools[tool][2], TESTS_A_TURN) for tool in tools}
    figures = bench.interleaved(turns, TURNS_A_ROUND)
    with daemon.attached():
        for worker in workers.values():
            worker.finish()
    return figures
