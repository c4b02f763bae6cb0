"""--one-test-per-process: go and cargo start this in place of each test binary, and it labels each test."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, MutableMapping
from pathlib import Path

from gitwitness.model.errors import UsageError
from gitwitness.model.labels import SOURCE_VARIABLE, TEST_VARIABLE
from gitwitness.runners.adapters.candidates import libtest_names, option_value

_LIBTEST_VALUED = ("--test-threads", "--skip", "--color", "--format", "--logfile", "--shuffle-seed", "-Z")
Plan = list[tuple[str, list[str]]]  # each test's id, and the arguments that run it alone


@contextlib.contextmanager
def wrapping_test_binaries(environment: MutableMapping[str, str]) -> Iterator[None]:
    runner = f"CARGO_TARGET_{os.uname().machine.upper()}_UNKNOWN_LINUX_GNU_RUNNER"
    if "-exec" in environment.get("GOFLAGS", "") or environment.get(runner):
        raise UsageError(f"--one-test-per-process needs GOFLAGS=-exec and {runner} for itself", "Unset yours.")
    with tempfile.TemporaryDirectory(prefix="gitwitness-") as scratch:
        script = Path(scratch, "one-by-one")
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m {__name__} "$@"\n')
        script.chmod(0o755)
        # The variable would hide any flags that `go env -w` has stored.
        flags = environment.get("GOFLAGS") or _stored_go_flags()
        environment["GOFLAGS"], environment[runner] = f"{flags} -exec={script}".strip(), str(script)
        yield


def _stored_go_flags() -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(subprocess.run(["go", "env", "GOFLAGS"], capture_output=True).stdout).strip()
    return ""


def _go_plan(binary: str, arguments: list[str]) -> Plan:
    from gitwitness.git.discovery import discover

    top, slash, subtests = (option_value(arguments, "-test.run") or "").partition("/")
    listed = subprocess.run([binary, f"-test.list={top or '.'}"], capture_output=True).stdout
    repository = discover(os.getcwd(), {})
    package = os.path.relpath(os.getcwd(), repository.worktree) if repository else os.getcwd()
    names = re.findall(r"(?m)^(?:Test|Example|Fuzz)\w*$", os.fsdecode(listed))
    return [(f"{package}::{name}", [*arguments, f"-test.run=^{name}${slash}{subtests}"]) for name in names]


def _cargo_plan(binary: str, arguments: list[str]) -> Plan:
    crate = os.path.basename(binary).rpartition("-")[0]
    options = [
        word
        for previous, word in zip(["", *arguments], arguments, strict=False)
        if (word.startswith("-") and word != "--exact") or previous in _LIBTEST_VALUED
    ]
    return [(f"{crate}::{name}", [*options, "--exact", name]) for name in libtest_names((binary, *arguments)) or ()]


def main(binary: str, *arguments: str) -> int:
    source, planner = ("go test", _go_plan) if binary.endswith(".test") else ("cargo test", _cargo_plan)
    is_tests = binary.endswith(".test") or "/deps/" in binary  # `go run` and `cargo run` come here too
    asks_for_list = any(word.startswith(("--list", "-test.list")) for word in arguments)
    plan = planner(binary, list(arguments)) if is_tests and not asks_for_list else []
    if not plan:
        os.execv(binary, [binary, *arguments])
    statuses = [
        subprocess.run([binary, *alone], env={**os.environ, TEST_VARIABLE: test, SOURCE_VARIABLE: source}).returncode
        for test, alone in plan
    ]
    return next((abs(status) for status in statuses if status), 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
