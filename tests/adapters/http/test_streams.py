"""Streams and forks over HTTP."""

import asyncio
import json

import httpx
import pytest

from tests.adapters.http.hosting import AUTH, TOKEN, hosted
from tests.support.rigs import program
from torpor import App, BadInput, connect, current_step
from torpor_http import asgi_app, server

app = App("chat")
AWKWARD = "line\n\nid: 1\r\ndata: \u2028é"


async def speak(words):
    for word in words:
        current_step().emit(word)
        await asyncio.sleep(0.001)


@app.workflow
async def chat(ctx):
    await ctx.run(speak, [*range(100)])
    await ctx.wait_for_signal("go on")
    await ctx.run(speak, [*range(100, 200), AWKWARD])
    return ctx.run_id


EVERYTHING = [*range(200), AWKWARD]


def read_events(text):
    """Each whole event that has data, as its fields."""
    blocks = text.split("\n\n")[:-1]
    events = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]
    return [event for event in events if "data" in event]


def values_of(events):
    return [json.loads(event["data"])["value"] for event in events if "id" in event]


def curl(url, *headers):
    options = [part for header in headers for part in ("-H", header)]
    return asyncio.create_subprocess_exec(
        program("curl", "apt-get install curl"),
        *("-sSN", "--noproxy", "*", "--oauth2-bearer", TOKEN, *options, url),
        stdout=asyncio.subprocess.PIPE,
    )


async def test_curl_follows_a_stream_is_cut_off_and_resumes_with_nothing_missed(store_url):
    async with (
        hosted(asgi_app(app, store_url, token=TOKEN)) as url,
        connect(url, token=TOKEN) as client,
    ):
        run = await client.start("a", "chat")
        first = await curl(f"{url}/runs/a/stream")
        text = ""
        while len(read_events(text)) < 30:
            line = await first.stdout.readline()
            assert line
            text += line.decode()
        first.kill()
        await first.communicate()
        seen = read_events(text)
        second = await curl(f"{url}/runs/a/stream", f"Last-Event-ID: {seen[-1]['id']}")
        text = (await second.stdout.readline()).decode()
        await run.send_signal("go on")
        rest = read_events(text + (await second.stdout.read()).decode())
        assert (values_of(seen + rest), rest[-1]["event"]) == (EVERYTHING, "end")
        assert await second.wait() == 0


async def test_client_streams_and_forks_through_a_function(store_url):
    async with (
        hosted(asgi_app(app, store_url, token=TOKEN)) as url,
        connect(url, token=TOKEN) as client,
    ):
        run = await client.start("a", "chat")
        await run.send_signal("go on")
        items = [item async for item in run.stream()]
        assert [item.value for item in items] == EVERYTHING
        assert [item async for item in run.stream(items[-2].offset)] == items[-1:]
        with pytest.raises(BadInput, match="stale"):
            await anext(run.stream(5))
        assert await (await run.fork(3, "b")).result() == "b"


async def test_platform_that_buffers_replies_is_long_polled_under_the_same_protocol(store):
    api = asgi_app(app, store, token=TOKEN, time_limit=60)
    transport = httpx.ASGITransport(api)  # It gives a reply only when that is whole.
    async with (
        api.lifespan(),
        httpx.AsyncClient(transport=transport, base_url="http://api", headers=AUTH) as http,
    ):
        await http.post("/runs", json={"id": "a", "workflow": "chat"})
        seen = []
        while True:
            headers = {"Last-Event-ID": seen[-1]["id"]} if seen else {}
            reply = await http.get("/runs/a/stream", headers=headers)
            if reply.status_code == 204:
                break
            assert reply.headers["content-type"].startswith("text/event-stream")
            seen += [event for event in read_events(reply.text) if "id" in event]
            if len(seen) == 100:
                await http.post("/runs/a/signals/go on")
        assert values_of(seen) == EVERYTHING

        last = await http.get("/runs/a/stream", params={"after": seen[-2]["id"]})
        assert values_of(read_events(last.text)) == [AWKWARD]
        for given, cause in ("7", "stale"), ("x", "Last-Event-ID must be"):
            refused = await http.get("/runs/a/stream", headers={"Last-Event-ID": given})
            assert (refused.status_code, cause in refused.json()["detail"]) == (422, True)
        assert (await http.get("/runs/b/stream")).status_code == 404
        forked = await http.post("/runs/a/fork", json={"at": 3, "new_id": "b"})
        assert forked.json() == {"fork": "b"}
        described = (await http.get("/openapi.json")).json()["paths"]["/runs/{id}/stream"]["get"]
        assert "text/event-stream" in described["responses"]["200"]["content"]


async def test_server_that_stops_does_not_wait_for_a_streams_end(store):
    api = asgi_app(app, store, token=TOKEN)
    async with asyncio.timeout(60), api.lifespan():
        async with (
            server.hosting(api, server.listen("127.0.0.1", 0), grace=3600) as url,
            connect(url, token=TOKEN) as client,
        ):
            await client.start("a", "chat")
            reader = await curl(f"{url}/runs/a/stream")
            await reader.stdout.readline()
        rest, _ = await reader.communicate()
    assert b"event: end" not in rest
