"""What people really pass: it works as the plain value does, or gets an error that says why."""

import functools
import math
from datetime import timedelta
from enum import Enum, StrEnum
from pathlib import Path

import pytest
from pydantic import SecretStr

from torpor import BadInput, Client, Limit, Retry, RunFailed, WorkflowNotFound, connect_sync
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.model.journal import Started
from torpor.model.memory import MemoryStore
from torpor.model.names import message_key
from torpor.model.state import RunState
from torpor.testing import Simulator, crash_everywhere

MEMBERS = [StrEnum("Name", {"PAID": "paid"}).PAID, Enum("Name", {"PAID": "paid"}, type=str).PAID]
enum_members = pytest.mark.parametrize("member", MEMBERS, ids=["StrEnum", "str and Enum"])


@pytest.fixture
def sim(app):
    @app.workflow
    async def nap(ctx):
        try:
            await ctx.sleep("1h")
        finally:
            await ctx.sleep("1m")

    with Simulator(app) as sim:
        yield sim


@enum_members
def test_event_that_an_enum_names_is_the_event_of_its_text(app, member):
    @app.workflow
    async def wait(ctx, by_enum: bool):
        return (await ctx.wait_for_event(member if by_enum else "paid")).payload

    @app.workflow
    async def pay(ctx):
        return await ctx.publish(member, 42)

    with Simulator(app) as sim:
        runs = [sim.start(None, wait, by_enum) for by_enum in (True, False)]
        sim.advance("1h")
        assert sim.start(None, pay).result() is True
        assert [run.result() for run in runs] == [42, 42]
        assert [sim.publish(name) for name in ("paid", member)] == [False, False]


@enum_members
def test_limit_that_an_enum_names_is_the_limit_of_its_text(app, member):
    @app.workflow
    async def hold(ctx, by_enum: bool):
        async with ctx.hold(Limit(member if by_enum else "paid", concurrent=1)):
            await ctx.sleep("1h")

    with Simulator(app) as sim:
        began = sim.now()
        for run in [sim.start(None, hold, by_enum) for by_enum in (True, False)]:
            run.result()
        assert sim.now() - began == timedelta(hours=2)
        assert sim.limits() == []


@enum_members
def test_schedule_that_an_enum_names_fires(app, sim, member):
    app.schedule(member, "@daily", "nap")
    sim.deploy(app)
    sim.advance("1d")
    assert [run.id.partition("@")[0] for run in sim.list()] == ["shop.paid"]


def test_each_secret_has_its_own_allowance_and_is_not_shown(app):
    @app.workflow(limit=Limit("api", concurrent=1, key="token"))
    async def call(ctx, token: SecretStr):
        await ctx.sleep("1h")

    with Simulator(app) as sim:
        for token in ("sk-first", "sk-second", "sk-second"):
            sim.start(None, call, SecretStr(token))
        sim.advance(0)
        limits = sim.limits()
    assert sorted((each.holding, each.waiting) for each in limits) == [(1, 0), (1, 1)]
    assert "sk-" not in repr(limits)


@pytest.mark.parametrize("verb", ["cancel", "delete", "retry"])
def test_reason_is_not_taken_for_force(sim, verb):
    run = sim.start("a", "nap")
    sim.advance(0)
    with pytest.raises(BadInput, match=rf"{verb}\(\) takes True or False"):
        getattr(run, verb)("the customer asked")
    assert run.info().status == "waiting"


async def test_start_for_an_app_with_no_name_is_refused_and_not_lost():
    control = Control(Table(MemoryStore()))
    with pytest.raises(BadInput, match="An app's name must have"):
        await Client(control, app="").start("a", "nap")
    assert await Client(control).count() == 0


@pytest.mark.parametrize("factor", [math.inf, math.nan, "2", 0.5], ids=repr)
def test_factor_that_gives_no_delay_is_refused(factor):
    with pytest.raises(ValueError, match="a finite number from 1"):
        Retry(factor=factor)


def test_value_of_the_wrong_type_is_named(app, sim):
    nap = app.latest("nap").fn
    with pytest.raises(WorkflowNotFound, match=r"right: start\(id, nap, x\)"):
        sim.start("a", nap(None))
    with pytest.raises(WorkflowNotFound, match="its function or its name, and this is"):
        sim.start("a", [1])
    with pytest.raises(BadInput, match="A promise's id must be text"):
        sim.resolve(None)
    with pytest.raises(BadInput, match="The cron must be text"):
        app.schedule("often", timedelta(hours=1), nap)
    with pytest.raises(BadInput, match="up to 4,000 characters"):
        sim.schedule("often", f"{'9' * 5000} * * * *", nap)
    with pytest.raises(TypeError, match="has no name of its own"):
        app.workflow(functools.partial(nap))
    with pytest.raises(BadInput, match="must be a URL as text"):
        connect_sync(app)
    with pytest.raises(BadInput, match="must be a URL as text"):
        Simulator(app, store=Path("runs.db"))
    with pytest.raises(TypeError, match="start= takes a datetime"):
        Simulator(app, start="2026-01-01")


def test_hook_or_middleware_that_could_never_be_called_is_refused(app):
    async def wrap(step): ...

    with pytest.raises(TypeError, match="a function of one argument"):
        app.on_trouble(lambda: None)
    with pytest.raises(TypeError, match="an async def of two arguments"):
        app.middleware(wrap)
    assert app.on_trouble(print) is print


@pytest.mark.parametrize("is_awaited", [False, True])
def test_hold_without_async_with_shows_the_right_call(app, is_awaited):
    @app.workflow
    async def lock(ctx):
        hold = ctx.hold(Limit("ledger", concurrent=1))
        with await hold if is_awaited else hold:
            pass

    with Simulator(app) as sim, pytest.raises(RunFailed, match="right: async with ctx.hold"):
        sim.start("a", lock).result()


def test_scenario_that_yields_does_not_pass_without_running(app):
    def scenario(sim):
        yield

    with pytest.raises(TypeError, match="none of it would run"):
        crash_everywhere(app, scenario)


def charge_card():
    return "real"


def charge_cards():
    return "real"


@pytest.mark.parametrize("typo", ["charge_crad", "Charge_Card", "charge-card", "chlid"])
def test_misspelled_mock_fails_the_test_before_the_real_code_runs(app, typo):
    is_of_child = typo == "chlid"

    @app.workflow
    async def child(ctx):
        return await ctx.run(str)

    @app.workflow
    async def pay(ctx):
        return await ctx.call(child) if is_of_child else await ctx.run(charge_card)

    with pytest.warns(UserWarning, match="replaced nothing"), Simulator(app) as sim:
        sim.mock(typo, lambda: "fake")
        with pytest.raises(AssertionError, match=r"right: sim.mock\('(charge_card|child)'"):
            sim.start("a", pay).result()
        events = [event for run in sim.list() for event in run.history()]
        assert not {"real", ""} & {event.value for event in events if isinstance(event.value, str)}


@pytest.mark.filterwarnings("error")
def test_mock_of_a_step_that_comes_later_or_never_is_no_misspelling(app):
    @app.workflow
    async def pay(ctx):
        pages = [await ctx.options(name=f"page-{n}").run(str, "real") for n in (1, 2)]
        return await ctx.run(charge_card), *pages

    with Simulator(app) as sim:
        sim.mock("charge_cards", lambda: "fake")
        sim.mock("page-2", lambda _: "fake")
        assert sim.start("a", pay).result() == ("real", "real", "fake")


def test_awaiting_a_promise_itself_shows_the_right_call(app):
    @app.workflow
    async def approve(ctx):
        await (await ctx.promise())

    with Simulator(app) as sim, pytest.raises(RunFailed, match=r"right: await promise.result"):
        sim.start("a", approve).result()


@enum_members
def test_key_drops_a_repeat_whether_an_enum_or_its_text_names_the_signal(sim, member):
    run = sim.start("a", "nap")
    run.send_signal(member, key="k")
    run.send_signal("paid", key="k")
    sim.options(key="k").signal_with_start("a", member, None, "nap")
    assert len(run.info().unread) == 1


@enum_members
async def test_key_that_format_1_made_from_an_enum_still_drops_a_repeat(member):
    table = Table(MemoryStore())
    control = Control(table)
    await table.create("a", "run", "shop", RunState("seed", [], 0), 0, "nap", [Started({})])
    await control.messaging.signal("a", "paid", None, message_key("signal", member, "old"))
    for key in ("old", "new", "new"):
        await control.signal("a", member, key=key)
    assert (await table.load("a")).inbox == 2
