"""`torpor doctor` and `torpor move`, on real stores and URLs."""

import asyncio
import contextlib
import json
import runpy
import signal
import sqlite3

import pytest
from anyio.from_thread import start_blocking_portal

from tests.adapters.http.hosting import TOKEN, hosted, running
from torpor import App, StoreError
from torpor.engine import Engine
from torpor.engine.worker import Worker
from torpor.model.ownership import SilentTimer
from torpor.model.plugins import DEFAULT_STORE, open_store
from torpor_http import asgi_app
from torpor_http.scheduler import run_scheduler

FLOW = """
    @app.workflow
    async def nap(ctx):
        await ctx.sleep("1h")
"""


def stored_ids():
    with contextlib.closing(sqlite3.connect(".torpor/runs.db")) as database:
        return [id for (id,) in database.execute("SELECT id FROM torpor_records ORDER BY id")]


def verdicts(done):
    return {finding["check"]: finding["verdict"] for finding in json.loads(done.out)}


async def deploy(app, timer):
    store = await open_store(DEFAULT_STORE)
    try:
        await Engine(app, store, timer).deploy()
    finally:
        await store.close()


@contextlib.contextmanager
def beside(service):
    """Keep it up in another thread, since the command needs the main one."""
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(service) as given:
        yield given


def test_every_app_that_workers_work_passes(torpor):
    with beside(Worker(App("shop"))), beside(Worker(App("mail"))):
        done = torpor("doctor")
    assert done.status == 0, done.out
    assert done.out.count("✓ signal       It woke for a signal") == 2
    assert done.out.startswith('App "mail"\n')
    assert done.out.endswith("All is well.\n")
    assert stored_ids() == ["app/mail", "app/shop"]


@pytest.mark.parametrize("is_open", [False, True])
def test_a_url_must_refuse_strangers(torpor, is_open):
    api = asgi_app(App("shop"), token=TOKEN)

    async def behind_a_proxy(scope, receive, send):
        if is_open and scope["type"] == "http":
            headers = dict(scope["headers"]) | {b"authorization": f"Bearer {TOKEN}".encode()}
            scope["headers"] = [*headers.items()]
        await api(scope, receive, send)

    with beside(hosted(behind_a_proxy)) as url:
        done = torpor("doctor", "--store", url, "--token", TOKEN, "--json")
    checks = "step", "sleep", "signal", "permissions", "indexes", "overdue", "stalled"
    assert verdicts(done) == dict.fromkeys(checks, "ok") | {"url": "fault" if is_open else "ok"}
    assert done.status == int(is_open)
    assert stored_ids() == ["app/shop"]


def test_a_function_with_no_timer_passes_only_with_its_scheduler(torpor):
    with beside(hosted(asgi_app(App("shop"), token=TOKEN, worker=False))) as url:
        done = torpor("doctor", "--store", url, "--token", TOKEN, "--wait=1s")
        assert done.status == 1
        assert "torpor scheduler --wake URL" in done.out
        with beside(running(run_scheduler(url, store=None, token=TOKEN))):
            done = torpor("doctor", "--store", url, "--token", TOKEN)
    assert done.status == 0, done.out
    assert stored_ids() == ["app/shop"]


def test_a_wrong_token_is_a_fault(torpor):
    with beside(hosted(asgi_app(App("shop"), token=TOKEN))) as url:
        done = torpor("doctor", "--store", url, "--token", "x", "--wait=1s")
    assert done.status == 1
    assert "refused the token" in done.out


def test_with_nothing_at_work_it_fails_and_leaves_nothing(torpor, flow, park, folder):
    done = torpor("doctor")
    assert (done.status, list(folder.iterdir())) == (1, [])
    assert "There is no database" in done.out
    park(flow(FLOW))
    done = torpor("doctor", "--wait", "1s")
    assert done.status == 1
    assert "No function or worker works this app" in done.out
    assert "torpor worker FILE.py" in done.out
    assert stored_ids() == ["app/shop"]
    assert 'run app "shpo"' in torpor("doctor", "--wait", "1s", "--app", "shpo").out


def test_its_canary_passes_a_check_and_goes_at_an_interrupt(torpor, flow, park, spawn):
    park(flow(FLOW))
    doctor = spawn("doctor").until("Waiting for the canary's step")
    assert len(stored_ids()) == 3
    assert torpor("check", "flow.py").status == 0
    assert doctor.send(signal.SIGINT).wait().status == 130
    assert stored_ids() == ["app/shop"]


def test_the_command_in_a_refusal_moves_the_app(torpor, flow):
    app = runpy.run_path(flow(FLOW))["app"]
    asyncio.run(deploy(app, SilentTimer("old")))
    with pytest.raises(StoreError, match="torpor move watched://new --app shop"):
        asyncio.run(deploy(app, SilentTimer("new")))
    assert "not a timer's address" in torpor("move", "new").refusal
    assert 'no app "shpo"' in torpor("move", "none", "--app", "shpo").refusal
    assert "its timer was: watched://old" in torpor("move", "watched://new", "--app", "shop").err
    asyncio.run(deploy(app, SilentTimer("new")))
    assert "it is now:     none" in torpor("move", " None ").err
