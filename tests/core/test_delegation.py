"""What the engine offers a platform that watches the due times, or works each record, itself."""

from torpor import App
from torpor.model.timer import FRESH, Ring

app = App("delegation")


@app.workflow
async def nap(ctx, seconds: float):
    await ctx.sleep(seconds)


async def test_fresh_ring_that_is_early_is_not_dropped_as_stale(stage):
    await stage.start(app, nap, 60)
    engine = stage.engine(app)
    await engine.wake("run")
    stage.bell.rings.clear()
    await engine.wake(Ring("run", "stale"))
    assert stage.bell.rings == []
    await engine.wake(Ring("run", FRESH))
    assert stage.bell.rings == [(Ring.current(await stage.store.load("run")), stage.now + 60)]


async def test_engine_with_a_delegate_hands_over_what_is_overdue_and_works_nothing(stage):
    handed = []

    async def delegate(id):
        handed.append(id)

    run = await stage.start(app, nap, 0)
    engine = stage.engine(app, delegate=delegate)
    stage.now += 119
    assert await engine.sweep(late=120) == 0
    stage.now += 2
    assert await engine.sweep(late=120) == 1
    await engine.wake("other")
    assert (handed, (await run.info()).status) == (["run", "other"], "pending")


async def test_engine_that_is_given_the_deployment_does_not_read_it(stage):
    deployment = await stage.engine(app).deploy()
    engine = stage.engine(app, deployment=deployment)
    await engine.wake("nobody")
    assert engine.store.calls == ["load"]
