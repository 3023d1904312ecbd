"""One shard of the index: copies of records, without their journals, for finding them.

A record's own object is the truth, and tells its shard of each change from its alarm. That news may
come twice or out of order. So a shard keeps a copy only if it is newer than the one that it has,
and keeps a tombstone for each deleted record. Its tables and their migrations are those of the
SQLite store, and the first call after a deploy applies any that are missing.
"""

import json
import zlib

from torpor.model.store import Due, Query, Record
from torpor_cloudflare.storage import Storage
from torpor_sql.rows import to_record
from torpor_sql.sqlite import finding
from torpor_sql.sqlite.tables import Tables

SHARDS = 8
"""Part of the stored format: a record's shard must never change."""

_SERIALS = 2**48
"""Each shard numbers its rows in a range of its own, so that one cursor serves them all."""
_TOMBSTONES = "torpor_graves"
_MOST_TOMBSTONES = 10_000
"""How many deleted records a shard remembers, to refuse late news of them."""
_DROP_OLD_TOMBSTONES = f"""
    DELETE FROM {_TOMBSTONES}
    WHERE rowid <= (SELECT max(rowid) FROM {_TOMBSTONES}) - {_MOST_TOMBSTONES}"""


def shard_of(id: str) -> int:
    """The number of the shard that indexes this id."""
    return zlib.crc32(id.encode()) % SHARDS


class Shard:
    """What an index object does. `ObjectStore` asks every shard, and merges their answers."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._tables = Tables(storage.execute)

    async def take(self, id: str, record: Record | None, gone: list[str]) -> None:
        """Take the news of an id: its record as it is now, and the origins of deleted ones."""
        exists = self._open()
        self._storage.atomically(lambda: self._take(id, record, gone, exists))

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        return self._tables.due(app, until, limit) if self._open() else []

    async def backlog(self, app: str, until: float, limit: int) -> list[tuple[Due, int]]:
        """Each comes with its priority."""
        if not self._open():
            return []
        found = self._tables.backlog(app, until, limit)
        rows = self._storage.execute(
            "SELECT id, priority FROM torpor_records WHERE id IN (SELECT value FROM json_each(?))",
            (json.dumps([due.id for due in found]),),
        )
        priorities = {id: priority for id, priority in rows}  # noqa: C416
        return [(due, priorities[due.id]) for due in found]

    async def newest(
        self, query: Query, cursor: str | None, limit: int
    ) -> list[tuple[Record, int]]:
        """Each comes with its serial number."""
        if not self._open():
            return []
        rows = finding.newest(self._storage.execute, query, cursor, limit)
        return [(to_record(fields), serial) for *fields, serial in rows]

    async def count(self, query: Query) -> int:
        return self._tables.count(query, None).number if self._open() else 0

    def _open(self) -> bool:
        return self._storage.open(self._tables)

    def _take(self, id: str, record: Record | None, gone: list[str], exists: bool) -> None:
        execute = self._storage.execute
        if not exists:
            self._tables.prepare()
            execute(f"CREATE TABLE {_TOMBSTONES} (origin TEXT UNIQUE)")
        for origin in gone:
            execute(f"INSERT OR IGNORE INTO {_TOMBSTONES} VALUES (?)", (origin,))
            execute(_DROP_OLD_TOMBSTONES)
        if record and execute(f"SELECT 1 FROM {_TOMBSTONES} WHERE origin = ?", (record.origin,)):
            record = None

        known = self._tables.load(id)
        if known and record and known.origin == record.origin:
            self._update(known, record)
            return
        if known and (record or known.origin in gone):
            self._tables.delete(known)
        if record:
            self._add(record)

    def _update(self, known: Record, record: Record) -> None:
        if record.revision + record.inbox <= known.revision + known.inbox:
            return
        self._tables.commit(known, record, None, check_inbox=False)
        if record.inbox != known.inbox:
            update = "UPDATE torpor_records SET inbox = ? WHERE id = ?"
            self._storage.execute(update, (record.inbox, record.id))

    def _add(self, record: Record) -> None:
        execute = self._storage.execute
        self._tables.create(record, None)
        # In an empty table SQLite counts from 1, and after that from the highest number.
        first = shard_of(record.id) * _SERIALS + 1
        if execute("SELECT 1 FROM torpor_records WHERE serial < ?", (first,)):
            execute("UPDATE torpor_records SET serial = ?", (first,))
            execute("UPDATE torpor_labels SET record = ?", (first,))
