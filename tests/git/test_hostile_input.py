import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.fuzzing import SEEDS, targets
from support.tools import PROJECT


@pytest.mark.parametrize("name", SEEDS)
@given(edits=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 4), st.binary(max_size=4)), max_size=5))
def test_a_damaged_input_raises_only_what_callers_expect(name, edits):
    data = SEEDS[name]
    for position, length, replacement in edits:
        position %= len(data) + 1
        data = data[:position] + replacement + data[position + length :]
    targets()[name](data)  # each target lets through only the errors that would be faults


CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)); resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from support.fuzzing import targets
M = 1 << 20
for name, data in [
    ("config", b"[a]\\nk = " + b'" "' * (M // 3)), ("config", b'[a "' + b"\\\\x" * (M // 2)), ("config", b" " * M + b"!"),
    ("config", b"[a]\\nk = x" + b" \\t" * (M // 2)), ("config", b"[" + b"a" * (M // 2) + b"]" + b"k\\n" * (M // 4)),
    ("index", b"\\2\\xff\\xff\\xff\\xff"), ("index", b"\\4\\0\\1\\0\\0" + (bytes(62) + b"\\0" + b"x" * 60 + b"\\0") * 65536),
    ("reftable", b"\\1\\0\\0\\0" + bytes(16) + b"r\\0\\0\\0" * M), ("refs", b"\\n" * M),
    ("slots", b"modules/" * 500), ("slots", b"worktrees/a/" * 300),
    *(("command line", b"config\\0" + piece * (32768 // len(piece))) for piece in (b"token", b"://", b"-a", b"a-key", b"token='")),
    ("protocol", b'{"a":' * M), ("policy", b"a = " + b"{a=" * M),
]:
    targets()[name](data)
print("done")
"""


def test_pathological_input_ends_under_caps_on_memory_and_time():
    done = subprocess.run([sys.executable, "-c", CAPPED], cwd=PROJECT / "tests", capture_output=True, text=True)
    assert done.stdout == "done\n", done.stderr[-2000:]
