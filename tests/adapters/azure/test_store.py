"""What the contract cannot see: crashes between requests, slow writers, garbage and limits."""

import itertools
import time

import pytest

from tests.support.azurite import KIB, check_entity, check_transaction
from torpor import StoreError, StoreUnavailable
from torpor.model.buckets import open_bucket
from torpor.model.errors import NewerFormat
from torpor.model.store import MAX_LABEL_LENGTH, MAX_LABELS, MAX_STATE, Query
from torpor.testing.contract import kit
from torpor.testing.contract.kit import NOW, YEAR_9999, new_record, successor
from torpor_azure import layout, location
from torpor_azure.store import TableStore
from torpor_azure.tidying import GRACE

LARGE = "x" * (64 * KIB + 1)


@pytest.fixture(autouse=True)
def one_shard(monkeypatch):
    monkeypatch.setattr(layout, "SHARDS", 1)  # It saves requests. The contract has the real number.


class Crash(BaseException):
    pass


class Watched:
    """An account that awaits `before` and `after` with the number of each request."""

    def __init__(self, account, before=None, after=None):
        self._account = account
        self._hooks = before, after
        self.requests = 0

    def __getattr__(self, name):
        return getattr(self._account, name)

    async def call(self, service, request):
        before, after = self._hooks
        self.requests += 1
        number = self.requests
        if before:
            await before(number)
        reply = await self._account.call(service, request)
        if after:
            await after(number)
        return reply


def rows(account):
    return sorted(row["RowKey"] for row in account.table.list_entities(select=["RowKey"]))


def blobs(account):
    return list(account.container.list_blob_names())


async def sweep_later(account):
    await TableStore(account, lambda: time.time() + GRACE + 1).due("any", 0, 1)


async def assert_whole_and_findable(store, record):
    assert (record.id, record.due_at) in await store.due(record.app, record.due_at, 9)
    for query in Query(label="a"), Query(status=record.status):
        assert await kit.listed(store, query) == [record]
    assert await store.read_journal(record, 0, record.pages) == [LARGE] * record.pages
    assert await store.read_inbox(record, 0, record.inbox) == [LARGE] * record.inbox


WRITES = {
    "create": lambda store, record: store.create(record, LARGE),
    "append": lambda store, record: store.append(record, "k", LARGE, due_at=NOW - 9, below=None),
    "restart": lambda store, record: store.commit(
        record,
        successor(record, incarnation="new", status="suspended", due_at=NOW - 5),
        LARGE,
        check_inbox=True,
    ),
    "delete": lambda store, record: store.delete(record),
}


async def record_for(write, store):
    record = new_record(pages=1, labels=("a",), due_at=NOW)
    if write != "create":
        await store.create(record, LARGE)
    return record


@pytest.mark.parametrize("write", WRITES)
async def test_a_crash_at_any_request_loses_nothing_and_leaves_nothing(write, account, store):
    for crash_at in itertools.count(1):
        record = await record_for(write, store)

        async def crash(number, crash_at=crash_at):
            if number == crash_at:
                raise Crash

        try:
            await WRITES[write](TableStore(Watched(account, crash)), record)
        except Crash:
            pass
        else:
            break
        if found := await store.load(record.id):
            await assert_whole_and_findable(store, found)
        await sweep_later(account)
        if found:
            await assert_whole_and_findable(store, found)
            assert len(blobs(account)) == found.pages + found.inbox
            assert await store.delete(found)
        if (write, crash_at) == ("create", 2):  # The row that keeps the place is used again.
            assert await store.create(record, LARGE) and await store.delete(record)
        assert (rows(account), blobs(account)) == ([], []), crash_at
    assert crash_at > 5


@pytest.mark.parametrize("write", ["create", "append", "restart"])
async def test_a_writer_that_a_sweep_took_for_dead_loses_nothing(write, account, store):
    for freeze_at in range(2, 6):
        record = await record_for(write, store)

        async def freeze(number, freeze_at=freeze_at):
            if number == freeze_at:
                await sweep_later(account)

        assert await WRITES[write](TableStore(Watched(account, freeze)), record)
        found = await store.load(record.id)
        await assert_whole_and_findable(store, found)
        assert await store.delete(found)
        assert (rows(account), blobs(account)) == ([], []), freeze_at


async def test_an_append_whose_reply_was_lost_is_kept_once(account, store):
    record = await record_for("append", store)

    async def lose(number):
        if number == 4:  # After a read, the entries and the blob.
            raise StoreUnavailable("lost")

    flaky = TableStore(Watched(account, after=lose))
    with pytest.raises(StoreUnavailable):
        await WRITES["append"](flaky, record)
    assert await WRITES["append"](flaky, record) == "duplicate"
    await sweep_later(account)
    await assert_whole_and_findable(store, record._replace(inbox=1, due_at=NOW - 9))


async def test_tidying_that_fails_stops_neither_a_sweep_nor_other_tidying(account, store, caplog):
    kept = await kit.create(store, due_at=NOW)
    account.table.upsert_entity({"PartitionKey": "index0", "RowKey": "note.0", "text": b"{"})
    gone = await kit.create(store, LARGE)
    account.container.delete_container()
    assert await store.delete(gone)
    later = TableStore(account, lambda: time.time() + GRACE + 1)
    assert await later.due(kept.app, NOW, 9) == [(kept.id, NOW)]
    assert "left for a later sweep" in caplog.text
    account.container.create_container()
    await sweep_later(account)
    assert await store.delete(kept)
    assert rows(account) == ["note.0"]


@pytest.mark.parametrize("left_at", [NOW - 1, NOW + 3000])
async def test_a_record_with_an_entry_too_many_is_due_once_at_its_own_time(account, store, left_at):
    first = await kit.create(store, due_at=NOW)
    second = await kit.create(store, app=first.app, due_at=NOW + 2)
    stale = f"{layout.due_list(first.app, 0)}.{layout.time_key(left_at)}.0"
    account.table.upsert_entity(layout.entry_row(first, stale))
    for limit in 2, 9:
        found = await store.due(first.app, YEAR_9999, limit)
        assert found == [(first.id, NOW), (second.id, NOW + 2)]


async def test_a_message_gets_in_between_commits_that_keep_coming(account, store):
    record = await kit.create(store, due_at=NOW + 30)

    async def commit(number):
        nonlocal record
        if number < 20:
            record = await kit.commit(store, record)

    sender = Watched(account, commit)
    assert await kit.append(TableStore(sender), record, "k", LARGE) == "appended"
    assert await store.load(record.id) == record._replace(inbox=1, due_at=NOW)
    assert len(blobs(account)) == 1


async def test_expired_keys_and_read_messages_do_not_pile_up(account, store):
    record = await kit.create(store, due_at=NOW)
    for n in range(33):
        await store.append(
            record, f"k.{n}", "m", due_at=NOW + n, below=None, key_expires_at=NOW + n + 1.5
        )
    await kit.commit(store, record, incarnation="new", inbox_read=32)
    parts = [name.split(".")[1] for name in rows(account) if "." in name]
    assert [parts.count(part) for part in ("key", "expiry", "message")] == [2, 2, 1]


async def test_messages_that_have_left_a_queue_are_removed(account, store):
    record = await kit.create(store, kind="limit", due_at=NOW)
    for key, message in ("a", LARGE), ("b", "unread"):
        await kit.append(store, record, key, message)
    record = await kit.commit(store, record, inbox_read=1)
    assert sum(".message." in name for name in rows(account)) == 1
    assert blobs(account) == []
    assert await store.read_inbox(record, 1, 2) == ["unread"]


async def test_a_journal_longer_than_a_transaction_is_deleted(account, store):
    record = await kit.create(store)
    prefix = layout.page_prefix(record.origin, record.incarnation)
    for start in 0, 70:
        names = [layout.numbered(prefix, start + n) for n in range(70)]
        partition = layout.partition_of(record.id)
        account.table.submit_transaction(
            [("upsert", {"PartitionKey": partition, "RowKey": name}) for name in names]
        )
    assert await store.delete(record)
    await sweep_later(account)
    assert rows(account) == []


async def test_a_commit_is_one_request_unless_it_moves_an_entry(account):
    watched = Watched(account)
    store = TableStore(watched)
    record = await kit.create(store, "a", due_at=NOW)
    counts = [watched.requests]
    for change in {"status": "running"}, {"status": "waiting", "due_at": NOW + 1}:
        watched.requests = 0
        record = await kit.commit(store, record, "b", **change)
        counts.append(watched.requests)
    assert counts == [4, 1, 3]


async def test_the_largest_record_stays_within_azures_limits(store):
    wide = "\U0001f4a4"
    labels = tuple(chr(65 + n) + wide * (MAX_LABEL_LENGTH - 1) for n in range(MAX_LABELS))
    page = "\x01" * 64 * KIB
    record = await kit.create(
        store, page, id=wide * 512, labels=labels, state="\x01" * MAX_STATE, due_at=NOW
    )
    await kit.holds(store, record, [page])
    assert (await store.list(Query(), None, 5000)).records == [record]
    assert await store.delete(record)


@pytest.mark.parametrize(
    ("complaint", "entities"),
    [
        ("too many operations", [{"RowKey": str(n)} for n in range(101)]),
        ("several partitions", [{}, {"PartitionKey": "other", "RowKey": "other"}]),
        ("not a key", [{"RowKey": "a/b"}]),
        ("property too large", [{"text": "x" * (32 * KIB + 1)}]),
        ("entity too large", [{f"text{n}": b"x" * 64 * KIB for n in range(16)}]),
        ("payload too large", [{"RowKey": str(n), "text": b"x" * 64 * KIB} for n in range(50)]),
    ],
)
def test_the_limits_that_azurite_ignores_are_enforced_here(complaint, entities, account):
    plain = {"PartitionKey": "p", "RowKey": "r"}
    check_entity(plain)
    check_transaction([("upsert", plain)])
    with pytest.raises(AssertionError, match=complaint):
        account.table.submit_transaction([("upsert", plain | entity) for entity in entities])


async def test_a_row_of_a_later_layout_is_left_alone(account, store):
    record = await kit.create(store)
    where = {"PartitionKey": layout.partition_of(record.id), "RowKey": layout.RECORD}
    account.table.update_entity(where | {"format": layout.FORMAT + 1})
    with pytest.raises(NewerFormat):
        await kit.commit(store, record)


async def test_a_container_is_a_bucket_for_large_results(account, monkeypatch):
    monkeypatch.setattr(location, "Ports", lambda: account.location.ports)
    url = f"azure://devstoreaccount1/{account.location.name}"
    bucket = open_bucket(f"{url}/shop")
    for name in "one/a", "one/b", "one-more/a":
        await bucket.put(name, name.encode())
    await bucket.delete(["one/b", "one/never"])
    assert await bucket.names("one") == ["one/a"]
    assert [await bucket.get("one/a"), await bucket.get("one/b")] == [b"one/a", None]
    assert blobs(account) == ["shop/one-more/a", "shop/one/a"]
    with pytest.raises(StoreError, match="az storage container create --name .*-typo"):
        await open_bucket(f"{url}-typo").get("one/a")
