"""What a run costs: for each test, at its start and end, and in each interpreter that it starts."""

from functools import partial
from pathlib import Path

from bench.harness import interval, show, spread, timed
from bench.turns import CONFTEST, Worker
from gitwitness.kernel.compiler import CACHE
from support.daemon import Daemon
from support.world import PYTEST

TESTS, TURN = 10_000, 50


def differences(figures, name, base="plain"):
    return [ours - theirs for ours, theirs in zip(figures[name], figures[base], strict=True)]


def per_test(bench):
    for size in ("small", "large"):
        world = bench.world(large=size == "large")
        world.write("live/conftest.py", CONFTEST)
        world.suite(f"@pytest.mark.parametrize('n', range({TESTS}))\ndef test_empty(n): pass")
        prefixes = {
            "plain": (),
            "kernel": ("gitwitness", "run", "--"),
            "portable": ("gitwitness", "run", "--portable", "--"),
        }
        workers = {name: Worker(world, prefix, tests_a_turn=TURN) for name, prefix in prefixes.items()}
        figures = bench.interleaved({name: worker.turn for name, worker in workers.items()}, TESTS // TURN - 2)
        for worker in workers.values():
            worker.finish()
        show(f"{size} repository: µs for an empty test with no tool", spread(figures["plain"], 1e6 / TURN))
        for name in ("kernel", "portable"):
            show(f"  added, {name}", interval(differences(figures, name), 1e6 / TURN))


def start_and_end(bench):
    for size in ("small", "large"):
        world = bench.world(large=size == "large")
        embedded = {"GITWITNESS_SOCKET": world.env["GITWITNESS_SOCKET"]}
        Daemon(world)
        run = partial(timed, world, "gitwitness", "run")
        contenders = {
            "embedded": partial(run, "--", "true", env=embedded),
            "embedded, first since boot": lambda run=run, env=embedded: (
                Path(CACHE).unlink(True) or run("--", "true", env=env)
            ),
            "daemon": partial(run, "--", "true"),
            "daemon, --block": partial(run, "--block", "--", "true"),
            "daemon, --provoke": partial(run, "--provoke", "--", "true"),
            "daemon, --isolate": partial(run, "--isolate", "--", "true"),
            "portable": partial(run, "--portable", "--", "true"),
        }
        for name, seconds in bench.interleaved(contenders).items():
            show(f"ms for `run -- true`, {size} repository, {name}", spread(seconds, 1000))


def plugin_off(bench):
    world = bench.world()
    world.suite("def test_one(): pass")
    contenders = {"plain": partial(timed, world, *PYTEST, "-p", "no:gitwitness"), "off": partial(timed, world, *PYTEST)}
    show(
        "ms added to pytest's start",
        interval(differences(bench.interleaved(contenders, bench.rounds * 15), "off"), 1000, 1),
    )


UNITTEST = """import unittest
class T(unittest.TestCase): pass
for n in range(COUNT): setattr(T, f"test_{n}", lambda self: None)
"""
NODE = "const { test } = require('node:test'); for (let n = 0; n < COUNT; n++) test(`t${n}`, () => {});"


def adapters(bench):
    """Whole runs, with adapters less without."""
    world = bench.world()
    Daemon(world)
    for count in (1, 1000, 10_000):
        world.write("live/test_u.py", UNITTEST.replace("COUNT", str(count)))
        world.write("live/n.test.cjs", NODE.replace("COUNT", str(count)))
        for name, command in {"unittest": ("python", "-m", "unittest"), "node:test": ("node", "n.test.cjs")}.items():
            run = partial(timed, world, "gitwitness", "run")
            contenders = {"plain": partial(run, "--no-adapters", "--", *command), name: partial(run, "--", *command)}
            show(f"ms added to {count} {name} tests", spread(differences(bench.interleaved(contenders), name), 1000))
