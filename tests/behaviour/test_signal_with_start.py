"""`signal_with_start`."""

import asyncio

import pytest

from tests.behaviour.support import Notes, after, app_of, failure, stall
from torpor import BadInput, Limit, RunConflict, RunFinished, Worker, connect
from torpor_sql import sqlite


async def take_one(ctx, label: str):
    signal = await ctx.wait_for_signal("go", timeout=0)
    await ctx.sleep("1m")
    return label, signal.payload


@pytest.fixture
def sim(app, simulate):
    @app.workflow
    async def patient_parent(ctx):
        return await ctx.options(id="run").call(sleeper, "child")

    app.workflow(take_one)
    app.workflow(sleeper)
    return simulate(app)


async def sleeper(ctx, label):
    if label == "child":
        await ctx.sleep("1h")
        return "slept"
    return label, (await ctx.wait_for_signal("go")).payload


def test_it_starts_a_run_that_finds_the_signal_at_once(sim):
    run = sim.signal_with_start("run", "go", 1, take_one, "first")
    assert (run.result(), sim.now()) == (("first", 1), after(minutes=1))


def test_it_signals_a_run_that_is_going_whatever_the_arguments(app, simulate):
    @app.workflow
    async def flow(ctx, label):
        return label, [(await ctx.wait_for_signal("go")).payload for _ in range(2)]

    sim = simulate(app)
    sim.signal_with_start("run", "go", 1, flow, "first")
    sim.advance("1d")
    assert sim.signal_with_start("run", "go", 2, "flow", label="other").result() == (
        "first",
        [1, 2],
    )


def test_completed_run_starts_afresh_and_keeps_its_tags_and_keys(sim):
    sim.options(tags=["a"], key="k").signal_with_start("run", "go", 1, take_one, "first").result()
    run = sim.options(tags=["b"]).signal_with_start("run", "go", 2, take_one, "second")
    assert run.result() == ("second", 2)
    sim.options(key="k").signal_with_start("run", "go", 3, take_one, "third")
    assert (run.info().status, run.info().tags) == ("completed", ["a"])


@pytest.mark.parametrize("force", [False, True])
def test_cancelled_run_starts_afresh_without_its_old_requests(sim, force):
    run = sim.start("run", sleeper, "child")
    sim.advance(0)
    run.suspend()
    run.cancel()
    run.cancel(force) if force else sim.advance(0)
    assert run.info().status == "cancelled"
    assert sim.signal_with_start("run", "go", 1, sleeper, "new").result() == ("new", 1)


@pytest.mark.parametrize("has_begun", [False, True])
def test_signal_that_follows_a_cancel_is_not_cancelled_with_the_run(sim, has_begun):
    run = sim.start("run", sleeper, "child")
    sim.advance(0)
    if not has_begun:
        run.result()
        sim.signal_with_start("run", "go", 0, sleeper, "child")
    run.cancel()
    sim.signal_with_start("run", "go", 1, sleeper, "new")
    assert run.result() == ("new", 1)


def test_cancel_that_came_too_late_does_not_reach_the_run_that_starts_afresh(app, simulate):
    async def cancel_and_signal():
        await sim.client.handle("run").cancel()
        await sim.client.options(delay="1h").signal_with_start("run", "go", 1, flow, "new")

    @app.workflow
    async def flow(ctx, label):
        if label == "old":
            return await ctx.run(cancel_and_signal)
        return await sleeper(ctx, label)

    sim = simulate(app)
    assert (sim.start("run", flow, "old").result(), sim.now()) == (("new", 1), after(hours=1))


def test_cancel_that_follows_the_signal_stands(sim):
    run = sim.start("run", sleeper, "child")
    sim.advance(0)
    run.cancel()
    sim.signal_with_start("run", "go", 1, sleeper, "new")
    run.cancel()
    sim.advance("1d")
    assert run.info().status == "cancelled"


def test_run_that_catches_its_cancel_before_taking_its_signal_starts_afresh(app, simulate):
    @app.workflow
    async def flow(ctx):
        try:
            await ctx.sleep("1h")
        except asyncio.CancelledError:
            return "interrupted"
        return (await ctx.wait_for_signal("go")).payload

    sim = simulate(app)
    run = sim.signal_with_start("run", "go", "taken", flow)
    sim.advance(0)
    run.cancel()
    assert run.result() == "taken"


def test_fresh_run_gets_the_unread_signals_but_not_a_question_that_was_refused(begin):
    async def flow(ctx, count):
        await ctx.sleep("1h")
        return [(await ctx.wait_for_signal("go")).payload for _ in range(count)]

    sim, run = begin(flow, 0)
    with pytest.raises(TimeoutError):
        run.ask("go", "question", key="k")
    run.send_signal("go", "old")
    assert run.result() == []
    assert sim.signal_with_start("run", "go", "new", flow, 2).result() == ["old", "new"]
    with pytest.raises(RunFinished):
        run.ask("go", key="k")


def test_run_that_completes_with_the_signal_unread_starts_afresh(sim):
    run = sim.signal_with_start("run", "go", 1, take_one, "first")
    sim.advance("30s")
    sim.signal_with_start("run", "go", 2, take_one, "second")
    sim.signal_with_start("run", "go", 3, take_one, "third")
    assert (run.result(), sim.now()) == (("third", 3), after(minutes=3))


def test_oldest_signal_gives_the_arguments_even_from_behind_a_backlog(begin):
    async def flow(ctx, label):
        if label == "first":
            return await ctx.sleep("1h")
        for name in ["busy"] * 17 + ["quiet"]:
            await ctx.wait_for_signal(name)
        return label

    sim, run = begin(flow, "first")
    for _ in range(16):
        run.send_signal("busy")
    sim.signal_with_start("run", "busy", None, flow, "oldest")
    sim.signal_with_start("run", "quiet", None, flow, "newer")
    assert run.result() == "oldest"


def test_parent_gets_the_result_from_before_the_fresh_start(sim):
    parent = sim.start("parent", "patient_parent")
    sim.advance("1m")
    run = sim.signal_with_start("run", "go", 1, sleeper, "new")
    assert (run.result(), parent.result()) == (("new", 1), "slept")


def test_fresh_run_that_takes_no_signal_stalls_and_goes_on_once_mended(simulate):
    notes = Notes()

    async def deaf(ctx):
        await ctx.run(notes.note, "step")

    async def mended(ctx):
        await ctx.run(notes.note, "step")
        return (await ctx.wait_for_signal("go")).payload

    sim = simulate(app_of(deaf))
    run = sim.signal_with_start("run", "go", 1, "order")
    assert "completes without taking it" in stall(run)
    sim.deploy(app_of(mended))
    sim.advance(0)
    assert (run.result(), notes) == (1, ["step"])


def test_failed_run_is_not_overwritten(sim):
    run = sim.start("run", take_one, "no signal")
    assert isinstance(failure(run), AttributeError)
    with pytest.raises(RunFinished, match="has failed"):
        sim.signal_with_start("run", "go", 1, take_one, "again")
    assert run.info().status == "failed"


def test_wrong_call_names_its_cause_and_changes_nothing(sim):
    run = sim.start("run", sleeper, "x")
    with pytest.raises(RunConflict, match="of workflow sleeper"):
        sim.signal_with_start("run", "go", 1, take_one, "x")
    with pytest.raises(BadInput, match="label"):
        sim.signal_with_start("run", "go", 1, sleeper)
    with pytest.raises(BadInput, match="A signal's name"):
        sim.signal_with_start("new", "", 1, sleeper, "x")
    with pytest.raises(BadInput, match="key= is for signal_with_start"):
        sim.options(key="k").start(None, sleeper, "x")
    assert ([each.id for each in sim.list()], run.info().unread) == (["run"], [])


def test_delay_holds_back_a_new_run(sim):
    run = sim.options(delay="1h").signal_with_start("run", "go", 1, sleeper, "x")
    assert (run.result(), sim.now()) == (("x", 1), after(hours=1))


@pytest.mark.parametrize("sent_after", ["1m", "30s"])
def test_delay_holds_back_a_run_that_starts_afresh(sim, sent_after):
    run = sim.signal_with_start("run", "go", 1, take_one, "first")
    sim.advance(sent_after)  # It has completed, or will with the signal unread.
    sim.options(delay="1h").signal_with_start("run", "go", 2, take_one, "second")
    sim.advance("10m")
    run.send_signal("other")
    sim.advance(0)
    assert (run.info().status, run.info().wake_at) == ("pending", after(minutes=61))
    assert (run.result(), sim.now()) == (("second", 2), after(minutes=62))


def test_cancel_ends_a_run_that_waits_to_start_afresh(sim):
    sim.signal_with_start("run", "go", 1, take_one, "first").result()
    run = sim.options(delay="1h").signal_with_start("run", "go", 2, take_one, "second")
    run.cancel()
    assert run.info().status == "cancelled"


def test_run_that_starts_afresh_queues_for_its_limit_again_and_gives_it_back(app, simulate):
    app.workflow(take_one, limit=Limit("one", concurrent=1))
    sim = simulate(app)
    for number in range(2):
        runs = [sim.signal_with_start(id, "go", number, take_one, id) for id in "ab"]
    assert [run.result() for run in runs] == [("a", 1), ("b", 1)]
    assert sim.signal_with_start("a", "go", 2, take_one, "a").result() == ("a", 2)
    assert (sim.now(), sim.limits()) == (after(minutes=5), [])


@pytest.mark.parametrize("force", [False, True])
def test_run_that_waits_to_start_afresh_shows_nothing_of_its_past(begin, force):
    def fail():
        raise ConnectionError

    async def flow(ctx):
        try:
            await ctx.sleep("1h")
        finally:
            await asyncio.gather(ctx.sleep("1m"), ctx.run(fail), return_exceptions=True)

    sim, run = begin(flow)
    sim.advance(0)
    run.cancel()
    sim.advance(0)
    if force:
        run.cancel(force=True)
    sim.options(delay="1d").signal_with_start("run", "go", 1, flow)
    sim.advance("1h")
    info = run.info()
    assert (info.waiting_on, info.cancelling, info.failing) == (["delay"], False, None)


def test_fork_that_inherited_a_cancel_starts_afresh(begin):
    async def flow(ctx):
        try:
            return (await ctx.wait_for_signal("go")).payload
        finally:
            await ctx.sleep("1h")

    sim, run = begin(flow)
    run.cancel()
    sim.advance(0)
    run.fork(2, "fork")
    assert sim.signal_with_start("fork", "go", "new", flow).result() == "new"


@pytest.mark.varies_only_code("older")
@pytest.mark.parametrize("older", [1, 40, 3])
@pytest.mark.parametrize("restarts", [False, True])
def test_fresh_run_that_takes_an_older_signal_starts_afresh_again(begin, older, restarts):
    notes = Notes()

    async def flow(ctx, is_done=False):
        if not is_done:
            await ctx.run(notes.note, (await ctx.wait_for_signal("go")).payload)
            if restarts:
                await ctx.restart(True)

    sim, run = begin(flow)
    for number in range(older + 1):
        run.send_signal("go", number)
    run.result()
    sim.signal_with_start("run", "go", "new", flow).result()
    assert notes == [*range(older + 1), "new"]


@pytest.mark.parametrize("then", ["takes it", "rejects it", "restarts", "leaves it for the next"])
def test_fresh_run_that_takes_only_signals_from_itself_stalls(app, simulate, then):
    starts = Notes()

    @app.workflow
    async def flow(ctx, is_done=False):
        if is_done:
            return
        await ctx.run(starts.note, "start")
        if len(starts) > 5:
            raise RuntimeError("It starts again for ever.")
        if then == "leaves it for the next":
            await ctx.wait_for_signal("own", timeout=1)
        await ctx.send_signal(ctx.run_id, "own", "text")
        if then != "leaves it for the next":
            await ctx.wait_for_signal("own", int if then == "rejects it" else str, timeout=1)
        if then == "restarts":
            await ctx.restart(True)

    run = simulate(app).signal_with_start("run", "go", 1, flow)
    assert "completes without taking it" in stall(run)


async def test_record_does_not_grow_with_each_fresh_start_by_a_remote_client(app, tmp_path):
    app.workflow(sleeper)
    url = f"sqlite:///{tmp_path}/runs.db"
    store = await sqlite.open_store(url)
    sizes = []
    async with Worker(app, store=url), connect(url) as client:
        for number in range(10):
            run = await client.signal_with_start("run", "go", 1, "sleeper", str(number))
            await run.result(timeout=10)
            sizes.append(len((await store.load("run")).state))
    await store.close()
    assert sizes[-1] < sizes[1] + 50


def test_run_that_waits_to_start_afresh_shows_no_request_from_before_its_end(sim):
    run = sim.start("run", sleeper, "child")
    run.suspend()
    run.cancel(force=True)
    sim.options(delay="1d").signal_with_start("run", "go", 1, sleeper, "new")
    assert run.info().unread == ["go"]


def test_fresh_run_is_left_for_a_newer_build_though_the_last_one_stalled_in_a_rollout(simulate):
    async def waits(ctx):
        return (await ctx.wait_for_signal("go")).payload

    old = app_of(waits)
    new = app_of(waits, waits)
    sim = simulate(new)
    run = sim.start("run", "order")
    sim.deploy(old)
    assert "no version 2" in stall(run)
    run.cancel(force=True)
    sim.deploy(new)
    sim.signal_with_start("run", "go", 1, "order")
    sim.deploy(old)
    sim.advance("1m")
    assert run.info().status == "waiting"
    sim.deploy(new)
    assert run.result() == 1
