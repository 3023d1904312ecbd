"""Signals, from a client and from other runs."""

import asyncio
import logging

import pytest

from tests.behaviour.support import START, Approval, after, events
from torpor import RunFinished, RunNotFound, Unserializable


async def next_payload(ctx, name="go"):
    return (await ctx.wait_for_signal(name)).payload


def test_signal_wakes_the_run_with_its_payload_and_time(begin):
    async def flow(ctx):
        signal = await ctx.wait_for_signal("go")
        await ctx.sleep("1h")
        return bool(signal), signal.payload, signal.sent_at

    sim, run = begin(flow)
    info = run.info()
    assert (info.status, info.waiting_on, info.wake_at) == ("waiting", ["signal go"], None)
    sim.advance("400d")
    run.send_signal("go")
    assert run.result() == (True, None, after(days=400))


def test_signals_sent_before_the_wait_are_kept_in_order_by_name(app, simulate):
    @app.workflow
    async def flow(ctx):
        await ctx.sleep("1h")
        return [await next_payload(ctx, name) for name in "baab"]

    run = simulate(app).start("run", flow)
    for number, name in enumerate("abab"):
        run.send_signal(name, number)
    assert run.result() == [1, 0, 2, 3]


def test_wait_gives_none_at_its_timeout_and_a_later_signal_goes_to_the_next(begin):
    async def flow(ctx):
        return await ctx.wait_for_signal("go", timeout="48h"), ctx.now(), await next_payload(ctx)

    sim, run = begin(flow)
    assert run.info().wake_at == after(hours=48)
    sim.advance("49h")
    run.send_signal("go", "late")
    assert run.result() == (None, after(hours=48), "late")


def test_wait_with_no_time_takes_only_what_is_there(begin):
    async def flow(ctx):
        await ctx.sleep("1h")
        first, second = [await ctx.wait_for_signal("go", timeout=0) for _ in range(2)]
        return first.payload, second

    _, run = begin(flow)
    run.send_signal("go", 1)
    assert run.result() == (1, None)


async def by_its_timeout(ctx):
    return "signal" if await ctx.wait_for_signal("go", timeout="2h") else "timer"


async def by_asyncio_timeout(ctx):
    try:
        async with asyncio.timeout(7200):
            await ctx.wait_for_signal("go")
            return "signal"
    except TimeoutError:
        return "timer"


async def by_a_race(ctx):
    signal, timer = map(asyncio.create_task, (ctx.wait_for_signal("go"), ctx.sleep("2h")))
    done, _ = await asyncio.wait([signal, timer], return_when=asyncio.FIRST_COMPLETED)
    return "signal" if signal in done else "timer"


@pytest.mark.parametrize("race", [by_its_timeout, by_asyncio_timeout, by_a_race])
@pytest.mark.parametrize(("sent", "winner"), [("119m", "signal"), ("121m", "timer")])
def test_earlier_of_a_signal_and_a_timer_wins_however_late_the_wake(begin, race, sent, winner):
    async def flow(ctx):
        won = await race(ctx)
        await ctx.sleep("1h")
        return won

    sim, run = begin(flow)
    run.suspend()
    sim.advance(sent)
    run.send_signal("go")
    sim.advance("1d")
    run.resume()
    assert run.result() == winner


def test_payload_is_converted_and_one_that_does_not_fit_is_rejected(begin):
    async def flow(ctx):
        signal = await ctx.wait_for_signal("approval", Approval, timeout="1d")
        await ctx.sleep("1h")
        return signal.payload

    sim, run = begin(flow)
    run.send_signal("approval", {"by": "ann", "amount": "lots"})
    sim.advance("1h")
    assert (run.info().status, run.info().wake_at) == ("waiting", after(days=1))
    run.send_signal("approval", {"by": "bob", "amount": "12"})
    assert run.result() == Approval("bob", 12)
    (rejected,) = events(run, "rejected")
    assert "amount" in rejected.error


def test_early_payload_that_does_not_fit_does_not_block_the_next(begin):
    async def flow(ctx):
        await ctx.sleep("1h")
        return (await ctx.wait_for_signal("n", int)).payload, await next_payload(ctx, "n")

    _, run = begin(flow)
    for payload in "one", None, 2, "three":
        run.send_signal("n", payload)
    assert run.result() == (2, "three")


def test_payload_that_cannot_be_stored_is_refused_at_the_sender(begin):
    _, run = begin(next_payload)
    with pytest.raises(Unserializable, match="object"):
        run.send_signal("go", object())
    run.send_signal("go", "fine")
    assert run.result() == "fine"


def test_cancelled_wait_consumes_nothing(begin):
    async def flow(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.wait_for_signal("go"), 3600)
        await ctx.sleep("2h")
        return await next_payload(ctx)

    sim, run = begin(flow)
    sim.advance("2h")
    run.send_signal("go", "kept")
    assert run.result() == "kept"


def test_loser_of_a_race_between_signals_that_are_both_there_is_kept(begin):
    async def flow(ctx):
        await ctx.sleep("1h")
        tasks = [asyncio.create_task(next_payload(ctx, name)) for name in "ab"]
        (winner,), (loser,) = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        return winner.result(), await next_payload(ctx, "a")

    _, run = begin(flow)
    run.send_signal("b", "earlier")
    run.send_signal("a", "later")
    assert run.result() == ("earlier", "later")


def test_two_waits_on_one_name_are_served_oldest_first_with_a_warning(begin, caplog):
    async def flow(ctx):
        return await asyncio.gather(next_payload(ctx, "twice"), next_payload(ctx, "twice"))

    _, run = begin(flow)
    run.send_signal("twice", 1)
    run.send_signal("twice", 2)
    assert run.result() == [1, 2]
    warnings = [r for r in caplog.records if r.levelno == logging.WARNING]
    assert len([r for r in warnings if "twice" in r.getMessage()]) == 1


def test_key_drops_repeats_even_after_the_first_was_read(begin):
    async def flow(ctx):
        return [await next_payload(ctx) for _ in range(4)]

    sim, run = begin(flow)
    run.send_signal("go", 1, key="Évent / 1")
    run.send_signal("go", "repeat", key="Évent / 1")
    sim.advance(0)
    run.send_signal("go", "repeat", key="Évent / 1")
    run.send_signal("go", 2, key="évent / 1")
    run.send_signal("go", 3)
    run.send_signal("go", 3)
    assert run.result() == [1, 2, 3, 3]


def test_finished_run_refuses_a_signal_but_not_the_repeat_of_one_it_took(begin):
    _, run = begin(next_payload)
    run.send_signal("go", key="k")
    run.result()
    run.send_signal("go", key="k")
    with pytest.raises(RunFinished):
        run.send_signal("go")


def test_workflow_signals_another_run_once(app, begin):
    @app.workflow
    async def sender(ctx):
        await ctx.send_signal("run", "go", (1, 2))
        await ctx.sleep("1h")
        await ctx.send_signal("run", "go", (1, 2))
        await ctx.sleep("1h")

    async def flow(ctx):
        got = []
        while signal := await ctx.wait_for_signal("go", timeout="1d"):
            got.append((signal.payload, signal.sent_at))
        return got

    sim, run = begin(flow)
    sim.start("sender", sender)
    assert run.result() == [((1, 2), START), ((1, 2), after(hours=1))]


def test_signals_sent_in_one_turn_arrive_in_the_order_of_the_calls(result_of):
    async def flow(ctx):
        await asyncio.gather(*(ctx.send_signal(ctx.run_id, "go", i) for i in range(3)))
        return [await next_payload(ctx) for _ in range(3)]

    assert result_of(flow) == [0, 1, 2]


def test_signal_to_a_missing_or_finished_run_raises_in_the_sender(app, begin):
    @app.workflow
    async def done(ctx):
        pass

    async def flow(ctx):
        await ctx.options(id="done").call(done)
        with pytest.raises(RunFinished):
            await ctx.send_signal("done", "go")
        with pytest.raises(RunNotFound, match="missing"):
            await ctx.send_signal("missing", "go")
        await ctx.sleep("1h")
        return "the same on replay"

    sim, run = begin(flow)
    sim.start("missing", done)
    assert run.result() == "the same on replay"
