"""The `Store` on Postgres, over any `Driver`. Its SQL is in migrations/."""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, cast

from torpor.model.errors import StoreError
from torpor.model.store import (
    MAX_READ,
    OVER,
    Appended,
    Count,
    Due,
    Listing,
    Query,
    Record,
    WaitForEnd,
)
from torpor_sql import last_pages
from torpor_sql.endings import Endings, announce
from torpor_sql.notifier import WorkNotifier, brings_work
from torpor_sql.postgres.driver import Driver, Locked
from torpor_sql.postgres.groups import Groups
from torpor_sql.rows import (
    LISTED_FIELDS,
    filters_of,
    from_fields,
    refuse_cursor,
    start_of,
    to_listing,
)

Listen = Callable[[Callable[[], None], Callable[[str], None]], Awaitable[None]]
"""`listen(on_ready, on_notify)` follows the channel `torpor` until it raises `StoreError`.

It returns where notifications are not to be had.
"""

_POLL_INTERVAL = 0.2
_AFTER_A_SKIP = 0.05
_RELISTEN_DELAY = 1.0
_LOCK_PATIENCE = 10
"""For how many seconds a write is sent again while its record is locked."""
_SHORT_PAGES = 16
_SHORT_SIZE = 64 * 1024
"""Reads of a journal that are within both of these share a statement."""

# Every parameter arrives as text, so that no driver's idea of a number can change it.
_WRITE = "SELECT torpor.write_records($1::text)"
_LOAD = """
    SELECT (SELECT torpor.load_record(id))
    FROM json_array_elements_text($1::text::json) WITH ORDINALITY AS asked(id, number)
    ORDER BY number"""
# For each range, its pages as a JSON array. It is NULL where they are long, or there are none.
_SHORT_JOURNALS = f"""
    SELECT (
        SELECT CASE WHEN sum(octet_length(page)) < {_SHORT_SIZE} THEN json_agg(page)::text END
        FROM torpor.read_journal(
            op->>0, op->>1, (op->>2)::bigint, (op->>3)::bigint, {_SHORT_SIZE}
        ) AS page
    )
    FROM json_array_elements($1::text::json) WITH ORDINALITY AS asked(op, number)
    ORDER BY number"""
_UNFINISHED = """
    SELECT watched.id
    FROM json_array_elements_text($1::text::json) AS watched(id),
        torpor.load_record(watched.id) AS loaded(fields)
    WHERE (loaded.fields::json->>'status') <> ALL(string_to_array($2::text, ' '))"""
_RANGE = f"$1::text, $2::text, $3::text::bigint, $4::text::bigint, {MAX_READ}"
_JOURNAL = f"SELECT torpor.read_journal({_RANGE})"
_INBOX = f"SELECT torpor.read_inbox({_RANGE})"
_DUE = "SELECT torpor.due($1::text, $2::text::numeric, $3::text::bigint)"
_BACKLOG = "SELECT torpor.backlog($1::text, $2::text::numeric, $3::text::bigint)"
_RESERVE = "SELECT torpor.reserve($1::text, $2::text::numeric, $3::text)"
_MESSAGED = "SELECT torpor.messaged($1::text, $2::text::numeric, $3::text::bigint)"
_FILTERS = "$1::text, $2::text, $3::text, $4::text, $5::text, $6::text"
_LIST = f"""
    SELECT torpor.list_records({_FILTERS}, $7::text::numeric, $8::text::bigint, $9::text::bigint)"""
_COUNT = f"SELECT torpor.count_records({_FILTERS})"

_OVER = " ".join(OVER)
_COMMITTED_FIELDS = (
    *("id", "status", "incarnation", "revision", "writer"),
    *("pages", "inbox_read", "due_at", "expires_at", "state"),
)


class PostgresStore:
    """The schema must be there already: see `schema.migrate`. Without `listen`, watchers poll."""

    can_search = True

    def __init__(self, driver: Driver, listen: Listen | None = None) -> None:
        self._driver = driver
        self._writes = Groups(driver, _WRITE)
        self._loads = Groups(driver, _LOAD)
        self._short_journals = Groups(driver, _SHORT_JOURNALS)
        self._notifier = WorkNotifier()
        self._notices = WorkNotifier()
        """Unlike `_notifier`, it is not told when listening stops."""
        self._endings = Endings(lambda ids: self._read(_UNFINISHED, json.dumps(ids), _OVER))
        self._name = os.urandom(6).hex()
        """Tells its own reservations from those of other processes."""
        self._listen = listen
        self._listener: asyncio.Task[None] | None = None
        self._hearing = False
        self._second_looks: dict[str, asyncio.TimerHandle] = {}

    async def create(self, record: Record, page: str | None) -> bool:
        op = {"do": "create", "record": record._asdict()}
        done = await self._write(record, op, page, notify=True) == "true"
        if done:
            last_pages.note_write(record, page)
        return done

    async def load(self, id: str) -> Record | None:
        row = await self._read_with_others(self._loads, id, id)
        return None if row is None else from_fields(json.loads(row))

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        fields = {name: getattr(after, name) for name in _COMMITTED_FIELDS}
        adds_labels = after.labels != before.labels
        if adds_labels:
            fields["labels"] = after.labels
        op = {
            "do": "label" if adds_labels else "commit",
            "record": fields,
            "incarnation": before.incarnation,
            "revision": before.revision,
            "inbox": before.inbox if check_inbox else None,
            "inbox_read": before.inbox_read,
        }
        done = await self._write(after, op, page, notify=brings_work(after)) == "true"
        if done:
            last_pages.note_write(after, page)
            announce(after)
        return done

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        if pages := last_pages.take(record, start, stop):
            return pages
        if stop - start <= _SHORT_PAGES:
            asked = [record.id, record.incarnation, start, stop]
            if row := await self._read_with_others(self._short_journals, record.id, asked):
                return cast(list[str], json.loads(row))
        return await self._read(_JOURNAL, record.id, record.incarnation, start, stop)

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
        op = {
            "do": "append",
            "id": record.id,
            "origin": record.origin,
            "key": key,
            "message": message,
            "due_at": due_at,
            "below": below,
            "key_expires_at": key_expires_at,
        }
        return cast(Appended, await self._write(record, op, None, notify=True))

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        return await self._read(_INBOX, record.id, record.origin, start, stop)

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        self._notifier.clear(app)
        self._notices.clear(app)
        return await self._find_due(_DUE, app, until, limit)

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        return await self._find_due(_BACKLOG, app, until, limit)

    async def reserve(self, ids: Sequence[str], until: float) -> list[Record]:
        rows = await self._read(_RESERVE, json.dumps(ids), until, self._name)
        return [from_fields(json.loads(row)) for row in rows]

    async def messaged(self, app: str, after: float, limit: int) -> list[Record]:
        rows = await self._read(_MESSAGED, app, after, limit)
        return [from_fields(json.loads(row)) for row in rows]

    async def count(self, query: Query, cursor: str | None) -> Count:
        refuse_cursor(cursor)
        [number] = await self._read(_COUNT, *filters_of(query))
        return Count(int(number), None)

    async def _find_due(self, sql: str, app: str, until: float, limit: int) -> list[Due]:
        rows = await self._driver.fetch(sql, (app, str(until), str(limit)))
        if None in rows:
            # Whoever holds the lock may leave the record as it was, and then nothing is announced.
            if app in self._second_looks:
                self._second_looks[app].cancel()
            loop = asyncio.get_running_loop()
            self._second_looks[app] = loop.call_later(_AFTER_A_SKIP, self._notify, app)
        return [Due(id, float(at)) for id, at in map(json.loads, filter(None, rows))]

    async def delete(self, record: Record) -> bool:
        op = {
            "do": "delete",
            "id": record.id,
            "incarnation": record.incarnation,
            "revision": record.revision,
        }
        done = await self._write(record, op, None, notify=False) == "true"
        if done:
            last_pages.note_write(record, None)
        return done

    async def wait_for_work(self, app: str, timeout: float) -> None:
        self._start_listening()
        if not self._hearing:
            timeout = min(timeout, _POLL_INTERVAL)
        await self._notifier.wait(app, timeout)

    async def wait_for_notice(self, app: str, timeout: float) -> None:
        self._start_listening()
        await self._notices.wait(app, timeout)

    def watch_end(self, id: str) -> AbstractContextManager[WaitForEnd]:
        return self._endings.watch(id)

    async def close(self) -> None:
        self._listen = None
        try:
            await self._endings.close()
            if self._listener:
                self._listener.cancel()
                await asyncio.wait([self._listener])
            await self._loads.abandon()
            await self._short_journals.abandon()
            await self._writes.finish()
        finally:
            await self._driver.close()

    def _start_listening(self) -> None:
        if self._listen and not self._listener:
            self._listener = asyncio.create_task(self._listen_until_lost(self._listen))

    async def _listen_until_lost(self, listen: Listen) -> None:
        """Only the next wait listens again, since connecting wakes a database that has slept."""
        with suppress(StoreError):
            await listen(lambda: self._set_hearing(True), self._notify)
            return
        self._set_hearing(False)
        await asyncio.sleep(_RELISTEN_DELAY)
        self._listener = None

    def _notify(self, app: str) -> None:
        self._notifier.notify(app)
        self._notices.notify(app)

    def _set_hearing(self, hearing: bool) -> None:
        self._hearing = hearing
        self._notifier.notify_all()  # For whatever was announced while nobody listened.
        if hearing:
            self._notices.notify_all()

    async def _write(
        self, record: Record, op: dict[str, Any], page: str | None, *, notify: bool
    ) -> str | None:
        if page is not None:
            op["page"] = page
        if notify:
            op["notify"] = record.app
        outcome = await self._submit(record.id, op)
        if notify and not self._hearing:
            self._notify(record.app)
        return outcome

    async def _submit(self, id: str, op: dict[str, Any]) -> str | None:
        give_up_at = time.monotonic() + _LOCK_PATIENCE
        while True:
            try:
                return await self._writes.submit(id, op)
            except Locked:
                if time.monotonic() >= give_up_at:
                    raise

    def _read_with_others(self, groups: Groups, id: str, op: Any) -> Awaitable[str | None]:
        return groups.submit(id, op)

    async def _read(self, sql: str, *params: str | float | None) -> list[str]:
        texts = [None if param is None else str(param) for param in params]
        return cast(list[str], await self._driver.fetch(sql, texts))

    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        texts = await self._read(_LIST, *filters_of(query), *start_of(query, cursor), limit + 1)
        rows = [[fields[name] for name in LISTED_FIELDS] for fields in map(json.loads, texts)]
        return to_listing(rows, limit)
