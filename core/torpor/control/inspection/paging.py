"""Reading a listing, a history or a journal in parts that each fit in one reply.

A part is bounded by bytes as well as by count, and so is the memory that it takes to make one:
only one batch of a journal's pages is held at a time. Even one page may be too large for a reply.
A history then stops between two of the page's events, and a journal between two characters.
"""

import contextlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from torpor.control.inspection import finding, history
from torpor.control.table import Table
from torpor.model.errors import BadInput
from torpor.model.journal_text import MALFORMED, damaged, read_page
from torpor.model.store import Record
from torpor.model.views import Event, HistoryPage, JournalPart, RunPage, to_json

MAX_REPLY = 2 * 1024 * 1024
"""In bytes of JSON. Lambda refuses a reply of 6 MB, and its own escaping can double a body."""

_MAX_JOURNAL_PAGES = 200
_CURSOR = re.compile(r"([ab])([0-9]{1,14})(?:\.([0-9]{1,14}))?")


class _Place(NamedTuple):
    """A place in a history: just before one event of one journal page. Both count from 0."""

    page: int
    event: int = 0

    def cursor(self, direction: str) -> str:
        """With "a", a cursor for the events after this place. With "b", for those before it."""
        return f"{direction}{self.page}.{self.event}" if self.event else f"{direction}{self.page}"


class _Span(NamedTuple):
    """All the events between two places."""

    start: _Place
    stop: _Place
    events: list[Event]


async def read_runs(
    table: Table, filters: finding.Filters, cursor: str | None, limit: int
) -> RunPage:
    """At most `limit` runs, from the store's `cursor` on."""
    while True:
        listing = await finding.read_page(table, filters, cursor, limit)
        now = table.now()
        runs = [history.describe_listed(record, now) for record in listing.records]
        fitting = _count_fitting(runs)
        if fitting == len(runs) or limit == 1:
            return RunPage(runs, listing.cursor)
        # Only the store can make the cursor of a shorter page.
        limit = min(fitting, limit - 1)


async def read_history(table: Table, record: Record, cursor: str | None, limit: int) -> HistoryPage:
    """The events of at most `limit` journal pages.

    Raises:
        BadInput: `cursor` is not None, "last", or a cursor that this function gave.
    """
    end = _Place(record.pages)
    if cursor is None:
        cursor = _Place(0).cursor("a")
    elif cursor == "last":
        cursor = end.cursor("b")
    parts = _CURSOR.fullmatch(cursor)
    if parts is None:
        raise BadInput(f"{cursor[:40]!r} is not a cursor into a run's history.")
    direction, page, event = parts.groups(default="0")
    place = min(_Place(int(page), int(event)), end)
    read = _read_after if direction == "a" else _read_before
    span = await read(table, record, place, limit)
    return HistoryPage(
        events=span.events,
        earlier=span.start.cursor("b") if span.start > _Place(0) else None,
        later=span.stop.cursor("a") if span.stop < end else None,
        end=span.stop.cursor("a"),
        journal=record.incarnation,
    )


async def read_journal(
    table: Table, record: Record, start: int, stop: int, offset: int
) -> JournalPart:
    """The first of the pages from `start` to `stop`, less `offset` characters at the front."""
    _check_start(start, offset)
    stop = min(stop, record.pages, start + _MAX_JOURNAL_PAGES)
    return _part(await _first_batch(table, record, start, stop), offset)


async def read_inbox(
    table: Table, record: Record, start: int, stop: int, offset: int
) -> JournalPart:
    """As `read_journal`, for the messages that the store still keeps."""
    _check_start(start, offset)
    stop = min(stop, record.inbox, start + _MAX_JOURNAL_PAGES)
    if not record.inbox_read <= start < stop:
        return JournalPart([])
    return _part(await table.first_messages(record, start, stop), offset)


def _check_start(start: int, offset: int) -> None:
    if start < 0 or offset < 0:
        raise BadInput(f"start and offset cannot be negative, and are {start} and {offset}.")


def _part(pages: list[str], offset: int) -> JournalPart:
    if not pages:
        return JournalPart([])
    first = pages[0][offset:]
    fragment = first[:MAX_REPLY]
    while len(to_json(fragment)) > MAX_REPLY:
        fragment = fragment[: len(fragment) * 3 // 4]
    if len(fragment) < len(first):
        return JournalPart([], fragment)
    pages = [first, *pages[1:]]
    return JournalPart(pages[: _count_fitting(pages)])


async def _read_after(table: Table, record: Record, start: _Place, limit: int) -> _Span:
    pages = await _first_batch(table, record, start.page, min(start.page + limit, record.pages))
    found = [(place, event) for place, event in _events(pages, start.page) if place >= start]
    events = [event for _, event in found]
    fitting = _count_fitting(events)
    stop = found[fitting][0] if fitting < len(found) else _Place(start.page + len(pages))
    return _Span(start, stop, events[:fitting])


async def _read_before(table: Table, record: Record, stop: _Place, limit: int) -> _Span:
    stop_page = stop.page + 1 if stop.event else stop.page
    count = min(limit, stop_page)
    pages = await _first_batch(table, record, stop_page - count, stop_page)
    # A store reads forwards. So begin later and later, until one batch reaches the last page.
    while len(pages) < count:
        count = min(len(pages), count // 2)
        pages = await _first_batch(table, record, stop_page - count, stop_page)
    start = _Place(stop_page - count)
    found = [(place, event) for place, event in _events(pages, start.page) if place < stop]
    events = [event for _, event in found]
    left_out = len(events) - _count_fitting(reversed(events))
    if left_out:
        start = found[left_out][0]
    return _Span(start, stop, events[left_out:])


async def _first_batch(table: Table, record: Record, start: int, stop: int) -> list[str]:
    """As many pages from `start` on as the store gives in one read."""
    async with contextlib.aclosing(table.page_batches(record, start, stop)) as batches:
        return await anext(batches, [])


def _events(pages: list[str], first_page: int) -> Iterable[tuple[_Place, Event]]:
    for page, text in enumerate(pages, first_page):
        try:
            events = [*history.events(*read_page(text))]
        except MALFORMED as error:  # `read_page` checks a page's shape, but not each field.
            raise damaged() from error
        for index, event in enumerate(events):
            yield _Place(page, index), event


def _count_fitting(items: Iterable[object]) -> int:
    """How many of the first items fit in a reply. The first always does, so a reader moves on."""
    count = 0
    size = 0
    for item in items:
        size += len(to_json(item))
        if count and size > MAX_REPLY:
            break
        count += 1
    return count
