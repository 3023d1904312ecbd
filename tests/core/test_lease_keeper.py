"""The thread that renews leases while a step blocks the event loop, by a clock set by hand."""

import itertools
import threading
import time
from types import SimpleNamespace

import pytest

from tests.core.stage import Tap
from torpor.control.table import Commit, StoredRun, Table

LEASE = 0.25
"""The keeper looks eight times in a lease, in real time."""


class Blockage:
    """A step, `block`, that blocks the loop until the keeper has dealt with the run once."""

    def __init__(self, stage):
        self.attempts = 0
        self.lease_left = None
        self.before_the_look = None
        self._stage = stage
        self._looks = None
        self._readings = 0
        self._looked = threading.Event()

    async def block(self):
        self.attempts += 1
        self._stage.now += LEASE / 2
        self._looks = 0
        assert self._looked.wait(60)
        self.lease_left = await self._stage.due_in()

    def note_reading_of_clock(self):
        """The keeper reads it as it begins, and before each round. One whole round is enough."""
        if self._looks is not None:
            self._readings += 1
            if self._readings == 3:
                self._looked.set()

    async def open_store(self, url):
        store = Tap(self._stage.store)
        store.around["load"] = self._load
        return store

    async def _load(self, load, id):
        if self._looks is not None:
            self._looks += 1
            if self._looks == 1 and self.before_the_look:
                await self.before_the_look()
            if self._looks == 2:
                self._looked.set()
        return await load(id)


@pytest.fixture
async def blockage(stage, app, monkeypatch):
    blockage = Blockage(stage)

    async def block():
        await blockage.block()

    @app.workflow
    async def flow(ctx):
        await ctx.run(block)

    await stage.start(app, flow)
    monkeypatch.setattr("torpor.engine.engine.url_of", lambda store: "memory://")
    monkeypatch.setattr("torpor.engine.lease_keeper.open_store", blockage.open_store)
    return blockage


async def test_lease_is_renewed_and_its_holder_still_records_the_result(stage, app, blockage):
    await stage.engine(app, lease=LEASE).wake("run")
    assert (blockage.lease_left, blockage.attempts) == (LEASE, 1)
    assert (await stage.store.load("run")).status == "completed"


async def test_lease_that_has_become_anothers_is_not_renewed(stage, app, blockage):
    async def take_the_run():
        record, state = StoredRun.of(await stage.store.load("run"))
        taken = Commit(state._replace(holder="another"), record.due_at)
        await Table(stage.store).commit(record, taken)

    blockage.before_the_look = take_the_run
    await stage.engine(app, lease=LEASE).wake("run")
    assert blockage.lease_left == LEASE / 2


async def test_loop_that_has_hung_for_an_hour_loses_its_leases(stage, app, blockage, monkeypatch):
    hours = itertools.count()

    def an_hour_later():
        blockage.note_reading_of_clock()
        return next(hours) * 3600

    clock = SimpleNamespace(monotonic=an_hour_later, sleep=time.sleep)
    monkeypatch.setattr("torpor.engine.lease_keeper.time", clock)
    await stage.engine(app, lease=LEASE).wake("run")
    assert blockage.lease_left == LEASE / 2
