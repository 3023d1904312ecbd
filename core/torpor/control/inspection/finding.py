"""Listing and counting the runs that match some filters.

A store applies at most one label, and only some stores can search. `Filters` holds the query that
the store can answer, and what is left to check here on each page that it gives.
"""

import math
import re
from datetime import datetime
from typing import NamedTuple, get_args

from torpor.control.table import Table
from torpor.model.errors import BadInput
from torpor.model.labels import PARENT, TAG
from torpor.model.memory import fold_case
from torpor.model.names import check_app_name, check_id, check_name
from torpor.model.start_options import read_tag
from torpor.model.store import Listing, Query, Record, Status
from torpor.model.views import RunCount

_READ_AT_ONCE = 500
"""How many records one call looks through, where they are filtered here."""


class Filters(NamedTuple):
    """What a listing or a count asks for."""

    query: Query
    label: str | None = None
    """A second label that a run must have."""
    search: str | None = None
    """In lower case: a part of the id, if the store cannot search."""
    since: float = -math.inf
    until: float = math.inf

    @property
    def are_all_in_query(self) -> bool:
        """Whether every record that the store gives is a match."""
        is_timed = self.since > -math.inf or self.until < math.inf
        return self.label is None and self.search is None and not is_timed

    def matches(self, record: Record) -> bool:
        """Whether a record that the query found is a match."""
        if not self.since <= record.created_at < self.until:
            return False
        if self.label is not None and self.label not in record.labels:
            return False
        return self.search is None or self.search in fold_case(record.id)


def read_filters(
    table: Table,
    *,
    app: str | None,
    status: str | None,
    workflow: str | None,
    tag: str | None,
    parent: str | None,
    search: str | None,
    since: str | None = None,
    until: str | None = None,
) -> Filters:
    """Check what a user gave. Raises `BadInput` for a filter that no run could match."""
    tag_label = None if tag is None else TAG + read_tag(tag)
    parent_label = None if parent is None else PARENT + check_id(parent, "A parent's id")
    text = None if search in (None, "") else check_name(search, "The text to search for")
    can_search = table.store.can_search
    before = None if until is None else _read_time(until, "until")
    query = Query(
        app=None if app is None else check_app_name(app),
        status=None if status is None else _check_status(status),
        workflow=None if workflow is None else check_id(workflow, "A workflow's name"),
        label=parent_label or tag_label,
        search=text if can_search else None,
        before=before,
    )
    return Filters(
        query,
        label=tag_label if parent_label else None,
        search=None if can_search or text is None else fold_case(text),
        since=-math.inf if since is None else _read_time(since, "since"),
        until=math.inf if before is None else before,
    )


async def read_page(table: Table, filters: Filters, cursor: str | None, limit: int) -> Listing:
    """Up to `limit` matches. Like a store's page, it may be short and still have a cursor."""
    if filters.are_all_in_query:
        return await table.retry_unavailable(table.store.list, filters.query, cursor, limit)
    # The store begins at `until`, so a filter by time alone passes over nothing.
    size = max(limit, _READ_AT_ONCE) if filters.label or filters.search else limit
    while True:
        listing = await table.retry_unavailable(table.store.list, filters.query, cursor, size)
        places = [place for place, record in enumerate(listing.records) if filters.matches(record)]
        if len(places) <= limit:
            matches = [listing.records[place] for place in places]
            is_past = bool(listing.records) and listing.records[-1].created_at < filters.since
            return Listing(matches, None if is_past else listing.cursor)
        # Only the store can make the cursor of a shorter page.
        size = places[limit]


async def count(table: Table, filters: Filters, cursor: str | None) -> RunCount:
    """The number of matches in the next part of the store, which may be all of it."""
    if filters.are_all_in_query:
        counted = await table.retry_unavailable(table.store.count, filters.query, cursor)
        return RunCount(counted.number, counted.cursor)
    listing = await read_page(table, filters, cursor, _READ_AT_ONCE)
    return RunCount(len(listing.records), listing.cursor)


def tidy_status(given: str) -> str:
    """A status as someone typed it, in the spelling that is stored. It is not checked."""
    text = given if isinstance(given, str) else str(given)
    return text.strip().lower().replace("canceled", "cancelled")


def _read_time(given: str, name: str) -> float:
    # A "+" that was not escaped in a query arrives as a space.
    text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", given.strip().upper())
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if time is None or time.tzinfo is None:
        raise BadInput(
            f"{name}={given!r:.80}: it must be a time with its zone, such as 2026-03-02T09:00Z."
        )
    return max(time.timestamp(), 0.0)


def _check_status(given: str) -> Status:
    statuses: tuple[Status, ...] = get_args(Status)
    for status in statuses:
        if status == tidy_status(given):
            return status
    raise BadInput(f"There is no status {given!r}. The statuses are: {', '.join(statuses)}.")
