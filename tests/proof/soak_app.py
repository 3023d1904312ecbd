"""The workflows that are the same in both of the soak's builds."""

import asyncio
import contextlib
import os
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import torpor
from tests.proof import soak_steps as steps
from tests.proof.soak_steps import PATIENT, Declined, Invoice, Money, act, run_step
from torpor import Limit, Retry

PARALLEL_STEPS = 4
CALLS_A_SECOND = 2
CALLS_AT_ONCE = 2

app = steps.new_app("soak", max_parallel_steps=PARALLEL_STEPS)


@app.on_trouble
def tell_of_trouble(run):
    if run.workflow in ("broken", "fragile"):
        Path(os.environ["EFFECTS"]).with_name(f"{run.id}.trouble").touch()


@app.workflow(limit=Limit("parcels", concurrent=3))
async def parcel(ctx):
    return await run_step(ctx, "ship", act)


@app.workflow
async def order(ctx):
    ctx.report(str(ctx.uuid()))
    await asyncio.gather(
        run_step(ctx, "reserve", steps.act_in_thread, heartbeat="1m"),
        run_step(ctx, "charge", steps.fail_at_first, limit=Limit("bank", rate="5/s", concurrent=2)),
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
    return [first, await run_step(ctx, "second", steps.fail_without, path)]


@app.workflow
async def chat(ctx):
    ctx.emit("thinking")
    await run_step(ctx, "speak", steps.speak)
    ctx.emit("done")


@app.workflow
async def export(ctx):
    data = await run_step(ctx, "export", steps.make_large)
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
        await run_step(ctx, "hang", steps.hang, timeout=0.2, retry=Retry(attempts=1))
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
async def throttled(ctx):
    def run_of(name):
        return ctx.run_id

    rate = Limit("rate", rate=f"{CALLS_A_SECOND}/s", key=run_of)
    places = Limit("places", concurrent=CALLS_AT_ONCE, key=run_of)
    async with asyncio.TaskGroup() as group:
        for number in range(3):
            group.create_task(run_step(ctx, f"rated {number}", act, limit=[rate, places]))
    await asyncio.gather(*(run_step(ctx, f"placed {n}", act, limit=places) for n in range(3)))
    for call in asyncio.as_completed([run_step(ctx, f"free {n}", act) for n in range(5)]):
        await call


@app.workflow
async def patron(ctx, door: str):
    limit = Limit("door", concurrent=1)
    async with ctx.hold(limit, key=door):
        await run_step(ctx, "visit", act)
        await ctx.wait_for_signal("leave")
        with contextlib.suppress(torpor.LimitDeadlock):
            async with ctx.hold(limit, key=door):
                raise AssertionError("It has the one place twice.")


@app.workflow
async def unlucky(ctx):
    never = replace(PATIENT, never=(Declined,))
    when = replace(PATIENT, when=lambda error: not isinstance(error, Declined))
    outcomes = await asyncio.gather(
        run_step(ctx, "never", steps.decline, retry=never),
        run_step(ctx, "when", steps.decline, retry=when),
        run_step(ctx, "unstorable", steps.make_unstorable),
        run_step(ctx, "early", steps.be_too_early),
        run_step(ctx, "silent", steps.go_silent_at_first),
        return_exceptions=True,
    )
    return [type(outcome).__name__ for outcome in outcomes]


@app.workflow
async def refusal(ctx):
    raise Declined("by the child")


@app.workflow
async def family(ctx, price: Money):
    child = ctx.options(id=f"{ctx.run_id}.child", tags=["child"], priority=5, delay=1)
    await child.spawn(parcel)
    shipped = await child.call(parcel)  # It joins that run.
    billing = ctx.options(id=f"{ctx.run_id}.bill", app="billing")
    total = await billing.call("add_tax", price)
    try:
        await ctx.options(id=f"{ctx.run_id}.refusal").call(refusal)
    except Declined as error:
        return [shipped, total, str(error)]


@app.workflow
async def desk(ctx, topic: str):
    ctx.reply(await ctx.wait_for_signal("loan", int), Declined("No loans."))
    assert await ctx.wait_for_event(f"{topic}.never", timeout=0.1) is None
    return await ctx.wait_for_event(topic, int)


@app.workflow
async def listener(ctx, topic: str):
    return await ctx.wait_for_event(topic, int)


@app.workflow
async def echo(ctx, prefix: str):
    return prefix + (await ctx.wait_for_signal("say", str)).payload


@app.workflow
async def vault(ctx):
    """It sleeps through the change of key, with something in each place that is encrypted."""
    ctx.emit("sealed")
    data = await run_step(ctx, "export", steps.make_large)
    promise = await ctx.promise(str)
    ctx.reply(await ctx.wait_for_signal("promise"), promise.id)
    settled = await promise.result()
    unread = await ctx.wait_for_signal("unread")
    event = await ctx.wait_for_event(ctx.run_id)
    return [len(data), settled, unread.payload, event.payload]


@app.workflow
async def tick(ctx):
    await run_step(ctx, "tick", act)


@app.workflow
async def beat(ctx):
    pass


app.schedule("each minute", "* * * * *", beat)
