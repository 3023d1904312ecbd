"""The soak's workflows. Between them they use every feature that a worker has."""

import asyncio
import contextlib
import os
import random
import time
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import torpor
from tests.proof.effects import have_effect
from torpor import Limit, Retry, current_step

RETAIN = 60
LARGE = 3 * 1024 * 1024
WORDS = ["It", " is", " 42."]
PATIENT = Retry(attempts=None, delay=0.1, max_delay=1)


@contextlib.asynccontextmanager
async def lifespan():
    yield random.Random()


app = torpor.App("soak", retain=RETAIN, lifespan=lifespan)
longest_moment = ContextVar("longest_moment")


@app.middleware
async def set_the_pace(step, call_next):
    longest_moment.set(0.4)
    return await call_next()


@app.on_trouble
def tell_of_stall(run):
    if run.workflow == "broken":
        Path(os.environ["EFFECTS"]).with_name(f"{run.id}.trouble").touch()


@dataclass
class Invoice:
    total: Decimal


def run_step(ctx, name, step, *args, **options):
    options = {"retry": PATIENT} | options
    return ctx.options(name=name, **options).run(step, name, *args)


def a_moment():
    """Long enough that kills and freezes find steps at work."""
    return current_step().state.uniform(0, longest_moment.get())


async def act(name):
    token = have_effect(name)
    await asyncio.sleep(a_moment())
    return token


def act_in_thread(name):
    token = have_effect(name)
    current_step().heartbeat(token)
    time.sleep(a_moment())
    return token


async def fail_at_first(name):
    token = await act(name)
    if current_step().attempt == 1:
        raise torpor.RetryAfter(0.1)
    return token


async def fail_without(name, path):
    token = await act(name)
    if not Path(path).exists():
        raise torpor.Fatal("Not mended yet.")
    return token


async def speak(name):
    for word in WORDS:
        current_step().emit(word)
    return await act(name)


async def hang(name):
    have_effect(name)
    await asyncio.Event().wait()


async def make_large(name):
    await act(name)
    return b"x" * LARGE


@app.workflow(limit=Limit("parcels", concurrent=3))
async def parcel(ctx):
    return await run_step(ctx, "ship", act)


@app.workflow
async def order(ctx):
    ctx.report(str(ctx.uuid()))
    await asyncio.gather(
        run_step(ctx, "reserve", act_in_thread, heartbeat="1m"),
        run_step(ctx, "charge", fail_at_first, limit=Limit("bank", rate="5/s", concurrent=2)),
    )
    if ctx.patched("pause"):
        await ctx.sleep(0.3)
    with contextlib.suppress(torpor.StepInterrupted):
        await ctx.options(name="once", at_most_once=True).run(act, "once")
    await ctx.options(id=f"{ctx.run_id}.spawned").spawn(parcel)
    return await ctx.options(id=f"{ctx.run_id}.called").call(parcel)


@app.workflow
async def locked(ctx):
    async with ctx.hold(Limit("lock", concurrent=1)):
        await run_step(ctx, "enter", act)
        await run_step(ctx, "leave", act)


@app.workflow
async def conversation(ctx):
    promise = await ctx.promise(int)
    question = await ctx.wait_for_signal("promise")
    ctx.reply(question, promise.id)
    settled = await promise.result()
    await run_step(ctx, "note", act)
    event = await ctx.wait_for_event(ctx.run_id, int)
    return settled + event.payload


@app.workflow
async def counter(ctx, total: int = 0):
    await run_step(ctx, f"count {total}", act)
    signal = await ctx.wait_for_signal("add", int)
    if signal.payload:
        await ctx.restart(total + signal.payload)
    return total


@app.workflow
async def booking(ctx):
    try:
        await run_step(ctx, "book", act)
        await ctx.sleep("1d")
    finally:
        await run_step(ctx, "undo", act)


@app.workflow
async def fragile(ctx, path: str):
    first = await run_step(ctx, "first", act)
    return [first, await run_step(ctx, "second", fail_without, path)]


@app.workflow
async def chat(ctx):
    ctx.emit("thinking")
    await run_step(ctx, "speak", speak)
    ctx.emit("done")


@app.workflow
async def export(ctx):
    data = await run_step(ctx, "export", make_large)
    await ctx.wait_for_signal("fetched")
    return len(data)


@app.workflow(limit=Limit("owner", concurrent=1, key="owner"))
async def clerk(ctx, owner: str):
    signal = await ctx.wait_for_signal("invoice", Invoice)
    await ctx.publish(owner, Invoice(signal.payload.total * 2), keep="5m")


@app.workflow
async def idler(ctx):
    await ctx.sleep("1d")


@app.workflow
async def office(ctx, invoice: Invoice):
    id = await ctx.options(id=f"{ctx.run_id}.clerk").spawn(clerk, ctx.run_id)
    await ctx.send_signal(id, "invoice", invoice)
    doubled = await ctx.wait_for_event(ctx.run_id, Invoice)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.5):
            await ctx.call(idler)
    return doubled.payload


@app.workflow
async def impatient(ctx):
    ctx.log.info("Begun.")
    with ctx.unchecked():
        time.time()
    await ctx.sleep_until(ctx.now() + timedelta(seconds=ctx.random().uniform(0.1, 0.3)))
    assert await ctx.wait_for_signal("never", timeout=0.1) is None
    with contextlib.suppress(TimeoutError, torpor.StepInterrupted):
        await run_step(ctx, "hang", hang, timeout=0.2, retry=Retry(attempts=1))
    promise = await ctx.promise()
    ctx.reply(await ctx.wait_for_signal("promise"), promise.id)
    try:
        await promise.result(timeout="1h")
    except torpor.PromiseRejected:
        return "rejected"


@app.workflow
async def broken(ctx):
    await run_step(ctx, "before", act)
    return time.time()  # A body may not read the clock, so the run stalls.


@app.workflow
async def tick(ctx):
    await run_step(ctx, "tick", act)


@app.workflow
async def beat(ctx):
    pass


app.schedule("each minute", "* * * * *", beat)
