"""Checks of records and their journals."""

import asyncio

from torpor.model.store import MAX_STATE, Query, Store
from torpor.testing.contract.kit import (
    ASCII,
    MIB,
    NOW,
    RACERS,
    YEAR_9999,
    append,
    check,
    commit,
    create,
    holds,
    listed,
    long_text,
    new_record,
    read_all,
    same,
    soon,
    successor,
    token,
)


@check
async def a_created_record_comes_back_whole(store: Store) -> None:
    same(await store.load(token()), None)
    await holds(store, await create(store), [])
    full = await create(store, ASCII, state=ASCII, due_at=NOW, expires_at=NOW + 1)
    await holds(store, full, [ASCII])


@check
async def a_taken_id_is_refused_and_keeps_its_record(store: Store) -> None:
    first = await create(store, "first")
    same(await store.create(new_record(id=first.id, pages=1), "second"), False)
    same(await store.create(new_record(id=first.id, kind="schedule"), None), False)
    await holds(store, first, ["first"])


@check
async def one_of_many_racing_creates_wins(store: Store) -> None:
    id = token()
    rivals = [new_record(id=id, pages=1) for _ in range(RACERS)]
    won = await asyncio.gather(*(store.create(rival, rival.writer) for rival in rivals))
    same(sum(won), 1)
    winner = rivals[won.index(True)]
    await holds(store, winner, [winner.writer])


@check
async def a_commit_replaces_the_record_and_adds_its_page(store: Store) -> None:
    record = await create(store, "a")
    record = await commit(store, record, "b", status="waiting", due_at=NOW, expires_at=NOW + 9)
    await holds(store, record, ["a", "b"])
    record = await commit(store, record, state=long_text(MAX_STATE), due_at=None, expires_at=None)
    await holds(store, record, ["a", "b"])
    record = await commit(store, record, "", state="")
    await holds(store, record, ["a", "b", ""])
    same(await store.read_journal(record, 1, 2), ["b"])
    same(await store.read_journal(record, 3, 3), [])


@check
async def a_stale_commit_changes_nothing(store: Store) -> None:
    old = await create(store, "a")
    record = await commit(store, old, "b")
    for before in (old, record._replace(incarnation=token()), successor(record)):
        for after in (successor(before, "x"), successor(before, incarnation=token(), pages=1)):
            same(await store.commit(before, after, "x", check_inbox=False), False)
    await holds(store, record, ["a", "b"])
    await holds(store, await commit(store, record, "c"), ["a", "b", "c"])


@check
async def a_commit_does_not_make_a_record(store: Store) -> None:
    ghost = new_record()
    same(await store.commit(ghost, successor(ghost, "x"), "x", check_inbox=False), False)
    same(await store.load(ghost.id), None)


@check
async def one_of_many_racing_commits_wins_with_its_own_page(store: Store) -> None:
    record = await create(store)
    journal = []
    for size in (20, 20, 450_000):
        rivals = [(successor(record, "page"), long_text(size)) for _ in range(RACERS)]
        won = await asyncio.gather(*(store.commit(record, *r, check_inbox=False) for r in rivals))
        same(sum(won), 1)
        record, page = rivals[won.index(True)]
        journal.append(page)
        await holds(store, record, journal)


@check
async def a_write_that_is_sent_again_damages_nothing(store: Store) -> None:
    for size in (20, 450_000):
        a = long_text(size)
        b = long_text(size)
        c = long_text(size)
        first = await create(store, a)
        await store.create(first, a)
        second = await commit(store, first, b)
        await store.commit(first, second, b, check_inbox=False)
        await holds(store, second, [a, b])
        third = await commit(store, second, c, incarnation=token(), pages=1)
        fourth = await commit(store, third, "d")
        await store.create(first, a)
        await store.commit(first, second, b, check_inbox=False)
        await store.commit(second, third, c, check_inbox=False)
        await holds(store, fourth, [c, "d"])


@check
async def a_restart_starts_the_journal_again_and_keeps_the_inbox(store: Store) -> None:
    old = await commit(store, await create(store, "a"), "b")
    await append(store, old, "k", "kept")
    record = await commit(store, old, "x", incarnation=token(), pages=1, inbox=1)
    record = await commit(store, record, "y")
    await holds(store, record, ["x", "y"])
    stale = await store.read_journal(old, 0, 2)
    same(stale, ["a", "b"][: len(stale)])
    same(await store.read_inbox(record, 0, 1), ["kept"])
    same(await append(store, record, "k"), "duplicate")
    record = await commit(store, record, incarnation=token(), pages=0)
    await holds(store, await commit(store, record, "z"), ["z"])
    same(await append(store, old, "sent-with-the-old-record"), "appended")


@check
async def a_long_journal_is_read_whole_and_in_order(store: Store) -> None:
    record = await create(store)
    journal = [long_text(6000) for _ in range(210)]
    for page in journal:
        record = await commit(store, record, page)
    await holds(store, record, journal)
    same(await store.read_journal(record, 9, 201), journal[9:201])


@check
async def a_page_may_be_of_any_size(store: Store) -> None:
    journal = [long_text(MIB + 1), long_text(5 * MIB), "small"]
    record = await create(store, journal[0])
    record = await commit(store, await commit(store, record, journal[1]), journal[2])
    await holds(store, record, journal)
    same(await store.read_journal(record, 2, 3), ["small"])


@check
async def a_read_of_a_large_journal_is_bounded(store: Store) -> None:
    record = await create(store)
    journal = [long_text(MIB + number) for number in range(11)]
    for page in journal:
        record = await commit(store, record, page)
    await holds(store, record, journal)
    same(await read_all(store.read_journal, record, 3, 9), journal[3:9])


@check
async def odd_ids_and_names_stay_apart(store: Store) -> None:
    tag = token()
    odd = ["a", "A", "a ", "\xe9", "e\u0301", "a b", "'\"\\;--", "a/b", "a%2Fb", "%", "_", "a#1"]
    ids = [tag + text for text in odd] + [f"__{tag}__", f"/{tag}/../", f"{tag}\n\uffff"]
    ids += [tag + "\U0001f4a4" * 496, tag + "\U0001f4a4" * 495 + "!"]
    app = f"{tag} \xe9/'#%"
    workflow = 'Fl\xf6w "/#%_'
    records = [
        await create(store, f"page {n}", id=id, app=app, workflow=workflow, created_at=NOW - n)
        for n, id in enumerate(ids)
    ]
    for n, record in enumerate(records):
        same(await append(store, record, "k", f"message {n}"), "appended")
        records[n] = await commit(store, record, "next", inbox=1, due_at=NOW + n)
    for n, record in enumerate(records):
        await holds(store, record, [f"page {n}", "next"])
        same(await store.read_inbox(record, 0, 1), [f"message {n}"])
    await soon(lambda: store.due(app, YEAR_9999, 99), [(r.id, r.due_at) for r in records])
    await soon(lambda: listed(store, Query(app=app, workflow=workflow), 2), records)
    same(await listed(store, Query(app=app, workflow=workflow.lower())), [])


@check
async def times_come_back_exactly(store: Store) -> None:
    app = token()
    times = [0.0, 0.1 + 0.2, 999.5, 1798761600.0000002, 1798761600.0000005, NOW, YEAR_9999]
    records = [
        await create(store, app=app, created_at=at, due_at=at, expires_at=NOW + at / 7)
        for at in times
    ]
    for record in records:
        same(repr(await store.load(record.id)), repr(record))
    due = [(record.id, record.due_at) for record in records]
    await soon(lambda: store.due(app, YEAR_9999, 9), due)
    same(await store.due(app, times[3], 9), due[:4])
    await soon(lambda: listed(store, Query(app=app), 1), records[::-1])


@check
async def a_stale_delete_removes_nothing(store: Store) -> None:
    old = await create(store, "a")
    record = await commit(store, old, "b")
    for stale in (old, record._replace(incarnation=token()), new_record()):
        same(await store.delete(stale), False)
    await holds(store, record, ["a", "b"])


@check
async def an_id_used_again_inherits_nothing(store: Store) -> None:
    first = await create(store, "old 0")
    await append(store, first, "k", "old")
    old = await commit(store, first, "old 1", inbox=1)
    same(await store.delete(old), True)
    same([await store.load(old.id), await append(store, old, "j")], [None, "missing"])
    record = await commit(store, await create(store, "new 0", id=old.id), "new 1")
    same(await append(store, old, "j"), "missing")
    same(await store.commit(old, successor(old, "x"), "x", check_inbox=False), False)
    same(await store.delete(old), False)
    await holds(store, record, ["new 0", "new 1"])
    same(await append(store, record, "k", "new"), "appended")
    same(await store.read_inbox(record._replace(inbox=1), 0, 1), ["new"])
    same([await store.read_journal(old, 0, 2), await store.read_inbox(old, 0, 1)], [[], []])
