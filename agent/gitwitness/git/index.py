"""The index's entries, without the stat data that a refresh changes.

dulwich misreads a split index and long version 4 paths; libgit2 refuses split, sparse and sha256.
"""

import hashlib
import struct
from collections.abc import Callable

from gitwitness.git.binary import Cursor, Malformed

INDEX_LIMIT = 256 << 20
MAX_PATH_BYTES = 1 << 16
ASSUME_VALID, EXTENDED, STAGE = 0x8000, 0x4000, 0x3000
FLAG_NAMES = {ASSUME_VALID: "assume-unchanged", 0x4000 << 16: "skip-worktree", 0x2000 << 16: "intent-to-add"}

Entry = tuple[bytes, int, bytes, int]  # path, mode, object id, flags


def check_index(data: bytes, hash_bytes: int) -> None:
    """Raise unless the header and the checksum are sound. Far quicker than parsing."""
    _header(Cursor(data))
    digest = hashlib.new("sha1" if hash_bytes == 20 else "sha256", memoryview(data)[:-hash_bytes]).digest()
    if data[-hash_bytes:] not in (digest, bytes(hash_bytes)):
        raise Malformed("its checksum is wrong")


def parse_index(data: bytes, hash_bytes: int, read_shared: Callable[[str], bytes]) -> list[Entry]:
    """`read_shared` gives a split index's `sharedindex.<id>` by name."""
    cursor = Cursor(data)
    entries = _entries(cursor, hash_bytes)
    while cursor.position < len(data) - hash_bytes:
        signature, body = cursor.take(4), Cursor(cursor.take(cursor.number(4)))
        if signature == b"link" and any(shared_id := body.take(hash_bytes)):
            shared = _entries(Cursor(read_shared(f"sharedindex.{shared_id.hex()}")), hash_bytes)
            return _merged(shared, entries, body)
    return entries


def describe_entry(entry: Entry) -> str:
    _, mode, object_id, flags = entry
    stage = [f"stage {(flags & STAGE) >> 12}"] if flags & STAGE else []
    return " ".join([f"{mode:o}", object_id.hex(), *stage, *(name for bit, name in FLAG_NAMES.items() if flags & bit)])


def _header(cursor: Cursor) -> tuple[int, int]:
    magic, version, count = cursor.take(4), cursor.number(4), cursor.number(4)
    if magic != b"DIRC" or version not in (2, 3, 4):
        raise Malformed("its header is not an index's")
    return version, count


def _entries(cursor: Cursor, hash_bytes: int) -> list[Entry]:
    version, count = _header(cursor)
    fixed = struct.Struct(f">24xI12x{hash_bytes}sH")
    entries = []
    path, room = b"", INDEX_LIMIT
    for _ in range(count):
        start = cursor.position
        mode, object_id, flags = fixed.unpack(cursor.take(fixed.size))
        extended = cursor.number(2) << 16 if flags & EXTENDED else 0
        if version == 4:
            path = path[: max(0, len(path) - cursor.varint())] + cursor.until_nul()
        else:
            path = cursor.until_nul()
            cursor.position += (start - cursor.position) % 8
        room -= len(path)
        if len(path) > MAX_PATH_BYTES or room < 0:
            raise Malformed("its paths are too long")
        entries.append((path, mode, object_id, flags & (ASSUME_VALID | STAGE) | extended))
    return entries


def _merged(shared: list[Entry], own: list[Entry], bitmaps: Cursor) -> list[Entry]:
    has_bitmaps = bitmaps.position < len(bitmaps.data)
    deleted, replaced = (_set_bits(bitmaps, len(shared)) if has_bitmaps else [] for _ in range(2))
    for position, replacement in zip(replaced, own, strict=False):
        shared[position] = (shared[position][0], *replacement[1:])
    gone = set(deleted)
    kept = [entry for position, entry in enumerate(shared) if position not in gone]
    return list({(entry[0], entry[3] & STAGE): entry for entry in kept + own[len(replaced) :]}.values())


def _set_bits(cursor: Cursor, limit: int) -> list[int]:
    """The positions in one EWAH bitmap."""
    cursor.take(4)
    words = Cursor(cursor.take(8 * cursor.number(4)))
    cursor.take(4)
    positions: list[int] = []
    base = 0
    while words.position < len(words.data):
        marker = words.number(8)
        run_end = base + 64 * (marker >> 1 & 0xFFFFFFFF)
        if marker & 1:
            positions += range(base, min(run_end, limit))
        base = run_end
        for _ in range(marker >> 33):
            word = words.number(8)
            positions += [base + bit for bit in range(64) if word >> bit & 1 and base + bit < limit]
            base += 64
    return positions
