"""Listing and counting records, through the one index on `lists` and `created_at`.

A record is in that index once for each mix of app, status and workflow, and once for each label.
A query by label reads the label's page and filters it. A cursor is the `created_at` and the
document name of the last record that was looked at.
"""

import math
import re
import struct
from typing import Any

from torpor.model.errors import BadInput
from torpor.model.memory import matches
from torpor.model.store import Count, Listing, Query, Record
from torpor_gcp import documents
from torpor_gcp.database import Database, order, select, to_value, where

_COUNTED_AT_ONCE = 100_000
"""Firestore bills one read for each 1,000 entries that it counts, and gives up after a minute."""
_FILTERED_AT_ONCE = 300
_SPANS = (365 * 86_400, 30 * 86_400, 86_400, 3600, 60)
"""How many seconds of records one part of a count may cover. The longest that fits is used."""
_BEFORE_ANY_NAME = "0" * 32


async def listing(database: Database, query: Query, cursor: str | None, limit: int) -> Listing:
    """As `Store.list`. Raises `BadInput` for a cursor that this store did not give."""
    if cursor is None and query.before is not None:
        cursor = _cursor(query.before, _BEFORE_ANY_NAME)
    clauses = _clauses(database, query, cursor)
    found = await database.query(
        documents.RECORDS,
        documents.LISTS,
        **clauses,
        select=select(*Record._fields),
        limit={"value": limit + 1},
    )
    page = [documents.to_record(document.fields) for document in found[:limit]]
    records = [record for record in page if matches(record, query)]
    if len(found) <= limit:
        return Listing(records, None)
    return Listing(records, _cursor(page[-1].created_at, documents.digest(page[-1].id)))


async def count(database: Database, query: Query, cursor: str | None) -> Count:
    """As `Store.count`."""
    if query.label is not None and query != Query(query.kind, label=query.label):
        records, cursor = await listing(database, query, cursor, _FILTERED_AT_ONCE)
        return Count(len(records), cursor)

    async def count_since(since: float | None, up_to: int | None) -> int:
        clauses = _clauses(database, query, cursor, since)
        return await database.count(documents.RECORDS, documents.LISTS, up_to, **clauses)

    number = await count_since(None, _COUNTED_AT_ONCE)
    if number < _COUNTED_AT_ONCE:
        return Count(number, None)
    # A count does not say where it stopped. So a part is a span of time that holds few enough.
    newest = (await listing(database, query, cursor, 1)).records
    if not newest:
        return Count(0, None)
    for span in _SPANS:
        since = newest[0].created_at - span
        number = await count_since(since, None if span == _SPANS[-1] else _COUNTED_AT_ONCE)
        if number < _COUNTED_AT_ONCE:
            break
    return Count(number, _cursor(since, _BEFORE_ANY_NAME))


def _clauses(
    database: Database, query: Query, cursor: str | None, since: float | None = None
) -> dict[str, Any]:
    """For the records after the cursor, newest first, back to those created at `since`."""
    shards = documents.shards(documents.list_scope(query))
    filters = [("lists", "ARRAY_CONTAINS_ANY", to_value(shards))]
    if since is not None:
        filters.append(("created_at", "GREATER_THAN_OR_EQUAL", to_value(since)))
    clauses = {"where": where(*filters), "order_by": order("DESCENDING", "created_at", "__name__")}
    if cursor is not None:
        created_at, path = _read_cursor(cursor)
        place = [to_value(created_at), database.reference(path)]
        clauses["start_at"] = {"values": place, "before": False}
    return clauses


def _cursor(created_at: float, name: str) -> str:
    return struct.pack(">d", created_at).hex() + name


def _read_cursor(cursor: str) -> tuple[float, str]:
    if re.fullmatch("[0-9a-f]{48}", cursor):
        (created_at,) = struct.unpack(">d", bytes.fromhex(cursor[:16]))
        if math.isfinite(created_at):
            return created_at, f"{documents.RECORDS}/{cursor[16:]}"
    raise BadInput(f"{cursor!r:.80} is not a cursor from this store.")
