"""Events, questions and `signal_with_start`: over HTTP, plain and typed, and from a page."""

import json
from decimal import Decimal

import httpx
import pytest

import torpor
from tests.adapters.http.hosting import AUTH, TOKEN, hosted
from torpor_browser.calls import answer
from torpor_http import asgi_app

app = torpor.App("talk")


@app.workflow
async def till(ctx, total: Decimal):
    while True:
        signal = await ctx.wait_for_signal("add/sum", Decimal)
        if not signal.payload:
            return total, (await ctx.wait_for_event("closed/today")).payload
        total += signal.payload
        ctx.reply(signal, total if total >= 0 else KeyError("overdrawn"))


@pytest.fixture
async def url(store_url):
    async with hosted(asgi_app(app, store_url, token=TOKEN)) as url:
        yield url


async def test_client_keeps_types_over_http(url):
    async with torpor.connect(url, token=TOKEN) as client:
        for _ in range(2):
            once = client.options(key="k")
            run = await once.signal_with_start("t", "add/sum", Decimal("1.10"), till, Decimal(1))
        assert await run.ask("add/sum", Decimal("0.10")) == Decimal("2.20")
        with pytest.raises(KeyError, match="overdrawn"):
            await run.ask("add/sum", -3)
        with pytest.raises(torpor.BadInput):
            await run.ask("add/sum", "many")
        await run.send_signal("add/sum", 0)
        assert await client.publish("closed/today", (1, b"2"), keep="1h") is True
        assert await client.publish("closed/today") is False
        assert await run.result(30) == (Decimal("-0.80"), (1, b"2"))
        with pytest.raises(torpor.RunFinished):
            await run.ask("add/sum", 1)


async def test_plain_json_will_do(url):
    async with httpx.AsyncClient(base_url=url, headers=AUTH, timeout=30) as http:
        start = {"workflow": "till", "args": {"total": "1"}}
        body = {"name": "add/sum", "payload": "1", "start": start}
        sent = await http.post("/runs/t/signal-with-start", json=body)
        assert sent.json() == {"signal_with_start": True}
        asked = (await http.post("/runs/t/questions/add/sum", json="0.5")).json()
        assert (asked["status"], asked["value"]) == ("answered", "2.5")
        asked = (await http.post("/runs/t/questions/add/sum?wait=0", json="-9")).json()
        read = (await http.get(f"/runs/t/answers/{asked['question']}")).json()
        assert (read["status"], read["value"]) == ("raised", None)
        assert read["error"] == "KeyError: 'overdrawn'"
        published = await http.post("/events/closed/today?keep=1h", json=1)
        assert published.json() == {"publish": True}
        for path in ("/events/x?keep=soon", "/runs/t/questions/x?wait=99"):
            assert (await http.post(path)).status_code == 422
        assert (await http.get("/runs/t/answers/mistyped")).status_code == 422


async def test_page_has_the_same_calls(store_url):
    async with torpor.Worker(app, store_url), torpor.connect(store_url) as client:

        async def call(name, *args):
            return json.loads(await answer(client, app.name, name, json.dumps(args)))

        for _ in range(2):
            sent = await call(
                "signalWithStart", "t", "add/sum", 1, "till", {"total": 1}, {"key": "k"}
            )
            assert sent == {"value": "t"}
        assert await call("ask", "t", "add/sum", 1, {"key": "k", "timeout": "1m"}) == {"value": "3"}
        assert (await call("ask", "t", "add/sum", -9))["error"]["name"] == "KeyError"
        assert (await call("ask", "t", "add/sum", 1, {"kee": 1}))["error"]["name"] == "BadInput"
        assert await call("publish", "closed/today", 1, {"keep": "1h"}) == {"value": True}
