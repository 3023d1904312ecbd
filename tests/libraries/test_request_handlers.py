"""Testing an application on the Simulator: `sim.client`, the pytest plugin, and shared clients."""

import asyncio
import inspect
import subprocess
import sys
from datetime import timedelta

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from tests.support.loopback import LoopbackServer, QuietHandler
from torpor import App, Client, Run, RunFailed, RunNotFound
from torpor.testing import Simulator

app = App("shop")


@app.workflow
async def cart(ctx, owner: str) -> int:
    total = 0
    while added := await ctx.wait_for_signal("add", int, timeout="1d"):
        total += added.payload
        ctx.reply(added, total)
        ctx.emit(total)
    return total


def api_on(client: Client):
    api = FastAPI()

    @api.post("/carts/{owner}")
    async def add(owner: str, cents: int):
        run = await client.options(tags=[owner]).start(owner, cart, owner)
        return await run.ask("add", cents)

    @api.get("/carts/{owner}")
    async def check_out(owner: str):
        return await client.handle(owner).result()

    return api


def test_handler_works_under_fastapis_test_client(simulator):
    sim = simulator(app)
    began = sim.now()
    web = TestClient(api_on(sim.client))
    assert [web.post(f"/carts/ada?cents={cents}").json() for cents in (3, 4)] == [3, 7]
    assert (sim.now(), sim.get("ada").info().tags) == (began, ["ada"])
    assert web.get("/carts/ada").json() == 7
    assert sim.now() - began == timedelta(days=1)


async def test_requests_may_come_together_through_the_asgi_transport(simulator):
    transport = httpx.ASGITransport(api_on(simulator(app).client))
    async with httpx.AsyncClient(transport=transport, base_url="http://test") as web:
        replies = await asyncio.gather(*(web.post("/carts/ada?cents=1") for _ in range(10)))
    assert sorted(reply.json() for reply in replies) == [*range(1, 11)]


async def test_client_has_every_call_and_gives_async_handles(simulator):
    client = simulator(app).client
    run = await client.start("a", cart, "ada")
    await run.send_signal("add", 5)
    assert [item.value async for item in run.stream()] == [5]
    [listed] = await client.list(status="completed")
    assert [await each.result() async for each in client.list()] == [await listed.result()] == [5]
    with pytest.raises(RunNotFound):
        await client.get("b")
    assert isinstance(client, Client) and isinstance(run, Run)
    # One that it inherits would use the store from the caller's event loop.
    for base, made in (Client, client), (Run, run):
        public = {name for name in vars(base) if inspect.isfunction(getattr(base, name))}
        inherited = {name for name in public - {*vars(type(made))} if name[0] != "_"}
        assert inherited <= {"options"}


def test_step_may_start_a_run_but_not_wait_for_one(simulator):
    office = App("office")

    async def delegate():
        run = await sim.client.start("b", cart, "ada")
        await run.result()

    @office.workflow
    async def boss(ctx):
        await ctx.options(at_most_once=True).run(delegate)

    sim = simulator(office, app)
    with pytest.raises(RunFailed, match="takes no virtual time"):
        sim.start("a", boss).result()
    assert sim.get("b").result() == 0


class KeepAlive(QuietHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(204)
        self.end_headers()


def test_async_client_of_a_module_works_in_a_second_simulator():
    shared = httpx.AsyncClient(trust_env=False)
    pinging = App("pinging")

    async def get(url):
        return (await shared.get(url)).status_code

    @pinging.workflow
    async def ping(ctx, url):
        return await ctx.options(at_most_once=True).run(get, url)

    with LoopbackServer(KeepAlive) as server:
        for _ in range(2):
            with Simulator(pinging) as sim:
                assert sim.start("a", ping, server.url).result() == 204


PLUGIN_TESTS = """
import sys
import pytest

made = []

def test_unrelated_test_imports_nothing_of_torpor():
    assert "torpor" not in sys.modules

def test_fixture_is_found(simulator):
    from torpor import App
    made.append(simulator(App("shop")))
    assert made[0].list() == []

def test_simulator_was_closed():
    with pytest.raises(RuntimeError, match="is closed"):
        made[0].list()
"""


def test_pytest_finds_the_plugin_which_costs_other_tests_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text(PLUGIN_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "torpor"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout + done.stderr
