"""A step with no `timeout`, in an invocation that has less time left than the step needs."""

import asyncio

import pytest

from tests.core.stage import status, until
from torpor import Retry, RunFailed
from torpor.engine.doorbell import Doorbell

LIMIT = 100


class Clockwork:
    """Steps that take so many seconds of the stage's time, under invocations of 100 s."""

    def __init__(self, stage, app):
        self.stage = stage
        self.app = app
        self.began = []
        """For each attempt: its length, and how far into its invocation it began."""

    async def take(self, seconds):
        self.began.append((seconds, round(self.stage.now - self.invoked_at)))
        if self.stage.now + seconds < self.budget.end:
            self.stage.now += seconds
            return
        self.stage.now = self.budget.end
        self.engine.nudge("run")
        await asyncio.Event().wait()

    async def work(self, run, used=0):
        """Invoke until the run ends. Other runs' steps take the first `used` seconds of each."""
        for _ in range(10):
            if await status(run) in ("completed", "failed"):
                return
            await self.stage.wait_until_due()
            self.engine = self.stage.engine(self.app)
            self.budget = self.engine.budget(LIMIT)
            self.invoked_at = self.stage.now
            self.stage.now += used
            await self.engine.wake("run", self.budget)


@pytest.fixture
def clockwork(stage, app):
    return Clockwork(stage, app)


@pytest.mark.parametrize("timeout", [None, 3600])
async def test_step_that_began_late_is_cut_off_for_free_and_then_has_a_whole_invocation(
    stage, app, clockwork, timeout
):
    @app.workflow
    async def flow(ctx):
        await ctx.run(clockwork.take, 40)
        await ctx.options(retry=Retry(attempts=1), timeout=timeout).run(clockwork.take, 90)

    run = await stage.start(app, flow)
    await clockwork.work(run)
    assert await status(run) == "completed"
    assert clockwork.began == [(40, 0), *[(90, 40)] * (timeout is None), (90, 0)]


async def test_step_that_was_cut_off_does_not_start_late_again(stage, app, clockwork):
    @app.workflow
    async def flow(ctx):
        await ctx.run(clockwork.take, 40)
        await ctx.options(retry=Retry(attempts=1)).run(clockwork.take, 90)

    await stage.start(app, flow)
    for has_neighbours in False, True:
        clockwork.engine = stage.engine(app)
        clockwork.budget = clockwork.engine.budget(LIMIT)
        clockwork.invoked_at = stage.now
        if has_neighbours:
            clockwork.budget.used = True
            stage.now += 20
        await clockwork.engine.wake("run", clockwork.budget)
    assert (clockwork.began, await stage.due_in()) == ([(40, 0), (90, 40)], 0)


async def test_step_that_always_begins_late_and_never_fits_is_excused_only_once(
    stage, app, clockwork
):
    @app.workflow
    async def flow(ctx):
        await ctx.options(retry=Retry(attempts=2)).run(clockwork.take, 500)

    run = await stage.start(app, flow)
    await clockwork.work(run, used=20)
    assert clockwork.began == [(500, 20)] * 3
    with pytest.raises(RunFailed, match="outlived the function's time limit"):
        await run.result(0)


async def test_step_that_cannot_be_repeated_hands_over_and_does_not_begin_late(
    stage, app, clockwork
):
    @app.workflow
    async def flow(ctx):
        await ctx.run(clockwork.take, 40)
        await ctx.options(at_most_once=True).run(clockwork.take, 90)

    run = await stage.start(app, flow)
    await clockwork.work(run)
    assert (clockwork.began, await status(run)) == ([(40, 0), (90, 0)], "completed")


@pytest.fixture
def pauses(monkeypatch):
    """For how many seconds each wake has asked to wait."""
    asked = []
    wait = Doorbell.wait

    async def note_the_pause(bell, seconds):
        asked.append(seconds)
        await wait(bell, seconds)

    monkeypatch.setattr(Doorbell, "wait", note_the_pause)
    return asked


async def test_wake_does_not_spin_while_a_slow_write_outlasts_its_time(stage, app, pauses):
    @app.workflow
    async def flow(ctx):
        await ctx.publish("paid")

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    budget = engine.budget(LIMIT)

    async def outlast_the_budget(create):
        await until(lambda: pauses)
        stage.now = budget.end + 1
        pauses.clear()
        engine.nudge("run")
        await until(lambda: pauses)
        return await create()

    engine.store.once("create", outlast_the_budget)
    await engine.wake("run", budget)
    assert min(pauses) > 1
    assert await status(run) == "completed"


async def test_wake_does_not_spin_while_a_slow_reply_outlasts_its_workflow(stage, app, pauses):
    @app.workflow
    async def child(ctx):
        pass

    @app.workflow
    async def flow(ctx):
        await ctx.options(id="child").call(child)

    run = await stage.start(app, flow)
    engine = stage.engine(app)

    async def reply_after_the_child_and_a_cancel(create):
        created = await create()
        await stage.engine(app).wake("child")
        await run.cancel()
        pauses.clear()
        engine.nudge("run")
        await until(lambda: pauses)
        return created

    engine.store.once("create", reply_after_the_child_and_a_cancel)
    await engine.wake("run")
    assert min(pauses) > 1
    assert await status(run) == "completed"
