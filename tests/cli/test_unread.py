"""Messages that a run has yet to read, in `torpor show` and `torpor check`."""

import re
import sys

import pytest

from torpor.control.inspection import lateness

OLD = """
from dataclasses import dataclass

@dataclass
class Paid:
    cents: int

@app.workflow
async def order(ctx, first: str):
    promise = await ctx.promise(Paid)
    ctx.report(promise.id)
    await ctx.wait_for_signal(first, Paid)
    await ctx.wait_for_signal("paid", Paid)

@app.workflow
async def pay(ctx, plain: int = 0):
    for _ in range(plain):
        await ctx.send_signal("a", "paid", {"cents": 1, "currency": "EUR"})
    await ctx.send_signal("a", "paid", Paid(5))
"""
REQUIRED = OLD.replace("cents: int", "cents: int\n    currency: str")
OPTIONAL = OLD.replace("cents: int", "cents: int\n    currency: str = 'EUR'")
SEND = """
import sys, torpor, flow
client = torpor.connect_sync()
run = client.get("a")
if sys.argv[1] == "signal":
    run.send_signal("paid", flow.Paid(5))
else:
    client.resolve(run.info().progress, flow.Paid(5))
"""


def begin(torpor, flow, park, first):
    park(flow(OLD))
    torpor("start", "order", f"first={first}", "--id", "a")
    park()


def assert_only_a_required_field_stalls(torpor, flow):
    assert torpor("check", flow(OPTIONAL)).status == 0
    done = torpor("check", flow(REQUIRED))
    assert done.status == 1
    assert "'currency' is new and has no default" in " ".join(done.out.split())


def test_show_lists_what_waits_to_be_read(torpor, flow, park):
    begin(torpor, flow, park, "other")
    assert "unread" not in torpor("show", "a").out
    torpor("signal", "a", "paid")
    park()
    torpor("signal", "a", "paid")
    torpor("cancel", "a")
    assert "paid (2), cancel  waiting to be read" in torpor("show", "a").out
    assert torpor("show", "a", "--json").json["unread"] == ["paid", "paid", "cancel"]


@pytest.mark.parametrize("plain", [0, 20], ids=["in the journal", "behind a backlog"])
def test_check_sees_a_signal_that_nothing_awaits_yet(torpor, flow, park, plain):
    begin(torpor, flow, park, "other")
    torpor("start", "pay", f"plain={plain}", "--id", "payer")
    park()
    park()
    assert_only_a_required_field_stalls(torpor, flow)


@pytest.mark.parametrize("kind", ["signal", "promise"])
def test_check_sees_what_is_still_in_the_inbox(torpor, flow, park, spawn, kind):
    begin(torpor, flow, park, "paid")
    assert spawn("-c", SEND, kind, program=(sys.executable,)).wait().status == 0
    assert_only_a_required_field_stalls(torpor, flow)


TROUBLED = """
import asyncio
from torpor import Retry, step

@step(retry=Retry(delay="1h"))
def charge():
    raise ConnectionError("down")

@app.workflow
async def stuck(ctx):
    await asyncio.Event().wait()

@app.workflow
async def order(ctx):
    decision = ctx.wait_for_signal("decision", timeout="14d")
    await asyncio.gather(decision, ctx.run(charge), ctx.options(id="child").call(stuck))
"""


def test_show_and_list_say_what_holds_a_run_up(torpor, flow, park, monkeypatch):
    park(flow(TROUBLED))
    torpor("start", "order", "--id", "a")
    park()
    shown = torpor("show", "a").out
    assert re.search(r"signal decision  until \S+ \S+ \w+  in (14d|13d 23h)", shown)
    assert "stalled:\n    torpor show child" in shown
    for out in (shown, torpor("list").out):
        assert "step charge has failed once: ConnectionError: down" in out

    torpor("signal", "a", "decision")
    assert 'working app "' in torpor("show", "a").out
    monkeypatch.setattr(lateness, "AFTER_A_RING", 0)
    assert "Is anything working app" in torpor("show", "a").out
    assert "overdue" in torpor("list").out
