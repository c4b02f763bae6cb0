"""A fleet's history in PostgreSQL. No message from here holds the password."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from gitwitness.journal.schema import MIGRATIONS, VERSION
from gitwitness.journal.store import Store
from gitwitness.model.errors import JournalError, UsageError
from gitwitness.model.redact import REDACTED

if TYPE_CHECKING:
    import psycopg

TABLES = ("runs", "findings", "names", "tests", "commands")
MIGRATION_LOCK = 0x67697477
# So that a server that has vanished is noticed. A URL's own settings win.
_DEFAULTS = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10, "application_name": "gitwitness"}
_RIGHTS = "Have its owner run `gitwitness store URL --writer ROLE --reader ROLE`."


def _driver() -> ModuleType:
    try:
        import psycopg
    except ImportError:
        remedy = "Install gitwitness with its [postgres] extra, or `apt install python3-psycopg`."
        raise UsageError("PostgreSQL needs the psycopg package", remedy) from None
    return psycopg


def check_url(url: str) -> dict[str, Any]:
    """Returns its connection settings."""
    driver = _driver()
    # An unescaped @ or / in a password would put part of it in the host's name, and so in a message.
    authority, _, rest = url.partition("://")[2].partition("/")
    if url.startswith(("postgresql://", "postgres://")) and authority.count("@") <= 1 and "@" not in rest.split("?")[0]:
        with contextlib.suppress(driver.Error, ValueError):
            return dict(driver.conninfo.conninfo_to_dict(url))
    remedy = "Write postgresql://USER@HOST/DATABASE. Put the password in ~/.pgpass, or percent-encode it."
    raise UsageError("that is not a PostgreSQL URL", remedy)


class PostgresStore(Store):
    def __init__(self, url: str, migrate: bool = False) -> None:
        settings = check_url(url)
        self._password = settings.get("password")
        with self._translated():
            self._database: psycopg.Connection[Any] = _driver().connect(
                **(_DEFAULTS | settings), autocommit=True, prepare_threshold=None
            )
        try:
            self.rows("SELECT set_config('search_path', 'gitwitness', false)")
            if self._version() < VERSION:
                if not migrate:
                    raise JournalError("the store's tables are missing, or out of date", _RIGHTS)
                self._migrate()
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except _driver().Error as error:
            said = str(error)
            for secret in (self._password, quote(self._password)) if self._password else ():
                said = said.replace(secret, REDACTED)
            remedy = _RIGHTS if error.sqlstate == "42501" else "Check the URL, and that the server is running."
            raise JournalError(f"PostgreSQL: {said.strip().splitlines()[0]}", remedy) from None

    def _version(self) -> int:
        if not self.rows("SELECT 1 FROM pg_tables WHERE schemaname = 'gitwitness' AND tablename = 'format'"):
            return 0
        ((version,),) = self.rows("SELECT version FROM gitwitness.format")
        if version > VERSION:
            raise JournalError(f"the store has format {version}, and this is {VERSION}", "Upgrade gitwitness.")
        return int(version)

    def _migrate(self) -> None:
        with self._translated(), self._database.transaction():
            self.rows("SELECT pg_advisory_xact_lock(?)", [MIGRATION_LOCK])
            version = self._version()  # another host may have done it meanwhile
            if version == 0:
                self._database.execute(
                    """CREATE SCHEMA IF NOT EXISTS gitwitness; CREATE TABLE format AS SELECT 0 AS version;
                       GRANT USAGE ON SCHEMA gitwitness TO PUBLIC; GRANT SELECT ON format TO PUBLIC"""
                )
            for step in MIGRATIONS[version:]:
                for statement in step:
                    self._database.execute(statement.format(text='TEXT COLLATE "C"', clustered=""))
            if version < VERSION:
                self._database.execute("UPDATE format SET version = %s", [VERSION])

    def grant(self, privilege: str, role: str) -> None:
        sql = _driver().sql
        with self._translated():
            self._database.execute(
                sql.SQL(f"GRANT {privilege} ON {', '.join(TABLES)} TO {{}}").format(sql.Identifier(role))
            )

    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        with self._translated():
            return self._database.execute(sql.replace("?", "%s"), values).fetchall()

    def insert(self, batch: Iterable[tuple[str, Sequence[Sequence[object]]]]) -> None:
        """All of these tables' rows or none. A row that is there already is skipped, which needs no right to read."""
        with self._translated(), self._database.transaction(), self._database.cursor() as cursor:
            for table, rows in batch:
                if rows:
                    places = ", ".join(["%s"] * len(rows[0]))
                    cursor.executemany(f"INSERT INTO {table} VALUES ({places}) ON CONFLICT DO NOTHING", rows)

    def close(self) -> None:
        self._database.close()
