"""No endless bill: crashes in mid-step, wakes that keep dying, time limits, and rollouts."""

import asyncio
import itertools
import time

import pytest

from tests.behaviour.support import ONCE, Notes, echo
from tests.behaviour.test_changing_code import app_of, charges, reserves
from tests.core.stage import kill, status, until
from torpor import Client, Retry, RunFailed, StepInterrupted, StoreError, current_step


async def crash_at(stage, app, gate, attempts):
    """A new process wakes the run when it is due, and dies once so many attempts have begun."""
    await stage.wait_until_due()
    wake = stage.wake(stage.engine(app))
    await gate.reached(attempts)
    await kill(wake)


async def wake_when_due(stage, app):
    await stage.wait_until_due()
    await stage.engine(app).wake("run")


async def cause(run):
    with pytest.raises(RunFailed) as caught:
        await run.result(0)
    return caught.value.__cause__


async def test_step_that_kills_its_process_runs_out_of_attempts_under_one_key(stage, app, gate):
    @app.workflow
    async def flow(ctx):
        await ctx.options(retry=Retry(attempts=3)).run(gate.work)

    run = await stage.start(app, flow)
    for attempt in 1, 2, 3:
        await crash_at(stage, app, gate, attempt)
    await wake_when_due(stage, app)
    assert isinstance(await cause(run), StepInterrupted)
    assert gate.attempts == [("work", 1), ("work", 2), ("work", 3)]
    assert len(set(gate.keys)) == 1


async def test_at_most_once_step_raises_step_interrupted_after_a_crash(stage, app, gate):
    @app.workflow
    async def flow(ctx):
        with pytest.raises(StepInterrupted, match="work"):
            await ctx.options(at_most_once=True).run(gate.work)

    run = await stage.start(app, flow)
    await crash_at(stage, app, gate, 1)
    await wake_when_due(stage, app)
    assert (await status(run), len(gate.attempts)) == ("completed", 1)


async def test_process_that_dies_between_attempts_goes_on_with_the_next(stage, app):
    def flaky():
        return 2 / (current_step().attempt - 1), current_step().attempt

    @app.workflow
    async def flow(ctx):
        return await ctx.run(flaky)

    run = await stage.start(app, flow)
    for _ in range(2):
        await wake_when_due(stage, app)
    assert await run.result(0) == (2, 2)


async def test_progress_saved_by_a_heartbeat_survives_a_crash(stage, app):
    async def load():
        step = current_step()
        if step.progress is None:
            step.heartbeat("row 500")
            await asyncio.Event().wait()
        return step.progress

    @app.workflow
    async def flow(ctx):
        return await ctx.run(load)

    run, engine = await stage.start(app, flow), stage.engine(app)
    wake = stage.wake(engine)
    await until(lambda: "row 500" in "".join(engine.store.pages))
    await kill(wake)
    await wake_when_due(stage, app)
    assert await run.result(0) == "row 500"


async def test_crash_in_a_fan_out_over_a_set_leaves_each_call_its_own_key(stage, app, gate):
    names = ["a", "b", "c"]

    @app.workflow
    async def flow(ctx):
        names.append(names.pop(0))  # As a set's order changes from one process to the next.
        tasks = {name: asyncio.create_task(ctx.run(gate.work, name)) for name in names}
        return {name: await task for name, task in tasks.items()}

    run = await stage.start(app, flow)
    await crash_at(stage, app, gate, 3)
    await stage.wait_until_due()
    wake = stage.wake(stage.engine(app))
    await gate.reached(6)
    for attempt in 3, 4, 5:
        gate.end(gate.attempts[attempt][0].upper(), attempt)
    await wake
    assert await run.result(0) == {"a": "A", "b": "B", "c": "C"}
    keys = {(name, key) for (name, _), key in zip(gate.attempts, gate.keys, strict=True)}
    assert len(keys) == len(set(gate.keys)) == 3


async def test_steps_cut_off_twice_rerun_one_at_a_time_and_only_the_killer_fails(stage, app, gate):
    @app.workflow
    async def flow(ctx):
        calls = [ctx.options(retry=ONCE).run(gate.work, name) for name in ("a", "killer", "z")]
        return [type(r).__name__ for r in await asyncio.gather(*calls, return_exceptions=True)]

    run = await stage.start(app, flow)
    await crash_at(stage, app, gate, 3)
    await crash_at(stage, app, gate, 6)  # After one crash, they all run together again.
    wake = None
    for attempts in 7, 8, 9:
        if wake is None or wake.done():
            await stage.wait_until_due()
            wake = stage.wake(stage.engine(app))
        await gate.reached(attempts)
        (name,) = gate.running
        await kill(wake) if name == "killer" else gate.end(name)
    await wake
    assert await run.result(0) == ["str", "StepInterrupted", "str"]


@pytest.mark.parametrize("ids", [("run", "killer"), ("killer", "run")], ids=["first", "second"])
async def test_bystander_completes_beside_another_runs_step_that_always_kills_the_process(
    stage, app, ids
):
    killed, worked = asyncio.Event(), asyncio.Event()

    async def work(id):
        if id == "killer":
            killed.set()
        await (asyncio.Event() if id == "killer" else worked).wait()

    @app.workflow
    async def flow(ctx):
        await ctx.run(work, ctx.run_id)

    runs = {id: await stage.start(app, flow, id=id) for id in ids}
    for _ in range(8):
        engine, wakes = stage.engine(app), []
        killed.clear()
        worked.clear()
        for id in ids:
            wakes.append(stage.wake(engine, id))
            for _ in range(100):  # The store is in memory, so this is time enough to start a step.
                await asyncio.sleep(0)
        if not killed.is_set():
            worked.set()
            await until(lambda wakes=wakes: killed.is_set() or all(w.done() for w in wakes))
        for wake in wakes:
            await kill(wake)
        stage.now += 60
    assert await status(runs["run"]) == "completed"
    assert isinstance(await cause(runs["killer"]), StepInterrupted)


async def test_run_whose_wakes_keep_dying_in_replay_stalls_and_mends_itself(stage, app):
    @app.workflow
    async def flow(ctx):
        return await ctx.run(echo, "mended")

    async def die(read):
        raise asyncio.CancelledError

    run, deaths = await stage.start(app, flow), 0
    while await status(run) != "stalled":
        engine = stage.engine(app)
        engine.store.once("read_journal", die)
        await asyncio.wait([stage.wake(engine)])
        stage.now, deaths = stage.now + 60, deaths + 1
        assert deaths < 20
    assert "died" in (await run.info()).error
    await wake_when_due(stage, app)
    assert await run.result(0) == "mended"


async def test_unlimited_attempts_that_keep_killing_their_process_stall(stage, app, gate):
    @app.workflow
    async def flow(ctx):
        await ctx.options(retry=Retry(attempts=None)).run(gate.work)

    run = await stage.start(app, flow)
    while await status(run) != "stalled":
        await stage.wait_until_due()
        wake = stage.wake(stage.engine(app))
        await until(lambda wake=wake: gate.running or wake.done())
        await kill(wake)
        await until(lambda: not gate.running)
        assert len(gate.attempts) < 20
    assert await stage.due_in() >= 60


async def test_on_trouble_is_told_although_its_first_wake_dies(stage, app):
    heard, hang = [], asyncio.Event()

    @app.on_trouble
    async def page(info):
        heard.append(info.status)
        if len(heard) == 1:
            await hang.wait()

    @app.workflow
    async def flow(ctx):
        raise ValueError

    await stage.start(app, flow)
    wake = stage.wake(stage.engine(app))
    await until(lambda: heard)
    await kill(wake)
    await wake_when_due(stage, app)
    assert (heard, await stage.due_in()) == (["failed", "failed"], None)


async def test_hook_that_awaits_something_cancelled_counts_as_one_that_raised(stage, app, caplog):
    heard = Notes()

    @app.on_trouble
    async def first(info):
        cancelled = asyncio.Future()
        cancelled.cancel()
        await cancelled

    app.on_trouble(lambda info: heard.append(info.id))

    @app.workflow
    async def flow(ctx):
        raise ValueError

    await stage.start(app, flow)
    await asyncio.wait([stage.wake(stage.engine(app))])
    assert (heard, await stage.due_in()) == (["run"], None)
    assert "on_trouble failed" in caplog.text


async def test_timeout_that_is_over_before_the_attempt_begins_fails_it(stage, app, monkeypatch):
    @app.workflow
    async def flow(ctx):
        await ctx.options(timeout=0.001, retry=ONCE).run(asyncio.sleep, 60)

    run = await stage.start(app, flow)
    loop = asyncio.get_running_loop()
    times = itertools.count(loop.time(), 0.002)
    with monkeypatch.context() as patch:
        patch.setattr(loop, "time", lambda: next(times))
        await asyncio.wait([stage.wake(stage.engine(app))], timeout=1)
    assert isinstance(await cause(run), TimeoutError)


@pytest.mark.parametrize("trouble", ["failed", "stalled"])
async def test_on_trouble_that_keeps_killing_its_process_is_given_up(stage, app, trouble):
    heard = []

    @app.on_trouble
    async def page(info):
        heard.append(info.status)
        await asyncio.Event().wait()

    @app.workflow
    async def flow(ctx):
        if trouble == "stalled":
            await ctx.run(echo, time.time())
        raise ValueError

    await stage.start(app, flow)
    for calls in itertools.count():
        assert calls < 20
        await stage.wait_until_due()
        wake = stage.wake(stage.engine(app))
        await until(lambda wake=wake, calls=calls: len(heard) > calls or wake.done())
        if wake.done():
            break
        await kill(wake)
    assert heard[:10] == [trouble] * 10


@pytest.mark.parametrize(
    ("timeout", "invocations"),
    [(None, [[0, 1], [2, 3]]), (25, [[0, 1, 2], [3]]), (3600, [[0], [1], [2], [3]])],
    ids=["half the limit", "a short timeout", "a timeout past the limit"],
)
async def test_step_starts_only_if_it_fits_or_is_first_and_else_the_run_hands_over(
    stage, app, timeout, invocations
):
    ran = []

    async def slow(i):
        ran[-1].append(i)
        stage.now += 25

    @app.workflow
    async def flow(ctx):
        for i in range(4):
            await ctx.options(timeout=timeout).run(slow, i)

    run = await stage.start(app, flow)
    while stage.bell.rings:
        ring, at = stage.bell.rings.pop()
        assert at == stage.now
        ran.append([])
        engine = stage.engine(app)
        await engine.wake(ring, engine.budget(100))
    assert (ran, await status(run)) == (invocations, "completed")


async def test_step_that_always_outlives_the_time_limit_runs_out_of_attempts(stage, app, gate):
    @app.workflow
    async def flow(ctx):
        await ctx.options(retry=Retry(attempts=2)).run(gate.work)

    run = await stage.start(app, flow)
    for attempt in 1, 2:
        await stage.wait_until_due()
        engine = stage.engine(app)
        wake = stage.wake(engine, budget=engine.budget(60))
        await gate.reached(attempt)
        stage.now += 58
        engine.nudge("run")
        await wake
    error = await cause(run)
    assert isinstance(error, TimeoutError)
    assert "work outlived the function's time limit" in str(error)


async def test_stalled_run_is_tried_again_with_backoff_up_to_daily(stage):
    run = await stage.start(app_of(charges), "order")
    await wake_when_due(stage, app_of(charges))
    broken, pauses = stage.engine(app_of(reserves)), []
    for _ in range(15):
        await stage.wait_until_due()
        await broken.wake("run")
        pauses.append(await stage.due_in())
    assert all(a <= b for a, b in itertools.pairwise(pauses))
    assert (pauses[0], pauses[-2:], await status(run)) == (60, [86400] * 2, "stalled")


async def test_new_build_tries_every_stalled_run_at_once(stage):
    old = stage.engine(app_of(charges))
    await old.deploy()
    runs = [await Client(old.control).start(f"run-{i}", "order") for i in range(120)]

    async def work(engine):
        while due := await stage.store.due("shop", stage.now, 200):
            for each in due:
                await engine.wake(each.id)
        return {await status(run) for run in runs}

    await work(old)
    stage.now += 86400
    assert await work(stage.engine(app_of(reserves))) == {"stalled"}
    fixed = stage.engine(app_of(charges))
    await fixed.deploy()
    assert await work(fixed) == {"completed"}


@pytest.mark.parametrize("change", ["a new version", "new code"])
async def test_old_instance_leaves_a_newer_run_alone_for_five_minutes(stage, change):
    old, troubles = stage.engine(app_of(charges)), Notes()
    old.app.on_trouble(troubles.note)
    await old.deploy()
    new = app_of(charges, reserves) if change == "a new version" else app_of(reserves)
    run = await stage.start(new, "order")
    await wake_when_due(stage, new)
    await stage.wait_until_due()
    met = stage.now
    while not troubles:
        assert await status(run) == "waiting"
        await stage.wait_until_due()
        await old.wake("run")
    assert (stage.now - met, await status(run)) == (300, "stalled")
    await wake_when_due(stage, new)
    assert await run.result(0) == "reserved"


async def test_failed_commit_evicts_the_run_from_the_cache(stage, app):
    notes = Notes()

    @app.workflow
    async def flow(ctx):
        got = [(await ctx.wait_for_signal("go")).payload for _ in range(2)]
        return await ctx.run(notes.note, got)

    async def refuse(commit):
        raise StoreError("refused")

    run, engine = await stage.start(app, flow), stage.engine(app)
    await engine.wake("run")
    await run.send_signal("go", 1)
    engine.store.once("commit", refuse)
    with pytest.raises(StoreError):
        await engine.wake("run")
    await engine.wake("run")
    await run.send_signal("go", 2)
    await stage.engine(app).wake("run")
    assert (await run.result(0), notes) == ([1, 2], [[1, 2]])
