"""Runs that were stored with no labels get them, and lose nothing by it."""

import pytest

from torpor import Client, Fatal, WrongStatus
from torpor.control import backfill
from torpor.model.lineage import Lineage
from torpor.model.store import Query


@pytest.fixture
def as_in_format_1(monkeypatch):
    """Until it is undone, children get no labels and no marks, and no backfill happens."""

    async def nothing(self, app, deployment):
        return deployment._replace(labelled=False)

    monkeypatch.setattr(backfill.Backfill, "next_page", nothing)
    monkeypatch.setattr(
        "torpor.control.starting.lineage_below", lambda parent: Lineage(parent and parent.id)
    )
    return monkeypatch


async def test_wakes_of_the_deployment_label_every_page(stage, app, as_in_format_1):
    @app.workflow
    async def fan(ctx, width: int):
        for _ in range(width):
            await ctx.spawn(fan, 0)

    await stage.start(app, fan, 5)
    engine = stage.engine(app)
    await engine.wake("run")
    as_in_format_1.undo()
    as_in_format_1.setattr(backfill, "_RUNS_AT_ONCE", 2)
    counts = []
    while await stage.due_in("app/shop") is not None:
        await engine.wake("app/shop")
        counts.append((await stage.store.count(Query(label="parent:run"), None)).number)
    assert counts == [2, 4, 5]


async def test_run_in_a_step_is_labelled_and_repeats_nothing(stage, app, gate, as_in_format_1):
    @app.workflow
    async def child(ctx):
        return await ctx.run(gate.work)

    @app.workflow
    async def parent(ctx):
        await ctx.options(id="child").spawn(child)

    await stage.start(app, parent)
    worker = stage.engine(app)
    await worker.wake("run")
    wake = stage.wake(worker, "child")
    await gate.reached(1)
    as_in_format_1.undo()
    [run] = await Client(stage.engine(app).control).list(parent="run")
    gate.end("paid")
    await wake
    assert (await run.result(0), len(gate.attempts)) == ("paid", 1)
    assert (await stage.store.load("child")).labels == ("parent:run",)


async def test_old_family_is_erased_past_a_restart_and_a_run_that_is_gone(
    stage, app, as_in_format_1
):
    @app.workflow
    async def line(ctx, left: int):
        if left:
            await ctx.spawn(line, left - 1)
            await ctx.restart(0)

    await stage.start(app, line, 3)
    engine = stage.engine(app)
    client = Client(engine.control)
    while pending := await client.list(status="pending"):
        await engine.wake(pending[0].id)
    _, _, child, top = await client.list()
    await child.delete()
    as_in_format_1.undo()
    await top.delete(descendants=True)
    assert await client.list() == []


async def test_old_run_that_cannot_be_traced_is_named(stage, app, as_in_format_1):
    @app.workflow
    async def line(ctx, below: str):
        if below:
            await ctx.options(id=below[0]).spawn(line, below[1:])
            await ctx.restart("")

    as_in_format_1.setattr("torpor.control.starting.RULES", 1)
    await stage.start(app, line, "bc", id="a")
    await stage.start(app, line, "", id="unrelated")
    engine = stage.engine(app)
    client = Client(engine.control)
    while pending := await client.list(status="pending"):
        await engine.wake(pending[0].id)
    await client.handle("b").delete()
    as_in_format_1.undo()
    await client.handle("unrelated").delete(descendants=True)
    with pytest.raises(WrongStatus, match='"c" may descend.*delete "b" with its descendants'):
        await client.handle("a").delete(descendants=True)
    assert [run.id for run in await client.list()] == ["c"]
    await client.handle("b").delete(descendants=True)
    assert await client.list() == []


async def test_retry_is_not_lost_to_the_backfill(stage, app, as_in_format_1):
    @app.workflow
    async def flow(ctx, is_child=False):
        if is_child:
            raise Fatal("no")
        await ctx.options(id="child").spawn(flow, True)

    await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    await engine.wake("child")
    as_in_format_1.undo()

    async def label_first(commit):
        await stage.engine(app).control.backfill.finish()
        return await commit()

    engine.store.once("commit", label_first)
    await engine.control.retry("child")
    assert (await stage.store.load("child")).status == "pending"


async def test_run_that_gets_a_signal_as_it_is_labelled_is_labelled(stage, app, as_in_format_1):
    @app.workflow
    async def flow(ctx):
        await ctx.options(id="child").spawn(flow)

    await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.wake("run")
    as_in_format_1.undo()

    async def signal_first(commit):
        await stage.engine(app).control.signal("child", "hello")
        return await commit()

    engine.store.once("commit", signal_first)
    assert [run.id for run in await Client(engine.control).list(parent="run")] == ["child"]
