"""What `run` adds to a whole suite of empty tests under each runner, at one size and at ten times that."""

from functools import partial

from bench.harness import show, spread, timed
from bench.runs import differences
from support.daemon import Daemon
from support.tools import GO_ENVIRONMENT, TOOLS, cargo_environment, need

JS_TEST = 'test("t{}", () => {{}});'
RUST = "src/lib.rs", "", "#[test] fn t{}() {{}}"
# The smaller size, the command, the file, its header, and one test.
RUNNERS = {
    "unittest": (
        1000,
        "python -m unittest test_u",
        *("test_u.py", "import unittest\nclass T(unittest.TestCase):", "    def test_{}(self): pass"),
    ),
    "node:test": (1000, "node n.cjs", "n.cjs", 'const { test } = require("node:test");', JS_TEST),
    "jest": (1000, "jest --runInBand", "a.test.js", "", JS_TEST),
    "vitest": (1000, "vitest run --globals --no-cache", "a.test.js", "", JS_TEST),
    "bats": (20, "bats a.bats", "a.bats", "", '@test "t{}" {{ :; }}'),
    "go test": (
        1000,
        "go test -count=1 -vet=off ./p",
        *("p/p_test.go", 'package p\nimport "testing"', "func TestN{}(t *testing.T) {{}}"),
    ),
    "cargo test": (1000, "cargo test --lib", *RUST),
    "cargo nextest": (50, "cargo nextest run", *RUST),
    "ctest": (100, "ctest", "CTestTestfile.cmake", "", "add_test(t{} /bin/true)"),
}


def each_runner(bench):
    world = bench.world()
    Daemon(world)
    for program in ("jest", "vitest", "cargo-nextest"):
        (world.root / "bin" / program).symlink_to(need(program))
    (world.live / "node_modules").symlink_to(TOOLS / "node/node_modules")
    world.write("live/package.json", "{}")
    world.write("live/go.mod", "module example.invalid/m\ngo 1.19\n")
    world.write("live/Cargo.toml", '[package]\nname = "p"\nversion = "0.1.0"\nedition = "2021"\n')
    start = partial(timed, world, env=GO_ENVIRONMENT | cargo_environment(world))
    for name, (size, command, path, header, test) in RUNNERS.items():
        for count in (size, size * 10) if bench.only in name else ():
            world.write(f"live/{path}", "\n".join([header, *map(test.format, range(count)), ""]))
            plain = partial(start, *command.split())
            figures = bench.interleaved(
                {"plain": plain, name: partial(start, "gitwitness", "run", "--", *command.split())}
            )
            show(f"{count} tests, {name}: ms alone", spread(figures["plain"], 1000))
            show("  ms added", spread(differences(figures, name), 1000))
