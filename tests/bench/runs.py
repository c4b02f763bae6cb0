"""What a run costs: for each test, at its start and end, and in each interpreter that it starts."""

from functools import partial

from bench.harness import show, spread, timed
from bench.overhead import loop_seconds
from bench.workloads import CONFTEST
from support.daemon import Daemon
from support.world import PYTEST

TESTS = 10_000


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
        contenders = {name: partial(loop_seconds, world, *prefix, *PYTEST) for name, prefix in prefixes.items()}
        figures = bench.interleaved(contenders, max(2, bench.rounds // 2))
        show(f"{size} repository: µs for an empty test with no tool", spread(figures["plain"], 1e6 / TESTS))
        for name in ("kernel", "portable"):
            show(f"  added, {name}", spread(differences(figures, name), 1e6 / TESTS))


def start_and_end(bench):
    for size in ("small", "large"):
        world = bench.world(large=size == "large")
        embedded = {"GITWITNESS_SOCKET": world.env["GITWITNESS_SOCKET"]}
        Daemon(world)
        run = partial(timed, world, "gitwitness", "run")
        contenders = {
            "embedded": partial(run, "--", "true", env=embedded),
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
        spread(differences(bench.interleaved(contenders, bench.rounds * 5), "off"), 1000, 1),
    )


UNITTEST = "import unittest\nclass T(unittest.TestCase): pass\nfor n in range(COUNT): setattr(T, f'test_{n}', lambda self: None)"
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
