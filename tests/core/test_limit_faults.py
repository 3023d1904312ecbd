"""Limits, when a process dies, freezes or wakes late."""

import asyncio

import pytest

from tests.behaviour.support import START, echo
from tests.core.stage import Gate, kill, status, until
from torpor import App, Client, Limit
from torpor.model.limits import digest_key, limit_id
from torpor.testing import crash_everywhere

ONE = Limit("one", concurrent=1)


def record_of(name):
    return limit_id("shop", name, digest_key(""))


@pytest.mark.parametrize("warm", [False, True])
def test_bounds_hold_and_no_place_is_lost_wherever_the_process_dies(warm):
    app = App("shop")
    inside = []

    async def visit(run_id):
        inside.append(run_id)

    @app.workflow(limit=Limit("runs", concurrent=2))
    async def flow(ctx):
        async with ctx.hold(ONE):
            await ctx.run(visit, ctx.run_id)
            await ctx.sleep("1m")
            await ctx.options(limit=Limit("api", concurrent=1, rate="1/2m")).run(visit, ctx.run_id)

    def scenario(sim):
        inside.clear()
        for run in [sim.start(id, flow) for id in "ab"]:
            run.result(timeout="7m")
        assert sorted(inside, key=inside.index) == inside
        assert sim.limits() == []

    crash_everywhere(app, scenario, warm=warm)


async def test_crash_frees_an_attempts_place(stage, app):
    gate = Gate()

    @app.workflow
    async def flow(ctx, fn):
        await ctx.options(limit=ONE).run(gate.work if fn == "gate" else echo, fn)

    await stage.start(app, flow, "gate")
    waiter = await stage.start(app, flow, "echo", id="waiter")
    dying = stage.wake(stage.engine(app))
    await gate.reached(1)
    survivor = stage.engine(app)
    await survivor.wake("waiter")
    await kill(dying)
    await stage.wait_until_due()
    await survivor.wake("run")
    await survivor.wake("waiter")
    assert await status(waiter) == "completed"


async def behind_a_silent_holder(stage, app, gate):
    """A worker has frozen in an attempt, and a run waits for its place. Nobody takes it over."""

    @app.workflow
    async def flow(ctx, fn):
        await ctx.options(limit=ONE).run(gate.work if fn == "gate" else echo, fn)

    await stage.start(app, flow, "gate")
    waiter = await stage.start(app, flow, "echo", id="waiter")
    frozen = stage.wake(stage.engine(app))
    await gate.reached(1)
    other = stage.engine(app)
    await other.wake("waiter")

    async def status_after(seconds):
        stage.now += seconds
        await other.wake(record_of("one"))
        await other.wake("waiter")
        return await status(waiter)

    return frozen, other, status_after


async def test_dead_attempts_place_is_freed_though_its_run_is_not_woken(stage, app, gate):
    frozen, _, status_after = await behind_a_silent_holder(stage, app, gate)
    assert await status_after(45) == "waiting"
    assert await status_after(45) == "completed"
    gate.end()  # Its place has gone, so the worker that thaws must not go on with this attempt.
    await until(lambda: len(gate.attempts) == 2 or frozen.done())
    assert gate.attempts == [("gate", 1), ("gate", 2)]


async def test_attempt_keeps_its_place_for_a_while_after_an_outage(stage, app, gate):
    _, other, status_after = await behind_a_silent_holder(stage, app, gate)
    other.control.table.outage_seen_at = stage.now + 600
    assert await status_after(601) == "waiting"
    assert await status_after(45) == "completed"


async def test_offer_whose_message_is_lost_is_made_again_within_seconds(stage, app):
    @app.workflow(limit=ONE)
    async def flow(ctx):
        await ctx.sleep(1)

    async def lose(call):
        return "appended"

    engine = stage.engine(app)
    for id in ("run", "waiter"):
        waiter = await stage.start(app, flow, id=id)
        await engine.wake(id)
    await stage.wait_until_due()
    engine.store.once("append", lose)
    await engine.wake("run")
    assert await stage.due_in("waiter") is None
    assert await stage.due_in(record_of("one")) <= 20
    await stage.wait_until_due(record_of("one"))
    await engine.wake(record_of("one"))
    await engine.wake("waiter")
    assert (await waiter.info()).waiting_on == ["sleep"]


@pytest.fixture
def starts(stage, app):
    """The run and the time of each step of "call", which may begin once in ten seconds."""
    starts = []

    async def note(run_id):
        starts.append((run_id, round(stage.now - START.timestamp())))

    @app.workflow
    async def call(ctx):
        await ctx.options(limit=Limit("api", rate="1/10s")).run(note, ctx.run_id)

    return starts


async def work_off(stage, engine):
    while due := await stage.store.due("shop", stage.now + 3600, 1):
        stage.now = max(stage.now, due[0].at)
        await engine.wake(due[0].id)


async def test_late_wakes_make_no_burst_and_keep_their_turn(stage, app, starts):
    engine = stage.engine(app)
    for id in "abcde":
        await stage.start(app, "call", id=id)
        await engine.wake(id)
    # The limit calls "b" and "c" in turn, and neither wakes.
    while await stage.due_in("c") is None:
        await stage.wait_until_due(record_of("api"))
        await engine.wake(record_of("api"))
    stage.now = START.timestamp() + 25
    await engine.wake("b")
    await engine.wake("c")
    await work_off(stage, engine)
    assert starts == [("a", 0), ("b", 25), ("c", 35), ("d", 45), ("e", 55)]


async def test_process_that_freezes_after_its_admission_does_not_use_it(stage, app, starts):
    frozen = stage.engine(app)
    other = stage.engine(app)
    await frozen.deploy()
    run = await stage.start(app, "call", id="a")
    await stage.start(app, "call", id="b")

    async def freeze(call):
        done = await call()
        stage.now += 12
        await other.wake("b")
        return done

    frozen.store.once("create", freeze)
    await frozen.wake("a")
    await work_off(stage, other)
    assert starts == [("b", 12), ("a", 22)]
    kinds = [(event.type, event.attempt) for event in await run.history()]
    assert kinds[2:5] == [("attempted", 1), ("postponed", None), ("attempted", 1)]


async def test_runs_that_wake_together_record_no_attempt_that_must_be_postponed(stage, app):
    @app.workflow
    async def flow(ctx):
        await ctx.options(limit=Limit("two", concurrent=2)).run(asyncio.sleep, 0.001)

    async def slowly(method, *args, **kwargs):
        await asyncio.sleep(0)
        return await method(*args, **kwargs)

    runs = [await stage.start(app, flow, id=f"run-{number}") for number in range(20)]
    engine = stage.engine(app)
    await engine.deploy()
    engine.store.around |= dict.fromkeys(("load", "create", "commit", "append"), slowly)
    await asyncio.gather(*(engine.wake(run.id) for run in runs))
    await work_off(stage, engine)
    assert await Client(engine.control).limits() == []
    for run in runs:
        kinds = [event.type for event in await run.history()]
        assert kinds == ["started", "called", "attempted", "returned", "completed"]


async def test_run_that_starts_afresh_after_a_delay_gives_its_place_back_at_once(stage, app):
    @app.workflow(limit=Limit("one", concurrent=1))
    async def flow(ctx):
        await ctx.wait_for_signal("finish")

    first = await stage.start(app, flow, id="first")
    engine = stage.engine(app)
    await engine.wake("first")
    second = await stage.start(app, flow, id="second")
    await engine.wake("second")
    stage.now += 60
    await engine.sweep()  # The holder is checked, and then trusted for an hour.
    await second.send_signal("finish")
    await first.send_signal("finish")
    await Client(engine.control).options(delay="1h").signal_with_start("first", "more", 1, flow)
    for _ in range(4):
        stage.now += 1
        await engine.sweep()
    assert (await first.info()).status == "pending"
    assert (await second.info()).status == "completed"
    assert await stage.due_in("first") > 3500


async def test_signal_to_a_run_that_waits_for_its_offers_time_does_not_cost_its_turn(stage, app):
    @app.workflow(limit=Limit("api", rate="1/min"))
    async def flow(ctx):
        pass

    runs = [await stage.start(app, flow, id=id) for id in ("first", "second", "third")]
    engine = stage.engine(app)
    for run in runs:
        await engine.wake(run.id)
    await stage.wait_until_due(record_of("api"))
    await engine.wake(record_of("api"))
    await engine.wake("second")
    await runs[1].send_signal("early")
    await engine.wake("second")
    await stage.wait_until_due("second")
    await engine.wake("second")
    assert await status(runs[1]) == "completed"
