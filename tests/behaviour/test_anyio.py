"""anyio's timeouts, cancel scopes and task groups work around durable calls."""

import asyncio
import contextlib

import anyio
import pytest

from tests.behaviour.support import Notes, after, decline, echo, failure
from torpor import App, NotDurable, Retry, RunCancelled


def slow_step(ctx):
    """It is open for a day, between its attempts."""
    return ctx.options(retry=Retry(delay="1d")).run(decline)


WAITS = {"step": slow_step, "sleep": lambda ctx: ctx.sleep("1d"), "own": lambda _: anyio.sleep(1e5)}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_timeouts_end_a_wait_and_the_workflow_goes_on(result_of, wait):
    async def flow(ctx):
        with anyio.move_on_after(60) as scope:
            await wait(ctx)
        with pytest.raises(TimeoutError), anyio.fail_after(60):
            await wait(ctx)
        with anyio.fail_after(60):
            return [scope.cancelled_caught, await ctx.run(echo, ctx.now())]

    assert result_of(flow) == [True, after(minutes=2)]


@pytest.mark.parametrize("deployed_after", ["30s", "1h"])
def test_timeout_that_has_begun_keeps_its_time_when_a_deploy_lengthens_it(simulate, deployed_after):
    def build(seconds):
        app = App("shop")

        @app.workflow
        async def flow(ctx):
            with pytest.raises(TimeoutError), anyio.fail_after(seconds):
                await slow_step(ctx)
            await ctx.sleep("1d")

        return app

    sim = simulate(build(60))
    run = sim.start("run", "flow")
    sim.advance(deployed_after)
    sim.deploy(build(120))
    run.result()
    assert sim.now() == after(days=1, minutes=1)


def test_deadline_between_two_microseconds_is_reached(result_of):
    async def flow(ctx):
        for n in range(1, 20):
            with anyio.move_on_after(n / 7):
                await ctx.sleep("1d")
        return ctx.now()

    assert result_of(flow) < after(minutes=1)


def test_task_group_cancels_its_tasks_in_one_order_and_lets_them_clean_up(result_of):
    notes = Notes()

    async def branch(ctx, number, order):
        try:
            with anyio.CancelScope():
                await (slow_step(ctx) if number == 0 else ctx.sleep("1d"))
        finally:
            order.append(number)
            with anyio.CancelScope(shield=True):
                await ctx.sleep("1h")
                await ctx.run(notes.note, number)

    async def flow(ctx):
        order = []
        async with anyio.create_task_group() as group:
            for number in range(8):
                group.start_soon(branch, ctx, number, order)
            group.start_soon(ctx.run, echo, "a call as a task")
            await ctx.sleep("1m")
            group.cancel_scope.cancel()
            await ctx.sleep("1d")
        return order

    assert result_of(flow) == [1, 2, 3, 4, 5, 6, 7, 0]
    assert sorted(notes) == [*range(8)]


def test_cancelled_scope_cancels_each_later_wait_of_its_task(result_of):
    async def flow(ctx):
        with anyio.move_on_after(60) as scope:
            for _ in range(3):
                with contextlib.suppress(asyncio.CancelledError):
                    await slow_step(ctx)
            await ctx.sleep("1d")
        return [scope.cancelled_caught, ctx.now()]

    assert result_of(flow) == [True, after(minutes=1)]


def test_cancelling_a_wide_group_cancels_each_task_only_a_few_times(result_of):
    async def branch(ctx, counts):
        try:
            await slow_step(ctx)
        finally:
            counts.append(asyncio.current_task().cancelling())

    async def flow(ctx):
        counts = []
        with anyio.move_on_after(60):
            async with anyio.create_task_group() as group:
                for _ in range(30):
                    group.start_soon(branch, ctx, counts)
        return max(counts)

    assert result_of(flow) < 15


def test_failure_in_a_task_group_stops_the_other_steps(begin):
    async def fail(ctx):
        await ctx.sleep("1m")
        raise ValueError("no")

    async def flow(ctx):
        async with anyio.create_task_group() as group:
            group.start_soon(slow_step, ctx)
            group.start_soon(fail, ctx)

    sim, run = begin(flow)
    assert [type(error) for error in failure(run).exceptions] == [ValueError]
    assert sim.now() == after(minutes=1)


def test_scope_does_not_swallow_the_cancel_of_the_run(begin):
    async def flow(ctx):
        with anyio.move_on_after(3600):
            async with anyio.create_task_group() as group:
                group.start_soon(slow_step, ctx)

    _, run = begin(flow)
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()


def test_thread_fails_the_run_before_it_starts(begin):
    notes = []

    async def flow(ctx):
        await ctx.run(anyio.to_thread.run_sync, int)  # In a step it works, and leaves a thread.
        with contextlib.suppress(Exception):
            await anyio.to_thread.run_sync(notes.append, "ran")
        await asyncio.sleep(60)

    assert isinstance(failure(begin(flow)[1]), NotDurable)
    assert not notes
