"""Forking a journal that takes several writes."""

import tracemalloc

import pytest

from tests.behaviour.support import Notes
from torpor import Client, RunConflict, RunFinished, RunNotFound, StoreError

SIZE = 500_000


class Died(BaseException):
    pass


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture
def finish(stage, app, notes):
    """Works a run of so many large steps to its end, and gives a handle on it through a Tap."""

    @app.workflow
    async def flow(ctx, steps):
        total = 0
        for _ in range(steps):
            total += len(await ctx.run(lambda: "x" * SIZE))
        return await ctx.run(notes.note, total)

    async def finish(steps):
        await stage.start(app, flow, steps)
        engine = stage.engine(app)
        await engine.wake("run")
        return Client(engine.control).handle("run"), engine.store

    return finish


async def test_journal_is_not_held_in_memory(stage, app, finish):
    run, store = await finish(80)

    async def forget_page(commit, before, after, page, **conditions):
        store.pages.clear()
        return await commit(before, after, "[0]", **conditions)

    store.around["commit"] = forget_page
    tracemalloc.start()
    try:
        await run.fork(81)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 80 * SIZE / 2


@pytest.mark.parametrize("then", ["nothing", "the same call"])
async def test_fork_that_was_cut_off_never_starts(stage, app, notes, finish, then):
    run, store = await finish(8)

    async def die(call):
        raise Died

    store.once("commit", die)
    with pytest.raises(Died):
        await run.fork(9, "fork")
    engine = stage.engine(app)
    fork = Client(engine.control).handle("fork")
    with pytest.raises(RunNotFound, match="still being made"):
        await fork.send_signal("hurry")
    with pytest.raises(RunConflict, match="still being made"):
        await Client(engine.control).start("fork", "flow", 8)
    with pytest.raises(RunConflict, match="still being made"):
        await Client(engine.control).signal_with_start("fork", "hurry", None, "flow", 8)
    await engine.wake("fork")
    assert notes == [8 * SIZE]
    if then == "nothing":
        stage.now += 121
        await engine.sweep()
        with pytest.raises(RunNotFound):
            await fork.info()
        assert notes == [8 * SIZE]
    else:
        await run.fork(9, "fork")
        await engine.wake("fork")
        assert (await fork.result(0), len(notes)) == (8 * SIZE, 2)


async def test_fork_that_the_store_refuses_leaves_nothing(stage, finish):
    run, store = await finish(8)

    async def full(call):
        raise StoreError("the disk is full")

    store.once("commit", full)
    with pytest.raises(StoreError, match="full"):
        await run.fork(9, "fork")
    assert await stage.store.load("fork") is None


async def test_fork_that_was_cancelled_half_made_is_not_said_to_be_on_its_way(stage, app, finish):
    run, store = await finish(8)

    async def die(call):
        raise Died

    store.once("commit", die)
    with pytest.raises(Died):
        await run.fork(9, "fork")
    client = Client(stage.engine(app).control)
    await client.handle("fork").cancel(force=True)
    with pytest.raises(RunFinished):
        await client.handle("fork").send_signal("hurry")
    with pytest.raises(RunConflict, match="Delete it"):
        await client.start("fork", "flow", 8)


async def test_fork_keeps_its_lease_while_it_reads_what_it_leaves_out(stage, app, finish):
    run, store = await finish(12)

    async def read_slowly(read, record, start, stop):
        stage.now += 50
        await stage.engine(app).wake("fork")
        return await read(record, start, start + 1)

    store.around["read_journal"] = read_slowly
    await run.fork(5, "fork")
    engine = stage.engine(app)
    await engine.wake("fork")
    assert await Client(engine.control).handle("fork").result(0) == 12 * SIZE
