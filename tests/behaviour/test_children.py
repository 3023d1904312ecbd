"""Child runs, detached runs, and calls into another app."""

import asyncio
import contextlib

import pytest

from tests.behaviour.support import START, Approval, CardDeclined, Notes, after, failure
from torpor import App, BadInput, RunCancelled, RunConflict, WorkflowNotFound
from torpor.control.table import StoredRun
from torpor.model.state import Link


async def double(ctx, n: int):
    await ctx.sleep("1h")
    return 2 * n


def test_child_is_a_run_of_its_own_and_gives_its_result(app, begin):
    app.workflow(double)

    async def flow(ctx):
        return await ctx.call(double, 1), await ctx.call("double", n="2"), ctx.now()

    sim, run = begin(flow)
    assert (run.info().status, run.info().wake_at) == ("waiting", None)
    assert run.result() == (2, 4, after(hours=2))
    children = sim.list(workflow="double")
    assert [(child.result(), child.info().parent) for child in children] == [(4, "run"), (2, "run")]


def test_children_nest(result_of):
    async def factorial(ctx, n):
        return n * await ctx.call(factorial, n - 1) if n > 1 else 1

    assert result_of(factorial, 3) == 6


def test_failing_child_raises_its_exception_in_the_caller_and_is_not_retried(app, begin):
    @app.workflow
    async def pay(ctx):
        raise CardDeclined("visa", 51)

    async def flow(ctx):
        try:
            await ctx.call(pay)
        except CardDeclined as error:
            await ctx.sleep("1h")
            return error.code

    sim, run = begin(flow)
    assert run.result() == 51
    assert [child.info().status for child in sim.list(workflow="pay")] == ["failed"]


def test_identical_calls_make_separate_children(app, result_of):
    @app.workflow
    async def who(ctx):
        return ctx.run_id

    async def flow(ctx):
        return await asyncio.gather(ctx.call(who), ctx.call(who))

    assert len(set(result_of(flow))) == 2


def test_child_with_a_chosen_id_can_be_signalled(app, begin):
    @app.workflow
    async def approve(ctx) -> Approval:
        return (await ctx.wait_for_signal("approval", Approval)).payload

    async def flow(ctx):
        return await ctx.options(id="approval-1").call(approve)

    sim, run = begin(flow)
    sim.get("approval-1").send_signal("approval", {"by": "ann", "amount": 1})
    assert run.result() == Approval("ann", 1)


@pytest.mark.parametrize("head_start", [0, "2h"], ids=["unfinished", "finished"])
def test_call_with_the_id_of_a_run_joins_it_or_conflicts(app, simulate, head_start):
    app.workflow(double)

    @app.workflow
    async def flow(ctx):
        with pytest.raises(RunConflict):
            await ctx.options(id="shared").call(double, 2)
        return await ctx.options(id="shared").call(double, 1)

    sim = simulate(app)
    sim.start("shared", double, 1)
    sim.advance(head_start)
    assert sim.start("run", flow).result() == 2
    assert len(sim.list(workflow="double")) == 1


def test_call_that_cannot_start_raises_in_the_caller(app, begin):
    app.workflow(double)

    async def flow(ctx):
        with pytest.raises(WorkflowNotFound, match="double"):
            await ctx.call("triple", 1)
        with pytest.raises(BadInput, match="many"):
            await ctx.call(double, "many")
        await ctx.sleep("1h")

    sim, run = begin(flow)
    run.result()
    assert [each.id for each in sim.list()] == ["run"]


def test_child_is_cancelled_with_its_caller_and_a_detached_run_is_not(app, begin):
    notes = Notes()

    @app.workflow
    async def worker(ctx):
        try:
            await ctx.sleep("1d")
        finally:
            await ctx.run(notes.note, ctx.run_id)

    async def flow(ctx):
        try:
            await ctx.options(id="detached").spawn(worker)
            await ctx.options(id="child").call(worker)
        finally:
            await ctx.run(notes.note, "caller")

    sim, run = begin(flow)
    run.cancel()
    sim.advance(0)
    assert [sim.get(id).info().status for id in ("run", "child")] == ["cancelled"] * 2
    assert sim.get("detached").result() is None
    assert notes == ["child", "caller", "detached"]


def test_child_is_cancelled_when_its_caller_is_cancelled_by_force(app, begin):
    app.workflow(double)

    async def flow(ctx):
        await ctx.options(id="child").call(double, 1)

    sim, run = begin(flow)
    run.cancel(force=True)
    with pytest.raises(RunCancelled):
        sim.get("child").result()


def test_child_is_cancelled_by_a_timeout_around_the_call(app, begin):
    app.workflow(double)

    async def flow(ctx):
        await asyncio.wait_for(ctx.options(id="child").call(double, 1), 60)

    sim, run = begin(flow)
    assert isinstance(failure(run), TimeoutError)
    assert (sim.get("child").info().status, sim.now()) == ("cancelled", after(minutes=1))


def test_child_that_is_still_going_when_its_caller_returns_is_cancelled(app, begin):
    app.workflow(double)

    async def flow(ctx):
        asyncio.create_task(ctx.options(id="child").call(double, 1))
        await ctx.sleep("1m")
        return "returned"

    sim, run = begin(flow)
    assert run.result() == "returned"
    with pytest.raises(RunCancelled):
        sim.get("child").result()


def test_child_cancelled_from_outside_raises_run_cancelled_in_the_caller(app, begin):
    app.workflow(double)

    async def flow(ctx):
        await ctx.options(id="child").call(double, 1)

    sim, run = begin(flow)
    sim.get("child").cancel(force=True)
    assert isinstance(failure(run), RunCancelled)


def test_child_finishes_although_its_caller_is_gone(app, begin):
    @app.workflow
    async def stubborn(ctx):
        try:
            await ctx.sleep("1d")
        finally:
            await ctx.sleep("1h")

    async def flow(ctx):
        await ctx.options(id="child").call(stubborn)

    sim, run = begin(flow)
    run.cancel(force=True)
    sim.advance(0)
    run.delete()
    sim.advance("1d")
    assert sim.get("child").info().status == "cancelled"
    sim.get("child").delete()


def test_spawn_gives_the_id_of_a_run_that_outlives_its_starter(app, begin):
    app.workflow(double)

    async def flow(ctx):
        id = await ctx.spawn(double, 21)
        await ctx.sleep("1m")
        return id

    sim, run = begin(flow)
    id = run.result()
    run.delete()
    assert [each.id for each in sim.list()] == [id]
    assert sim.get(id).result() == 42


def test_id_that_is_used_again_gets_new_children(app, begin):
    @app.workflow
    async def when(ctx):
        return ctx.now()

    async def flow(ctx):
        return await ctx.call(when)

    sim, run = begin(flow)
    assert run.result() == START
    run.delete()
    sim.advance("1h")
    assert sim.start("run", flow).result() == after(hours=1)


def test_remote_call_runs_in_the_other_app(app, simulate):
    billing = App("billing")

    @billing.workflow
    async def charge(ctx, amount: int):
        if amount > 100:
            raise CardDeclined("visa", 51)
        await ctx.sleep("1h")
        return amount

    @app.workflow(name="charge")
    async def namesake(ctx, amount):
        return "the wrong app"

    @app.workflow
    async def flow(ctx):
        with pytest.raises(CardDeclined):
            await ctx.options(app="billing").call("charge", 500)
        return await ctx.options(app="billing", id="remote").call("charge", amount="5")

    sim = simulate(app, billing)
    assert sim.start("run", flow).result() == 5
    assert sim.get("remote").info().app == "billing"


def test_remote_call_to_a_workflow_that_the_app_lacks_raises(app, simulate):
    @app.workflow
    async def flow(ctx):
        await ctx.options(app="billing").call("refund")

    error = failure(simulate(app, App("billing")).start("run", flow))
    assert isinstance(error, WorkflowNotFound)
    assert "billing" in str(error)


def test_app_may_be_given_to_the_call_itself(app, simulate):
    billing = App("billing")
    billing.workflow(double)

    @app.workflow
    async def flow(ctx):
        return await ctx.call("double", 4, app="billing")

    assert simulate(app, billing).start("run", flow).result() == 8


def test_remote_call_waits_for_an_app_that_is_deployed_later(begin):
    async def flow(ctx):
        return await ctx.options(app="billing").call("double", "4")

    sim, run = begin(flow)
    billing = App("billing")
    billing.workflow(double)
    sim.deploy(billing)
    assert run.result() == 8


def test_run_that_was_only_joined_is_not_cancelled_with_the_caller(app, simulate):
    app.workflow(double)

    @app.workflow
    async def flow(ctx):
        await ctx.options(id="shared").call(double, 1)

    sim = simulate(app)
    shared, run = sim.start("shared", double, 1), sim.start("run", flow)
    sim.advance(0)
    run.cancel()
    sim.advance(0)
    assert (run.info().status, shared.result()) == ("cancelled", 2)


def test_run_that_the_caller_spawned_and_then_joined_is_not_cancelled_with_it(app, begin):
    app.workflow(double)

    async def flow(ctx):
        await ctx.options(id="detached").spawn(double, 1)
        await ctx.options(id="detached").call(double, 1)

    sim, run = begin(flow)
    run.cancel()
    sim.advance(0)
    assert (run.info().status, sim.get("detached").result()) == ("cancelled", 2)


@pytest.mark.parametrize("how", ["timeout", "restart", "return", "cancel", "force"])
def test_joined_run_forgets_a_call_that_no_longer_waits_for_it(app, simulate, how):
    @app.workflow
    async def shared(ctx):
        return (await ctx.wait_for_signal("go")).payload

    @app.workflow
    async def join(ctx):
        return await ctx.options(id="shared").call(shared)

    @app.workflow
    async def give_up(ctx, is_first: bool = True):
        if not is_first:
            return
        call = asyncio.ensure_future(ctx.options(id="shared").call(shared))
        await ctx.sleep("1h")
        if how == "timeout":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(call, 60)
        elif how == "restart":
            await ctx.restart(False)

    sim = simulate(app)
    joined = sim.start("shared", shared)
    impatient = sim.start("impatient", give_up)
    sim.advance("1m")
    patient = sim.start("patient", join)
    sim.advance(0)
    if how in ("cancel", "force"):
        impatient.cancel(force=how == "force")
    sim.advance("2h")
    state = StoredRun.of(sim._portal.wait(sim._world.store.load("shared"))).state
    assert [Link(*fields).id for fields in state.links] == ["patient"]
    joined.send_signal("go", 7)
    assert patient.result() == 7


def test_child_goes_on_while_its_caller_is_suspended(app, begin):
    app.workflow(double)

    async def flow(ctx):
        return await ctx.options(id="child").call(double, 1)

    sim, run = begin(flow)
    run.suspend()
    assert (sim.get("child").result(), run.info().status) == (2, "suspended")
    run.resume()
    assert run.result() == 2
