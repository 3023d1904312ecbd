"""Options for a start: `priority` and `delay`."""

import gc

import pytest

import torpor
from tests.behaviour.support import START, Notes, after, change, echo, failure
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


def test_children_and_spawned_runs_inherit_the_priority_unless_given_one(app, simulate):
    @app.workflow
    async def leaf(ctx):
        pass

    @app.workflow
    async def middle(ctx):
        await ctx.options(id="grandchild").call(leaf)

    @app.workflow
    async def flow(ctx):
        await ctx.options(id="child").call(middle)
        await ctx.options(id="spawned").spawn(leaf)
        await ctx.options(id="plain", priority=0).spawn(leaf)
        await ctx.options(id="low", priority=-2).call(leaf)

    sim = simulate(app)
    sim.options(priority=7).start("run", flow).result()
    priorities = {run.id: run.info().priority for run in sim.list()}
    assert priorities == {
        "run": 7,
        "child": 7,
        "grandchild": 7,
        "spawned": 7,
        "plain": 0,
        "low": -2,
    }


def test_call_and_spawn_take_a_delay_which_is_not_inherited(app, simulate):
    @app.workflow
    async def when(ctx):
        return ctx.now()

    @app.workflow
    async def flow(ctx):
        await ctx.options(id="spawned", delay="1d").spawn(when)
        return [await ctx.call(when), await ctx.options(delay="2h").call(when)]

    sim = simulate(app)
    run = sim.options(delay="1h").start("run", flow)
    assert run.result() == [after(hours=1), after(hours=3)]
    assert sim.get("spawned").result() == after(days=1, hours=1)


def test_delayed_child_is_cancelled_with_its_parent(app, simulate, ran):
    @app.workflow
    async def child(ctx):
        ran.append(ctx.now())

    @app.workflow
    async def flow(ctx):
        await ctx.options(id="child", delay="1h").call(child)

    sim = simulate(app)
    run = sim.start("run", flow)
    sim.advance("1m")
    run.cancel()
    sim.advance("2h")
    assert (run.info().status, sim.get("child").info().status, ran) == (
        "cancelled",
        "cancelled",
        [],
    )


def test_adding_changing_or_removing_options_stalls_no_sleeping_run(simulate):
    def order_with(*options):
        async def order(ctx, depth: int = 0):
            if not depth:
                for each in options:
                    await ctx.options(**each).spawn("order", 1)
                await ctx.sleep("1d")
            return "done"

        return order

    old = order_with({}, {"priority": 1, "delay": 1}, {"priority": 1, "delay": 1})
    new = order_with({"priority": 1, "delay": 1}, {"priority": 2, "delay": 2}, {})
    _, run = change(simulate, old, new)
    assert run.result() == "done"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [({"priority": 99}, BadInput, "from -10 to 10"), ({"delay": 1}, TypeError, "ctx.spawn")],
)
def test_bad_option_in_a_workflow_raises_where_it_is_given(begin, options, error, message):
    async def flow(ctx):
        await ctx.options(**options).run(echo, 1)

    raised = failure(begin(flow)[1])
    assert isinstance(raised, error)
    assert message in str(raised)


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
