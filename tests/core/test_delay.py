"""A delayed run under a timer, whose rings may be early or repeated."""

import pytest

from torpor import Client
from torpor.model.timer import FRESH, Ring


@pytest.fixture
async def run(stage, app):
    @app.workflow
    async def flow(ctx):
        return ctx.now().timestamp()

    engine = stage.engine(app)
    await engine.deploy()
    stage.bell.rings.clear()
    return await Client(engine.control).options(delay=3600).start("run", flow)


@pytest.mark.parametrize("generation", [None, FRESH, "stale"])
async def test_no_ring_begins_it_early_or_writes_it(stage, app, run, generation):
    await stage.engine(app).wake(Ring("run", generation))
    assert (await stage.store.load("run")).revision == 0
    assert await stage.due_in() == 3600


@pytest.mark.parametrize("act", ["nothing", "signal", "suspend and resume"])
async def test_timer_with_a_short_range_begins_it_on_time(stage, app, run, act):
    begins_at = stage.now + 3600
    if act == "signal":
        await run.send_signal("go")
    elif act != "nothing":
        await run.suspend()
        await run.resume()
    engine = stage.engine(app)
    for _ in range(20):
        if stage.bell.rings:
            ring, at = stage.bell.rings.pop(0)
            stage.now = max(stage.now, min(at, stage.now + 900))
            await engine.wake(ring)
    assert (await run.result(0), stage.bell.rings) == (begins_at, [])
