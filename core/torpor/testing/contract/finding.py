"""Checks of finding records: the due index, the backlog, listings, counts and watching."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from torpor.model.errors import BadInput
from torpor.model.store import Query, Record, Store, Watchable
from torpor.testing.contract.kit import (
    NOW,
    YEAR_9999,
    append,
    check,
    commit,
    counted,
    create,
    listed,
    new_record,
    same,
    soon,
    successor,
    token,
)

_LONG = "\U0001f4a4" * 60


@check
async def due_gives_the_earliest_of_one_app_and_follows_each_write(store: Store) -> None:
    app = token()

    async def shows(until: float, limit: int, *records: Record) -> None:
        await soon(lambda: store.due(app, until, limit), [(r.id, r.due_at) for r in records])

    c = await create(store, app=app, due_at=NOW + 3, kind="app")
    a = await create(store, app=app, due_at=NOW + 1)
    b = await create(store, app=app, due_at=NOW + 2, kind="schedule")
    await create(store, app=app)
    await create(store, app=app + "x", due_at=NOW)
    await shows(NOW + 3, 9, a, b, c)
    await shows(NOW + 3, 2, a, b)
    await shows(NOW + 2.5, 9, a, b)
    await shows(NOW, 9)
    a = await commit(store, a, status="completed", due_at=NOW + 4)
    await commit(store, b, due_at=None)
    await shows(YEAR_9999, 9, c, a)
    await store.delete(c)
    await shows(YEAR_9999, 9, a)


@check
async def the_backlog_is_in_order_of_priority_and_then_of_time(store: Store) -> None:
    app = token()

    async def shows(until: float, limit: int, *records: Record) -> None:
        await soon(lambda: store.backlog(app, until, limit), [(r.id, r.due_at) for r in records])

    lowest = await create(store, app=app, priority=-10, due_at=NOW + 1)
    low = await create(store, app=app, priority=-1, due_at=NOW + 2)
    late = await create(store, app=app, due_at=NOW + 4, kind="schedule")
    early = await create(store, app=app, due_at=NOW + 3)
    high_late = await create(store, app=app, priority=2, due_at=NOW + 6)
    high = await create(store, app=app, priority=2, due_at=NOW + 5)
    highest = await create(store, app=app, priority=10, due_at=NOW + 7)
    idle = await create(store, app=app, priority=5)
    await create(store, app=app + "x", priority=9, due_at=NOW)
    in_order = [highest, high, high_late, early, late, low, lowest]
    for limit in (9, 6, 4, 2):
        await shows(NOW + 7, limit, *in_order[:limit])
    await shows(NOW + 5, 2, high, early)
    await shows(NOW, 9)
    earliest = [(record.id, record.due_at) for record in (lowest, low, early, late, high)]
    await soon(lambda: store.due(app, NOW + 7, 5), earliest)

    await append(store, idle, "k")
    await commit(store, highest, due_at=None)
    high = await commit(store, high, incarnation=token(), due_at=NOW + 8)
    same(await store.load(high.id), high)
    await store.delete(low)
    await shows(YEAR_9999, 9, idle._replace(due_at=NOW), high_late, high, early, late, lowest)


@check
async def a_record_may_be_of_any_kind(store: Store) -> None:
    record = await create(store, "a", kind="somethingnew", due_at=NOW)
    same(await store.load(record.id), record)
    await soon(lambda: listed(store, Query(record.kind, record.app)), [record])
    await soon(lambda: store.due(record.app, NOW, 9), [(record.id, NOW)])
    same(await listed(store, Query("run", record.app)), [])


@check
async def a_search_finds_any_part_of_an_id(store: Store) -> None:
    if not store.can_search:
        return
    app = token()
    label = token()
    endings = ["Order-1", "my-ORDER", "100%", "x_y", "xzy", "it's\\\"", "\xc9t\xe9", "[q]*!"]
    endings += [f"{_LONG}a", f"{_LONG}b"]
    records = [
        await create(store, id=f"{app}/{ending}", app=app, created_at=NOW - n, labels=(label,))
        for n, ending in enumerate(endings)
    ]
    searches = {"oRDer": [0, 1], "%": [2], "x_y": [3], "'s\\\"": [5], "\xc9T": [6], "\xe9t": []}
    searches |= {f"{_LONG}A": [8], "!": [7]}
    searches |= {"[q]*": [7], f"{app.upper()}/x": [3, 4], "": [*range(len(records))]}

    async def shows(query: Query, expected: list[Record]) -> None:
        await soon(lambda: listed(store, query, 1), expected)
        same(await counted(store, query), len(expected))

    for search, numbers in searches.items():
        expected = [records[number] for number in numbers]
        await shows(Query(app=app, search=search), expected)
        await shows(Query(label=label, search=search), expected)
    await shows(Query(app=app, status="failed", search="order"), [])


@check
async def list_and_count_apply_every_mix_of_filters(store: Store) -> None:
    app = token()
    flow = token()
    changes: list[dict[str, Any]] = [{}, {"app": token()}, {"workflow": token()}, {}, {}]
    changes += [{"kind": "schedule"}, {"kind": "app"}, {"status": "failed"}]
    records = [
        await create(store, None, **{"app": app, "workflow": flow, "created_at": NOW - n} | change)
        for n, change in enumerate(changes)
    ]
    records[3] = await commit(store, records[3], status="failed")
    ours = {record.id for record in records}
    await store.delete(records.pop(4))

    async def shows(query: Query) -> None:
        async def read() -> list[Record]:
            return [record for record in await listed(store, query) if record.id in ours]

        wanted = {name: value for name, value in query._asdict().items() if value is not None}
        expected = [r for r in records if wanted.items() <= r._asdict().items()]
        await soon(read, expected)
        if query.app or query.workflow:  # Otherwise it also counts other checks' records.
            await soon(lambda: counted(store, query), len(expected))

    for by_app in (None, app):
        for status in (None, "pending", "failed"):
            await shows(Query("run", by_app, status, None))
            await shows(Query("run", by_app, status, flow))
        await shows(Query("schedule", by_app))
        await shows(Query("app", by_app))


@check
async def paging_gives_each_record_once_when_times_tie(store: Store) -> None:
    app = token()
    records = [await create(store, app=app, created_at=NOW - n // 5) for n in range(12)]

    async def everything(limit: int) -> tuple[list[float], list[Record]]:
        found = await listed(store, Query(app=app), limit)
        return [record.created_at for record in found], sorted(found)

    expected = [record.created_at for record in records], sorted(records)
    await soon(lambda: everything(100), expected)
    for limit in (1, 4, 12):
        same(await everything(limit), expected)


@check
async def paging_goes_on_after_the_last_record_shown_is_deleted(store: Store) -> None:
    query = Query(app=token())
    records = [await create(store, app=query.app, created_at=NOW - n) for n in range(5)]
    await soon(lambda: listed(store, query), records)
    found, cursor = await store.list(query, None, 2)
    for record in found:
        await store.delete(record)
    while cursor is not None:
        more, cursor = await store.list(query, cursor, 2)
        found += more
    same(found, records)


@check
async def a_made_up_cursor_is_bad_input(store: Store) -> None:
    for cursor in ("nonsense", "0", "00ff", "e30", "W10=", "\xe9 '\0"):
        for query in (Query(app=token()), Query(label=token())):
            await _is_refused(store.list(query, cursor, 5), cursor)
            await _is_refused(store.count(query, cursor), cursor)


async def _is_refused(call: Awaitable[object], cursor: str) -> None:
    try:
        await call
    except BadInput:
        return
    raise AssertionError(f"the cursor {cursor!r} was accepted")


@check
async def a_watcher_hears_of_work_that_came_since_it_last_looked(store: Store) -> None:
    if not isinstance(store, Watchable):
        return
    record = new_record(due_at=NOW)
    parked = successor(record, status="waiting", due_at=NOW - 1)
    await store.due(record.app, NOW, 1)
    await asyncio.wait_for(store.wait_for_work(record.app, 0.01), 20)
    await store.create(record, None)
    await asyncio.wait_for(store.wait_for_work(record.app, 60), 20)
    for write in (
        store.commit(record, parked, None, check_inbox=True),
        store.append(record, "k", "m", due_at=NOW - 2, below=None),
    ):
        await store.due(record.app, NOW, 1)
        await asyncio.wait_for(asyncio.gather(store.wait_for_work(record.app, 60), write), 20)
