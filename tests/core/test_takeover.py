"""A holder that is known to be dead loses its leases at once, whatever the run's status."""

import asyncio

import pytest

from tests.core.stage import kill, status, until


def is_dead(holder):
    return holder == "dead"


async def test_child_that_ended_and_had_not_reported_is_taken(stage, app):
    @app.workflow
    async def child(ctx):
        return 42

    @app.workflow
    async def parent(ctx):
        return await ctx.options(id="child").call(child)

    run = await stage.start(app, parent)
    dead = stage.engine(app, holder="dead")
    await dead.wake("run")
    dead.store.once("append", lambda call: asyncio.Event().wait())
    wake = stage.wake(dead, "child")
    await until(lambda: "append" in dead.store.calls)
    await kill(wake)
    assert await stage.due_in("child") == 30

    heir = stage.engine(app)
    await heir.reclaim(is_dead)
    await heir.wake("child")
    await heir.wake("run")
    assert await run.result(0) == 42


@pytest.mark.parametrize("signalled", [False, True])
async def test_stalled_run_whose_hook_was_cut_off_is_taken(stage, app, signalled):
    calls = []

    @app.on_trouble
    async def hook(info):
        calls.append(info.status)
        if len(calls) == 1:
            await asyncio.Event().wait()

    @app.workflow
    async def flow(ctx):
        await asyncio.Event().wait()

    run = await stage.start(app, flow)
    wake = stage.wake(stage.engine(app, holder="dead"))
    await until(lambda: calls)
    await kill(wake)
    if signalled:
        await run.send_signal("makes it due")

    heir = stage.engine(app)
    await heir.reclaim(is_dead)
    await heir.wake("run")
    assert calls == ["stalled", "stalled"]


async def test_suspended_run_with_a_step_at_work_is_taken(stage, app, gate):
    @app.workflow
    async def flow(ctx):
        await ctx.run(gate.work)

    run = await stage.start(app, flow)
    dead = stage.engine(app, holder="dead")
    wake = stage.wake(dead)
    await gate.reached(1)
    await run.suspend()
    dead.nudge("run")
    await until(lambda: len(dead.store.pages) > 1 and "suspend" in dead.store.pages[-1])
    await kill(wake)
    assert await status(run) == "suspended"
    await run.resume()

    heir = stage.engine(app)
    await heir.reclaim(is_dead)
    stage.wake(heir)
    await gate.reached(2)


async def test_takeover_loads_no_run_that_has_finished_or_waits_its_turn(stage, app):
    @app.workflow
    async def flow(ctx):
        pass

    for id in "finished", "due":
        await stage.start(app, flow, id=id)
    await stage.engine(app).wake("finished")
    heir = stage.engine(app)
    listed = []

    async def note(method, *args):
        listing = await method(*args)
        listed.extend(listing.records)
        return listing

    heir.store.around["list"] = note
    await heir.reclaim(is_dead)
    assert (listed, heir.store.calls.count("load")) == ([], 0)
