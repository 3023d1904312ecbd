"""`ctx.restart`: a fresh journal under the same id."""

import asyncio

import pytest

from tests.behaviour.support import Notes, after, echo, events, failure
from torpor import PromiseNotFound, RunCancelled, current_step


def test_restart_goes_on_with_new_arguments_and_a_fresh_journal(begin):
    notes = Notes()

    async def flow(ctx, n: int):
        await ctx.run(notes.note, n)
        if n < 2:
            await ctx.sleep("1h")
            await ctx.restart(n=str(n + 1))
            await ctx.run(notes.note, "never reached")
        return ctx.run_id, ctx.now()

    sim, run = begin(flow, 0)
    assert run.result() == ("run", after(hours=2))
    assert notes == [0, 1, 2]
    assert len(events(run, "called")) == 1
    assert sim.start("run", flow, 0).result() == run.result()


def test_restart_keeps_unread_signals_and_their_keys(begin):
    async def flow(ctx, got):
        signal = await ctx.wait_for_signal("item")
        if signal.payload is None:
            return got
        return await ctx.restart([*got, signal.payload])

    sim, run = begin(flow, [])
    for item in "abc":
        run.send_signal("item", item, key=item)
    sim.advance(0)
    run.send_signal("item", "a", key="a")
    run.send_signal("item")
    assert run.result() == ["a", "b", "c"]


def test_restart_gives_new_keys_uuids_children_and_promises(app, begin):
    @app.workflow
    async def who(ctx):
        return ctx.run_id

    async def flow(ctx, before):
        made = [(await ctx.promise()).id, ctx.uuid(), ctx.random().random(), await ctx.call(who)]
        made.append(await ctx.run(lambda: current_step().key))
        if not before:
            await ctx.restart(made)
        ctx.report(before[0])
        await ctx.sleep("1h")
        return before + made

    sim, run = begin(flow, [])
    with pytest.raises(PromiseNotFound):
        sim.resolve(run.info().progress, "for the old journal")
    assert len(set(run.result())) == 10


def test_restart_is_not_caught_by_except_exception_and_finishes_issued_steps(result_of):
    notes = Notes()

    async def flow(ctx, again):
        if not again:
            return "restarted"
        asyncio.create_task(ctx.run(notes.note, "issued"))
        asyncio.create_task(ctx.sleep("1d"))
        await asyncio.sleep(0)
        try:
            await ctx.restart(False)
        except Exception:
            return "caught"

    assert result_of(flow, True) == "restarted"
    assert notes == ["issued"]


def test_restart_works_from_inside_a_task_group(result_of):
    async def flow(ctx, again):
        if not again:
            return "restarted"
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.sleep("1d"))
            group.create_task(ctx.restart(False))
        return "went on"

    assert result_of(flow, True) == "restarted"


def test_caller_gets_the_result_of_a_child_that_restarted(app, result_of):
    @app.workflow
    async def count(ctx, n):
        return await ctx.run(echo, n) if n == 2 else await ctx.restart(n + 1)

    async def flow(ctx):
        return await ctx.call(count, 0)

    assert result_of(flow) == 2


def test_restart_with_bad_arguments_fails_the_run_with_the_cause(begin):
    async def flow(ctx, count: int):
        await ctx.restart("many")

    assert "count" in str(failure(begin(flow, 1)[1]))


def test_run_that_keeps_restarting_can_be_cancelled(begin):
    async def flow(ctx):
        await ctx.wait_for_signal("again")
        await ctx.restart()

    _, run = begin(flow)
    run.send_signal("again")
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()


def test_restart_runs_finally_blocks_and_cancels_children(app, begin):
    notes = Notes()

    @app.workflow
    async def child(ctx):
        await ctx.sleep("1d")

    async def flow(ctx, again):
        if again:
            asyncio.create_task(ctx.options(id="child").call(child))
            await ctx.sleep("1h")
            try:
                await ctx.restart(False)
            finally:
                await ctx.run(notes.note, "cleaned up")

    sim, run = begin(flow, True)
    sim.advance("1h")
    assert (run.info().status, sim.get("child").info().status) == ("completed", "cancelled")
    assert notes == ["cleaned up"]
