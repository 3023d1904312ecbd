"""Schedules and stalled runs, while builds of an app overlap."""

import asyncio
import time

import pytest

from tests.behaviour.support import echo
from tests.core.stage import status
from torpor import App, Client
from torpor.testing.faults import Crash


@pytest.fixture
def deploy(stage, monkeypatch):
    async def deploy(build, cron=None, argument="", **options):
        monkeypatch.setenv("TORPOR_BUILD", build)
        app = App("shop")

        @app.workflow
        async def report(ctx, argument: str):
            return argument

        if cron:
            app.schedule("report", cron, report, argument)
        engine = stage.engine(app)
        await engine.deploy(force=True, **options)
        return engine

    return deploy


async def minutes_pass(stage, minutes, *engines):
    """Gives the results of the runs that were started meanwhile."""
    client = Client(engines[-1].control)
    before = len(await client.list())
    for _ in range(minutes):
        stage.now += 60
        for engine in engines * 2:
            await engine.sweep()
    runs = await client.list()
    return [await run.result(0) for run in runs[: len(runs) - before]]


async def test_an_old_worker_that_restarts_does_not_disturb_a_new_schedule(stage, deploy):
    new = await deploy("new", "* * * * *")
    old = await deploy("old")
    assert len(await minutes_pass(stage, 10, old, new)) == 10
    assert len(await minutes_pass(stage, 10, new)) == 10


async def test_a_passing_run_of_another_build_does_not_delay_a_schedule(stage, deploy):
    worker = await deploy("worker", "* * * * *")
    await deploy("passing", "0 0 1 1 *", follow=False)
    assert len(await minutes_pass(stage, 10, worker)) == 10


async def test_a_schedule_that_an_old_worker_changed_back_recovers_once_that_is_gone(stage, deploy):
    new = await deploy("new", "* * * * *")
    await deploy("old", "0 0 1 6 *")
    await minutes_pass(stage, 10, new)
    assert len(await minutes_pass(stage, 5, new)) == 5


async def test_a_schedule_deleted_while_its_worker_was_frozen_is_armed_again(stage, deploy):
    new = await deploy("new", "* * * * *")
    old = await deploy("old")
    await minutes_pass(stage, 10, old)
    assert await stage.store.load("schedule/shop/report") is None
    await minutes_pass(stage, 10, new)
    assert len(await minutes_pass(stage, 5, new)) == 5


async def test_an_old_instance_neither_fires_nor_undoes_the_new_builds_arguments(stage, deploy):
    old = await deploy("old", "* * * * *", "old")
    new = await deploy("new", "* * * * *", "new")
    assert await minutes_pass(stage, 10, old, new) == ["new"] * 10


async def test_a_schedule_that_no_instance_declares_never_fires_and_is_deleted(stage, deploy):
    await deploy("old", "* * * * *")
    new = await deploy("new")
    assert await minutes_pass(stage, 10, new) == []
    assert await stage.store.load("schedule/shop/report") is None


async def test_a_schedule_goes_on_past_a_run_that_a_dying_build_started(stage, deploy):
    async def die(commit):
        raise Crash

    schedule = "schedule/shop/report"
    old = await deploy("old", "* * * * *", "old")
    await stage.wait_until_due(schedule)
    old.store.once("commit", die)
    with pytest.raises(Crash):
        await old.wake(schedule)
    new = await deploy("new", "* * * * *", "new")
    await new.wake(schedule)
    assert await stage.due_in(schedule) == 60


async def uses_the_clock(ctx):
    await ctx.run(echo, 1)
    time.sleep(0.001)


async def waits_for_nothing(ctx):
    await asyncio.Event().wait()


async def is_mended(ctx):
    await ctx.run(echo, 1)


@pytest.fixture
def deploy_flow(stage, monkeypatch):
    async def deploy_flow(build, body):
        monkeypatch.setenv("TORPOR_BUILD", build)
        app = App("shop")
        if body:
            app.workflow(name="flow")(body)
        engine = stage.engine(app)
        await engine.deploy()
        return engine

    return deploy_flow


@pytest.mark.parametrize("fault", [None, uses_the_clock, waits_for_nothing])
@pytest.mark.parametrize("is_taken", [True, False])
async def test_an_old_instance_leaves_a_stalled_run_for_the_build_that_mends_it(
    stage, deploy_flow, fault, is_taken, caplog
):
    first = await deploy_flow("first", is_mended)
    run = await Client(first.control).start("run", "flow")
    old = await deploy_flow("old", fault)
    await minutes_of_wakes(stage, 1, old)
    assert await status(run) == "stalled"

    new = await deploy_flow("new", is_mended)
    await minutes_of_wakes(stage, 2 if is_taken else 6, old)
    if is_taken:
        assert await status(run) == "waiting"
        await minutes_of_wakes(stage, 3, new)
    assert await status(run) == ("completed" if is_taken else "stalled")
    assert caplog.text.count("is stalled") == 1


async def test_each_new_build_gets_a_whole_rollout_to_take_a_run(stage, deploy_flow):
    first = await deploy_flow("first", is_mended)
    run = await Client(first.control).start("run", "flow")
    old = await deploy_flow("old", None)
    for build in "new", "newer":
        await deploy_flow(build, is_mended)
        await minutes_of_wakes(stage, 2, old)
        assert await status(run) == "waiting"
        await minutes_of_wakes(stage, 5, old)
        assert await status(run) == "stalled"


async def minutes_of_wakes(stage, minutes, engine):
    for _ in range(minutes):
        await engine.wake("run")
        stage.now += 60
