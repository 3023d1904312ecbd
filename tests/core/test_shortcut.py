"""A replay gives recorded results without suspending their task, and no workflow can tell."""

import asyncio
import contextlib
import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from tests.core.stage import status
from torpor import NotDurable, Retry
from torpor.engine import Engine
from torpor.replay import loop
from torpor.replay.execution import Execution


async def echo(value):
    return value


async def dawdle(rounds):
    for _ in range(rounds):
        await asyncio.sleep(0)
    return rounds


async def fail():
    raise ValueError("Declined.")


async def a_task_that_is_ready(ctx, seen):
    async def other():
        seen.append("other")

    task = asyncio.create_task(other())
    seen.append(await ctx.run(echo, "step"))
    await task


async def a_callback_that_is_ready(ctx, seen):
    asyncio.get_running_loop().call_soon(seen.append, "callback")
    seen.append(await ctx.run(echo, "step"))


async def a_task_that_has_cancelled_itself(ctx, seen):
    asyncio.current_task().cancel()
    try:
        await ctx.run(echo, "step")
    except asyncio.CancelledError:
        asyncio.current_task().uncancel()
        seen.append("cancelled")
    seen.append(await ctx.run(echo, "step"))


async def the_same_in_a_task_that_the_loop_did_not_make(ctx, seen):
    await asyncio.Task(a_task_that_has_cancelled_itself(ctx, seen))


async def a_task_that_as_completed_holds(ctx, seen):
    async def other():
        seen.append("other")

    first = next(iter(asyncio.as_completed([other()])))
    seen.append(await ctx.run(echo, "step"))
    await first


async def a_step_that_ends_after_another(ctx, seen):
    async def other():
        seen.append(await ctx.run(dawdle, 50))

    task = asyncio.create_task(other())
    await asyncio.sleep(0)
    await ctx.run(echo, "first")
    seen.append(await ctx.run(dawdle, 200))
    await task


async def a_step_that_fails(ctx, seen):
    try:
        await ctx.options(retry=Retry(attempts=1)).run(fail)
    except ValueError as error:
        seen.append(str(error))


async def a_coroutine_that_is_driven_by_hand(ctx, seen):
    async def inner():
        seen.append(await ctx.run(echo, "step"))

    coroutine = inner()
    awaited = coroutine.send(None)
    seen.append("suspended")
    await asyncio.wait([awaited])
    with contextlib.suppress(StopIteration):
        coroutine.send(None)


async def a_task_that_starts_at_once(ctx, seen):
    async def inner():
        seen.append(await ctx.run(echo, "step"))

    options = {"eager_start": True} if sys.version_info >= (3, 12) else {}
    task = asyncio.Task(inner(), loop=asyncio.get_running_loop(), **options)
    seen.append("made")
    await task


async def a_step_that_another_thread_awaits(ctx, seen):
    async def wait_for(call):
        await call

    with ctx.unchecked(), ThreadPoolExecutor() as pool:
        attempt = pool.submit(asyncio.run, wait_for(ctx.run(echo, "step")))
        seen.append(isinstance(attempt.exception(), NotDurable))
    await ctx.run(echo, "step")


async def a_step_in_a_scope_that_was_cancelled_earlier(ctx, seen):
    has_ended = asyncio.Event()

    async def other():
        asyncio.current_task().add_done_callback(lambda _: has_ended.set())
        await ctx.run(dawdle, 10_000)

    async with anyio.create_task_group() as group:
        group.start_soon(other)
        with anyio.CancelScope(shield=True):
            await ctx.run(echo, "first")
            group.cancel_scope.cancel()
            await has_ended.wait()
        await ctx.run(echo, "step")
        seen.append("not cancelled")
    seen.append(await ctx.run(echo, "step"))


async def steps_while_a_cancelled_gather_waits_for_them(ctx, seen):
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        for number in range(3):
            seen.append(await ctx.run(echo, number))

    gathering = asyncio.gather(asyncio.Event().wait(), stubborn())
    asyncio.get_running_loop().call_soon(gathering.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await gathering
    seen.append("woken")


async def a_signal_to_another_run(ctx, seen):
    seen.append(await ctx.send_signal(ctx.run_id, "note"))


async def the_order_of_a_set_of_futures(ctx, seen):
    for _ in range(3):
        await ctx.run(echo, "step")
        seen.append(hash(asyncio.get_running_loop().create_future()))


async def the_time_of_each_turn(ctx, seen):
    for _ in range(3):
        await ctx.run(echo, "step")
        seen.append(ctx.now())


async def random_values(ctx, seen):
    for _ in range(3):
        seen.append(ctx.uuid())
        await ctx.run(echo, "step")
        await ctx.run(echo, "step")


async def turns_of_many_rounds(ctx, seen):
    for _ in range(5):
        for _ in range(40):
            await asyncio.sleep(0)
        seen.append(await ctx.run(echo, "step"))


@pytest.mark.parametrize(
    "body",
    [
        a_task_that_is_ready,
        a_callback_that_is_ready,
        a_task_that_has_cancelled_itself,
        the_same_in_a_task_that_the_loop_did_not_make,
        a_task_that_as_completed_holds,
        a_step_that_ends_after_another,
        a_step_that_fails,
        a_coroutine_that_is_driven_by_hand,
        a_task_that_starts_at_once,
        a_step_that_another_thread_awaits,
        a_step_in_a_scope_that_was_cancelled_earlier,
        steps_while_a_cancelled_gather_waits_for_them,
        a_signal_to_another_run,
        the_order_of_a_set_of_futures,
        the_time_of_each_turn,
        random_values,
        turns_of_many_rounds,
    ],
)
async def test_a_replay_sees_what_the_live_run_saw(stage, app, body, monkeypatch):
    monkeypatch.setattr(loop, "MAX_ROUNDS", 100)
    wakes = []

    def ticking():
        stage.now += 0.001
        return stage.now

    @app.workflow
    async def job(ctx):
        seen = []
        await body(ctx, seen)
        await ctx.run(echo, "last")
        wakes.append(seen)
        await ctx.sleep("1h")

    run = await stage.start(app, job)
    for _ in range(2):
        await stage.wait_until_due()
        await stage.engine(app, clock=ticking).wake("run")
    assert await status(run) == "completed"
    live, replayed = wakes
    assert live
    assert replayed == live


async def test_a_step_during_which_the_run_was_cancelled_is_replayed(stage, app, gate):
    @app.workflow
    async def job(ctx):
        try:
            await ctx.run(work)
        except asyncio.CancelledError:
            await ctx.sleep("1h")
            return "cleaned up"

    async def work():
        await gate.work()

    run = await stage.start(app, job)
    engine = stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)
    await run.cancel()
    engine.nudge("run")
    await wake
    await stage.wait_until_due()
    await stage.engine(app).wake("run")
    assert await run.result(0) == "cleaned up"


async def test_a_fork_sees_its_own_id_from_the_same_turn_on(stage, app):
    wakes = []

    @app.workflow
    async def job(ctx):
        wakes.append([])
        for _ in range(5):
            await ctx.run(echo, "step")
            wakes[-1].append(ctx.run_id)
        await ctx.sleep("1h")

    run = await stage.start(app, job)
    await stage.engine(app).wake("run")
    await run.fork(3, "fork")
    for _ in range(2):
        await stage.wait_until_due("fork")
        await stage.engine(app).wake("fork")
    assert wakes[-1] == wakes[-2] == ["run", "run", "fork", "fork", "fork"]


@pytest.mark.parametrize(("reads_clock", "expected"), [(False, "completed"), (True, "stalled")])
async def test_collecting_another_engine_in_a_turn_changes_nothing(
    stage, app, reads_clock, expected
):
    unclosed = []

    @app.workflow
    async def job(ctx):
        if unclosed:
            unclosed.clear()
            gc.collect()
            if reads_clock:
                time.time()
        await ctx.run(echo, "first")
        await ctx.run(echo, "second")
        await ctx.sleep("1h")

    run = await stage.start(app, job)
    engine = Engine(app, stage.store, linger=0, clock=lambda: stage.now)
    await engine.wake("run")
    unclosed.append(engine)
    del engine
    await stage.wait_until_due()
    await stage.engine(app).wake("run")
    info = await run.info()
    assert info.status == expected
    assert ("reads the clock" in str(info.error)) == reads_clock


async def test_steps_in_a_row_are_replayed_with_few_waits(stage, app, monkeypatch):
    async def helper(ctx, number):
        return await ctx.run(echo, number)

    @app.workflow
    async def job(ctx):
        numbers = [await helper(ctx, number) for number in range(300)]
        await ctx.sleep("1h")
        return sum(numbers)

    run = await stage.start(app, job)
    await stage.engine(app).wake("run")
    await stage.wait_until_due()
    issue, issued = Execution.issue, []
    monkeypatch.setattr(Execution, "issue", lambda *args: issued.append(1) or issue(*args))
    await stage.engine(app).wake("run")
    assert await run.result() == sum(range(300))
    assert len(issued) < 15
