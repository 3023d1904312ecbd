"""What SQLite and Postgres both promise: the contract, and safety beside other processes."""

import asyncio
import itertools
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.adapters.sql.racing import race
from torpor.model.errors import BadInput, StoreError
from torpor.model.memory import MemoryStore
from torpor.model.store import Query
from torpor.testing.contract import CHECKS, new_record, successor
from torpor_sql import postgres, sqlite


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def new_url(request, tmp_path_factory):
    if request.param == "postgres":
        return request.getfixturevalue("server").new_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('store')}/runs.db"


@pytest.fixture(scope="module")
def url(new_url):
    return new_url()


@pytest.mark.parametrize("check", CHECKS)
async def test_store_keeps_the_contract(check, url, opened):
    await check(await opened(url))


async def trace(store, tag, moves):
    """Make the moves, some with records that are out of date, and give all that was seen."""
    seen, versions = [], [new_record(id=tag, app=tag)]
    for n, (move, age, flag) in enumerate(moves):
        old = versions[-1 - age % len(versions)]
        page = f"page {n}" if flag else None
        fresh = {"incarnation": f"i{n}", "pages": int(flag)}
        if move == "create":
            record = new_record(id=tag, app=tag, origin=f"o{n}", writer="w", **fresh)
            seen.append(await store.create(record, page))
        elif move == "append":
            seen.append(await store.append(old, f"k{n % 5}", f"m{n}", due_at=n / 3, below=4))
        elif move == "delete":
            seen.append(await store.delete(old))
        else:
            changes = {
                "park": {"status": "waiting", "due_at": n / 7},
                "read": {"status": "running", "inbox_read": versions[-1].inbox, "due_at": None},
                "restart": fresh,
                "finish": {"status": "completed"},
            }[move]
            after = successor(old, page, writer=f"w{n}", **changes)
            seen.append(await store.commit(old, after, page, check_inbox=move != "read"))
        if record := await store.load(tag):
            versions.append(record)
            seen.append(await store.read_journal(record, 0, record.pages))
            seen.append(await store.read_inbox(record, record.inbox_read, record.inbox))
        seen += record, await store.due(tag, 99, 9), await store.list(Query(app=tag), None, 9)
    return seen


def test_any_sequence_of_writes_has_the_same_effect_as_in_memory(url):
    tags = (f"model-{n}" for n in itertools.count())
    move = st.sampled_from(["create", "append", "park", "read", "restart", "finish", "delete"])
    moves = st.lists(st.tuples(move, st.sampled_from([0, 0, 0, 1, 3]), st.booleans()), min_size=20)

    @settings(max_examples=30)
    @given(moves)
    def compare(moves):
        tag, moves = next(tags), [("create", 0, True), *moves]
        assert loop.run(trace(store, tag, moves)) == loop.run(trace(MemoryStore(), tag, moves))

    with asyncio.Runner() as loop:
        store = loop.run((sqlite if url.startswith("sqlite") else postgres).open_store(url))
        compare()
        loop.run(store.close())


async def test_processes_that_create_the_store_together_lose_no_commit(new_url, opened):
    await race(new_url(), opened)


async def test_stores_opened_together_in_one_process_all_work(new_url, opened):
    url = new_url()
    stores = await asyncio.gather(*(opened(url) for _ in range(8)))
    assert sum(await asyncio.gather(*(s.create(new_record(id="a"), None) for s in stores))) == 1


async def test_cancelled_callers_harm_neither_their_own_write_nor_any_other(url, opened):
    store = await opened(url)
    records = [new_record(pages=1) for _ in range(40)]
    calls = [asyncio.create_task(store.create(record, "page")) for record in records]
    reads = [asyncio.create_task(store.load(record.id)) for record in records]
    await asyncio.sleep(0)
    for call in calls[::2] + reads:
        call.cancel()
    assert all(await asyncio.gather(*calls[1::2]))
    await store.close()
    store = await opened(url)
    for record in records:
        assert await store.read_journal(record, 0, 1) == ["page"]


async def test_write_that_fails_does_not_fail_those_grouped_with_it(url, opened):
    store = await opened(url)
    records = [new_record() for _ in range(30)]
    records[20] = new_record(id="half a pair \ud83d")
    results = await asyncio.gather(
        *(store.create(record, None) for record in records), return_exceptions=True
    )
    assert isinstance(results.pop(20), BadInput)
    assert results == [True] * 29


async def test_watcher_hears_another_connection_and_is_otherwise_quiet(new_url, opened):
    url = new_url()
    watcher, other = await opened(url), await opened(url)

    async def sleeps_through():
        await watcher.due("app", 0, 1)
        start = time.monotonic()
        await watcher.wait_for_work("app", 0.3)
        return time.monotonic() - start >= 0.29

    async with asyncio.timeout(30):
        while not await sleeps_through():
            pass
        await watcher.due("app", 0, 1)
        await other.create(new_record(app="app", due_at=1.0), None)
        await watcher.wait_for_work("app", 600)
        assert await sleeps_through()


async def test_messages_that_were_read_are_dropped_and_never_misnumbered(url, opened):
    store, record = await opened(url), new_record()
    await store.create(record, None)
    for key in "abc":
        await store.append(record, key, key, due_at=1.0, below=None)
    after = successor(record, inbox=3, inbox_read=2)
    await store.commit(record, after, None, check_inbox=False)
    assert await store.read_inbox(after, 0, 3) == []
    assert await store.read_inbox(after, 2, 3) == ["c"]


async def test_expired_keys_do_not_pile_up(url, opened):
    store, record = await opened(url), new_record()
    await store.create(record, None)
    for key, at in ("first", 1.0), ("second", 20.0), ("first", 21.0):
        sent = await store.append(record, key, key, due_at=at, below=None, key_expires_at=at + 5)
        assert sent == "appended"


async def test_closed_store_says_so(url, opened):
    store = await opened(url)
    await store.close()
    for call in (store.load("a"), store.create(new_record(), None)):
        with pytest.raises(StoreError, match="closed"):
            await call


def test_logic_of_both_stores_imports_without_their_drivers():
    script = """
import asyncio, sys
sys.modules.update(psycopg=None, sqlite3=None)
import torpor_sql.postgres.schema, torpor_sql.postgres.store, torpor_sql.sqlite.tables
asyncio.run(torpor_sql.postgres.open_store("postgresql://127.0.0.1:9/none"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'needs psycopg. Install it: pip install "psycopg' in done.stderr.splitlines()[-1]


async def test_messaged_gives_a_run_from_an_append_until_its_next_commit(new_url, opened):
    store = await opened(new_url())
    records = {
        "soon": new_record(id="soon", app="a", status="waiting", due_at=50.0),
        "later": new_record(id="later", app="a", status="waiting", due_at=None),
        "due": new_record(id="due", app="a", status="waiting", due_at=5.0),
        "running": new_record(id="running", app="a", status="running", due_at=50.0),
        "other": new_record(id="other", app="b", status="waiting", due_at=50.0),
    }
    await store.create(new_record(id="asleep", app="a", status="waiting", due_at=50.0), None)
    for record in records.values():
        await store.create(record, None)
        await store.append(record, "key", "message", due_at=300.0, below=None)
    soon, later = await store.messaged("a", 10.0, 10)
    assert [soon, later] == [await store.load("soon"), await store.load("later")]
    assert await store.messaged("a", 10.0, 1) == [soon]
    assert await store.commit(soon, successor(soon, None), None, check_inbox=False)
    assert await store.messaged("a", 10.0, 10) == [later]
