"""Finding the starts and messages that a client with a fast clock has dated in the future.

A client makes a run due at its own time. A timer's ring is believed whatever that time is, but a
`Dispatcher` has only the index of due times, in which such a run looks asleep. So it also looks
for them here, and dates each one anew by its own clock. After that one write the run is like any
other: it takes its turn in a backlog, and is not found here again.
"""

import asyncio
import contextlib
from typing import Protocol, cast

from torpor.control.table import Commit, StoredRun, Table, WriteConflict
from torpor.model import formats
from torpor.model.store import Query, Record
from torpor.model.times import CLOCK_TOLERANCE, later

_FIRST_PAGE = 4
_PAGE = 500


class TracksMessages(Protocol):
    """A store that can be used with no timer. On the others, each message is followed by a ring."""

    async def messaged(self, app: str, after: float, limit: int) -> list[Record]:
        """The app's runs that have had an `append` since their last commit, and are due later.

        Up to `limit`, that are due after `after` and are not running. It reads no others.
        """


async def correct_early_dates(table: Table, app: str) -> bool:
    """Make due what a fast clock has put off, and say whether there was any."""
    after = table.now() + CLOCK_TOLERANCE
    runs = [run for run in await _started_after(table, app, after) if run.state.at > after]
    if hasattr(table.store, "messaged"):
        store = cast(TracksMessages, table.store)
        records = await table.retry_unavailable(store.messaged, app, after, _PAGE)
        runs += map(StoredRun.of, filter(formats.is_readable, records))
    # A run's holder reads the inbox for itself.
    runs = [run for run in runs if run.state.holder is None]
    for start in range(0, len(runs), _PAGE):
        await asyncio.gather(*(_redate(table, run) for run in runs[start : start + _PAGE]))
    return bool(runs)


async def _started_after(table: Table, app: str, after: float) -> list[StoredRun]:
    """Oldest first. They head the listing, so as a rule its first page shows that there is none."""
    query = Query("run", app, "pending")
    found: list[Record] = []
    cursor = None
    while True:
        limit = _PAGE if found else _FIRST_PAGE
        listing = await table.retry_unavailable(table.store.list, query, cursor, limit)
        early = [record for record in listing.records if record.created_at > after]
        found += early
        cursor = listing.cursor
        if cursor is None or len(early) < len(listing.records):
            return [StoredRun.of(each) for each in reversed(found) if formats.is_readable(each)]


async def _redate(table: Table, run: StoredRun) -> None:
    record, state = run
    now = table.now()
    if state.at > now + CLOCK_TOLERANCE:
        if run.begins_at is not None:
            state = state._replace(wake_at=later(now, run.begins_at - state.at))
        state = state._replace(at=now)
    with contextlib.suppress(WriteConflict):  # Someone else has seen to it.
        await table.commit(record, Commit(state, now))
