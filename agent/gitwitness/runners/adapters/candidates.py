"""Narrows a finding in a go test, cargo test or ctest program down to tests. No test is run again."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from gitwitness.model.findings import Ancestor, Finding
from gitwitness.model.patterns import matches
from gitwitness.model.redact import redact_argv

LIST_SECONDS = 20
Candidates = tuple[list[str], bool]


def candidates_for(finding: Finding) -> Candidates:
    try:
        found, certain = _BY_SOURCE[finding["label_source"] or ""](finding)
    except (OSError, LookupError, ValueError, StopIteration, subprocess.SubprocessError, re.error):
        found, certain = [], False
    return found or finding["candidates"], certain and len(found) == 1


def _ancestor(finding: Finding, pattern: str) -> Ancestor:
    """The outermost one whose program matches."""
    return next(
        each for each in reversed(finding["ancestry"]) if re.search(pattern, each["exe"] or "") and "argv" in each
    )


def option_value(argv: Sequence[str], name: str) -> str | None:
    """The last value given to an option, as `name=value` or `name value`."""
    value = None
    for word, following in zip(argv, [*argv[1:], None], strict=True):
        value = following if word == name else word.partition("=")[2] if word.startswith(name + "=") else value
    return value


def _go(finding: Finding) -> Candidates:
    """The binary is gone by now, but its sources are in the directory where it ran."""
    binary = _ancestor(finding, r"\.test$")
    sources = b"\n".join(path.read_bytes() for path in Path(binary["cwd"] or "").glob("*_test.go"))
    names = sorted({os.fsdecode(name) for name in re.findall(rb"(?m)^func ((?:Test|Example|Fuzz)\w*)\(", sources)})
    selected = (option_value(binary["argv"], "-test.run") or "").split("/")[0]
    tests = [name for name in names if name != "TestMain" and re.search(selected, name)]
    # t.TempDir() is named after its test, with any subtest's name run on.
    below = finding["ancestry"][: finding["ancestry"].index(binary)]
    paths = " ".join(word or "" for each in below for word in (each.get("cwd"), *each.get("argv", ())))
    folders = re.findall(r"/(Test[^/\s]*?)\d+/\d{3}\b", paths)
    if owners := [test for test in tests if any(folder.startswith(test) for folder in folders)]:
        return [f"{finding['suite']}::{test}" for test in owners], True
    runs_other_code = "TestMain" in names or b"\nfunc init()" in sources or option_value(binary["argv"], "-test.bench")
    return [f"{finding['suite']}::{test}" for test in tests], not runs_other_code


@cache
def libtest_names(argv: tuple[str, ...]) -> list[str] | None:
    """The tests that these arguments select. None for a binary with a harness of its own, which --list might run."""
    if b"RUST_TEST_THREADS" not in Path(argv[0]).read_bytes():
        return None
    listed = subprocess.run([*argv, "--list"], capture_output=True, timeout=LIST_SECONDS, check=True).stdout
    return re.findall(r"(?m)^(.+): test$", os.fsdecode(listed))


def _cargo(finding: Finding) -> Candidates:
    binary = _ancestor(finding, r"/deps/\w+-[0-9a-f]{16}$")
    tests = [f"{finding['suite']}::{name}" for name in libtest_names((binary["exe"] or "", *binary["argv"][1:])) or ()]
    by_thread = [test for test in tests if any(matches(pattern, test) for pattern in finding["candidates"])]
    return by_thread or tests, True


@cache
def _ctest_commands(directory: str) -> list[tuple[str, list[str]]]:
    # Listing from a scratch directory keeps ctest from overwriting the log of the real run.
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "CTestTestfile.cmake").write_text(f"subdirs([==[{directory}]==])\n")
        listed = subprocess.run(
            ["ctest", "--show-only=json-v1"], cwd=scratch, capture_output=True, timeout=LIST_SECONDS, check=True
        )
    return [
        (test["name"], redact_argv(test["command"])) for test in json.loads(listed.stdout)["tests"] if "command" in test
    ]


def _ctest(finding: Finding) -> Candidates:
    ctest = _ancestor(finding, r"/ctest$")
    test_cwd = Path(finding["ancestry"][finding["ancestry"].index(ctest) - 1].get("cwd") or "/")
    named = Path(ctest["cwd"] or "/", option_value(ctest["argv"], "--test-dir") or "")
    # With a preset, only the test's own directory says where the build is.
    build = next(
        path for path in (named, *reversed(test_cwd.parents), test_cwd) if (path / "CTestTestfile.cmake").exists()
    )
    started = shlex.split(finding["candidates"][0])
    # A script's argv begins with its interpreter.
    return [
        name for name, command in _ctest_commands(str(build)) if command in (started, started[1:], started[2:])
    ], True


_BY_SOURCE: dict[str, Callable[[Finding], Candidates]] = {"go test": _go, "cargo test": _cargo, "ctest": _ctest}
