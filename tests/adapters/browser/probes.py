"""Workflows that the browser's and Supabase's tests both run under Pyodide."""

import asyncio
import traceback
from datetime import datetime
from zoneinfo import ZoneInfo

import httpx
import pydantic

from torpor import App, Context, Retry, current_step, step


async def lifespan():
    await asyncio.sleep(0.01)
    yield "pool"


app = App("probes", lifespan=lifespan)
once = step(retry=Retry(attempts=1))


async def failed_checks(store):
    from torpor.testing.contract import CHECKS

    failures = {}
    for check in CHECKS:
        try:
            await check(store)
        except Exception:
            failures[check.__name__] = traceback.format_exc()
    return {"ran": len(CHECKS), "failures": failures}


async def failure_of(request):
    try:
        await request
    except Exception as error:
        return type(error).__name__


@once
async def use_httpx(url, closed):
    async with httpx.AsyncClient(base_url=url) as http:
        echo = await http.put(
            "/echo",
            params={"q": "a b"},
            content=b"\0\xff",
            headers={"X-Mine": "1"},
            auth=("u", "p"),
        )
        async with http.stream("GET", "/drip", timeout=60) as reply:
            first = await anext(reply.aiter_bytes())
        cancelled = asyncio.create_task(http.get("/hang?cancelled", timeout=None))
        await http.get("/wait-for-hang", timeout=60)
        cancelled.cancel()
        return {
            "echo": echo.json(),
            "gzip": (await http.get("/gzip")).text,
            "empty": (await http.get("/empty")).status_code,
            "missing": (await http.get("/missing")).status_code,
            "followed": (await http.get("/moved", follow_redirects=True)).text,
            "unfollowed": (await http.get("/moved")).status_code,
            "first part": first.decode(),
            "no headers": await failure_of(http.get("/hang", timeout=0.2)),
            "no more body": await failure_of(http.get("/drip", timeout=0.5)),
            "cut short": await failure_of(http.get("/cut")),
            "refused": await failure_of(http.get(closed)),
            "not http": await failure_of(http.get("ftp://127.0.0.1/")),
        }


@app.workflow
async def http(ctx: Context, url: str, closed: str):
    return await ctx.run(use_httpx, url, closed)


def block_on_httpx(url):
    return httpx.get(f"{url}/gzip", timeout=60).text


@app.workflow
async def blocking(ctx: Context, url: str):
    return await ctx.run(block_on_httpx, url)


async def ask_for_a_proxy(url):
    httpx.AsyncClient(proxy=url)


@app.workflow
async def proxied(ctx: Context, url: str):
    await ctx.run(ask_for_a_proxy, url)


class Order(pydantic.BaseModel):
    item: str
    quantity: int


def make_text(size):
    return "x" * size


@app.workflow
async def double(ctx: Context, number: int):
    await ctx.sleep("10ms")
    return number * 2


@app.workflow
async def tour(ctx: Context, order: Order):
    """A model, children, a large value, a signal, a promise, a lifespan and a time zone."""
    doubled = await asyncio.gather(*(ctx.call(double, n) for n in range(order.quantity)))
    text = await ctx.run(make_text, 2 * 1024 * 1024 - 2)
    signal = await ctx.wait_for_signal("go", Order)
    promise = await ctx.promise(int)
    ctx.report(promise.id)
    return {
        "doubled": doubled,
        "size": len(text),
        "item": signal.payload.item,
        "state": await ctx.run(lambda: current_step().state),
        "promised": await promise.result(),
        "zone": datetime(2030, 7, 1, tzinfo=ZoneInfo("Europe/Paris")).tzname(),
    }


TOUR = {
    "doubled": [0, 2, 4],
    "size": 2097150,
    "item": "thé",
    "state": "pool",
    "promised": 7,
    "zone": "CEST",
}


async def say(word):
    current_step().emit(word)


@app.workflow
async def talks(ctx: Context):
    ctx.emit("body")
    await ctx.run(say, "one")
    await ctx.sleep("100ms")
    await ctx.run(say, "two")
