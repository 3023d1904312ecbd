"""`ctx.hold`, how places come back, and `LimitDeadlock`."""

import asyncio
import contextlib

import pytest

from tests.behaviour.support import ONCE, Notes, echo, failure
from tests.behaviour.test_limits import ONE, busy, napping, start_all
from torpor import App, Fatal, Limit, LimitDeadlock

BOTH = pytest.mark.parametrize("kind", ["hold", "workflow"])


def guarded(kind, body):
    """An app whose "flow" runs the body with the one place, and whose "nap" wants it too."""
    app = App("shop")

    @app.workflow(limit=ONE if kind == "workflow" else None)
    async def flow(ctx, again=False):
        if kind == "workflow":
            return await body(ctx, again)
        async with ctx.hold(ONE):
            return await body(ctx, again)

    return napping(ONE, app)


async def obey(ctx, again):
    order = (await ctx.wait_for_signal("order")).payload
    if order == "fail":
        raise Fatal("told to")
    if order == "restart":
        await ctx.restart(True)


def test_hold_is_a_lock_for_each_key(app, simulate):
    notes = Notes()

    @app.workflow
    async def transfer(ctx, account):
        async with ctx.hold(Limit("ledger", concurrent=1), key=account):
            await ctx.run(notes.note, f"{ctx.run_id} in")
            await ctx.sleep("1h" if account == 7 else "1m")
            await ctx.run(notes.note, f"{ctx.run_id} out")
        await ctx.sleep("1d")

    sim = simulate(app)
    _, second = start_all(sim, transfer, "ab", 7)
    start_all(sim, transfer, "c", 8)
    assert second.info().waiting_on == ["limit ledger"]
    assert busy(sim) == [("ledger", "7", 1, 1), ("ledger", "8", 1, 0)]
    sim.advance("2h")
    assert notes == ["a in", "c in", "c out", "a out", "b in", "b out"]
    assert busy(sim) == []


def test_tasks_of_one_run_take_turns_at_a_hold(result_of):
    notes = Notes()

    async def flow(ctx):
        lock = ctx.hold(ONE)

        async def visit(name):
            async with lock:
                await ctx.run(notes.note, name)
                await ctx.sleep("1m")
                await ctx.run(notes.note, name)

        await asyncio.gather(visit("a"), visit("b"))

    result_of(flow)
    assert notes == ["a", "a", "b", "b"]


@BOTH
@pytest.mark.parametrize("end", ["return", "fail", "restart", "cancel", "force", "delete"])
def test_place_is_granted_at_once_however_its_holder_ends(simulate, kind, end):
    sim = simulate(guarded(kind, obey))
    (holder,) = start_all(sim, "flow", "a")
    (waiter,) = start_all(sim, "nap", "b")
    if end in ("cancel", "force"):
        holder.cancel(force=end == "force")
    elif end == "delete":
        holder.delete(force=True)
    else:
        holder.send_signal("order", end)
    sim.advance(0)
    assert waiter.info().waiting_on == ["sleep"]
    assert busy(sim) == [("one", "", 1, 1 if end == "restart" else 0)]


@BOTH
@pytest.mark.parametrize("force", [False, True])
def test_waiter_that_is_cancelled_leaves_the_queue(simulate, kind, force):
    sim = simulate(guarded(kind, obey))
    start_all(sim, "nap", "a")
    (waiter,) = start_all(sim, "flow", "b")
    (last,) = start_all(sim, "nap", "c")
    waiter.cancel(force=force)
    sim.advance(0)
    assert (waiter.info().status, busy(sim)) == ("cancelled", [("one", "", 1, 1)])
    assert last.result() == 1


@BOTH
def test_place_outlasts_suspension_and_a_stall(simulate, kind):
    async def changed(ctx, again):
        await ctx.sleep(1)

    sim = simulate(guarded(kind, obey))
    (holder,) = start_all(sim, "flow", "a")
    (waiter,) = start_all(sim, "nap", "b")
    holder.suspend()
    sim.advance("5m")
    sim.deploy(guarded(kind, changed))
    holder.resume()
    sim.advance("5m")
    assert (holder.info().status, waiter.info().waiting_on) == ("stalled", ["limit one"])
    sim.deploy(guarded(kind, obey))
    holder.send_signal("order", "return")
    assert waiter.result() == pytest.approx(10 / 60)


def test_stalled_waiter_is_passed_over_and_goes_on_when_mended(simulate):
    sim = simulate(guarded("hold", obey))
    start_all(sim, "nap", "a")
    (stalled,) = start_all(sim, "flow", "b")
    (last,) = start_all(sim, "nap", "c")
    sim.deploy(napping(ONE))
    assert last.result() == pytest.approx(1, abs=0.01)
    assert stalled.info().status == "stalled"
    sim.deploy(guarded("hold", obey))
    stalled.send_signal("order", "return")
    stalled.result()


@BOTH
def test_retried_run_queues_again_before_any_step_runs(simulate, kind):
    tries = []

    async def flaky():
        tries.append(len(tries))
        if len(tries) == 1:
            raise ConnectionError

    async def body(ctx, again):
        await ctx.options(retry=ONCE).run(flaky)

    sim = simulate(guarded(kind, body))
    (run,) = start_all(sim, "flow", "a")
    start_all(sim, "nap", "b")
    run.retry()
    sim.advance("59m")
    assert (tries, run.info().status) == ([0], "waiting")
    assert "limit one" in run.info().waiting_on
    run.result()
    assert (tries, busy(sim)) == ([0, 1], [])


async def hold_again(ctx, again):
    async with ctx.hold(ONE):
        pass


async def limited_step(ctx, again):
    await ctx.options(limit=ONE).run(echo, 1)


async def limited_child(ctx, again):
    await ctx.call("nap")


@BOTH
@pytest.mark.parametrize("body", [hold_again, limited_step, limited_child])
def test_asking_for_a_place_that_encloses_the_asker_raises(simulate, kind, body):
    sim = simulate(guarded(kind, body))
    error = failure(sim.start("a", "flow"))
    assert type(error) is LimitDeadlock
    assert "limit one" in str(error)
    assert busy(sim) == []


def test_deadlock_needs_every_place_and_is_found_through_grandparents(app, simulate):
    two = Limit("two", concurrent=2)

    @app.workflow
    async def nest(ctx, depth):
        try:
            async with ctx.hold(two):
                return await ctx.call(nest, depth + 1)
        except LimitDeadlock:
            return depth

    assert simulate(app).start("a", nest, 0).result() == 2


def test_child_outside_the_hold_and_a_spawned_run_just_wait(app, simulate):
    @app.workflow
    async def flow(ctx):
        async def hold():
            async with ctx.hold(ONE):
                await ctx.options(id="spawned").spawn("nap")
                await ctx.sleep("1h")

        async def call():
            await ctx.sleep("1m")
            return await ctx.call("nap")

        return (await asyncio.gather(hold(), call()))[1]

    sim = simulate(napping(ONE, app))
    assert sim.start("a", flow).result() == 2
    assert sim.get("spawned").result() == 1


@BOTH
def test_fork_queues_for_the_place_that_its_original_holds(simulate, kind):
    notes = Notes()

    async def body(ctx, again):
        await ctx.run(echo, 1)
        await ctx.run(notes.note, "inside")
        await ctx.sleep("1h")

    sim = simulate(guarded(kind, body))
    (original,) = start_all(sim, "flow", "a")
    fork = original.fork(3 if kind == "hold" else 2)
    sim.advance("59m")
    assert (notes, busy(sim)) == (["inside"], [("one", "", 1, 1)])
    fork.result()
    assert (notes, busy(sim)) == (["inside", "inside"], [])


def test_run_that_a_signal_starts_afresh_queues_again(simulate):
    sim = simulate(guarded("workflow", obey))
    (run,) = start_all(sim, "flow", "a")
    start_all(sim, "nap", "b")
    run.cancel(force=True)
    sim.signal_with_start("a", "order", "return", "flow")
    sim.advance("59m")
    assert run.info().waiting_on == ["limit one"]
    run.result()
    assert busy(sim) == []


def test_run_whose_workflow_gets_a_limit_first_finishes_the_hold_that_it_is_in(simulate):
    notes = Notes()

    def build(limit):
        app = App("shop")

        @app.workflow(limit=limit)
        async def flow(ctx):
            async with ctx.hold(ONE):
                await ctx.sleep("1h")
                await ctx.run(notes.note, f"{ctx.run_id} inside")
            await ctx.run(notes.note, f"{ctx.run_id} after")

        return app

    sim = simulate(build(None))
    old = sim.start("old", "flow")
    sim.advance("1m")
    sim.deploy(build(Limit("runs", concurrent=1)))
    new = sim.start("new", "flow")
    sim.advance("3h")
    assert [old.info().status, new.info().status] == ["completed", "completed"]
    assert notes == ["old inside", "new inside", "new after", "old after"]


@pytest.mark.parametrize("inside", ["step", "limited step", "child", "hold"])
def test_retried_runs_with_holds_side_by_side_do_not_wait_for_each_other(app, simulate, inside):
    two = Limit("two", concurrent=2)
    notes = Notes()
    is_mended = False

    async def work(name):
        if not is_mended:
            raise Fatal("down")
        notes.append(name)

    @app.workflow
    async def child(ctx):
        pass

    async def branch(ctx, number):
        async with ctx.hold(two), contextlib.AsyncExitStack() as stack:
            if inside == "hold":
                await stack.enter_async_context(ctx.hold(ONE, key=f"{ctx.run_id} {number}"))
            await ctx.sleep(60 + number)
            options = ctx.options(limit=ONE) if inside == "limited step" else ctx
            await options.run(work, f"{ctx.run_id}{number}")
            if inside == "child":
                await ctx.call(child)
            await ctx.sleep("1h")

    @app.workflow
    async def flow(ctx):
        await asyncio.gather(branch(ctx, 0), branch(ctx, 1))

    @app.workflow
    async def occupy(ctx):
        async with ctx.hold(two):
            await ctx.sleep("1h")

    sim = simulate(app)
    runs = start_all(sim, flow, "ab")
    sim.advance("10m")
    start_all(sim, occupy, "xy")
    is_mended = True
    for run in runs:
        run.retry()
    sim.advance("90m")
    assert sorted(notes) == ["a0", "b0"]
    sim.advance("2h")
    assert [run.info().status for run in runs] == ["completed", "completed"]
    assert busy(sim) == []


def test_retried_run_gets_the_outer_hold_back_first_though_it_outlived_another(app, simulate):
    notes = Notes()
    is_mended = False

    async def work():
        if not is_mended:
            raise Fatal("down")
        notes.append("worked")

    async def branch(ctx):
        async with ctx.hold(ONE):
            await ctx.sleep("2m")
            async with ctx.hold(Limit("inner", concurrent=1)):
                await ctx.run(work)

    @app.workflow
    async def flow(ctx):
        async with ctx.hold(Limit("start", concurrent=1)):
            task = asyncio.create_task(branch(ctx))
            await ctx.sleep("1m")
        await task

    @app.workflow
    async def occupy(ctx):
        async with ctx.hold(ONE):
            await ctx.sleep("1h")
            await ctx.run(notes.note, "left")

    sim = simulate(app)
    run = sim.start("run", flow)
    sim.advance("10m")
    sim.start("other", occupy)
    sim.advance("1m")
    is_mended = True
    run.retry()
    run.result()
    assert notes == ["left", "worked"]


def test_deadlock_is_found_for_a_child_that_many_later_ones_follow(app, simulate):
    @app.workflow
    async def late(ctx):
        await ctx.sleep("1h")
        await ctx.options(limit=ONE).run(echo, 1)

    @app.workflow
    async def quick(ctx):
        pass

    @app.workflow
    async def flow(ctx):
        async with ctx.hold(ONE):
            first = asyncio.create_task(ctx.call(late))
            for number in range(21):
                await ctx.run(echo, number)
                await ctx.call(quick)
            await first

    sim = simulate(app)
    run = sim.start("a", flow)
    sim.advance("61m")
    assert run.info().status == "failed"
    assert type(failure(run)) is LimitDeadlock
