"""What DynamoDB and Firestore do alike: packed journals, and a due index that can grow."""

import contextlib
import random
import secrets
import zlib

import pytest

import torpor
from tests.adapters.aws.support import ScratchStore, hooked
from torpor import BadInput, RunFailed, StoreError
from torpor.model import due_shards
from torpor.model.keys import generate_key
from torpor.model.segments import Segment
from torpor.testing import Simulator
from torpor.testing.contract import successor
from torpor.testing.contract.kit import append, commit, create
from torpor_aws import layout
from torpor_aws.store import DynamoStore
from torpor_aws.testing import Emulator
from torpor_gcp.database import Database
from torpor_gcp.store import FirestoreStore
from torpor_gcp.testing import Cloud


class Dynamo:
    def __init__(self, emulator):
        self._services = emulator.services
        self._scratch = ScratchStore(emulator.services)
        self.client = self._scratch.client
        self.close = self._scratch.close

    def process(self):
        """A store that remembers nothing. Closing it leaves the shared clients open."""
        store = DynamoStore(self._services, self._scratch.table)
        store.close = lambda: contextlib.AsyncExitStack().aclose()
        return store

    def items(self):
        """Apart from the reminders that a delete leaves for an hour, which name no run."""
        return sum(item["sk"] != {"S": "again"} for item in self._scratch.items())


class Firestore:
    def __init__(self, cloud):
        self._cloud = cloud
        self._project = f"test-{secrets.token_hex(6)}"
        self._database = Database(self._project, "(default)", cloud.store_url.partition("=")[2])

    def process(self):
        store = FirestoreStore(self._database)
        store.close = lambda: contextlib.AsyncExitStack().aclose()
        return store

    def items(self):
        return sum(self._project in name for name in self._cloud.firestore.names())

    async def close(self):
        self._database.close()


@pytest.fixture(scope="module")
def moto():
    with Emulator() as emulator:
        yield emulator


@pytest.fixture(scope="module")
def cloud():
    with Cloud() as cloud:
        yield cloud


@pytest.fixture
async def dynamodb(moto):
    async with contextlib.AsyncExitStack() as stack:
        table = Dynamo(moto)
        stack.push_async_callback(table.close)
        yield table


@pytest.fixture
async def firestore(cloud, no_google_credentials, monkeypatch):
    monkeypatch.setattr("torpor_gcp.store._TAIL_BYTES", 500)
    table = Firestore(cloud)
    yield table
    await table.close()


@pytest.fixture(params=["dynamodb", "firestore"])
def table(request):
    return request.getfixturevalue(request.param)


async def write_journal(store, pages):
    record = await create(store, pages[0])
    for page in pages[1:]:
        record = await commit(store, record, page)
    return record


def short_pages(count):
    chance = random.Random(0)
    return [chance.randbytes(20).hex() for _ in range(count)]


async def test_any_part_of_a_journal_is_read_back_whoever_wrote_it_and_whatever_was_refused(table):
    chance = random.Random(1)
    stores = [table.process() for _ in range(3)]
    records = [await create(stores[0], "first")]
    journal = ["first"]
    for _ in range(70):
        page = chance.randbytes(chance.choice([0, 10, 10, 10, 30, 30, 200, 9000])).hex()
        if chance.random() < 0.3:
            # It is refused for its inbox, or for being stale, after it may have written a segment.
            stale = chance.choice(records[-3:])._replace(inbox=1)
            lost = chance.randbytes(600).hex()
            store = chance.choice(stores)
            assert not await store.commit(stale, successor(stale, lost), lost, check_inbox=True)
        records.append(await commit(chance.choice(stores), records[-1], page))
        journal.append(page)
        record = chance.choice(records)
        start = chance.randrange(record.pages)
        stop = chance.randint(start, record.pages)
        reader = chance.choice([*stores, table.process()])
        assert await reader.read_journal(record, start, stop) == journal[start:stop]
    assert await table.process().read_journal(records[-1], 0, len(journal)) == journal
    assert await stores[0].delete(records[-1])
    assert table.items() == 0


@pytest.mark.parametrize("kind", ["run", "limit"])
async def test_read_messages_are_removed_from_a_record_that_lives_on(table, kind, monkeypatch):
    monkeypatch.setattr("torpor_aws.large_items.INLINE", 10)
    monkeypatch.setattr("torpor_gcp.documents.PIECE", 10)
    store = table.process()
    record = await create(store, kind=kind)
    for key, message in ("a", "short"), ("b", "this one has parts"), ("c", "unread"):
        await append(store, record, key, message)
    stale = record = await store.load(record.id)
    restart = {"incarnation": "new"} if kind == "run" else {}
    record = await commit(store, record, inbox_read=2, **restart)
    assert table.items() == 5  # The record, three keys and one message.
    assert await store.read_inbox(record, 2, 3) == ["unread"]
    assert await store.read_inbox(stale, 0, 3) == []


async def test_short_pages_share_an_item(table):
    pages = short_pages(40)
    record = await write_journal(table.process(), pages)
    assert 2 <= table.items() <= 4
    assert await table.process().read_journal(record, 0, 40) == pages


async def test_a_tail_that_compresses_to_nothing_still_has_a_bounded_length(table):
    record = await write_journal(table.process(), ["x" * 7000] * 12)
    assert table.items() == 2
    assert await table.process().read_journal(record, 8, 11) == ["x" * 7000] * 3


@pytest.mark.parametrize(
    "data",
    [b"damaged", zlib.compress(b"page")[:-2], zlib.compress(b"\xff"), zlib.compress(bytes(2**21))],
    ids=["garbled", "cut short", "not text", "too long"],
)
async def test_a_damaged_tail_is_named_and_its_record_can_be_deleted(table, data, monkeypatch):
    with monkeypatch.context() as damaging:
        damaging.setattr(Segment, "of", lambda stop, pages: Segment(stop, data))
        record = await create(table.process(), "page")
    store = table.process()
    with pytest.raises(StoreError, match="changed in the store"):
        await store.read_journal(record, 0, 1)
    with pytest.raises(StoreError, match="changed in the store"):
        await commit(store, record, "more")
    assert await store.delete(record)


class Died(BaseException):
    pass


@pytest.mark.parametrize("size", [35, 150], ids=["in a transaction", "ahead of the commit"])
async def test_a_crash_after_any_write_to_dynamodb_loses_no_page(dynamodb, size):
    chance = random.Random(2)
    journal = ["first"]
    record = await create(dynamodb.process(), "first")

    def die_after_a_write(model, **_):
        if model.name != "GetItem":
            raise Died

    for number in range(24):
        page = chance.randbytes(size).hex()
        with hooked(dynamodb.client, "after-call", die_after_a_write), pytest.raises(Died):
            await commit(dynamodb.process(), record, page)
        store = dynamodb.process()
        record = await store.load(record.id)
        if record.pages == len(journal):
            # Only a segment was written. The next page is another, which may still fit the tail.
            page = str(number)
            record = await commit(store, record, page)
        journal.append(page)
        assert await dynamodb.process().read_journal(record, 0, record.pages) == journal
    assert dynamodb.items() > 1


@pytest.mark.parametrize("missing", [0, 1, -1])
async def test_a_segment_that_a_replica_of_dynamodb_lacks_is_read_again(dynamodb, missing):
    pages = [secrets.token_hex(300) for _ in range(5)]
    record = await write_journal(dynamodb.process(), pages)
    consistent = []

    def note(params, **_):
        consistent.append(params["ConsistentRead"])

    def lag(parsed, **_):
        if not consistent[-1]:
            del parsed["Items"][missing]

    with (
        hooked(dynamodb.client, "provide-client-params.dynamodb.Query", note),
        hooked(dynamodb.client, "after-call.dynamodb.Query", lag),
    ):
        assert await dynamodb.process().read_journal(record, 0, 5) == pages
    assert consistent == [False, True]


@pytest.mark.parametrize("is_encrypted", [False, True], ids=["plain", "encrypted"])
def test_a_packed_run_is_retried_forked_and_deleted_whole(table, is_encrypted, monkeypatch):
    monkeypatch.setattr(due_shards, "DEFAULT", 1)
    monkeypatch.setattr(layout, "LIST_SHARDS", 1)
    monkeypatch.setenv("TORPOR_KEYS", generate_key() if is_encrypted else "")
    app = torpor.App("shop")
    ran = []

    def count(number):
        ran.append(number)
        if ran == [*range(12)]:
            raise ValueError("The last step fails once.")
        return number

    @app.workflow
    async def add_up(ctx):
        once = ctx.options(retry=torpor.Retry(attempts=1))
        return sum([await once.run(count, number) for number in range(12)])

    async def open_store():
        return table.process()

    with Simulator(app, store=open_store) as sim:
        sim.advance(0)
        empty = table.items()
        run = sim.start("run", add_up)
        with pytest.raises(RunFailed):
            run.result()
        assert table.items() > empty + 1
        run.retry()
        assert run.result() == 66
        fork = run.fork(10)
        assert fork.result() == 66
        assert ran[12:] == [11, 9, 10, 11]
        run.delete()
        fork.delete()
        assert table.items() == empty


def with_shards(table, number, monkeypatch):
    monkeypatch.setenv("TORPOR_DUE_SHARDS", number)
    return table.process()


async def test_a_process_with_no_setting_finds_and_works_records_on_more_shards(table, monkeypatch):
    old = table.process()
    new = with_shards(table, " 40\r\n", monkeypatch)
    lower = with_shards(table, "20", monkeypatch)
    assert await old.due("shop", 99.0, 99) == []
    records = [
        await create(store, id=f"run-{n}", app="shop", due_at=float(n), priority=int(n == 9))
        for n, store in enumerate([old, new] * 5)
    ]
    for store in new, old, lower:
        records = [await commit(store, record, due_at=record.due_at + 1) for record in records]
        assert await old.due("shop", 99.0, 99) == [(each.id, each.due_at) for each in records]
    assert [due.id for due in await old.backlog("shop", 99.0, 2)] == ["run-9", "run-0"]


async def test_records_move_to_the_new_shards_only_once_those_are_noted(table, monkeypatch):
    old = table.process()
    records = [await create(old, id=f"run-{n}", app="shop", due_at=1.0) for n in range(12)]
    new = with_shards(table, "256", monkeypatch)
    for record in records:
        await commit(new, record, due_at=2.0)
    assert table.items() == len(records) + 1

    async def unnoted(self, app, *note):
        pass

    # Without the note, a reader would ask only the first 16 shards, and find few of them.
    monkeypatch.setattr(type(new._due_index), "_note", unnoted)
    for number in range(12):
        await create(new, id=f"lost-{number}", app="other", due_at=1.0)
    assert len(await old.due("other", 9.0, 99)) < 4


async def test_a_new_process_does_not_note_shards_that_a_record_shows(table, monkeypatch):
    record = await create(with_shards(table, "256", monkeypatch), id="run", app="shop", due_at=1.0)
    assert table.items() == 2
    store = table.process()
    monkeypatch.setattr(store._due_index, "_note", None)
    await commit(store, await store.load(record.id), due_at=2.0)


@pytest.mark.parametrize("number", ["15", "257", "many", "32.0", "-32"])
async def test_a_number_of_shards_that_cannot_be_used_is_named(firestore, number, monkeypatch):
    with pytest.raises(BadInput, match=f"TORPOR_DUE_SHARDS is '{number}'.* 16 to 256"):
        with_shards(firestore, number, monkeypatch)
