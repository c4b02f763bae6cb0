"""What names a test in a process's environment or argv. A new runner is a reader and a row in LABELS."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gitwitness.model.events import Image
from gitwitness.model.redact import redact_argv
from gitwitness.model.scope import Scope

TEST_VARIABLE = "GITWITNESS_TEST"
SOURCE_VARIABLE = "GITWITNESS_LABEL_SOURCE"  # set beside it by gitwitness's own adapters
THREAD_NAME_BYTES = 15


class Label(NamedTuple):
    variable: str
    read: Callable[[str, Image], Scope]
    companions: tuple[str, ...] = ()
    one_process_per_test: bool = False


def _generic(value: str, image: Image) -> Scope:
    return Scope(value, source=image.variables.get(SOURCE_VARIABLE) or TEST_VARIABLE)


def _pytest(value: str, image: Image) -> Scope:
    test, _, phase = value.removesuffix(")").rpartition(" (")
    if phase in ("setup", "teardown"):
        # A session fixture carries the first test's id here, and the last one's.
        return Scope(phase=phase, source="PYTEST_CURRENT_TEST", candidates=(test,))
    return Scope(test if phase == "call" else value, "call" if phase == "call" else None, source="PYTEST_CURRENT_TEST")


def _bats_scope(file: str, function: str, source: str) -> Scope:
    encoded = os.fsencode(function.removeprefix("test_").replace("_", " "))
    name = os.fsdecode(re.sub(rb"-([0-9a-f]{2})", lambda match: bytes.fromhex(match[1].decode()), encoded))
    return Scope(f"{file}::{name if function.startswith('test_') else function}", source=source)


def _bats(value: str, image: Image) -> Scope:
    return _bats_scope(image.variables.get("BATS_TEST_FILENAME", ""), value, "BATS_TEST_NAME")


def _nextest(value: str, image: Image) -> Scope:
    binary = image.variables.get("NEXTEST_BINARY_ID")
    return Scope(f"{binary}::{value}" if binary else value, source="NEXTEST_TEST_NAME")


LABELS = (
    Label(TEST_VARIABLE, _generic, (SOURCE_VARIABLE,)),
    Label("PYTEST_CURRENT_TEST", _pytest),
    Label("BATS_TEST_NAME", _bats, ("BATS_TEST_FILENAME",), one_process_per_test=True),
    Label("NEXTEST_TEST_NAME", _nextest, ("NEXTEST_BINARY_ID",), one_process_per_test=True),
)


def custom_label(variable: str) -> Label:
    return Label(variable, lambda value, _: Scope(value, source=variable))


def new_label(
    image: Image, inherited: Mapping[str, str], labels: Sequence[Label] = LABELS
) -> tuple[Scope, bool] | None:
    """The test that an image names, and whether that test ends with this process."""
    argv = image.argv
    if len(argv) > 6 and argv[1].endswith("/bats-exec-test"):  # it has no label itself, only its children do
        return _bats_scope(argv[-5], argv[-4], "bats-exec-test"), True
    for label in labels:
        value = image.variables.get(label.variable)
        if value and value != inherited.get(label.variable):
            return label.read(value, image), label.one_process_per_test
    return None


def go_suite(image: Image) -> Scope | None:
    """A Go test binary. It starts in its package's directory, and names no test."""
    if (image.exe or "").endswith(".test") and any(argument.startswith("-test.") for argument in image.argv):
        return Scope(source="go test", suite=image.cwd)
    return None


def cargo_suite(image: Image) -> Scope | None:
    if match := re.search(r"/deps/(\w+)-[0-9a-f]{16}$", image.exe or ""):
        return Scope(source="cargo test", suite=match[1])
    return None


def with_thread_name(suite: Scope, name: str) -> Scope:
    """libtest names each test's thread after it, and the kernel keeps 15 bytes of that."""
    cut = len(os.fsencode(name)) >= THREAD_NAME_BYTES
    return suite._replace(candidates=(f"{suite.suite}::{name}{'*' if cut else ''}",))


def ctest_suite(parent: Image | None, image: Image) -> Scope | None:
    """ctest tells a test nothing, so all that there is to go by is the command that it started."""
    if parent is None or os.path.basename(parent.exe or "") != "ctest":
        return None
    return Scope(source="ctest", suite="ctest", candidates=(shlex.join(redact_argv(image.argv)),))
