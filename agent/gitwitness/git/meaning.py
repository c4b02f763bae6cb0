"""What a write changed, in git's own terms: refs, config keys, index entries and hooks."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress

from gitwitness.git.config import parse_config
from gitwitness.git.index import describe_entry
from gitwitness.git.state import State, packed_values, ref_value
from gitwitness.model.events import Role, Slot
from gitwitness.model.findings import Change
from gitwitness.model.redact import redact_setting


def explain(slot: Slot, before: State, after: State) -> list[Change] | None:
    """The changes in one file, or None where they cannot be told. A file with one value gives one change."""
    git_dir = slot.git_dir or ""
    try:
        if slot.role is Role.INDEX:
            return _index_changes(slot, before, after)
        if slot.kind in ("config", "global-config"):
            return config_changes(slot, _config(before, slot), _config(after, slot))
        if slot.path == git_dir + "packed-refs":
            return _packed_changes(slot, before, after)
        if slot.path == git_dir + "reftable/tables.list":
            return _table_changes(slot, before, after)
    except ValueError:
        return None
    change = Change(kind=slot.kind, path=slot.path, name=slot.name)
    with suppress(ValueError):
        change["before"] = _value(slot, before)
    with suppress(ValueError):
        change["after"] = _value(slot, after)
    return [change]


def fingerprint(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()[:16]


def config_values(content: bytes | None) -> dict[str, str]:
    """Each key's value; several values make several lines."""
    return {key: "\n".join(values) for key, values in parse_config(content or b"").items()}


def config_changes(slot: Slot, before: Mapping[str, str], after: Mapping[str, str]) -> list[Change]:
    changes = _differences(slot.kind, slot.path, before, after)
    for change in changes:
        key = change["name"] or ""
        change["name"], change["before"] = redact_setting(key, change["before"])
        change["after"] = redact_setting(key, change["after"])[1]
    return changes


def _config(state: State, slot: Slot) -> dict[str, str]:
    return config_values(state.content(slot.path))


def _value(slot: Slot, state: State) -> str | None:
    if slot.kind == "ref" and slot.name:
        return state.ref(slot.git_dir or "", slot.name)
    content = state.content(slot.path)
    if content is None:
        return None
    return ref_value(content) if slot.kind == "head" else fingerprint(content)


def _differences(
    kind: str, path: str, before: Mapping[str, str | None], after: Mapping[str, str | None]
) -> list[Change]:
    return [
        Change(kind=kind, path=path, name=name, before=before.get(name), after=after.get(name))
        for name in sorted({name for name, _ in before.items() ^ after.items()})
        if before.get(name) != after.get(name)
    ]


def _packed_changes(slot: Slot, before: State, after: State) -> list[Change]:
    git_dir = slot.git_dir or ""
    old, new = before.packed_lines(git_dir), after.packed_lines(git_dir)

    def is_only_packed(name: str) -> bool:
        # A loose ref hides the packed one, and a write to it has its own event.
        try:
            return before.content(git_dir + name) is None and after.content(git_dir + name) is None
        except ValueError:
            return False

    changes = _differences("ref", slot.path, packed_values(old - new), packed_values(new - old))
    return [change for change in changes if is_only_packed(change["name"] or "")]


def _table_changes(slot: Slot, before: State, after: State) -> list[Change]:
    changes = _differences("ref", slot.path, before.tables(slot.git_dir or ""), after.tables(slot.git_dir or ""))
    for change in changes:
        name = change["name"] or ""
        change["kind"] = "head" if name == "HEAD" else "ref" if name.startswith("refs/") else "state"
    return changes


def _index_changes(slot: Slot, before: State, after: State) -> list[Change]:
    old, new = set(before.index(slot.git_dir or "")), set(after.index(slot.git_dir or ""))
    removed, added = ({os.fsdecode(e[0]): describe_entry(e) for e in sorted(side)} for side in (old - new, new - old))
    return _differences("index", slot.path, removed, added)
