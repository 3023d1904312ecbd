"""A call that is never awaited is never lost in silence."""

import asyncio
import gc
import inspect
import warnings

import pytest

from tests.behaviour.support import Notes, change, decline, echo, failure, stall

# Python warns of a coroutine that was never awaited as it frees it, where nothing can be raised.
pytestmark = pytest.mark.filterwarnings(
    "error:coroutine .* was never awaited", "error::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(autouse=True, scope="module")
def no_garbage_from_other_files():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        gc.collect()


CALLS = {
    "ctx.run": lambda ctx: ctx.run(echo, 1),
    "ctx.sleep": lambda ctx: ctx.sleep("1h"),
    "ctx.sleep_until": lambda ctx: ctx.sleep_until(ctx.now()),
    "ctx.wait_for_signal": lambda ctx: ctx.wait_for_signal("go"),
    "ctx.send_signal": lambda ctx: ctx.send_signal("other", "go"),
    "ctx.promise": lambda ctx: ctx.promise(),
    "ctx.call": lambda ctx: ctx.call("other"),
    "ctx.spawn": lambda ctx: ctx.spawn("other"),
    "ctx.restart": lambda ctx: ctx.restart(),
}


@pytest.mark.parametrize("method", CALLS)
@pytest.mark.varies_only_code("method")
def test_returning_with_a_call_never_awaited_stalls_and_names_its_line(begin, method):
    async def flow(ctx):
        CALLS[method](ctx)
        await ctx.sleep("1h")

    line = CALLS[method].__code__.co_firstlineno
    assert f"{method}() at test_unawaited.py:{line} never awaited" in stall(begin(flow)[1])


def test_restarting_with_a_call_never_awaited_stalls(begin):
    async def flow(ctx, again=True):
        if again:
            [ctx.run(echo, 1)]
            await ctx.restart(False)

    assert "never awaited" in stall(begin(flow)[1])


def test_mended_run_makes_the_calls(simulate):
    notes = Notes()

    async def old(ctx):
        await ctx.run(notes.note, "first")
        [ctx.run(notes.note, who) for who in ("ann", "bob")]

    async def new(ctx):
        await ctx.run(notes.note, "first")
        await asyncio.gather(*[ctx.run(notes.note, who) for who in ("ann", "bob")])

    sim, run = change(simulate, old, new)
    sim.advance("1d")
    assert (run.info().status, notes) == ("completed", ["first", "ann", "bob"])


def test_testing_a_call_for_truth_raises(begin):
    async def flow(ctx):
        return "approved" if ctx.run(bool) else "refused"

    error = failure(begin(flow)[1])
    assert isinstance(error, TypeError)
    assert "right: if await ctx.run(" in str(error)


def test_closed_call_is_dropped_and_a_bare_statement_runs(result_of):
    notes = Notes()

    async def flow(ctx):
        call = ctx.run(notes.note, "dropped")
        call.close()
        ctx.run(notes.note, "bare")

    result_of(flow)
    assert notes == ["bare"]


def test_workflow_that_raises_fails_with_its_own_error(begin):
    async def flow(ctx):
        for call in ctx.run(decline), ctx.run(echo, 1):
            await call

    assert "declined" in str(failure(begin(flow)[1]))


def test_calls_that_a_cancelled_task_held_are_exempt(result_of):
    async def in_turn(calls):
        for call in calls:
            await call

    async def from_queue(queue):
        await (await queue.get())

    async def flow(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(in_turn([ctx.sleep("1d"), ctx.run(echo, 1)]), 60)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(60):
                await in_turn([ctx.sleep("1d"), ctx.run(echo, 2)])
        asyncio.create_task(ctx.run(echo, 3)).cancel()
        queue = asyncio.Queue()
        queue.put_nowait(ctx.sleep("1d"))
        queue.put_nowait(ctx.run(echo, 4))
        asyncio.create_task(from_queue(queue))  # The workflow's end cancels it.
        return "done"

    assert result_of(flow) == "done"


def test_many_calls_among_much_data_are_exempt_too(result_of):
    async def in_turn(data, jobs):
        for _, job in jobs:
            await job["call"]

    async def flow(ctx):
        data = [{"row": [n]} for n in range(10_000)]
        jobs = [(n, {"call": ctx.sleep("1d")}) for n in range(2000)]
        task = asyncio.create_task(in_turn(data, jobs))
        await ctx.sleep("1h")
        task.cancel()
        return "done"

    assert result_of(flow) == "done"


def test_cancel_does_not_excuse_a_call_that_was_thrown_away(begin):
    async def flow(ctx):
        [ctx.run(echo, 1)]
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(60):
                await ctx.sleep("1d")

    assert "never awaited" in stall(begin(flow)[1])


def test_call_is_a_coroutine_to_asyncio_and_to_inspect(result_of):
    async def flow(ctx):
        kept = ctx.run(echo, 1)
        assert inspect.iscoroutine(kept)
        assert inspect.getcoroutinestate(kept) == inspect.CORO_CREATED
        async with asyncio.TaskGroup() as group:
            grouped = group.create_task(ctx.run(echo, 2))
        return [
            await kept,
            grouped.result(),
            *await asyncio.gather(ctx.run(echo, 3), ctx.run(echo, 4)),
            await asyncio.create_task(ctx.run(echo, 5)),
            await asyncio.wait_for(ctx.run(echo, 6), 60),
            await asyncio.shield(ctx.run(echo, 7)),
            *[await each for each in asyncio.as_completed([ctx.run(echo, 8), ctx.sleep(1)])],
        ]

    assert result_of(flow) == [1, 2, 3, 4, 5, 6, 7, 8, None]
