"""The kinds of `Runs`. They differ in what their programs have, and in what the operator does."""

import asyncio

from tests.simulation import programs
from tests.simulation.clock import EPOCH, true_time
from tests.simulation.oracles.events import KEEPS
from tests.simulation.runs import Runs
from tests.simulation.storm import EVENT_SPOTS, LIMIT_SPOTS, PATIENCE, STORM, STREAM_SPOTS
from torpor.model.start_options import NO_OPTIONS, StartOptions


class Core(Runs):
    """Steps, sleeps, races, signals, children, cancels, restarts, retries and deploys."""

    grammar = programs.CORE
    sizes = (1, 1, 2, 3)
    overlap_share = 0.15

    def plan(self):
        rng = self.rng
        overlaps = rng.random() < self.overlap_share
        # The builds differ in these: in a patch, and in the key that a method's object holds.
        changed = [("choice", 5), ("choice", 20), ("step", "slow", "", "method")]
        # What arrives while a failing run cleans up is what a retry has to record again.
        fails = self.has_small_bounds and rng.random() < 0.25
        failure = [("finally", [("step", "fatal")], [("sleep", 5)])] if fails else []
        for id in programs.ROOTS[: rng.choice(self.sizes)]:
            program = failure + self.grammar.program(rng) + (changed if overlaps else [])
            details = id, program, rng.choice([0, 0, 0, 1]), *self.workflow_and_options()
            for _ in range(rng.choice([1, 2])):
                self.start(0, *details)
            if fails:
                self.later(rng.uniform(20, STORM), self.retry, id)
        for _ in range(rng.randint(0, 6)):
            self.meddle(1, self.message(), rng.choice(programs.SIGNALS))
        for _ in range(rng.randint(0, 10) if self.has_small_bounds else 0):
            name = rng.choice(programs.SIGNALS)
            self.later(rng.uniform(0, 3), self.on_any_run, self.message(), name)
        self.meddle(0.25, self.pause)
        self.meddle(0.2, self.cancel)
        self.meddle(0.08, self.cancel, True)
        self.meddle(0.5, self.retry)
        if overlaps:
            self.later(0, self.overlap)
        elif rng.random() < 0.3:
            self.later(self.soon(), self.roll_out, rng.choice([[2], [0, 1], [0, 2]]))

    def workflow_and_options(self):
        return "free", NO_OPTIONS


class Everything(Core):
    """All that, with limits, events, questions, streams, forks, deletes, delays and outages."""

    grammar = programs.EVERYTHING
    sizes = (1, 2, 2, 3)
    overlap_share = 0.2
    weak_spots = (*Runs.weak_spots, *LIMIT_SPOTS, *EVENT_SPOTS, *STREAM_SPOTS, "commit question")

    def plan(self):
        super().plan()
        rng = self.rng
        for _ in range(rng.randint(0, 3)):
            self.later(self.soon(), self.publish, rng.choice([*KEEPS]))
        self.meddle(0.4, self.fork)
        self.meddle(0.15, self.fork)
        self.meddle(0.1, self.cancel, True)
        self.meddle(0.1, self.delete)
        self.meddle(0.2, lambda _: self.erase("r0"))
        if rng.random() < 0.1:
            self.later(rng.uniform(0, 30), self.go_down, rng.uniform(5, 60))

    def workflow_and_options(self):
        rng = self.rng
        options = StartOptions(priority=rng.choice([0, 0, 3]), delay=rng.choice([0, 0, 0, 0, 10]))
        return rng.choice(["free", "free", "limited"]), options

    def message(self):
        return self.rng.choice([self.signal, self.ask])


class Contention(Runs):
    """Many runs compete for a few limits."""

    small_share = 0
    weak_spots = ("commit run", "append run", "load run", *LIMIT_SPOTS)

    def plan(self):
        rng = self.rng
        # Some seeds only keep a rate full, which the others seldom do for long.
        rush = [("step", "long", rng.choice("def"))] * 3 if rng.random() < 0.3 else None
        for number in range(rng.randint(3, 6)):
            self.start(
                0 if rush else rng.choice([0, rng.uniform(0, 10), rng.uniform(0, STORM)]),
                f"r{number}",
                rush or programs.LIMITS.program(rng),
                rng.choice([0, 0, 0, 1]),
                rng.choice(["free", "limited"]),
                StartOptions(priority=rng.choice([0, 0, 0, 3, -2])),
            )
        self.meddle(0.5, self.pause)
        self.meddle(0.5, self.cancel)
        self.meddle(0.5, self.cancel, True)
        self.meddle(0.2, self.fork)
        for _ in range(rng.randint(0, 2)):
            self.meddle(1, self.retry)
        if rng.random() < 0.25:
            self.later(self.soon(), self.roll_out, [0, 1])


class Forking(Runs):
    """One run that does several things at once is forked again and again, and so are its forks."""

    small_share = 0.6
    weak_spots = ("create run", "commit run")

    def plan(self):
        rng = self.rng
        program = [("gather", programs.FORKED.program(rng), programs.FORKED.program(rng))]
        self.start(0, "r0", program, rng.choice([0, 0, 0, 1]), rng.choice(["free", "limited"]))
        for _ in range(rng.randint(0, 3)):
            self.meddle(1, rng.choice([self.signal, self.ask]), rng.choice(programs.SIGNALS))
        for _ in range(rng.randint(1, 4)):
            self.meddle(1, self.fork)
        self.meddle(0.2, self.cancel)


class Erasing(Runs):
    """A family is deleted while it grows."""

    weak_spots = ("create run", "create run", "delete run", "commit run")

    def plan(self):
        self.start(0, "r0", programs.FAMILY.program(self.rng), self.rng.choice([0, 0, 1]))
        self.meddle(0.5, self.ask, "a")
        self.meddle(0.6, self.delete)
        self.meddle(1, lambda _: self.erase("r0"))


class Streaming(Runs):
    """A reader follows a run that emits, and that is forked. Another such run is deleted."""

    small_share = 0.8
    weak_spots = ("commit run", *STREAM_SPOTS)

    def plan(self):
        rng = self.rng
        pause = rng.choice([0, 0.05, 2])
        program = [("emit",), ("step", "emits"), ("sleep", pause)] * 3
        self.start(0, "r0", program)
        self.start(0, "r1", program)
        self.later(rng.uniform(0, 1 + 10 * pause), self.erase, "r1")
        self.later(rng.uniform(0, STORM), self.fork_the_first)
        self.read = []
        self.later(0, self.follow)

    async def fork_the_first(self):
        await asyncio.wait(self._starts)
        await self.fork("r0")

    async def follow(self):
        await asyncio.wait(self._starts)
        pause = 2
        while true_time() < EPOCH + PATIENCE:
            page = await self.call("items", "r0", after=self.read[-1].offset if self.read else 0)
            self.read += page.items
            if page.ended:
                return
            pause = 2 if page.items else min(pause * 2, 16)
            await asyncio.sleep(pause)

    async def finish(self):
        await super().finish()
        self.expect(self.read == await self.streams.read("r0"), "a reader missed an item")
        for id, run in self.journals.runs.items():
            self.expect(run.record.status == "completed", f"{id} is {run.record.status}")
            order = [item.value[0].split(".")[1] for item in await self.streams.read(id)]
            self.expect(order == sorted(order), f"the items of {id} are out of order: {order}")
