"""What is particular to the Firestore store: its cost, its races and its garbage."""

import asyncio
import contextlib
import secrets
import time

import pytest

import torpor
from torpor.model.errors import NewerFormat, StoreUnavailable
from torpor.model.store import MAX_READ, Query
from torpor.testing import Simulator
from torpor.testing.contract import new_record, successor
from torpor_gcp import documents, finding, garbage
from torpor_gcp.database import Database

MIB = 1024 * 1024


@pytest.fixture
def no_tail(monkeypatch):
    """Each page has a document of its own."""
    monkeypatch.setattr("torpor_gcp.store._SHORT_PAGE", 0)


async def created(store, page=None, **fields):
    record = new_record(pages=int(page is not None), **fields)
    assert await store.create(record, page)
    return record


async def committed(store, before, page=None, **fields):
    after = successor(before, page, **fields)
    assert await store.commit(before, after, page, check_inbox=False)
    return after


def text(size):
    return secrets.token_urlsafe(size)[:size]


async def test_a_commit_after_a_commit_is_one_request_and_no_read(gcp, store):
    record = await created(store)
    gcp.firestore.calls.clear()
    await committed(store, await committed(store, record, "a"), "b")
    assert gcp.firestore.calls == {"Commit": 2}


async def test_a_message_from_elsewhere_neither_refuses_a_commit_nor_is_uncounted(store, another):
    record = await created(store)
    await (await another()).append(record, "k", "m", due_at=1.0, below=None)
    after = await committed(store, record, "page")
    assert await store.load(record.id) == after._replace(inbox=1)


async def test_a_commit_is_judged_by_firestore_and_not_by_what_is_remembered(store, another):
    record = await created(store)
    newer = await committed(await another(), record, "theirs")
    await committed(store, newer, "ours")
    other = await another()
    await committed(other, await other.load(record.id))
    stale = await store.load(record.id)
    await committed(other, stale)
    assert not await store.commit(stale, successor(stale), None, check_inbox=False)


async def test_commits_get_through_a_flood_of_messages_and_none_is_lost(store, another):
    record, sent, flooding = await created(store), [], True

    async def flood(sender):
        while flooding:
            key = secrets.token_hex(8)
            with contextlib.suppress(StoreUnavailable):
                assert await sender.append(record, key, key, due_at=1.0, below=None) == "appended"
                sent.append(key)

    senders = [asyncio.create_task(flood(await another())) for _ in range(5)]
    pages = []
    while len(pages) < 25 or len(sent) < 25:
        after = successor(record, "page")
        # Handing a write back is allowed, as the core sends it again. Refusing it is not.
        with contextlib.suppress(StoreUnavailable):
            assert await store.commit(record, after, str(len(pages)), check_inbox=False)
            record, pages = after, [*pages, str(len(pages))]
        await asyncio.sleep(0.005)
    flooding = False
    await asyncio.gather(*senders)
    stored = await store.load(record.id)
    assert sorted(await store.read_inbox(stored, 0, stored.inbox)) == sorted(sent)
    assert await store.read_journal(stored, 0, stored.pages) == pages


async def test_a_page_larger_than_a_request_and_the_largest_message_are_kept_whole(store):
    page, message = text(21 * MIB), text(7 * MIB)
    before = await created(store)
    record = await committed(store, before, page, state=text(256 * 1024))
    assert not await store.commit(before, record, page, check_inbox=False)
    assert await store.append(record, "k", message, due_at=1.0, below=None) == "appended"
    assert await store.read_journal(record, 0, 1) == [page]
    assert await store.read_inbox(record._replace(inbox=1), 0, 1) == [message]


async def test_a_refused_large_page_leaves_nothing_behind(gcp, store):
    stale = await created(store)
    record = await committed(store, stale, "winner")
    names = gcp.firestore.names()
    assert not await store.commit(stale, successor(stale, "x"), text(21 * MIB), check_inbox=False)
    assert gcp.firestore.names() == names
    assert await store.read_journal(record, 0, 1) == ["winner"]


@pytest.mark.usefixtures("no_tail")
async def test_delete_removes_every_document_however_many(gcp, store, monkeypatch):
    monkeypatch.setattr(documents, "PIECE", 1)
    kept = await created(store, "k")
    names = gcp.firestore.names()
    record = await created(store, text(900))
    await store.append(record, "k", "message", due_at=1.0, below=None)
    assert len(gcp.firestore.names()) > 900
    assert await store.delete(record)
    assert gcp.firestore.names() == names
    assert await store.read_journal(kept, 0, 1) == ["k"]


async def test_delete_removes_more_bytes_than_one_commit_may(gcp, store):
    assert await store.delete(await created(store, "x" * 21 * MIB))
    assert gcp.firestore.names() == []


def test_a_run_of_many_large_steps_is_removed_and_sweeps_go_on(gcp):
    app = torpor.App("large", retain="1h")

    @app.workflow
    async def large(ctx):
        for _ in range(100):
            await ctx.run(text, 120_000)

    gcp.deploy(app)
    gcp.connect().start("a", "large")
    gcp.advance(0)
    assert sum(documents.PARTS in name for name in gcp.firestore.names()) >= 100
    gcp.advance("2h")
    assert gcp.sweep().status_code == 200
    assert not [name for name in gcp.firestore.names() if documents.PARTS in name]


async def with_garbage(gcp, store, count):
    """Deletes runs but not their journals, and gives a record that is due after all the notes."""
    for _ in range(count):
        record = await created(store, "left", app="shop")
        gcp.firestore.fail("RunQuery")
        assert await store.delete(record)
    return await created(store, app="shop", due_at=time.time() + 9000)


@pytest.mark.parametrize("code", ["INVALID_ARGUMENT", "PERMISSION_DENIED", "UNAVAILABLE"])
async def test_clean_up_that_fails_hides_no_due_record(gcp, store, caplog, code):
    record = await with_garbage(gcp, store, 5)
    gcp.firestore.fail("Commit", code, times=99)
    for find in (store.due, store.backlog):
        assert await find("shop", record.due_at, 1) == [(record.id, record.due_at)]
    assert "left for a later sweep" in caplog.text
    gcp.firestore.fail("Commit", times=0)
    await store.due("shop", record.due_at, 1)
    assert len(gcp.firestore.names()) == 1


@pytest.mark.usefixtures("no_tail")
async def test_garbage_that_cannot_be_removed_does_not_keep_the_rest(gcp, store):
    record = await with_garbage(gcp, store, 3)
    gcp.firestore.fail("Commit", "INVALID_ARGUMENT")
    await store.due("shop", record.due_at, 1)
    assert len(gcp.firestore.names()) == 3  # The record, and one note with its page.


async def test_clean_up_that_hangs_does_not_hold_up_a_sweep(gcp, store, monkeypatch):
    record = await with_garbage(gcp, store, 3)
    monkeypatch.setattr(garbage, "_PATIENCE", 0.05)
    monkeypatch.setattr(garbage, "clear", lambda *_: asyncio.Event().wait())
    assert await store.due("shop", record.due_at, 1) == [(record.id, record.due_at)]


@pytest.mark.usefixtures("no_tail")
async def test_a_restart_drops_the_old_journal_and_the_messages_that_were_read(gcp, store):
    record = await created(store, "old")
    for key in "abc":
        await store.append(record, key, key, due_at=1.0, below=None)
    record = await committed(store, record, "new", incarnation="next", pages=1, inbox_read=2)
    kinds = [name.split(".")[-3:] for name in gcp.firestore.names() if documents.PARTS in name]
    assert [kind[-2] for kind in kinds] == ["next", "k", "k", "k", "m"]
    assert await store.read_inbox(record._replace(inbox=3), 2, 3) == ["c"]


@pytest.mark.usefixtures("no_tail")
async def test_what_a_dead_process_left_of_a_deleted_run_is_removed_by_a_later_sweep(gcp, store):
    record = await created(store, "private")
    gcp.firestore.fail("RunQuery")
    assert await store.delete(record)
    again = await created(store, "new", id=record.id, app=record.app, due_at=time.time() + 9000)
    assert len(gcp.firestore.names()) == 4
    assert await store.list(Query(), None, 9) == ([again], None)
    assert await store.due(record.app, again.due_at, 1) == [(again.id, again.due_at)]
    assert len(gcp.firestore.names()) == 2
    assert await store.read_journal(again, 0, 1) == ["new"]


@pytest.mark.parametrize("code, applied", [("DEADLINE_EXCEEDED", True), ("ABORTED", False)])
def test_a_fault_at_any_write_runs_nothing_twice(gcp, code, applied):
    app, ran = torpor.App("shop"), []

    @app.workflow
    async def order(ctx, id):
        await ctx.run(ran.append, id)
        signal = await ctx.wait_for_signal("paid")
        await ctx.run(ran.append, signal.payload)
        return await ctx.wait_for_signal("paid", timeout=1)

    with Simulator(app, store=gcp.store_url) as sim:

        def scenario(id):
            ran.clear()
            before = gcp.firestore.calls["Commit"]
            run = sim.start(id, order, id)
            sim.advance(0)
            run.send_signal("paid", "once")
            assert (run.result(), ran) == (None, [id, "once"])
            return gcp.firestore.calls["Commit"] - before

        for skip in range(scenario("sound")):
            gcp.firestore.fail("Commit", code, skip=skip, applied=applied)
            scenario(f"fault-{skip}")


def test_the_largest_value_goes_in_and_out_of_a_step(gcp):
    app, value = torpor.App("shop"), text(2 * MIB - 10)

    @app.workflow
    async def carry(ctx):
        result = await ctx.run(lambda: value)
        await ctx.sleep(1)
        return result

    with Simulator(app, store=gcp.store_url) as sim:
        assert sim.start("big", carry).result() == value


async def test_records_are_spread_over_every_shard_of_both_indexes(store, database):
    records = [await created(store, id=f"order-{n}", app="shop") for n in range(200)]
    found = await database.get(documents.record_path(record.id) for record in records)
    fields = [document.fields for document in found.values()]
    assert {each["due_shard"] for each in fields} == set(
        documents.shards(documents.due_scope("shop", 0))
    )
    assert {each["lists"].values[0].string_value for each in fields} == set(
        documents.shards(documents.list_scope(Query()))
    )


@pytest.fixture
def database(gcp):
    database = Database("torpor-local", "(default)", gcp.store_url.partition("=")[2])
    yield database
    database.close()


async def stored(database, record):
    (document,) = (await database.get([documents.record_path(record.id)])).values()
    return document.fields


async def amend(database, record, **fields):
    await database.commit([database.put(documents.record_path(record.id), fields, merge=True)])


async def test_only_pages_labels_or_a_priority_put_a_record_beyond_format_1(store, database):
    plain = await created(store)
    records = [plain, await created(store, labels=("a",)), await created(store, priority=-1)]
    records.append(await created(store, "page"))
    assert [(await stored(database, record))["format"] for record in records] == [1, 2, 2, 2]
    assert not {"labels", "priority"} & (await stored(database, plain)).keys()
    await committed(store, plain, labels=("a",))
    assert (await stored(database, plain))["format"] == 2


async def test_a_field_from_a_later_torpor_survives_a_commit(store, database):
    record = await created(store, due_at=1.0)
    await amend(database, record, later="kept")
    await committed(store, record, due_at=None)
    fields = await stored(database, record)
    assert (fields["later"], "due_at" in fields) == ("kept", False)


async def test_labels_cost_no_write_and_a_label_reads_only_its_page(gcp, store):
    for number in range(30):
        await created(store, labels=("common", f"only-{number}"))
    assert gcp.firestore.billed == {"writes": 30}
    assert len((await store.list(Query(label="only-7"), None, 10)).records) == 1
    assert len((await store.list(Query(label="common"), None, 5)).records) == 5
    assert await store.count(Query(label="common"), None) == (30, None)
    assert gcp.firestore.billed["reads"] == 1 + 6 + 1


async def test_the_backlog_reads_only_what_it_gives_and_another_process_sees_it(
    gcp, store, another
):
    for number in range(30):
        await created(store, app="shop", priority=-1, due_at=1.0 + number)
    plain = await created(store, app="shop", due_at=50.0)
    urgent = await created(store, app="shop", priority=3, due_at=60.0)
    found = await (await another()).backlog("shop", 99.0, 2)
    assert found == [(urgent.id, 60.0), (plain.id, 50.0)]
    assert gcp.firestore.billed["reads"] == 1 + 2


async def test_a_large_count_is_made_in_parts_that_add_up(store, monkeypatch):
    monkeypatch.setattr(finding, "_COUNTED_AT_ONCE", 4)
    # Some lie exactly where a part ends, and more than one part's worth share a time.
    ages = [0, 1, 60, 3600, 3600, 3601, *[86_400] * 6, 10**8, 10**9]
    for age in ages:
        await created(store, created_at=2e9 - age)
    parts = [await store.count(Query(), None)]
    while parts[-1].cursor:
        parts.append(await store.count(Query(), parts[-1].cursor))
    assert [part.number for part in parts] == [3, 3, 6, 2]


async def test_a_read_of_large_pages_takes_little_more_than_it_gives(store, monkeypatch):
    record = await created(store)
    for _ in range(12):
        record = await committed(store, record, "x" * 900_000)
    taken = []
    decode = Database._document
    monkeypatch.setattr(Database, "_document", lambda *args: taken.append(1) or decode(*args))
    pages = await store.read_journal(record, 0, 12)
    assert len(pages) == len(taken) == MAX_READ // 900_000 + 1


async def test_the_ttl_policy_removes_only_keys_that_have_expired(gcp, store):
    record = await created(store)
    expiries = {"brief": 100.5, "longer": 300.0, "lasting": None, "endless": 1e18}

    async def send_all():
        return [
            await store.append(record, key, "m", due_at=1.0, below=None, key_expires_at=at)
            for key, at in expiries.items()
        ]

    await send_all()
    gcp.firestore.expire(documents.PARTS, documents.KEY_EXPIRY, 200)
    assert await send_all() == ["appended", "duplicate", "duplicate", "duplicate"]


async def test_a_newer_format_is_listed_but_refused_and_left_untouched(gcp, store, database):
    record = await created(store)
    await amend(database, record, format=3)
    assert await store.list(Query(), None, 9) == ([record], None)
    gcp.firestore.billed.clear()
    for call in (
        store.load(record.id),
        store.commit(record, successor(record), None, check_inbox=False),
        store.append(record, "k", "m", due_at=1.0, below=None),
        store.delete(record),
    ):
        with pytest.raises(NewerFormat, match="format 3"):
            await call
    assert gcp.firestore.billed.keys() == {"reads"}
