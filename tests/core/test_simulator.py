"""`torpor.testing`: the Simulator, and `crash_everywhere`."""

import asyncio
import itertools
import threading
import time
from datetime import timedelta

import pytest

import torpor
from tests.behaviour.support import START, CardDeclined, Notes, after, echo
from torpor import RunCancelled, RunFailed, RunStalled, StepInterrupted, current_step
from torpor.testing import NeverEnds, Simulator, crash_everywhere, world


@pytest.fixture
def notes(app):
    notes = Notes()

    @app.workflow
    async def countdown(ctx, count):
        for i in range(count, 0, -1):
            await ctx.run(notes.note, i)
            await ctx.sleep("30d")
        return ctx.now()

    return notes


def test_clock_moves_only_when_told_and_runs_all_that_falls_due_on_the_way(app, notes):
    sim = Simulator(app, start=START)
    run = sim.start("run", "countdown", 5)
    assert notes == []
    sim.advance(0)
    assert (notes, sim.now()) == ([5], START)
    sim.advance("75d")
    assert (notes, sim.now()) == ([5, 4, 3], after(days=75))
    assert run.result() == sim.now() == after(days=150)


async def test_simulator_works_in_an_async_test(app, notes):
    with Simulator(app) as sim:
        began = sim.now()
        assert sim.start("run", "countdown", 1).result() == began + timedelta(days=30)


def test_steps_take_no_virtual_time(app):
    @app.workflow
    async def flow(ctx):
        await ctx.run(asyncio.sleep, 0.01)
        return ctx.now()

    assert Simulator(app, start=START).start("run", flow).result() == START


def test_result_raises_where_the_run_can_never_end(app):
    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_signal("approval")

    with pytest.raises(NeverEnds, match="signal approval"):
        Simulator(app).start("run", flow).result()


@pytest.mark.parametrize("warm", [False, True])
def test_body_that_is_not_deterministic_fails_in_its_first_test_unless_warm(app, warm):
    counter = itertools.count()

    @app.workflow
    async def flow(ctx):
        await ctx.run(echo, next(counter))
        await ctx.sleep("1h")

    run = Simulator(app, warm=warm).start("run", flow)
    if warm:
        assert run.result() is None
    else:
        with pytest.raises(RunStalled, match="echo"):
            run.result()


def test_mock_replaces_a_step_under_its_own_name_and_options_through_a_deploy(app):
    @torpor.step(retry=torpor.Retry(attempts=2))
    def charge(amount):
        raise AssertionError("the real step ran")

    @app.workflow
    async def flow(ctx):
        return await ctx.run(charge, 5), await ctx.run(echo, 1)

    async def fake(amount):
        return amount / (current_step().attempt - 1), current_step().name

    sim = Simulator(app)
    sim.mock(charge, fake)
    sim.mock("echo", lambda value: "by name")
    sim.deploy(app)
    assert sim.start("run", flow).result() == ((5, "charge"), "by name")
    with pytest.raises(RunFailed, match="the real step ran"):
        Simulator(app).start("run", flow).result()


def test_crash_everywhere_reports_the_first_point_at_which_a_step_is_not_idempotent(app, notes):
    def scenario(sim):
        notes.clear()
        sim.start("run", "countdown", 1).result()
        assert notes == [1]

    with pytest.raises(AssertionError, match=r'dies before commit \d+ of "run".*\[1, 1\]'):
        crash_everywhere(app, scenario)


async def test_crash_everywhere_runs_an_async_scenario_once_for_each_point(app, notes):
    runs = []

    async def scenario(sim):
        runs.append(sim.start("run", "countdown", 1).result())

    points = crash_everywhere(app, scenario)
    assert len(runs) == points + 1
    assert points >= 3 * 2 + 1  # Either side of three commits, and a ring.


@pytest.mark.parametrize("is_mocked", [False, True])
def test_def_step_that_a_crash_cuts_off_ends_before_the_scenario_goes_on(app, is_mocked):
    notes = []
    cut_off = []
    released = threading.Event()

    def slow():
        notes.append("began")
        while not released.wait(0.001):
            if current_step().cancelled:
                cut_off.append(True)
                time.sleep(0.1)
                break
        notes.append("ended")

    @app.workflow
    async def flow(ctx):
        going = asyncio.ensure_future(ctx.run(slow))
        await ctx.run(echo, 1)
        await ctx.run(released.set)
        await going

    def scenario(sim):
        notes.clear()
        released.clear()
        if is_mocked:
            sim.mock(slow, slow)
        sim.start("run", flow).result()
        assert notes in (["began", "ended"], ["began", "ended"] * 2)

    crash_everywhere(app, scenario)
    assert cut_off


def test_at_most_once_step_never_runs_twice_wherever_the_process_dies(app):
    notes, outcomes = Notes(), set()

    @app.workflow
    async def flow(ctx):
        try:
            return await ctx.options(at_most_once=True).run(notes.note, "fired")
        except StepInterrupted:
            return "interrupted"

    def scenario(sim):
        notes.clear()
        outcomes.add((sim.start("run", flow).result(), len(notes)))

    crash_everywhere(app, scenario)
    assert outcomes == {("fired", 1), ("interrupted", 0), ("interrupted", 1)}


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
def test_children_signals_and_restarts_happen_once_wherever_the_process_dies(app, warm):
    @app.workflow
    async def child(ctx, n):
        await ctx.send_signal("run", "item", n)
        return n

    @app.workflow
    async def flow(ctx, called=None):
        if called is None:
            await ctx.spawn(child, 1)
            await ctx.restart(await ctx.call(child, 2))
        items = []
        while signal := await ctx.wait_for_signal("item", timeout="1h"):
            items.append(signal.payload)
        return called, sorted(items)

    def scenario(sim):
        assert sim.start("run", flow).result() == (2, [1, 2])
        assert len(sim.list()) == 3

    crash_everywhere(app, scenario, warm=warm)


def test_cancellation_reaches_the_child_and_cleans_up_wherever_the_process_dies(app):
    cleaned = Notes()

    @app.workflow
    async def flow(ctx, depth):
        try:
            await (ctx.call(flow, depth - 1) if depth else ctx.sleep("1d"))
        finally:
            await ctx.run(cleaned.note, depth)

    def scenario(sim):
        cleaned.clear()
        run = sim.start("run", flow, 1)
        sim.advance("1h")
        run.cancel()
        with pytest.raises(RunCancelled):
            run.result()
        assert [*dict.fromkeys(cleaned)] == [0, 1]
        assert len(sim.list(status="cancelled")) == 2

    crash_everywhere(app, scenario)


def test_each_cron_time_starts_one_run_and_trouble_is_told_wherever_the_process_dies(app):
    heard = []
    app.on_trouble(lambda info: heard.append(info.id))

    @app.workflow
    async def flow(ctx):
        raise CardDeclined("visa", 51)

    app.schedule("daily", "0 9 * * *", flow)

    def scenario(sim):
        heard.clear()
        sim.advance("2d")
        assert len(set(heard)) == 2
        assert {run.id for run in sim.list()} == set(heard)

    crash_everywhere(app, scenario)


def test_result_outlasts_a_schedule_but_not_a_wait_that_nothing_ends(app, monkeypatch):
    monkeypatch.setitem(world._MAX_MOVES, False, 20)

    @app.workflow
    async def nap(ctx, hours):
        await (ctx.wait_for_signal("never") if hours is None else ctx.sleep(hours * 3600))

    @app.workflow
    async def parent(ctx, hours):
        await ctx.call(nap, hours)

    app.schedule("tick", "@hourly", nap, 0)
    sim = Simulator(app, start=START)
    sim.start("long", parent, 100).result()
    assert sim.now() == after(hours=100)
    with pytest.raises(NeverEnds):
        sim.start("endless", parent, None).result()


def test_mock_covers_a_steps_methods_and_decorated_forms(app):
    class Gateway:
        def charge(self):
            return "real"

    @app.workflow
    async def flow(ctx):
        return await ctx.run(Gateway().charge), await ctx.run(torpor.step(name="x")(echo), "real")

    sim = Simulator(app)
    sim.mock(Gateway.charge, lambda: "fake")
    sim.mock(echo, lambda _: "fake")
    assert sim.start("run", flow).result() == ("fake", "fake")


def test_promise_id_in_a_steps_error_stays_out_of_the_log(app, caplog):
    def call_back(id):
        raise OSError(f"POST /promises/{id}/resolve")

    @app.workflow
    async def flow(ctx):
        promise = await ctx.promise()
        ctx.report(promise.id)
        await ctx.run(call_back, promise.id)

    run = Simulator(app).start("run", flow)
    with caplog.at_level("INFO"), pytest.raises(RunFailed):
        run.result()
    assert "***/resolve" in caplog.text
    assert run.info().progress not in caplog.text


def test_retry_does_not_repeat_an_interrupted_step_beside_the_failure(app):
    def scenario(sim):
        paid, broken = [], [True]

        async def check():
            if broken:
                raise torpor.Fatal

        async def pay():
            paid.append("paid")

        sim.mock("check", check)
        sim.mock("pay", pay)
        run = sim.start("run", flow)
        sim.advance("1h")
        if "StepInterrupted" not in run.info().error:
            broken.clear()
            run.retry()
            sim.advance("1h")
        assert len(paid) <= 1

    @app.workflow
    async def flow(ctx):
        pay = ctx.options(name="pay", at_most_once=True).run(print)
        await asyncio.gather(ctx.options(name="check").run(print), pay)

    crash_everywhere(app, scenario)


def test_retry_and_accept_reach_far_back_in_a_long_journal(app):
    first, bugs = [0], ["a bug"]

    @app.workflow
    async def flow(ctx):
        total = await ctx.run(echo, first[0])
        for number in range(120):
            total += await ctx.run(echo, number)
        await ctx.sleep("1h")
        assert not bugs
        await ctx.sleep("1h")
        return total

    sim = Simulator(app)
    run = sim.start("run", flow)
    sim.advance(0)
    first[0] = 1
    with pytest.raises(RunStalled):
        run.result()
    run.retry(accept=True)
    with pytest.raises(RunFailed):
        run.result()
    bugs.clear()
    run.retry()
    assert run.result() == sum(range(120))


def wrong_amount(cents):
    assert cents == 1, "the wrong amount"


async def wrong_amount_async(cents):
    wrong_amount(cents)


@pytest.mark.parametrize(
    "fake", [wrong_amount, wrong_amount_async, lambda cents: pytest.fail("the wrong amount")]
)
def test_a_check_that_fails_in_a_fake_fails_the_test_though_the_workflow_catches_it(app, fake):
    @app.workflow
    async def pay(ctx):
        try:
            await ctx.run(abs, 2)
        except Exception:
            return "handled"

    with Simulator(app) as sim:
        sim.mock(abs, fake)
        with pytest.raises(AssertionError, match="the wrong amount"):
            sim.start("run", pay).result()


def test_clock_moves_on_when_one_wake_puts_off_another_that_was_due(app):
    @app.workflow
    async def wait(ctx):
        await ctx.wait_for_event("paid")

    with Simulator(app, start=START) as sim:
        for _ in range(2):  # The second makes the event due, and the run's wait puts it off.
            sim.publish("paid", keep=0)
        with pytest.raises(TimeoutError, match="is still waiting"):
            sim.start("a", wait).result("2h")
        assert sim.now() == after(hours=2)
