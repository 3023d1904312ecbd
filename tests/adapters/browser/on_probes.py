"""The entry file of the page under test: the shared probes, and some of the browser's own."""

import asyncio
import os
import time
from datetime import datetime
from pathlib import Path

import httpx
import pydantic
from probes import app, failed_checks, once

import torpor_browser
from torpor import Context, Limit, current_step
from torpor.testing.contract import new_record
from torpor_browser.store import IndexedDBStore

tab = torpor_browser.Tab(app)


@once
async def check_store():
    store = IndexedDBStore("scratch")
    try:
        return await failed_checks(store)
    finally:
        await store.close()


@app.workflow
async def contract(ctx: Context):
    return await ctx.run(check_store)


@once
async def send_keys_again_after_one_expired():
    store = IndexedDBStore("scratch")
    record = new_record()
    await store.create(record, None)

    def send(key, at, expires_at):
        return store.append(record, key, "m", due_at=at, below=None, key_expires_at=expires_at)

    expiries = {"brief": 10, "longer": 30, "lasting": None}
    for key, expires_at in expiries.items():
        await send(key, 1, expires_at)
    await send("later", 20, 40)
    outcomes = [await send(key, 21, 41) for key in expiries]
    await store.close()
    return outcomes


@app.workflow
async def expiring_keys(ctx: Context):
    return await ctx.run(send_keys_again_after_one_expired)


async def hang_the_first_time():
    if current_step().attempt == 1:
        await asyncio.Event().wait()
    return current_step().attempt


@app.workflow
async def hanging(ctx: Context):
    return await ctx.run(hang_the_first_time)


@app.workflow
async def month_beside_a_step(ctx: Context):
    async with asyncio.timeout(90 * 86400):
        await asyncio.gather(ctx.sleep("30d"), ctx.run(asyncio.sleep, 0.3))
    return "woken"


class Stamped(pydantic.BaseModel):
    at: datetime = pydantic.Field(default_factory=datetime.now)


@app.workflow
async def careless(ctx: Context, uses: str):
    ctx.log.warning("Logging reads the clock, and httpx draws random bytes for a form.")
    httpx.Request("POST", "http://127.0.0.1/", files={"file": b""})
    await ctx.run(str, ctx.uuid())
    if uses == "clock":
        datetime.now()
    elif uses == "environment":
        os.getenv("HOME")
    elif uses == "file":
        Path("words.txt").read_text()
    elif uses == "factory":
        Stamped()
    return "completed"


async def stay_briefly():
    began = time.time()
    await asyncio.sleep(0.05)
    return began, time.time()


@app.workflow(limit=Limit("visits", concurrent=1))
async def visit(ctx: Context):
    limited = ctx.options(limit=Limit("door", rate="1/300ms"))
    return [await limited.run(stay_briefly), await limited.run(stay_briefly)]


@app.workflow
async def visits(ctx: Context):
    return sorted(await asyncio.gather(*(ctx.call(visit) for _ in range(3))))
