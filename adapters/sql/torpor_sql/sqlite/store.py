"""The `Store` on a SQLite file.

Writes wait for locks and for the disk, so they go to a thread. Reads in WAL mode wait for neither,
and cost less than a trip to a thread, so they run on the event loop with a connection of their own.
Only a count or a search may pass over the whole file, so those get a thread too.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Hashable
from contextlib import closing, suppress
from pathlib import Path
from typing import Self, TypeVar

from torpor.model.errors import StoreError
from torpor.model.store import Appended, Count, Due, Listing, Query, Record
from torpor_sql.notifier import WorkNotifier, brings_work
from torpor_sql.sqlite import file, garbage
from torpor_sql.sqlite.tables import Tables
from torpor_sql.sqlite.writer import Writer

T = TypeVar("T")

_WATCH_INTERVAL = 0.04

_sharing: dict[Hashable, list["SqliteStore"]] = {}


class SqliteStore:
    """Stores on one file and one event loop, such as a worker's and a client's, share a writer.

    So their writes share transactions, and each hears of the others' at once.
    """

    can_search = True

    def __init__(self, path: Path, writer: Writer) -> None:
        self.path = path
        self._writer = writer
        self._reader = file.connect_reader(path)
        self._tables = file.tables_of(self._reader)
        self._notifier = WorkNotifier()
        self._version_at_due: dict[str, int] = {}
        self._key = _key_of(path)
        self._peers = _sharing.setdefault(self._key, [])
        self._peers.append(self)

    @classmethod
    async def open(cls, path: Path) -> Self:
        with suppress(OSError):
            if peers := _sharing.get(_key_of(path)):
                return cls(path, peers[0]._writer)
        writer = Writer(path)
        try:
            await writer.opened
            return cls(path, writer)
        except BaseException:
            writer.close()
            raise

    async def create(self, record: Record, page: str | None) -> bool:
        created = await self._write(lambda tables: tables.create(record, page))
        if created:
            self._notify(record.app)
        return created

    async def load(self, id: str) -> Record | None:
        return await self._read(lambda: self._tables.load(id))

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        done = await self._write(lambda t: t.commit(before, after, page, check_inbox))
        if done and brings_work(after):
            self._notify(after.app)
        return done

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        return await self._read_together(lambda: self._tables.read_journal(record, start, stop))

    async def append(
        self,
        record: Record,
        key: str,
        message: str,
        *,
        due_at: float,
        below: int | None,
        key_expires_at: float | None = None,
    ) -> Appended:
        outcome = await self._write(
            lambda t: t.append(record, key, message, due_at, below, key_expires_at)
        )
        if outcome == "appended":
            self._notify(record.app)
        return outcome

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        return await self._read_together(lambda: self._tables.read_inbox(record, start, stop))

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        self._notifier.clear(app)
        self._version_at_due[app] = await self._read(self._version)
        return await self._read(lambda: self._tables.due(app, until, limit))

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        return await self._read_together(lambda: self._tables.backlog(app, until, limit))

    async def count(self, query: Query, cursor: str | None) -> Count:
        return await self._scan(lambda tables: tables.count(query, cursor))

    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        if query.search or query.label is not None:
            return await self._scan(lambda tables: tables.list(query, cursor, limit))
        return await self._read(lambda: self._tables.list(query, cursor, limit))

    async def delete(self, record: Record) -> bool:
        deleted = await self._write(lambda tables: garbage.delete(tables, record))
        # The record is gone whatever happens now, and the next delete collects what is left.
        with suppress(StoreError):
            while await self._read(lambda: garbage.remains(self._tables)):
                await self._write(garbage.collect)
        return deleted

    async def wait_for_work(self, app: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        # Waiting before the first look keeps a stream of other writes from making this a busy loop.
        while not await self._notifier.wait(app, min(_WATCH_INTERVAL, deadline - time.monotonic())):
            changed = await self._read(self._version) != self._version_at_due.get(app)
            if changed or time.monotonic() >= deadline:
                return

    async def close(self) -> None:
        # The writer goes last, so that it can fold the log into the file and remove it.
        self._reader.close()
        if self not in self._peers:
            return
        self._peers.remove(self)
        if not self._peers:
            del _sharing[self._key]
        if all(peer._writer is not self._writer for peer in self._peers):
            await self._writer.close()

    def _write(self, apply: Callable[[Tables], T]) -> asyncio.Future[T]:
        self._check_open()
        return self._writer.submit(apply)

    def _check_open(self) -> None:
        if self not in self._peers:
            raise StoreError(f"The store {self.path} is closed.")

    async def _scan(self, read: Callable[[Tables], T]) -> T:
        def on_a_connection_of_its_own() -> T:
            with closing(file.connect_reader(self.path)) as connection:
                return file.when_unlocked(lambda: read(file.tables_of(connection)))

        self._check_open()
        try:
            return await asyncio.to_thread(on_a_connection_of_its_own)
        except (sqlite3.Error, UnicodeEncodeError) as error:
            raise file.explain(error, self.path) from error

    def _notify(self, app: str) -> None:
        for peer in self._peers:
            peer._notifier.notify(app)

    def _version(self) -> int:
        """A number that changes whenever any process commits."""
        return int(self._reader.execute("PRAGMA data_version").fetchall()[0][0])

    async def _read_together(self, read: Callable[[], T]) -> T:
        def in_one_snapshot() -> T:
            with self._reader:
                self._reader.execute("BEGIN")
                return read()

        return await self._read(in_one_snapshot)

    async def _read(self, read: Callable[[], T]) -> T:
        start = time.monotonic()
        while True:
            try:
                return read()
            except (sqlite3.Error, UnicodeEncodeError) as error:
                # A reader is locked out only while another process recovers the log after a crash.
                if not file.is_locked(error) or time.monotonic() - start > file.LOCK_PATIENCE:
                    raise file.explain(error, self.path) from error
            await asyncio.sleep(0.005)


def _key_of(path: Path) -> Hashable:
    found = path.stat()
    return asyncio.get_running_loop(), found.st_dev, found.st_ino
