"""One seed: some runs, some racing workers, an operator, a storm of faults, and then calm."""

import asyncio
import contextlib
import logging
import random
from unittest import mock

import torpor
from tests.simulation import programs
from tests.simulation.clock import EPOCH, VirtualLoop, true_time
from tests.simulation.faults import Link, Process, WatchedStore
from tests.simulation.oracle import MAX_SKEW, Oracle
from torpor.control.control import Control
from torpor.control.table import StoredRun, Table
from torpor.model.backend import Start
from torpor.model.store import FINAL
from torpor.model.values import encode

STORM = 120
"""Seconds during which faults happen."""
PATIENCE = 1800
"""Seconds of calm, with no write, after which a run that has not ended is stuck."""

RATES = {
    "crash": 0.04,
    "freeze": 0.015,
    "lost request": 0.05,
    "lost reply": 0.08,
    "lag": 0.5,
    "lost ring": 0.3,
    "doubled ring": 0.3,
    "late ring": 0.3,
    "skew": 1,
}

SMALL_BOUNDS = {
    "torpor.control.reading.MAX_READ": 0,
    "torpor.control.reading._WORTH_A_REFERENCE": 4,
    "torpor.engine.inbox._WINDOW": 1,
    "torpor.engine.inbox._READ_IN_A_ROUND": 100,
    "torpor.engine.live._MAX_PENDING_SIZE": 10,
    "torpor.engine.live._MAX_RECEIVED_SIZE": 10,
    "torpor.model.memory.MAX_READ": 100,
}
"""With these, a seed's few short values take the paths of a great many large ones."""


class World:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        # Each seed has only some kinds of fault, so that a rare one is not drowned by the rest.
        self.faults = {name: rate * rng.choice([0, 1, 1]) for name, rate in RATES.items()}
        self.bounds = SMALL_BOUNDS if seed % 3 == 2 else {}
        self.calm = False
        self.oracle, self.errors = Oracle(), []
        self.store = WatchedStore(self.oracle)
        self.releases = {release: programs.build(self, release) for release in (0, 1, 2)}
        self.release = 1
        self.everyone, self.errands = [], []

    def happens(self, fault):
        happened = not self.calm and self.rng.random() < self.faults[fault]
        self.oracle.seen[fault] += happened
        return happened

    def boot(self):
        self.everyone.append(Process(self, self.releases[self.release]))
        return self.everyone[-1]

    def replace(self, process):
        process.kill()
        self.workers[self.workers.index(process)] = self.boot()

    def deliver(self, ring):
        if self.workers:
            worker = self.rng.choice(self.workers)
            worker.invoke(worker.engine.wake, ring, worker.engine.budget(self.time_limit))

    def sweep(self):
        if self.workers:
            worker = self.rng.choice(self.workers)
            worker.invoke(worker.engine.sweep, worker.engine.budget(self.time_limit))
            asyncio.get_running_loop().call_later(60, self.sweep)

    def later(self, seconds, operation, *args):
        async def errand():
            await asyncio.sleep(seconds)
            with contextlib.suppress(torpor.WrongCall):
                await operation(*args)

        self.errands.append(asyncio.create_task(errand()))

    def settle_later(self, promise_id, value):
        if self.workers:
            self.later(self.rng.choice([0, 1, 10]), self.client.resolve, promise_id, value)

    async def signal(self, id, name, payload):
        await self.client.signal(id, name, payload, payload if self.rng.random() < 0.5 else None)
        self.oracle.expect(payload in self.oracle.accepted, f"signal {payload} was not delivered")

    async def pause(self, id):
        await self.client.suspend(id)
        await asyncio.sleep(self.rng.choice([0, 3, 30]))
        await self.client.resume(id)

    async def roll_out(self, releases):
        for self.release in releases:
            for index in range(len(self.workers)):
                self.replace(self.workers[index])
                await asyncio.sleep(self.rng.choice([0, 10]))
            await asyncio.sleep(self.rng.choice([0, 20]))

    async def overlap(self):
        """A long rollout, in which old workers keep restarting beside new ones."""
        for _ in range(12):
            self.release = self.rng.choice([1, 2])
            self.replace(self.rng.choice(self.workers))
            await asyncio.sleep(self.rng.choice([1, 4, 10]))
        await self.roll_out([2])

    async def on_any_run(self, operation, *args):
        if self.oracle.records:
            await operation(self.rng.choice([*self.oracle.records]), *args)

    def plan(self):
        rng, client = self.rng, self.client

        def soon():
            return rng.choice([rng.uniform(0, 3), rng.uniform(0, 30), rng.uniform(0, STORM)])

        overlaps = rng.random() < 0.15
        patches = [("choice", 5), ("choice", 20)] if overlaps else []
        # What arrives while a failing run cleans up is what a retry has to record again.
        fails = self.bounds and rng.random() < 0.25
        failure = [("finally", [("step", "fatal")], [("sleep", 5)])] if fails else []
        for id in programs.ROOTS[: rng.choice([1, 1, 2, 3])]:
            arguments = [
                id,
                encode(failure + programs.block(rng) + patches),
                rng.choice([0, 0, 0, 1]),
            ]
            for _ in range(rng.choice([1, 2])):
                self.later(0, client.start, Start(id, "main", arguments, {}, {}, "sim"))
            if fails:
                self.later(rng.uniform(20, STORM), client.retry, id)
        for number in range(rng.randint(0, 6)):
            name = rng.choice(programs.SIGNALS)
            self.later(soon(), self.on_any_run, self.signal, name, f"outside {number}")
        if self.bounds:
            for number in range(rng.randint(0, 10)):
                name = rng.choice(programs.SIGNALS)
                self.later(rng.uniform(0, 3), self.on_any_run, self.signal, name, f"heap {number}")
        meddling = (self.pause,), (client.cancel,), (client.cancel, True), (client.retry,)
        for operation, chance in zip(meddling, (0.25, 0.2, 0.08, 0.5), strict=True):
            if rng.random() < chance:
                self.later(soon(), self.on_any_run, *operation)
        if overlaps:
            self.later(0, self.overlap)
        elif rng.random() < 0.3:
            self.later(soon(), self.roll_out, rng.choice([[2], [0, 1], [0, 2]]))

    async def live(self):
        rng, link = self.rng, Link(self)
        self.time_limit = rng.choice([50, 900])
        self.workers = [self.boot() for _ in range(rng.randint(1, 3))]
        self.client = Control(Table(link, link.clock, rng.randbytes))
        self.client.host(self.releases[1], link)
        self.plan()
        asyncio.get_running_loop().call_later(rng.uniform(0, 60), self.sweep)
        try:
            await asyncio.sleep(STORM)
            self.calm = True
            await asyncio.gather(*self.errands)
            await self.finish()
            truth = Control(Table(self.store))
            unread = {id: (await truth.info(id)).unread for id in self.oracle.records}
            self.oracle.check_signals(unread)
        finally:
            self.workers = []
            for process in self.everyone:
                process.kill()
            for process in self.everyone:
                await process.engine.close()

    async def finish(self):
        """Every run must end, given only the signals that it waits for without a timeout."""
        oracle, idle, fed = self.oracle, 0, 0
        while not (oracle.broken or self.errors):
            runs = [StoredRun.of(record) for record in oracle.records.values()]
            unfinished = [
                run for run in runs if run.record.status not in FINAL or run.record.due_at
            ]
            if not unfinished:
                return
            for record, state in unfinished:
                for name in programs.SIGNALS:
                    waits = record.status == "waiting" and f"signal {name}" in state.waits
                    if waits and state.wake_at is None and not oracle.unconsumed(record.id, name):
                        fed += 1
                        self.later(0, self.signal, record.id, name, f"last {fed}")
            before = oracle.seen["Settled"]
            await asyncio.sleep(30)
            idle = idle + 30 if oracle.seen["Settled"] == before else 0
            record, state = unfinished[0]
            if any(is_backing_off(run) for run in unfinished):
                idle = 0
            oracle.expect(idle < PATIENCE, f"{record.id} never ends: {record.status}, {state}")


async def call_at_once(fn, /, *args, **kwargs):
    """Stands in for the thread of a lambda, whose timing no seed could repeat."""
    return fn(*args, **kwargs), None


def is_backing_off(run):
    """Whether it stalled in the storm, so often that its next try may be a long way off."""
    record, state = run
    stalled_in_storm = record.status == "stalled" and state.at < EPOCH + STORM + MAX_SKEW
    return stalled_in_storm and record.due_at > true_time()


def simulate(seed):
    """What the seed exercised. Raises AssertionError, with the seed, if a promise was broken."""
    world = World(seed)
    logging.disable(logging.CRITICAL)
    try:
        with (
            mock.patch("torpor.engine.attempt.in_thread", call_at_once),
            contextlib.ExitStack() as patches,
            asyncio.Runner(loop_factory=VirtualLoop) as runner,
        ):
            for name, bound in world.bounds.items():
                patches.enter_context(mock.patch(name, bound))
            runner.run(world.live())
    except Exception as error:
        world.errors.append(error)
    finally:
        logging.disable(logging.NOTSET)
    again = f"python -m tests.simulation --first {seed} --seeds 1"
    if world.oracle.broken:
        raise AssertionError(f"Seed {seed}: {world.oracle.broken[0]}\n    {again}")
    if world.errors:
        raise AssertionError(f"Seed {seed}: the engine raised.\n    {again}") from world.errors[0]
    return world.oracle.seen
