"""What one Durable Object stores: one record, and which of its changes the index has yet to hear.

The rule for the alarm: after any write, an alarm is due or running. That alarm tells the index,
works the record, and calls `rest`, which sets the next one by the record's `due_at`.
"""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from torpor.model.store import Appended, Record
from torpor_cloudflare.storage import Storage
from torpor_sql.rows import COLUMNS, to_record
from torpor_sql.sqlite.tables import Tables

T = TypeVar("T")

_SCHEMA = (
    "CREATE TABLE torpor_news (origin TEXT PRIMARY KEY, id TEXT, since REAL) WITHOUT ROWID",
    # One record needs no index, and each entry that a commit rewrites is billed as a row.
    "DROP INDEX torpor_due",
    "DROP INDEX torpor_listed",
)
_STANDBY = 2
"""After how many seconds an alarm that died is followed by another."""
_REPLY_SIZE = 4 * 1024 * 1024
"""A reply to another object stops growing here, well below Cloudflare's limit of 32 MiB."""


class News(NamedTuple):
    id: str
    record: Record | None
    gone: list[str]
    """The origins of deleted records that had this id."""
    since: float


class RecordStorage:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._tables = Tables(storage.execute)
        self._prepared = False
        self._ringing = False
        self.traffic = 0
        """How many characters of pages and messages were committed or read for a wake."""

    @property
    def size(self) -> int:
        return self._storage.size

    async def create(self, record: Record, page: str | None) -> bool:
        def create() -> bool:
            if not self._exists():
                self._tables.prepare()
                for statement in _SCHEMA:
                    self._storage.execute(statement)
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
        self, record: Record, key: str, message: str, due_at: float, below: int | None
    ) -> Appended:
        if not self._exists():
            return "missing"
        return await self._write(
            record, lambda: self._tables.append(record, key, message, due_at, below)
        )

    async def delete(self, record: Record) -> bool:
        return self._exists() and await self._write(record, lambda: self._tables.delete(record))

    async def read(
        self, record: Record, journal: bool, start: int, stop: int, whole: bool
    ) -> tuple[list[str], bool]:
        """Pages or messages, and whether there are more, which there never are with `whole`."""
        if not self._exists():
            return [], False
        read = self._tables.read_journal if journal else self._tables.read_inbox
        if whole:
            texts = read(record, start, stop)
            self.traffic += sum(map(len, texts))
            return texts, False
        texts, size = [], 0
        for position in range(start, stop):
            if size > _REPLY_SIZE:
                return texts, True
            found = read(record, position, position + 1)
            if not found:
                break
            texts += found
            size += len(found[0])
        return texts, False

    async def ring(self) -> None:
        """For an alarm that may have been lost."""
        if self._exists():
            self._storage.set_alarm(time.time())
            self._ringing = True

    def record(self) -> Record | None:
        if not self._exists():
            return None
        rows = self._storage.execute(f"SELECT {COLUMNS} FROM torpor_records")
        return to_record(rows[0]) if rows else None

    def news(self) -> News | None:
        if not self._exists():
            return None
        rows = self._storage.execute("SELECT origin, id, since FROM torpor_news ORDER BY since")
        if not rows:
            return None
        record = self.record()
        gone = [origin for origin, *_ in rows if record is None or origin != record.origin]
        return News(rows[0][1], record, gone, rows[0][2])

    def told(self, news: News) -> None:
        """The index has taken this. Whatever was written in the meantime is still news."""
        execute, record = self._storage.execute, news.record
        unchanged = [record.origin] if record and record == self.record() else []
        for origin in news.gone + unchanged:
            execute("DELETE FROM torpor_news WHERE origin = ?", (origin,))
        execute("UPDATE torpor_news SET since = ?", (time.time(),))

    async def stand_by(self) -> None:
        """Call it as an alarm begins. Cloudflare itself repeats one that dies only six times.

        An object runs one alarm at a time, so this one waits, and `rest` replaces it.
        """
        self._storage.set_alarm(time.time() + _STANDBY)
        self._ringing = True
        await self._storage.flush()

    def rest(self, until: float | None) -> None:
        """Call it as an alarm ends."""
        self._ringing = False
        self._storage.set_alarm(until)
        if until is None and self.record() is None:
            self._prepared = False
            self._storage.erase()

    def _exists(self) -> bool:
        """Only `create` makes the tables, so that asking after an unknown id stores nothing."""
        return self._prepared or self._tables.exist()

    async def _write(self, record: Record, change: Callable[[], T]) -> T:
        def write() -> T:
            result, now = change(), time.time()
            if result in (True, "appended"):
                self._storage.execute(
                    "INSERT OR IGNORE INTO torpor_news VALUES (?, ?, ?)",
                    (record.origin, record.id, now),
                )
                # Set again and again by a stream of signals, an alarm might never go off.
                if not self._ringing:
                    self._storage.set_alarm(now)
            return result

        result = self._storage.atomically(write)
        self._prepared = True
        self._ringing |= result in (True, "appended")
        await self._storage.flush()
        return result
