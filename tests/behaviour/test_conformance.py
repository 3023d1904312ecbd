"""The patterns of AWS's conformance list for Lambda durable functions, in plain asyncio.

Its groups for steps, waits, children, callbacks and remote calls are the topics steps, retries,
sleeps, children and promises. Here are the rest: polling, parallel and map.
"""

import asyncio

import pytest

from tests.behaviour.support import ONCE, START, CardDeclined, Notes, after, decline, echo


async def item(ctx, hours, fails=False):
    """A branch that sleeps, and then runs a step."""
    await ctx.sleep(hours * 3600)
    return await (ctx.options(retry=ONCE).run(decline) if fails else ctx.run(echo, hours))


def test_polling_goes_on_until_the_condition_holds(result_of):
    states = iter(["queued", "running", "done"])

    async def flow(ctx):
        delay = 60
        while await ctx.run(lambda: next(states)) != "done":
            await ctx.sleep(delay)
            delay *= 2
        return ctx.now()

    assert result_of(flow) == after(minutes=3)


def test_polling_gives_up_at_its_deadline(result_of):
    polls = Notes()

    async def flow(ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(150):
                while not await ctx.run(polls.note, False):
                    await ctx.sleep("1m")
        return ctx.now()

    assert (result_of(flow), len(polls)) == (after(seconds=150), 3)


def test_map_over_nothing_gives_nothing(result_of):
    async def flow(ctx):
        return await asyncio.gather(*(item(ctx, hours) for hours in [])), ctx.now()

    assert result_of(flow) == ([], START)


def test_map_keeps_the_order_of_its_items_and_its_branches_sleep_together(result_of):
    async def flow(ctx):
        return await asyncio.gather(*(item(ctx, hours) for hours in (2, 0, 1))), ctx.now()

    assert result_of(flow) == ([2, 0, 1], after(hours=2))


def test_map_fails_fast_and_starts_nothing_more(result_of):
    notes = Notes()

    async def slow(ctx):
        await ctx.sleep("2h")
        await ctx.run(notes.note, "too late")

    async def flow(ctx):
        with pytest.raises(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(slow(ctx))
                group.create_task(item(ctx, 1, fails=True))
        failed = ctx.now()
        await ctx.sleep("1d")
        return failed

    assert (result_of(flow), notes) == (after(hours=1), [])


def test_map_may_keep_each_failure_beside_the_results(result_of):
    async def flow(ctx):
        branches = item(ctx, 0, fails=True), item(ctx, 1)
        error, value = await asyncio.gather(*branches, return_exceptions=True)
        return error.code, value

    assert result_of(flow) == (51, 1)


def test_first_success_wins(result_of):
    async def flow(ctx):
        for each in asyncio.as_completed([item(ctx, 9), item(ctx, 1, fails=True), item(ctx, 2)]):
            try:
                return await each, ctx.now()
            except CardDeclined:
                continue
        raise LookupError("all failed")

    assert result_of(flow) == (2, after(hours=2))


@pytest.mark.parametrize(("tolerated", "outcome"), [(2, [3]), (1, "too many")])
def test_map_tolerates_a_number_of_failures(result_of, tolerated, outcome):
    async def flow(ctx):
        results, failures = [], 0
        for each in asyncio.as_completed([item(ctx, h, fails=h < 3) for h in (0, 1, 3)]):
            try:
                results.append(await each)
            except CardDeclined:
                failures += 1
                if failures > tolerated:
                    return "too many"
        return results

    assert result_of(flow) == outcome


def test_semaphore_caps_how_many_branches_go_at_once(result_of):
    async def flow(ctx):
        slots = asyncio.Semaphore(2)

        async def branch(hours):
            async with slots:
                await item(ctx, hours)
                return ctx.now()

        return await asyncio.gather(*map(branch, (1, 2, 1)))

    assert result_of(flow) == [after(hours=1), after(hours=2), after(hours=2)]


def test_maps_nest_and_mix_children_with_steps(app, result_of):
    @app.workflow
    async def row(ctx, cells):
        return await asyncio.gather(*(item(ctx, hours) for hours in cells))

    async def flow(ctx):
        return await asyncio.gather(ctx.call(row, [1, 0]), ctx.call(row, []), ctx.run(echo, "step"))

    assert result_of(flow) == [[1, 0], [], "step"]
