"""What limits cost, in calls to the store and in stored bytes."""

import asyncio
from collections import Counter

import pytest

from tests.behaviour.support import echo
from tests.core.stage import Gate, Tap, kill, status, until
from torpor import App, Client, Limit
from torpor.engine.limits import lobby
from torpor.model.memory import MemoryStore
from torpor.model.names import deployment_id
from torpor.model.state import Deployment, read_state
from torpor.model.store import Query
from torpor.testing import NeverEnds, Simulator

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


def test_simulator_says_at_once_that_a_waiter_can_never_end(app):
    @app.workflow(limit=Limit("one", concurrent=1))
    async def flow(ctx):
        await ctx.wait_for_signal("never")

    with Simulator(app) as sim:
        sim.start("holder", flow)
        sim.advance(1)
        with pytest.raises(NeverEnds, match="can never end: it is waiting, with limit one open"):
            sim.start("waiter", flow).result()


async def wake_together(stage, app, flow, priorities):
    """Start a run for each priority, and wake them all on one engine with a store that yields."""

    async def slowly(method, *args, **kwargs):
        await asyncio.sleep(0)
        return await method(*args, **kwargs)

    engine = stage.engine(app)
    await engine.deploy()
    client = Client(engine.control)
    runs = [
        await client.options(priority=priority).start(f"run-{number}", flow, number)
        for number, priority in enumerate(priorities)
    ]
    engine.store.around |= dict.fromkeys(("load", "create", "commit", "delete"), slowly)
    engine.store.calls.clear()
    return engine, runs, [stage.wake(engine, run.id) for run in runs]


@pytest.fixture
def patient_lobby(monkeypatch):
    """Its waits are in real time, which a busy machine must not use up."""
    monkeypatch.setattr(lobby, "_QUICK_STEP", 600)
    monkeypatch.setattr(lobby, "_LONGEST_WAIT", 600)


@pytest.mark.parametrize("places", [1, 3])
async def test_burst_of_quick_steps_on_one_engine_parks_no_run(stage, app, patient_lobby, places):
    began = []
    running = set()

    async def work(number):
        began.append(number)
        running.add(number)
        await asyncio.sleep(0)
        at_once = len(running)
        running.remove(number)
        return at_once

    @app.workflow
    async def flow(ctx, number):
        return await ctx.options(limit=Limit("few", concurrent=places)).run(work, number)

    engine, runs, wakes = await wake_together(stage, app, flow, [0] * 19 + [5])
    await asyncio.gather(*wakes)
    assert "append" not in engine.store.calls
    assert max([await run.result(0) for run in runs]) <= places
    assert began == [*range(places), 19, *range(places, 19)]
    assert await Client(engine.control).limits() == []


@pytest.mark.parametrize("bound", ["_QUICK_STEP", "_LONGEST_WAIT"])
async def test_runs_behind_a_slow_step_are_parked(stage, app, patient_lobby, monkeypatch, bound):
    monkeypatch.setattr(lobby, bound, 0.01)
    gate = Gate()

    @app.workflow
    async def flow(ctx, number):
        await ctx.options(limit=Limit("one", concurrent=1)).run(gate.work)

    engine, runs, wakes = await wake_together(stage, app, flow, [0] * 4)
    await until(lambda: sum(wake.done() for wake in wakes) == 3)
    assert sorted([await status(run) for run in runs]) == ["running", *["waiting"] * 3]
    [busy] = await Client(engine.control).limits()
    assert (busy.holding, busy.waiting) == (1, 3)


async def test_wake_that_dies_in_the_lobby_holds_up_nobody(stage, app, patient_lobby):
    gate = Gate()

    @app.workflow
    async def flow(ctx, number):
        await ctx.options(limit=Limit("one", concurrent=1)).run(gate.work, number)

    _, _, wakes = await wake_together(stage, app, flow, [0] * 3)
    await gate.reached(1)
    await kill(wakes[1])
    gate.end()
    await gate.reached(2)
    assert gate.running == [2]


async def test_rings_of_a_rate_do_not_multiply_while_its_queue_drains(stage, app):
    @app.workflow(limit=Limit("api", rate="1/min"))
    async def flow(ctx):
        pass

    engine = stage.engine(app)
    await engine.deploy()
    runs = [await Client(engine.control).start(f"run-{number}", flow) for number in range(20)]
    rings = stage.bell.rings
    delivered = Counter()
    while rings:
        rings.sort(key=lambda pair: pair[1])
        ring, at = rings.pop(0)
        stage.now = max(stage.now, at)
        delivered[ring.id.startswith("limit/")] += 1
        await engine.wake(ring)
    assert {await status(run) for run in runs} == {"completed"}
    assert delivered[True] <= 3 * len(runs)


async def test_deploy_asks_the_busy_limits_for_their_numbers_a_page_at_a_time(stage, monkeypatch):
    def build(places):
        monkeypatch.setenv("TORPOR_BUILD", str(places))
        app = App("shop")

        @app.workflow(limit=Limit("account", concurrent=places, key="account"))
        async def flow(ctx, account: int):
            await ctx.wait_for_signal("never")

        return stage.engine(app)

    monkeypatch.setattr("torpor.engine.limits.desk._DOUBTED_AT_ONCE", 2)
    old = build(1)
    await old.deploy()
    client = Client(old.control)
    for number in range(10):
        await client.start(f"run-{number}", "flow", number // 2)
        await old.wake(f"run-{number}")
    new = build(2)
    await new.deploy()
    assert new.store.calls.count("commit") <= 4
    for _ in range(8):
        stage.now += 1
        await new.sweep()
    assert [(each.holding, each.waiting) for each in await client.limits()] == [(2, 0)] * 5


async def test_deploy_gets_past_a_page_of_limits_that_stay_busy(stage, app, monkeypatch):
    @app.workflow(limit=Limit("account", concurrent=1, key="account"))
    async def flow(ctx, account: int):
        await ctx.wait_for_signal("never")

    monkeypatch.setattr("torpor.engine.limits.desk._DOUBTED_AT_ONCE", 1)
    for number in range(4):
        await stage.start(app, flow, number // 2, id=f"run-{number}")
        await stage.engine(app).wake(f"run-{number}")
    monkeypatch.setenv("TORPOR_BUILD", "new")
    new = stage.engine(app)
    await new.deploy()
    for _ in range(4):
        await new.wake(deployment_id("shop"))
    assert read_state(await stage.store.load(deployment_id("shop")), Deployment).followed
