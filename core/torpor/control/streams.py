"""Reading a run's stream. `torpor.engine.streaming` writes it.

A reader loads the run, and then its stream. A run's items are all written before it ends, so a
reader that finds it ended, and has had every item, is done. No store announces a new page, so a
reader that waits looks again and again.
"""

import asyncio
import bisect
import contextlib
import math
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from torpor.control.table import StoredRun, Table, retry_on_conflict
from torpor.model import journal as j
from torpor.model.errors import BadInput
from torpor.model.journal_text import read_pages, size_of
from torpor.model.state import read_state
from torpor.model.store import FINAL, Record
from torpor.model.streams import BATCH_ITEMS, BATCH_SIZE, StreamState, first_offset, stream_id

if TYPE_CHECKING:
    from torpor.model.views import StreamItem, StreamPage

LONGEST_WAIT = 20
"""In seconds. It is less than proxies and Torpor's HTTP client wait for a reply."""

_PAUSES_IF_NEAR = (0.01, 0.05)
_PAUSES_IF_BILLED = (0.1, 0.5)
"""The shortest and longest pause between two looks: in SQL, and where each read is paid for."""
_PAGES_AT_ONCE = 1000


async def read_stream(table: Table, id: str, after: int | None, wait: float) -> "StreamPage":
    """The first items after that offset. With none yet, it waits up to so many seconds."""
    if after is not None and (type(after) is not int or after < 0):
        raise BadInput(f"after={after!r:.80}: it must be the offset of an item, a whole number.")
    if not 0 <= wait <= LONGEST_WAIT:
        raise BadInput(f"wait={wait}: it must be from 0 to {LONGEST_WAIT} seconds.")
    shortest, longest = _PAUSES_IF_NEAR if table.watchable else _PAUSES_IF_BILLED
    clock = asyncio.get_running_loop().time
    began = clock()
    while True:
        page = await retry_on_conflict(_read, table, id, after)
        waited = clock() - began
        if page.items or page.ended or waited >= wait:
            return page
        await asyncio.sleep(min(max(shortest, waited / 10), longest, wait - waited))


async def find_stream(table: Table, run: StoredRun) -> Record | None:
    """The record of the run's stream, if it has one."""
    return await table.load(stream_id(run.record)) if run.state.has_stream else None


async def _read(table: Table, id: str, after: int | None) -> "StreamPage":
    from torpor.model.views import StreamPage

    run = await table.run(id)
    record = await find_stream(table, run)
    state = read_state(record, StreamState) if record else StreamState()
    base = first_offset(run.record)
    if after and not base <= after < base + state.length:
        raise BadInput(
            f'The offset {after} is stale: no item in the stream of run "{id}" has it. It is '
            "mistyped, or is from another run, such as an earlier one with this id. Read the "
            "stream from its start."
        )
    start = after - base + 1 if after else 0
    items: list[StreamItem] = []
    if record is not None and start < state.length:
        items = await _items_from(table, record, state, start, base)
    is_last = start + len(items) == state.length
    return StreamPage(items, ended=is_last and run.record.status in FINAL)


async def _items_from(
    table: Table, record: Record, state: StreamState, start: int, base: int
) -> "list[StreamItem]":
    """Item number `start`, and as many after it as one reply takes."""
    from torpor.model.views import StreamItem

    items: list[StreamItem] = []
    size = 0
    page = await _page_of(table, record, state, start)
    entries = _entries(table, record, page, min(page + _PAGES_AT_ONCE, record.pages))
    async with contextlib.aclosing(entries):
        async for entry in entries:
            for index in range(max(start - entry.first, 0), len(entry.values)):
                value = entry.values[index]
                offset = base + entry.first + index
                items.append(StreamItem(value, offset, entry.step, entry.attempt, entry.call))
                size += size_of(value) + len(entry.step or "")
                if size >= BATCH_SIZE or len(items) == BATCH_ITEMS:
                    return items
    return items


async def _page_of(table: Table, record: Record, state: StreamState, number: int) -> int:
    """The page that holds an item. For a reader that keeps up, the state says which."""
    first_recent = record.pages - len(state.recent_pages)
    if number >= state.recent_pages[0]:
        return first_recent + bisect.bisect_right(state.recent_pages, number) - 1
    low = 0
    high = min(first_recent - 1, number)  # No page is empty.
    while low < high:
        middle = math.ceil((low + high) / 2)
        entry = (await table.entries(record, middle, middle + 1))[0]
        assert isinstance(entry, j.Emitted)
        if entry.first <= number:
            low = middle
        else:
            high = middle - 1
    return low


async def _entries(
    table: Table, record: Record, start: int, stop: int
) -> AsyncGenerator[j.Emitted, None]:
    async with contextlib.aclosing(table.page_batches(record, start, stop)) as batches:
        async for pages in batches:
            for page in pages:
                for entry in read_pages([page]):
                    assert isinstance(entry, j.Emitted)
                    yield entry
