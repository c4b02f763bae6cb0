"""Time with each tool, divided by time without, round by round."""

import contextlib
import os
import subprocess

from bench import peers
from bench.harness import show, spread
from bench.workloads import CONFTEST, SNAPSHOT_GUARD, WORKLOADS
from gitwitness.kernel.libc import checked, libc
from gitwitness.kernel.mounts import CLONE_NEWNS
from support.tools import ALICE
from support.world import PYTEST

AS_ALICE = ("setpriv", f"--reuid={ALICE}", f"--regid={ALICE}", "--clear-groups")


def loop_seconds(world, *argv, **options):
    result = world.start(*argv, user=0, **options).wait(600)
    assert result.status == 0, result.text
    return float((world.root / "seconds").read_text())


@contextlib.contextmanager
def own_mount(directory):
    """In a namespace of our own, so that fatrace sees no one else's files. Memory, since a disk adds only noise."""
    checked(libc.unshare(CLONE_NEWNS))
    subprocess.run(["sh", "-ec", f"mount --make-rslave /; mount -t tmpfs -o mode=755 none {directory}"], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def against_peers(bench):
    with own_mount(bench.scratch), contextlib.ExitStack() as stack:
        world = bench.world(user=ALICE)
        world.write("live/conftest.py", CONFTEST)
        world.write("live/snapshot_guard.py", SNAPSHOT_GUARD)
        command = (*AS_ALICE, *PYTEST)

        def under(context):
            with context:
                return loop_seconds(world, *command)

        # The agent is started and ended in every round, so that nothing of it is there in the others'.
        contenders = {
            "nothing": lambda: loop_seconds(world, *command),
            "nothing, again": lambda: loop_seconds(world, *command),
            "gitwitness": lambda: loop_seconds(world, "gitwitness", "run", "--", *command),
        }
        if bench.peers:
            contenders["snapshot guard"] = lambda: loop_seconds(world, *command, "-p", "snapshot_guard")
            if peers.installed("fatrace"):
                contenders["fatrace"] = lambda: under(peers.fatrace(bench.scratch))
            if peers.installed("strace"):
                contenders["strace"] = lambda: loop_seconds(world, *peers.strace(os.devnull), *command)
            if peers.installed("auditd") and (watching := stack.enter_context(peers.auditing(bench.scratch))):
                contenders["auditd"] = lambda: under(watching(world.common, ALICE))
        for name, tests in WORKLOADS.items():
            world.suite(tests)
            figures = bench.interleaved(contenders)
            plain = figures.pop("nothing")
            show(f"{name}: ms with no tool", spread(plain, 1000))
            for tool, seconds in figures.items():
                show(
                    f"  {tool}",
                    spread([with_tool / alone for with_tool, alone in zip(seconds, plain, strict=True)], digits=3),
                )
