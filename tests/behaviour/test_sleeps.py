"""Sleeping, parking, and what stays the same on replay: time, randomness and the log."""

import asyncio
import contextlib
import logging
import random
from datetime import UTC, datetime, timedelta
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from tests.behaviour.support import START, Notes, after, echo, failure


def test_run_wakes_at_the_end_of_its_sleep_and_not_before(begin):
    async def flow(ctx):
        await ctx.sleep("30d")
        return ctx.now()

    sim, run = begin(flow)
    info = run.info()
    assert (info.status, info.wake_at, info.waiting_on) == ("waiting", after(days=30), ["sleep"])
    sim.advance(timedelta(days=30, milliseconds=-1))
    assert run.info().status == "waiting"
    assert run.result() == after(days=30)
    assert (run.info().wake_at, run.info().waiting_on) == (None, [])


def test_sleep_takes_a_timedelta_a_number_or_text(result_of):
    async def flow(ctx):
        for duration in timedelta(hours=1), 1.5, "1h 30m":
            await ctx.sleep(duration)
        return ctx.now()

    assert result_of(flow) == after(hours=2, minutes=30, seconds=1.5)


def test_sleep_of_nothing_or_into_the_past_ends_at_once(begin):
    async def flow(ctx):
        await ctx.sleep(0)
        await ctx.sleep(timedelta(days=-1))
        await ctx.sleep_until(datetime(1900, 1, 1, tzinfo=UTC))
        return ctx.now()

    _, run = begin(flow)
    assert run.info().status == "completed"
    assert run.result() == START


def test_wake_time_is_fixed_when_the_sleep_starts(begin):
    length = ["1h"]

    async def flow(ctx):
        await ctx.sleep(length[0])
        return ctx.now()

    sim, run = begin(flow)
    length[0] = "9h"
    sim.advance("30m")
    run.send_signal("wakes it early")
    assert run.result() == after(hours=1)


def test_sleep_until_takes_any_zone_however_far_off(result_of):
    when = datetime(2500, 7, 1, 9, 0, 0, 1000, tzinfo=ZoneInfo("Asia/Tokyo"))

    async def flow(ctx):
        await ctx.sleep_until(when)
        return ctx.now()

    woke = result_of(flow)
    assert when <= woke < when + timedelta(seconds=1)
    assert woke.utcoffset() == timedelta(0)


def test_sleep_beyond_the_calendar_just_waits(begin):
    async def flow(ctx):
        await asyncio.gather(
            ctx.sleep(timedelta.max), ctx.sleep_until(datetime.max.replace(tzinfo=UTC))
        )

    sim, run = begin(flow)
    sim.advance("36500d")
    assert run.info().status == "waiting"
    assert run.info().wake_at.year > 9000


def test_sleep_until_refuses_a_naive_time(begin):
    async def flow(ctx):
        await ctx.sleep_until(datetime(2050, 1, 1))

    error = failure(begin(flow)[1])
    assert isinstance(error, ValueError)
    assert "naive" in str(error)


def test_sleep_refuses_months(begin):
    async def flow(ctx):
        await ctx.sleep("1mo")

    error = failure(begin(flow)[1])
    assert isinstance(error, ValueError)
    assert "1mo" in str(error)


def test_parking_runs_no_step_in_finally_except_or_aexit(begin):
    notes = Notes()

    @contextlib.asynccontextmanager
    async def reserved(ctx):
        try:
            yield
        finally:
            await ctx.run(notes.note, "aexit")

    async def flow(ctx):
        async with reserved(ctx):
            try:
                await ctx.sleep("1d")
                await ctx.sleep("1d")
            except BaseException:
                await ctx.run(notes.note, "except")
                raise
            finally:
                await ctx.run(notes.note, "finally")

    sim, run = begin(flow)
    sim.advance("1d")
    assert (notes, run.info().status) == ([], "waiting")
    run.result()
    assert notes == ["finally", "aexit"]


@pytest.mark.parametrize("caught", [Exception])
def test_sleep_holds_in_a_loop_that_swallows_exceptions(result_of, caught):
    async def flow(ctx):
        while True:
            try:
                await ctx.sleep("1d")
                return ctx.now()
            except caught:
                continue

    assert result_of(flow) == after(days=1)


def test_time_randomness_and_uuids_are_the_same_on_every_replay(result_of):
    def draw(ctx):
        return ctx.now(), ctx.random().random(), ctx.uuid()

    async def flow(ctx):
        drawn, recorded = [], []
        for _ in range(2):
            drawn.append(draw(ctx))
            recorded.append(await ctx.options(match_args=False).run(echo, drawn[-1]))
            await ctx.sleep("1h")
        assert isinstance(ctx.random(), random.Random)
        return drawn, recorded

    drawn, recorded = result_of(flow)
    assert drawn == recorded
    times, numbers, uuids = zip(*drawn, strict=True)
    assert times == (START, after(hours=1))
    assert len(set(numbers)) == len(set(uuids)) == 2
    assert isinstance(uuids[0], UUID)


def test_each_run_has_its_own_id_numbers_and_uuids(begin):
    async def flow(ctx):
        return ctx.run_id, ctx.random().random(), ctx.uuid()

    sim, run = begin(flow)
    first, second = run.result(), sim.start("other", flow).result()
    assert (first[0], second[0]) == ("run", "other")
    assert not set(first) & set(second)


def test_log_is_silent_during_replay(result_of, caplog):
    async def flow(ctx):
        for i in range(2):
            ctx.log.info("before %d", i)
            try:
                await ctx.sleep("1h")
            finally:
                ctx.log.info("after %d", i)

    with caplog.at_level(logging.INFO, "torpor.workflow"):
        result_of(flow)
    lines = [(r.run_id, r.getMessage()) for r in caplog.records if r.name == "torpor.workflow"]
    assert lines == [("run", text) for text in ("before 0", "after 0", "before 1", "after 1")]


def test_info_shows_the_last_report(begin):
    async def flow(ctx):
        await ctx.sleep("1h")
        ctx.report("ignored")
        ctx.report({"done": (1, 2)})
        await ctx.sleep("1h")
        await ctx.sleep("1h")
        ctx.report("all")

    sim, run = begin(flow)
    assert run.info().progress is None
    for _ in range(2):
        sim.advance("1h")
        assert run.info().progress == {"done": (1, 2)}
    run.result()
    assert run.info().progress == "all"
