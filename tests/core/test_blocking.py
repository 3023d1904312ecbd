"""An `async def` step that blocks its worker's event loop."""

import asyncio
import threading
import time

import pytest

from torpor import App, Retry, RunFailed, Worker, connect, current_step

ONCE = Retry(attempts=1)


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


async def test_a_worker_keeps_its_leases_while_a_step_blocks_it(url, caplog):
    app = App("shop")
    began, blocking, done = [], threading.Event(), threading.Event()

    async def bystander():
        began.append("bystander")
        while not blocking.is_set():
            await asyncio.sleep(0.01)

    async def export():
        began.append("export")
        while "bystander" not in began:
            await asyncio.sleep(0.01)
        blocking.set()
        time.sleep(5)

    @app.workflow
    async def job(ctx, which: str):
        await ctx.run(export if which == "export" else bystander)
        return await ctx.run(str.upper, which)

    async def rival():
        blocking.wait(60)
        async with Worker(app, url, lease=2):
            await asyncio.to_thread(done.wait, 60)

    rivalry = asyncio.create_task(asyncio.to_thread(asyncio.run, rival()))
    try:
        async with Worker(app, url, lease=2), connect(url) as client:
            runs = [await client.start(which, job, which) for which in ("export", "bystander")]
            assert [await run.result(60) for run in runs] == ["EXPORT", "BYSTANDER"]
    finally:
        done.set()
        await rivalry
    assert sorted(began) == ["bystander", "export"]
    assert "The event loop is blocked" in caplog.text
    assert "time.sleep(5)" in caplog.text


@pytest.mark.parametrize("limit", ["timeout", "heartbeat"])
async def test_blocking_does_not_time_out_another_runs_step(url, app, limit):
    patient_began, blocked = asyncio.Event(), asyncio.Event()

    async def patient():
        patient_began.set()
        await blocked.wait()
        await asyncio.sleep(0.05)
        current_step().heartbeat()
        return "in time"

    async def hog():
        await patient_began.wait()
        time.sleep(1.5)
        blocked.set()

    @app.workflow
    async def victim(ctx):
        return await ctx.options(retry=ONCE, **{limit: 1}).run(patient)

    @app.workflow
    async def culprit(ctx):
        await ctx.run(hog)

    async with Worker(app, url), connect(url) as client:
        await client.start("culprit", culprit)
        assert await (await client.start("victim", victim)).result(60) == "in time"


async def test_a_steps_own_blocking_counts_against_its_timeout(url, app):
    async def crawl():
        for _ in range(100):
            time.sleep(0.1)
            await asyncio.sleep(0)

    @app.workflow
    async def job(ctx):
        await ctx.options(retry=ONCE, timeout=0.3).run(crawl)

    async with Worker(app, url), connect(url) as client:
        with pytest.raises(RunFailed, match="timeout of 0.3 s"):
            await (await client.start("run", job)).result(60)
