"""A client whose clock is an hour ahead, and a worker with no timer."""

import asyncio
import time

import pytest

from tests.behaviour.support import ONCE, decline
from tests.core.stage import Tap
from torpor import Client, RunCancelled, RunFailed, Worker
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.engine import Engine, dispatcher
from torpor.engine.clock_skew import correct_early_dates
from torpor.model.journal import Received
from torpor.model.journal_text import read_pages
from torpor.model.plugins import open_store

AHEAD = 3600


def client_on(store, clock):
    return Client(Control(Table(store, clock)))


@pytest.fixture
async def store(tmp_path):
    store = await open_store(f"sqlite:///{tmp_path}/runs.db")
    yield store
    await store.close()


@pytest.fixture
def fast(store, monkeypatch):
    monkeypatch.setattr(dispatcher, "_BETWEEN_CORRECTIONS", 0.01)
    return client_on(store, lambda: time.time() + AHEAD)


async def reaches(run, status):
    async with asyncio.timeout(20):
        while (await run.info()).status != status:
            await asyncio.sleep(0.005)


async def test_start_signal_settlement_and_cancel_do_not_wait(app, store, fast):
    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_signal("go", timeout="10m")
        promise = await ctx.promise()
        ctx.report(promise.id)
        ctx.report(await promise.result())
        await ctx.sleep("1d")

    async def progress_after(last):
        async with asyncio.timeout(20):
            while (progress := (await run.info()).progress) == last:
                await asyncio.sleep(0.005)
        return progress

    async with Worker(app, store):
        run = await fast.start("run", flow)
        await reaches(run, "waiting")
        await run.send_signal("go")
        promise_id = await progress_after(None)
        await fast.resolve(promise_id, "kept")
        assert await progress_after(promise_id) == "kept"
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result(20)


async def test_retry_and_resume_do_not_wait(app, store, fast):
    steps = [decline]

    async def charge():
        return await steps.pop()() if steps else "paid"

    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_signal("go")
        return await ctx.options(retry=ONCE).run(charge)

    async with Worker(app, store):
        run = await client_on(store, time.time).start("run", flow)
        await reaches(run, "waiting")
        run = await fast.get("run")
        await run.suspend()
        await run.send_signal("go")
        await run.resume()
        with pytest.raises(RunFailed):
            await run.result(20)
        await run.retry()
        assert await run.result(20) == "paid"


async def test_delay_counts_from_the_start_and_not_from_the_clients_time(app, store, fast):
    @app.workflow
    async def flow(ctx):
        return ctx.now().timestamp()

    async with Worker(app, store):
        began = time.time()
        run = await fast.options(delay="200ms").start("run", flow)
        assert await run.result(20) >= began + 0.2


async def test_signal_that_is_read_after_the_deadline_still_beats_the_timeout(stage, app):
    @app.workflow
    async def flow(ctx):
        return await ctx.wait_for_signal("go", timeout="1m") is not None

    run = await stage.start(app, flow)
    await stage.engine(app).wake("run")
    fast = client_on(stage.store, lambda: stage.now + AHEAD)
    await (await fast.get("run")).send_signal("go")
    stage.now += 61
    await stage.engine(app).wake("run")
    assert await run.result(0) is True


async def count_jobs(ctx, has_restarted=False):
    """After a restart, it takes the signals that are there, and waits for no more."""
    if not has_restarted:
        await ctx.restart(True)
    taken = 0
    while await ctx.wait_for_signal("job", timeout=0):
        taken += 1
    return taken


@pytest.mark.parametrize("backlog", [1, 40])
async def test_signals_that_a_fast_worker_took_in_beat_a_slow_workers_timeouts(stage, app, backlog):
    run = await stage.start(app, app.workflow(count_jobs))
    stage.now += 2
    for _ in range(backlog):
        await run.send_signal("job")
    await stage.engine(app).wake("run")
    stage.now -= 1
    await stage.engine(app).wake("run")
    stage.now += 1
    await stage.engine(app).wake("run")
    assert await run.result(0) == backlog


async def test_each_run_is_corrected_once_and_others_cost_nothing(app, store, fast):
    @app.workflow
    async def flow(ctx):
        pass

    honest = client_on(store, time.time).options(delay="1d")
    await asyncio.gather(*(honest.start(None, flow) for _ in range(50)))
    tap = Tap(store)
    assert not await correct_early_dates(Table(tap), app.name)
    assert tap.calls == ["list", "messaged"]

    await asyncio.gather(*(fast.start(f"fast-{n}", flow) for n in range(10)))
    await (await fast.options(delay="1d").start("delayed", flow)).send_signal("go")
    for _ in range(3):
        await correct_early_dates(Table(tap), app.name)
    assert len(await store.due(app.name, time.time(), 100)) == 11
    assert (await store.load("delayed")).revision == (await store.load("fast-0")).revision == 1


async def test_deferred_signal_that_a_fast_worker_found_beats_a_slow_workers_timeout(stage, app):
    run = await stage.start(app, app.workflow(count_jobs))
    for _ in range(16):
        await run.send_signal("job")
    stage.now += 2
    await run.send_signal("job")
    for seconds in 0, -1, 1:
        stage.now += seconds
        await stage.engine(app).wake("run")
    assert await run.result(0) == 17


async def test_retry_and_publish_are_due_by_the_workers_clock(stage, app):
    @app.workflow
    async def fails(ctx):
        raise ValueError

    @app.workflow
    async def waits(ctx):
        await ctx.wait_for_event("paid")

    for workflow in "fails", "waits":
        await stage.start(app, workflow, id=workflow)
        await stage.engine(app).wake(workflow)
    fast = Client(stage.engine(app, clock=lambda: stage.now + AHEAD).control)
    await fast.handle("fails").retry()
    await fast.publish("paid")
    assert len(await stage.store.due("shop", stage.now + 1, 10)) == 2


async def test_fork_by_a_slow_client_does_not_take_the_time_back(stage, app):
    @app.workflow
    async def flow(ctx):
        before = ctx.now()
        await ctx.sleep(5)
        return (ctx.now() - before).total_seconds()

    await stage.start(app, flow)
    for seconds in 0, 5:
        stage.now += seconds
        await stage.engine(app).wake("run")
    fork = await client_on(stage.store, lambda: stage.now - AHEAD).handle("run").fork(2)
    await stage.engine(app).wake(fork.id)
    assert await fork.result(0) == 5


async def test_message_from_a_fast_client_is_made_due(app, store, fast):
    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_signal("go")

    engine = Engine(app, store, cache=0)
    await Client(engine.control).start("run", flow)
    await engine.wake("run")
    await fast.handle("run").send_signal("go")
    await correct_early_dates(Table(store), app.name)
    assert (await store.load("run")).due_at < time.time() + AHEAD / 2


async def test_deferred_signals_are_dated_in_order_and_never_after_their_scan(stage, app):
    @app.workflow
    async def flow(ctx):
        while True:
            await ctx.wait_for_signal("job")

    run = await stage.start(app, flow)
    began = stage.now
    for _ in range(16):
        await run.send_signal("job")
    for seconds in 10, AHEAD, -AHEAD, 20, 20.25:
        sender = client_on(stage.store, lambda seconds=seconds: began + seconds)
        await sender.handle("run").send_signal("job")
    stage.now += 20
    await stage.engine(app).wake("run")
    record = await stage.store.load("run")
    entries = read_pages(await Table(stage.store).pages(record, 0, record.pages))
    times = [entry.message.at - began for entry in entries if isinstance(entry, Received)]
    assert times[16:] == [10, 10, 10, 20, 20]
