"""What a run costs: for each test, at its start and end, and in each interpreter that it starts."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from bench.harness import interval, show, spread, timed
from bench.turns import CONFTEST, Worker
from gitwitness.kernel.compiler import CACHE
from support.daemon import Daemon
from support.tools import PROJECT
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
    """Two Pythons with the same pytest, of which one has the wheel installed."""
    world = bench.world()
    world.suite("def test_one(): pass")
    contenders = {}
    for name, packages in {"plain": [], "off": ["--no-deps", PROJECT]}.items():
        python = world.root / name / "bin/python"
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        for wanted in filter(None, (["pytest"], packages)):
            subprocess.run([python, "-m", "pip", "install", "-qq", *wanted], check=True)
        contenders[name] = partial(timed, world, python, *PYTEST[1:])
    figures = bench.interleaved(contenders, bench.rounds * 30)
    show("ms added to pytest's start", interval(differences(figures, "off"), 1000, 1))
