"""An app belongs to one function, and only a move gives it to another."""

import json
import time
from types import SimpleNamespace

import pytest

from tests.core.stage import Bell, status
from torpor import App, Client, StoreError
from torpor.control.moving import move
from torpor.engine import Engine
from torpor.model.ownership import SilentTimer
from torpor.model.plugins import open_timer
from torpor.model.timer import Ring
from torpor_http.function import Function

PROD = "queue://prod?role=first"
STAGING = "queue://staging?role=first"


@pytest.fixture
def charged():
    return []


@pytest.fixture
def function(stage, charged):
    """Makes a new instance of the function with a timer, whose step says which it is."""

    def make(address, timer=Bell):
        app = App("shop")

        async def charge():
            charged.append(address)

        @app.workflow
        async def pay(ctx):
            await ctx.run(charge)

        bell = address and timer()
        if bell:
            bell.address = address
        return Engine(app, stage.store, bell, clock=lambda: stage.now)

    return make


async def start(engine, id="run"):
    await engine.deploy()
    return await Client(engine.control).start(id, "pay")


async def restate(stage, **fields):
    """Change the app's record, as another release would have written it."""
    record = await stage.store.load("app/shop")
    state = json.dumps(fields, separators=(",", ":"))
    after = record._replace(state=state, revision=record.revision + 1)
    assert await stage.store.commit(record, after, None, check_inbox=False)


@pytest.mark.parametrize("format", [None, 1, 3], ids=["today's", "format 1", "a later format"])
async def test_another_function_works_nothing_by_any_route(stage, function, charged, format):
    run = await start(function(PROD))
    if format:
        await restate(stage, format=format, build="b", at=0, workflows=[], timer=PROD)
    before = await stage.store.load("app/shop")
    staging = function(STAGING)

    async def engines():
        return [staging]

    shell = Function(engines)
    for route in (
        lambda: shell.wake(Ring("run", None), None),
        lambda: shell.sweep(None),
        shell.backend,
    ):
        with pytest.raises(StoreError, match="belongs to another function") as refusal:
            await route()
        assert PROD in str(refusal.value)
        assert f"torpor move '{STAGING}' --app shop" in str(refusal.value)
    assert (charged, await stage.store.load("app/shop")) == ([], before)
    await function(PROD).sweep()
    assert (charged, await status(run)) == ([PROD], "completed")


@pytest.mark.parametrize(
    ("first", "then", "recorded"),
    [
        (PROD, "queue://prod?role=second", "queue://prod?role=second"),
        (PROD, None, PROD),
        (None, PROD, PROD),
    ],
    ids=["a redeploy", "a worker on a function's store", "a function after a worker"],
)
async def test_what_takes_nothing_from_a_function_is_let_in(
    function, charged, first, then, recorded
):
    await start(function(first))
    later = function(then)
    await later.sweep()
    assert charged == [then]
    assert (await later.control.directory.deployment("shop")).timer == recorded


async def test_a_timer_may_say_which_addresses_are_its_own(function):
    class AnyHost(Bell):
        def has_address(self, address):
            return address.endswith("/orders")

    await function("log://a/orders").deploy()
    await function("log://b/orders", AnyHost).deploy()


async def test_a_move_lets_the_new_function_in_and_shuts_the_old_one_out(function, charged):
    old = function(PROD)
    await start(old)
    assert await move(old.control.table, "shop", STAGING) == PROD
    for refused in (function(PROD).sweep, old.sweep, lambda: old.wake("run")):
        with pytest.raises(StoreError, match="belongs to another function"):
            await refused()
    await function(STAGING).sweep()
    assert charged == [STAGING]


async def test_an_instance_that_never_sweeps_notices_a_move_within_a_minute(
    function, charged, monkeypatch
):
    old = function(PROD)

    async def engines():
        return [old]

    shell = Function(engines)
    await shell.deploy()
    await start(old)
    await move(old.control.table, "shop", STAGING)
    a_minute_on = time.time() + 60
    monkeypatch.setattr("torpor_http.function.time", SimpleNamespace(time=lambda: a_minute_on))
    for _ in range(2):
        with pytest.raises(StoreError, match="belongs to another function"):
            await shell.wake(Ring("run", None), None)
    assert charged == []


async def test_ends_are_announced_only_by_a_timer_that_the_app_still_has(function):
    class Announcing(Bell):
        async def announce(self, run, outcome):
            pass

    engine = function("log://a", Announcing)
    await engine.deploy()
    directory = engine.control.directory
    await move(engine.control.table, "shop", None)
    assert not (await directory.deployment("shop")).announces
    await move(engine.control.table, "shop", "log://b")
    await function("log://b", Announcing).deploy()
    assert (await directory.deployment("shop")).announces


async def test_a_client_can_open_the_timer_of_a_watched_function():
    address = SilentTimer("db.test/orders").address
    assert (await open_timer(address)).address == address
