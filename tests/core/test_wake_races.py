"""Wakes that race messages, rings and each other."""

import asyncio

import pytest

from tests.core.stage import status
from torpor import Client, Fatal, Limit, StoreError, StoreUnavailable
from torpor.model.talk import event_id
from torpor.model.timer import Ring


@pytest.fixture
def short_rounds(monkeypatch):
    """A wake reads two messages, and then commits before it reads more."""
    monkeypatch.setattr("torpor.engine.inbox._MESSAGES_AT_ONCE", 2)
    monkeypatch.setattr("torpor.engine.inbox._READ_IN_A_ROUND", 1)


@pytest.mark.parametrize("is_deferred", [False, True])
async def test_timeout_waits_for_a_signal_far_back_in_the_inbox(
    stage, app, short_rounds, is_deferred
):
    @app.workflow
    async def flow(ctx):
        return bool(await ctx.wait_for_signal("go", timeout=60))

    run = await stage.start(app, flow)
    await stage.engine(app).wake("run")
    for _ in range(20 if is_deferred else 4):
        await run.send_signal("other")
    await run.send_signal("go")
    stage.now += 61
    await stage.engine(app).wake("run")
    assert await run.result(0) is True


async def test_no_step_starts_before_a_cancel_far_back_in_the_inbox(stage, app, short_rounds):
    charges = []

    async def charge():
        charges.append("charged")

    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_signal("go")
        await ctx.run(charge)

    run = await stage.start(app, flow)
    await stage.engine(app).wake("run")
    for _ in range(8):
        await run.send_signal("go")
    await run.cancel()
    await stage.engine(app).wake("run")
    assert (await status(run), charges) == ("cancelled", [])


@pytest.fixture
async def far_ring(stage, app):
    """The ring for a sleep that is longer than the timer's range."""

    @app.workflow
    async def nap(ctx):
        await ctx.sleep("1d")

    stage.bell.longest_delay = 900
    await stage.start(app, nap)
    await stage.engine(app).wake("run")
    ring, _ = stage.bell.rings[-1]
    stage.bell.rings.clear()
    stage.now += 900
    return ring


async def test_ring_that_comes_twice_is_passed_on_once(stage, app, far_ring):
    for _ in range(2):
        await stage.engine(app).wake(far_ring)
    assert len(stage.bell.rings) == 1


async def test_ring_is_passed_on_once_by_two_wakes_at_the_same_time(stage, app, far_ring):
    async def let_the_other_go_first(commit):
        await stage.engine(app).wake(far_ring)
        return await commit()

    engine = stage.engine(app)
    engine.store.once("commit", let_the_other_go_first)
    await engine.wake(far_ring)
    assert len(stage.bell.rings) == 1


async def test_ring_is_passed_on_though_a_reply_is_lost(stage, app, far_ring):
    async def lose_the_reply(commit):
        await commit()
        raise StoreUnavailable("the reply was lost")

    engine = stage.engine(app)
    engine.store.once("commit", lose_the_reply)
    await engine.wake(far_ring)
    assert [ring for ring, _ in stage.bell.rings] == [Ring.current(await stage.store.load("run"))]


async def test_signal_that_lands_as_a_ring_is_passed_on_stays_due(stage, app, far_ring):
    async def signal_first(commit):
        await stage.engine(app).control.signal("run", "go")
        return await commit()

    engine = stage.engine(app)
    engine.store.once("commit", signal_first)
    await engine.wake(far_ring)
    assert await stage.due_in() == 0


async def test_record_that_was_read_ahead_is_not_used_much_later(stage, app):
    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_signal("go")

    run = await stage.start(app, flow)
    await stage.engine(app).wake("run")
    engine = stage.engine(app)
    await engine.deploy(rung=["run"])
    stage.now += 2
    await run.send_signal("go")
    await engine.wake("run")
    assert await status(run) == "completed"


async def test_copy_of_a_format_1_run_is_not_used_for_a_shorter_journal(stage, app, monkeypatch):
    @app.workflow
    async def flow(ctx):
        await ctx.sleep(5)
        await ctx.sleep(5)

    async def send_twice(create):
        await create()
        await worker.wake("run")
        await worker.control.delete("run", force=True)
        return await create()

    monkeypatch.setattr("torpor.control.starting.RULES", 1)
    worker = stage.engine(app)
    starter = stage.engine(app)
    await starter.deploy()
    starter.store.once("create", send_twice)
    run = await Client(starter.control).start("run", flow)
    stage.now += 5
    await worker.wake("run")
    assert [event.type for event in await run.history()] == ["started", "called"]


async def test_call_joins_a_run_that_is_retried_as_it_refuses_the_watch(stage, app):
    verdicts = ["paid", None]

    @app.workflow
    async def shared(ctx):
        await ctx.wait_for_signal("go")
        if verdicts[-1] is None:
            raise ValueError("not yet")
        return verdicts[-1]

    @app.workflow
    async def caller(ctx):
        return await ctx.options(id="shared").call(shared)

    async def retry_after_the_refusal(append):
        refusal = await append()
        verdicts.pop()
        await joined.retry()
        return refusal

    joined = await stage.start(app, shared, id="shared")
    await joined.send_signal("go")
    engine = stage.engine(app)
    await engine.wake("shared")
    run = await stage.start(app, caller)
    engine.store.once("append", retry_after_the_refusal)
    for id in "run", "shared", "run":
        await engine.wake(id)
    assert await status(run) == "completed"


async def test_waiter_that_joins_as_its_event_is_cleared_away_is_told(stage, app):
    @app.workflow
    async def waiter(ctx, timeout):
        await ctx.wait_for_event("paid", timeout=timeout)

    async def join_before_the_close(commit, before, after, *args, **conditions):
        if after.status == "cancelled":
            del reviewer.store.around["commit"]
            await stage.engine(app).wake("late")
        return await commit(before, after, *args, **conditions)

    await stage.start(app, waiter, 5)
    reviewer = stage.engine(app)
    await reviewer.wake("run")
    await stage.wait_until_due()
    await reviewer.wake("run")
    stage.now += 3600
    [event] = await stage.store.due("shop", stage.now, 10)
    late = await stage.start(app, waiter, None, id="late")
    reviewer.store.around["commit"] = join_before_the_close
    await reviewer.wake(event.id)
    assert not reviewer.store.around
    await Client(reviewer.control).publish("paid")
    await reviewer.wake(event.id)
    await reviewer.wake("late")
    assert await status(late) == "completed"


async def test_answer_that_comes_as_its_run_ends_is_read(stage, app):
    @app.workflow
    async def flow(ctx):
        ctx.reply(await ctx.wait_for_signal("price"), 5)

    async def answer_just_after_the_read(load, id):
        found = await load(id)
        if found.kind == "question":
            await stage.engine(app).wake("run")
        return found

    await stage.start(app, flow)
    asker = stage.engine(app)
    pending = await asker.control.ask("run", "price", wait=0)
    asker.store.around["load"] = answer_just_after_the_read
    assert (await asker.control.answer("run", pending.question, wait=5)).value == 5


async def test_run_that_starts_afresh_is_not_suspended_by_an_old_request(stage, app):
    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_signal("job")

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    await run.suspend()
    await run.cancel(force=True)
    await Client(engine.control).signal_with_start("run", "job", None, flow)
    await engine.wake("run")
    assert await status(run) == "completed"


async def test_cancel_that_ends_a_run_in_a_limits_queue_spares_its_fresh_start(stage, app):
    @app.workflow(limit=Limit("one", concurrent=1))
    async def flow(ctx):
        await ctx.wait_for_signal("job")

    engine = stage.engine(app)
    client = Client(engine.control)
    holder = await stage.start(app, flow, id="holder")
    await engine.wake("holder")
    run = await client.start("run", flow)
    await run.send_signal("other")  # With nothing in its journal, a cancel would need no wake.
    await engine.wake("run")
    await run.cancel()
    await client.signal_with_start("run", "job", None, flow)
    await engine.wake("run")
    assert (await run.info()).unread == ["other", "job"]
    await holder.cancel(force=True)
    await engine.wake("run")
    assert await status(run) == "completed"


async def test_resolve_that_is_taken_before_its_lost_reply_is_missed_succeeds(stage, app):
    @app.workflow
    async def flow(ctx):
        promise = await ctx.promise()
        ctx.report(promise.id)
        return await promise.result()

    async def lose_the_reply(append):
        await append()
        await stage.engine(app).wake("run")
        raise StoreUnavailable("the reply was lost")

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    engine.store.once("append", lose_the_reply)
    await Client(engine.control).resolve((await run.info()).progress, "paid")
    assert await run.result(0) == "paid"


async def test_event_for_a_wait_that_a_retry_took_back_reaches_no_other_call(stage, app):
    verdicts = ["declined", "approved"]

    async def check():
        verdict = verdicts.pop(0)
        if verdict == "declined":
            raise Fatal(verdict)

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.run(check)
        except Fatal:
            await ctx.wait_for_event("appeal", timeout=5)
            raise
        return await ctx.wait_for_event("paid", timeout=60)

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    await stage.wait_until_due()
    await engine.wake("run")
    await run.retry()
    await engine.wake("run")
    await Client(engine.control).publish("appeal")
    for _ in range(2):
        await stage.engine(app).sweep()
    assert await status(run) == "waiting"


async def test_lease_is_renewed_while_the_store_refuses_a_result(stage, app):
    @app.workflow
    async def flow(ctx):
        await ctx.run(str.upper, "result")

    async def refuse_twice(commit, before, after, page, **conditions):
        if "RESULT" in (page or "") and len(time_left) < 2:
            time_left.append(await stage.due_in())
            stage.now += 0.0625
            raise StoreError("The disk is full.")
        return await commit(before, after, page, **conditions)

    time_left = []
    await stage.start(app, flow)
    engine = stage.engine(app, lease=0.125)
    engine.store.around["commit"] = refuse_twice
    await engine.wake("run")
    assert time_left == [0.125, 0.125]


async def test_review_keeps_the_waiter_of_a_run_that_it_had_read_before(stage, app, monkeypatch):
    @app.workflow
    async def flow(ctx):
        for _ in range(2):
            await ctx.wait_for_event("open", timeout=1)
        await ctx.wait_for_signal("again")
        await ctx.wait_for_event("open")

    async def wait_again_and_lose_the_reply(commit):
        await run.send_signal("again")
        await worker.wake("run")
        await commit()
        raise StoreUnavailable("The reply was lost.")

    monkeypatch.setattr("torpor.engine.events.BATCH", 1)
    run = await stage.start(app, flow)
    worker = stage.engine(app)
    for _ in range(3):
        await worker.wake("run")
        stage.now += 1
    event = event_id("shop", "open")
    await stage.wait_until_due(event)
    reviewer = stage.engine(app)
    await reviewer.deploy()
    reviewer.store.once("commit", wait_again_and_lose_the_reply)
    await reviewer.wake(event)
    await Client(worker.control).publish("open")
    for _ in range(2):
        await worker.sweep()
    assert await status(run) == "completed"


async def test_parked_copy_forgets_a_child_that_another_worker_has_stopped(stage, app):
    async def use_up_the_time():
        stage.now += 99

    @app.workflow
    async def child(ctx):
        await ctx.sleep("9d")

    @app.workflow
    async def flow(ctx):
        calling = asyncio.create_task(ctx.call(child))
        await ctx.sleep(60)
        await ctx.run(use_up_the_time)
        calling.cancel()
        await ctx.sleep(60)
        return await ctx.run(str, "done")

    run = await stage.start(app, flow)
    first = stage.engine(app)
    await first.wake("run")
    await stage.wait_until_due()
    await first.wake("run", first.budget(100))
    await stage.engine(app).wake("run")
    await stage.wait_until_due()
    await first.wake("run")
    assert await run.result(0) == "done"
