"""The records of probes/records.h."""

import os
import struct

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
    text = record[EXEC.size :]
    argv = _strings(text[:argv_end])
    if flags & FLAG_ARGV_CUT:
        argv.append("…")
    variables: dict[str, str] = {}
    for variable in _strings(text[cwd_end:]):
        name, _, value = variable.partition("=")
        variables.setdefault(name, value)  # getenv takes the first
    return Image(_path(text[argv_end:exe_end]), argv, _path(text[exe_end:cwd_end]), variables)


def _strings(text: bytes) -> list[str]:
    return os.fsdecode(text).split("\0")[:-1]


def _path(text: bytes) -> str | None:
    names = _strings(text)
    if not names or names[-1]:
        return None
    return "/".join(reversed(names)) or "/"
