"""Which version of a workflow a run follows, and what happens when it is missing."""

from tests.behaviour.support import after, app_of, change, stall
from tests.behaviour.test_changing_code import charges, reserves


def test_new_runs_take_the_highest_version_and_old_ones_keep_theirs(simulate):
    sim = simulate(app_of(charges))
    woken = sim.start("woken", "order")
    sim.advance(0)
    pending = sim.start("pending", "order")
    sim.deploy(app_of(charges, reserves))
    runs = woken, pending, sim.start("new", charges), sim.start("woken", "order")
    assert [run.info().version for run in runs] == [1, 1, 2, 1]
    assert [run.result() for run in runs] == ["charged 10", "charged 10", "reserved", "charged 10"]


def test_run_keeps_its_version_through_a_restart(simulate):
    async def forever(ctx):
        await ctx.sleep("1d")
        await ctx.restart()

    sim = simulate(app_of(forever))
    run = sim.start("run", "order")
    sim.advance(0)
    sim.deploy(app_of(forever, reserves))
    sim.advance("1d")
    assert (run.info().version, run.info().wake_at) == (1, after(days=2))


def test_missing_version_stalls_until_it_is_back(simulate):
    sim = simulate(app_of(charges))
    run = sim.start("run", "order")
    sim.advance(0)
    sim.deploy(app_of(None, reserves))
    assert "version 1" in stall(run)
    sim.deploy(app_of(charges, reserves))
    assert run.result() == "charged 10"


def test_missing_workflow_stalls(simulate):
    assert "order" in stall(change(simulate, charges, None)[1])
