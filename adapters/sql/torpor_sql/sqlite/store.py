"""The `Store` on a SQLite file.

Writes wait for locks and for the disk, so they go to the `Writer`. Reads in WAL mode wait for
neither, and cost less than a trip to a thread, so they run on the event loop with a connection of
their own. Only a count or a search may pass over the whole file, so those get a thread.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Self, TypeVar

from torpor.model.errors import StoreError
from torpor.model.logs import log
from torpor.model.store import Appended, Count, Due, Listing, Query, Record, WaitForEnd
from torpor_sql import last_pages
from torpor_sql.endings import Endings, announce
from torpor_sql.notifier import WorkNotifier, brings_work
from torpor_sql.sqlite import file, garbage, scrubbing
from torpor_sql.sqlite.connections import ReadConnection
from torpor_sql.sqlite.guard import FileLost, identity_of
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
        self._reader = ReadConnection(path, writer.connection.guard)
        self._notifier = WorkNotifier()
        self._endings = Endings(lambda ids: self._read(lambda tables: tables.unfinished(ids)))
        self._version_at_due: dict[str, int] = {}
        self._opened_by = os.getpid()
        self._key = _key_of(path)
        self._peers = _sharing.setdefault(self._key, [])
        self._peers.append(self)

    @classmethod
    async def open(cls, path: Path) -> Self:
        with suppress(OSError):
            for peer in _sharing.get(_key_of(path), ()):
                if peer._reader.guard.lost is None:
                    return cls(path, peer._writer)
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
            last_pages.note_write(record, page)
            self._notify(record.app)
        return created

    async def load(self, id: str) -> Record | None:
        return await self._read(lambda tables: tables.load(id))

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        done = await self._write(lambda t: t.commit(before, after, page, check_inbox))
        if done:
            last_pages.note_write(after, page)
            announce(after)
        if done and brings_work(after):
            self._notify(after.app)
        return done

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        if pages := last_pages.take(record, start, stop):
            return pages
        return await self._read(lambda t: t.read_journal(record, start, stop), many_statements=True)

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
        return await self._read(lambda t: t.read_inbox(record, start, stop), many_statements=True)

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        self._notifier.clear(app)
        self._version_at_due[app] = await self._read(_version)
        return await self._read(lambda tables: tables.due(app, until, limit))

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        return await self._read(lambda t: t.backlog(app, until, limit), many_statements=True)

    async def messaged(self, app: str, after: float, limit: int) -> list[Record]:
        return await self._read(lambda tables: tables.messaged(app, after, limit))

    async def count(self, query: Query, cursor: str | None) -> Count:
        return await self._scan(lambda tables: tables.count(query, cursor))

    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        if query.search or query.label is not None:
            return await self._scan(lambda tables: tables.list(query, cursor, limit))
        return await self._read(lambda tables: tables.list(query, cursor, limit))

    async def delete(self, record: Record) -> bool:
        has_expired = record.expires_at is not None and record.expires_at <= time.time()

        def delete(tables: Tables) -> bool:
            deleted = garbage.delete(tables, record)
            if deleted and record.kind == "run" and not has_expired:
                scrubbing.mark(tables)
            return deleted

        deleted = await self._write(delete)
        if deleted:
            last_pages.note_write(record, None)
        try:
            while await self._read(garbage.remains):
                await self._write(garbage.collect, then_checkpoint=True)
        except StoreError as error:
            log.warning("Some deleted data stays in the file until the next delete. %s", error)
        return deleted

    async def wait_for_work(self, app: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        # Waiting before the first look keeps a stream of other writes from making this a busy loop.
        while not await self._notifier.wait(app, min(_WATCH_INTERVAL, deadline - time.monotonic())):
            changed = await self._read(_version) != self._version_at_due.get(app)
            if changed or time.monotonic() >= deadline:
                return

    def watch_end(self, id: str) -> AbstractContextManager[WaitForEnd]:
        return self._endings.watch(id)

    async def close(self) -> None:
        # The writer goes last, so that it can fold the log into the file and remove it.
        self._reader.close()
        if self not in self._peers:
            return
        self._peers.remove(self)
        if not self._peers:
            del _sharing[self._key]
        is_last = all(peer._writer is not self._writer for peer in self._peers)
        if is_last and self._opened_by == os.getpid():  # A forked child has no writer's thread.
            await self._writer.close()

    def _write(
        self, apply: Callable[[Tables], T], *, then_checkpoint: bool = False
    ) -> asyncio.Future[T]:
        self._reader.check_open()
        return self._writer.submit(apply, then_checkpoint=then_checkpoint)

    def _notify(self, app: str) -> None:
        for peer in self._peers:
            peer._notifier.notify(app)

    async def _read(self, read: Callable[[Tables], T], *, many_statements: bool = False) -> T:
        start = time.monotonic()
        while True:
            try:
                return self._reader.read(read, many_statements=many_statements)
            except FileLost:
                # Let go at once, or the old log would be in the way of whatever is there now.
                self._reader.close()
                await self._writer.close()
                raise
            except (sqlite3.Error, OSError, UnicodeEncodeError) as error:
                # A reader is locked out only while another process recovers the log after a crash.
                if not file.is_locked(error) or time.monotonic() - start > file.LOCK_PATIENCE:
                    raise file.explain(error, self.path) from error
            await asyncio.sleep(0.005)

    async def _scan(self, read: Callable[[Tables], T]) -> T:
        def on_a_connection_of_its_own() -> T:
            self._reader.guard.check(at_once=True)
            with closing(ReadConnection(self.path, self._reader.guard)) as connection:
                return file.when_unlocked(lambda: connection.read(read))

        self._reader.check_open()
        try:
            return await asyncio.to_thread(on_a_connection_of_its_own)
        except (sqlite3.Error, OSError, UnicodeEncodeError) as error:
            raise file.explain(error, self.path) from error


def _version(tables: Tables) -> int:
    """A number that changes whenever any process commits."""
    [(version,)] = tables.execute("PRAGMA data_version", ())
    return int(version)


def _key_of(path: Path) -> Hashable:
    return os.getpid(), asyncio.get_running_loop(), identity_of(path)
