"""The journal's tables, the same in SQLite and PostgreSQL. MIGRATIONS[n] leads from version n to n + 1."""

# Columns are what queries filter by. `body` is the whole record, as JSON.
MIGRATIONS = (
    (
        """CREATE TABLE runs (
            id {text} PRIMARY KEY, host {text} NOT NULL, uid BIGINT NOT NULL, repo {text} NOT NULL,
            project {text} NOT NULL, time {text} NOT NULL, mode {text} NOT NULL, ended {text},
            conclusive INTEGER NOT NULL, outbox INTEGER NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX runs_by_time ON runs (time)",
        "CREATE INDEX runs_in_doubt ON runs (time) WHERE conclusive = 0",
        "CREATE INDEX runs_to_send ON runs (outbox) WHERE outbox < 2",
        """CREATE TABLE findings (
            id {text} PRIMARY KEY, host {text} NOT NULL, uid BIGINT NOT NULL, repo {text} NOT NULL,
            project {text} NOT NULL, time {text} NOT NULL, run {text}, test {text}, fixture {text},
            status {text} NOT NULL, kinds {text} NOT NULL, outbox INTEGER NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX findings_by_test ON findings (test, time)",
        "CREATE INDEX findings_by_run ON findings (run)",
        "CREATE INDEX findings_by_time ON findings (time)",
        "CREATE INDEX findings_to_send ON findings (outbox) WHERE outbox < 2",
        "CREATE TABLE names (finding {text} NOT NULL, name {text} NOT NULL, PRIMARY KEY (finding, name)){clustered}",
        "CREATE INDEX names_by_name ON names (name)",
        """CREATE TABLE tests (
            run {text} NOT NULL, test {text} NOT NULL, started {text} NOT NULL, ended {text} NOT NULL,
            PRIMARY KEY (run, test)){clustered}""",
        "CREATE INDEX tests_by_test ON tests (test)",
        """CREATE TABLE commands (
            run {text} NOT NULL, number INTEGER NOT NULL, test {text}, body TEXT NOT NULL,
            PRIMARY KEY (run, number)){clustered}""",
    ),
)
VERSION = len(MIGRATIONS)

# A row's `outbox`: still changing, ready to forward, or forwarded.
OPEN, READY, SENT = 0, 1, 2

# PostgreSQL cannot index over 2,700 bytes. The body keeps the whole text.
INDEXED_LENGTH = 600
