"""The six steps of a wake, each by what it guards."""

import asyncio

from tests.core.stage import status, until
from torpor.model import journal as j
from torpor.model.journal_text import read_pages
from torpor.replay.execution import Execution
from torpor.replay.matching import ReplayMismatch


async def entries_of(stage):
    record = await stage.store.load("run")
    return read_pages(await stage.store.read_journal(record, 0, record.pages))


async def test_a_run_that_is_not_due_costs_one_read(stage, app):
    @app.workflow
    async def nap(ctx):
        await ctx.sleep("1h")

    await stage.start(app, nap)
    engine = stage.engine(app)
    await engine.wake("run")
    engine.store.calls.clear()
    await engine.wake("run")
    assert engine.store.calls == ["load"]


async def test_a_run_that_another_holds_is_left_alone(stage, app, gate):
    @app.workflow
    async def job(ctx):
        await ctx.run(gate.work)

    run = await stage.start(app, job)
    stage.wake(stage.engine(app))
    await gate.reached(1)
    await run.send_signal("makes it due")
    rival = stage.engine(app)
    await rival.wake("run")
    assert "commit" not in rival.store.calls
    assert len(gate.attempts) == 1


async def test_an_attempt_is_in_the_store_before_it_starts(stage, app):
    async def look():
        return [type(entry).__name__ for entry in await entries_of(stage)]

    @app.workflow
    async def job(ctx):
        return await ctx.run(look)

    run = await stage.start(app, job)
    await stage.engine(app).wake("run")
    assert await run.result(0) == ["Started", "Began", "Called", "Attempted"]


async def test_a_signal_that_comes_as_the_run_parks_is_read_in_the_same_wake(stage, app):
    @app.workflow
    async def job(ctx):
        return (await ctx.wait_for_signal("go")).payload

    run = await stage.start(app, job)
    engine = stage.engine(app)
    await engine.deploy()

    async def signal_first(commit):
        await run.send_signal("go", 7)
        return await commit()

    engine.store.once("commit", signal_first)
    await engine.wake("run")
    assert await run.result(0) == 7


async def test_parking_lets_the_lease_go_and_rings_for_the_sleeps_end(stage, app):
    @app.workflow
    async def job(ctx):
        await ctx.run(abs, -1)
        await ctx.sleep("1h")

    run = await stage.start(app, job)
    await stage.engine(app).wake("run")
    ring, at = stage.bell.rings[-1]
    assert (ring.id, at, await status(run)) == ("run", stage.now + 3600, "waiting")
    stage.now = at
    await stage.engine(app).wake(ring)
    assert await status(run) == "completed"


async def test_a_turn_that_stalls_keeps_its_outcome_and_those_of_the_steps_beside_it(
    stage, app, gate, monkeypatch
):
    @app.workflow
    async def job(ctx):
        return await asyncio.gather(ctx.run(gate.work, "a"), ctx.run(gate.work, "b"))

    take_turn, refused = Execution.take_turn, []

    def refuse_outcomes(self, recorded, *args):
        if type(recorded.turn) is j.Settled:
            refused.append(recorded.turn.position)
            raise ReplayMismatch("it read the clock.")
        return take_turn(self, recorded, *args)

    run = await stage.start(app, job)
    with monkeypatch.context() as faulty:
        faulty.setattr(Execution, "take_turn", refuse_outcomes)
        wake = stage.wake(stage.engine(app))
        await gate.reached(2)
        gate.end("A", attempt=0)
        await until(lambda: refused)
        gate.end("B", attempt=1)
        await wake
    assert "it read the clock" in (await run.info()).error
    await run.retry()
    await stage.engine(app).wake("run")
    assert await run.result(0) == ["A", "B"]
    assert len(gate.attempts) == 2
