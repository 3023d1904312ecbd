"""A store that is down, or full, while a step's result is waiting to be recorded."""

import asyncio

import pytest

from tests.core.stage import status, until
from torpor import StoreError, StoreUnavailable


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(min(seconds, 0.001)))


def fail(engine, methods, error, when=lambda *args: True):
    """Gives the list of the calls that have failed."""
    failed = []

    async def around(method, *args, **kwargs):
        if when(*args):
            failed.append(args)
            raise error
        return await method(*args, **kwargs)

    engine.store.around.update(dict.fromkeys(methods, around))
    return failed


def has_page(before, after, page):
    return page is not None and "big result" in page


@pytest.mark.parametrize("ends", ["before the outage is noticed", "in the outage"])
async def test_a_result_is_kept_through_an_outage_longer_than_the_lease(
    stage, app, gate, run, ends
):
    engine = stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)
    failed = fail(engine, ["commit", "load"], StoreUnavailable("down"))
    if ends == "in the outage":
        engine.nudge("run")
        await until(lambda: len(failed) > 30)
    gate.end("paid")
    stage.now += 3600
    await until(lambda: len(failed) > 60)
    engine.store.around.clear()
    await wake
    assert (await run.result(0), len(gate.attempts)) == ("paid", 1)


async def test_a_worker_that_saw_the_outage_lets_the_holder_record_its_result_first(
    stage, app, gate, run
):
    holder, rival = stage.engine(app), stage.engine(app)
    await rival.deploy()
    wake = stage.wake(holder)
    await gate.reached(1)
    fail(holder, ["commit", "load"], StoreUnavailable("down"))
    gate.end("paid")
    stage.now += 3600
    failed = fail(rival, ["load"], StoreUnavailable("down"), lambda id: len(failed) < 8)
    await rival.wake("run")
    holder.store.around.clear()
    await wake
    assert (await run.result(0), len(gate.attempts)) == ("paid", 1)


async def test_a_result_with_no_room_is_kept_and_so_is_the_lease(stage, app, gate, run, caplog):
    engine = stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)
    failed = fail(engine, ["commit"], StoreError("The disk is full."), has_page)
    gate.end("big result")
    for _ in range(5):
        stage.now += 20
        failed.clear()
        await until(lambda: len(failed) > 2)
        await stage.engine(app).wake("run")
    engine.store.around.clear()
    await wake
    assert (await run.result(0), len(gate.attempts)) == ("big result", 1)
    assert caplog.text.count("The disk is full.") == 1


async def test_a_result_with_no_room_by_the_time_limit_stalls_and_costs_no_attempt(
    stage, app, gate, run
):
    for attempt in range(1, 8):
        engine = stage.engine(app)
        wake = stage.wake(engine, budget=engine.budget(60))
        await gate.reached(attempt)
        failed = fail(engine, ["commit"], StoreError("The disk is full."), has_page)
        gate.end("big result")
        await until(lambda failed=failed: failed)
        stage.now += 60
        await wake
        assert await status(run) == "stalled"
        assert "The disk is full." in (await run.info()).error
        await stage.wait_until_due()
    wake = stage.wake(stage.engine(app))
    await gate.reached(8)
    gate.end("big result")
    await wake
    assert await run.result(0) == "big result"


async def test_a_wake_with_nothing_to_lose_gives_up(stage, app, gate, run):
    engine = stage.engine(app)
    await engine.deploy()
    fail(engine, ["commit"], StoreUnavailable("down"))
    with pytest.raises(StoreUnavailable):
        await engine.wake("run")
    assert not gate.attempts
