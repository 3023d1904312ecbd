"""Checks of the inbox."""

import asyncio

from torpor.model.store import FINAL, Appended, Record, Store
from torpor.testing.contract.kit import (
    ASCII,
    MIB,
    NOW,
    RACERS,
    append,
    check,
    commit,
    create,
    holds,
    long_text,
    new_record,
    read_all,
    same,
    soon,
    successor,
    token,
)


@check
async def a_large_message_is_kept_whole(store: Store) -> None:
    record = await create(store)
    messages = ["before", long_text(3 * MIB), ASCII]
    for number, message in enumerate(messages):
        same(await append(store, record, f"k{number}", message), "appended")
    same(await append(store, record, "k1", long_text(450_000)), "duplicate")
    same(await store.read_inbox(record._replace(inbox=3), 0, 3), messages)


@check
async def a_read_of_a_large_inbox_is_bounded(store: Store) -> None:
    record = await create(store)
    messages = [long_text(2 * MIB + number) for number in range(6)]
    for number, message in enumerate(messages):
        await append(store, record, f"k{number}", message)
    same(await read_all(store.read_inbox, record._replace(inbox=6), 0, 6), messages)


@check
async def a_key_is_kept_until_it_expires(store: Store) -> None:
    record = await create(store)

    async def send(key: str, at: float, expires_at: float | None) -> Appended:
        return await store.append(
            record, key, key, due_at=at, below=None, key_expires_at=expires_at
        )

    keys = {"lasting": None, "brief": NOW + 10, "longer": NOW + 100}
    for key, expires_at in keys.items():
        same(await send(key, NOW, expires_at), "appended")
    same(await send("brief", NOW + 9, NOW + 19), "duplicate")
    same(await send("later", NOW + 50, NOW + 60), "appended")
    for key in ("lasting", "longer", "later"):
        same(await send(key, NOW + 51, NOW + 61), "duplicate")
    same(await store.read_inbox(record._replace(inbox=4), 0, 4), [*keys, "later"])


@check
async def an_append_counts_the_message_and_only_lowers_the_due_time(store: Store) -> None:
    record = await create(store)
    for count, (at, due) in enumerate([(5, 5), (9, 5), (2, 2)], 1):
        key = f"{count}.a-".ljust(64, "z")
        same(await store.append(record, key, str(at), due_at=NOW + at, below=None), "appended")
        same(await store.load(record.id), record._replace(inbox=count, due_at=NOW + due))
    record = record._replace(inbox=3)
    same(await store.read_inbox(record, 0, 3), ["5", "9", "2"])
    same(await store.read_inbox(record, 1, 2), ["9"])
    same(await store.read_inbox(record, 3, 3), [])
    await soon(lambda: store.due(record.app, NOW + 2, 9), [(record.id, NOW + 2)])


@check
async def a_refused_append_gives_the_first_reason_and_writes_nothing(store: Store) -> None:
    async def append(to: Record, key: str, below: int) -> Appended:
        return await store.append(to, key, key, due_at=NOW, below=below)

    same(await append(new_record(), "a", 0), "missing")
    for status in sorted(FINAL):
        first = await create(store)
        same(await append(first, "a", 1), "appended")
        same(await append(first, "b", 1), "full")
        same(await append(first, "a", 1), "duplicate")
        same(await append(first, "b", 2), "appended")
        record = await commit(store, first, status=status, inbox=2)
        same(await append(first._replace(origin=token()), "a", 1), "missing")
        same(await append(first, "a", 1), "duplicate")
        same([await append(first, "c", 1), await append(first, "c", 9)], ["finished"] * 2)
        same(await store.load(record.id), record)
        same(await store.read_inbox(record, 0, 2), ["a", "b"])


@check
async def racing_appends_are_each_kept_once(store: Store) -> None:
    record = await create(store)
    keys = [f"k{number}" for number in range(RACERS)]
    results = await asyncio.gather(*(append(store, record, key, key) for key in keys * 2))
    same(sorted(results), ["appended"] * RACERS + ["duplicate"] * RACERS)
    record = record._replace(inbox=RACERS, due_at=NOW)
    same(await store.load(record.id), record)
    same(sorted(await store.read_inbox(record, 0, RACERS)), keys)


@check
async def racing_appends_do_not_overfill_the_inbox(store: Store) -> None:
    record = await create(store)
    appends = (store.append(record, f"k{n}", "m", due_at=NOW, below=2) for n in range(RACERS))
    same(sorted(await asyncio.gather(*appends)), ["appended"] * 2 + ["full"] * (RACERS - 2))


@check
async def only_a_checked_commit_minds_a_new_message(store: Store) -> None:
    seen = await create(store)
    await append(store, seen, "k")
    same(await store.commit(seen, successor(seen, "x"), "x", check_inbox=True), False)
    await holds(store, seen._replace(inbox=1, due_at=NOW), [])
    record = (await commit(store, seen, "a", due_at=NOW + 30))._replace(inbox=1)
    await holds(store, record, ["a"])
    after = successor(record, "b")
    same(await store.commit(record, after, "b", check_inbox=True), True)
    await holds(store, after, ["a", "b"])


@check
async def a_message_that_races_a_checked_commit_is_never_slept_through(store: Store) -> None:
    for round in range(12):
        seen = await create(store)
        after = successor(seen, status="completed" if round % 4 < 2 else "waiting")
        calls = [store.commit(seen, after, None, check_inbox=True), append(store, seen, "k")]
        order = 1 if round % 2 else -1
        committed, appended = (await asyncio.gather(*calls[::order]))[::order]
        if committed and after.status == "completed":
            same((appended, await store.load(seen.id)), ("finished", after))
        else:
            expected = (after if committed else seen)._replace(inbox=1, due_at=NOW)
            same((appended, await store.load(seen.id)), ("appended", expected))


@check
async def keys_and_unread_messages_outlive_the_messages_that_were_read(store: Store) -> None:
    record = await create(store)
    for key in "abc":
        await append(store, record, key, key)
    record = await commit(store, record, inbox=3, inbox_read=2)
    same(await store.load(record.id), record)
    same(await append(store, record, "a"), "duplicate")
    same(await append(store, record, "d", "d"), "appended")
    same(await store.read_inbox(record._replace(inbox=4), 2, 4), ["c", "d"])
