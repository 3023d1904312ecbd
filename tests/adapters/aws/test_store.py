"""The DynamoDB store under moto: the contract, its indexes and its errors."""

import asyncio
import contextlib
import json
import os
import secrets
import threading

import pytest

from tests.adapters.aws.support import hooked, refusal
from torpor import BadInput, NewerFormat, StoreError, StoreUnavailable
from torpor.model.store import Query
from torpor.testing.contract import CHECKS, new_record, successor
from torpor_aws import indexes
from torpor_aws.services import Services
from torpor_aws.store import DynamoStore, read_url

LARGE = secrets.token_urlsafe(400_000)
HOUR = 3600
DAY = 86_400


async def grow(store, *pages, **fields):
    record = new_record(pages=1, **fields)
    assert await store.create(record, pages[0])
    for page in pages[1:]:
        before, record = record, successor(record, page)
        assert await store.commit(before, record, page, check_inbox=False)
    return record


async def commit(store, before, after, page):
    return await store.commit(before, after, page, check_inbox=False)


async def append(store, record, message):
    return await store.append(record, "k", message, due_at=1, below=None)


def assert_only_a_second_look_is_left(store, record):
    (item,) = store.items()
    assert item.keys() == {"pk", "sk", "id", "due_key", "due_at"}
    assert record.id not in json.dumps(item)


@pytest.mark.parametrize("check", CHECKS)
async def test_store_keeps_the_contract(check, store):
    await check(store)


async def test_another_process_goes_on_with_a_journal_that_it_has_not_read(store, emulator):
    record = await grow(store, "a", "b")
    after = successor(record, "c")
    assert await DynamoStore(emulator.services, store.table).commit(
        record, after, "c", check_inbox=True
    )
    for seen, journal in (record, ["a", "b"]), (after, ["a", "b", "c"]):
        fresh = DynamoStore(emulator.services, store.table)
        assert await fresh.read_journal(seen, 0, seen.pages) == journal


async def test_message_of_seven_mebibytes_is_kept_whole(store):
    record, message = await grow(store, "a"), secrets.token_urlsafe(6 << 20)[: 7 << 20]
    assert await store.append(record, "k", message, due_at=1, below=None) == "appended"
    assert await store.read_inbox(record._replace(inbox=1), 0, 1) == [message]


async def test_damaged_part_of_a_large_page_is_named(store):
    record = await grow(store, LARGE)
    part = next(item for item in store.items() if "data" in item)
    store.client.put_item(TableName=store.table, Item=part | {"data": {"B": b"damaged"}})
    with pytest.raises(StoreError, match="changed in the store"):
        await store.read_journal(record, 0, 1)


async def test_runs_are_spread_over_the_keys_of_each_index(store):
    for _ in range(40):
        await store.create(new_record(app="one", due_at=1.0), None)
    items = store.items()
    assert len({item["due_key"]["S"] for item in items}) >= 8
    assert len({item["list_key"]["S"] for item in items}) >= 3
    assert len({item["workflow_key"]["S"] for item in items}) >= 3


async def test_listing_finds_the_one_running_run_behind_many_that_wait(store):
    running = await grow(store, "a", status="running", created_at=1.0)
    for number in range(130):
        await store.create(new_record(status="waiting", created_at=2.0 + number), None)
    found, cursor = await store.list(Query(status="running"), None, 5)
    while cursor:
        more, cursor = await store.list(Query(status="running"), cursor, 5)
        found += more
    assert found == [running]


@pytest.mark.usefixtures("short_tail")
async def test_batch_that_dynamodb_serves_in_part_is_asked_for_again(store):
    record, seen = await grow(store, "a", "b"), set()

    def serve_none(model, params, **_):
        if model.name.startswith("Batch") and model.name not in seen:
            seen.add(model.name)
            left = json.loads(params["body"])["RequestItems"]
            reply = {"Responses": {}, "UnprocessedKeys": left, "UnprocessedItems": left}
            return refusal("", status=200), reply
        return None

    with hooked(store.client, "before-call", serve_none):
        assert (await store.list(Query(), None, 5)).records == [record]
        assert await store.delete(record)
    assert seen == {"BatchGetItem", "BatchWriteItem"}
    assert_only_a_second_look_is_left(store, record)


async def test_append_outlasts_conflicts_and_throttled_parts(store, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    record, reasons = await grow(store, "a"), [{"Code": "TransactionConflict"}, {"Code": "None"}]
    conflicts = [refusal("TransactionCanceledException", CancellationReasons=reasons)] * 3
    throttles = [refusal("ThrottlingException")] * 4

    def interfere(request, **_):
        replies = conflicts if b"TransactItems" in request.body else []
        replies = throttles if b'"part"' in request.body else replies
        return replies.pop() if replies else None

    with hooked(store.client, "before-send", interfere):
        assert await append(store, record, LARGE[:99_999]) == "appended"
    assert conflicts == throttles == []
    assert await store.read_inbox(record, 0, 1) == [LARGE[:99_999]]


async def test_slow_request_does_not_block_the_event_loop(store):
    released = threading.Event()
    waited = []
    with hooked(store.client, "before-send", lambda **_: waited.append(released.wait(30))):
        asyncio.get_running_loop().call_later(0.05, released.set)
        await store.load("any")
    assert waited == [True]


async def test_newer_layout_is_listed_but_refused_by_name_and_left_untouched(store):
    record = await grow(store, "a")
    (item,) = store.items()
    item["format"] = {"N": "3"}
    store.client.put_item(TableName=store.table, Item=item)
    assert await store.list(Query(), None, 9) == ([record], None)
    with pytest.raises(NewerFormat, match="layout 3.*Upgrade"):
        await store.load(record.id)
    assert not await commit(store, record, successor(record), None)
    assert not await store.delete(record)
    assert item in store.items()


async def test_only_pages_labels_or_a_priority_put_a_record_beyond_layout_1(store):
    plain = new_record()
    await store.create(plain, None)
    (item,) = store.items()
    assert not {"labels", "priority"} & item.keys()
    paged = await grow(store, "a")
    labelled = new_record(labels=("a",))
    urgent = new_record(priority=1)
    for record in labelled, urgent:
        await store.create(record, None)
    layouts = {item["pk"]["S"]: item["format"]["N"] for item in store.items() if "format" in item}
    assert layouts == {plain.id: "1", paged.id: "2", labelled.id: "2", urgent.id: "2"}


@contextlib.contextmanager
def replies(store):
    """Gathers the name and the reply of each request."""
    seen = []
    with hooked(
        store.client, "after-call", lambda model, parsed, **_: seen.append((model.name, parsed))
    ):
        yield seen


def items_queried(seen):
    return sum(reply["Count"] for name, reply in seen if name == "Query")


async def test_labels_are_paid_for_once_and_a_label_reads_only_its_records(store):
    for number in range(10):
        record = await grow(store, "a", labels=(f"only-{number}",))
    with replies(store) as seen:
        after = successor(record)
        await commit(store, record, after, None)
        assert await store.list(Query(label="only-9"), None, 9) == ([after], None)
    assert {name for name, _ in seen} == {"UpdateItem", "Query", "BatchGetItem"}
    assert items_queried(seen) == 1


async def test_late_clean_up_of_a_deleted_record_keeps_the_label_of_its_successor(
    store, sweep_after
):
    old = await grow(store, "a", labels=("a",))
    with hooked(store.client, "before-send.dynamodb.Query", lambda **_: refusal("AccessDenied")):
        assert await store.delete(old)
    assert await store.count(Query(label="a"), None) == (0, None)
    new = await grow(store, "a", id=old.id, created_at=old.created_at, labels=("a",))
    for _ in range(2):
        assert await store.list(Query(label="a"), None, 9) == ([new], None)
        await sweep_after(DAY)


async def test_backlog_passes_over_no_lower_priority_and_another_process_sees_it(store, emulator):
    for number in range(10):
        await store.create(new_record(app="shop", priority=-1, due_at=1.0 + number), None)
    plain = await grow(store, "a", app="shop", due_at=50.0)
    urgent = await grow(store, "a", app="shop", priority=3, due_at=60.0)
    with replies(store) as seen:
        found = await DynamoStore(emulator.services, store.table).backlog("shop", 99.0, 2)
    assert found == [(urgent.id, 60.0), (plain.id, 50.0)]
    assert items_queried(seen) == 4  # Those two, and the notes of two priorities.


@pytest.mark.parametrize("query", [Query(), Query(status="pending"), Query(label="a")])
async def test_large_count_is_made_in_parts_that_add_up(query, store, monkeypatch):
    monkeypatch.setattr(indexes, "_COUNT_WINDOW", 3)
    for _ in range(7):
        await store.create(new_record(labels=("a",)), None)
    parts = [await store.count(query, None)]
    while parts[-1].cursor:
        parts.append(await store.count(query, parts[-1].cursor))
    assert [part.number for part in parts] == [3, 3, 1]


async def test_only_a_key_that_expires_has_a_ttl(store):
    record = await grow(store, "a")
    await append(store, record, "m")
    await store.append(record, "brief", "m", due_at=1, below=None, key_expires_at=100.5)
    with_ttl = [(item["sk"]["S"], item["ttl"]["N"]) for item in store.items() if "ttl" in item]
    assert with_ttl == [("k#brief", "101")]


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (("ProvisionedThroughputExceededException",), StoreUnavailable, "just now"),
        (("ThrottlingException",), StoreUnavailable, "just now"),
        (("TransactionConflictException",), StoreUnavailable, "other's way"),
        (("InternalServerError", "no", 500), StoreUnavailable, "just now"),
        (("AccessDeniedException",), StoreError, "scratch-.*Allow the caller dynamodb:GetItem"),
        (("ExpiredTokenException",), StoreError, "aws sso login"),
    ],
)
async def test_refusal_says_whether_to_wait_or_what_to_do(reply, kind, words, store, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    with (
        hooked(store.client, "before-send", lambda **_: refusal(*reply)),
        pytest.raises(StoreError, match=words) as raised,
    ):
        await store.load("any")
    assert isinstance(raised.value, StoreUnavailable) == (kind is StoreUnavailable)


async def test_missing_table_is_named_with_its_region(emulator):
    with pytest.raises(StoreError, match='table "absent" in us-east-1. Check the name'):
        await DynamoStore(emulator.services, "absent").load("any")


@pytest.mark.parametrize(
    ("unset", "words"),
    [("REGION", r"Set AWS_REGION.*\?region="), ("ACCESS_KEY", "credentials.*aws configure")],
)
async def test_missing_region_or_credentials_is_named(unset, words, monkeypatch, tmp_path):
    for name in [name for name in os.environ if unset in name]:
        monkeypatch.delenv(name)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    with pytest.raises(StoreError, match=words):
        await DynamoStore(Services(), "runs").load("any")


def test_url_gives_the_table_and_the_region_as_people_type_them():
    assert read_url("dynamodb://Runs-1") == ("Runs-1", None)
    assert read_url(" DynamoDB://Runs/?region=EU-WEST-1\r\n") == ("Runs", "eu-west-1")
    for url in "dynamodb://", "dynamodb://arn:aws:dynamodb:x:1:table/t", "dynamodb://runs?zone=a":
        with pytest.raises(BadInput, match="dynamodb://TABLE"):
            read_url(url)
