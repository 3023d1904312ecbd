"""Finding records by their entries: what is due, listings and counts.

Each list is spread over the index partitions, so a read merges the start of it from all of them.
After a crash there can be an entry too many, until a sweep removes it. That wakes a record for
nothing, or adds one to a count. A listing reads each record, and checks it again.
"""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from torpor.model.errors import BadInput, NewerFormat
from torpor.model.memory import matches
from torpor.model.store import MAX_PRIORITY, MIN_PRIORITY, Count, Due, Listing, Query, Record
from torpor_azure import layout
from torpor_azure.rows import Row, Rows, Span, Write, key

_LEAST_WINDOW = 100
"""A listing looks at this many entries at least, so that a filter seldom leaves its page empty."""
_COUNT_WINDOW = 1000


class _Window(NamedTuple):
    ids: dict[str, str]
    """By rank, newest first, the records that may match."""
    cursor: str | None


class Finder:
    """The methods of `Store` that read entries."""

    def __init__(self, rows: Rows, load: Callable[[str], Awaitable[Record | None]]) -> None:
        self._rows = rows
        self._load = load
        self._announced: set[str] = set()

    async def announce_priority(self, record: Record) -> None:
        """Have `due` read the list of this priority. Call it before the record is created."""
        name = layout.priority_name(record.app, record.priority)
        if record.priority != 0 and name not in self._announced:
            await self._rows.write(Write("upsert", key(layout.PRIORITIES, name)))
            self._announced.add(name)

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        return await self._due_in(await self._due_lists(app), until, limit)

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        found: list[Due] = []
        for name in await self._due_lists(app):
            found += await self._due_in([name], until, limit - len(found))
        return found

    async def listing(self, query: Query, cursor: str | None, limit: int) -> Listing:
        """As `Store.list`."""
        if cursor is None and query.before is not None:
            # The last rank of that time.
            cursor = layout.time_key(query.before, newest_first=True) + "f" * 16
        ids, end = await self._read_window(query, cursor, max(limit, _LEAST_WINDOW))
        ranks = [*ids]
        records: list[Record] = []
        read = 0
        while read < len(ranks) and len(records) < limit:
            step = ranks[read : read + max(limit - len(records), read)]
            records += await self._matching(query, {rank: ids[rank] for rank in step})
            read += len(step)
        if read < len(ranks) or len(records) > limit:
            return Listing(records[:limit], layout.rank_of(records[limit - 1]))
        return Listing(records, end)

    async def count(self, query: Query, cursor: str | None) -> Count:
        is_mixed = query.label is not None or query.status in layout.ACTIVE
        if query.status is not None and is_mixed:  # Only the records say which status they have.
            ids, end = await self._read_window(query, cursor, _LEAST_WINDOW)
            return Count(len(await self._matching(query, ids)), end)
        ids, end = await self._read_window(query, cursor, _COUNT_WINDOW)
        return Count(len(ids), end)

    async def _due_lists(self, app: str) -> list[str]:
        """One for each priority that the app has used, highest first."""
        priorities = range(MAX_PRIORITY, MIN_PRIORITY - 1, -1)
        span = Span.under(layout.digest(app))
        used = {row["RowKey"] for row in await self._rows.scan(layout.PRIORITIES, span, 100)}
        return [
            layout.due_list(app, priority)
            for priority in priorities
            if priority == 0 or layout.priority_name(app, priority) in used
        ]

    async def _due_in(self, lists: list[str], until: float, limit: int) -> list[Due]:
        spans = [Span(name, f"{name}.{layout.time_key(until)}~") for name in lists]
        size = limit
        while size > 0:
            entries = await self._first_entries(spans, size)
            times: dict[str, list[float]] = {}
            for entry in entries:
                times.setdefault(layout.id_in(entry), []).append(layout.time_of(_rank_in(entry)))
            if len(times) >= limit or len(entries) < size:
                found = await asyncio.gather(*map(self._true_due_time, times, times.values()))
                return sorted(found, key=lambda due: due.at)[:limit]
            size *= 2
        return []

    async def _true_due_time(self, id: str, times: list[float]) -> Due:
        """During a write, or after a crash, a record has two entries. It says which one counts."""
        if len(times) > 1:
            with contextlib.suppress(NewerFormat):
                record = await self._load(id)
                if record and record.due_at in times:
                    return Due(id, record.due_at)
        return Due(id, min(times))

    async def _read_window(self, query: Query, cursor: str | None, size: int) -> _Window:
        """Look at the next `size` entries of the query's list."""
        name = layout.list_for(query)
        span = Span.under(name)
        if cursor is not None:
            if not re.fullmatch("[0-9a-f]{32}", cursor):
                raise BadInput(f"{cursor!r:.80} is not a cursor that this Azure store gave.")
            span = span._replace(first=f"{name}.{cursor}~")
        entries = await self._first_entries([span], size)
        filters = {"app": query.app, "workflow": query.workflow}
        wanted = {field: layout.digest(text) for field, text in filters.items() if text is not None}
        ids = {_rank_in(e): layout.id_in(e) for e in entries if wanted.items() <= e.items()}
        return _Window(ids, _rank_in(entries[-1]) if len(entries) == size else None)

    async def _first_entries(self, spans: Iterable[Span], size: int) -> list[Row]:
        scans = [self._rows.scan(shard, span, size) for span in spans for shard in layout.shards()]
        entries = [entry for found in await asyncio.gather(*scans) for entry in found]
        return sorted(entries, key=_rank_in)[:size]

    async def _matching(self, query: Query, ids: dict[str, str]) -> list[Record]:
        records = await asyncio.gather(*map(self._load, ids.values()))
        return [
            record
            for rank, record in zip(ids, records, strict=True)
            if record and layout.rank_of(record) == rank and matches(record, query)
        ]


def _rank_in(entry: Row) -> str:
    return str(entry["RowKey"].split(".")[1])
