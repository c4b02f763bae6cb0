"""Every parser that we wrote, as a function of bytes that may raise only what its callers expect.

python -m support.fuzzing NAME [libFuzzer options]      from tests/, with atheris installed
"""

import contextlib
import os
import struct
import sys


def targets():
    from gitwitness.git.command_line import parse_command
    from gitwitness.git.config import parse_config
    from gitwitness.git.index import parse_index
    from gitwitness.git.reftable import parse_table
    from gitwitness.git.slots import classify
    from gitwitness.git.state import State
    from gitwitness.kernel.records import EXEC, decode_image
    from gitwitness.model.errors import GitwitnessError
    from gitwitness.model.events import Image
    from gitwitness.model.labels import LABELS, new_label
    from gitwitness.model.policy_file import load_policy, policy_from_json
    from gitwitness.model.protocol import parse_message
    from gitwitness.model.redact import redact_argv

    def words(data):
        return os.fsdecode(data).split("\0")

    def expecting(error, parse):
        def target(data):
            with contextlib.suppress(error):
                parse(data)

        return target

    def refs(data):
        state = State(lambda path: None if "reftable" in path or path == "refs/heads/a" else data)
        return state.head(""), [state.ref("", "refs/heads/a") for _ in range(18)]

    def labels(data):
        argv = words(data)
        return [new_label(Image(None, argv, None, {label.variable: argv[0]}), {}) for label in LABELS]

    return {
        "config": expecting(ValueError, parse_config),
        "index": expecting(
            ValueError, lambda data: parse_index(b"DIRC\0\0\0" + data, 20, lambda _: b"DIRC\0\0\0" + data)
        ),
        "reftable": expecting(ValueError, lambda data: parse_table(b"REFT" + data)),
        "refs": expecting(ValueError, refs),
        "slots": lambda data: classify(os.fsdecode(data), {"modules/a/b/"}),
        "command line": lambda data: (parse_command(["git", *words(data)]), redact_argv(words(data))),
        "labels": labels,
        "records": lambda data: decode_image(data.ljust(EXEC.size, b"\0")),
        "protocol": expecting(GitwitnessError, lambda data: policy_from_json(parse_message(data))),
        "policy": expecting(
            GitwitnessError, lambda data: load_policy("/", lambda path: data if "ss.toml" in path else None)
        ),
    }


SEEDS = {
    "config": b'[a "b"]\nk = "v\\n" ; c\n',
    "index": b"\2\0\0\0\1"
    + bytes(60)
    + b"\0\1a\0link\0\0\0\x44"
    + b"\1" * 20
    + (struct.pack(">IIQI", 1, 1, 3, 0) * 2)
    + bytes(28),
    "reftable": b"\1\0\x10\0" + bytes(16) + b"r\0\0\x41\0\x21HEAD\0" + bytes(20) + b"\0\0\x1c\0\1" + b"REFT",
    "refs": b"0" * 40 + b" refs/heads/a\n",
    "slots": b"worktrees/w/modules/a/b/refs/heads/x.lock",
    "command line": b"-C\0x\0config\0--file=y\0http.extraheader\0https://a:b@c/",
    "labels": b"a (call)\0/bats-exec-test\0f\0test_a-2f\0001\0001\0001",
    "records": bytes(20) + struct.pack("III", 2, 5, 6) + b"a\0b\0\0\0A=b\0",
    "protocol": b'{"allow": [{"kind": "ref", "reason": "x", "expires": "2027-01-01"}], "commands": ["a b"], "gaps": "warn"}',
    "policy": b'protected = ["a/**"]\n[[allow]]\nkind = "ref"\nreason = "x"\nexpires = 2027-01-01\n',
}

if __name__ == "__main__":
    import tempfile

    import atheris

    with atheris.instrument_imports(include=["gitwitness"]):
        target = targets()[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        with open(f"{corpus}/seed", "wb") as seed:
            seed.write(SEEDS[sys.argv[1]])
        atheris.Setup([sys.argv[0], corpus, "-timeout=5", "-rss_limit_mb=1024", *sys.argv[2:]], target)
        atheris.Fuzz()
