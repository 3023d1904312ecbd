"""Work on a large family, or on a run with many failures, grows no faster than its size."""

import asyncio
from collections import Counter

import pytest

from torpor import App, Fatal, RunFailed
from torpor.control.deletion.descendants import Descendants
from torpor.control.rewind import rewind
from torpor.control.table import Table
from torpor.model.memory import MemoryStore
from torpor.testing import Simulator

SIZE = 60

app = App("shop")
uses = Counter()


class CountedId(str):
    def __hash__(self):
        uses["id"] += 1
        return super().__hash__()


class CountedPosition(int):
    __hash__ = int.__hash__

    def __eq__(self, other):
        uses["position"] += 1
        return super().__eq__(other)


class CountingStore(MemoryStore):
    async def opened(self):
        return self

    async def list(self, query, cursor, limit):
        listing = await super().list(query, cursor, limit)
        return listing._replace(
            records=[record._replace(id=CountedId(record.id)) for record in listing.records]
        )


@app.workflow
async def tree(ctx, children: int):
    for _ in range(children):
        await ctx.spawn(tree, 0)


async def refuse(number):
    raise Fatal(str(number))


@app.workflow
async def fails(ctx):
    calls = [ctx.run(refuse, number) for number in range(SIZE)]
    raise ExceptionGroup("all", await asyncio.gather(*calls, return_exceptions=True))


async def test_finding_descendants_does_not_go_over_all_ids_for_each_run():
    store = CountingStore()
    with Simulator(app, store=store.opened) as sim:
        sim.start("top", tree, SIZE).result()
        table = Table(store)
        family = Descendants(table, "top", await table.run("top"), lambda run: asyncio.sleep(0))
        uses.clear()
        *_, children = await family.find([])
    assert len(children) == SIZE
    assert SIZE <= uses["id"] < 15 * SIZE


async def test_a_retry_does_not_go_over_all_failures_for_each_one():
    store = CountingStore()
    with Simulator(app, store=store.opened) as sim:
        with pytest.raises(RunFailed):
            sim.start("run", fails).result()
        *entries, ended = await Table(store).entries(await store.load("run"))
    assert len(ended.causes) == SIZE
    uses.clear()
    rewind("run", [*entries, ended._replace(causes=[*map(CountedPosition, ended.causes)])])
    assert SIZE <= uses["position"] < 3 * SIZE
