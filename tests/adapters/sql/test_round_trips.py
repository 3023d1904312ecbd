"""Work that the SQL stores save: reads that share a statement or need none, and reservations."""

import asyncio
from unittest import mock

import pytest

from tests.support.postgres import query
from torpor import App, Client, Worker
from torpor.control.table import Table
from torpor.engine import Dispatcher
from torpor.model.keys import generate_key
from torpor.model.state import RunState
from torpor.testing.contract.kit import append, commit, create


@pytest.fixture
def url(server):
    return server.new_database()


@pytest.fixture
async def store(url, opened):
    """On Postgres, with its statements counted."""
    store = await opened(url)
    store._driver.fetch = mock.AsyncMock(wraps=store._driver.fetch)
    return store


async def test_loads_that_wait_together_share_a_statement(store):
    records = await asyncio.gather(*(create(store, id=id) for id in ("b", 'é "a"', "c")))
    store._driver.fetch.reset_mock()
    found = await asyncio.gather(*map(store.load, ["b", "none", 'é "a"', "c", "b"]))
    assert found == [records[0], None, records[1], records[2], records[0]]
    assert store._driver.fetch.await_count == 1


async def test_short_journals_share_a_statement_and_a_long_one_has_its_own(store):
    journals = [["a", '"b\\'], ["c", "d" * 100_000], ["e", ""]]
    records = [await commit(store, await create(store, a), b) for a, b in journals]
    store._driver.fetch.reset_mock()
    assert await asyncio.gather(*(store.read_journal(each, 0, 2) for each in records)) == journals
    assert store._driver.fetch.await_count == 2


async def test_first_and_last_page_are_not_read_back(store):
    record = await create(store, "first")
    assert await store.read_journal(record, 0, 1) == ["first"]
    record = await commit(store, record, "last", status="completed")
    assert await store.read_journal(record, 1, 2) == ["last"]
    assert store._driver.fetch.await_count == 2


async def test_namesake_in_another_store_gets_its_own_page(store, opened, tmp_path):
    other = await opened(f"sqlite:///{tmp_path}/runs.db")
    here = await create(store, "here", id="a")
    there = await create(other, "there", id="a")
    assert await store.read_journal(here, 0, 1) == ["here"]
    assert await other.read_journal(there, 0, 1) == ["there"]


async def test_reservation_keeps_others_out_until_a_commit_or_its_time(store, url, opened):
    async def reserve(by):
        return [record.id for record in await by.reserve(["a", "b", "later", "none"], 5)]

    rival = await opened(url)
    a = await create(store, id="a", due_at=1.0)
    b = await create(store, id="b", due_at=1.0)
    await create(store, id="later", due_at=9.0)
    assert await store.reserve(["a", "b", "later", "none"], 5) == [a, b]
    assert await reserve(store) == ["a", "b"]
    assert await store.load("a") == a
    await append(store, b, "key")
    await commit(store, a)
    query(url, "UPDATE torpor.records SET reserved_until = now() + interval '2s'")
    assert await reserve(rival) == ["a"]
    query(url, "UPDATE torpor.records SET reserved_until = now() - interval '1s'")
    assert await reserve(rival) == ["a", "b"]


@pytest.mark.parametrize("keys", ["", generate_key()], ids=["plain", "encrypted"])
async def test_worker_reads_a_run_as_it_reserves_it(store, monkeypatch, keys):
    monkeypatch.setenv("TORPOR_KEYS", keys)
    app, ran = App("shop"), asyncio.Event()

    async def work():
        ran.set()

    @app.workflow
    async def job(ctx):
        await ctx.run(work)

    async with Worker(app, store) as worker, asyncio.timeout(30):
        store.load = mock.AsyncMock(wraps=store.load)
        await Client(worker.engine.control).start("run", job)
        await ran.wait()
        assert mock.call("run") not in store.load.await_args_list


async def test_worker_gives_way_to_a_reservation_but_not_for_ever(store, monkeypatch):
    table = Table(store)
    for id in ("theirs", "free"):
        await table.create(id, "run", "app", RunState("", [], 0), due_at=1.0)
    handled = asyncio.Queue()

    async def handle(id):
        handled.put_nowait(id)
        await asyncio.Event().wait()

    reserve = store.reserve

    async def reserve_after_a_rival(ids, until):
        """The rival is always first to one run, and never works it."""
        return [record for record in await reserve(ids, until) if record.id != "theirs"]

    monkeypatch.setattr(store, "reserve", reserve_after_a_rival)
    dispatcher = Dispatcher(table, "app", handle, on_reserved=lambda at, record: None)
    running = asyncio.create_task(dispatcher.run())
    try:
        async with asyncio.timeout(30):
            assert [await handled.get(), await handled.get()] == ["free", "theirs"]
    finally:
        running.cancel()
        await asyncio.wait([running])
        await dispatcher.drain(0)
