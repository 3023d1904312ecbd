"""The order in which a worker takes what is due, and what it reads to find it."""

import asyncio

import pytest

from tests.behaviour.support import Notes
from tests.core.stage import Tap, until
from torpor import Client, Worker
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.engine import Dispatcher
from torpor.engine.family import FamilyWatcher
from torpor.model.memory import MemoryStore
from torpor.model.plugins import open_store
from torpor.model.state import RunState, ScheduleState


@pytest.fixture
async def store(tmp_path):
    store = await open_store(f"sqlite:///{tmp_path}/runs.db")
    yield store
    await store.close()


@pytest.fixture
def client(store):
    return Client(Control(Table(store)))


async def test_backlog_is_taken_by_priority_and_then_by_time(app, store, client):
    notes = Notes()

    @app.workflow
    async def flow(ctx):
        await ctx.run(notes.note, ctx.run_id)

    for id, priority in {"low": -1, "a": 0, "high-a": 5, "b": 0, "top": 10, "high-b": 5}.items():
        await client.options(priority=priority).start(id, flow)
    async with Worker(app, store, concurrency=1):
        await until(lambda: len(notes) == 6)
    assert notes == ["top", "high-a", "high-b", "a", "b", "low"]


async def test_higher_priority_gets_the_next_room_of_a_busy_worker(app, store, client, gate):
    @app.workflow
    async def flow(ctx):
        await ctx.run(gate.work, ctx.run_id)

    await asyncio.gather(*(client.start(None, flow) for _ in range(300)))
    async with Worker(app, store, concurrency=4, grace=0):
        await gate.reached(4)
        await client.options(priority=1).start("urgent", flow)
        gate.end()
        await gate.reached(5)
    assert gate.attempts[4:] == [("urgent", 1)]


async def test_dispatcher_with_no_room_does_not_spin_on_the_stores_notice(app, store, client):
    @app.workflow
    async def flow(ctx):
        pass

    handled, watches = [], []
    wait_for_work = store.wait_for_work

    async def counted(*args):
        watches.append(args)
        await wait_for_work(*args)

    async def handle(id):
        handled.append(id)
        await asyncio.Event().wait()

    store.wait_for_work = counted
    dispatcher = Dispatcher(Table(store), app.name, handle, concurrency=1)
    await client.start("first", flow)
    running = asyncio.create_task(dispatcher.run())
    await until(lambda: handled)
    await client.start("second", flow)
    for _ in range(200):
        await asyncio.sleep(0)
    running.cancel()
    await dispatcher.drain(0)
    assert (handled, watches) == (["first"], [])


@pytest.fixture
def tree(app):
    @app.workflow
    async def tree(ctx, depth: int):
        if not depth:
            return (await ctx.wait_for_signal("go")).payload
        return await ctx.call(tree, depth - 1)

    return tree


async def leaf_of(client):
    async with asyncio.timeout(20):
        while True:
            for run in await client.list("waiting"):
                if (await run.info()).waiting_on == ["signal go"]:
                    return run
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("reconnects", [False, True])
async def test_worker_for_one_run_works_its_family_and_reads_few_others(app, tree, reconnects):
    store = MemoryStore()
    client = Client(Control(Table(store)))
    run = await client.start("root", tree, 2)
    if reconnects:
        async with Worker(app, store):
            await leaf_of(client)
    for n in range(200):
        await client.options(priority=1).start(f"other-{n}", tree, 0)

    tap = Tap(store)
    loaded = set()

    async def load(method, id):
        loaded.add(id)
        return await method(id)

    tap.around["load"] = load
    async with Worker(app, tap, only="root"):
        await (await leaf_of(client)).send_signal("go", 42)
        assert await run.result(20) == 42
    assert len([id for id in loaded if id.startswith("other")]) <= 16
    assert len(await client.list("pending")) == 200


async def test_worker_for_one_run_finds_what_that_spawned_before_a_restart(
    app, store, client, tree
):
    @app.workflow
    async def flow(ctx, first: bool):
        if first:
            await ctx.spawn(tree, 0)
            await ctx.restart(False)

    await client.start("root", flow, True)
    async with Worker(app, store):
        spawned = await leaf_of(client)
        await (await client.get("root")).result(20)
    await spawned.send_signal("go", 1)
    async with Worker(app, store, only="root"):
        assert await spawned.result(20) == 1


async def test_family_includes_a_record_that_only_serves_runs_and_no_schedule(store):
    table = Table(store)
    family = FamilyWatcher(table, "shop", "root")
    state = ScheduleState("* * * * *", "UTC", 0)
    for kind in "helper", "schedule":
        await table.create(f"{kind}/shop/x", kind, "shop", state, 1.0)
        family.changed(f"{kind}/shop/x")
    assert [due.id for due in await family.backlog(table.now(), 10)] == ["helper/shop/x"]


async def test_dispatcher_does_not_list_its_busy_records_again_for_each_that_ends(monkeypatch):
    monkeypatch.setattr("torpor.engine.dispatcher._PAUSE_WHEN_BUSY", 0.3)
    store = Tap(MemoryStore())
    table = Table(store)
    for number in range(200):
        await table.create(f"run-{number}", "run", "shop", RunState(seed="", at=0, inputs=()), 1)
    one_at_a_time = asyncio.Lock()
    left = set(range(200))

    async def handle(id):
        async with one_at_a_time:
            for _ in range(10):
                await asyncio.sleep(0)
            await table.delete(await table.load(id))
            left.pop()

    dispatcher = Dispatcher(table, "shop", handle)
    running = asyncio.create_task(dispatcher.run())
    await until(lambda: not left)
    running.cancel()
    assert store.calls.count("due") < 120
