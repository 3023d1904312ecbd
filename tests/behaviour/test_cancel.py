"""Cancelling, suspending and resuming a run. tests/core does so in the middle of a step."""

import asyncio
import contextlib

import pytest

from tests.behaviour.support import ONCE, START, CardDeclined, Notes, after, decline, failure
from torpor import Retry, RunCancelled, RunFinished, WrongStatus


def tidy(notes):
    async def flow(ctx):
        try:
            await ctx.run(notes.note, "began")
            await ctx.sleep("1d")
            await ctx.run(notes.note, "woke")
        finally:
            await ctx.run(notes.note, "cleaned up")

    return flow


def test_cancel_raises_in_the_workflow_and_its_clean_up_runs(begin):
    notes = Notes()
    sim, run = begin(tidy(notes))
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
    assert (run.info().status, sim.now()) == ("cancelled", START)
    assert notes == ["began", "cleaned up"]


def test_cancel_is_raised_once_so_that_clean_up_may_sleep(begin):
    notes = Notes()

    async def flow(ctx):
        try:
            await ctx.wait_for_signal("never")
        except asyncio.CancelledError:
            await ctx.sleep("1h")
            await ctx.run(notes.note, ctx.now())
            raise

    sim, run = begin(flow)
    run.cancel()
    sim.advance("1m")
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
    assert notes == [after(hours=1)]


def test_workflow_that_catches_the_cancellation_completes(begin):
    async def flow(ctx):
        try:
            await ctx.sleep("1d")
        except asyncio.CancelledError:
            return "partial result"

    _, run = begin(flow)
    run.cancel()
    assert run.result() == "partial result"


def test_clean_up_that_fails_fails_the_run(begin):
    async def flow(ctx):
        try:
            await ctx.sleep("1d")
        finally:
            await ctx.options(retry=ONCE).run(decline)

    _, run = begin(flow)
    run.cancel()
    assert isinstance(failure(run), CardDeclined)


def test_cancel_reaches_every_branch(begin):
    notes = Notes()

    async def branch(ctx, name, wait):
        try:
            await wait
        finally:
            await ctx.run(notes.note, name)

    async def flow(ctx):
        backoff = ctx.options(retry=Retry(delay="1d", max_delay="1d"))
        async with asyncio.TaskGroup() as group:
            group.create_task(branch(ctx, "promise", (await ctx.promise()).result()))
            group.create_task(branch(ctx, "signal", ctx.wait_for_signal("never")))
            group.create_task(branch(ctx, "step", backoff.run(decline)))

    sim, run = begin(flow)
    run.cancel()
    sim.advance(0)
    assert run.info().status == "cancelled"
    assert sorted(notes) == ["promise", "signal", "step"]


def test_run_cancelled_before_its_first_wake_runs_no_step(app, simulate):
    notes = Notes()
    flow = app.workflow(tidy(notes))
    run = simulate(app).start("run", flow)
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
    assert "began" not in notes


def test_forced_cancel_runs_no_code(begin):
    notes = Notes()
    sim, run = begin(tidy(notes))
    run.cancel(force=True)
    assert run.info().status == "cancelled"
    sim.advance("2d")
    assert (run.info().status, run.info().wake_at, notes) == ("cancelled", None, ["began"])


def test_forced_cancel_ends_a_clean_up_that_never_would(begin):
    async def flow(ctx):
        try:
            await ctx.sleep("1d")
        finally:
            await ctx.wait_for_signal("never")

    sim, run = begin(flow)
    run.cancel()
    sim.advance(0)
    run.cancel(force=True)
    with pytest.raises(RunCancelled):
        run.result()


def test_finished_run_keeps_its_result_whatever_is_asked_of_it(begin):
    async def flow(ctx):
        return "done"

    _, run = begin(flow)
    for request in run.cancel, lambda: run.cancel(force=True), run.suspend, run.resume, run.retry:
        with pytest.raises((RunFinished, WrongStatus)):
            request()
    assert run.result() == "done"


def test_suspended_run_starts_no_step_and_its_timer_fires_on_resume(begin):
    notes = Notes()
    sim, run = begin(tidy(notes))
    run.suspend()
    sim.advance("7d")
    assert (run.info().status, notes) == ("suspended", ["began"])
    assert [each.id for each in sim.list(status="suspended")] == ["run"]
    run.resume()
    run.result()
    assert (sim.now(), notes) == (after(days=7), ["began", "woke", "cleaned up"])


def test_resume_before_the_timer_leaves_the_timer_as_it_was(begin):
    sim, run = begin(tidy(Notes()))
    run.resume()
    run.suspend()
    run.suspend()
    sim.advance("1h")
    run.resume()
    sim.advance(0)
    assert (run.info().status, run.info().wake_at) == ("waiting", after(days=1))


def test_run_suspended_before_its_first_wake_keeps_its_signals(app, simulate):
    notes = Notes()

    @app.workflow
    async def flow(ctx):
        await ctx.run(notes.note, "began")
        return [(await ctx.wait_for_signal("go")).payload for _ in range(2)]

    sim = simulate(app)
    run = sim.start("run", flow)
    run.suspend()
    for i in range(2):
        run.send_signal("go", i)
        sim.advance("1h")
    assert (run.info().status, notes) == ("suspended", [])
    run.resume()
    assert run.result() == [0, 1]


def test_suspended_run_does_not_retry_a_step(begin):
    attempts = []

    def flaky():
        attempts.append("attempt")
        raise OSError

    async def flow(ctx):
        await ctx.options(retry=Retry(attempts=2)).run(flaky)

    sim, run = begin(flow)
    run.suspend()
    sim.advance("1d")
    assert len(attempts) == 1
    run.resume()
    failure(run)
    assert len(attempts) == 2


def test_suspended_run_can_be_cancelled_and_cleans_up(begin):
    notes = Notes()
    sim, run = begin(tidy(notes))
    run.suspend()
    sim.advance("2d")
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
    assert notes == ["began", "cleaned up"]


@pytest.mark.parametrize("by", ["cancel", "timeout"])
def test_every_branch_of_a_cancelled_gather_cleans_up_before_its_caller(begin, by):
    notes = Notes()

    async def branch(ctx):
        try:
            await ctx.sleep("9d")
        finally:
            await ctx.run(notes.note, "released")
            await ctx.sleep("5s")
            await ctx.run(notes.note, "refunded")

    async def flow(ctx):
        try:
            async with asyncio.timeout(60):
                await asyncio.gather(ctx.sleep("9d"), asyncio.gather(ctx.sleep("8d"), branch(ctx)))
        finally:
            ctx.run(notes.note, "closed")

    sim, run = begin(flow)
    if by == "cancel":
        run.cancel()
    sim.advance("1h")
    assert notes == ["released", "refunded", "closed"]


def test_return_does_not_cut_short_the_clean_up_of_a_cancelled_task(result_of):
    notes = Notes()

    async def branch(ctx):
        try:
            await ctx.sleep("9d")
        finally:
            await ctx.run(notes.note, "released")
            await ctx.run(notes.note, "refunded")

    async def flow(ctx):
        task = asyncio.create_task(branch(ctx))
        await ctx.sleep("1h")
        task.cancel()

    assert (result_of(flow), notes) == (None, ["released", "refunded"])


@pytest.mark.parametrize("ending", ["completed", "failed", "cancelled"])
def test_end_of_the_run_spares_the_tasks_that_a_clean_up_has_started(begin, ending):
    notes = Notes()

    async def linger(ctx):
        try:
            await ctx.sleep("9d")
        finally:
            await ctx.run(notes.note, "helper")

    async def background(ctx):
        try:
            await ctx.sleep("9d")
        finally:
            helper = asyncio.create_task(linger(ctx))
            await asyncio.gather(asyncio.wait_for(ctx.run(notes.note, "first"), 60))
            await ctx.run(notes.note, "helper ended" if helper.done() else "second")

    async def flow(ctx):
        task = asyncio.create_task(background(ctx))
        try:
            await ctx.sleep("1h")
        finally:
            task.cancel()
        if ending == "failed":
            raise CardDeclined

    sim, run = begin(flow)
    if ending == "cancelled":
        run.cancel()
    sim.advance("2h")
    assert (run.info().status, notes) == (ending, ["first", "second", "helper"])


def test_cancel_just_after_a_restart_cleans_up(begin):
    notes = Notes()

    async def flow(ctx, first):
        try:
            await ctx.wait_for_signal("go")
        except asyncio.CancelledError:
            await ctx.run(notes.note, f"cleaned up, first={first}")
            raise
        ctx.run(suspend)
        await ctx.restart(False)

    def suspend():
        run.suspend()

    sim, run = begin(flow, True)
    run.send_signal("go")
    sim.advance(0)
    run.cancel()
    sim.advance(0)
    assert (run.info().status, notes) == ("cancelled", ["cleaned up, first=False"])


def test_cancel_after_the_workflow_returned_stops_its_steps_and_keeps_its_result(begin):
    async def flow(ctx):
        ctx.options(retry=Retry(attempts=None)).run(decline)
        return "receipt"

    _, run = begin(flow)
    run.cancel()
    assert run.result() == "receipt"


def test_clean_up_of_a_gathers_branch_can_fail_the_run_or_be_timed_out(app, simulate):
    async def branch(ctx, clean_up):
        try:
            await ctx.sleep("9d")
        finally:
            await clean_up()

    @app.workflow
    async def flow(ctx, hangs):
        def clean_up():
            return ctx.sleep("9d") if hangs else ctx.options(retry=ONCE).run(decline)

        async with asyncio.timeout(3600), asyncio.timeout(60):
            await asyncio.gather(ctx.sleep("9d"), branch(ctx, clean_up))

    sim = simulate(app)
    assert isinstance(failure(sim.start("fails", flow, False)), CardDeclined)
    assert isinstance(failure(sim.start("hangs", flow, True)), TimeoutError)
    assert sim.now() == after(hours=1, minutes=1)


def test_branch_of_a_cancelled_gather_may_wait_for_its_caller(result_of):
    async def flow(ctx):
        noticed = asyncio.Event()

        async def branch():
            try:
                await ctx.sleep("9d")
            finally:
                await noticed.wait()

        try:
            await asyncio.wait_for(asyncio.gather(ctx.sleep("9d"), branch()), 60)
        except TimeoutError:
            noticed.set()
        return noticed.is_set()

    assert result_of(flow) is True


def test_task_that_got_over_a_cancel_is_cancelled_at_the_end_and_cleans_up(result_of):
    notes = Notes()

    async def poller(ctx):
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await ctx.sleep("9d")
            await ctx.sleep("9d")
        finally:
            await ctx.sleep("1m")
            await ctx.run(notes.note, ctx.now())

    async def flow(ctx):
        task = asyncio.create_task(poller(ctx))
        await ctx.sleep("1h")
        task.cancel()
        await ctx.sleep("1h")

    assert (result_of(flow), notes) == (None, [after(hours=2, minutes=1)])


@pytest.mark.parametrize("limit", [None, 9 * 86_400])
def test_task_that_waits_on_a_queue_after_its_task_group_failed_is_cancelled_at_the_end(
    begin, limit
):
    notes = Notes()

    async def work(ctx, jobs):
        while await jobs.get():
            with contextlib.suppress(ExceptionGroup):
                async with asyncio.TaskGroup() as group:
                    group.create_task(ctx.options(retry=ONCE).run(decline))

    async def worker(ctx, jobs):
        try:
            async with asyncio.timeout(limit):
                await work(ctx, jobs)
        finally:
            await ctx.run(notes.note, "closed")

    async def flow(ctx):
        jobs = asyncio.Queue()
        task = asyncio.create_task(worker(ctx, jobs))
        await jobs.put("job")
        await ctx.sleep("1h")
        return task.done()

    sim, run = begin(flow)
    assert (run.result(), notes, sim.now()) == (False, ["closed"], after(hours=1))


def test_step_that_succeeds_after_the_workflow_gave_up_on_it_is_marked(begin):
    async def charge():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        return "charged"

    async def flow(ctx):
        charging = asyncio.create_task(ctx.run(charge))
        await ctx.run(abs, -1)
        charging.cancel()
        await asyncio.wait([charging])
        return "not charged" if charging.cancelled() else "charged"

    _, run = begin(flow)
    assert run.result() == "not charged"
    returned = {event.name: event for event in run.history() if event.type == "returned"}
    assert (returned["charge"].value, returned["charge"].unused) == ("charged", True)
    assert not returned["abs"].unused
