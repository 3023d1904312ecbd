"""What one Durable Object stores: one record, and which of its changes the index has yet to hear.

The rule for the alarm: after any write, an alarm is due or running. That alarm tells the index,
works the record, and calls `rest`, which sets the next one by the record's `due_at`.

The tables and their migrations are those of the SQLite store, without its indexes: each entry that
a commit rewrote would be billed as a row. An object is migrated when it is next used.
"""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from torpor.model.store import Appended, Record
from torpor_cloudflare.storage import Storage
from torpor_sql.rows import COLUMNS, to_record
from torpor_sql.sqlite.tables import Tables

T = TypeVar("T")

_CREATE_NEWS = """
    CREATE TABLE torpor_news (origin TEXT PRIMARY KEY, id TEXT, since REAL) WITHOUT ROWID"""
_STANDBY = 2
"""After how many seconds an alarm that died is followed by another."""


class IndexUpdate(NamedTuple):
    """What the index has yet to hear of one id."""

    id: str
    record: Record | None
    gone: list[str]
    """The origins of deleted records that had this id."""
    since: float


class _Change(NamedTuple):
    """A row of `torpor_news`: a record that was written since the index last heard of it."""

    origin: str
    id: str
    since: float


class RecordStorage:
    """The `Store` calls for the one id that this object has, and the care of its alarm."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._tables = Tables(storage.execute, indexed=False)
        self._prepared = False
        self._has_alarm = False
        self.traffic = 0
        """How many characters of pages and messages were committed or read."""

    @property
    def size(self) -> int:
        """The size of the object's database, in bytes."""
        return self._storage.size

    async def create(self, record: Record, page: str | None) -> bool:
        exists = self._exists()

        def create() -> bool:
            if not exists:
                self._tables.prepare()
                self._storage.execute(_CREATE_NEWS)
            return self._tables.create(record, page)

        return await self._write(record, create)

    async def load(self, id: str) -> Record | None:
        return self.record()

    async def commit(
        self, before: Record, after: Record, page: str | None, check_inbox: bool
    ) -> bool:
        self.traffic += len(page or "")
        return self._exists() and await self._write(
            before, lambda: self._tables.commit(before, after, page, check_inbox)
        )

    async def append(
        self,
        record: Record,
        key: str,
        message: str,
        due_at: float,
        below: int | None,
        key_expires_at: float | None,
    ) -> Appended:
        if not self._exists():
            return "missing"
        return await self._write(
            record, lambda: self._tables.append(record, key, message, due_at, below, key_expires_at)
        )

    async def delete(self, record: Record) -> bool:
        return self._exists() and await self._write(record, lambda: self._tables.delete(record))

    async def read(self, record: Record, journal: bool, start: int, stop: int) -> list[str]:
        """Pages or messages. `MAX_READ` keeps a reply well below Cloudflare's limit of 32 MiB."""
        if not self._exists():
            return []
        read = self._tables.read_journal if journal else self._tables.read_inbox
        texts = read(record, start, stop)
        self.traffic += sum(map(len, texts))
        return texts

    async def ring(self) -> None:
        """For an alarm that may have been lost."""
        if self._exists():
            self._storage.set_alarm(time.time())
            self._has_alarm = True

    def record(self) -> Record | None:
        if not self._exists():
            return None
        rows = self._storage.execute(f"SELECT {COLUMNS} FROM torpor_records")
        return to_record(rows[0]) if rows else None

    def index_update(self) -> IndexUpdate | None:
        """What the index has yet to hear, if anything."""
        if not self._exists():
            return None
        rows = self._storage.execute("SELECT origin, id, since FROM torpor_news ORDER BY since")
        changes = [*map(_Change._make, rows)]
        if not changes:
            return None
        record = self.record()
        gone = [each.origin for each in changes if record is None or each.origin != record.origin]
        return IndexUpdate(changes[0].id, record, gone, changes[0].since)

    def mark_indexed(self, update: IndexUpdate) -> None:
        """The index has taken this. Whatever was written in the meantime is in the next update."""
        execute = self._storage.execute
        record = update.record
        unchanged = [record.origin] if record and record == self.record() else []
        for origin in update.gone + unchanged:
            execute("DELETE FROM torpor_news WHERE origin = ?", (origin,))
        execute("UPDATE torpor_news SET since = ?", (time.time(),))

    async def stand_by(self) -> None:
        """Call it as an alarm begins. Cloudflare itself repeats one that dies only six times.

        An object runs one alarm at a time, so this one waits, and `rest` replaces it.
        """
        self._storage.set_alarm(time.time() + _STANDBY)
        self._has_alarm = True
        await self._storage.flush()

    def rest(self, until: float | None) -> None:
        """Call it as an alarm ends."""
        self._has_alarm = False
        self._storage.set_alarm(until)
        if until is None and self.record() is None:
            self._prepared = False
            self._storage.erase()

    def _exists(self) -> bool:
        """Only `create` makes the tables, so that asking after an unknown id stores nothing."""
        if not self._prepared:
            self._prepared = self._storage.open(self._tables)
        return self._prepared

    async def _write(self, record: Record, change: Callable[[], T]) -> T:
        def write() -> T:
            result = change()
            now = time.time()
            if result in (True, "appended"):
                self._storage.execute(
                    "INSERT OR IGNORE INTO torpor_news VALUES (?, ?, ?)",
                    (record.origin, record.id, now),
                )
                # Set again and again by a stream of signals, an alarm might never go off.
                if not self._has_alarm:
                    self._storage.set_alarm(now)
            return result

        result = self._storage.atomically(write)
        self._prepared = True
        self._has_alarm |= result in (True, "appended")
        await self._storage.flush()
        return result
