"""Limits on steps and workflows: counts, rates, order, and what a deploy changes."""

import asyncio
import functools

import pytest

from tests.behaviour.support import ONCE, START, Notes, echo, events, failure
from torpor import App, Limit, Retry, RetryAfter, current_step, step

ONE = Limit("one", concurrent=1)


def busy(sim):
    return [(each.name, each.key, each.holding, each.waiting) for each in sim.limits()]


def start_all(sim, workflow, ids, *args):
    """Start a run for each id, in that order, and work each until it waits."""
    runs = []
    for id in ids:
        runs.append(sim.start(id, workflow, *args))
        sim.advance(0)
    return runs


def attempts(*runs):
    """When each attempt of these runs began, in seconds."""
    began = (event.at for run in runs for event in events(run, "attempted"))
    return [(at - START).total_seconds() for at in began]


def napping(limit, app=None):
    """An app whose workflow "nap" sleeps for an hour under the limit, and says when it began."""
    app = app or App("shop")

    @app.workflow(limit=limit)
    async def nap(ctx, tenant="acme"):
        began = (ctx.now() - START).total_seconds()
        await ctx.sleep("1h")
        return began / 3600

    return app


def calling(limit, fn=echo, **options):
    """An app whose workflow "call" runs one step under the limit."""
    app = App("shop")

    @app.workflow
    async def call(ctx, value=None):
        return await ctx.options(limit=limit, **options).run(fn, value)

    return app


def test_concurrent_bounds_the_attempts_that_run_at_once(result_of):
    running = []
    seen = []

    @step(limit=Limit("two", concurrent=2))
    async def work(number):
        running.append(number)
        seen.append(len(running))
        await asyncio.sleep(0.05)
        running.remove(number)
        return number

    async def flow(ctx):
        return await asyncio.gather(*(ctx.run(work, number) for number in range(5)))

    assert result_of(flow) == [0, 1, 2, 3, 4]
    assert len(seen) == 5
    assert max(seen) <= 2


def test_workflow_holds_its_place_while_it_sleeps_and_waiters_are_parked(simulate):
    sim = simulate(napping(Limit("naps", concurrent=2)))
    runs = start_all(sim, "nap", "abc")
    info = runs[2].info()
    assert (info.status, info.waiting_on, info.wake_at) == ("waiting", ["limit naps"], None)
    assert busy(sim) == [("naps", "", 2, 1)]
    sim.advance("59m")
    assert runs[2].info().updated_at == info.updated_at
    assert [run.result() for run in runs] == [0, 0, 1]
    assert busy(sim) == []


@pytest.mark.parametrize("key", ["tenant", lambda who="acme": who.lower()])
def test_each_key_has_its_own_allowance(simulate, key):
    sim = simulate(napping(Limit("naps", concurrent=1, key=key)))
    runs = [sim.start("a", "nap"), sim.start("b", "nap", "umbrella")]
    sim.advance(0)
    runs += [sim.start("c", "nap", tenant="acme")]
    sim.advance(0)
    assert busy(sim) == [("naps", "acme", 1, 1), ("naps", "umbrella", 1, 0)]
    assert [run.result() for run in runs] == [0, 0, 1]


def test_waiters_go_by_priority_and_then_by_arrival(simulate):
    sim = simulate(napping(ONE))
    runs = []
    for id, priority in zip("abcde", [0, -1, 0, 5, 0], strict=True):
        runs.append(sim.options(priority=priority).start(id, "nap"))
        sim.advance(0)
    assert [run.result() for run in runs] == [0, 4, 2, 1, 3]


def test_no_window_sees_more_than_the_rate(simulate):
    sim = simulate(calling(Limit("api", rate="2/30s")))
    runs = start_all(sim, "call", "a")
    sim.advance("20s")
    runs += start_all(sim, "call", "bcde")
    assert runs[2].info().waiting_on == ["limit api"]
    assert busy(sim) == [("api", "", 0, 3)]
    sim.advance("2m")
    assert attempts(*runs) == [0, 20, 30, 50, 60]


def test_rate_counts_each_attempt(simulate):
    async def flaky(value):
        if current_step().attempt < 3:
            raise ConnectionError

    sim = simulate(calling(Limit("api", rate="1/min"), flaky))
    run = sim.start("a", "call")
    run.result()
    assert attempts(run) == [0, 60, 120]


def test_rate_on_a_workflow_counts_runs_that_begin(simulate):
    sim = simulate(napping(Limit("naps", rate="1/30min")))
    assert [run.result() for run in start_all(sim, "nap", "abc")] == [0, 0.5, 1]


def test_rate_admits_only_after_the_concurrent_place(app, simulate):
    api = Limit("api", rate="1/10s")

    @app.workflow
    async def blocker(ctx):
        async with ctx.hold(ONE):
            await ctx.sleep("1m")

    @app.workflow
    async def both(ctx):
        await ctx.options(limit=[ONE, api]).run(echo, 1)

    @app.workflow
    async def only_rate(ctx):
        await ctx.options(limit=api).run(echo, 1)

    sim = simulate(app)
    start_all(sim, blocker, "x")
    runs = start_all(sim, both, "abc") + start_all(sim, only_rate, "d")
    sim.advance("5m")
    assert attempts(*runs) == [60, 70, 80, 0]


def test_list_is_taken_in_order_of_name(app, simulate):
    first = Limit("a", concurrent=1)

    @app.workflow(limit=[ONE, first])
    async def both(ctx):
        return "done"

    @app.workflow(limit=ONE)
    async def short_nap(ctx):
        await ctx.sleep("2min")  # A limit checks on its holders three times a minute.

    sim = simulate(app)
    start_all(sim, short_nap, "x")
    (run,) = start_all(sim, both, "y")
    assert run.info().waiting_on == ["limit one"]
    assert busy(sim) == [("a", "", 1, 0), ("one", "", 1, 1)]
    assert run.result() == "done"
    assert busy(sim) == []


def test_step_in_backoff_holds_nothing(simulate):
    async def flaky(fails):
        if fails and current_step().attempt == 1:
            raise ConnectionError

    sim = simulate(calling(ONE, flaky, retry=Retry(delay="1h")))
    (first,) = start_all(sim, "call", "a", True)
    assert (first.info().waiting_on, busy(sim)) == (["step flaky"], [])
    (second,) = start_all(sim, "call", "b", False)
    assert second.info().status == "completed"


def test_waiting_is_no_part_of_a_steps_timeout(simulate):
    sim = simulate(napping(ONE, calling(ONE, timeout="5s", retry=ONCE)))
    start_all(sim, "nap", "x")
    (run,) = start_all(sim, "call", "a", "done")
    assert run.result() == "done"
    assert attempts(run) == [3600]


def test_asyncio_timeout_bounds_the_wait(app, simulate):
    notes = Notes()

    @app.workflow
    async def impatient(ctx):
        async with asyncio.timeout(60):
            await ctx.options(limit=ONE).run(notes.note, "ran")

    sim = simulate(napping(ONE, app))
    start_all(sim, "nap", "x")
    (run,) = start_all(sim, impatient, "a")
    assert type(failure(run)) is TimeoutError
    assert (notes, busy(sim)) == ([], [("one", "", 1, 0)])


def test_step_that_waits_does_not_hold_up_the_others_of_its_run(app, simulate):
    notes = Notes()
    app.max_parallel_steps = 2

    @app.workflow
    async def flow(ctx):
        limited = [ctx.options(limit=ONE).run(notes.note, number) for number in range(3)]
        await asyncio.gather(*limited, ctx.run(notes.note, "free"))

    sim = simulate(napping(ONE, app))
    start_all(sim, "nap", "x")
    (run,) = start_all(sim, flow, "a")
    assert (notes, run.info().waiting_on) == (["free"], ["limit one"] * 3)
    run.result()
    assert notes == ["free", 0, 1, 2]


def test_suspended_waiter_does_not_keep_a_place_from_others(simulate):
    sim = simulate(napping(ONE))
    _, suspended, last = start_all(sim, "nap", "abc")
    suspended.suspend()
    assert last.result() == 1
    suspended.resume()
    assert suspended.result() == 2


@pytest.mark.parametrize(("asked", "others_at"), [("90s", 90), ("1h", 300)])
def test_retry_after_holds_back_the_others_for_at_most_max_delay(simulate, asked, others_at):
    async def refused_once(account):
        if current_step().run_id == "a" and current_step().attempt == 1:
            raise RetryAfter(asked)

    sim = simulate(calling(Limit("api", rate="100/s", key="account"), refused_once))
    start_all(sim, "call", "a", "acme")
    runs = start_all(sim, "call", "b", "acme") + start_all(sim, "call", "c", "umbrella")
    runs[0].result()
    assert attempts(*runs) == [others_at, 0]


def test_key_of_a_partial_is_found_and_a_key_that_raises_fails_the_call(app, simulate):
    async def pay(account, cents):
        return cents

    @app.workflow
    async def flow(ctx):
        by_name = ctx.options(limit=Limit("a", concurrent=1, key="account"))
        assert await by_name.run(functools.partial(pay, "acme"), 5) == 5
        broken = Limit("b", concurrent=1, key=lambda account, cents: 1 / cents)
        await ctx.options(limit=broken).run(pay, "acme", 0)

    assert type(failure(simulate(app).start("a", flow))) is ZeroDivisionError


# Deploys.


def two_steps(step_limit=None, run_limit=None):
    app = App("shop")

    @app.workflow(limit=run_limit)
    async def flow(ctx):
        await ctx.options(limit=step_limit).run(echo, 1)
        await ctx.sleep("1h")
        return await ctx.options(limit=step_limit).run(echo, 2)

    return app


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((None, None), (Limit("s", rate="1/s"), ONE)),
        ((Limit("s", rate="1/s"), ONE), (None, None)),
        ((Limit("s", rate="1/s"), ONE), (Limit("t", concurrent=1), Limit("u", concurrent=1))),
    ],
    ids=["added", "removed", "changed"],
)
def test_change_of_limit_stalls_no_sleeping_run(simulate, old, new):
    sim = simulate(two_steps(*old))
    runs = start_all(sim, "flow", "ab")
    sim.deploy(two_steps(*new))
    assert [run.result() for run in runs] == [2, 2]
    assert busy(sim) == []


@pytest.mark.parametrize("new", [Limit("one", concurrent=3), None], ids=["raised", "removed"])
def test_deploy_wakes_a_busy_limit(simulate, new):
    sim = simulate(napping(ONE))
    runs = start_all(sim, "nap", "abc")
    sim.advance("30m")
    sim.deploy(napping(new))
    assert [run.result() for run in runs] == [0, 0.5, 0.5]


def test_lower_number_applies_from_the_deploy(simulate):
    sim = simulate(napping(Limit("one", concurrent=2)))
    runs = start_all(sim, "nap", "abcd")
    sim.deploy(napping(ONE))
    assert [run.result() for run in runs] == [0, 0, 1, 2]


def test_faster_rate_applies_from_the_deploy(simulate):
    sim = simulate(calling(Limit("api", rate="1/h")))
    runs = start_all(sim, "call", "abc")
    sim.deploy(calling(Limit("api", rate="1/min")))
    runs[2].result()
    assert attempts(*runs) == [0, 60, 120]


def test_run_from_format_1_takes_a_limit_that_is_added(simulate, monkeypatch):
    monkeypatch.setattr("torpor.control.starting.RULES", 1)
    sim = simulate(two_steps())
    runs = start_all(sim, "flow", "ab")
    sim.deploy(two_steps(Limit("s", rate="1/min"), ONE))
    assert [run.result() for run in runs] == [2, 2]
    assert sorted(attempts(*runs)) == [0, 0, 3600, 3660]
