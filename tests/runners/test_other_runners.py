"""With each real runner, a guilty grandchild and an innocent test run side by side. Only the guilty one is named."""

import pytest

from support.daemon import Daemon
from support.tools import GO_ENVIRONMENT, TOOLS, cargo_environment, need

# Each waits for the other to start, so that they overlap wherever the runner lets them.
MEET = (
    "touch $WORLD/$1; for i in $(seq ${PATIENCE:-400}); do [ -e $WORLD/$2 ] && break; sleep 0.02; done; cd $WORLD/live"
)


@pytest.fixture
def project(world):
    for name, other, command in (("guilty", "innocent", "tag -f made"), ("innocent", "guilty", "status")):
        script = (
            f"#!/bin/sh\nWORLD={world.root}; set -- {name} {other}; {MEET}\n/usr/bin/git {command} >/dev/null\nexit\n"
        )
        world.write(f"live/{name}.sh", script).chmod(0o755)
    return world


def only(result, test, source):
    assert [(each["test"], each["label_source"]) for each in result.violations] == [(test, source)], result.text
    assert (result.status, result.report["exit_status"], result.gaps) == (90, 0, set()), result.text


SERIAL = {"PATIENCE": "1"}


def test_unittest(project):
    project.write(
        "live/test_it.py",
        """
        import subprocess, sys, unittest
        def setUpModule(): subprocess.run(["git", "tag", "module"])
        class Case(unittest.TestCase):
            @classmethod
            def tearDownClass(cls): subprocess.run(["git", "tag", "class"])
            def test_guilty(self): subprocess.run("./guilty.sh", check=True)
            def test_in_process(self): open(".git/description", "w").close()
            def test_innocent(self): subprocess.run("./innocent.sh", check=True); assert sys.users_own
        """,
    )
    project.write("site/sitecustomize.py", "import sys; sys.users_own = True")
    result = project.run("python", "-m", "unittest", env=SERIAL | {"PYTHONPATH": project.root / "site"})
    blamed = {"test_it.Case.test_guilty": "ref", "test_it.Case.test_in_process": "other"}
    result.expect_blamed(blamed | {"fixture:test_it.setUpModule": "ref", "fixture:test_it.Case.tearDownClass": "ref"})
    assert (result.report["exit_status"], result.report["tests_seen"]) == (0, 3)


BATS = """
setup_file() { :; }
@test "innocent one" { ./innocent.sh; }
@test "guilty: a_b/é-2" { ./guilty.sh; }
"""


def test_bats(project):
    need("bats")
    project.write("live/a.bats", BATS)
    both = "bats -f innocent a.bats & bats -f guilty a.bats && wait $!"
    only(project.run("sh", "-c", both), "a.bats::guilty: a_b/é-2", "bats-exec-test")
    project.write("live/b.bats", '@test "redirects" { echo x > .git/description; }\n@test "after" { true; }\n')
    only(project.run("bats", "b.bats"), "b.bats::redirects", "bats-exec-test")


NODE_HELPERS = """
const run = (script) => new Promise((done, fail) =>
  setTimeout(() => execFile(script, { env: {} }, (error) => (error ? fail(error) : done())), 20));
"""


def node_world(project):
    (project.live / "node_modules").symlink_to(TOOLS / "node/node_modules")
    project.write("live/package.json", "{}")
    project.write("users.cjs", "process.env.USERS_OWN = 'yes'")
    return {"NODE_OPTIONS": f"--require {project.root}/users.cjs"}


def test_node_test(project):
    need("node")
    source = """
    import { execFile, execSync } from "node:child_process";
    import { describe, it, after } from "node:test";
    import assert from "node:assert";
    HELPERS
    describe("group", { concurrency: 2 }, () => {
      it("guilty", () => run("./guilty.sh"));
      it("innocent", async () => { await run("./innocent.sh"); assert.equal(process.env.USERS_OWN, "yes"); });
    });
    """
    project.write("live/a.test.mjs", source.replace("HELPERS", NODE_HELPERS))
    env = node_world(project)
    only(project.run("node", "--test", "a.test.mjs", env=env), "a.test.mjs::group > guilty", "node:test")
    project.write(
        "live/b.test.mjs",
        source.split("HELPERS")[0]
        + 'it("sync", () => { execSync("git tag a"); }); after(() => execSync("git tag b"));',
    )
    project.run("node", "--test", "b.test.mjs").expect_blamed({"sync": "ref refs/tags/a", None: "ref refs/tags/b"})


JS_SUITE = """
describe("group", () => {
  test.concurrent("guilty", () => run("./guilty.sh"));
  test.concurrent("innocent", async () => { await run("./innocent.sh"); expect(process.env.USERS_OWN).toBe("yes"); });
});
"""
JS_SERIAL = """
test("sync", () => { execFileSync("/usr/bin/git", ["tag", "a"], { env: {} }); });
test("last", () => { expect(globalThis.setUp).toBe(true); });
afterAll(() => { execFileSync("git", ["tag", "b"]); });
"""


@pytest.mark.parametrize("workers", ["--runInBand", "--maxWorkers=2"])
def test_jest(project, workers):
    header = 'const { execFile, execFileSync } = require("child_process");' + NODE_HELPERS
    env = node_world(project)
    project.write("live/a.test.js", header + JS_SUITE)
    project.write("live/b.test.js", header + JS_SERIAL + 'test("callback", (done) => { done(); });')
    project.write("live/setup.js", "globalThis.setUp = true")
    project.write("live/jest.config.js", 'module.exports = { setupFilesAfterEnv: ["./setup.js"] }')
    result = project.run(need("jest"), workers, env=env)
    result.expect_blamed({"group > guilty": "ref refs/tags/made", "sync": "ref refs/tags/a", None: "ref refs/tags/b"})
    assert {each["test"] for each in result.violations} == {"a.test.js::group > guilty", "b.test.js::sync", None}
    assert result.report["exit_status"] == 0, result.text


@pytest.mark.parametrize("pool", ["forks", "threads"])
def test_vitest(project, pool):
    header = 'import { execFile, execFileSync } from "node:child_process";' + NODE_HELPERS
    env = node_world(project)
    project.write("live/a.test.js", header + JS_SUITE)
    project.write("live/b.test.js", header + JS_SERIAL)
    project.write("live/setup.js", "globalThis.setUp = true")
    project.write(
        "live/vitest.config.mjs",
        'export default { cacheDir: "tmp", test: { globals: true, setupFiles: ["./setup.js"] } }',
    )
    result = project.run(need("vitest"), "run", "--pool", pool, "--configLoader", "native", env=env)
    assert {each["test"] for each in result.violations} == {"a.test.js::group > guilty", "b.test.js::sync", None}, (
        result.text
    )
    assert result.report["exit_status"] == 0, result.text


GO = """package p
import ("os/exec"; "testing")
func run(t *testing.T, script, dir string) {
    t.Parallel()
    command := exec.Command("sh", "-c", "$WORLD/live/"+script+" $0; git -C $WORLD/live "+dir+"; exit", "")
    if dir == "tag by-folder" { command.Dir = t.TempDir() }
    command.Run()
}
func TestGuilty(t *testing.T) { run(t, "guilty.sh", "status") }
func TestInnocent(t *testing.T) { run(t, "innocent.sh", "status") }
"""


def test_go(project):
    need("go")
    project.write("live/go.mod", "module example.invalid/m\ngo 1.19\n")
    project.write("live/p/p_test.go", GO)
    env = GO_ENVIRONMENT
    (finding,) = project.run("go", "test", "./...", env=env).violations
    assert (finding["test"], finding["suite"], finding["candidates"]) == (
        None,
        "p",
        ["p::TestGuilty", "p::TestInnocent"],
    )
    project.sh("git tag -d made")
    only(project.run("go", "test", "-count=1", "-run", "Guil", "./...", env=env), "p::TestGuilty", "go test")
    project.sh("git tag -d made")
    result = project.run("go", "test", "-count=1", "./...", env=env, flags=["--one-test-per-process"])
    only(result, "p::TestGuilty", "go test")
    filtered = project.run("go", "test", "-count=1", "-run", "Inno", "./...", env=env, flags=["--one-test-per-process"])
    assert filtered.expect().report["tests_seen"] <= 2
    project.write("live/p/p_test.go", GO.replace('"guilty.sh", "status"', '"innocent.sh", "tag by-folder"'))
    only(project.run("go", "test", "./...", env=env), "p::TestGuilty", "go test")
    cached = "go test -run None ./... >/dev/null"
    project.sh(cached, env=env)
    assert project.run("sh", "-c", cached, env=env, flags=["--require-tests"]).gaps == {"no tests"}


RUST = """
#[cfg(test)]
mod t {
    fn run(script: &str) { assert!(std::process::Command::new(script).status().unwrap().success()); }
    #[test] fn GUILTY() { run("./guilty.sh") }
    #[test] fn INNOCENT() { run("./innocent.sh") }
}
"""


def rust_world(project, guilty, innocent):
    project.write("live/Cargo.toml", '[package]\nname = "p"\nversion = "0.1.0"\nedition = "2021"\n')
    project.write("live/src/lib.rs", RUST.replace("GUILTY", guilty).replace("INNOCENT", innocent))
    return cargo_environment(project)


def test_cargo(project):
    env = rust_world(project, "guilty", "innocent")
    only(project.run("cargo", "test", "--lib", env=env), "p::t::guilty", "cargo test")
    project.sh("git tag -d made")
    env = rust_world(project, "a_very_long_name_guilty", "a_very_long_name_innocent")
    (finding,) = project.run("cargo", "test", "--lib", env=env).violations
    assert (finding["test"], finding["suite"]) == (None, "p")
    assert finding["candidates"] == ["p::t::a_very_long_name_guilty", "p::t::a_very_long_name_innocent"]
    project.sh("git tag -d made")
    flags = ["--one-test-per-process"]
    only(project.run("cargo", "test", "--lib", env=env, flags=flags), "p::t::a_very_long_name_guilty", "cargo test")
    project.sh("git tag -d made")
    project.run("cargo", "test", "--lib", "--", "--skip", "guilty", env=env, flags=flags).expect()


def test_nextest(project):
    (project.root / "bin/cargo-nextest").symlink_to(need("cargo-nextest"))
    env = rust_world(project, "a_very_long_name_guilty", "a_very_long_name_innocent")
    only(project.run("cargo", "nextest", "run", "-j2", env=env), "p::t::a_very_long_name_guilty", "NEXTEST_TEST_NAME")


def test_ctest(project):
    need("ctest")
    project.write(
        "live/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)\nproject(p NONE)\nenable_testing()\nadd_subdirectory(sub)",
    )
    project.write(
        "live/sub/CMakeLists.txt",
        """
        add_test(NAME guilty COMMAND ${CMAKE_SOURCE_DIR}/guilty.sh)
        add_test(NAME innocent COMMAND sh -c "exec ${CMAKE_SOURCE_DIR}/innocent.sh")
        """,
    )
    project.sh("cmake -B ../build .")
    only(project.run("ctest", "--test-dir", "../build", "-j2"), "guilty", "ctest")
    assert "guilty.sh" in (project.root / "build/Testing/Temporary/LastTest.log").read_text()
    project.sh("git tag -d made; gitwitness baseline")
    assert project.run("ctest", "--test-dir", "../build").expect().report["allowed"]


def test_anything_else(project):
    both = "gitwitness scope innocent -- ./innocent.sh & gitwitness scope 'the guilty' -- ./guilty.sh; wait"
    only(project.run("sh", "-c", both), "the guilty", "GITWITNESS_TEST")
    project.write("live/gitwitness.toml", 'label-variables = ["CASE_NAME"]')
    project.sh("git tag -d made")
    both = "CASE_NAME=innocent ./innocent.sh & CASE_NAME=guilty ./guilty.sh; wait"
    only(project.run("sh", "-c", both), "guilty", "CASE_NAME")


def test_an_adapter_written_from_the_protocol_page(project):
    adapter = """
    const net = require("net"), fs = require("fs"), readline = require("readline");
    const socket = net.connect(process.env.GITWITNESS_RUN);
    const replies = readline.createInterface({ input: socket })[Symbol.asyncIterator]();
    const ask = async (message) => { socket.write(JSON.stringify(message) + "\\n"); return JSON.parse((await replies.next()).value); };
    (async () => {
      await ask({ op: "join", version: 1, source: "mine" });
      await ask({ op: "scope", test: "guilty", phase: "call" });
      fs.writeFileSync(".git/description", "x");
      console.log((await ask({ op: "scope", test: "innocent", phase: "call" })).findings[0].test);
      await ask({ op: "scope" });
      socket.end();
    })();
    """
    Daemon(project)
    result = project.run(need("node"), "-e", adapter)
    only(result, "guilty", "mine")
    assert result.out == "guilty\n"


def test_native_labels_work_under_the_daemon_with_no_wrapper(project):
    need("bats")
    Daemon(project, "--watch", project.live, config="runners = []")
    project.write("live/a.bats", BATS)
    project.sh("bats a.bats; git tag -d made; NEXTEST_BINARY_ID=p NEXTEST_TEST_NAME=t::x ./guilty.sh", env=SERIAL)
    found = project.gitwitness("violations", "--format", "json").json()["violations"]
    assert [each["test"] for each in found] == ["a.bats::guilty: a_b/é-2", "p::t::x"]
