"""The app whose runs are kept in the format_N folders. It also runs under Pyodide.

Each step says in its result when it ran: "then", as the fixture was written, or "now". So a run's
result shows any step that was repeated, lost, or given another call's result.

Nothing here may change in a way that a user could not change it under sleeping runs.
"""

import asyncio
import functools
import os
import random
import sys
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from torpor import App, Fatal, Limit, Retry, current_step, register_type

WRITING = False
"""Set by the writer. Code that reads it stands for a deploy between then and now."""
STEP_HAS_BEGUN = False
"""Whether the step that the writer cuts off is running."""

app = App("archive")


def stamp(what, *unused, times=1, **also_unused):
    return f"{what * times} {'then' if WRITING else 'now'}"


def large_text():
    """Near the limit on a value, so that every store that splits values splits it."""
    return "".join(f"{number:04}" * 1000 for number in range(490))


@dataclass(frozen=True)
class Paid:
    cents: int


class Mailer:
    def __init__(self, region):
        self.region = region
        self.lock = threading.Lock()

    def send(self, to):
        return stamp(f"{self.region} {to}")

    async def __call__(self):
        return stamp(self.region)


class Declined(Fatal):
    def __init__(self, code, reply):
        super().__init__(code, reply)
        self.code = code
        self.reply = reply


def decline():
    raise Declined(stamp("51"), Mailer("unstorable"))


def charge():
    if WRITING:
        raise ConnectionError(current_step().key)
    return current_step().attempt, current_step().key


async def copy_rows():
    global STEP_HAS_BEGUN
    step = current_step()
    if WRITING:
        STEP_HAS_BEGUN = True
        step.heartbeat(step.key)
        await asyncio.sleep(3600)
    return step.attempt, step.progress == step.key


@app.workflow
async def nap(ctx, length: str):
    before = await ctx.run(stamp, "before")
    await ctx.sleep(length)
    return [before, await ctx.run(stamp, "after")]


@app.workflow
async def calls(ctx):
    """Every way to spell a call, and last, calls that only their order tells apart."""
    eu = Mailer("eu")
    us = Mailer("us")
    results = [
        await ctx.run(lambda: stamp("lambda")),
        await ctx.run(eu.send, "ann"),
        await ctx.run(us.send, to="ann"),
        await ctx.run(eu),
        await ctx.run(functools.partial(stamp, "partial"), times=1),
        await ctx.run(stamp, what="k", times=2),
        await ctx.run(stamp, "opaque", eu, client=us),
        await ctx.run(stamp, "mixed", {"who": "ann", "items": Counter("aab"), "by": eu}),
        await ctx.run(stamp, "typed", Paid(5), {3, 1}, b"\xff", datetime(2020, 1, 2, tzinfo=UTC)),
        await ctx.options(name="renamed", match_args=False).run(stamp, "loose", WRITING),
    ]
    for who in "ab":
        results.append(await ctx.run(lambda: stamp(who)))  # noqa: B023

    def closure(name):
        async def greet():
            await asyncio.sleep(0.02 if name == "c" else 0)
            return stamp(name)

        return greet

    results += await asyncio.gather(*(ctx.run(closure(name)) for name in "cde"))
    results += await asyncio.gather(ctx.run(eu.send, "bo"), ctx.run(us.send, "bo"))
    try:
        await ctx.run(decline)
    except Declined as error:
        results.append(error.code)
    await ctx.sleep("10m")
    return [*results, await ctx.run(lambda: stamp("lambda"))]


@app.workflow
async def drawing(ctx):
    def draw():
        return str([ctx.uuid(), ctx.random().random(), ctx.now(), ctx.random().randrange(10**9)])

    first = draw()
    first_recorded = await ctx.run(lambda: stamp(first))
    second = draw()
    second_recorded = await ctx.run(stamp, second)
    await ctx.sleep("10m")
    return [first_recorded == f"{first} then", second_recorded == f"{second} then"]


@app.workflow
async def large(ctx):
    recorded = await ctx.run(lambda: stamp(large_text()))
    sent = await ctx.wait_for_signal("text", str)
    return [recorded == f"{large_text()} then", sent.payload == large_text()]


@app.workflow
async def signals(ctx, count: int):
    return [(await ctx.wait_for_signal("paid", Paid)).payload.cents for _ in range(count)]


@app.workflow
async def timing_out(ctx):
    missed = await ctx.wait_for_signal("never", timeout="10m")
    return [missed, await ctx.run(stamp, "after")]


@app.workflow
async def promised(ctx):
    promise = await ctx.promise(Paid)
    ctx.report(promise.id)
    return (await promise.result()).cents


@app.workflow
async def parent(ctx):
    spawned = await ctx.options(id="spawned").spawn(signals, 2)
    await ctx.send_signal(spawned, "paid", Paid(1))
    results = await asyncio.gather(ctx.call(nap, "0s"), ctx.call(nap, length="10m"))
    await ctx.send_signal(spawned, "paid", Paid(2))
    return results


@app.workflow
async def paying(ctx, attempts: int):
    before = await ctx.run(stamp, "before")
    attempt, key = await ctx.options(retry=Retry(attempts, delay="10m")).run(charge)
    ctx.report(key)
    return [before, attempt]


@app.workflow
async def importing(ctx):
    return [await ctx.run(stamp, "before"), *await ctx.run(copy_rows)]


@app.workflow
async def tidy(ctx):
    try:
        await ctx.wait_for_signal("never")
    except asyncio.CancelledError:
        undone = await ctx.run(stamp, "undo")
        if ctx.run_id == "cleaning up":
            await ctx.sleep("10m")
        return undone


@app.workflow
async def looping(ctx, rounds: list[str]):
    rounds = [*rounds, await ctx.run(stamp, "round")]
    if len(rounds) == 2:
        await ctx.sleep("10m")
    if len(rounds) < 3:
        await ctx.restart(rounds)
    return [*rounds, (await ctx.wait_for_signal("carried")).payload]


@app.workflow
async def patching(ctx):
    results = []
    if ctx.patched("old"):
        results.append(await ctx.run(stamp, "old"))
    if not WRITING and ctx.patched("passed"):
        results.append(await ctx.run(stamp, "passed"))
    await ctx.sleep("10m")
    if ctx.patched("ahead"):
        results.append(await ctx.run(stamp, "ahead"))
    return results


@app.workflow
async def mended(ctx):
    before = await ctx.run(stamp, "before")
    await ctx.sleep(0)
    if WRITING:
        await asyncio.Event().wait()
    return [before, await ctx.run(stamp, "after")]


async def take_liberties(ctx):
    """Format 1 allowed all this, so the runs that it started may go on doing it."""
    ctx.log.debug("%s", [time.time(), datetime.now(), uuid.uuid4(), random.random()])
    ctx.log.debug("%s", [os.environ.get("REGION"), os.getenv("REGION")])
    if sys.platform != "emscripten":  # There it has never worked.
        time.sleep(0)
    [ctx.run(stamp, name) for name in ("never", "awaited")]
    return await ctx.run(stamp, "approved") if ctx.run(stamp, "tested for truth") else None


@app.workflow
async def careless(ctx, wait: str, restart: bool = False):
    before = await take_liberties(ctx)
    await ctx.sleep(wait)
    if restart:
        await ctx.restart("0s")
    return [before, await take_liberties(ctx)]


@app.workflow
async def yearly(ctx, greeting: str):
    return await ctx.run(stamp, greeting)


app.schedule("new-year", "0 0 1 1 *", yearly, "hello")


# What follows is new in format 2.


class Weight:
    def __init__(self, grams):
        self.grams = grams


register_type(Weight, encode=lambda weight: weight.grams, decode=Weight)


def speak(words):
    for word in words:
        current_step().emit(stamp(word))


@app.workflow(limit=Limit("one at a time", concurrent=1))
async def limited(ctx, length: str):
    return await nap(ctx, length)


@app.workflow
async def rated(ctx):
    hourly = ctx.options(limit=Limit("hourly", rate="1/h", key="what"))
    return [await hourly.run(stamp, "call") for _ in range(2)]


@app.workflow
async def holding(ctx):
    async with ctx.hold(Limit("lock", concurrent=1), key="door"):
        entered = await ctx.run(stamp, "entered")
        await ctx.wait_for_signal("leave")
    return entered


@app.workflow
async def publishing(ctx):
    was_new = await ctx.publish("early", Paid(1), keep="36500d")
    taken = await ctx.wait_for_event("early", Paid)
    await ctx.sleep("10m")
    is_new = await ctx.publish("early", Paid(-1))
    kept = await ctx.wait_for_event("early", Paid)
    return [was_new, taken.payload.cents, is_new, kept.payload.cents]


@app.workflow
async def listening(ctx, name: str, limit: str | None = None):
    event = await ctx.wait_for_event(name, Paid, timeout=limit)
    return event and event.payload.cents


@app.workflow
async def answering(ctx):
    """It answers one question then, holds one through its sleep, and leaves one unread."""
    answered = await ctx.wait_for_signal("answered")
    ctx.reply(answered, await ctx.run(stamp, "answer"))
    held = await ctx.wait_for_signal("held")
    await ctx.sleep("10m")
    ctx.reply(held, "late")
    unread = await ctx.wait_for_signal("unread")
    ctx.reply(unread, "late")
    last = await ctx.wait_for_signal("last")
    ctx.reply(last, [each.payload for each in (answered, held, unread, last)])


@app.workflow
async def chatting(ctx):
    ctx.emit("body")
    await ctx.run(speak, "ab")
    await ctx.sleep("10m")
    await ctx.run(speak, "c")
    ctx.emit("end")


@app.workflow
async def ancestor(ctx, below: int):
    if below:
        child = ctx.options(id=f"{ctx.run_id}'s child", tags=[f"level {below}"])
        await child.spawn(ancestor, below - 1)


@app.workflow
async def backlog(ctx, count: int):
    """Most of its signals are deferred: they wait in the inbox, and not in the journal."""
    await ctx.sleep("10m")
    return await signals(ctx, count)


@app.workflow
async def echoing(ctx):
    return [(await ctx.wait_for_signal("say")).payload for _ in range(2)]


@app.workflow
async def revised(ctx):
    """With a revision, and a type that is stored only because it is registered."""
    weight = await ctx.run(Weight, 5)
    billed = await ctx.options(revision=2 if WRITING else 3).run(stamp, 9 if WRITING else 12)
    await ctx.sleep("10m")
    return [weight.grams, billed]


@app.workflow
async def exporting(ctx):
    """Its step's result is too large for the journal, so it needs `TORPOR_BLOBS`."""
    recorded = await ctx.run(lambda: stamp("x", times=2**21))
    await ctx.sleep("10m")
    return recorded == "x" * 2**21 + " then"
