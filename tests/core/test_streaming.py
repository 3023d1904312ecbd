"""Writing a stream: what it costs, crashes, and a writer that has lost its run."""

import asyncio
from itertools import pairwise

import pytest

from tests.behaviour.support import echo
from tests.core.stage import until
from torpor import RunNotFound, current_step
from torpor.model.store import Query
from torpor.testing import Simulator, crash_everywhere


async def streams_in(stage):
    return (await stage.store.list(Query("stream"), None, 10)).records


@pytest.fixture
def steps():
    return []


@pytest.fixture
async def run(stage, app, gate, steps):
    """Its step waits, and the test emits in the step's name."""

    async def work():
        steps.append(current_step())
        await gate.work()

    @app.workflow
    async def flow(ctx):
        await ctx.run(work)

    return await stage.start(app, flow)


@pytest.mark.parametrize("warm", [False, True])
def test_no_crash_loses_or_doubles_what_the_body_emits(app, warm, monkeypatch):
    monkeypatch.setattr("torpor.engine.streaming.BATCH_ITEMS", 2)

    async def speak():
        current_step().emit("word")
        return current_step().attempt

    @app.workflow
    async def flow(ctx, last=False):
        for number in range(3):
            ctx.emit(number)
        attempt = await ctx.run(speak)
        ctx.emit(["spoke in", attempt])
        await ctx.sleep(5)
        ctx.emit("end")
        if not last:
            await ctx.restart(True)

    def scenario(sim):
        items = [*sim.start("run", flow).stream()]
        body = [item.value for item in items if item.step is None]
        assert body == [0, 1, 2, body[3], "end", 0, 1, 2, body[8], "end"]
        for before, item in pairwise(items):
            if isinstance(item.value, list):
                assert (before.value, before.attempt) == ("word", item.value[1])

    assert crash_everywhere(app, scenario, warm=warm) > 30


async def test_writes_are_spaced_however_fast_a_step_emits(stage, app):
    async def speak():
        for number in range(300):
            current_step().emit(number)
            await asyncio.sleep(0.001)

    @app.workflow
    async def flow(ctx):
        await ctx.run(speak)

    run = await stage.start(app, flow)
    clock = asyncio.get_running_loop().time
    began = clock()
    await stage.engine(app).wake("run")
    [stream] = await streams_in(stage)
    assert 2 < stream.pages <= 2 + (clock() - began) * 17
    assert [item.value async for item in run.stream()] == [*range(300)]


async def test_run_that_emits_nothing_never_touches_a_stream(stage, app):
    @app.workflow
    async def flow(ctx):
        await ctx.run(echo, 1)

    await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.deploy()
    engine.store.calls.clear()
    await engine.wake("run")
    assert engine.store.calls == ["load", "read_journal", "commit", "commit"]


async def test_replay_does_not_read_the_stream(stage, app):
    @app.workflow
    async def flow(ctx):
        ctx.emit("body")
        await ctx.run(lambda: current_step().emit("step"))
        await ctx.sleep(60)

    await stage.start(app, flow)
    await stage.engine(app).wake("run")
    await stage.wait_until_due()
    engine = stage.engine(app)
    await engine.deploy()
    engine.store.calls.clear()
    await engine.wake("run")
    assert engine.store.calls == ["load", "read_journal", "commit"]


async def test_reader_follows_a_step_that_is_still_running(stage, app, gate, steps, run):
    stage.wake(stage.engine(app))
    await gate.reached(1)
    items = run.stream()
    for word in "ab":
        steps[0].emit(word)
        assert (await anext(items)).value == word
    gate.end()
    assert await anext(items, None) is None


async def test_step_that_never_stops_emitting_can_be_cancelled(stage, app, gate, steps, run):
    wake = stage.wake(stage.engine(app))
    await gate.reached(1)
    await run.cancel()
    await until(lambda: steps[0].emit("more") or wake.done())
    assert (await run.info()).status == "cancelled"


@pytest.mark.parametrize("freezes", ["before its check", "as it writes"])
async def test_holder_that_lost_its_lease_adds_nothing(stage, app, gate, steps, run, freezes):
    frozen_at = stage.now
    stale = stage.engine(app, clock=lambda: frozen_at)
    stale_wake = stage.wake(stale)
    await gate.reached(1)
    items = run.stream()
    steps[0].emit("old")
    await anext(items)
    thaw = asyncio.Event()

    async def freeze(call):
        await thaw.wait()
        return await call()

    stale.store.once("load" if freezes == "before its check" else "commit", freeze)
    steps[0].emit("stale")
    await until(lambda: not stale.store.around)
    stage.now += 31
    stage.wake(stage.engine(app))
    await gate.reached(2)
    steps[1].emit("new")
    await anext(items)
    thaw.set()
    await stale_wake
    gate.end()
    assert [(item.value, item.attempt) async for item in run.stream()] == [("old", 1), ("new", 2)]


@pytest.mark.parametrize("write", ["create", "commit"])
async def test_writer_leaves_nothing_of_a_run_that_is_deleted(stage, app, gate, steps, run, write):
    engine = stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)
    if write == "commit":
        steps[0].emit("first")
        await anext(run.stream())

    async def delete_first(call):
        await run.delete(force=True)
        return await call()

    engine.store.once(write, delete_first)
    steps[0].emit("secret")
    await wake
    assert await streams_in(stage) == []
    with pytest.raises(RunNotFound):
        await anext(run.stream())


async def test_empty_stream_of_a_writer_that_dies_is_swept(stage, app, gate, steps, run):
    engine = stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)

    async def delete_first_and_die(create):
        await run.delete(force=True)
        await create()
        raise asyncio.CancelledError

    engine.store.once("create", delete_first_and_die)
    steps[0].emit("secret")
    await asyncio.wait([wake])
    assert len(await streams_in(stage)) == 1
    stage.now += 3600
    await stage.engine(app).sweep()
    assert await streams_in(stage) == []


def test_large_stream_is_read_in_bounded_replies(app):
    @app.workflow
    async def flow(ctx):
        await ctx.run(lambda: [current_step().emit("x" * 400_000) for _ in range(8)])

    with Simulator(app) as sim:
        run = sim.start("run", flow)
        assert len([*run.stream()]) == 8
        first = sim._portal.wait(sim._inner.backend.items("run"))
        assert (len(first.items), first.ended) == (3, False)
