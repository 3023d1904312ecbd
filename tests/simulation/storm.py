"""Racing workers and clients that die, in two minutes of faults. Then there is calm.

After a crash a function's run waits for its lease and for the next sweep, which takes most of the
storm. So half of the seeds are **prompt**, as workers are: they take a dead process's runs at once.
"""

import asyncio
import contextlib

import torpor
from tests.simulation.faults import MAX_SKEW, Crash, Link
from tests.simulation.oracles.journals import Journals, WatchedStore
from tests.simulation.scenario import Scenario
from torpor.control.control import Control
from torpor.control.table import Table

STORM = 120
"""Seconds during which faults happen."""
PATIENCE = 1800
"""Seconds of calm, with no progress, after which a run that has not ended is stuck."""
_THAW = STORM + 50
"""By this time no process is frozen any more."""

RATES = {
    "crash": 0.04,
    "freeze": 0.015,
    "lost request": 0.05,
    "lost reply": 0.08,
    "late request": 0.7,
    "lag": 0.5,
    "lost ring": 0.3,
    "doubled ring": 0.3,
    "late ring": 0.3,
    "skew": 1,
    "weak crash": 0.15,
    "weak freeze": 0.2,
}

LIMIT_SPOTS = ("commit limit", "append limit", "delete limit", "load limit")
EVENT_SPOTS = ("commit event", "append event", "delete event", "load event")
STREAM_SPOTS = ("create stream", "commit stream", "load stream")

SMALL_BOUNDS = {
    "torpor.control.events.BATCH": 2,
    "torpor.control.events.FIRST_REVIEW": 10,
    "torpor.control.forks._PAGE_ENTRIES": 2,
    "torpor.control.reading.MAX_READ": 0,
    "torpor.control.reading._WORTH_A_REFERENCE": 4,
    "torpor.control.streams.BATCH_ITEMS": 3,
    "torpor.control.deletion.event_waiters.BATCH": 2,
    "torpor.engine.events.BATCH": 2,
    "torpor.engine.events.FIRST_REVIEW": 10,
    "torpor.engine.events._FEW": 1,
    "torpor.engine.inbox._READ_IN_A_ROUND": 100,
    "torpor.engine.inbox._WINDOW": 1,
    "torpor.engine.live._MAX_PENDING_SIZE": 10,
    "torpor.engine.live._MAX_RECEIVED_SIZE": 10,
    "torpor.engine.streaming.BATCH_ITEMS": 2,
    "torpor.model.memory.MAX_READ": 100,
}
"""With these, a seed's few short values take the paths of a great many large ones."""


class Storm(Scenario):
    """A subclass gives `app`, `plan`, which sets errands for the storm, and `finish`."""

    rates = RATES
    small_share = 1 / 3
    """How many of the seeds have small bounds."""
    weak_spots = ("create run", "commit run", "append run", "load run")

    def __init__(self, seed):
        super().__init__(seed)
        self.has_small_bounds = self.rng.random() < self.small_share
        if self.has_small_bounds:
            self.patches |= SMALL_BOUNDS
            self.traits.add("small bounds")
        self.journals = Journals(self)
        self.store = WatchedStore(self.journals)
        self.truth = Control(Table(self.store, lambda: self.journals.now))
        """A client that meets no fault."""
        self.time_limit = self.rng.choice([50, 900, None])
        self.release = 1
        """The one that a new process gets."""
        self._errands = []
        if self.rng.random() < 0.5:
            self.traits.add("prompt")
        self._frozen_until = 0

    async def live(self):
        rng = self.rng
        for _ in range(rng.randint(1, 3)):
            self.boot(self.app(self.release))
        self.plan()
        self.loop.call_later(rng.uniform(0, 60), self.sweep)
        while "prompt" in self.traits and self.loop.time() < STORM - 10:
            await asyncio.sleep(10)
            if await self.store.due("sim", self.journals.now - 2, 1):
                self.sweep(again=False)
        await asyncio.sleep(STORM - self.loop.time())
        self.calm_down()
        await asyncio.sleep(max(self._frozen_until - STORM, 0))
        await self.wait_for_errands()
        await self.finish()

    def freeze(self, is_weak):
        """At a weak spot it is just a moment, or else long enough for others to take over."""
        rng = self.rng
        now = self.loop.time()
        seconds = rng.uniform(*rng.choice([(0, 5), (30, 100)])) if is_weak else rng.uniform(5, 50)
        until = min(now + seconds, _THAW)
        self._frozen_until = max(self._frozen_until, until)
        return until - now

    def budget(self, worker):
        return self.time_limit and worker.engine.budget(self.time_limit)

    def replace(self, worker):
        self.stop(worker)
        successor = self.boot(self.app(self.release))
        if "prompt" in self.traits and worker.is_at_work:
            successor.invoke(self._take_over, successor, worker.name)

    async def _take_over(self, worker, dead_holder):
        await asyncio.sleep(2 * MAX_SKEW)
        await worker.engine.reclaim(dead_holder.__eq__)
        await worker.engine.sweep(self.budget(worker))

    def sweep(self, again=True):
        if self.workers:
            worker = self.rng.choice(self.workers)
            worker.invoke(worker.engine.sweep, self.budget(worker))
            if again:
                self.loop.call_later(60, self.sweep)

    def soon(self):
        """A time in the storm. Most are early, when there is still much going on."""
        return self.rng.uniform(0, self.rng.choice([3, 30, STORM]))

    def later(self, seconds, operation, *args):
        """Set an errand. It is no fault if Torpor refuses it, as when its run has ended."""

        async def errand():
            await asyncio.sleep(seconds)
            with contextlib.suppress(torpor.WrongCall):
                await operation(*args)

        self._errands.append(self.loop.create_task(errand()))
        return self._errands[-1]

    async def wait_for_errands(self):
        while self._errands:
            await self._errands.pop()

    def client(self, skew=None):
        """One in a process of its own, whose calls raise `Crash` once that has died."""
        link = Link(self, skew)
        control = Control(Table(link, link.clock, self.rng.randbytes))
        control.host(self.app(1), link)
        return control

    async def call(self, verb, *args, **kwargs):
        """As a client that is started again, and repeats its call, each time that it dies."""
        while True:
            with contextlib.suppress(Crash, torpor.StoreUnavailable):
                return await getattr(self.client(), verb)(*args, **kwargs)
            await asyncio.sleep(self.rng.choice([0, 0, 1, 10]))

    async def roll_out(self, releases):
        for self.release in releases:
            for _ in range(len(self.workers)):
                self.replace(self.workers[0])
                await asyncio.sleep(self.rng.choice([0, 10]))
            await asyncio.sleep(self.rng.choice([0, 20]))
        self.seen["rollouts"] += 1

    async def overlap(self):
        """A long rollout, in which old workers keep restarting beside new ones."""
        for _ in range(12):
            self.release = self.rng.choice([1, 2])
            self.replace(self.rng.choice(self.workers))
            await asyncio.sleep(self.rng.choice([1, 4, 10]))
        await self.roll_out([2])
        self.seen["overlaps"] += 1
