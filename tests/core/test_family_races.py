"""Starts of children, and forks, that race a delete or lose a reply."""

import asyncio

import pytest

from tests.core.stage import die_in_mid_write
from torpor import StoreUnavailable, WrongStatus
from torpor.control.table import StoredRun


@pytest.fixture
def parent(app):
    @app.workflow
    async def child(ctx):
        await ctx.wait_for_signal("go")

    @app.workflow
    async def parent(ctx):
        await ctx.options(id="child").spawn(child)

    return parent


async def lose_the_run(stage, app, meanwhile):
    """Wake the parent, and do this before the reply to its start of the child comes."""
    worker = stage.engine(app)

    async def reply_late(create):
        created = await create()
        await meanwhile()
        return created

    worker.store.once("create", reply_late)
    await worker.wake("run")


async def test_wake_that_lost_its_lease_leaves_the_child_that_its_successor_recorded(
    stage, app, parent
):
    async def finish_and_delete():
        stage.now += 31
        await stage.engine(app).wake("run")
        await run.delete()

    run = await stage.start(app, parent)
    await lose_the_run(stage, app, finish_and_delete)
    assert await stage.store.load("child") is not None


async def test_wake_whose_run_is_only_cancelled_leaves_the_child(stage, app, parent):
    run = await stage.start(app, parent)
    await lose_the_run(stage, app, lambda: run.cancel(force=True))
    assert await stage.store.load("child") is not None


async def test_wake_whose_run_is_deleted_leaves_a_run_that_it_only_joined(stage, app, parent):
    await stage.start(app, "child", id="child")
    run = await stage.start(app, parent)
    await lose_the_run(stage, app, lambda: run.delete(force=True))
    assert await stage.store.load("child") is not None


async def test_spawned_run_that_is_joined_during_a_step_is_not_cancelled_with_its_parent(
    stage, app
):
    async def let_the_parent_join():
        await run.send_signal("join")
        await stage.engine(app).wake("run")

    @app.workflow
    async def child(ctx):
        await ctx.run(let_the_parent_join)
        await ctx.wait_for_signal("go")

    @app.workflow
    async def flow(ctx):
        await ctx.options(id="child").spawn(child)
        await ctx.wait_for_signal("join")
        await ctx.options(id="child").call(child)

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    await engine.wake("child")
    await run.cancel()
    await engine.wake("run")
    await engine.wake("child")
    joined = await stage.store.load("child")
    assert (joined.status, StoredRun.of(joined).state.waits) == ("waiting", ["signal go"])


async def test_fork_that_a_worker_begins_before_its_last_reply_comes_is_made(
    stage, app, monkeypatch
):
    @app.workflow
    async def flow(ctx):
        await ctx.run(asyncio.sleep, 0)
        await ctx.sleep("1h")

    async def lose_the_last_reply(commit, before, after, *args, **conditions):
        is_applied = await commit(before, after, *args, **conditions)
        if after.due_at > stage.now:
            return is_applied
        del engine.store.around["commit"]
        await stage.engine(app).wake("fork")
        raise StoreUnavailable("the reply was lost")

    monkeypatch.setattr("torpor.control.forks._PAGE_ENTRIES", 2)
    await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    engine.store.around["commit"] = lose_the_last_reply
    await engine.control.fork("run", 2, "fork")
    assert (await stage.store.load("fork")).status == "waiting"


async def test_delete_leaves_a_new_run_that_has_taken_a_descendants_id(stage, app, parent):
    async def use_the_id_again(list_runs, query, *args):
        if query.label == "parent:child" and not replaced:
            await other.control.delete("child")
            replaced.append(await stage.start(app, "child", id="child"))
        return await list_runs(query, *args)

    await stage.start(app, parent)
    other = stage.engine(app)
    await other.wake("run")
    eraser = stage.engine(app)
    replaced = []
    eraser.store.around["list"] = use_the_id_again
    await eraser.control.delete("run", force=True, descendants=True)
    assert (await other.control.info("child")).status == "pending"


async def test_delete_does_not_claim_to_have_removed_a_run_that_was_retried(stage, app):
    @app.workflow
    async def flow(ctx):
        raise ValueError

    async def retry_first(delete):
        await run.retry()
        return await delete()

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    engine.store.once("delete", retry_first)
    with pytest.raises(WrongStatus):
        await engine.control.delete("run")


async def test_late_grandchild_never_runs_though_the_delete_died_below_the_top(stage, app, parent):
    @app.workflow
    async def top(ctx):
        await ctx.options(id="parent").spawn(parent)

    async def die_after(delete):
        await delete()
        raise asyncio.CancelledError

    await stage.start(app, top)
    worker = stage.engine(app)
    await worker.wake("run")
    late_create = await die_in_mid_write(stage, worker, "parent", "create")
    worker.store.once("delete", die_after)
    with pytest.raises(asyncio.CancelledError):
        await worker.control.delete("run", force=True, descendants=True)
    await late_create()
    await worker.wake("child")
    assert await stage.store.load("child") is None
