"""The numbered migrations of the SQLite tables.

The one row of `torpor_format` has two numbers. `format` is how many migrations were applied.
`oldest` is the lowest format whose code can still use the tables. A migration that only adds
something leaves `oldest` as it is, so that the build before it keeps working.

A migration that has been released never changes.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torpor_sql.rows import Row, newer_format

Execute = Callable[[str, Sequence[Any]], Sequence[Row]]
"""Runs one statement with `?` parameters, and gives all its rows, with None for NULL."""


class Migration(NamedTuple):
    """The statements that lead from one format to the next."""

    tables: Sequence[str]
    indexes: Sequence[str]
    """What only `due`, `backlog`, `list` and `count` need."""


_PARTS = """(
    record INTEGER NOT NULL, position INTEGER NOT NULL, part INTEGER NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (record, position, part)
) WITHOUT ROWID"""

_STORE = Migration(
    tables=(
        "CREATE TABLE torpor_format (format INTEGER NOT NULL)",
        "INSERT INTO torpor_format VALUES (1)",
        """CREATE TABLE torpor_records (
            serial INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            kind TEXT NOT NULL,
            app TEXT NOT NULL,
            workflow TEXT NOT NULL,
            status TEXT NOT NULL,
            created_at REAL NOT NULL,
            origin TEXT NOT NULL,
            incarnation TEXT NOT NULL,
            revision INTEGER NOT NULL,
            writer TEXT NOT NULL,
            pages INTEGER NOT NULL,
            inbox INTEGER NOT NULL,
            inbox_read INTEGER NOT NULL,
            due_at REAL,
            expires_at REAL,
            state TEXT NOT NULL
        )""",
        f"CREATE TABLE torpor_pages {_PARTS}",
        f"CREATE TABLE torpor_messages {_PARTS}",
        """CREATE TABLE torpor_keys (
            record INTEGER NOT NULL, key TEXT NOT NULL, PRIMARY KEY (record, key)
        ) WITHOUT ROWID""",
    ),
    indexes=(
        "CREATE INDEX torpor_due ON torpor_records (app, due_at) WHERE due_at IS NOT NULL",
        "CREATE INDEX torpor_listed ON torpor_records (kind, app, workflow, status, created_at)",
        """CREATE TABLE torpor_workflows (
            kind TEXT NOT NULL, app TEXT NOT NULL, workflow TEXT NOT NULL,
            PRIMARY KEY (kind, app, workflow)
        ) WITHOUT ROWID""",
    ),
)

_LABELS_AND_PRIORITIES = Migration(
    tables=(
        "ALTER TABLE torpor_format ADD COLUMN oldest INTEGER NOT NULL DEFAULT 2",
        "ALTER TABLE torpor_records ADD COLUMN labels TEXT",
        "ALTER TABLE torpor_records ADD COLUMN priority INTEGER NOT NULL DEFAULT 0",
        # Whether there has been an append since the last commit.
        "ALTER TABLE torpor_records ADD COLUMN messaged INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE torpor_keys ADD COLUMN expires_at REAL",
        """CREATE INDEX torpor_expiring_keys ON torpor_keys (record, expires_at)
        WHERE expires_at IS NOT NULL""",
    ),
    indexes=(
        """CREATE TABLE torpor_labels (
            label TEXT NOT NULL, kind TEXT NOT NULL, created_at REAL NOT NULL,
            record INTEGER NOT NULL, PRIMARY KEY (label, kind, created_at, record)
        ) WITHOUT ROWID""",
        # A record of priority 0 is in the first of these alone, and any other is in the other two.
        "DROP INDEX torpor_due",
        """CREATE INDEX torpor_due ON torpor_records (app, due_at)
        WHERE due_at IS NOT NULL AND priority = 0""",
        """CREATE INDEX torpor_due_with_priority ON torpor_records (app, due_at)
        WHERE due_at IS NOT NULL AND priority <> 0""",
        """CREATE INDEX torpor_backlog ON torpor_records (app, priority, due_at)
        WHERE due_at IS NOT NULL AND priority <> 0""",
        "CREATE INDEX torpor_messaged ON torpor_records (app, due_at) WHERE messaged",
    ),
)

MIGRATIONS = [_STORE, _LABELS_AND_PRIORITIES]
FORMAT = len(MIGRATIONS)


def stored_format(execute: Execute) -> int:
    """0 where there are no tables yet. Raises `NewerFormat` if they may not be used."""
    if not execute("SELECT 1 FROM sqlite_master WHERE name = 'torpor_format'", ()):
        return 0
    [(found,)] = execute("SELECT format FROM torpor_format", ())
    if found > FORMAT:
        [(oldest,)] = execute("SELECT oldest FROM torpor_format", ())
        if oldest > FORMAT:
            raise newer_format("The store", oldest, FORMAT)
    return int(found)


def migrate(execute: Execute, *, indexed: bool = True) -> None:
    """Apply the migrations that are missing. The caller holds a transaction that may write."""
    found = stored_format(execute)
    for number, migration in enumerate(MIGRATIONS[found:], found + 1):
        for statement in (*migration.tables, *(migration.indexes if indexed else ())):
            execute(statement, ())
        execute("UPDATE torpor_format SET format = ?", (number,))
