"""Options for a start: `priority` and `delay`."""

import gc

import pytest

import torpor
from tests.behaviour.support import START, Notes, after
from torpor import BadInput, RunCancelled


@pytest.fixture
def ran():
    """The times at which the body of "late" was entered."""
    return Notes()


@pytest.fixture
def sim(app, simulate, ran):
    @app.workflow
    async def late(ctx, signals: int = 0):
        ran.append(ctx.now())
        return [(await ctx.wait_for_signal("go")).payload for _ in range(signals)]

    return simulate(app)


def test_delayed_run_exists_at_once_and_its_code_first_runs_then(sim, ran):
    run = sim.options(delay="1h").start("run", "late")
    sim.advance("59m")
    info = run.info()
    assert (info.status, info.created_at, info.wake_at) == ("pending", START, after(hours=1))
    assert (info.waiting_on, ran) == (["delay"], [])
    run.result()
    assert ran == [after(hours=1)]
    assert (run.info().wake_at, run.info().waiting_on) == (None, [])


def test_delayed_run_keeps_its_signals_and_they_do_not_begin_it(sim, ran):
    run = sim.options(delay="1h").start("run", "late", 2)
    for payload in "ab":
        run.send_signal("go", payload)
        sim.advance("10m")
    assert (run.info().status, run.info().wake_at, ran) == ("pending", after(hours=1), [])
    assert run.result() == ["a", "b"]
    assert ran == [after(hours=1)]


def test_delayed_run_is_cancelled_at_once_and_runs_no_code(sim, ran):
    run = sim.options(delay="1h").start("run", "late")
    run.send_signal("go")
    sim.advance("1m")
    run.cancel()
    assert (run.info().status, run.info().wake_at) == ("cancelled", None)
    sim.advance("2h")
    with pytest.raises(RunCancelled):
        run.result()
    assert ran == []


@pytest.mark.parametrize(("resumed", "begins"), [(10, 60), (90, 90)])
def test_delayed_run_that_is_suspended_begins_when_both_are_over(sim, ran, resumed, begins):
    run = sim.options(delay="1h").start("run", "late")
    run.suspend()
    sim.advance(f"{resumed}m")
    assert (run.info().status, ran) == ("suspended", [])
    run.resume()
    run.result()
    assert ran == [after(minutes=begins)]


def test_start_that_reconnects_leaves_the_options_as_they_are(sim, ran):
    sim.options(delay="1h", priority=3).start("run", "late")
    sim.advance("10m")
    run = sim.options(priority=-1).start("run", "late")
    run.result()
    assert (run.info().priority, ran) == (3, [after(hours=1)])


def test_options_add_up_and_leave_the_first_client_unchanged(sim):
    urgent = sim.options(priority=10)
    both = urgent.options(delay=60).start("both", "late").info()
    assert (both.priority, both.wake_at) == (10, after(minutes=1))
    assert urgent.start("urgent", "late").info().wake_at is None
    assert urgent.options(priority=0).start("reset", "late").info().priority == 0
    assert sim.start("plain", "late").info().priority == 0


def test_options_do_not_collide_with_parameters_of_the_same_names(app, simulate):
    @app.workflow
    async def flow(ctx, priority: str, delay: str):
        return [priority, delay]

    run = simulate(app).options(priority=1, delay=1).start("run", flow, priority="a", delay="b")
    assert run.result() == ["a", "b"]


def test_delay_is_not_repeated_by_a_restart_and_the_priority_stays(app, simulate):
    @app.workflow
    async def flow(ctx, again: bool):
        return await ctx.restart(False) if again else ctx.now()

    run = simulate(app).options(priority=-4, delay="1h").start("run", flow, True)
    assert (run.result(), run.info().priority) == (after(hours=1), -4)


BAD = [
    ({"priority": 11}, "from -10 to 10"),
    ({"priority": -11}, "from -10 to 10"),
    ({"priority": 1.5}, "whole number"),
    ({"priority": True}, "whole number"),
    ({"priority": "high"}, "such as 5"),
    ({"delay": "soon"}, 'delay.*"1h 30m"'),
    ({"delay": START}, "delay.*datetime"),
]


@pytest.mark.parametrize(("options", "message"), BAD)
def test_bad_option_is_refused_at_once_with_the_right_form(options, message):
    with pytest.raises(BadInput, match=message):
        torpor.Client(None).options(**options)


def test_blocking_client_with_options_outlives_the_name_of_the_first(app, tmp_path):
    @app.workflow
    async def flow(ctx):
        pass

    with torpor.connect_sync(f"sqlite:///{tmp_path}/runs.db").options(priority=2) as client:
        gc.collect()
        assert client.start("run", flow).info().priority == 2
