"""What a worker of the soak loads: the app, in the build that `TORPOR_BUILD` names, and observers.

The workflows here differ between the builds "old" and "new". Clients start them by name.
"""

import os
import time

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from tests.proof.soak_app import app
from tests.proof.soak_notes import add_note
from tests.proof.soak_steps import act, pay, run_step
from torpor import Limit
from torpor.engine import Observer

IS_NEW = os.environ["TORPOR_BUILD"] == "new"
PRICE = 1200 if IS_NEW else 900


@app.workflow
async def patchwork(ctx):
    is_audited = IS_NEW and ctx.patched("audit")
    await run_step(ctx, "first", act)
    await ctx.wait_for_signal("go")
    if is_audited:
        await run_step(ctx, "audit", act)
    return is_audited


@app.workflow
async def tariff(ctx):
    await run_step(ctx, "first", act)
    await ctx.wait_for_signal("go")
    return 1


async def new_tariff(ctx):
    await run_step(ctx, "first", act)
    await ctx.wait_for_signal("go")
    return 2


@app.workflow
async def revised(ctx):
    await run_step(ctx, "loose", pay, PRICE, match_args=False)
    await run_step(ctx, "first", pay, PRICE, revision=2 if IS_NEW else 1)
    await ctx.wait_for_signal("go")
    return PRICE


@app.workflow
async def careless(ctx):
    await run_step(ctx, "first", pay, PRICE)
    await ctx.wait_for_signal("go")
    return PRICE


@app.workflow
async def mended(ctx):
    await run_step(ctx, "first", act)
    return "mended" if IS_NEW else time.time()  # Reading the clock stalls the run.


@app.workflow(limit=Limit("gate", concurrent=2 if IS_NEW else 1))
async def gated(ctx):
    await run_step(ctx, "first", act)
    await ctx.wait_for_signal("go")


if IS_NEW:
    app.workflow(new_tariff, name="tariff", version=2)
    app.schedule("added", "0 0 29 2 *", "beat", tz="Europe/Paris")


class Witness(Observer):
    def woke(self, run, late):
        if not IS_NEW and run.workflow in ("patchwork", "tariff"):
            add_note("old build's wake", run.id, f"version {run.version}")

    def recorded(self, run, events):
        for event in events:
            if event.type == "returned" and event.kind == "step":
                add_note("result", run.id, event.value)
            elif event.type == "patched" and event.name == "audit":
                add_note("patch", run.id)


class NoteSpans(SpanProcessor):
    def on_end(self, span):
        add_note("span", span.attributes["torpor.run_id"], f"{span.context.trace_id:x}")


observers = [Witness()]
tracing = TracerProvider()
tracing.add_span_processor(NoteSpans())
trace.set_tracer_provider(tracing)
