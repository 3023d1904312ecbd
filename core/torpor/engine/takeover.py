"""Finding the runs that a dead worker may have held, with no scan of those that have finished.

Most are running. But a run is also held while it is suspended with a step at work, and while
others are told that it has stalled or ended. The first three are listed by status. A run that has
ended takes no messages, so it is due exactly when its lease ends, and is found by that.
"""

from torpor.control.table import StoredRun, Table
from torpor.model import formats
from torpor.model.store import Query, Status

_LIVE_AND_HELD: tuple[Status, ...] = ("running", "suspended", "stalled")
_USUAL_LEASE = 30
_MOST_DUE = 50_000
"""Behind a longer backlog than this, a run would wait out its lease in any case."""


async def possibly_leased(table: Table, app: str, lease: float) -> list[str]:
    """The ids of the app's leased runs, and of a few others. `lease` is this engine's length."""
    ids = [
        record.id
        for status in _LIVE_AND_HELD
        async for record in table.records(Query("run", app, status))
        if formats.is_readable(record) and StoredRun.of(record).state.holder is not None
    ]
    now = table.now()
    # Unlike `due`, `backlog` does not use up the store's notice of new work.
    until = now + max(lease, _USUAL_LEASE)
    due_soon = await table.retry_unavailable(table.store.backlog, app, until, _MOST_DUE)
    return [*dict.fromkeys(ids + [due.id for due in due_soon if due.at > now])]
