"""Races that the simulation meets too seldom to guard against by itself."""

import asyncio

import pytest

from tests.core.stage import die_in_mid_write, status
from torpor import Client
from torpor.control.table import StoredRun


async def test_timeout_does_not_beat_an_event_whose_name_has_been_used_again(stage, app):
    @app.workflow
    async def waiter(ctx, timeout):
        event = await ctx.wait_for_event("paid", timeout=timeout)
        return event and event.payload

    run = await stage.start(app, waiter, 5)
    engine = stage.engine(app)
    await engine.wake("run")
    await Client(stage.engine(app).control).publish("paid", "in time", keep=0)
    stage.now += 6

    async def open_the_name_again_first(load, id):
        if id.startswith("event/"):
            del engine.store.around["load"]
            await stage.start(app, waiter, None, id="other")
            await stage.engine(app).wake("other")
        return await load(id)

    engine.store.around["load"] = open_the_name_again_first
    await engine.wake("run")
    assert not engine.store.around
    assert await run.result(0) == "in time"


async def start_twice(stage, app, worker, others=()):
    """As when the reply is lost, and the run is worked and deleted before the next try.

    The `others` are woken after it, and before the delete.
    """
    starter = stage.engine(app)

    async def send_twice(create):
        await create()
        for id in "run", *others:
            await worker.wake(id)
        await worker.control.delete("run", force=True)
        return await create()

    await starter.deploy()
    starter.store.once("create", send_twice)
    return await Client(starter.control).start("run", "flow")


async def test_start_that_is_sent_again_after_its_run_was_deleted_gets_a_whole_journal(stage, app):
    @app.workflow
    async def flow(ctx):
        await ctx.sleep(5)
        await ctx.sleep(5)
        return "done"

    worker = stage.engine(app)
    run = await start_twice(stage, app, worker)
    stage.now += 5
    await worker.wake("run")
    for _ in range(2):
        if await status(run) != "completed":
            await stage.wait_until_due()
            await stage.engine(app).wake("run")
    assert await run.result(0) == "done"


async def test_copy_from_before_a_delete_does_not_stand_in_for_the_run_stored_again(stage, app):
    outcomes = iter(["from before the delete", "its own"])

    @app.workflow
    async def flow(ctx):
        outcome = await ctx.run(lambda: next(outcomes))
        await ctx.sleep(5)
        return outcome

    worker = stage.engine(app)
    run = await start_twice(stage, app, worker)
    await stage.engine(app).wake("run")
    await stage.wait_until_due()
    await worker.wake("run")
    assert await run.result(0) == "its own"


async def test_run_stored_again_hears_from_a_child_that_has_already_reported(stage, app):
    charges = []

    @app.workflow
    async def pay(ctx):
        await ctx.run(lambda: charges.append(5))
        return "paid"

    @app.workflow
    async def flow(ctx):
        return await ctx.options(id="child").call(pay)

    worker = stage.engine(app)
    run = await start_twice(stage, app, worker, others=["child"])
    await worker.wake("run")
    assert await status(run) == "completed"
    assert await run.result(0) == "paid"
    assert charges == [5]


@pytest.mark.parametrize("others", [["shared"], []], ids=["watch read", "watch unread"])
async def test_run_stored_again_joins_again_after_its_watch_was_taken_back(stage, app, others):
    @app.workflow
    async def shared(ctx):
        await ctx.wait_for_signal("go")
        return "paid"

    @app.workflow
    async def flow(ctx):
        return await ctx.options(id="shared").call(shared)

    joined = await stage.start(app, shared, id="shared")
    worker = stage.engine(app)
    await worker.wake("shared")
    run = await start_twice(stage, app, worker, others)
    await worker.wake("run")
    await joined.send_signal("go")
    for id in "shared", "run":
        await worker.wake(id)
    assert await status(run) == "completed"
    assert await run.result(0) == "paid"


async def test_run_stored_again_hears_from_a_child_that_is_starting_afresh(stage, app):
    @app.workflow
    async def job(ctx):
        await ctx.wait_for_signal("go")
        return "paid"

    @app.workflow
    async def flow(ctx):
        return await ctx.options(id="child").call(job)

    worker, starter, childs_worker = (stage.engine(app) for _ in range(3))
    has_reported, may_restart = asyncio.Event(), asyncio.Event()
    childs_wakes = []

    async def hold_up_the_restart(commit, before, after, *args, **conditions):
        if after.incarnation != before.incarnation:
            has_reported.set()
            await may_restart.wait()
        return await commit(before, after, *args, **conditions)

    async def send_twice(create):
        await create()
        await worker.wake("run")
        for _ in range(2):
            await Client(worker.control).signal_with_start("child", "go", None, job)
        childs_wakes.append(stage.wake(childs_worker, "child"))
        await has_reported.wait()
        await worker.wake("run")
        await worker.control.delete("run")
        return await create()

    childs_worker.store.around["commit"] = hold_up_the_restart
    await starter.deploy()
    starter.store.once("create", send_twice)
    run = await Client(starter.control).start("run", flow)
    await worker.wake("run")
    may_restart.set()
    await childs_wakes[0]
    await worker.wake("run")
    assert await status(run) == "completed"


async def die_after_call(stage, app, method):
    """Wake the run, kill that wake in a write that then lands, and wait out its lease."""
    engine = stage.engine(app)
    await engine.deploy()
    write = await die_in_mid_write(stage, engine, "run", method)
    await write()
    await stage.wait_until_due()


async def test_repeated_call_does_not_start_a_child_again_that_goes_as_it_is_read(stage, app):
    charges = []

    @app.workflow
    async def pay(ctx):
        await ctx.run(lambda: charges.append(5))

    @app.workflow
    async def flow(ctx):
        await ctx.options(id="child").call(pay)

    async def end_and_delete_the_child(load, id):
        if id != "child":
            return await load(id)
        del repeater.store.around["load"]
        await worker.wake("child")
        ended = await load(id)
        await worker.control.delete("child")
        return ended

    run = await stage.start(app, flow)
    await die_after_call(stage, app, "create")
    worker, repeater = stage.engine(app), stage.engine(app)
    repeater.store.around["load"] = end_and_delete_the_child
    await repeater.wake("run")
    await worker.wake("child")
    assert not repeater.store.around
    assert await status(run) == "completed"
    assert charges == [5]


async def test_repeated_call_is_remembered_once(stage, app):
    @app.workflow
    async def shared(ctx):
        await ctx.wait_for_signal("never")

    @app.workflow
    async def flow(ctx):
        await ctx.options(id="shared").call(shared)

    await stage.start(app, shared, id="shared")
    await stage.start(app, flow)
    for _ in range(3):
        await die_after_call(stage, app, "append")
    await stage.engine(app).wake("shared")
    assert len(StoredRun.of(await stage.store.load("shared")).state.links) == 1
