"""The entry file of the function under test: the shared probes, and some of Supabase's own."""

import asyncio
import os
import random
import sys
import time
import uuid
from pathlib import Path

import httpx
from probes import app, failed_checks, once

import torpor_supabase
from torpor import Context, current_step
from torpor_sql.postgres.store import PostgresStore
from torpor_supabase.driver import JsDriver


async def on_event(event, client):
    row = event["record"]
    await client.start(f"{event['table']}-{row['id']}", "double", row["number"])


handler = torpor_supabase.EdgeFunction(app, on_event=on_event)

AT_IMPORT = {"secret": os.environ["PROBE_SECRET"], "time": time.time(), "random": random.random()}
MODULES = set(sys.modules)
OPENED = []
if "PROBE_OPENED" in os.environ:
    sys.addaudithook(lambda event, args: event == "open" and OPENED.append(str(args[0])))


@once
async def check_store():
    store = PostgresStore(JsDriver(handler.runtime, os.environ["SUPABASE_DB_URL"]))
    try:
        return await failed_checks(store)
    finally:
        await store.close()


@app.workflow
async def contract(ctx: Context):
    return await ctx.run(check_store)


def look_around():
    return AT_IMPORT | {
        "uuid": uuid.uuid4().hex,
        "data": Path(__file__).with_name("data.txt").read_text(),
        "files": sorted(path.name for path in Path(__file__).parent.iterdir()),
        "imported late": sorted(set(sys.modules) - MODULES),
        "opened": OPENED,
    }


@app.workflow
async def surroundings(ctx: Context):
    return await ctx.run(look_around)


@app.workflow
async def form(ctx: Context):
    """httpx draws a boundary from os.urandom(), which the body's own code may not call."""
    return httpx.Request("POST", "http://127.0.0.1", files={"note": b"hello"}).method


def compute():
    until = time.monotonic() + 0.3
    while time.monotonic() < until:
        pass
    return current_step().attempt


@app.workflow
async def heavy(ctx: Context):
    return [await ctx.run(compute) for _ in range(5)]


async def spin_while_waiting():
    timer = asyncio.create_task(asyncio.sleep(0.05))
    while not timer.done():
        await asyncio.sleep(0)
    return "woken"


@app.workflow
async def spinning(ctx: Context):
    return await ctx.run(spin_while_waiting)


@app.workflow
async def month(ctx: Context):
    await ctx.sleep("30d")
