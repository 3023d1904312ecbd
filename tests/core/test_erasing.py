"""Deleting a run with its descendants, through crashes, races and a listing that lags."""

import asyncio
import contextlib
import itertools

import pytest

from tests.core.stage import Stage, die_in_mid_write, kill, until
from torpor import Client, WrongStatus
from torpor.model import lineage
from torpor.model.store import Listing, Query
from torpor.testing import Simulator
from torpor.testing.faults import Crash


@pytest.fixture
def tree(app):
    @app.workflow
    async def tree(ctx, below: dict):
        for id, further in below.items():
            await ctx.options(id=id).spawn(tree, further)
        await ctx.wait_for_signal("go")

    return tree


async def plant(stage, app, ids="abcd"):
    """A line of runs, each spawned by the one before. Gives an engine, and a client on it."""
    below = {}
    for id in reversed(ids[1:]):
        below = {id: below}
    await stage.start(app, "tree", below, id=ids[0])
    engine = stage.engine(app)
    for id in ids:
        await engine.wake(id)
    return engine, Client(engine.control)


async def left(stage):
    return sorted(record.id for record in (await stage.store.list(Query(), None, 100)).records)


async def test_delete_that_dies_at_any_write_is_finished_by_the_next(app, tree):
    for fatal in itertools.count():
        async with contextlib.aclosing(Stage()) as stage:
            engine, client = await plant(stage, app, "abcde")
            await client.handle("c").delete(force=True)
            writes = itertools.count()

            async def die(method, *args, fatal=fatal, writes=writes, **kwargs):
                if next(writes) >= fatal:
                    raise Crash
                return await method(*args, **kwargs)

            engine.store.around = {"commit": die, "delete": die}
            with contextlib.suppress(Crash):
                await client.handle("b").delete(force=True, descendants=True)
                break
            await Client(stage.engine(app).control).handle("b").delete(True, True)
            assert await left(stage) == ["a"]
    assert fatal == 6


async def test_children_that_a_lagging_listing_lacks_are_deleted(stage, app, tree):
    engine, client = await plant(stage, app)

    async def nothing_yet(method, *args):
        return Listing([], None)

    engine.store.around["list"] = nothing_yet
    await client.handle("a").delete(force=True, descendants=True)
    assert await left(stage) == []


@pytest.mark.parametrize("lands", ["during the delete", "after it"])
async def test_child_that_is_being_started_is_deleted_too(stage, app, tree, lands):
    await stage.start(app, "tree", {"b": {}}, id="a")
    worker = stage.engine(app)
    await worker.deploy()
    may_create = asyncio.Event()

    async def held_back(create):
        await may_create.wait()
        return await create()

    worker.store.once("create", held_back)
    wake = stage.wake(worker, "a")
    await until(lambda: "create" not in worker.store.around)
    eraser = stage.engine(app)

    async def after_the_child(delete):
        may_create.set()
        await wake
        assert await left(stage) == ["a", "b"]
        return await delete()

    if lands == "during the delete":
        eraser.store.once("delete", after_the_child)
    await Client(eraser.control).handle("a").delete(force=True, descendants=True)
    may_create.set()
    await wake
    assert await left(stage) == []


@pytest.mark.parametrize("descendants", [True, False])
@pytest.mark.parametrize("is_taken_over", [False, True])
async def test_child_that_a_dying_worker_stores_late_never_runs(
    stage, app, tree, is_taken_over, descendants
):
    await stage.start(app, "tree", {"b": {}}, id="a")
    worker = stage.engine(app)
    await worker.deploy()
    late_create = await die_in_mid_write(stage, worker, "a", "create")
    other = stage.engine(app)
    if is_taken_over:
        await stage.wait_until_due("a")
        await other.wake("a")
        assert await left(stage) == ["a", "b"]
    await Client(other.control).handle("a").delete(force=True, descendants=descendants)
    await late_create()
    await other.wake("b")
    assert await left(stage) == ([] if descendants else ["b"])
    stage.now += 31 * 86_400
    await other.sweep()
    assert (await stage.store.list(Query("erased"), None, 1)).records == []


@pytest.mark.parametrize(
    ("gone", "erased", "others"), [("c", "a", []), ("c", "b", ["a"]), ("ca", "a", [])]
)
async def test_late_child_of_a_parent_that_had_gone_never_runs(
    stage, app, tree, gone, erased, others
):
    await stage.start(app, "tree", {"b": {"c": {"d": {}}}}, id="a")
    worker = stage.engine(app)
    await worker.wake("a")
    await worker.wake("b")
    late_create = await die_in_mid_write(stage, worker, "c", "create")
    client = Client(worker.control)
    for id in gone:
        await client.handle(id).delete(force=True)
    await client.handle(erased).delete(force=True, descendants=True)
    await late_create()
    await worker.wake("d")
    assert await left(stage) == others


async def test_child_of_a_deleted_parent_runs_though_another_branch_is_erased(stage, app, tree):
    await stage.start(app, "tree", {"b": {"c": {}}, "x": {"y": {}}}, id="a")
    worker = stage.engine(app)
    for id in "abx":
        await worker.wake(id)
    client = Client(worker.control)
    await client.handle("b").delete(force=True)
    await client.handle("x").delete(force=True, descendants=True)
    await worker.wake("c")
    assert (await client.handle("c").info()).status == "waiting"


async def test_late_child_is_deleted_though_its_first_wake_dies_halfway(stage, app, tree):
    await stage.start(app, "tree", {"b": {}}, id="a")
    worker = stage.engine(app)
    await worker.deploy()
    late_create = await die_in_mid_write(stage, worker, "a", "create")
    await Client(worker.control).handle("a").delete(force=True, descendants=True)
    await late_create()
    await die_in_mid_write(stage, worker, "b", "delete")
    assert await left(stage) == ["b"]
    await stage.engine(app).sweep()
    assert await left(stage) == []


@pytest.mark.parametrize("others", [0, 3, 120])
def test_event_forgets_a_deleted_waiter_and_no_other(app, others):
    @app.workflow
    async def waiter(ctx):
        return (await ctx.wait_for_event("sale")).payload

    with Simulator(app) as sim:
        runs = [sim.start(f"stays-{number}", waiter) for number in range(others)]
        sim.advance(0)
        erased = sim.start("erased", waiter)
        sim.advance(0)
        erased.delete(force=True)
        if others > 100:
            sim.advance(0)
        store = sim._world.store
        [event] = sim._portal.wait(store.list(Query("event"), None, 2)).records
        queued = sim._portal.wait(store.read_inbox(event, event.inbox_read, event.inbox))
        assert (len(queued), "erased" in str(queued)) == (others, False)
        sim.publish("sale", 5)
        assert [run.result() for run in runs] == [5] * others


async def test_run_with_no_tags_and_no_parent_has_no_labels(stage, app, tree):
    await plant(stage, app)
    labels = [(await stage.store.load(id)).labels for id in "abcd"]
    assert labels == [(), ("parent:a",), ("parent:b", "family:a"), ("parent:c", "family:a")]


def test_long_line_is_traced_or_else_refused(app):
    @app.workflow
    async def line(ctx, number: int):
        if number < 30:
            await ctx.options(id=str(number + 1)).spawn(line, number + 1)

    with Simulator(app) as sim:
        sim.start("0", line, 0).result()
        for number in range(4, 4 + lineage.NEAREST):
            sim.handle(str(number)).delete()
        with pytest.raises(WrongStatus, match='"20" may descend from "3".*from "0"'):
            sim.handle("3").delete(descendants=True)
        sim.handle("25").delete(descendants=True)
        assert sorted(int(run.id) for run in sim.list()) == [0, 1, 2, 3, 20, 21, 22, 23, 24]
        sim.handle("0").delete(descendants=True)
        assert sim.list() == []


@pytest.mark.parametrize("then", ["is refused", "dies"])
async def test_delete_that_does_not_happen_dooms_no_later_child(stage, app, then):
    @app.workflow
    async def child(ctx):
        pass

    @app.workflow
    async def flow(ctx):
        job = await ctx.wait_for_signal("job")
        await ctx.options(id=job.payload).spawn(child)

    engine = stage.engine(app)
    await engine.deploy()
    client = Client(engine.control)
    await client.signal_with_start("run", "job", "first", flow)
    await engine.wake("run")
    await engine.wake("first")
    eraser = stage.engine(app)

    async def start_afresh_first(delete, record):
        if record.id == "run":
            await client.signal_with_start("run", "job", "second", flow)
            if then == "dies":
                raise Crash
        return await delete(record)

    eraser.store.around["delete"] = start_afresh_first
    with pytest.raises(Crash if then == "dies" else WrongStatus):
        await eraser.control.delete("run", descendants=True)
    await engine.wake("run")
    if then == "is refused":
        await client.handle("run").delete()
    await engine.wake("second")
    assert (await client.handle("second").info()).status == "completed"


async def test_late_child_that_begins_during_the_delete_and_is_not_listed_yet(stage, app, tree):
    await stage.start(app, "tree", {"b": {}}, id="a")
    worker = stage.engine(app)
    await worker.deploy()
    late_create = await die_in_mid_write(stage, worker, "a", "create")
    eraser = stage.engine(app)

    async def nothing_yet(method, *args):
        return Listing([], None)

    async def child_begins_first(leave_note):
        await late_create()
        await worker.wake("b")
        return await leave_note()

    eraser.store.around["list"] = nothing_yet
    eraser.store.once("create", child_begins_first)
    await eraser.control.delete("a", force=True, descendants=True)
    assert await left(stage) == []


async def test_late_child_with_a_long_delay_never_runs(stage, app, tree):
    @app.workflow
    async def parent(ctx):
        await ctx.options(id="b", delay="60d").spawn(tree, {})

    await stage.start(app, parent, id="a")
    worker = stage.engine(app)
    await worker.deploy()
    late_create = await die_in_mid_write(stage, worker, "a", "create")
    await worker.control.delete("a", force=True, descendants=True)
    await late_create()
    for _ in range(2):
        stage.now += 31 * 86_400
        await stage.engine(app).sweep()
    assert await left(stage) == []


async def test_late_child_never_runs_though_its_parent_vanishes_in_mid_delete(stage, app, tree):
    await stage.start(app, "tree", {"b": {}}, id="a")
    worker = stage.engine(app)
    await worker.deploy()
    late_create = await die_in_mid_write(stage, worker, "a", "create")
    eraser = stage.engine(app)

    async def another_deletes_the_parent(load, id):
        if id == "b" and await load("a"):
            await worker.control.delete("a", force=True)
        return await load(id)

    eraser.store.around["load"] = another_deletes_the_parent
    await eraser.control.delete("a", force=True, descendants=True)
    await late_create()
    await worker.wake("b")
    assert await left(stage) == []


async def test_late_child_of_a_top_that_had_gone_is_found_though_it_has_begun(stage, app, tree):
    await stage.start(app, "tree", {"x": {}, "b": {}}, id="a")
    worker = stage.engine(app)
    await worker.deploy()
    late_creates = []

    async def delay_b(create, record, *args):
        if record.id == "b":
            late_creates.append(lambda: create(record, *args))
            await asyncio.Event().wait()
        return await create(record, *args)

    async def child_begins_first(leave_note):
        await late_creates[0]()
        await worker.wake("b")
        return await leave_note()

    dying = stage.engine(app)
    dying.store.around["create"] = delay_b
    wake = stage.wake(dying, "a")
    await until(lambda: late_creates)
    await kill(wake)
    await worker.control.delete("a", force=True)
    eraser = stage.engine(app)
    eraser.store.once("create", child_begins_first)
    await eraser.control.delete("a", force=True, descendants=True)
    assert await left(stage) == []
