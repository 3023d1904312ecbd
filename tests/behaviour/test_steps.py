"""`ctx.run`: what a step is given, how often it runs, and what it can learn about itself."""

import asyncio
import functools
import threading

import pytest

import torpor
from tests.behaviour.support import ONCE, Notes, echo, events
from torpor import App, Retry, current_step


def test_recorded_step_never_runs_again(result_of):
    notes = Notes()

    async def countdown(ctx):
        for i in 3, 2, 1:
            await ctx.run(notes.note, i)
            await ctx.sleep("30d")
        return await ctx.run(notes.note, "Done")

    assert result_of(countdown) == "Done"
    assert notes == [3, 2, 1, "Done"]


def test_any_callable_is_a_step(result_of):
    class Adder:
        async def __call__(self, a, b):
            return a + b

    def subtract(a, *, b):
        return a - b

    async def flow(ctx):
        results = [
            await ctx.run(subtract, 5, b=3),
            await ctx.run(lambda: "lambda"),
            await ctx.run(len, "four"),
            await ctx.run("text".upper),
            await ctx.run(functools.partial(subtract, b=1), 10),
            await ctx.run(Adder(), 1, 2),
            await ctx.run(lambda: echo("awaited")),
        ]
        await ctx.sleep("1h")
        return results

    assert result_of(flow) == [2, "lambda", 4, "TEXT", 9, 3, "awaited"]


def test_step_may_have_parameters_named_like_options(result_of):
    async def flow(ctx):
        return await ctx.run(dict, fn=1, self=2, name=3, timeout=4, retry=5)

    assert result_of(flow) == {"fn": 1, "self": 2, "name": 3, "timeout": 4, "retry": 5}


def test_def_steps_run_in_threads_side_by_side(result_of):
    barrier = threading.Barrier(3, timeout=30)

    async def flow(ctx):
        return await asyncio.gather(*(ctx.options(retry=ONCE).run(barrier.wait) for _ in range(3)))

    assert sorted(result_of(flow)) == [0, 1, 2]


def test_step_gets_a_copy_of_a_storable_argument(result_of):
    def spoil(basket):
        basket["items"].append("spoiled")

    async def flow(ctx):
        basket = {"items": ["tea"]}
        await ctx.run(spoil, basket)
        return basket

    assert result_of(flow) == {"items": ["tea"]}


def test_step_sees_its_argument_as_it_was_at_the_call(result_of):
    async def flow(ctx):
        items, calls = [], []
        for i in range(3):
            items.append(i)
            calls.append(ctx.run(echo, items))
        return await asyncio.gather(*calls)

    assert result_of(flow) == [[0], [0, 1], [0, 1, 2]]


def test_each_attempt_gets_a_fresh_copy_of_its_arguments(result_of):
    async def drain(items):
        item = items.pop()
        if current_step().attempt == 1:
            raise OSError
        return item

    async def flow(ctx):
        return await ctx.options(retry=Retry(delay=0)).run(drain, [1, 2])

    assert result_of(flow) == 2


def test_workflow_does_not_share_a_result_with_the_step(result_of):
    kept = [1]

    async def flow(ctx):
        got = await ctx.run(lambda: kept)
        await ctx.run(lambda: kept.append(2))
        return got

    assert result_of(flow) == [1]


def test_unstorable_argument_is_passed_as_it_is_and_replays(result_of):
    class Connection:
        used = False

    def use(connection):
        connection.used = True

    made = []

    async def flow(ctx):
        made.append(Connection())
        await ctx.run(use, made[-1])
        await ctx.sleep("1h")
        return "replayed"

    assert result_of(flow) == "replayed"
    assert made[0].used


def test_step_arguments_are_not_stored(begin):
    async def flow(ctx):
        return await ctx.run(len, "hunter2" * 1_000_000)

    _, run = begin(flow)
    assert run.result() == 7_000_000
    assert "hunter2" not in repr(run.history())


def test_step_is_named_after_its_function_unless_told(begin):
    @torpor.step(name="decorated")
    def named():
        return current_step().name

    async def flow(ctx):
        await ctx.run(echo, 1)
        return await ctx.run(named), await ctx.options(name="overridden").run(named)

    _, run = begin(flow)
    assert run.result() == ("decorated", "overridden")
    assert [event.name for event in events(run, "called")] == ["echo", "decorated", "overridden"]


def test_options_hold_for_one_call_and_keep_the_other_defaults(result_of):
    attempts = []

    @torpor.step(retry=Retry(attempts=2, delay=0))
    async def flaky():
        attempts.append((current_step().name, current_step().attempt))
        raise OSError

    async def flow(ctx):
        for each in ctx.options(name="a").options(retry=ONCE), ctx.options(name="b"), ctx:
            with pytest.raises(OSError):
                await each.run(flaky)

    result_of(flow)
    assert attempts == [("a", 1), ("b", 1), ("b", 2), ("flaky", 1), ("flaky", 2)]


def test_key_is_the_same_on_every_attempt(result_of):
    seen = []

    def flaky():
        seen.append((current_step().attempt, current_step().key))
        if len(seen) < 3:
            raise OSError

    async def flow(ctx):
        await ctx.run(flaky)

    result_of(flow)
    assert seen == [(attempt, seen[0][1]) for attempt in (1, 2, 3)]


def test_key_differs_for_every_call_and_run(begin):
    def key():
        return current_step().key

    async def flow(ctx):
        return [await ctx.run(key), *await asyncio.gather(ctx.run(key), ctx.run(key))]

    sim, run = begin(flow)
    keys = run.result() + sim.start("other", flow).result()
    run.delete()
    keys += sim.start("run", flow).result()
    assert len(set(keys)) == 9


def test_steps_that_were_issued_finish_before_the_run_does(begin):
    notes = Notes()

    async def slow():
        await asyncio.sleep(0.01)
        notes.append("slow")

    async def flow(ctx):
        asyncio.create_task(ctx.run(slow))
        await asyncio.sleep(0)
        ctx.run(notes.note, "never awaited")
        return "returned"

    _, run = begin(flow)
    assert run.result() == "returned"
    assert sorted(notes) == ["never awaited", "slow"]


def test_step_in_a_task_made_just_before_the_return_still_runs(result_of):
    notes = Notes()

    async def flow(ctx):
        asyncio.create_task(ctx.run(notes.note, "audit"))

    result_of(flow)
    assert notes == ["audit"]


def test_other_tasks_are_cancelled_when_the_workflow_returns(begin):
    notes = Notes()

    async def nag(ctx):
        await ctx.sleep("1d")
        await ctx.run(notes.note, "nag")

    async def flow(ctx):
        asyncio.create_task(nag(ctx))
        await ctx.sleep("1h")

    sim, run = begin(flow)
    sim.advance("1h")
    assert run.info().status == "completed"
    sim.advance("2d")
    assert notes == []


def test_no_more_steps_run_at_once_than_the_app_allows(simulate):
    app = App("narrow", max_parallel_steps=2)
    running, widths = set(), []
    two_started = asyncio.Event()

    async def work(i):
        running.add(i)
        widths.append(len(running))
        if len(running) == 2:
            two_started.set()
        await asyncio.wait_for(two_started.wait(), 30)
        await asyncio.sleep(0.002)
        running.remove(i)
        return i

    @app.workflow
    async def flow(ctx):
        return await asyncio.gather(*(ctx.run(work, i) for i in range(5)))

    assert simulate(app).start("run", flow).result() == [0, 1, 2, 3, 4]
    assert max(widths) == 2
