"""The daemon's settings: its TOML file, with the command line on top."""

import grp
import os
import pwd
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gitwitness.git.files import LOCAL
from gitwitness.journal.sqlite import DEFAULT_DAYS, DEFAULT_MEGABYTES
from gitwitness.model.errors import UsageError
from gitwitness.model.policy import Policy
from gitwitness.model.policy_file import HOST_KEYS, parse_policy
from gitwitness.model.settings import Table, parse_toml

DEFAULT_LISTEN = "127.0.0.1:9757"
DEFAULT_RUNNERS = (
    *("pytest", "py.test", "python* -m pytest", "python* -m unittest", "bats", "jest", "vitest", "mocha"),
    *("node --test", "go test", "cargo test", "cargo nextest", "ctest"),
)
_NUMBERS = ("retention-days", "retention-megabytes", "runs-per-user", "checkouts-per-user")
_KEYS = ("watch", "listen", "forward", "runners", "readers-group", "grant", "policy", *_NUMBERS)


class Grant(NamedTuple):
    """Lets a user open runs on checkouts that someone else owns."""

    uid: int
    pattern: str


@dataclass(frozen=True)
class DaemonConfig:
    watch: Sequence[str] = ()
    listen: str = DEFAULT_LISTEN
    forward: str | None = field(default=None, repr=False)
    runners: Sequence[str] = DEFAULT_RUNNERS
    readers_gid: int | None = None
    grants: Sequence[Grant] = ()
    policy: Policy = field(default_factory=Policy)
    retention_days: int = DEFAULT_DAYS
    retention_megabytes: int = DEFAULT_MEGABYTES
    runs_per_user: int = 48
    checkouts_per_user: int = 256

    def metrics_address(self) -> tuple[str, int] | None:
        if self.listen.lower() == "off":
            return None
        host, _, port = self.listen.rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            raise UsageError(f"listen cannot be {self.listen!r}", f"Write HOST:PORT, such as {DEFAULT_LISTEN}, or off.")
        return host.strip("[]") or "127.0.0.1", int(port)


def load_config(path: str | None, watch: Sequence[str], listen: str | None, forward: str | None) -> DaemonConfig:
    config = _read(os.path.abspath(path)) if path else DaemonConfig()
    patterns = [os.path.abspath(pattern) for pattern in (*config.watch, *watch)]
    for pattern in patterns:
        if "**" in pattern:
            raise UsageError(f"watch cannot hold {pattern!r}", "Give one pattern for each depth, such as /work/*/*.")
    config = replace(config, watch=patterns, listen=listen or config.listen, forward=forward or config.forward)
    config.metrics_address()
    if config.forward:
        from gitwitness.journal.postgres import check_url

        check_url(config.forward)
    return config


def _read(path: str) -> DaemonConfig:
    content = LOCAL.read_settings(path)
    if content is None:
        raise UsageError(f"{path} does not exist", "Check the path given to --config.")
    table = Table(parse_toml(content, path), path, _KEYS)
    numbers = {}
    for key in _NUMBERS:
        if (number := table.get(key, int)) is not None:
            if not 1 <= number <= 10**6:
                table.fail(key, "must be from 1 to 1,000,000")
            numbers[key.replace("-", "_")] = number
    if not all(pattern.startswith("/") for pattern in table.strings("watch")):
        table.fail("watch", "must hold absolute paths")
    if not all(runner.split() for runner in table.strings("runners")):
        table.fail("runners", "cannot hold a blank command")
    return DaemonConfig(
        watch=table.strings("watch"),
        listen=table.get("listen", str) or DEFAULT_LISTEN,
        forward=table.get("forward", str),
        runners=table.strings("runners") if "runners" in table.values else DEFAULT_RUNNERS,
        readers_gid=_account(table, "readers-group"),
        grants=[_grant(each) for each in table.tables("grant", ("user", "path"))],
        policy=parse_policy(table.table("policy", HOST_KEYS)),
        **numbers,
    )


def _grant(table: Table) -> Grant:
    uid, pattern = _account(table, "user"), table.get("path", str)
    if uid is None or not pattern or not pattern.startswith("/"):
        table.fail("path", "and user must both be given", 'Write user = "ci" and path = "/srv/checkouts/*".')
    return Grant(uid, pattern)


def _account(table: Table, key: str) -> int | None:
    """A user's or a group's id, from its name or its number."""
    value = table.values.get(key)
    if value is None or type(value) is int:
        return value
    try:
        return pwd.getpwnam(value).pw_uid if key == "user" else grp.getgrnam(value).gr_gid
    except (KeyError, TypeError, ValueError):
        table.fail(key, f"names no account on this host: {value!r:.80}", "Create it, or give its number.")
