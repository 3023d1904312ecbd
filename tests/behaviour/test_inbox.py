"""Backlogs of signals, and `info().unread`."""

import asyncio

import pytest

from tests.behaviour.support import ONCE, after, failure
from torpor import InboxFull, RunCancelled
from torpor.control import messaging
from torpor.engine import inbox


@pytest.fixture(autouse=True)
def small_window(monkeypatch):
    """So that a few signals are a backlog, which the slow stores can afford."""
    monkeypatch.setattr(inbox, "_WINDOW", 1)


async def first_of(ctx, *names):
    waits = [asyncio.create_task(ctx.wait_for_signal(name)) for name in names]
    (done,), _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
    return done.result()


def test_backlog_keeps_its_order_and_its_times_through_restarts(begin):
    async def flow(ctx, seen):
        if not seen:
            await ctx.sleep("1d")
        signal = await first_of(ctx, "a", "b")
        seen = [*seen, (signal.payload, signal.sent_at)]
        return seen if len(seen) == 7 else await ctx.restart(seen)

    sim, run = begin(flow, [])
    for number, name in enumerate("aabbaba"):
        run.send_signal(name, number)
        sim.advance("1h")
    assert run.info().unread == [*"aabbaba"]
    assert run.result() == [(number, after(hours=number)) for number in range(7)]
    assert run.info().unread == []


def test_backlog_beats_a_timeout_only_as_far_as_it_came_in_time(begin):
    async def flow(ctx):
        seen = []
        try:
            async with asyncio.timeout(3600):
                while True:
                    seen.append((await ctx.wait_for_signal("n")).payload)
        except TimeoutError:
            return seen

    sim, run = begin(flow)
    run.suspend()
    for number in range(5):
        run.send_signal("n", number)
        sim.advance("25m")
    run.resume()
    assert run.result() == [0, 1, 2]
    assert run.info().unread == ["n", "n"]


def test_cancel_does_not_wait_for_the_backlog_before_it(begin):
    async def flow(ctx):
        await ctx.sleep("1d")

    _, run = begin(flow)
    for name in "aab":
        run.send_signal(name)
    run.cancel()
    assert run.info().unread == ["a", "a", "b", "cancel"]
    with pytest.raises(RunCancelled):
        run.result()
    assert run.info().unread == ["a", "a", "b"]


def test_cancel_that_came_too_late_stays_unread(begin):
    async def flow(ctx):
        await ctx.wait_for_signal("go")
        return "done"

    _, run = begin(flow)
    run.send_signal("go")
    run.cancel()
    assert run.result() == "done"
    assert run.info().unread == ["cancel"]


def test_forced_cancel_leaves_all_unread(begin):
    async def flow(ctx):
        await ctx.sleep("1d")

    sim, run = begin(flow)
    run.send_signal("a")
    run.send_signal("a")
    sim.advance(0)
    run.send_signal("b")
    run.suspend()
    run.cancel(force=True)
    assert run.info().unread == ["a", "a", "b", "suspend"]


def test_retry_goes_on_with_the_backlog(begin):
    faults = [ConnectionError()]

    async def check():
        if faults:
            raise faults.pop()

    async def flow(ctx):
        await ctx.sleep("1h")
        try:
            await ctx.options(retry=ONCE).run(check)
        except ConnectionError:
            await ctx.wait_for_signal("n")
            raise
        return [(await ctx.wait_for_signal("n")).payload for _ in range(4)]

    _, run = begin(flow)
    for number in range(4):
        run.send_signal("n", number)
    failure(run)
    assert run.info().unread == ["n"] * 3
    run.retry()
    assert run.info().unread == ["n"] * 4
    assert run.result() == [0, 1, 2, 3]


def test_limit_counts_exactly_the_unread_signals(begin, monkeypatch):
    monkeypatch.setattr(messaging, "MAX_UNREAD", 4)

    async def flow(ctx):
        while True:
            await ctx.wait_for_signal("taken")

    sim, run = begin(flow)
    for name in "left", "left", "left", "taken", "taken", "left":
        run.send_signal(name)
        sim.advance(0)
    with pytest.raises(InboxFull):
        run.send_signal("left")
