"""A repository's state by meaning, over any source of file contents."""

import os
import re
from collections.abc import Callable
from functools import cache

from gitwitness.git.binary import Malformed
from gitwitness.git.config import Config, hash_bytes, lenient_config
from gitwitness.git.files import LOCAL, Files
from gitwitness.git.index import INDEX_LIMIT, Entry, parse_index
from gitwitness.git.reftable import parse_table

UNKNOWN_REF_VALUE = "(not a ref)"


class Unreadable(ValueError):
    """The file exists, but its content is not known."""


# A path's content, or None if it does not exist. Raises Unreadable.
Source = Callable[[str], bytes | None]


def disk_source(common_dir: str, files: Files = LOCAL) -> Source:
    def content(path: str) -> bytes | None:
        path = os.path.join(common_dir, path)
        data = files.read(path, INDEX_LIMIT)
        if data is None and files.mode(path) and not files.is_dir(path):
            raise Unreadable(f"{path} cannot be read")
        return data

    return content


def shared_dir(git_dir: str) -> str:
    """The git dir that holds what `git_dir` shares with its sibling worktrees."""
    return re.sub(r"(?:^|(?<=/))worktrees/[^/]+/$", "", git_dir)


def ref_value(content: bytes) -> str:
    """A loose ref's value. Any other content stays private: it could be a secret that was linked here."""
    text = os.fsdecode(content[:4096]).strip()
    is_object = len(text) in (40, 64) and not text.strip("0123456789abcdef")
    return text if is_object or (text.startswith("ref: ") and "\n" not in text) else UNKNOWN_REF_VALUE


class State:
    """Git dirs are named as in Slot.git_dir. Every method raises ValueError where the answer is not known."""

    def __init__(self, content: Source) -> None:
        self.content = content
        self.tables = cache(self._tables)
        self._packed_refs = cache(self._parse_packed_refs)
        self._packed_lookups = 0

    def config(self, git_dir: str) -> Config:
        return lenient_config(self.content(shared_dir(git_dir) + "config"))

    def uses_reftable(self, git_dir: str) -> bool:
        return self.content(git_dir + "reftable/tables.list") is not None

    def ref(self, git_dir: str, name: str) -> str | None:
        """An object id, "ref: <name>", or None. `git_dir` is where this ref is stored."""
        if self.uses_reftable(git_dir):
            return self.tables(git_dir).get(name)
        loose = self.content(git_dir + name)
        return self.packed_ref(git_dir, name) if loose is None else ref_value(loose)

    def head(self, git_dir: str) -> tuple[str | None, str | None]:
        """The branch's full name (None if detached) and the commit (None if unborn)."""
        value, branch = self.ref(git_dir, "HEAD"), None
        for _ in range(5):
            if not value or not value.startswith("ref: "):
                return branch, None if value == UNKNOWN_REF_VALUE else value
            branch = value.removeprefix("ref: ")
            value = self.ref(shared_dir(git_dir), branch) if ".." not in branch else None
        return branch, None

    def packed_ref(self, git_dir: str, name: str) -> str | None:
        # A search beats parsing for a few names, and would be quadratic for many.
        self._packed_lookups += 1
        if self._packed_lookups > 16:
            return self._packed_refs(git_dir).get(name)
        packed = self.content(git_dir + "packed-refs") or b""
        end = packed.find(b" %b\n" % os.fsencode(name))
        return None if end < 0 else ref_value(packed[packed.rfind(b"\n", 0, end) + 1 : end])

    def packed_lines(self, git_dir: str) -> set[bytes]:
        return set((self.content(git_dir + "packed-refs") or b"").split(b"\n"))

    def _parse_packed_refs(self, git_dir: str) -> dict[str, str]:
        return packed_values(self.packed_lines(git_dir))

    def _tables(self, git_dir: str) -> dict[str, str | None]:
        refs: dict[str, str | None] = {}
        for name in dict.fromkeys(os.fsdecode(self.content(git_dir + "reftable/tables.list") or b"").split()):
            if "/" in name:
                raise Malformed("a table lies outside its stack")
            refs |= parse_table(self._required(f"{git_dir}reftable/{name}"))
        return refs

    def index(self, git_dir: str) -> list[Entry]:
        data = self.content(git_dir + "index")
        if data is None:
            return []
        return parse_index(data, hash_bytes(self.config(git_dir)), lambda name: self._required(git_dir + name))

    def _required(self, path: str) -> bytes:
        data = self.content(path)
        if data is None:
            raise Unreadable(f"{path} is missing")
        return data


def packed_values(lines: set[bytes]) -> dict[str, str]:
    pairs = (line.partition(b" ") for line in lines)
    return {os.fsdecode(name): ref_value(value) for value, _, name in pairs if name.startswith(b"refs/")}
