"""What every kind of seed has: workers, a store, faults, and a way to fail.

Faults that are spread evenly seldom hit the one call at which a race can happen. So half of the
seeds have a **weak spot**: one method of the store, for one kind of record, at which processes
freeze and die far more often.
"""

import asyncio
import contextlib
import functools
import gc
import itertools
import pkgutil
import random
from collections import Counter

from tests.simulation.clock import VirtualLoop, true_time
from tests.simulation.faults import Process
from torpor.model.journal_text import read_page
from torpor.model.logs import log
from torpor.model.memory import MemoryStore

_GUARDED_SHARE = 0.1
"""In how many of the seeds the guard's hooks watch the workflows. They have no part in a race."""
_resolve = functools.cache(pkgutil.resolve_name)


class Scenario:
    """One seed. A subclass gives `rates` and `live`."""

    current = None
    """The seed that is running. Apps are built once, so their code finds it here."""
    rates: dict[str, float]
    """For each fault, its chance at each point where it can happen."""

    is_traced = False
    weak_spots = ()

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.loop = VirtualLoop()
        # Each seed has only some kinds of fault, so that a rare one is not drowned by the rest.
        self._chances = {name: rate for name, rate in self.rates.items() if rng.random() < 2 / 3}
        self.traits = {*self._chances}
        """Its kinds of fault, and whatever else sets this seed apart before it has run."""
        self.weak_method = None
        if self.weak_spots and rng.random() < 0.5:
            spot = rng.choice(self.weak_spots)
            self.weak_method, self._weak_kind = spot.split()
            self.traits.add(spot)
        self.has_skew = "skew" in self._chances
        self.bills_for_due_times = rng.random() < 0.3
        self.timer_states_its_range = rng.random() < 0.2
        self.process_numbers = itertools.count(1)
        self.store = MemoryStore()
        self.is_calm = False
        self.is_down = False
        self.outages = []
        self.workers = []
        self.engines = []
        self.seen = Counter()
        self.broken = []
        self.errors = []
        self.patches = {
            # A real thread has a timing that no seed could repeat.
            "torpor.engine.attempt.in_thread": _call_at_once,
            # Or each process that boots would read the simulation's own files.
            "torpor.engine.engine.build_of": lambda app: app.simulated_build,
        }
        """What stands in for these names of the product while the seed runs."""
        # No simulated store has these protocols, and Python 3.11 is slow to find that out.
        for protocol in "Watchable", "EndWatchable", "Reserving":
            self.patches[f"torpor.control.table.{protocol}"] = ()
        if rng.random() >= _GUARDED_SHARE:
            self.patches["torpor.interpreter.hooks.start"] = lambda watcher: None

    async def live(self):
        raise NotImplementedError

    def expect(self, holds, complaint):
        if not holds:
            self.broken.append(complaint)
            if self.is_traced:
                print("BROKEN:", complaint)

    def trace(self, process, method, args, result):
        """Print a write, which the store has just applied or refused."""
        record, *details = args[method == "commit" :]
        if method in ("create", "commit"):
            page = details[0]
            entries = read_page(page)[1] if page else []
            details = [record.status, f"due {record.due_at}", record.state, *entries]
        when = f"{self.loop.time():9.3f}"
        print(when, process.name, method, record.id, f"-> {result}", *details)

    def happens(self, fault):
        if fault in self._chances and self.rng.random() < self._chances[fault]:
            self.seen[fault] += 1
            return True
        return False

    def is_weak_for(self, record_or_id):
        id = getattr(record_or_id, "id", record_or_id)
        return self._weak_kind == (id.partition("/")[0] if "/" in id else "run")

    def freeze(self, is_weak):
        """For how many seconds a call is held up."""
        return self.rng.uniform(5, 50)

    def calm_down(self):
        """From now on there are no faults, apart from the wrong clocks."""
        self.is_calm = True
        self._chances = {}

    def boot(self, app):
        self.workers.append(Process(self, app))
        return self.workers[-1]

    def stop(self, worker):
        worker.kill()
        self.workers.remove(worker)

    def deliver(self, ring):
        if self.workers:
            worker = self.rng.choice(self.workers)
            worker.invoke(worker.engine.wake, ring, self.budget(worker))

    def budget(self, worker):
        """The time limit of an invocation."""
        return

    async def go_down(self, seconds):
        """Take the store away from everybody."""
        self.outages.append((true_time(), true_time() + seconds))
        self.is_down = True
        await asyncio.sleep(seconds)
        self.is_down = False
        self.seen["outage"] += 1

    def run(self):
        """Live through the seed. What went wrong is then in `broken` and `errors`."""
        with contextlib.ExitStack() as stack:
            for name, value in self.patches.items():
                module, _, attribute = name.rpartition(".")
                owner = _resolve(module)
                stack.callback(setattr, owner, attribute, getattr(owner, attribute))
                setattr(owner, attribute, value)
            # `logging.disable` would go through every logger of the process.
            stack.callback(setattr, log, "disabled", log.disabled)
            log.disabled = True
            if gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            Scenario.current = self
            runner = stack.enter_context(asyncio.Runner(loop_factory=lambda: self.loop))
            try:
                runner.get_loop().run_until_complete(self._live_and_end())
            except AssertionError as error:
                self.broken.append(str(error) or "an assertion of the product failed")
                self.errors.append(error)
            except Exception as error:
                self.errors.append(error)

    async def _live_and_end(self):
        try:
            await self.live()
        finally:
            for worker in [*self.workers]:
                self.stop(worker)
            for engine in self.engines:
                await engine.close()


async def _call_at_once(fn, /, *args, **kwargs):
    return fn(*args, **kwargs), None
