"""Schedules, events, rates and other builds are served, however many runs are due before them."""

import asyncio
import contextlib

import pytest

from tests.behaviour.support import echo
from tests.core.stage import kill, status, until
from torpor import App, Client, Limit, Worker
from torpor.control.control import Control
from torpor.control.table import Commit, Table
from torpor.engine import Dispatcher, Engine, worker
from torpor.model.memory import MemoryStore
from torpor.model.state import Deployment, read_state
from torpor.model.store import Query


async def eventually(check):
    async with asyncio.timeout(20):
        while not await check():
            await asyncio.sleep(0.002)


@contextlib.asynccontextmanager
async def full_worker(stage, app, gate):
    """Its one place is taken, and 100 more runs are due. Gives an engine that has no timer."""

    @app.workflow
    async def bulk(ctx):
        await ctx.run(gate.work)

    engine = Engine(app, stage.store, linger=0, lease="1d", clock=lambda: stage.now)
    await engine.deploy()
    for n in range(101):
        await Client(engine.control).options(priority=1).start(f"bulk-{n}", bulk)
    dispatcher = Dispatcher(engine.control.table, "shop", engine.wake, concurrency=1, poll=0.002)
    running = asyncio.create_task(dispatcher.run())
    await gate.reached(1)
    try:
        yield engine
    finally:
        await kill(running)
        await dispatcher.drain(0)
        await engine.close()


@pytest.mark.parametrize("made_by", ["code", "client"])
async def test_schedule_misses_no_time_while_the_worker_is_full(stage, app, gate, made_by):
    @app.workflow
    async def report(ctx):
        pass

    if made_by == "code":
        app.schedule("report", "* * * * *", report)
    async with full_worker(stage, app, gate):
        client = Client(Control(Table(stage.store, lambda: stage.now)))
        if made_by == "client":
            await client.schedule("report", "* * * * *", "report")
        for minutes in 1, 2, 3:

            async def has_fired(minutes=minutes):
                return await client.count(workflow="report") == minutes

            stage.now += 60
            await eventually(has_fired)
    assert len(gate.attempts) == 1


@pytest.mark.parametrize("awaited", ["event", "rate"])
async def test_urgent_run_gets_the_next_room_once_its_wait_is_over(stage, app, gate, awaited):
    @app.workflow
    async def urgent(ctx):
        if awaited == "event":
            await ctx.wait_for_event("go")
        else:
            for n in range(2):
                await ctx.options(limit=Limit("api", rate="1/min")).run(echo, n)

    async def is_due():
        return ((await stage.store.load("urgent")).due_at or stage.now + 1) <= stage.now

    async with full_worker(stage, app, gate) as engine:
        client = Client(engine.control)
        run = await client.options(priority=5).start("urgent", urgent)
        await engine.wake("urgent")
        assert await status(run) == "waiting"
        stage.now += 90
        await client.publish("go")
        await eventually(is_due)
        gate.end()
        await gate.reached(2)
        assert await status(run) == "completed"


async def test_app_with_a_timer_uses_no_priority_for_which_its_sweep_would_pay(stage, app):
    @app.workflow(limit=Limit("one", concurrent=1))
    async def flow(ctx):
        await ctx.wait_for_event("go")

    app.schedule("report", "* * * * *", flow)
    await stage.start(app, flow)
    await stage.engine(app).wake("run")
    await Client(Control(Table(stage.store))).schedule("other", "* * * * *", "flow")
    for kind in "app", "schedule", "event", "limit":
        listing = await stage.store.list(Query(kind), None, 100)
        assert {record.priority for record in listing.records} == {0}


@pytest.mark.parametrize("awaited", ["event", "rate"])
async def test_worker_for_one_run_serves_what_that_waits_for(app, awaited):
    @app.workflow
    async def flow(ctx):
        if awaited == "event":
            await ctx.wait_for_event("go")
        else:
            for n in range(2):
                await ctx.options(limit=Limit("api", rate="1/2s")).run(echo, n)

    store = MemoryStore()
    engine = Engine(app, store, linger=0)
    await engine.deploy()
    client = Client(engine.control)
    run = await client.start("root", flow)
    await engine.wake("root")
    for n in range(30):
        await client.options(priority=10).start(f"other-{n}", flow)
    # An event is due from when it was made, which would put it at the head of the backlog.
    for record in (await store.list(Query("run", status="pending"), None, 100)).records:
        await store.commit(record, record._replace(revision=1, due_at=1), None, check_inbox=False)
    await client.publish("go")
    async with Worker(app, store, only="root"):
        assert await run.result(20) is None
    await engine.close()


async def test_full_worker_answers_another_builds_question(gate, monkeypatch):
    monkeypatch.setattr(worker, "_RESCUE_EVERY", 0.01)
    monkeypatch.setattr(worker, "_QUESTION_EVERY", 0.01)
    app = App("shop")

    @app.workflow
    async def bulk(ctx):
        await ctx.run(gate.work)

    store = MemoryStore()
    table = Table(store)
    # Like the deployments that 0.1.0 stored, this one has no priority.
    await table.create("app/shop", "app", "shop", Deployment("old", 0, []), None)

    async def is_answered():
        return (await store.load("app/shop")).due_at is None

    async with Worker(app, store, concurrency=1, grace=0) as full:
        for n in range(101):
            await Client(full.engine.control).start(f"bulk-{n}", bulk)
        await until(lambda: gate.running)
        record = await store.load("app/shop")
        await table.commit(record, Commit(read_state(record, Deployment), table.now()))
        await eventually(is_answered)
    assert len(gate.attempts) == 1
