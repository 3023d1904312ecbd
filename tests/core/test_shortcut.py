"""A replay gives recorded results without suspending their task, and no workflow can tell."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import sys
import threading
import time

import pytest

from tests.core.stage import status
from torpor import Retry, register_type
from torpor.engine import Engine, wake
from torpor.interpreter.watchdog import watchdog
from torpor.model import journal as j
from torpor.replay import loop
from torpor.replay.execution import Execution
from torpor.replay.guard import GuardOptions
from torpor.workflow.calls import NOT_RECALLED

tenant = contextvars.ContextVar("tenant", default="none")
readers = []
"""While there is one, it is what a `Stamp` is read as."""


async def echo(value):
    return value


async def dawdle(rounds):
    for _ in range(rounds):
        await asyncio.sleep(0)
    return rounds


async def fail():
    raise ValueError("Declined.")


class Stamp:
    pass


register_type(Stamp, encode=lambda _: 1, decode=lambda _: readers[-1]() if readers else Stamp())


async def stamp():
    return Stamp()


@pytest.fixture(autouse=True)
def no_readers():
    yield
    readers.clear()


async def a_task_that_is_ready(ctx, seen):
    async def other():
        seen.append("other")

    task = asyncio.create_task(other())
    seen.append(await ctx.run(echo, "step"))
    await task


async def a_callback_that_is_ready(ctx, seen):
    asyncio.get_running_loop().call_soon(seen.append, "callback")
    seen.append(await ctx.run(echo, "step"))


async def a_task_that_has_cancelled_itself(ctx, seen):
    asyncio.current_task().cancel()
    try:
        await ctx.run(echo, "step")
    except asyncio.CancelledError:
        asyncio.current_task().uncancel()
        seen.append("cancelled")
    seen.append(await ctx.run(echo, "step"))


async def the_same_in_a_task_that_the_loop_did_not_make(ctx, seen):
    await asyncio.Task(a_task_that_has_cancelled_itself(ctx, seen))


async def a_task_that_as_completed_holds(ctx, seen):
    async def other():
        seen.append("other")

    first = next(iter(asyncio.as_completed([other()])))
    seen.append(await ctx.run(echo, "step"))
    await first


async def a_step_that_ends_after_another(ctx, seen):
    async def other():
        seen.append(await ctx.run(dawdle, 50))

    task = asyncio.create_task(other())
    await asyncio.sleep(0)
    await ctx.run(echo, "first")
    seen.append(await ctx.run(dawdle, 200))
    await task


async def a_step_that_fails(ctx, seen):
    try:
        await ctx.options(retry=Retry(attempts=1)).run(fail)
    except ValueError as error:
        seen.append(str(error))


async def a_coroutine_that_is_driven_by_hand(ctx, seen):
    async def inner():
        seen.append(await ctx.run(echo, "step"))

    coroutine = inner()
    awaited = coroutine.send(None)
    seen.append("suspended")
    await asyncio.wait([awaited])
    with contextlib.suppress(StopIteration):
        coroutine.send(None)


async def a_task_that_starts_at_once(ctx, seen):
    async def inner():
        seen.append(await ctx.run(echo, "step"))

    options = {"eager_start": True} if sys.version_info >= (3, 12) else {}
    task = asyncio.Task(inner(), loop=asyncio.get_running_loop(), **options)
    seen.append("made")
    await task


async def the_order_of_a_set_of_futures(ctx, seen):
    for _ in range(3):
        await ctx.run(echo, "step")
        seen.append(hash(asyncio.get_running_loop().create_future()))


async def the_time_of_each_turn(ctx, seen):
    for _ in range(3):
        await ctx.run(echo, "step")
        seen.append(ctx.now())


async def random_values(ctx, seen):
    for _ in range(3):
        seen.append(ctx.uuid())
        await ctx.run(echo, "step")
        await ctx.run(echo, "step")


async def turns_of_many_rounds(ctx, seen):
    for _ in range(5):
        for _ in range(40):
            await asyncio.sleep(0)
        seen.append(await ctx.run(echo, "step"))


@pytest.mark.parametrize(
    "body",
    [
        a_task_that_is_ready,
        a_callback_that_is_ready,
        a_task_that_has_cancelled_itself,
        the_same_in_a_task_that_the_loop_did_not_make,
        a_task_that_as_completed_holds,
        a_step_that_ends_after_another,
        a_step_that_fails,
        a_coroutine_that_is_driven_by_hand,
        a_task_that_starts_at_once,
        the_order_of_a_set_of_futures,
        the_time_of_each_turn,
        random_values,
        turns_of_many_rounds,
    ],
)
async def test_a_replay_sees_what_the_live_run_saw(stage, app, body, monkeypatch):
    monkeypatch.setattr(loop, "MAX_ROUNDS", 100)
    wakes = []

    def ticking():
        stage.now += 0.001
        return stage.now

    @app.workflow
    async def job(ctx):
        seen = []
        await body(ctx, seen)
        await ctx.run(echo, "last")
        wakes.append(seen)
        await ctx.sleep("1h")

    run = await stage.start(app, job)
    for _ in range(2):
        await stage.wait_until_due()
        await stage.engine(app, clock=ticking).wake("run")
    assert await status(run) == "completed"
    live, replayed = wakes
    assert live
    assert replayed == live


# In those that follow, `is_replay` stands for a change of the code or of its surroundings.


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
        entries = j.read_pages(await stage.store.read_journal(record, 0, record.pages))
        assert info.status == expected
        is_retriable = getattr(entries[-1], "turn", None) is not None
        return str(info.error).replace(id, ""), wakes[-1], [*map(type, entries)], is_retriable

    short = await replay("run-1")
    monkeypatch.setattr(Execution, "recall", lambda *_: NOT_RECALLED)
    assert short == await replay("run-2")


async def test_a_fork_sees_its_own_id_from_the_same_turn_on(stage, app):
    wakes = []

    @app.workflow
    async def job(ctx):
        wakes.append([])
        for _ in range(5):
            await ctx.run(echo, "step")
            wakes[-1].append(ctx.run_id)
        await ctx.sleep("1h")

    run = await stage.start(app, job)
    await stage.engine(app).wake("run")
    await run.fork(3, "fork")
    for _ in range(2):
        await stage.wait_until_due("fork")
        await stage.engine(app).wake("fork")
    assert wakes[-1] == wakes[-2] == ["run", "run", "fork", "fork", "fork"]


@pytest.mark.parametrize(("reads_clock", "expected"), [(False, "completed"), (True, "stalled")])
async def test_collecting_another_engine_in_a_turn_changes_nothing(
    stage, app, reads_clock, expected
):
    unclosed = []

    @app.workflow
    async def job(ctx):
        if unclosed:
            unclosed.clear()
            gc.collect()
            if reads_clock:
                time.time()
        await ctx.run(echo, "first")
        await ctx.run(echo, "second")
        await ctx.sleep("1h")

    run = await stage.start(app, job)
    engine = Engine(app, stage.store, linger=0, clock=lambda: stage.now)
    await engine.wake("run")
    unclosed.append(engine)
    del engine
    await stage.wait_until_due()
    await stage.engine(app).wake("run")
    info = await run.info()
    assert info.status == expected
    assert ("reads the clock" in str(info.error)) == reads_clock


async def test_steps_in_a_row_are_replayed_with_few_waits(stage, app, monkeypatch):
    async def helper(ctx, number):
        return await ctx.run(echo, number)

    @app.workflow
    async def job(ctx):
        numbers = [await helper(ctx, number) for number in range(300)]
        await ctx.sleep("1h")
        return sum(numbers)

    run = await stage.start(app, job)
    await stage.engine(app).wake("run")
    await stage.wait_until_due()
    issue, issued = Execution.issue, []
    monkeypatch.setattr(Execution, "issue", lambda *args: issued.append(1) or issue(*args))
    await stage.engine(app).wake("run")
    assert await run.result() == sum(range(300))
    assert len(issued) < 15
