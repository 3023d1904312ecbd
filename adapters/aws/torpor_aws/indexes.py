"""Listing and counting records.

Both begin with a window: the newest entries after the cursor, merged from the shards of an index or
of a label. An entry is only a hint, so a listing then reads each record and checks it again. A
cursor is the rank of the last entry that was looked at.
"""

import heapq
import re
import struct
from itertools import chain
from typing import NamedTuple

from torpor.model.errors import BadInput
from torpor.model.memory import matches
from torpor.model.store import Count, Listing, Query, Record
from torpor_aws import layout
from torpor_aws.items import Items, together
from torpor_aws.layout import Item

_LEAST_WINDOW = 100
"""A page looks at this many entries at least, so that a filter seldom leaves it empty."""
_COUNT_WINDOW = 1000
_BATCH = 100
"""The most items that one BatchGetItem reads."""


class _Entry(NamedTuple):
    rank: str
    id: str


class _Window(NamedTuple):
    entries: list[_Entry]
    """Those that may match, newest first."""
    cursor: str | None
    """Leads past the window, or is None if nothing lies there."""


async def listing(items: Items, query: Query, cursor: str | None, limit: int) -> Listing:
    """As `Store.list`. Raises `BadInput` for a cursor that this store did not give."""
    if cursor is None and query.before is not None:
        cursor = struct.pack(">d", query.before).hex() + "0" * 16  # The lowest rank of that time.
    window = await _read_window(items, query, cursor, max(limit, _LEAST_WINDOW))
    # Where the status can be told only from the record, many may be read for each one kept.
    step = min(limit, _BATCH) if _entries_show_status(query) else _BATCH
    records: list[Record] = []
    for at in range(0, len(window.entries), step):
        for entry, record in await _matching(items, query, window.entries[at : at + step]):
            records.append(record)
            if len(records) == limit:
                is_last = entry == window.entries[-1]
                return Listing(records, window.cursor if is_last else entry.rank)
    return Listing(records, window.cursor)


async def count(items: Items, query: Query, cursor: str | None) -> Count:
    """As `Store.count`, for one window."""
    entries, cursor = await _read_window(items, query, cursor, _COUNT_WINDOW)
    # A label's entry outlives its record for a while, if the process that deleted it died.
    if query.label is None and _entries_show_status(query):
        return Count(len(entries), cursor)
    number = 0
    for at in range(0, len(entries), _BATCH):
        number += len(await _matching(items, query, entries[at : at + _BATCH]))
    return Count(number, cursor)


def _entries_show_status(query: Query) -> bool:
    """Whether every entry that the query finds is of a record with the status that it wants."""
    if query.status is None:
        return True
    return query.label is None and layout.group_of(query.kind, query.status) == query.status


async def _read_window(items: Items, query: Query, cursor: str | None, size: int) -> _Window:
    if cursor is not None and not re.fullmatch(r"[0-9a-f]{32}", cursor):
        raise BadInput(f"{cursor!r:.80} is not a cursor from this store.")
    if query.label is None:
        found = await _read_index(items, query, cursor, size)
    else:
        found = await _read_label(items, query.kind, query.label, cursor, size)
    newest = heapq.nlargest(size, found, key=lambda item: item["rank"])
    # A run whose status is changing can show in two groups.
    entries = {
        _Entry(item["rank"], item["pk" if query.label is None else "id"])
        for item in newest
        if query.app in (None, item["app"])
    }
    has_more = len(newest) == size
    return _Window(sorted(entries, reverse=True), newest[-1]["rank"] if has_more else None)


async def _read_index(items: Items, query: Query, cursor: str | None, size: int) -> list[Item]:
    index = "list" if query.workflow is None else "workflow"
    where = f"#{index}_key = :key" + (" AND #rank < :cursor" if cursor else "")
    statuses = [query.status] if query.status else layout.STATUS_GROUPS
    shards = await together(
        items.query(where, index=index, limit=size, backwards=True, key=key, cursor=cursor)
        for group in {layout.group_of(query.kind, status) for status in statuses}
        for key in layout.list_keys(query.kind, group, query.workflow)
    )
    return [*chain(*shards)]


async def _read_label(
    items: Items, kind: str, label: str, cursor: str | None, size: int
) -> list[Item]:
    where = "#pk = :key" + (" AND #sk < :cursor" if cursor else "")
    shards = await together(
        items.query(where, limit=size, backwards=True, key=key, cursor=cursor)
        for key in layout.label_keys(kind, label)
    )
    return [*chain(*shards)]


async def _matching(
    items: Items, query: Query, entries: list[_Entry]
) -> list[tuple[_Entry, Record]]:
    """Those of up to `_BATCH` entries whose records exist and match, each with its record."""
    keys = [layout.record_key(id) for id in {entry.id for entry in entries}]
    records = {item["rank"]: layout.to_record(item) for item in await items.get_many(keys)}
    return [
        (entry, records[entry.rank])
        for entry in entries
        if entry.rank in records and matches(records[entry.rank], query)
    ]
