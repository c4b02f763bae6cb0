"""The records of probes/records.h."""

import os
import struct
from collections.abc import Mapping
from functools import lru_cache

from gitwitness.model.events import Image

RECORD_FORK, RECORD_EXEC, RECORD_EXIT = 1, 2, 3
FLAG_LABELLED, FLAG_GIT, FLAG_ARGV_CUT = 1, 0x100, 0x200
VARIABLE_NAME_BYTES = 60

HEADER = struct.Struct("HHIQ")  # kind, flags, tid, time
FORK = struct.Struct("HHIQIIII16s")  # header, pid, parent tid, inner tid, uid, parent's name
EXEC = struct.Struct("HHIQIIII")  # header, uid, then where argv, the program and the cwd end
EXIT = struct.Struct("HHIQ16s")  # header, name


def decode_image(record: bytes) -> Image:
    _, flags, _, _, _, argv_end, exe_end, cwd_end = EXEC.unpack_from(record)
    argv_end, exe_end, cwd_end = argv_end + EXEC.size, exe_end + EXEC.size, cwd_end + EXEC.size
    argv = _strings(record[EXEC.size : argv_end])
    if flags & FLAG_ARGV_CUT:
        argv.append("…")
    return Image(_path(record[argv_end:exe_end]), argv, _path(record[exe_end:cwd_end]), _variables(record[cwd_end:]))


def variable_bytes(record: bytes) -> bytes:
    return record[EXEC.size + EXEC.unpack_from(record)[-1] :]


# Processes that start one after another mostly share these.
@lru_cache(64)
def _variables(text: bytes) -> Mapping[str, str]:
    return {
        name: value for name, _, value in (each.partition("=") for each in reversed(_strings(text)))
    }  # the first wins


def _strings(text: bytes) -> list[str]:
    return os.fsdecode(text).split("\0")[:-1]


@lru_cache(64)
def _path(text: bytes) -> str | None:
    names = _strings(text)
    if not names or names[-1]:
        return None
    return "/".join(reversed(names)) or "/"
