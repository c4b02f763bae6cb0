"""What can be asked of a journal."""

from typing import NamedTuple, TypedDict

DEFAULT_LIMIT = 1000
MAX_LIMIT = 100_000


class Query(NamedTuple):
    """Every field that is set must match."""

    test: str | None = None  # an id, which covers its parametrised cases, or a wildcard pattern
    run: str | None = None
    repo: str | None = None  # a common dir, or a project's name
    kind: str | None = None
    host: str | None = None
    since: str | None = None  # as in findings' `time`
    until: str | None = None
    name: str | None = None  # a ref, config key, hook or path
    limit: int = DEFAULT_LIMIT  # the newest are kept
    uid: int | None = None  # the daemon sets this for those who may read only their own


class TestSummary(TypedDict):
    test: str | None
    fixture: str | None
    violations: int
    runs: int
    last: str
