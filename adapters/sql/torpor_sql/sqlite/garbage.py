"""Deleting a record from a SQLite file a little at a time.

A transaction needs as much room in the write-ahead log as it changes. Deleting a large run in one
would fail on a full disk, which is just when a user needs it, and would hold up every other writer.

So a delete turns the record's row into a tombstone, which no id or query finds. The tombstone keeps
the serial number from being used again while small transactions remove the rows that it owns.
"""

from torpor.model.store import Record
from torpor_sql.sqlite.tables import Tables

TOMBSTONE = ""
"""The kind of a row whose record has been deleted."""

_MOST_BYTES = 128 * 1024
"""One transaction stops taking rows from a table once it has removed this much."""
_ROWS_AT_ONCE = 16
_BYTES_FOR_A_ROW = 32

# For each table that holds a record's rows: the rest of its primary key, and its largest column.
_OWNED = {
    "torpor_pages": ("position, part", "body"),
    "torpor_messages": ("position, part", "body"),
    "torpor_keys": ("key", "key"),
}
# A blob equals no text, so the id is free again.
_BURY = f"""
    UPDATE torpor_records SET id = CAST(serial AS BLOB), kind = '{TOMBSTONE}', due_at = NULL,
    state = '', labels = NULL WHERE serial = ?"""
_A_TOMBSTONE = f"SELECT serial FROM torpor_records WHERE kind = '{TOMBSTONE}' LIMIT 1"


def delete(tables: Tables, record: Record) -> bool:
    """As `Store.delete`. It removes all of a small record, and leaves the rest to `collect`."""
    serial = tables.unlabel(record)
    if serial is None:
        return False
    tables.execute(_BURY, (serial,))
    _remove_some(tables, serial)
    return True


def remains(tables: Tables) -> bool:
    """Whether `collect` has anything to do."""
    return bool(tables.execute(_A_TOMBSTONE, ()))


def collect(tables: Tables) -> None:
    """Remove some rows of one deleted record."""
    for (serial,) in tables.execute(_A_TOMBSTONE, ()):
        _remove_some(tables, serial)


def _remove_some(tables: Tables, serial: int) -> None:
    for table, (key, text) in _OWNED.items():
        first_rows = f"FROM {table} WHERE record = ?1 ORDER BY {key} LIMIT ?2"
        delete = f"DELETE FROM {table} WHERE record = ?1 AND ({key}) IN (SELECT {key} {first_rows})"
        measure = f"SELECT count(*), total(size) FROM (SELECT length({text}) AS size {first_rows})"
        removed = 0
        while True:
            [(count, size)] = tables.execute(measure, (serial, _ROWS_AT_ONCE))
            if count == 0:
                break
            if removed >= _MOST_BYTES:
                return
            tables.execute(delete, (serial, count))
            removed += size + count * _BYTES_FOR_A_ROW
    tables.execute("DELETE FROM torpor_records WHERE serial = ?", (serial,))
