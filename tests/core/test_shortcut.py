"""A replay gives recorded results without suspending their task, and no workflow can tell."""

import asyncio
import contextlib
import contextvars
import sys
from dataclasses import dataclass

import pytest

from tests.core.stage import status
from torpor.replay import loop
from torpor.replay.execution import Execution

tenant = contextvars.ContextVar("tenant", default="none")


async def echo(value):
    return value


@dataclass
class Stamped:
    number: int

    def __post_init__(self):
        self.tenant = tenant.get()


async def stamp() -> Stamped:
    return Stamped(1)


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


async def a_result_that_reads_a_variable(ctx, seen):
    tenant.set("acme")
    seen.append((await ctx.run(stamp)).tenant)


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
        a_coroutine_that_is_driven_by_hand,
        a_task_that_starts_at_once,
        the_order_of_a_set_of_futures,
        the_time_of_each_turn,
        random_values,
        a_result_that_reads_a_variable,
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
