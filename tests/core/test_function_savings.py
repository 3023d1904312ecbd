"""What a function saves on a store that bills for each request: a moved due time, and a read."""

import asyncio

import pytest

from tests.core.stage import kill, status, until
from torpor import StoreError
from torpor.engine import Engine


@pytest.fixture
def function(stage, app):
    """Makes engines that have a timer, on a store that bills for due times."""
    stage.store.bills_for_due_times = True
    return lambda: stage.engine(app)


async def test_run_stays_due_under_its_first_lease_and_is_not_taken(stage, gate, run, function):
    wake = stage.wake(function())
    await gate.reached(1)
    assert (await status(run), await stage.due_in()) == ("running", 0)
    stage.now += 29
    other = function()
    await other.sweep()
    assert "commit" not in other.store.calls
    gate.end("done")
    await wake
    assert (await run.result(0), len(gate.attempts)) == ("done", 1)


async def test_sweep_that_met_the_lease_takes_the_run_a_minute_later(stage, gate, run, function):
    wake = stage.wake(function())
    await gate.reached(1)
    await kill(wake)
    sweeper = function()
    await sweeper.sweep()
    stage.now += 60
    sweep = asyncio.create_task(sweeper.sweep())
    await gate.reached(2)
    assert await stage.due_in() == 30
    gate.end("done")
    await sweep
    assert await run.result(0) == "done"


async def test_renewal_moves_the_due_time(stage, gate, run, function):
    engine = function()
    stage.wake(engine)
    await gate.reached(1)
    stage.now += 11
    engine.nudge("run")
    await until(lambda: engine.store.calls.count("commit") == 2)
    assert await stage.due_in() == 30


async def test_worker_moves_the_due_time_at_once(stage, app, gate, run, function):
    stage.wake(Engine(app, stage.store, clock=lambda: stage.now))
    await gate.reached(1)
    assert await stage.due_in() == 30


async def test_record_that_was_read_ahead_serves_one_wake(stage, app, gate, run):
    engine = stage.engine(app)
    await engine.deploy(rung=["run"])
    engine.store.calls.clear()
    wake = stage.wake(engine)
    await gate.reached(1)
    gate.end()
    await wake
    assert "load" not in engine.store.calls
    engine.store.calls.clear()
    await engine.wake("run")
    assert engine.store.calls == ["load"]


@pytest.mark.parametrize("trouble", ["old", "failed"])
async def test_record_is_read_again_if_that_reading_will_not_do(trouble, stage, app, gate, run):
    async def fail_for_the_run(load, id):
        if trouble == "failed" and id == "late":
            raise StoreError("no")
        return await load(id)

    engine = stage.engine(app)
    engine.store.around["load"] = fail_for_the_run
    await engine.deploy(rung=["late"])
    engine.store.around.clear()
    await stage.start(app, "flow", id="late")
    stage.now += 2 * (trouble == "old")
    stage.wake(engine, "late")
    await gate.reached(1)
    assert gate.attempts == [("work", 1)]
