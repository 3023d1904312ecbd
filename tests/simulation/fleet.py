"""What the simulations of schedules and of outages share: workers, and a store that goes down."""

import asyncio
import logging
import random
from collections import Counter

from tests.simulation.clock import VirtualLoop, true_time
from tests.simulation.faults import Process
from torpor.model.errors import StoreUnavailable
from torpor.model.memory import MemoryStore


class Machine(Process):
    """A process that cannot reach the store during an outage, or hear its reply."""

    async def _travel(self):
        await super()._travel()
        if self.world.is_down:
            raise StoreUnavailable("The store is down.")


class Fleet:
    """One seed. A subclass gives `rates`, `live`, and `replace` if its processes crash."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.faults = Counter(
            {name: rate * self.rng.choice([0, 1, 1]) for name, rate in self.rates.items()}
        )
        self.store = MemoryStore()
        self.calm = False
        self.is_down = False
        self.outages = []
        self.workers = []
        self.everyone = []
        self.errors = []
        self.seen = Counter()

    def happens(self, fault):
        return not self.calm and self.rng.random() < self.faults[fault]

    def boot(self, app):
        worker = Machine(self, app)
        self.workers.append(worker)
        self.everyone.append(worker)
        return worker

    def deliver(self, ring):
        if self.workers:
            worker = self.rng.choice(self.workers)
            worker.invoke(worker.engine.wake, ring)

    async def go_down(self, seconds):
        self.outages.append((true_time(), true_time() + seconds))
        self.is_down = True
        await asyncio.sleep(seconds)
        self.is_down = False
        self.seen["outage"] += 1

    async def _live_and_end(self):
        try:
            await self.live()
        finally:
            self.workers = []
            for process in self.everyone:
                process.kill()
            for process in self.everyone:
                await process.engine.close()

    @classmethod
    def simulate(cls, seed):
        """What the seed exercised. Raises AssertionError, with the seed, at a broken promise."""
        fleet = cls(seed)
        logging.disable(logging.CRITICAL)
        try:
            with asyncio.Runner(loop_factory=VirtualLoop) as runner:
                runner.run(fleet._live_and_end())
        except AssertionError as broken:
            raise AssertionError(f"Seed {seed}: {broken}") from None
        finally:
            logging.disable(logging.NOTSET)
        if fleet.errors:
            raise AssertionError(f"Seed {seed}: the engine raised.") from fleet.errors[0]
        return fleet.seen

    @classmethod
    def main(cls, first, how_many):
        """Run the seeds that a command line names, and print those that fail."""
        failures = 0
        for seed in range(int(first), int(first) + int(how_many)):
            try:
                cls.simulate(seed)
            except AssertionError as error:
                failures += 1
                print(error, repr(error.__cause__ or ""), flush=True)
        print(f"{int(how_many) - failures} passed, {failures} failed")
        return bool(failures)
