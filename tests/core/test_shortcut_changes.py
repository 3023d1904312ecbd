"""A replay's short way ends as its long way does, also where the code or a class has changed.

`is_replay` stands for such a change. A body that returns True ends the workflow.
"""

import asyncio
import contextlib
import contextvars
import functools
import threading
import time
from dataclasses import dataclass

import pytest

from tests.core.test_shortcut import dawdle, echo
from torpor import NotDurable, register_type
from torpor.engine import wake
from torpor.interpreter.watchdog import watchdog
from torpor.model.journal_text import read_pages
from torpor.replay.execution import Execution
from torpor.replay.guard import GuardOptions
from torpor.workflow.calls import NOT_RECALLED

tenant = contextvars.ContextVar("tenant", default="none")
readers = []
"""While there is one, it is what a `Stamp` is read as."""


class Stamp:
    pass


register_type(Stamp, encode=lambda _: 1, decode=lambda _: readers[-1]() if readers else Stamp())


async def stamp():
    return Stamp()


@pytest.fixture(autouse=True)
def no_readers():
    yield
    readers.clear()


async def an_added_timeout(ctx, seen, is_replay):
    async with asyncio.timeout(60 if is_replay else None):
        await ctx.run(echo, "step")


async def a_call_that_is_left_out(ctx, seen, is_replay):
    if is_replay:
        seen.append(await ctx.run(echo, "step"))
    else:
        await asyncio.gather(ctx.run(echo, "step"), ctx.run(echo, "other"))


async def other_arguments(ctx, seen, is_replay):
    await ctx.run(echo, is_replay)


async def a_timer_that_is_no_longer_cancelled(ctx, seen, is_replay):
    timer = asyncio.get_running_loop().call_later(86_400, print)
    await ctx.run(echo, "first")
    if not is_replay:
        timer.cancel()
    await ctx.run(echo, "second")


async def a_draw_that_has_gone(ctx, seen, is_replay):
    if not is_replay:
        ctx.uuid()
    await ctx.run(echo, "step")


async def draws_in_an_earlier_turn(ctx, seen, is_replay):
    for count in (2, 0) if is_replay else (0, 1):
        for _ in range(count):
            ctx.uuid()
        await ctx.run(echo, "step")


async def a_function_that_is_still_used(ctx, seen, is_replay):
    functions = [lambda: "one", lambda: "another"]
    await ctx.run(functions[0])
    await ctx.run(functions[is_replay])


async def a_clock_in_a_watched_turn(ctx, seen, is_replay):
    await ctx.run(echo, "first")
    if is_replay:
        with contextlib.suppress(BaseException):
            time.time()
    seen.append(await ctx.run(echo, "second"))


async def a_clock_past_the_watched_turns(ctx, seen, is_replay):
    for _ in range(6):
        await ctx.run(echo, "step")
    if is_replay:
        time.time()


async def real_io_that_is_caught(ctx, seen, is_replay):
    if is_replay:
        with contextlib.suppress(Exception):
            asyncio.get_running_loop().run_in_executor(None, print)
    seen.append(await ctx.run(echo, "step"))


async def a_thread_past_the_watched_turns(ctx, seen, is_replay):
    for _ in range(6):
        await ctx.run(echo, "step")
    try:
        threading.Thread(target=int).start()
    except NotDurable:
        seen.append("refused")
    try:
        await asyncio.Event().wait()
    finally:
        await ctx.run(echo, "clean-up")
        await ctx.sleep("1h")


async def a_step_after_the_workflow_has_returned(ctx, seen, is_replay):
    async def other():
        await dawdle(3)
        seen.append(await ctx.run(echo, "step"))

    task = asyncio.create_task(other())
    if not is_replay:
        await task
    return is_replay


async def a_step_after_another_task_has_restarted(ctx, seen, is_replay):
    if is_replay:
        await asyncio.gather(ctx.restart(), return_exceptions=True)
    seen.append(await ctx.run(echo, "step"))


class Session:
    reads = 0


async def use(session):
    pass


async def an_object_that_is_changed_as_a_result_is_read(ctx, seen, is_replay):
    session = Session()
    if is_replay:
        readers.append(lambda: setattr(session, "reads", 1))
    await ctx.run(use, session)
    await ctx.run(stamp)
    await ctx.run(echo, "last")
    await ctx.sleep("1h")
    await ctx.run(use, session)
    return True


@dataclass(frozen=True)
class Place:
    row: int
    seat: int


async def a_variable_whose_parts_are_recorded_once(ctx, seen, is_replay):
    place = Place(1, 2)

    async def book():
        await ctx.run(lambda: place.row)

    await book()
    await ctx.run(echo, "last")
    await ctx.sleep("1h")
    await book()
    return True


async def a_result_that_reads_a_variable(ctx, seen, is_replay):
    tenant.set("acme")
    if is_replay:
        readers.append(tenant.get)
    seen.append(await ctx.run(stamp) == "acme")


async def a_result_that_cannot_be_read(ctx, seen, is_replay):
    if is_replay:
        readers.append(lambda: 1 / 0)
    await ctx.run(stamp)


def let_a_day_pass():
    """As the watchdog counts it, which then has time to look."""
    stay = watchdog._stays.get(threading.get_ident())
    if stay:
        stay.seconds += 86_400
        threading.Event().wait(0.12)


async def a_result_that_is_slow_to_read(ctx, seen, is_replay):
    if is_replay:
        readers.append(let_a_day_pass)
    await ctx.run(stamp)
    seen.append(watchdog._stays[threading.get_ident()].seconds < 86_400)


async def an_error_that_was_acted_on(ctx, seen, is_replay):
    try:
        raise ValueError("Out of stock.")
    except ValueError as error:
        handled = error
        await ctx.run(echo, "refund")
    await ctx.run(echo, "last")
    await ctx.sleep("1h")
    raise handled


async def a_task_that_has_got_over_a_cancel(ctx, seen, is_replay):
    async def other():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await ctx.run(echo, "step")
        has_stepped.set()
        try:
            await asyncio.Event().wait()
        finally:
            await ctx.run(echo, "clean-up")

    has_stepped = asyncio.Event()
    task = asyncio.create_task(other())
    await ctx.run(echo, "first")
    task.cancel()
    await has_stepped.wait()
    await ctx.run(echo, "last")
    await ctx.sleep("1h")
    return True


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (an_added_timeout, "stalled"),
        (a_call_that_is_left_out, "stalled"),
        (other_arguments, "stalled"),
        (a_timer_that_is_no_longer_cancelled, "stalled"),
        (a_draw_that_has_gone, "completed"),
        (draws_in_an_earlier_turn, "completed"),
        (a_function_that_is_still_used, "completed"),
        (a_clock_in_a_watched_turn, "stalled"),
        (a_clock_past_the_watched_turns, "completed"),
        (real_io_that_is_caught, "stalled"),
        (a_thread_past_the_watched_turns, "failed"),
        (a_step_after_the_workflow_has_returned, "stalled"),
        (a_step_after_another_task_has_restarted, "stalled"),
        (an_object_that_is_changed_as_a_result_is_read, "completed"),
        (a_variable_whose_parts_are_recorded_once, "completed"),
        (a_result_that_reads_a_variable, "completed"),
        (a_result_that_cannot_be_read, "stalled"),
        (a_result_that_is_slow_to_read, "completed"),
        (an_error_that_was_acted_on, "failed"),
        (a_task_that_has_got_over_a_cancel, "completed"),
    ],
)
async def test_the_short_way_ends_as_the_long_way_does(stage, app, body, expected, monkeypatch):
    monkeypatch.setattr(wake, "GuardOptions", functools.partial(GuardOptions, watched_turns=5))
    wakes = []

    @app.workflow
    async def job(ctx):
        await ctx.run(echo, "begin")
        if not await body(ctx, wakes[-1], is_replay=len(wakes) > 1):
            await ctx.run(echo, "last")
            await ctx.sleep("1h")

    async def replay(id):
        wakes.clear()
        readers.clear()
        run = await stage.start(app, job, id=id)
        for _ in range(2):
            wakes.append([])
            await stage.wait_until_due(id)
            await stage.engine(app).wake(id)
        info = await run.info()
        record = await stage.store.load(id)
        entries = read_pages(await stage.store.read_journal(record, 0, record.pages))
        assert info.status == expected
        is_retriable = getattr(entries[-1], "turn", None) is not None
        journal = [(type(entry), getattr(entry, "digest", None)) for entry in entries]
        return str(info.error).replace(id, ""), wakes[-1], journal, is_retriable

    short = await replay("run-1")
    monkeypatch.setattr(Execution, "recall", lambda *_: NOT_RECALLED)
    assert short == await replay("run-2")


async def test_a_live_result_is_read_without_the_bodys_variables_too(stage, app):
    @app.workflow
    async def job(ctx):
        tenant.set("acme")
        return await ctx.run(stamp)

    readers.append(tenant.get)
    run = await stage.start(app, job)
    await stage.engine(app).wake("run")
    assert await run.result(0) == "none"
