"""Plain asyncio is durable: a race has the same winner on every replay, across any sleep."""

import asyncio
import contextvars

import pytest

from tests.behaviour.support import ONCE, CardDeclined, Notes, after, decline, echo


async def later(ctx, hours, value=None):
    await ctx.sleep(hours * 3600)
    return hours if value is None else value


class Handover:
    """A step that ends only once another has, so that the later call's outcome comes first."""

    def __init__(self):
        self.done = asyncio.Event()

    async def slow(self, value):
        await asyncio.wait_for(self.done.wait(), 30)
        return value

    async def release(self):
        self.done.set()


def test_each_branch_of_a_gather_gets_its_own_results(result_of):
    handover, passes = Handover(), []

    async def first(ctx):
        return await ctx.run(handover.slow, "a1"), await ctx.run(echo, "a2")

    async def second(ctx):
        results = await ctx.run(echo, "b1"), await ctx.run(echo, "b2")
        await ctx.run(handover.release)
        return results

    async def flow(ctx):
        passes.append(await asyncio.gather(first(ctx), second(ctx)))
        await ctx.sleep("1h")

    result_of(flow)
    assert all(results == [("a1", "a2"), ("b1", "b2")] for results in passes)


def test_race_of_steps_has_the_same_winner_on_replay(result_of):
    handover = Handover()

    async def flow(ctx):
        tasks = [
            asyncio.create_task(ctx.run(step, step.__name__)) for step in (handover.slow, echo)
        ]
        (winner,), (loser,) = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await ctx.run(handover.release)
        await loser
        await ctx.sleep("1h")
        return winner.result(), loser.result()

    assert result_of(flow) == ("echo", "slow")


def test_timeout_around_a_sleep_holds_across_wakes_and_on_replay(result_of):
    async def flow(ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(86400):
                await ctx.sleep("1h")
                await ctx.sleep("7d")
        timed_out = ctx.now()
        await ctx.sleep("1h")
        return timed_out

    assert result_of(flow) == after(days=1)


def test_timeout_that_is_not_reached_leaves_no_timer_behind(begin):
    async def flow(ctx):
        async with asyncio.timeout(86400):
            await ctx.sleep("1h")
        await ctx.wait_for_signal("never")

    sim, run = begin(flow)
    sim.advance("1h")
    assert (run.info().wake_at, run.info().waiting_on) == (None, ["signal never"])


def test_timeout_can_be_rescheduled(result_of):
    async def flow(ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(7200) as limit:
                await ctx.sleep("1h")
                limit.reschedule(asyncio.get_running_loop().time() + 3 * 3600)
                await ctx.sleep("7d")
        return ctx.now()

    assert result_of(flow) == after(hours=4)


def test_wait_for_gives_the_result_or_times_out(result_of):
    async def flow(ctx):
        value = await asyncio.wait_for(later(ctx, 1), 7200)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.sleep("7d"), 7200)
        return value, ctx.now()

    assert result_of(flow) == (1, after(hours=3))


def test_wait_with_a_timeout_splits_done_from_pending(result_of):
    async def flow(ctx):
        tasks = [asyncio.create_task(later(ctx, hours)) for hours in (1, 9)]
        done, pending = await asyncio.wait(tasks, timeout=7200)
        return [task.result() for task in done], len(pending), ctx.now()

    assert result_of(flow) == ([1], 1, after(hours=2))


def test_asyncio_sleep_is_durable(begin):
    async def flow(ctx):
        return await asyncio.sleep(86400, "slept"), ctx.now()

    _, run = begin(flow)
    assert (run.info().status, run.info().wake_at) == ("waiting", after(days=1))
    assert run.result() == ("slept", after(days=1))


def test_as_completed_gives_results_in_the_order_in_which_they_came(result_of):
    async def flow(ctx):
        return [await each for each in asyncio.as_completed([later(ctx, h) for h in (3, 1, 2)])]

    assert result_of(flow) == [1, 2, 3]


def test_task_group_cancels_its_other_tasks_when_one_fails(result_of):
    notes = Notes()

    async def sleeper(ctx):
        try:
            await ctx.sleep("7d")
        finally:
            await ctx.run(notes.note, "cleaned up")

    async def flow(ctx):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(sleeper(ctx))
                group.create_task(ctx.options(retry=ONCE).run(decline))
        except* CardDeclined:
            await ctx.sleep("1h")
        return ctx.now()

    assert result_of(flow) == after(hours=1)
    assert notes == ["cleaned up"]


def test_queue_event_and_lock_pass_work_between_tasks(result_of):
    async def flow(ctx):
        queue, finished, lock, got = asyncio.Queue(1), asyncio.Event(), asyncio.Lock(), []

        async def produce():
            for i in range(3):
                await queue.put(await ctx.run(echo, i))
            await queue.join()
            finished.set()

        async def consume(name):
            while True:
                item = await queue.get()
                async with lock:
                    got.append((name, await later(ctx, 1, item)))
                queue.task_done()

        for work in produce(), consume("a"), consume("b"):
            asyncio.create_task(work)
        await finished.wait()
        return got, ctx.now()

    assert result_of(flow) == ([("a", 0), ("b", 1), ("a", 2)], after(hours=3))


def test_fan_out_over_a_set_replays_in_any_order(result_of):
    names = ["a", "b", "c"]

    async def flow(ctx):
        names.reverse()  # As a set's order changes from one process to the next.
        tasks = {name: asyncio.create_task(ctx.run(str.upper, name)) for name in names}
        await asyncio.gather(*tasks.values())
        await ctx.sleep("1h")
        return {name: task.result() for name, task in tasks.items()}

    assert result_of(flow) == {"a": "A", "b": "B", "c": "C"}


def test_cancelled_async_step_has_stopped_before_the_clean_up(result_of):
    notes, began = Notes(), asyncio.Event()

    async def work():
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            notes.append("stopped")

    async def has_begun():
        await began.wait()

    async def flow(ctx):
        task = asyncio.create_task(ctx.run(work))
        await ctx.run(has_begun)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await ctx.run(notes.note, "undone")
        await ctx.sleep("1h")

    result_of(flow)
    assert notes == ["stopped", "undone"]


def test_step_cancelled_in_the_turn_that_issued_it_never_starts(result_of):
    notes = Notes()

    async def flow(ctx):
        task = asyncio.create_task(ctx.run(notes.note, "started"))
        await asyncio.sleep(0)
        task.cancel()
        await ctx.sleep("1h")
        return task.cancelled()

    assert result_of(flow) is True
    assert notes == []


def test_shield_keeps_a_branch_going_past_a_timeout(result_of):
    async def flow(ctx):
        task = asyncio.create_task(later(ctx, 2))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.shield(task), 3600)
        return await task

    assert result_of(flow) == 2


def test_async_generator_may_make_durable_calls(result_of):
    async def pages(ctx):
        for i in range(5):
            yield await ctx.run(echo, i)
            await ctx.sleep("1h")

    async def flow(ctx):
        got = []
        async for page in pages(ctx):
            got.append(page)
            if page == 1:
                break
        await ctx.sleep("1h")
        return got

    assert result_of(flow) == [0, 1]


def test_context_variables_do_not_leak_between_runs(begin):
    tenant = contextvars.ContextVar("tenant", default=None)

    async def flow(ctx):
        before = tenant.get()
        tenant.set(ctx.run_id)
        await ctx.sleep("1h")
        return before, tenant.get()

    sim, run = begin(flow)
    assert sim.start("other", flow).result() == (None, "other")
    assert run.result() == (None, "run")


def test_fan_out_of_closures_and_methods_replays_in_any_order(result_of):
    names = ["a", "b"]

    def upper(name):
        return lambda: name.upper()

    async def flow(ctx):
        names.reverse()
        shapes = upper, lambda name: lambda n=name: n.upper(), lambda name: name.upper
        tasks = {
            name: [asyncio.create_task(ctx.run(shape(name))) for shape in shapes] for name in names
        }
        await asyncio.gather(*tasks["a"], *tasks["b"])
        await ctx.sleep("1h")
        return {name: [task.result() for task in each] for name, each in tasks.items()}

    assert result_of(flow) == {"a": ["A"] * 3, "b": ["B"] * 3}


def test_as_completed_starts_branches_that_look_alike_in_one_order(result_of):
    class Job:
        def __init__(self, number):
            self.number = number

        async def go(self, ctx, slots):
            async with slots:
                return await ctx.run(echo, self.number)

    async def flow(ctx):
        slots = asyncio.Semaphore(1)
        jobs = [Job(number).go(ctx, slots) for number in range(5)]
        done = [await job for job in asyncio.as_completed(jobs)]
        await ctx.sleep("1h")
        return done

    assert result_of(flow) == [0, 1, 2, 3, 4]
