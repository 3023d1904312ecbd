"""What the DynamoDB store leaves behind after a delete, a restart or a crash, and its removal."""

import asyncio
import threading

import pytest

from tests.adapters.aws.support import hooked
from tests.adapters.aws.test_store import (
    DAY,
    HOUR,
    LARGE,
    append,
    assert_only_a_second_look_is_left,
    commit,
    grow,
)
from torpor import StoreUnavailable
from torpor.model import due_shards
from torpor.model.store import Query
from torpor.testing.contract import new_record, successor
from torpor_aws import garbage, large_items, layout
from torpor_aws.store import DynamoStore


@pytest.mark.usefixtures("short_tail")
async def test_deleted_record_leaves_no_item(store, sweep_after):
    record = await grow(store, LARGE, "b", LARGE, labels=("a", "b"))
    await store.append(record, "k", LARGE, due_at=1, below=None)
    assert await store.delete(record)
    assert_only_a_second_look_is_left(store, record)
    await sweep_after(HOUR)
    assert store.items() == []


async def test_record_that_has_expired_is_deleted_with_no_second_look(store, clock):
    record = await grow(store, "a", status="completed", expires_at=clock.now)
    assert await store.delete(record)
    assert store.items() == []


@pytest.mark.parametrize("most_pages", [1, 9], ids=["with a segment", "with none"])
async def test_writer_that_ends_a_deleted_run_leaves_nothing_of_it(
    most_pages, store, emulator, clock, monkeypatch
):
    monkeypatch.setattr("torpor.model.segments.MAX_PAGES", most_pages)
    late = DynamoStore(emulator.services, store.table, clock)
    record = await grow(late, "a", id="customer-42")
    assert await store.delete(record)
    ended = successor(record, "b", status="completed", expires_at=clock.now + DAY)
    assert not await commit(late, record, ended, "b")
    assert_only_a_second_look_is_left(store, record)


@pytest.mark.usefixtures("short_tail")
async def test_sweep_removes_what_a_writer_added_to_a_deleted_run_before_it_died(
    store, emulator, clock, sweep_after
):
    late = DynamoStore(emulator.services, store.table, clock)
    record = await grow(late, "a")
    assert await store.delete(record)
    ended = successor(record, "b", status="completed", expires_at=clock.now + DAY)

    def die(**_):
        raise Died

    with hooked(store.client, "before-send.dynamodb.UpdateItem", die), pytest.raises(Died):
        await commit(late, record, ended, "b")
    assert any("head" in item for item in store.items())
    await sweep_after(HOUR)
    assert store.items() == []


@pytest.mark.usefixtures("short_tail")
async def test_second_look_spares_a_record_that_a_repeated_create_brought_back(store, sweep_after):
    record = await grow(store, "a", labels=("a",))
    assert await store.delete(record)
    assert await store.create(record, "a")
    after = successor(record, "b")
    assert await commit(store, record, after, "b")
    await append(store, after, "unread")
    await sweep_after(HOUR)
    assert await store.read_journal(after, 0, 2) == ["a", "b"]
    assert await store.read_inbox(after._replace(inbox=1), 0, 1) == ["unread"]
    assert (await store.count(Query(label="a"), None)).number == 1
    assert {"S": "again"} not in [item["sk"] for item in store.items()]


async def test_sweep_removes_the_read_messages_that_a_restart_left(store, sweep_after):
    record = await grow(store, "a")
    await append(store, record, "read")
    restarted = successor(record, incarnation="new", pages=1, inbox_read=1)

    def die(**_):
        raise Died

    with hooked(store.client, "after-call.dynamodb.UpdateItem", die), pytest.raises(Died):
        await commit(store, record, restarted, "b")
    await sweep_after(HOUR)
    assert sorted(item["sk"]["S"] for item in store.items()) == ["k#k", "record"]


@pytest.mark.usefixtures("short_tail")
async def test_restart_and_refused_writes_leave_no_item(store, emulator):
    old = await grow(store, "a", LARGE, "c")
    record = successor(old, incarnation="new", pages=1)
    stale = DynamoStore(emulator.services, store.table)
    await stale.load(old.id)
    assert await store.commit(old, record, "x", check_inbox=False)
    assert not await stale.commit(old, successor(old, LARGE), LARGE, check_inbox=False)
    assert not await store.create(new_record(id=old.id, pages=1, labels=("a",)), LARGE)
    assert [item["sk"]["S"] for item in store.items()] == ["record"]


class Died(BaseException):
    pass


@pytest.mark.parametrize("write", ["create", "commit", "append", "restart", "delete"])
@pytest.mark.usefixtures("short_tail")
async def test_sweep_removes_what_a_crash_at_any_request_leaves(
    write, store, sweep_after, monkeypatch
):
    monkeypatch.setattr(due_shards, "DEFAULT", 1)
    monkeypatch.setattr(layout, "LIST_SHARDS", 1)
    monkeypatch.setattr(large_items, "INLINE", 10)
    large, survived, allowed = "large " * 5, False, 0

    def die(**_):
        nonlocal left
        if (left := left - 1) < 0:
            raise Died

    while not survived:
        record, left = await grow(store, large, "b", labels=("a",)), allowed
        other = new_record(pages=1, labels=("a",))
        restarted = successor(record, incarnation="new", pages=1)
        writes = {
            "create": (store.create, other, large),
            "commit": (commit, store, record, successor(record, large), large),
            "append": (append, store, record, large),
            "restart": (commit, store, record, restarted, large),
            "delete": (store.delete, record),
        }
        with hooked(store.client, "before-send", die):
            try:
                await writes[write][0](*writes[write][1:])
                survived = True
            except Died:
                allowed += 1
        await sweep_after(DAY)
        for id in record.id, other.id:
            if found := await store.load(id):
                journal = await store.read_journal(found, 0, found.pages)
                assert journal == [large, "b", large][: found.pages]
                assert await store.read_inbox(found, 0, found.inbox) == [large] * found.inbox
                assert found in (await store.list(Query(label="a"), None, 9)).records
                assert await store.delete(found)
        await sweep_after(HOUR)
        assert store.items() == []
    assert allowed >= 3


async def test_writer_that_pauses_until_its_parts_are_swept_publishes_nothing(store, sweep_after):
    record, paused, go_on = await grow(store, "a"), threading.Event(), threading.Event()
    after = successor(record, LARGE)

    def pause(**_):
        paused.set()
        go_on.wait(60)

    with hooked(store.client, "before-send.dynamodb.TransactWriteItems", pause):
        writing = asyncio.create_task(commit(store, record, after, LARGE))
        await asyncio.to_thread(paused.wait, 60)
        await sweep_after(DAY)
        go_on.set()
        with pytest.raises(StoreUnavailable):
            await writing
    assert await store.load(record.id) == record
    assert await commit(store, record, after, LARGE)
    await sweep_after(DAY)
    assert await store.read_journal(after, 0, 2) == ["a", LARGE]


@pytest.mark.usefixtures("short_tail")
async def test_journal_too_long_to_delete_at_once_is_finished_by_sweeps(
    store, sweep_after, monkeypatch
):
    record = await grow(store, *"abcdefgh")
    monkeypatch.setattr(garbage, "_AT_ONCE", 3)
    monkeypatch.setattr(garbage.Garbage.release, "__defaults__", (0,))
    assert await store.delete(record)
    assert store.items()
    await sweep_after(60)
    assert store.items() == []


async def test_ttl_is_set_only_while_a_run_has_an_end_of_retention(store, clock, sweep_after):
    def with_ttl():
        return [(item["sk"]["S"], int(item["ttl"]["N"])) for item in store.items() if "ttl" in item]

    record = await grow(store, "a", "b", due_at=clock.now)
    assert with_ttl() == []
    failed = successor(record, status="failed", expires_at=clock.now + 5)
    await commit(store, record, failed, None)
    assert with_ttl() == [("record", clock.now + 5 + 30 * DAY)]
    retried = successor(failed, status="pending", expires_at=None)
    await commit(store, failed, retried, None)
    await sweep_after(90 * DAY)
    assert with_ttl() == []
    assert await store.read_journal(retried, 0, 2) == ["a", "b"]


@pytest.mark.usefixtures("short_tail")
async def test_journal_of_a_run_that_ttl_removed_is_swept(store, clock, sweep_after):
    record = await grow(store, "a", LARGE, "c", labels=("a",))
    await commit(store, record, successor(record, status="completed", expires_at=clock.now), None)
    store.client.delete_item(
        TableName=store.table, Key={"pk": {"S": record.id}, "sk": {"S": "record"}}
    )
    await sweep_after(31 * DAY)
    assert store.items() == []
