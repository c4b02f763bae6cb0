"""Splits one file's changes among the commands that wrote it between two readings.

A value is left out rather than guessed.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gitwitness.judge.actors import Actor
from gitwitness.model.events import Slot
from gitwitness.model.findings import Change


class Share(NamedTuple):
    actor: Actor
    change: Change
    inferred: bool = False
    filler: bool = False  # says only that the file was written, so a named change of its kind makes it needless


def share(slot: Slot, writers: Sequence[Actor], changes: list[Change] | None, ordered: bool) -> Iterator[Share]:
    """`writers` has one actor for each write. `ordered` says that the last of them is known to be the last."""
    commands = {actor.key: actor for actor in writers}
    one_party = len({actor.party for actor in commands.values()}) == 1
    served = set()
    for change in changes or ():
        owners, inferred = list(writers), False
        if len(commands) > 1 and change["name"] != slot.name:  # one of the file's many values
            naming = {key for key, actor in commands.items() if actor.names(change["name"])}
            owners = [actor for actor in writers if actor.key in naming]
            if not owners and one_party:
                vague = [actor for actor in writers if not (actor.git and actor.git.config_key)]
                owners, inferred = (vague or list(writers))[-1:], True
        distinct = {actor.key: actor for actor in owners}
        for key, actor in distinct.items():
            own = change.copy()
            if key != owners[0].key:
                own.pop("before", None)
            if key != owners[-1].key or not (ordered or len(distinct) == 1):
                own.pop("after", None)
            served.add(key)
            yield Share(actor, own, inferred)
    for key, actor in commands.items():
        if key not in served:
            named = actor.git.config_key if actor.git and slot.kind.endswith("config") else None
            change = Change(kind=slot.kind, path=slot.path, name=named or slot.name)
            yield Share(actor, change, filler=changes is not None and len(commands) == 1 and not named)
