"""Labelling a run of format 1 while it is at work, asleep, or being signalled."""

import pytest

from tests.core.stage import status
from torpor import Client, current_step
from torpor.model.lineage import Lineage
from torpor.model.timer import Ring


@pytest.fixture
async def child(stage, app, monkeypatch):
    """An engine, and a run with no labels. After a signal, its step has the store labelled."""
    attempts = []

    async def label():
        attempts.append(stage.now)
        await stage.engine(app).control.backfill.finish()
        current_step().emit("labelled")
        return len(attempts)

    @app.workflow
    async def child(ctx):
        await ctx.wait_for_signal("label", timeout="1h")
        return await ctx.run(label)

    @app.workflow
    async def parent(ctx):
        await ctx.options(id="child").spawn(child)

    async def put_off(self, app, deployment):
        return deployment

    with monkeypatch.context() as old:
        old.setattr("torpor.control.backfill.Backfill.next_page", put_off)
        old.setattr("torpor.control.starting.lineage_below", lambda run: Lineage(run and run.id))
        await stage.start(app, parent)
        engine = stage.engine(app)
        await engine.wake("run")
        await engine.wake("child")
    return engine, Client(engine.control).handle("child")


async def test_label_does_not_take_a_run_from_its_worker(stage, child):
    engine, run = child
    await run.send_signal("label")
    await engine.wake("child")
    assert (await status(run), await run.result(0)) == ("completed", 1)
    assert (await stage.store.load("child")).labels == ("parent:run",)
    assert [item.value async for item in run.stream()] == ["labelled"]


async def test_sleeping_run_has_a_current_ring_after_its_label(stage, child):
    engine, _ = child
    stage.bell.rings.clear()
    await engine.control.backfill.finish()
    record = await stage.store.load("child")
    assert (Ring.current(record), record.due_at) in stage.bell.rings


async def test_label_does_not_put_off_a_signal_that_comes_meanwhile(stage, child):
    async def signal_first(commit):
        await run.send_signal("label")
        return await commit()

    engine, run = child
    engine.store.once("commit", signal_first)
    await engine.control.backfill.finish()
    assert await stage.due_in("child") == 0
