"""Streams and forks in the storm of `world`, with clients that die too."""

import asyncio
import contextlib
import logging
from collections import Counter
from itertools import groupby
from unittest import mock

import torpor
from tests.simulation.clock import VirtualLoop
from tests.simulation.faults import Crash, Link
from tests.simulation.world import PATIENCE, STORM, World
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.model.backend import Start
from torpor.model.memory import MemoryStore
from torpor.model.store import FINAL, Query
from torpor.model.streams import stream_id

ROUNDS = 3
WORDS = 4
SMALL = {
    "torpor.engine.streaming.BATCH_ITEMS": 2,
    "torpor.control.streams.BATCH_ITEMS": 3,
    "torpor.control.forks._PAGE_ENTRIES": 3,
}
"""Limits so low that a short run reaches them."""


async def speak(round, pause, drawn):
    step = torpor.current_step()
    for word in range(WORDS):
        step.emit([round, word])
        await asyncio.sleep(pause)
    return [step.run_id, step.attempt, drawn]


def build():
    """Round n of "talker" is calls 2n + 1 and 2n + 2."""
    app = torpor.App("sim")

    @app.workflow
    async def talker(ctx, pause):
        spoken = []
        for round in range(ROUNDS):
            for number in range(3):
                ctx.emit([round, number])
            drawn = str(ctx.uuid())
            spoken.append(await ctx.run(speak, round, pause, drawn))
            assert spoken[-1][2] == drawn
            await ctx.sleep(pause)
        return spoken

    return app


class MortalLink(Link):
    def may_crash(self):
        if self.world.happens("crash"):
            raise Crash


class StreamingWorld(World):
    def __init__(self, seed):
        super().__init__(seed)
        self.store = MemoryStore()
        self.releases = {1: build()}
        self.truth = Control(Table(self.store))
        self.expect = self.oracle.expect
        self.read = []
        self.forked_in_round = None

    async def call(self, verb, *args, **kwargs):
        """As a client that is started again, and repeats its call, each time that it dies."""
        while True:
            link = MortalLink(self)
            client = Control(Table(link, link.clock, self.rng.randbytes))
            client.host(self.releases[1], link)
            with contextlib.suppress(Crash, torpor.StoreUnavailable):
                return await getattr(client, verb)(*args, **kwargs)

    async def follow(self):
        for _ in range(PATIENCE):
            page = await self.call("items", "run", after=self.read[-1].offset if self.read else 0)
            self.read += page.items
            if page.ended:
                return
            await asyncio.sleep(2)

    async def fork(self, round):
        await self.call("fork", "run", 2 * round + 1, "fork")
        self.forked_in_round = round

    async def delete(self):
        await self.call("delete", "doomed", force=True)

    async def live(self):
        rng = self.rng
        self.time_limit = 900
        self.workers = [self.boot() for _ in range(rng.randint(1, 3))]
        asyncio.get_running_loop().call_later(rng.uniform(0, 60), self.sweep)
        try:
            pause = rng.choice([0, 0.05, 2])
            await self.call("start", Start("run", "talker", [pause], {}, {}, "sim"))
            await self.call("start", Start("doomed", "talker", [pause], {}, {}, "sim"))
            self.later(0, self.follow)
            self.later(rng.uniform(0, STORM), self.fork, rng.randrange(ROUNDS))
            self.later(rng.uniform(0, 1 + 10 * pause), self.delete)
            await asyncio.sleep(STORM)
            self.calm = True
            await asyncio.gather(*self.errands)
            await asyncio.sleep(300)
            await self.check()
        finally:
            self.workers = []
            for process in self.everyone:
                process.kill()
            for process in self.everyone:
                await process.engine.close()

    async def check(self):
        runs = (await self.store.list(Query("run"), None, 10)).records
        is_forked = self.forked_in_round is not None
        self.expect(len(runs) == 1 + is_forked, "a fork was lost or left, or a delete failed")
        self.expect(all(run.status in FINAL for run in runs), "a run never ends")
        for stream in (await self.store.list(Query("stream"), None, 10)).records:
            is_owned = stream.id in map(stream_id, runs)
            self.expect(is_owned or not stream.pages, "items outlived their run")
        original = await self.truth.outcome("run")
        items = await self.check_stream("run", original, 0)
        self.expect(self.read == items, "a reader missed an item")
        if is_forked:
            self.oracle.seen["forks"] += 1
            fork = await self.truth.outcome("fork")
            kept = self.forked_in_round
            await self.check_stream("fork", fork, kept)
            if fork.status == "completed":
                self.expect(fork.data[:kept] == original.data[:kept], "a fork lost an outcome")
                self.expect({each[0] for each in fork.data[kept:]} == {"fork"}, "a fork skipped")

    async def check_stream(self, id, outcome, first_round):
        self.expect(outcome.status == "completed", f"{id} is {outcome.status}: {outcome.error}")
        if outcome.status != "completed":
            return []
        items = []
        while page := (await self.truth.items(id, after=items[-1].offset if items else 0)).items:
            items += page
        rounds = range(first_round, ROUNDS)
        body = [item.value for item in items if item.step is None]
        owed = [[round, number] for round in rounds for number in range(3)]
        self.expect(body == owed, f"the body's items were lost or doubled: {body}")
        order = [(item.value[0], item.attempt or 0) for item in items]
        self.expect(order == sorted(order), f"a stale writer's items are out of order: {order}")
        attempts = groupby(items, key=lambda item: (item.value[0], item.attempt))
        words = {key: [item.value[1] for item in group] for key, group in attempts}
        for key, said in words.items():
            self.expect(said == [*range(len(said))], f"attempt {key} has a gap: {said}")
            self.oracle.seen["later attempts"] += (key[1] or 0) > 1
        for round in rounds:
            said = words.get((round, outcome.data[round][1]), [])
            self.expect(len(said) == WORDS, "a recorded attempt lost items")
        return items


def simulate(seed):
    """What the seed exercised. Raises AssertionError, with the seed, if a promise was broken."""
    world = StreamingWorld(seed)
    with contextlib.ExitStack() as stack:
        for name, value in SMALL.items():
            stack.enter_context(mock.patch(name, value))
        stack.enter_context(mock.patch("torpor.engine.engine.build_of", lambda app: "build"))
        logging.disable(logging.CRITICAL)
        stack.callback(logging.disable, logging.NOTSET)
        stack.enter_context(asyncio.Runner(loop_factory=VirtualLoop)).run(world.live())
    if world.oracle.broken:
        raise AssertionError(f"Seed {seed}: {world.oracle.broken[0]}")
    if world.errors:
        raise AssertionError(f"Seed {seed}: the engine raised.") from world.errors[0]
    return Counter(world.oracle.seen)
