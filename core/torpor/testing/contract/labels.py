"""Checks of labels."""

from typing import Any

from torpor.model.store import MAX_LABEL_LENGTH, MAX_LABELS, Query, Record, Store
from torpor.testing.contract.kit import (
    NOW,
    append,
    check,
    commit,
    counted,
    create,
    holds,
    listed,
    new_record,
    same,
    soon,
    successor,
    token,
)


async def _shows(store: Store, query: Query, *records: Record) -> None:
    await soon(lambda: listed(store, query, 2), [*records])
    await soon(lambda: counted(store, query), len(records))


@check
async def a_label_lists_its_records_as_they_are_now(store: Store) -> None:
    label = token()
    other = token()
    old = await create(store, labels=(label,), created_at=NOW - 2)
    new = await create(store, labels=(other, label), created_at=NOW)
    middle = await create(store, "a", labels=(label, other), created_at=NOW - 1)
    await create(store)
    await _shows(store, Query(label=label), new, middle, old)
    await append(store, old, "k")
    old = await commit(store, old, status="completed", inbox=1)
    middle = await commit(store, middle, "b", status="waiting", incarnation=token(), pages=1)
    await holds(store, middle, ["b"])
    await _shows(store, Query(label=label), new, middle, old)
    await _shows(store, Query(label=other), new, middle)
    await _shows(store, Query(label=token()))


@check
async def a_label_combines_with_every_other_filter(store: Store) -> None:
    label = token()
    app = token()
    changes: list[dict[str, Any]] = [{}, {}, {}, {"app": token()}, {"workflow": "other"}]
    changes += [{"status": "failed"}, {"kind": "schedule"}, {"labels": ()}]
    common = {"app": app, "labels": (label,)}
    *plain, elsewhere, other, failed, schedule, _ = [
        await create(store, None, created_at=NOW - n, **common | change)
        for n, change in enumerate(changes)
    ]
    await _shows(store, Query(label=label), *plain, elsewhere, other, failed)
    await _shows(store, Query(label=label, app=elsewhere.app), elsewhere)
    await _shows(store, Query(label=label, workflow="other"), other)
    await _shows(store, Query(label=label, status="failed"), failed)
    await _shows(store, Query("run", app, "pending", "flow", label), *plain)
    await _shows(store, Query("schedule", label=label), schedule)


@check
async def paging_a_label_gives_each_record_once_when_times_tie(store: Store) -> None:
    query = Query(label=token())
    records = [await create(store, labels=(query.label,)) for _ in range(5)]

    async def everything() -> list[Record]:
        return sorted(await listed(store, query, 2))

    await soon(everything, sorted(records))


@check
async def odd_labels_stay_apart(store: Store) -> None:
    tag = token()
    odd = ["a", "A", "a ", "a#1", "a/b", "\xe9", "e\u0301", "'\"\\,{}", "%", "\n\uffff"]
    # Characters of four bytes, in an order that does not compress.
    wide = "".join(chr(0x10000 + n * 7919**2 % 0xF0000) for n in range(MAX_LABEL_LENGTH - 17))
    labels = tuple(tag + text for text in (*odd, wide + "a", wide + "b"))
    same(len(labels), MAX_LABELS)
    with_all = await create(store, labels=labels)
    await holds(store, with_all, [])
    with_one = [await create(store, labels=(label,), created_at=NOW - 1) for label in labels]
    for record in with_one:
        await _shows(store, Query(label=record.labels[0]), with_all, record)


@check
async def a_commit_may_label_a_record_that_has_no_labels(store: Store) -> None:
    label = token()
    refused = token()
    first = await create(store, "a")
    second = await commit(store, first)
    stale = successor(first, labels=(refused,))
    same(await store.commit(first, stale, None, check_inbox=False), False)
    third = await commit(store, second, labels=(label, token()))
    await store.commit(second, third, None, check_inbox=False)
    fourth = await commit(store, third, "b")
    await holds(store, fourth, ["a", "b"])
    await _shows(store, Query(label=label), fourth)
    await _shows(store, Query(label=refused))


@check
async def labels_go_with_their_record(store: Store) -> None:
    label = token()
    refused = token()
    old = await create(store, labels=(label,))
    same(await store.create(new_record(id=old.id, labels=(refused,)), None), False)
    await _shows(store, Query(label=label), old)
    await _shows(store, Query(label=refused))
    same(await store.delete(old), True)
    await holds(store, await create(store, id=old.id), [])
    await _shows(store, Query(label=label))
