"""What arrives while a step is running: a cancel, a suspend, a signal, a timer, a shutdown."""

import asyncio
import threading
import time

import pytest

from tests.behaviour.support import ONCE, Notes
from tests.core.stage import kill, status, until
from torpor import App, RunFinished, current_step


async def recorded(run, type):
    async with asyncio.timeout(60):
        while type not in [event.type for event in await run.history()]:
            await asyncio.sleep(0.001)


@pytest.fixture
def notes(app, gate):
    notes = Notes()

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.run(notes.note, await ctx.options(retry=ONCE).run(gate.work))
        except asyncio.CancelledError:
            await ctx.run(lambda: notes.append(f"cleaned up beside {gate.running}"))
            raise

    return notes


async def test_cancel_reaches_a_long_step_with_no_ring(stage, app, gate, notes):
    run = await stage.start(app, "flow")
    wake = stage.wake(stage.engine(app))
    await gate.reached(1)
    await run.cancel()
    await wake
    assert (await status(run), notes) == ("cancelled", ["cleaned up beside []"])


async def test_cancel_waits_for_a_def_step_which_can_see_that_it_is_unwanted(stage, app):
    notes, steps, may_return = Notes(), [], threading.Event()

    def work():
        steps.append(current_step())
        may_return.wait(60)
        notes.append("returned")

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.run(work)
        finally:
            await ctx.run(notes.note, "cleaned up")

    run, engine = await stage.start(app, flow), stage.engine(app)
    wake = stage.wake(engine)
    await until(lambda: steps)
    await run.cancel()
    await engine.wake("run")
    await until(lambda: steps[0].cancelled)
    await recorded(run, "cancelling")
    may_return.set()
    await wake
    assert (await status(run), notes) == ("cancelled", ["returned", "cleaned up"])


async def test_retry_does_not_take_an_early_return_for_the_result_of_a_cancelled_step(
    stage, app, gate
):
    steps, may_look = [], threading.Event()

    def copy():
        steps.append(current_step())
        may_look.wait(60)
        return "half" if current_step().cancelled else "all"

    @app.workflow
    async def flow(ctx):
        async with asyncio.TaskGroup() as group:
            copied = group.create_task(ctx.run(copy))
            group.create_task(ctx.options(retry=ONCE).run(gate.work))
        return copied.result()

    run = await stage.start(app, flow)
    wake = stage.wake(stage.engine(app))
    await until(lambda: steps and gate.running)
    gate.end(object())  # It cannot be stored, so the step fails.
    await recorded(run, "raised")
    may_look.set()
    await wake
    await run.retry()
    wake = stage.wake(stage.engine(app))
    await gate.reached(2)
    gate.end()
    await wake
    assert await run.result(0) == "all"


async def test_cancel_just_before_a_step_ends_stops_the_next_one(stage, app, gate, notes):
    run = await stage.start(app, "flow")
    wake = stage.wake(stage.engine(app))
    await gate.reached(1)
    await run.cancel()
    gate.end("the next step")
    await wake
    assert (await status(run), notes) == ("cancelled", ["cleaned up beside []"])


@pytest.mark.parametrize("force", [False, True], ids=["gently", "by force"])
@pytest.mark.parametrize("lag", range(8))
async def test_cancel_during_the_last_step_gives_one_final_state(stage, app, gate, force, lag):
    @app.workflow
    async def flow(ctx):
        return await ctx.run(gate.work)

    run = await stage.start(app, flow)
    wake = stage.wake(stage.engine(app))
    await gate.reached(1)
    gate.end()
    for _ in range(lag):
        await asyncio.sleep(0)
    try:
        await run.cancel(force)
        allowed = {"cancelled"} if force else {"cancelled", "completed"}
    except RunFinished:
        allowed = {"completed"}
    await wake
    await stage.engine(app).sweep()
    (ending,) = [e.type for e in await run.history() if e.type in ("cancelled", "completed")]
    assert ending == await status(run)
    assert ending in allowed


async def test_forced_cancel_stops_the_step_and_runs_no_clean_up(stage, app, gate, notes):
    run, engine = await stage.start(app, "flow"), stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)
    await run.cancel(force=True)
    await engine.wake("run")
    await wake
    await until(lambda: not gate.running)
    assert (await status(run), notes) == ("cancelled", [])


async def test_step_cut_off_by_a_crash_does_not_run_again_after_a_cancel(stage, app, gate, notes):
    run = await stage.start(app, "flow")
    wake = stage.wake(stage.engine(app))
    await gate.reached(1)
    await kill(wake)
    await run.cancel()
    stage.now += 31
    await stage.engine(app).wake("run")
    assert (await status(run), len(gate.attempts)) == ("cancelled", 1)


async def test_suspend_lets_the_running_step_finish_and_starts_no_other(stage, app, gate, notes):
    run, engine = await stage.start(app, "flow"), stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)
    await run.suspend()
    gate.end("kept")
    await wake
    assert (await status(run), notes, await stage.due_in()) == ("suspended", [], None)
    await run.resume()
    await stage.engine(app).wake("run")
    assert (await status(run), notes, len(gate.attempts)) == ("completed", ["kept"], 1)


@pytest.mark.parametrize("winner", ["signal", "timer"])
async def test_signal_or_timer_wins_a_race_with_a_running_step(stage, app, gate, winner):
    @app.workflow
    async def flow(ctx):
        step = asyncio.create_task(ctx.run(gate.work))
        signal = await ctx.wait_for_signal("go", timeout=5)
        step.cancel()
        return "signal" if signal else "timer"

    run, engine = await stage.start(app, flow), stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)
    if winner == "signal":
        await run.send_signal("go")
    stage.now += 5
    await engine.wake("run")
    await wake
    assert (await run.result(0), gate.running) == (winner, [])


async def test_stopping_engine_finishes_its_step_and_releases_the_run(stage, app, gate, notes):
    run, engine = await stage.start(app, "flow"), stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)
    engine.stop(20)
    gate.end("kept")
    await wake
    assert (notes, await stage.due_in()) == ([], 0)
    await stage.engine(app).wake("run")
    assert (await status(run), notes, len(gate.attempts)) == ("completed", ["kept"], 1)


async def test_step_that_outlasts_the_grace_is_handed_over_and_loses_no_attempt(
    stage, app, gate, notes
):
    run, engine = await stage.start(app, "flow"), stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)
    engine.stop(20)
    stage.now += 20
    await wake
    wake = stage.wake(stage.engine(app))
    await gate.reached(2)
    gate.end("second")
    await wake
    assert (await status(run), notes) == ("completed", ["second"])


async def test_retry_goes_on_with_a_step_that_a_shutdown_cut_off_after_the_failure(
    stage, app, gate
):
    @app.workflow
    async def flow(ctx):
        charge = ctx.options(retry=ONCE).run(gate.work, "charge")
        return await asyncio.gather(charge, ctx.run(gate.work, "ship"))

    run, engine = await stage.start(app, flow), stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(2)
    gate.end(object(), attempt=0)  # It cannot be stored, so the step fails.
    await recorded(run, "raised")
    engine.stop(20)
    stage.now += 20
    await wake
    await run.retry()
    wake = stage.wake(stage.engine(app))
    await until(lambda: wake.done() or len(gate.running) == 2)
    assert gate.running == ["charge", "ship"]
    gate.end("charged", attempt=2)
    gate.end("shipped", attempt=3)
    await wake
    assert await run.result(0) == ["charged", "shipped"]


async def test_clean_up_waits_for_every_step_of_a_cancelled_gather(stage, app):
    notes, steps, may_return = Notes(), [], threading.Event()

    def book():
        steps.append(current_step())
        may_return.wait(60)
        notes.append("booked")

    @app.workflow
    async def flow(ctx):
        try:
            await asyncio.gather(ctx.sleep("1d"), ctx.run(book))
        finally:
            await ctx.run(notes.note, "undone")

    run, engine = await stage.start(app, flow), stage.engine(app)
    wake = stage.wake(engine)
    await until(lambda: steps)
    await run.cancel()
    engine.nudge("run")
    await recorded(run, "dropped")
    may_return.set()
    await wake
    assert notes == ["booked", "undone"]


async def test_lease_is_renewed_while_on_trouble_is_at_work(stage, app):
    calls, may_return = [], asyncio.Event()

    @app.on_trouble
    async def page(info):
        calls.append(info.id)
        await may_return.wait()

    @app.workflow
    async def flow(ctx):
        raise OSError

    await stage.start(app, flow)
    wake = stage.wake(stage.engine(app, lease=0.1))
    await until(lambda: calls)
    stage.now += 60
    async with asyncio.timeout(60):
        while await stage.due_in() <= 0:
            await asyncio.sleep(0.01)
    await stage.engine(app).wake("run")
    may_return.set()
    await wake
    assert calls == ["run"]


@pytest.mark.parametrize("at_most_once", [False, True])
async def test_failure_of_a_step_that_only_a_stalled_turn_cancelled_is_recorded(
    stage, gate, at_most_once
):
    async def charge():
        if await gate.work() == "declined":
            raise ConnectionError

    def shop(is_broken):
        app = App("shop")

        @app.workflow
        async def flow(ctx):
            charged = asyncio.create_task(ctx.options(at_most_once=at_most_once).run(charge))
            await ctx.wait_for_signal("go")
            if is_broken:
                charged.cancel()
                time.time()
            await charged

        return app

    broken = shop(is_broken=True)
    run = await stage.start(broken, "flow")
    wake = stage.wake(stage.engine(broken))
    await gate.reached(1)
    await run.send_signal("go")
    await recorded(run, "signalled")
    gate.end("declined")
    await wake
    assert await status(run) == "stalled"
    await run.retry()
    wake = stage.wake(stage.engine(shop(is_broken=False)))
    await until(lambda: wake.done() or gate.running)
    errors = [event.error for event in await run.history() if event.error]
    assert errors
    assert all("ConnectionError" in error for error in errors)
