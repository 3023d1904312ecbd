"""A run's claims and a limit's record, which no transaction spans."""

import asyncio

import pytest

from tests.behaviour.support import echo
from tests.core.stage import status, until
from torpor import Client, Limit, Retry
from torpor.control.limits.claimants import Claimants
from torpor.control.table import StoredRun
from torpor.model.limits import claims_of, digest_key, limit_id

ONE = Limit("one", concurrent=1)
RECORD = limit_id("shop", "one", digest_key(""))


@pytest.fixture
def enter(stage, app):
    """Starts and wakes a run that asks for the place, and keeps it until the signal "leave"."""

    @app.workflow
    async def occupant(ctx):
        async with ctx.hold(ONE):
            await ctx.wait_for_signal("leave")

    async def enter(id):
        run = await stage.start(app, occupant, id=id)
        await stage.engine(app).wake(id)
        return run

    return enter


async def waits_for_the_limit(stage, app, run):
    await stage.engine(app).wake(run.id)
    return (await run.info()).waiting_on == ["limit one"]


async def test_claim_is_stored_before_it_joins_the_queue(stage, app, gate, enter):
    attempts = []

    async def flaky():
        attempts.append(stage.now)
        if len(attempts) == 1:
            raise ConnectionError

    @app.workflow
    async def flow(ctx):
        limited = ctx.options(limit=ONE, retry=Retry(delay=2))
        await asyncio.gather(ctx.run(gate.work), limited.run(flaky))

    async def free_the_place_at_once(append):
        joined = await append()
        await occupant.send_signal("leave")
        await stage.engine(app).wake("occupant")
        return joined

    await stage.start(app, flow)
    engine = stage.engine(app)
    wake = stage.wake(engine)
    await until(lambda: "ConnectionError" in "".join(engine.store.pages))
    occupant = await enter("occupant")
    # The lease is fresh and no turn is taken, so only the claim calls for a commit.
    stage.now += 5
    engine.store.once("append", free_the_place_at_once)
    engine.nudge("run")
    await until(lambda: not engine.store.around)
    gate.end()
    await wake
    await engine.wake("run")
    assert len(attempts) == 2


async def test_place_is_kept_until_the_end_of_its_hold_is_stored(stage, app, gate, enter):
    @app.workflow
    async def flow(ctx):
        async with ctx.hold(ONE):
            await ctx.run(gate.work)
        await ctx.sleep("1h")

    async def freeze_for_the_run(commit, before, *args, **conditions):
        if before.id == "run":
            del engine.store.around["commit"]
            await asyncio.Event().wait()
        return await commit(before, *args, **conditions)

    await stage.start(app, flow)
    engine = stage.engine(app)
    stage.wake(engine)
    await gate.reached(1)
    engine.store.around["commit"] = freeze_for_the_run
    gate.end()
    await until(lambda: not engine.store.around)
    assert await waits_for_the_limit(stage, app, await enter("next"))


async def test_frozen_attempt_does_not_give_back_its_successors_place(stage, app, gate, enter):
    @app.workflow
    async def flow(ctx):
        await ctx.options(limit=ONE).run(gate.work)

    await stage.start(app, flow)
    frozen_at = stage.now
    frozen = stage.wake(stage.engine(app, clock=lambda: frozen_at))
    await gate.reached(1)
    stage.now += 31
    successor = stage.engine(app)
    stage.wake(successor)
    await gate.reached(2)
    gate.end(attempt=0)
    await frozen
    assert await waits_for_the_limit(stage, app, await enter("next"))


async def test_offer_that_comes_after_its_hold_has_begun_changes_nothing(stage, app):
    @app.workflow
    async def flow(ctx):
        async with ctx.hold(Limit("hourly", rate="1/1h")):
            await ctx.wait_for_signal("go")
            await ctx.run(echo, "inside")

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    record, state = StoredRun.of(await stage.store.load("run"))
    [claim] = claims_of(record, state.claims)
    claimants = Claimants(engine.control.table, engine.control.messaging)
    await claimants.call(await claimants.find("run", claim.ticket), stage.now)
    await run.send_signal("go")
    await engine.wake("run")
    assert await status(run) == "completed"


async def test_check_of_an_offer_does_not_undo_the_entry_that_overtook_it(stage, app, enter):
    async def enter_and_leave_first(append):
        await stage.engine(app).wake("second")
        await second.send_signal("leave")
        await stage.engine(app).wake("second")
        return await append()

    first = await enter("first")
    second = await enter("second")
    third = await enter("third")
    await first.send_signal("leave")
    await stage.engine(app).wake("first")
    await stage.wait_until_due(RECORD)
    checker = stage.engine(app)
    checker.store.once("append", enter_and_leave_first)
    await checker.wake(RECORD)
    assert not checker.store.around
    await checker.wake(third.id)
    [limit] = await checker.control.limits()
    assert (limit.holding, limit.waiting) == (1, 0)


async def test_place_from_before_a_restart_is_given_up(stage, app, enter):
    @app.workflow(limit=ONE)
    async def flow(ctx):
        await ctx.wait_for_signal("again")
        await ctx.restart()

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    waiter = await enter("waiter")
    await run.send_signal("again")
    for _ in range(2):
        await engine.wake("run")
    assert not await waits_for_the_limit(stage, app, waiter)


@pytest.mark.parametrize("write", ["create", "delete"])
async def test_entry_that_another_overtakes_is_decided_again(stage, app, enter, write):
    async def let_another_in_first(call):
        await enter("other")
        return await call()

    if write == "delete":
        await (await enter("run")).send_signal("leave")
    else:
        await stage.start(app, "occupant")
    engine = stage.engine(app)
    engine.store.once(write, let_another_in_first)
    await engine.wake("run")
    [limit] = await engine.control.limits()
    assert (limit.holding, limit.waiting) == (1, write == "create")
    assert not await waits_for_the_limit(stage, app, Client(engine.control).handle("other"))


async def test_waiter_is_told_of_a_place_that_its_frozen_wake_took(stage, app):
    @app.workflow
    async def flow(ctx):
        async with ctx.hold(ONE):
            await ctx.wait_for_signal("leave")
        await ctx.sleep("1d")

    frozen = stage.engine(app)
    thaw = asyncio.Event()

    async def freeze(commit):
        is_applied = await commit()
        await thaw.wait()
        return is_applied

    run = await stage.start(app, flow)
    rival = await stage.start(app, flow, id="rival")
    await frozen.deploy()
    frozen.store.once("commit", freeze)
    wake = stage.wake(frozen)
    await until(lambda: not frozen.store.around)
    await stage.engine(app).wake("rival")
    stage.now += 31
    assert await waits_for_the_limit(stage, app, run)
    # That process keeps the room which its wake had found, so it makes no offer.
    await rival.send_signal("leave")
    await frozen.wake("rival")
    thaw.set()
    await wake
    assert await waits_for_the_limit(stage, app, run)
    stage.now += 21
    await stage.engine(app).wake(RECORD)
    assert not await waits_for_the_limit(stage, app, run)
