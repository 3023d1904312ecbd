"""Clearing a SQLite file of the stray copies of deleted runs.

A delete overwrites a row, but not the copies of it that SQLite has left in the log, and in the
unused part of any page that the row was once moved from. Only a rebuild of the file clears those.

The transaction that deletes a run marks the file, so a crash does not lose the duty. A process that
closes a marked file rebuilds it. Other writers wait meanwhile, so a large file is left to the last
process that has it open.
"""

import sqlite3

from torpor_sql.sqlite import file, garbage
from torpor_sql.sqlite.tables import Tables

_LARGEST_WHILE_SHARED = 256 * 1024 * 1024
"""In bytes."""
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""


def mark(tables: Tables) -> None:
    """Note that the file must be scrubbed. The mark is in its header."""
    tables.execute("PRAGMA user_version = 1", ())


def is_due(tables: Tables, is_last: bool) -> bool:
    """Whether a process that is closing the file must scrub it."""
    [(is_marked,)] = tables.execute("PRAGMA user_version", ())
    [(size,)] = tables.execute(_BYTES_IN_USE, ())
    return bool(is_marked) and (is_last or size <= _LARGEST_WHILE_SHARED)


def rebuild(connection: sqlite3.Connection) -> None:
    """Nobody else may write meanwhile."""
    tables = file.tables_of(connection)
    while garbage.remains(tables):  # A delete was cut off.
        garbage.collect(tables)
    connection.execute("VACUUM")
    connection.execute("PRAGMA user_version = 0")


def empty_log(connection: sqlite3.Connection) -> None:
    """Raises `BlockingIOError` while another process reads from it."""
    [(is_busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if is_busy:
        raise BlockingIOError("another process is using its log.")
