"""A process lets go of what it no longer needs, and does not wait for the garbage collector.

Python collects by the number of objects, and not by their size. So a large value in a cycle may
stay for many minutes.
"""

import asyncio
import contextlib
import gc
import weakref
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.core.stage import until
from torpor import Client, Fatal, Worker
from torpor.engine import cache, worker
from torpor.model import recent
from torpor.model.keys import generate_key
from torpor.model.memory import MemoryStore


class Local:
    """What a workflow or a step keeps in a variable."""


ALIVE = weakref.WeakSet()


def new_local():
    local = Local()
    ALIVE.add(local)
    return local


@pytest.fixture(autouse=True)
def no_collector():
    ALIVE.clear()
    gc.disable()
    yield
    gc.enable()


async def fail():
    _local = new_local()
    raise Fatal("No.")


def fail_in_thread():
    _local = new_local()
    raise Fatal("No.")


async def waits(ctx):
    await ctx.wait_for_signal("go")


async def waits_in_branches(ctx):
    async def branch():
        _local = new_local()
        await ctx.wait_for_signal("go")

    await asyncio.gather(branch(), branch())


async def waits_under_a_timeout(ctx):
    async with asyncio.timeout(600), asyncio.TaskGroup() as group:
        group.create_task(waits(ctx))


async def cleans_up(ctx):
    try:
        await waits(ctx)
    finally:
        await ctx.run(abs, 1)


async def raises(ctx):
    raise ValueError("No.")


async def has_a_step_fail(ctx):
    await ctx.run(fail)


async def has_a_thread_fail(ctx):
    await ctx.run(fail_in_thread)


async def catches_a_failure(ctx):
    with contextlib.suppress(Fatal):
        await ctx.run(fail)


async def restarts(ctx):
    await ctx.restart()


WAITING = [waits, waits_in_branches, waits_under_a_timeout, cleans_up]
ENDING = [raises, has_a_step_fail, has_a_thread_fail, catches_a_failure, restarts]


def flow_with_a_local(app, body):
    @app.workflow
    async def flow(ctx):
        _local = new_local()
        await body(ctx)

    return flow


@pytest.mark.parametrize("body", WAITING + ENDING)
async def test_run_that_is_not_kept_is_freed(stage, app, body):
    await stage.start(app, flow_with_a_local(app, body))
    await stage.engine(app, cache=0).wake("run")
    assert (await stage.store.load("run")).revision > 0
    await asyncio.sleep(0.01)  # For a step's thread to go back to its wait.
    assert not ALIVE


@pytest.mark.parametrize("body", WAITING)
async def test_run_that_was_cancelled_is_freed(stage, app, body):
    run = await stage.start(app, flow_with_a_local(app, body))
    engine = stage.engine(app)
    await engine.wake("run")
    assert ALIVE
    await run.cancel()
    await engine.wake("run")
    assert (await run.info()).status == "cancelled"
    assert not ALIVE


@pytest.mark.parametrize("end", ["finished", "deleted", "replaced"])
async def test_parked_run_is_forgotten_once_another_process_has_ended_it(stage, app, end):
    flow = flow_with_a_local(app, waits)
    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    if end == "finished":
        await run.send_signal("go")
        await stage.engine(app).wake("run")
    else:
        await run.delete(force=True)
    if end == "replaced":
        await stage.start(app, flow)
    assert ALIVE
    stage.now += 30
    await engine.forget_ended_runs()
    assert not ALIVE


async def test_parked_run_is_kept_and_seldom_read(stage, app):
    await stage.start(app, flow_with_a_local(app, waits))
    engine = stage.engine(app)
    await engine.wake("run")
    with mock.patch.object(stage.store, "load", wraps=stage.store.load) as load:
        for _ in range(3 * 360):
            stage.now += 10
            await engine.forget_ended_runs()
    assert load.call_count == 8 + 1  # At 30 s, 1 minute and so on up to 64, and an hour later.
    assert ALIVE


async def test_worker_forgets_a_run_that_was_deleted(app, monkeypatch):
    monkeypatch.setattr(cache, "_FIRST_PAUSE", 0)
    monkeypatch.setattr(worker, "_RESCUE_EVERY", 0.01)
    flow = flow_with_a_local(app, waits)
    async with Worker(app, MemoryStore()) as working:
        run = await Client(working.engine.control).start("run", flow)
        while (await run.info()).status != "waiting":
            await asyncio.sleep(0.01)
        assert ALIVE
        await run.delete(force=True)
        await until(lambda: not ALIVE)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=recent.time.monotonic())
    monkeypatch.setattr(recent, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_what_is_remembered_of_records_is_bounded_in_number_and_in_time(clock):
    known = recent.Recent(most=3)
    for key in "abcd":
        known.put(key, key)
    assert [*map(known.get, "abcd")] == [None, "b", "c", "d"]
    clock.now += 40
    known.put("b", "again")
    clock.now += 40
    known.put("e", "e")
    assert [*map(known.get, "bcde")] == ["again", None, None, "e"]


async def test_keys_of_old_runs_are_forgotten_and_found_again(stage, app, clock, monkeypatch):
    def keys_in_memory():
        gc.collect()
        return sum(type(each).__name__ == "_DataKey" for each in gc.get_objects())

    monkeypatch.setenv("TORPOR_KEYS", generate_key())
    flow = flow_with_a_local(app, waits)
    engine = stage.engine(app)
    await engine.deploy()
    client = Client(engine.control)
    runs = [await client.start(f"run-{number}", flow) for number in range(20)]
    before = keys_in_memory()
    clock.now += 61
    await runs[0].send_signal("go")
    assert keys_in_memory() <= before - 19
    await engine.wake("run-0")
    await runs[1].cancel()
    await engine.wake("run-1")
    assert [(await run.info()).status for run in runs[:2]] == ["completed", "cancelled"]
