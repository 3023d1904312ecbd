"""Removing blobs while others write them. No transaction spans the store and the bucket."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.core.stage import kill, until
from torpor import Client, RunConflict, StoreError
from torpor.control.blobs.upkeep import COLLECT_AFTER
from torpor.model.blobs import blobs_id
from torpor.model.buckets import FileBucket

SIZE = 2 * 1024 * 1024


@pytest.fixture(autouse=True)
def files(monkeypatch, tmp_path):
    monkeypatch.setenv("TORPOR_BLOBS", f"file://{tmp_path}/blobs")
    return lambda: sorted(tmp_path.glob("blobs/*/*"))


@pytest.fixture
def once(monkeypatch):
    """As `Tap.once`, for the bucket."""

    def once(name, stand_in):
        method = getattr(FileBucket, name)

        async def around(*args):
            monkeypatch.setattr(FileBucket, name, method)
            return await stand_in(lambda: method(*args))

        monkeypatch.setattr(FileBucket, name, around)

    return once


async def export():
    return bytes(SIZE)


@pytest.fixture
async def run(stage, app):
    @app.workflow
    async def flow(ctx):
        data = await ctx.run(export)
        if (await ctx.wait_for_signal("go")).payload == "again":
            await ctx.restart()
        return len(data)

    return await stage.start(app, flow)


async def status_at_the_end(stage, app, id="run"):
    """A new process replays the run, which stalls if its blob has gone."""
    engine = stage.engine(app)
    await engine.control.signal(id, "go")
    await engine.wake(id)
    return (await engine.control.info(id)).status


async def look_for_orphans(stage, app, id="run"):
    stage.now += COLLECT_AFTER
    await stage.engine(app).wake(blobs_id(id))


async def test_blob_that_is_not_yet_committed_is_no_orphan(stage, app, run, once):
    async def look_after_the_write(put):
        await put()
        await look_for_orphans(stage, app)

    once("put", look_after_the_write)
    await stage.engine(app).wake("run")
    assert await status_at_the_end(stage, app) == "completed"


async def test_blob_of_a_fork_that_is_not_yet_whole_is_no_orphan(stage, app, run, once):
    async def look_after_the_write(put):
        await put()
        await look_for_orphans(stage, app, "fork")

    await stage.engine(app).wake("run")
    once("put", look_after_the_write)
    await run.fork(2, "fork")
    assert await status_at_the_end(stage, app, "fork") == "completed"


async def test_blob_of_a_fork_that_takes_a_deleted_runs_id_is_no_orphan(stage, app, run, once):
    async def fork_before_the_listing(names):
        await run.fork(2, "fork")
        return await names()

    await stage.engine(app).wake("run")
    await (await run.fork(2, "fork")).delete(force=True)
    once("names", fork_before_the_listing)
    await look_for_orphans(stage, app, "fork")
    assert await status_at_the_end(stage, app, "fork") == "completed"


async def test_restart_keeps_the_blob_that_the_next_wake_has_written(stage, app, run, once):
    async def wake_first(names):
        await stage.engine(app).wake("run")
        return await names()

    await run.send_signal("go", "again")
    once("names", wake_first)
    await stage.engine(app).wake("run")
    assert await status_at_the_end(stage, app) == "completed"


async def test_fresh_start_in_a_transaction_leaves_the_old_blob_for_later(stage, app, run, files):
    await status_at_the_end(stage, app)
    engine = stage.engine(app)
    transaction = SimpleNamespace(is_async=True, store=lambda: stage.store)
    engine.store.transaction_of = lambda connection: transaction
    inside = Client(engine.control).options(connection=object())
    await inside.signal_with_start("run", "go", None, "flow")
    assert len(files()) == 1
    await look_for_orphans(stage, app)
    assert files() == []


async def test_delete_keeps_the_blob_of_a_new_run_with_that_id(stage, app, run, once):
    async def use_the_id_again(names):
        """Another delete has removed the run's record, and died."""
        await stage.store.delete(await stage.store.load("run"))
        await stage.start(app, "flow")
        await stage.engine(app).wake("run")
        return await names()

    await run.send_signal("go")
    await stage.engine(app).wake("run")
    once("names", use_the_id_again)
    await run.delete()
    assert await status_at_the_end(stage, app) == "completed"


@pytest.mark.parametrize("how", ["deleted", "restarted"])
async def test_blob_goes_though_whoever_dropped_its_journal_dies(stage, app, run, once, files, how):
    async def die(delete):
        raise asyncio.CancelledError

    engine = stage.engine(app)
    await engine.wake("run")
    await look_for_orphans(stage, app)
    await run.send_signal("go", "again")
    once("delete", die)
    with pytest.raises(asyncio.CancelledError):
        await (run.delete(force=True) if how == "deleted" else engine.wake("run"))
    await look_for_orphans(stage, app)
    assert files() == []


async def test_blob_that_lands_after_a_forced_delete_goes_though_its_writer_dies(
    stage, app, run, once, files
):
    late_puts = []
    is_dead = asyncio.Event()

    async def never_land(put):
        late_puts.append(put)
        await is_dead.wait()

    once("put", never_land)
    wake = stage.wake(stage.engine(app))
    await until(lambda: late_puts)
    await kill(wake)
    is_dead.set()
    await run.delete(force=True)
    await late_puts[0]()
    await look_for_orphans(stage, app)
    assert files() == []


async def test_slow_copy_for_a_fork_loses_no_part_as_an_orphan(stage, app, monkeypatch):
    @app.workflow
    async def flow(ctx):
        await ctx.run(lambda: [bytes(SIZE // 2)] * 4)
        await ctx.wait_for_signal("go")

    async def put_slowly(*args):
        await put(*args)
        stage.now += COLLECT_AFTER * 0.6
        await stage.engine(app).wake(blobs_id("fork"))

    put = FileBucket.put
    monkeypatch.setattr("torpor.control.blobs.transfer.PART_SIZE", SIZE // 2)
    await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    monkeypatch.setattr(FileBucket, "put", put_slowly)
    await engine.control.fork("run", 2, "fork")
    assert await status_at_the_end(stage, app, "fork") == "completed"


async def test_restart_keeps_the_blob_of_a_new_fork_with_that_id(stage, app, run, once):
    async def use_the_id_again(names):
        """Another process has deleted the record, and died before it removed the blobs."""
        await stage.store.delete(await stage.store.load("fork"))
        await run.fork(2, "fork")
        return await names()

    await stage.engine(app).wake("run")
    fork = await run.fork(2, "fork")
    await fork.send_signal("go", "again")
    once("names", use_the_id_again)
    await stage.engine(app).wake("fork")
    assert await status_at_the_end(stage, app, "fork") == "completed"


async def test_fork_copies_no_blob_while_another_run_has_its_id(stage, app, run, files):
    """That run's delete or restart would remove the copy, and the fork might yet be stored."""
    await stage.engine(app).wake("run")
    await stage.start(app, "flow", id="fork")
    with pytest.raises(RunConflict):
        await run.fork(2, "fork")
    assert len(files()) == 1


@pytest.mark.parametrize("slow", ["get", "put"])
async def test_fork_keeps_its_lease_while_it_copies_blobs(stage, app, monkeypatch, slow):
    @app.workflow
    async def flow(ctx):
        await ctx.run(lambda: "x" * (SIZE * 5 // 8))
        for _ in range(3):
            await ctx.run(export)
        await ctx.wait_for_signal("go")

    async def slowly(*args):
        stage.now += 100
        await stage.engine(app).wake("fork")
        return await method(*args)

    method = getattr(FileBucket, slow)
    run = await stage.start(app, flow)
    await stage.engine(app).wake("run")
    with monkeypatch.context() as patch:
        patch.setattr(FileBucket, slow, slowly)
        await run.fork(5, "fork")
    assert await status_at_the_end(stage, app, "fork") == "completed"


async def test_slow_write_for_a_deleted_run_leaves_no_part(stage, app, monkeypatch, files):
    @app.workflow
    async def flow(ctx):
        await ctx.run(lambda: [bytes(SIZE // 2)] * 4)

    async def put_slowly(*args):
        if await stage.store.load("run"):
            await run.delete(force=True)
        stage.now += COLLECT_AFTER * 0.4
        await stage.engine(app).wake(blobs_id("run"))
        await put(*args)

    async def refuse_the_writer(bucket, names):
        if len(names) >= 4 and not refused:
            refused.append(names)
            raise StoreError("the bucket is down")
        await delete(bucket, names)

    refused = []
    put = FileBucket.put
    delete = FileBucket.delete
    monkeypatch.setattr("torpor.control.blobs.transfer.PART_SIZE", SIZE // 2)
    monkeypatch.setattr(FileBucket, "put", put_slowly)
    monkeypatch.setattr(FileBucket, "delete", refuse_the_writer)
    run = await stage.start(app, flow)
    await stage.engine(app).wake("run")
    await look_for_orphans(stage, app)
    assert (len(refused), files()) == (1, [])
