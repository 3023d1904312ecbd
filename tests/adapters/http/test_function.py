"""The function shell, which every platform's handler is built on."""

import asyncio

import httpx
import pytest

from tests.adapters.http import office
from tests.adapters.http.hosting import AUTH, TOKEN
from torpor import App, StoreError
from torpor.engine import Engine
from torpor.model.names import deployment_id
from torpor.model.timer import Ring
from torpor_http.api import function_api
from torpor_http.auth import bearer
from torpor_http.function import PROBE, Engines, Function, Wiring


def function_on(store, app=office.app, *others):
    async def connect():
        return Wiring(store)

    return Function(Engines(app, connect, others))


def client_of(function, **options):
    api = function_api(function, [bearer(TOKEN)], lambda scope: None, **options)
    return httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://api")


async def test_strangers_request_does_not_deploy_another_build(store):
    async with client_of(function_on(store)) as http:
        await http.post("/runs", json={"id": "a", "workflow": "promised"}, headers=AUTH)
        await http.post("/wake", json={"id": "a"}, headers=AUTH)
        promise = (await http.get("/runs/a", headers=AUTH)).json()["progress"]
    before = await store.load(deployment_id("office"))
    async with client_of(function_on(store, App("office"))) as http:
        assert (await http.post(f"/promises/{promise}/resolve", json=1)).status_code == 200
        assert await store.load(before.id) == before
        await http.get("/runs", headers=AUTH)
        assert await store.load(before.id) != before


async def test_wake_names_the_app_and_the_store_and_may_go_on_after_its_reply(store, tmp_path):
    tasks, gate = [], tmp_path / "gate"
    async with client_of(function_on(store), keep_alive=tasks.append) as http:
        http.headers.update(AUTH)
        await http.post("/runs", json={"id": "a", "workflow": "gated", "args": {"gate": str(gate)}})
        told = (await http.post("/wake", json={"id": "a"})).json()
        origin = (await store.load(deployment_id("office"))).origin
        assert (told["app"], told["store"]) == ("office", origin)
        gate.touch()
        assert await asyncio.gather(*tasks) == [True]
        assert (await http.get("/runs/a")).json()["status"] == "completed"


async def test_invocations_share_one_try_at_connecting_and_a_later_one_tries_again(store):
    tries = []

    async def connect():
        tries.append(None)
        await asyncio.sleep(0)
        if len(tries) == 1:
            raise StoreError("down")
        return Wiring(store)

    function = Function(Engines(office.app, connect))
    failures = await asyncio.gather(*(function.deploy() for _ in range(5)), return_exceptions=True)
    assert ([*map(str, failures)], len(tries)) == (["down"] * 5, 1)
    await asyncio.gather(*(function.deploy() for _ in range(5)))
    assert len(tries) == 2


async def test_every_app_of_a_function_is_deployed(store):
    await function_on(store, office.app, App("second")).deploy()
    assert await store.load(deployment_id("second"))


@pytest.mark.parametrize(("id", "is_asked"), [(PROBE, True), ("a", False)])
async def test_schedulers_probe_asks_whether_another_build_is_still_there(store, id, is_asked):
    function = function_on(store)
    await function.deploy()
    await Engine(App("office"), store).deploy()
    await function.wake(Ring(id, None), None)
    assert ((await store.load(deployment_id("office"))).due_at is not None) == is_asked
