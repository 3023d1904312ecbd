"""This release beside a pretended later one: sharing a store with it, and rolled back to after it.

The later release is this code behind a store wrapper. It writes a field of its own in every state,
and format 99 in the records that it is told need that.
"""

import json

import pytest

from tests.core.stage import Tap, status
from torpor import App, Client, NewerFormat, Worker, connect
from torpor.engine import Engine
from torpor.model import formats
from torpor.model.journal_text import to_text
from torpor.model.store import Listing
from torpor.model.store_wrapper import StoreWrapper
from torpor.model.wrappers import STORE_WRAPPERS

DAY = 86_400


class LaterRelease(StoreWrapper):
    def __init__(self, inner, needs_new_format):
        super().__init__(inner)
        self._needs_new_format = needs_new_format

    def _written(self, record):
        state = json.loads(record.state) | {"colour": "blue"}
        if record.id in self._needs_new_format:
            state["format"] = 99
        return record._replace(state=json.dumps(state))

    def _read(self, record):
        state = json.loads(record.state)
        state["format"] = min(state["format"], formats.FORMAT)
        return record._replace(state=json.dumps(state))

    async def create(self, record, page):
        return await self.inner.create(self._written(record), page)

    async def commit(self, before, after, page, **conditions):
        return await self.inner.commit(before, self._written(after), page, **conditions)

    async def load(self, id):
        record = await self.inner.load(id)
        return record and self._read(record)

    async def list(self, *query):
        records, cursor = await self.inner.list(*query)
        return Listing([*map(self._read, records)], cursor)


@pytest.fixture
def ticks(app):
    ticks = []

    @app.workflow
    async def daily(ctx):
        for day in range(3):
            await ctx.run(ticks.append, (ctx.run_id, day))
            await ctx.sleep("1d")
        return "done"

    return ticks


def later_engine(stage, app, *needs_new_format):
    store = LaterRelease(Tap(stage.store), needs_new_format)
    return Engine(app, store, stage.bell, linger=0, clock=lambda: stage.now)


async def days_pass(stage, days, *engines):
    for day in range(days):
        stage.now += DAY
        await engines[day % len(engines)].sweep()


@pytest.mark.parametrize("also", [(), ("app/shop",)], ids=["a run", "the deployment too"])
async def test_after_a_rollback_only_the_runs_that_need_the_later_format_wait(
    stage, app, ticks, also
):
    new = later_engine(stage, app, "fancy", *also)
    await new.deploy()
    for id in "plain", "fancy":
        await Client(new.control).start(id, "daily")
    await new.sweep()
    as_it_was_left = await stage.store.load("fancy")

    old = stage.engine(app)
    client = Client(old.control)
    started_since = await client.start("since", app.latest("daily").fn)
    await days_pass(stage, 5, old)
    assert await (await client.get("plain")).result(0) == "done"
    assert await started_since.result(0) == "done"
    assert await stage.store.load("fancy") == as_it_was_left

    await days_pass(stage, 3, new)
    assert await (await Client(new.control).get("fancy")).result(0) == "done"
    assert sorted(ticks) == [(id, day) for id in ("fancy", "plain", "since") for day in range(3)]


async def test_old_and_new_instances_take_turns_at_a_run(stage, app, ticks):
    new, old = later_engine(stage, app, "fancy"), stage.engine(app)
    await new.deploy()
    plain = await Client(new.control).start("plain", "daily")
    fancy = await Client(new.control).start("fancy", "daily")
    await days_pass(stage, 4, new, old)
    assert (await status(plain), await status(fancy)) == ("completed", "waiting")
    await days_pass(stage, 4, new, old)
    assert await fancy.result(0) == "done"
    assert len(ticks) == len(set(ticks)) == 6


async def test_a_field_that_only_the_later_release_knows_survives_a_rewrite(stage, app, ticks):
    new = later_engine(stage, app)
    await new.deploy()
    await Client(new.control).start("plain", "daily")
    old = stage.engine(app)
    await old.deploy(force=True)
    await days_pass(stage, 4, old)
    for id in "plain", "app/shop":
        record = await stage.store.load(id)
        assert record.revision > 1
        assert json.loads(record.state)["colour"] == "blue"


async def test_a_listing_shows_a_run_that_cannot_be_read_beside_the_others(stage, app, ticks):
    new = later_engine(stage, app, "fancy", "app/shop")
    await new.deploy()
    for id in "plain", "fancy":
        await Client(new.control).start(id, "daily")
    old = stage.engine(app)
    fancy, plain = (await old.control.runs()).runs
    assert (plain.id, plain.error) == ("plain", None)
    assert (fancy.id, fancy.workflow, fancy.waiting_on) == ("fancy", "daily", ["a newer Torpor"])
    assert "format 99" in fancy.error
    before = await stage.store.load("fancy")
    with pytest.raises(NewerFormat, match="format 99.*Upgrade"):
        await old.control.cancel("fancy", force=True)
    assert await stage.store.load("fancy") == before


async def test_a_message_of_an_unknown_kind_holds_up_only_its_own_run(stage, app, ticks, caplog):
    runs = [await stage.start(app, "daily", id=id) for id in ("asked", "other")]
    message = to_text(["telepathy", stage.now])
    record = await stage.store.load("asked")
    await stage.store.append(record, "key", message, due_at=stage.now, below=None)
    await days_pass(stage, 4, stage.engine(app))
    assert [await status(run) for run in runs][1] == "completed"
    assert {id for id, _ in ticks} == {"other"}
    assert (await stage.store.load("asked")).inbox_read == 0
    assert "'telepathy' was sent by a newer Torpor" in caplog.text


async def test_schedules_fire_under_a_deployment_that_cannot_be_read(stage, app, ticks):
    await later_engine(stage, app, "app/shop").deploy()
    app.schedule("noon", "0 12 * * *", "daily")
    old = stage.engine(app)
    await old.deploy()
    await days_pass(stage, 2, old)
    assert len((await old.control.runs()).runs) == 2


async def test_a_record_keeps_the_lowest_format_that_it_needs(stage, app, ticks, monkeypatch):
    monkeypatch.setattr("torpor.control.starting.RULES", 1)
    run = await stage.start(app, "daily")
    await days_pass(stage, 4, stage.engine(app))
    assert await run.result(0) == "done"
    assert formats.format_of(await stage.store.load("run")) == 1


async def test_a_store_wrapper_holds_for_a_worker_and_for_a_client(tmp_path, request):
    class Reversed(StoreWrapper):
        async def create(self, record, page):
            return await self.inner.create(record, page and page[::-1])

        async def commit(self, before, after, page, **conditions):
            return await self.inner.commit(before, after, page and page[::-1], **conditions)

        async def read_journal(self, *place):
            return [page[::-1] for page in await self.inner.read_journal(*place)]

    STORE_WRAPPERS.append(Reversed)
    request.addfinalizer(STORE_WRAPPERS.pop)
    app = App("shop")

    @app.workflow
    async def shout(ctx, text: str):
        return await ctx.run(str.upper, text)

    url = f"sqlite:///{tmp_path}/runs.db"
    async with Worker(app, url), connect(url) as client:
        assert await (await client.start("run", shout, "marker")).result(30) == "MARKER"
    stored = (tmp_path / "runs.db").read_bytes()
    assert b"REKRAM" in stored
    assert b"marker" not in stored.lower()
