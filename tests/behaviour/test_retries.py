"""Steps that fail: retries and their backoff, timeouts, heartbeats and `at_most_once`."""

import asyncio
import contextlib
import itertools
import threading

import pytest

import torpor
from tests.behaviour.support import ONCE, START, CardDeclined, Notes, after, events, failure
from torpor import Fatal, Retry, current_step


class NoSuchAccount(Fatal):
    pass


async def down():
    raise ConnectionError(f"attempt {current_step().attempt}")


async def hang():
    await asyncio.Event().wait()


def gaps(run):
    times = [event.at for event in events(run, "attempted")]
    return [(b - a).total_seconds() for a, b in itertools.pairwise(times)]


def test_step_is_tried_five_times_with_doubling_delays_by_default(begin):
    async def flow(ctx):
        await ctx.run(down)

    _, run = begin(flow)
    error = failure(run)
    assert (type(error), error.args) == (ConnectionError, ("attempt 5",))
    assert gaps(run) == pytest.approx([1, 2, 4, 8], rel=0.11)


def test_backoff_grows_by_its_factor_up_to_the_longest_delay(begin):
    async def flow(ctx):
        await ctx.options(retry=Retry(4, delay="1m", factor=10, max_delay="15m")).run(down)

    _, run = begin(flow)
    failure(run)
    assert gaps(run) == pytest.approx([60, 600, 900], rel=0.11)
    assert max(gaps(run)) <= 900


def test_backoff_is_a_durable_sleep_with_jitter(begin):
    async def flow(ctx):
        await ctx.options(retry=Retry(delay="1d", max_delay="7d")).run(down)

    sim, run = begin(flow)
    other = sim.start("other", flow)
    sim.advance(0)
    assert run.info().status == "waiting"
    assert run.info().waiting_on == ["step down"]
    assert after(hours=21) < run.info().wake_at < after(hours=27)
    assert run.info().wake_at != other.info().wake_at


def test_workflow_sees_only_the_final_outcome_of_unlimited_attempts(result_of):
    async def recovers():
        return await down() if current_step().attempt < 7 else "up"

    async def flow(ctx):
        return await ctx.options(retry=Retry(attempts=None, delay=0)).run(recovers)

    assert result_of(flow) == "up"


@pytest.mark.parametrize(
    "error", [Fatal("no"), NoSuchAccount("no"), KeyError("no")], ids=lambda e: type(e).__name__
)
def test_fatal_and_never_are_not_retried(begin, error):
    def refuse():
        raise error

    async def flow(ctx):
        await ctx.options(retry=Retry(never=(LookupError,))).run(refuse)

    _, run = begin(flow)
    assert type(failure(run)) is type(error)
    assert len(events(run, "attempted")) == 1


def test_recorded_failure_is_replayed_and_not_tried_again(result_of):
    attempts = []

    def charge():
        attempts.append(current_step().attempt)
        raise CardDeclined("visa", 51)

    async def flow(ctx):
        try:
            await ctx.options(retry=ONCE).run(charge)
        except CardDeclined as error:
            await ctx.sleep("1d")
            return error.code

    assert result_of(flow) == 51
    assert attempts == [1]


def test_exception_in_the_body_fails_the_run_at_once(begin):
    async def flow(ctx):
        raise CardDeclined("visa", 51)

    _, run = begin(flow)
    assert run.info().status == "failed"
    assert "visa was declined with 51" in run.info().error
    assert failure(run).code == 51


def test_other_branches_go_on_while_a_step_backs_off(result_of):
    async def flow(ctx):
        slow = ctx.options(retry=Retry(delay="1d", max_delay="1d"))
        failing = asyncio.create_task(slow.run(down))
        await ctx.sleep("1h")
        failing.cancel()
        return ctx.now()

    assert result_of(flow) == after(hours=1)


def test_attempt_that_outlasts_its_timeout_is_retried_and_then_raises(begin):
    async def flow(ctx):
        with pytest.raises(TimeoutError, match="hang"):
            await ctx.options(timeout="10ms", retry=Retry(attempts=2)).run(hang)
        await ctx.sleep("1h")

    _, run = begin(flow)
    run.result()
    assert len(events(run, "attempted")) == 2


def test_result_of_a_timed_out_def_attempt_is_dropped(result_of):
    second_began, first_ended = threading.Event(), threading.Event()

    @torpor.step(timeout="200ms", retry=Retry(attempts=None, delay=0))
    def slow():
        if current_step().attempt == 1:
            second_began.wait(30)
            first_ended.set()
            return "first"
        second_began.set()
        first_ended.wait(30)
        return "a later one"

    async def flow(ctx):
        return await ctx.run(slow)

    assert result_of(flow) == "a later one"
    assert first_ended.is_set()


def test_silent_attempt_fails_and_the_next_goes_on_from_its_progress(begin):
    seen = []

    @torpor.step(heartbeat="50ms")
    async def load():
        step = current_step()
        seen.append(step.progress)
        if step.attempt == 1:
            step.heartbeat({"row": (1, 10)})
            step.heartbeat()
            await hang()
        return step.progress

    async def flow(ctx):
        return await ctx.run(load)

    _, run = begin(flow)
    assert run.result() == {"row": (1, 10)}
    assert seen == [None, {"row": (1, 10)}]
    assert "TimeoutError" in events(run, "retrying")[0].error


def test_heartbeats_keep_a_long_attempt_alive(result_of):
    @torpor.step(heartbeat="200ms", retry=ONCE)
    async def load():
        until = asyncio.get_running_loop().time() + 0.25
        while asyncio.get_running_loop().time() < until:
            current_step().heartbeat()
            await asyncio.sleep(0)
        return "loaded"

    async def flow(ctx):
        return await ctx.run(load)

    assert result_of(flow) == "loaded"


def test_progress_outlives_an_attempt_that_raises(result_of):
    def load():
        step = current_step()
        if step.attempt == 1:
            step.heartbeat(1)
            step.heartbeat(2)
        if step.attempt < 3:
            raise OSError
        return step.progress

    async def flow(ctx):
        return await ctx.run(load), await ctx.run(lambda: current_step().progress)

    assert result_of(flow) == (2, None)


def test_at_most_once_step_is_not_retried(begin):
    async def flow(ctx):
        await ctx.options(at_most_once=True, retry=Retry(attempts=9)).run(down)

    sim, run = begin(flow)
    assert failure(run).args == ("attempt 1",)
    assert sim.now() == START


def test_step_that_raises_cancelled_error_by_itself_does_not_cancel_the_run(begin):
    async def leaky():
        if current_step().attempt == 1:
            raise asyncio.CancelledError
        return "second attempt"

    async def flow(ctx):
        return await ctx.run(leaky)

    assert begin(flow)[1].result() == "second attempt"


@pytest.mark.parametrize("kind", [SystemExit, StopIteration])
def test_step_that_exits_or_stops_fails_only_its_own_run(begin, kind):
    def leave():
        raise kind(3)

    async def flow(ctx):
        await ctx.options(retry=ONCE).run(leave)

    _, run = begin(flow)
    assert run.info().status == "failed"
    assert kind.__name__ in run.info().error


def test_step_that_was_issued_gets_its_retries_before_the_run_ends(result_of):
    notes = Notes()

    def audit():
        if current_step().attempt == 1:
            raise ConnectionError
        notes.append("audited")

    async def flow(ctx):
        asyncio.create_task(ctx.run(audit))
        return "returned"

    assert (result_of(flow), notes) == ("returned", ["audited"])


def test_attempt_that_swallows_its_timeout_or_cancels_itself_fails(result_of):
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return "partial"

    async def quitter():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    async def flow(ctx):
        calls = ctx.options(retry=ONCE, timeout="10ms").run(stubborn)
        calls = calls, ctx.options(retry=ONCE).run(quitter)
        return [type(e).__name__ for e in await asyncio.gather(*calls, return_exceptions=True)]

    assert result_of(flow) == ["TimeoutError", "RuntimeError"]
