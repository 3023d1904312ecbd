"""One writer: leases, fencing, lost replies, and messages that race a commit."""

import json

import pytest

from tests.behaviour.support import Notes, echo
from tests.core.stage import status, until
from torpor import Client, NewerFormat, StoreError, StoreUnavailable
from torpor.engine.lease_keeper import LeaseKeeper


async def test_attempt_is_recorded_before_it_starts_and_the_run_is_due_when_its_lease_ends(
    stage, app, gate, run
):
    stage.wake(stage.engine(app, lease=45))
    await gate.reached(1)
    assert [event.type for event in await run.history()] == ["started", "called", "attempted"]
    assert (await status(run), await stage.due_in()) == ("running", 45)


async def test_step_does_not_start_if_its_record_cannot_be_written(stage, app, gate, run):
    async def full(commit):
        raise StoreError("the disk is full")

    engine = stage.engine(app)
    engine.store.once("commit", full)
    with pytest.raises(StoreError, match="full"):
        await engine.wake("run")
    assert (gate.attempts, await status(run), await stage.due_in()) == ([], "pending", 0)


async def test_leased_run_is_left_alone_even_when_a_signal_makes_it_due(stage, app, gate, run):
    stage.wake(stage.engine(app))
    await gate.reached(1)
    await run.send_signal("hello")
    other = stage.engine(app)
    await other.wake("run")
    assert "commit" not in other.store.calls


async def test_lease_is_renewed_during_a_long_step(stage, app, gate, run):
    engine = stage.engine(app)
    wake = stage.wake(engine)
    await gate.reached(1)
    for commits in range(2, 6):
        stage.now += 20
        engine.nudge("run")
        await until(lambda n=commits: engine.store.calls.count("commit") == n)
        await stage.engine(app).sweep()
    gate.end("slow")
    await wake
    assert (await run.result(0), gate.attempts) == ("slow", [("work", 1)])


@pytest.mark.parametrize("first_to_end", ["stale", "current"])
async def test_holder_that_froze_past_its_lease_records_nothing(
    stage, app, gate, run, first_to_end
):
    frozen_at = stage.now
    wakes = {"stale": stage.wake(stage.engine(app, clock=lambda: frozen_at))}
    await gate.reached(1)
    stage.now += 31
    wakes["current"] = stage.wake(stage.engine(app))
    await gate.reached(2)
    for name in sorted(wakes, key=lambda name: name != first_to_end):
        if not wakes[name].done():
            gate.end(name, attempt=list(wakes).index(name))
        await wakes[name]
    assert await run.result(0) == "current"
    assert gate.keys[0] == gate.keys[1]


async def test_stale_holder_cannot_write_to_a_new_run_with_the_same_id(stage, app, gate, run):
    stale = stage.wake(stage.engine(app))
    await gate.reached(1)
    await run.cancel(force=True)
    await stage.engine(app).wake("run")
    await run.delete()
    await stage.start(app, "flow")
    current = stage.wake(stage.engine(app))
    await gate.reached(2)
    gate.end("stale", attempt=0)
    await stale
    gate.end("current")
    await current
    assert await run.result(0) == "current"


async def test_loser_of_the_claim_starts_no_step(stage, app, gate, run):
    async def too_late(commit):
        stage.wake(stage.engine(app))
        await gate.reached(1)
        return await commit()

    loser = stage.engine(app)
    loser.store.once("commit", too_late)
    await loser.wake("run")
    assert gate.attempts == [("work", 1)]


async def reply_lost(call):
    await call()
    raise StoreUnavailable("the reply was lost")


async def sent_twice(call):
    await call()
    return await call()


async def request_lost(call):
    raise StoreUnavailable("the request was lost")


@pytest.mark.parametrize("fault", [reply_lost, sent_twice, request_lost])
async def test_passing_fault_at_every_write_makes_nothing_happen_twice(stage, app, fault):
    notes = Notes()

    @app.workflow
    async def child(ctx):
        await ctx.send_signal("run", "item", await ctx.run(notes.note, "child"))

    @app.workflow
    async def flow(ctx):
        await ctx.run(notes.note, "parent")
        await ctx.call(child)
        items = []
        while signal := await ctx.wait_for_signal("item", timeout=0):
            items.append(signal.payload)
        return items

    tried = []

    async def first_try_fails(method, *args, **kwargs):
        if args in tried:
            return await method(*args, **kwargs)
        tried.append(args)
        return await fault(lambda: method(*args, **kwargs))

    engine = stage.engine(app)
    engine.store.around = dict.fromkeys(["create", "commit", "append", "delete"], first_try_fails)
    await engine.deploy()
    client = Client(engine.control)
    run = await client.start("run", flow)
    await run.send_signal("item", "client")
    for _ in range(3):
        stage.now += 60
        await engine.sweep()
    assert (await run.result(0), notes) == (["client", "child"], ["parent", "child"])
    await run.delete()
    assert len(await client.list()) == 1


async def test_resolve_whose_reply_was_lost_is_not_taken_for_a_second_settlement(stage, app):
    @app.workflow
    async def flow(ctx):
        promise = await ctx.promise()
        ctx.report(promise.id)
        return await promise.result()

    run, engine = await stage.start(app, flow), stage.engine(app)
    await engine.wake("run")
    engine.store.once("append", reply_lost)
    await Client(engine.control).resolve((await run.info()).progress, "paid")
    await engine.wake("run")
    assert await run.result(0) == "paid"


async def test_wake_rides_out_reads_that_fail_for_a_moment(stage, app):
    @app.workflow
    async def flow(ctx):
        return await ctx.run(echo, (await ctx.wait_for_signal("go")).payload)

    run = await stage.start(app, flow)
    await run.send_signal("go", "through")
    engine = stage.engine(app)
    for method in "load", "due", "read_journal", "read_inbox":
        engine.store.once(method, request_lost)
    await engine.sweep()
    assert (await run.result(0), engine.store.around) == ("through", {})


@pytest.mark.parametrize("restart", [False, True], ids=["parks", "restarts"])
async def test_signal_that_lands_just_before_a_commit_is_not_lost(stage, app, restart):
    @app.workflow
    async def flow(ctx, restart):
        if restart:
            await ctx.restart(False)
        return (await ctx.wait_for_signal("go")).payload

    async def overtaken(commit):
        await run.send_signal("go", "just in time")
        return await commit()

    run, engine = await stage.start(app, flow, restart), stage.engine(app)
    engine.store.once("commit", overtaken)
    while await stage.due_in() == 0:
        await engine.wake("run")
    assert await run.result(0) == "just in time"


async def test_signal_accepted_in_time_wins_although_the_wake_had_read_the_inbox(stage, app):
    @app.workflow
    async def flow(ctx):
        return bool(await ctx.wait_for_signal("go", timeout=60))

    async def slow(read):
        await run.send_signal("go")
        stage.now += 2
        return await read()

    run, engine = await stage.start(app, flow), stage.engine(app)
    await stage.engine(app).wake("run")
    stage.now += 59
    await run.send_signal("wakes it early")
    engine.store.once("read_journal", slow)
    await engine.wake("run")
    assert await run.result(0) is True


async def test_deleting_a_child_does_not_lose_the_result_that_it_owes_its_caller(stage, app):
    @app.workflow
    async def child(ctx):
        return "from the child"

    @app.workflow
    async def flow(ctx):
        return await ctx.options(id="child").call(child)

    async def refuse(append):
        raise StoreError("no room")

    run, engine = await stage.start(app, flow), stage.engine(app)
    await engine.wake("run")
    engine.store.once("append", refuse)
    with pytest.raises(StoreError):
        await engine.wake("child")
    other = stage.engine(app)
    await (await Client(other.control).get("child")).delete()
    await other.wake("run")
    assert await run.result(0) == "from the child"


async def test_newer_format_is_refused_by_name_and_left_untouched(stage, app, gate, run):
    record = await stage.store.load("run")
    state = json.dumps(json.loads(record.state) | {"format": 99, "unheard of": 1})
    newer = record._replace(state=state, revision=record.revision + 1)
    assert await stage.store.commit(record, newer, None, check_inbox=False)
    engine = stage.engine(app)
    for request in run.info(), run.cancel(True), run.send_signal("go"):
        with pytest.raises(NewerFormat, match="format 99"):
            await request
    await engine.wake("run")
    await engine.sweep()
    assert (await stage.store.load("run"), gate.attempts) == (newer, [])


async def test_forced_cancel_is_not_lost_to_the_lease_keeper(stage, app, gate):
    @app.workflow
    async def flow(ctx):
        await ctx.run(gate.work)

    run = await stage.start(app, flow)
    worker = stage.engine(app)
    stage.wake(worker)
    await gate.reached(1)
    stage.now += 11
    operator = stage.engine(app)

    async def renew_first(commit):
        await LeaseKeeper(worker._host, "", ["run"])._renew(worker.control.table, "run")
        return await commit()

    operator.store.once("commit", renew_first)
    await operator.control.cancel("run", force=True)
    assert await status(run) == "cancelled"
