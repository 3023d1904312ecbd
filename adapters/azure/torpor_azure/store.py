"""The Table Storage store.

Table Storage can make a write conditional only on a row's ETag. So each write here is a plan: it
looks at the record, and gives either the change to make or the reason to refuse. `Writer` makes the
change if the row is still the same, and otherwise has it planned again.

layout.py shows the rows. writing.py says why a crash loses nothing, tidying.py removes what a crash
leaves, and finding.py reads the indexes.
"""

import asyncio
import contextlib
import math
import time
import weakref
from collections.abc import AsyncGenerator, Callable
from typing import Literal

from torpor.model.errors import StoreError
from torpor.model.store import (
    FINAL,
    MAX_READ,
    Appended,
    Count,
    Due,
    Listing,
    Query,
    Record,
    take_one_read,
)
from torpor.model.times import Clock
from torpor_azure import layout
from torpor_azure.account import Account, Refused
from torpor_azure.bucket import BlobBucket
from torpor_azure.finding import Finder
from torpor_azure.layout import Stored
from torpor_azure.location import Location
from torpor_azure.rows import MAX_BATCH, Row, Rows, Span, Write, key
from torpor_azure.tidying import Tidying
from torpor_azure.writing import Change, Text, Writer

_TIDY_EVERY = 50
_TEXTS_AT_ONCE = 2 * MAX_READ // layout.MAX_PROPERTY
_EXPIRE_KEYS_EVERY = 16
"""Of a record's appends. Each time drops more keys than that, so they cannot pile up."""


async def open_store(url: str) -> "TableStore":
    """Open `azure://ACCOUNT` or `azure://ACCOUNT/NAME`. Any other URL raises `BadInput`."""
    return TableStore(Account(Location.read(url)))


class TableStore:
    """The `Store` on the table and the container that infra/azure makes."""

    can_search = False
    bills_for_due_times = True

    def __init__(self, account: Account, clock: Clock = time.time) -> None:
        self._account = account
        self._clock = clock
        self._rows = Rows(account)
        self._blobs = BlobBucket(account, "texts/")
        self._tidying = Tidying(self._rows, self._blobs, clock)
        self._writer = Writer(self._rows, self._blobs, self._tidying)
        self._finder = Finder(self._rows, self.load)
        self._appending = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._tidied_at = -math.inf

    async def create(self, record: Record, page: str | None) -> bool:
        async def plan(stored: Stored | None) -> Change | Literal["taken"]:
            return "taken" if stored and stored.record else Change(record, _page(record, page))

        await self._finder.announce_priority(record)
        return await self._writer.write(record.id, None, plan) is None

    async def load(self, id: str) -> Record | None:
        stored = await self._writer.read(id)
        return stored.record if stored else None

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        def change(found: Record) -> Change:
            return Change(after._replace(inbox=found.inbox), _page(after, page))

        return await self._write_over(before, change, check_inbox)

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        prefix = layout.page_prefix(record.origin, record.incarnation)
        return await take_one_read(self._texts(record, prefix, start, stop))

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
        partition = layout.partition_of(record.id)
        markers = [_key_name(record, key)]
        if key_expires_at is not None:
            markers.append(f"{_expiry_prefix(record, key_expires_at)}.{key}")
        inbox: int | None = None

        async def plan(stored: Stored | None) -> Change | Appended:
            nonlocal inbox
            found = stored.record if stored else None
            if found is None or found.origin != record.origin:
                return "missing"
            # A key comes only with a message, so a commit that got in first cannot have added it.
            if found.inbox not in (0, inbox) and await self._rows.get(partition, markers[0]):
                return "duplicate"
            inbox = found.inbox
            if found.status in FINAL:
                return "finished"
            if below is not None and inbox >= below:
                return "full"
            lowered = due_at if found.due_at is None else min(found.due_at, due_at)
            text = Text(layout.numbered(layout.message_prefix(found.origin), inbox), message)
            return Change(found._replace(inbox=inbox + 1, due_at=lowered), text, markers)

        # Side by side, all but one of a process's appends would be refused, again and again.
        async with self._appending.setdefault(record.id, asyncio.Lock()):
            stored = await self._writer.read(record.id)
            refusal: Appended | None = await self._writer.write(record.id, stored, plan)
        if refusal is None and inbox and inbox % _EXPIRE_KEYS_EVERY == 0:
            await self._drop_expired_keys(record, due_at)
        return "appended" if refusal is None else refusal

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        prefix = layout.message_prefix(record.origin)
        return await take_one_read(self._texts(record, prefix, start, stop))

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        # Every deployment has a sweep, a worker or a scheduler, and each of them calls this.
        if self._clock() >= self._tidied_at + _TIDY_EVERY:
            self._tidied_at = self._clock()
            await self._tidying.collect()
        return await self._finder.due(app, until, limit)

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        return await self._finder.backlog(app, until, limit)

    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        return await self._finder.listing(query, cursor, limit)

    async def count(self, query: Query, cursor: str | None) -> Count:
        return await self._finder.count(query, cursor)

    async def delete(self, record: Record) -> bool:
        return await self._write_over(record, lambda found: Change(None), check_inbox=False)

    async def close(self) -> None:
        self._account.close()

    async def _write_over(
        self, before: Record, change: Callable[[Record], Change], check_inbox: bool
    ) -> bool:
        """Make the change, unless the record has been committed since it was `before`."""

        async def plan(stored: Stored | None) -> Change | Literal["stale"]:
            found = stored.record if stored else None
            is_same = found is not None and _version(found) == _version(before)
            if found is None or not is_same or (check_inbox and found.inbox != before.inbox):
                return "stale"
            return change(found)

        stored = self._writer.last_seen(before.id)
        if await plan(stored) == "stale":
            stored = await self._writer.read(before.id)
        return await self._writer.write(before.id, stored, plan) is None

    async def _texts(
        self, record: Record, prefix: str, start: int, stop: int
    ) -> AsyncGenerator[str | None, None]:
        """The pages or messages from `start`. None stands for one that is missing."""
        partition = layout.partition_of(record.id)
        for first in range(start, stop, _TEXTS_AT_ONCE):
            span = Span(layout.numbered(prefix, first), layout.numbered(prefix, stop))
            count = min(stop - first, _TEXTS_AT_ONCE)
            rows = {row["RowKey"]: row for row in await self._rows.scan(partition, span, count)}
            for number in range(first, first + count):
                yield await self._text_in(rows.get(layout.numbered(prefix, number)))

    async def _text_in(self, row: Row | None) -> str | None:
        if row is None:
            return None
        content = await self._blobs.get(row["blob"]) if "blob" in row else row.get("text", b"")
        return None if content is None else content.decode()

    async def _drop_expired_keys(self, record: Record, now: float) -> None:
        partition = layout.partition_of(record.id)
        expired = Span(layout.owned_prefix(record.origin, "expiry."), _expiry_prefix(record, now))
        # All or nothing: if another process has dropped a key, it may be in use again by now.
        with contextlib.suppress(Refused, StoreError):
            rows = await self._rows.scan(partition, expired, MAX_BATCH // 2)
            names = [row["RowKey"] for row in rows]
            names += [_key_name(record, name.split(".", 3)[3]) for name in names]
            if names:
                await self._rows.write(*(Write("delete", key(partition, name)) for name in names))


def _version(record: Record) -> tuple[str, int]:
    return record.incarnation, record.revision


def _page(record: Record, page: str | None) -> Text | None:
    prefix = layout.page_prefix(record.origin, record.incarnation)
    return None if page is None else Text(layout.numbered(prefix, record.pages - 1), page)


def _key_name(record: Record, key: str) -> str:
    return layout.owned_prefix(record.origin, f"key.{key}")


def _expiry_prefix(record: Record, at: float) -> str:
    return layout.owned_prefix(record.origin, f"expiry.{layout.time_key(at)}")
