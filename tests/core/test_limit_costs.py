"""What limits cost, in calls to the store and in stored bytes."""

import asyncio
from collections import Counter

import pytest

from tests.behaviour.support import echo
from tests.core.stage import Tap
from torpor import App, Limit
from torpor.model.memory import MemoryStore
from torpor.model.store import Query
from torpor.testing import Simulator

WRITES = ("create", "commit", "append", "delete")


class Metered(MemoryStore):
    """Counts the messages that are read, and keeps the length of the longest state."""

    messages_read = 0
    longest_state = 0

    async def read_inbox(self, record, start, stop):
        self.messages_read += stop - start
        return await super().read_inbox(record, start, stop)

    async def commit(self, before, after, page, *, check_inbox):
        self.longest_state = max(self.longest_state, len(after.state))
        return await super().commit(before, after, page, check_inbox=check_inbox)


def simulator(app, store):
    async def open_store():
        return store

    return Simulator(app, store=open_store, warm=True)


def limit_records(store):
    return asyncio.run(store.list(Query("limit"), None, 10)).records


@pytest.mark.parametrize(
    ("numbers", "more_writes"),
    [({"concurrent": 1}, 2), ({"rate": "99/s"}, 1), ({"concurrent": 1, "rate": "99/s"}, 2)],
)
async def test_uncontended_step_costs_at_most_two_more_writes_and_no_ring(
    stage, app, numbers, more_writes
):
    @app.workflow
    async def flow(ctx):
        for number in range(10):
            await ctx.options(limit=Limit("api", **numbers)).run(echo, number)

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.deploy()
    engine.store.calls.clear()
    stage.bell.rings.clear()
    await engine.wake("run")
    assert (await run.info()).status == "completed"
    assert sum(call in WRITES for call in engine.store.calls) == 11 + 10 * more_writes
    assert stage.bell.rings == []


def drain(limit, waiters):
    """What it cost to queue this many runs of three priorities, and to work them all."""
    app = App("shop")

    @app.workflow(limit=limit)
    async def flow(ctx):
        await ctx.sleep(1)

    store = Metered()
    tap = Tap(store)
    with simulator(app, tap) as sim:
        for number in range(waiters):
            sim.options(priority=number % 3).start(f"run-{number:05}", flow)
        sim.advance("1d")
        assert len(sim.list(status="completed")) == waiters
    assert limit_records(store) == []
    return Counter(calls=len(tap.calls), messages=store.messages_read, state=store.longest_state)


@pytest.mark.parametrize("limit", [Limit("one", concurrent=1), Limit("api", rate="5/s")])
def test_queue_drains_in_linear_time_and_no_record_grows_with_it(limit):
    short = drain(limit, 50)
    long = drain(limit, 250)
    assert long["calls"] < 5.6 * short["calls"]
    assert long["messages"] < 5.6 * short["messages"]
    assert long["state"] < short["state"] + 50


def test_state_stays_small_under_a_large_rate_and_a_wide_fan_out():
    app = App("shop")
    limit = Limit("api", rate="300/h")

    @app.workflow
    async def flow(ctx):
        calls = (ctx.options(limit=limit).run(echo, number) for number in range(700))
        return sum(await asyncio.gather(*calls))

    store = Metered()
    with simulator(app, store) as sim:
        began = sim.now()
        assert sim.start("run", flow).result() == sum(range(700))
        assert 2 * 3600 <= (sim.now() - began).total_seconds() < 2.05 * 3600
    assert store.longest_state < 8000


def test_lock_that_is_held_for_a_month_is_seldom_looked_at():
    app = App("shop")

    @app.workflow(limit=Limit("one", concurrent=1))
    async def flow(ctx):
        await ctx.sleep("31d")

    tap = Tap(MemoryStore())
    with simulator(app, tap) as sim:
        sim.start("holder", flow)
        sim.start("waiter", flow)
        sim.advance(0)
        tap.calls.clear()
        sim.advance("30d")
    assert tap.calls.count("commit") < 50


def test_fan_out_over_many_keys_reads_each_a_few_times_and_passes_the_busy_ones():
    app = App("shop", max_parallel_steps=4)
    limit = Limit("api", rate="1/h", key="value")

    @app.workflow
    async def flow(ctx):
        keys = [key for key in range(100) for _ in range(2)]
        await asyncio.gather(*(ctx.options(limit=limit).run(echo, key) for key in keys))

    tap = Tap(MemoryStore())
    with simulator(app, tap) as sim:
        run = sim.start("run", flow)
        sim.advance(0)
        assert sum(event.type == "returned" for event in run.history()) == 100
        assert tap.calls.count("load") < 200 * 5
        run.result(timeout="1h")


def test_simulator_waits_for_the_last_of_a_long_queue(monkeypatch):
    monkeypatch.setattr("torpor.testing.world._MAX_MOVES", {True: 10})
    app = App("shop")

    @app.workflow(limit=Limit("one", concurrent=1))
    async def flow(ctx):
        await ctx.sleep(1)
        return ctx.run_id

    with simulator(app, MemoryStore()) as sim:
        runs = [sim.start(f"run-{number:02}", flow) for number in range(40)]
        assert runs[-1].result() == "run-39"
