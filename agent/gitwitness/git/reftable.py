"""The ref blocks of one reftable. dulwich reads only the first 16 refs, and libgit2 none."""

import os

from gitwitness.git.binary import Cursor, Malformed

DELETION, ONE_OBJECT, PEELED, SYMBOLIC = range(4)
MAX_NAME_BYTES = 4096


def parse_table(data: bytes) -> dict[str, str | None]:
    """Each ref's value as a loose ref would hold it, or None where this table deletes it."""
    cursor = Cursor(data)
    magic, version, block_size = cursor.take(4), cursor.number(1), cursor.number(3)
    if magic != b"REFT" or version not in (1, 2):
        raise Malformed("not a reftable")
    cursor.take(16)
    hash_bytes = 32 if version == 2 and cursor.take(4) == b"s256" else 20
    refs: dict[str, str | None] = {}
    start = 0  # the first block counts the file's header as its own
    while cursor.take(1) == b"r":
        end = start + cursor.number(3)
        if end < cursor.position + 2:
            raise Malformed("a block is too short")
        records_end = end - 2 - 3 * Cursor(data, end - 2).number(2)
        name = b""
        while cursor.position < records_end:
            shared, packed = cursor.varint(), cursor.varint()
            name = name[:shared] + cursor.take(packed >> 3)
            if len(name) > MAX_NAME_BYTES:
                raise Malformed("a ref's name is too long")
            cursor.varint()  # the update index
            refs[os.fsdecode(name)] = _value(cursor, packed & 7, hash_bytes)
        padded = data[end : end + 1] == b"\0"
        start = cursor.position = max(end, start + block_size) if padded else end
    return refs


def _value(cursor: Cursor, kind: int, hash_bytes: int) -> str | None:
    if kind == DELETION:
        return None
    if kind in (ONE_OBJECT, PEELED):
        return cursor.take(hash_bytes * kind)[:hash_bytes].hex()
    if kind == SYMBOLIC:
        return "ref: " + os.fsdecode(cursor.take(cursor.varint()))
    raise Malformed("unknown kind of ref")
