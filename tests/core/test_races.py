"""Races that the simulation meets too seldom to guard against by itself."""

import pytest

from tests.core.stage import status
from torpor import Client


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
