"""Registering workflows, steps and schedules, and what is refused at once."""

import functools
import inspect
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import torpor
from torpor import App, Retry, TorporError
from torpor.testing import Simulator


async def order(ctx, count: int = 1):
    return count


def test_workflow_is_registered_by_call_or_decorator_and_stays_a_function(app):
    assert app.workflow(order) is order
    assert app.workflow(name="order", version=3)(order) is order
    app.workflow(order, name="other")
    assert {name: sorted(found) for name, found in app.workflows.items()} == {
        "order": [1, 3],
        "other": [1],
    }


def test_def_workflow_is_refused_with_the_right_form(app):
    def plain(ctx):
        pass

    with pytest.raises(TypeError, match="right: async def plain"):
        app.workflow(plain)


def test_workflow_that_yields_or_takes_no_context_is_refused(app):
    async def generator(ctx):
        yield

    async def bare():
        pass

    for fn in generator, bare:
        with pytest.raises(TypeError, match=fn.__name__):
            app.workflow(fn)


def test_name_and_version_given_twice_are_refused(app):
    app.workflow(order)
    with pytest.raises(ValueError, match=r"(?s)order.*version=2"):
        app.workflow(order)


class Bill:
    def __init__(self, region):
        self.region = region

    async def run(self, ctx):
        return self.region


def test_method_runs_on_its_own_object_or_is_refused(app):
    eu, us = Bill("eu"), Bill("us")
    app.workflow(eu.run)
    app.workflow(us.run, name="us")
    sim = Simulator(app)
    assert [sim.start(bill.region, bill.run).result() for bill in (eu, us)] == ["eu", "us"]
    with pytest.raises(torpor.WorkflowNotFound, match="another object"):
        sim.start("asia", Bill("asia").run)


def test_method_in_a_class_body_is_refused_unless_it_is_static(app):
    with pytest.raises(TypeError, match=r"right: app.workflow\(Billing\(...\).run\)"):

        class Billing:
            @app.workflow
            async def run(self, ctx):
                pass

    class Flows:
        @staticmethod
        @app.workflow
        async def greet(ctx):
            return "hello"

    assert Simulator(app).start("run", Flows.greet).result() == "hello"


def shouting(fn):
    async def wrapper(ctx):
        return (await fn(ctx)).upper()

    return wrapper


def shouting_with_wraps(fn):
    return functools.wraps(fn)(shouting(fn))


@pytest.mark.parametrize("decorator", [shouting, shouting_with_wraps])
def test_decorator_above_the_registration_is_refused(app, decorator):
    @decorator
    @app.workflow
    async def greet(ctx):
        return "hello"

    with pytest.raises(TypeError, match="decorator above @app.workflow"):
        Simulator(app).start("run", "greet")


def test_wrapper_of_a_workflow_is_not_taken_for_it(app):
    app.workflow(order)
    with pytest.raises(torpor.WorkflowNotFound, match="decorator"):
        Simulator(app).start("run", shouting_with_wraps(order))


def test_decorators_below_the_registration_run_and_registrations_may_be_stacked(app):
    @app.workflow(name="old name")
    @app.workflow
    @shouting_with_wraps
    async def greet(ctx):
        return "hello"

    sim = Simulator(app)
    assert [sim.start(name, name).result() for name in ("greet", "old name")] == ["HELLO"] * 2


CELL = """
@app.workflow
async def greet(ctx):
    return {!r}

@app.on_trouble
def page(info):
    pass

app.schedule("daily", "@daily", greet)
"""


def test_cell_that_runs_again_replaces_what_it_registered(app):
    notebook = {"__name__": "__main__", "app": app}
    exec(CELL.format("first"), notebook)
    exec(CELL.format("second"), notebook)
    assert Simulator(app).start("run", notebook["greet"]).result() == "second"
    assert app.trouble_hooks == [notebook["page"]]


@pytest.mark.parametrize("files", [{"a": CELL * 2}, {"a": CELL, "b": CELL}], ids=["one", "two"])
def test_duplicate_in_files_is_refused(app, files):
    with pytest.raises(ValueError, match="twice"):
        for name, text in files.items():
            exec(text.format(1, 2), {"__name__": name, "app": app})


async def test_decorated_step_stays_callable():
    @torpor.step(timeout="1m")
    def plain(a, b=2):
        """Adds."""
        return a + b

    awaiting = torpor.step(order)
    assert (plain(1), plain.__name__, plain.__doc__) == (3, "plain", "Adds.")
    assert inspect.iscoroutinefunction(awaiting)
    assert await awaiting(None, 5) == 5


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: App(""), "name"),
        (lambda: App("a", retain="1mo"), "1mo"),
        (lambda: App("a", max_parallel_steps=0), "max_parallel_steps"),
        (lambda: App("a").workflow(order, version=0), "version"),
        (lambda: App("a").workflow("order"), "name="),
        (lambda: Retry(attempts=0), "attempts"),
        (lambda: Retry(delay="soon"), "soon"),
        (lambda: Retry(factor=0.5), "factor"),
        (lambda: Retry(never=("KeyError",)), "classes"),
        (lambda: torpor.step(retry=3), r"Retry\(attempts=3\)"),
        (lambda: torpor.step(timeout=0), "timeout"),
        (lambda: torpor.step(id="x"), "id="),
        (lambda: torpor.step(revision=0), "revision"),
        (lambda: App("a").middleware(print), "async def"),
        (torpor.current_step, "ctx.run"),
    ],
)
def test_wrong_setting_is_refused_with_its_cause(make, cause):
    with pytest.raises((TypeError, ValueError, TorporError), match=cause):
        make()


@pytest.mark.parametrize(
    ("cron", "workflow", "options", "cause"),
    [
        ("every day", "order", {}, "every day|EVERY DAY"),
        ("0 25 * * *", "order", {}, "hour"),
        ("0 9 * * *", "order", {"tz": "Mars/Olympus"}, "Mars/Olympus"),
        ("0 9 * * *", "odrer", {}, "odrer"),
        ("0 9 * * *", "order", {"count": "many"}, "many"),
    ],
)
def test_wrong_schedule_is_refused_at_once(app, cron, workflow, options, cause):
    app.workflow(order)
    with pytest.raises(TorporError, match=cause):
        app.schedule("daily", cron, workflow, **options)


def test_schedule_as_people_type_it_is_the_same_schedule(app):
    app.workflow(order)
    app.schedule("clean", "0 9 * * MON-FRI", order, tz="America/New_York")
    app.schedule("typed", " 0  9 * * mon-fri\n", order, tz="america/new york ")
    assert app.schedules["clean"][1:] == app.schedules["typed"][1:]
    with pytest.raises(ValueError, match="twice"):
        app.schedule("clean", "0 9 * * *", order)


@pytest.mark.parametrize(
    ("cron", "day", "hours_in_utc"),
    [
        ("*/30 1 * * *", (11, 7), [5, 5.5]),
        ("*/30 2 * * *", (3, 14), [7]),
        ("0 */2 * * *", (3, 14), [5, 7, 8, 10]),
        ("0 * * * *", (11, 7), [5, 7, 8, 9, 10]),
    ],
)
def test_clock_changes_treat_a_wildcard_like_the_times_that_it_stands_for(
    app, cron, day, hours_in_utc
):
    app.schedule("s", cron=cron, workflow=app.workflow(order), tz=ZoneInfo("America/New_York"))
    midnight = datetime(2027, *day, tzinfo=UTC)
    sim = Simulator(app, start=midnight + timedelta(hours=4.5))
    sim.advance("6h")
    hours = [(run.info().created_at - midnight) / timedelta(hours=1) for run in sim.list()]
    assert hours[::-1] == hours_in_utc


def test_version_that_does_not_fit_a_schedules_arguments_is_refused(app):
    async def newer(ctx, count: int, unit: str):
        pass

    app.schedule("s", "@daily", app.workflow(order), 1)
    with pytest.raises(torpor.BadInput, match="unit"):
        app.workflow(newer, name="order", version=2)
