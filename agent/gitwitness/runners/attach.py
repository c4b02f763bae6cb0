"""Connects this process's runner to the run around it."""

import os
from collections.abc import Callable

from gitwitness.model.protocol import PORTABLE_PREFIX, RUN_VARIABLE
from gitwitness.runners.agent_witness import AgentWitness
from gitwitness.runners.audit import Guard, listen
from gitwitness.runners.witness import Witness
from gitwitness.runners.workers import carry_scopes_into_workers

_attached: Witness | None = None


def is_attached() -> bool:
    """A runner inside a runner, as pytester makes, leaves the naming to the outer one."""
    return _attached is not None and _attached.active


def connect(source: str, before_rejoining: Callable[[], object] | None = None) -> Witness:
    address = os.environ[RUN_VARIABLE]
    if address.startswith(PORTABLE_PREFIX):
        from gitwitness.runners.portable import PortableWitness

        return PortableWitness(address.removeprefix(PORTABLE_PREFIX), source)
    return AgentWitness(address, source, before_rejoining)


def attach(witness: Witness, refusing: bool) -> None:
    global _attached
    _attached = witness
    handlers = carry_scopes_into_workers(witness) | witness.audit_handlers()
    listen(handlers | (Guard(witness).handlers if refusing else {}))
