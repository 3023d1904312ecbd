"""A process's view of the store and the timer, with everything that can go wrong with them."""

import asyncio
import functools
import math

from tests.simulation.clock import EPOCH
from torpor.engine import Engine
from torpor.model.errors import StoreUnavailable

MAX_SKEW = 1.0
"""No process's clock is further than this from the true time."""
USUAL_SKEW = 0.99 * MAX_SKEW
"""None is, unless its skew is chosen."""
_LATENCIES = (0.001, 0.02, 0.3)
_RANGE = 45
_RANGE_WHEN_CALM = 900
"""Like a real timer, this one rings early for a time that is more than so many seconds off."""


class Crash(BaseException):
    pass


def _over_the_network(name, writes=False):
    """The store's method of that name. A process may die on either side of a write."""

    async def call(self, *args, **kwargs):
        world = self.world
        is_weak = name == world.weak_method and world.is_weak_for(args[0])
        if seconds := self._travel(is_weak):
            arrives_at = world.loop.time() + seconds
            try:
                await asyncio.sleep(seconds)
            except asyncio.CancelledError:
                # Its sender has died, or given up. That does not call the request back.
                if writes and world.happens("late request"):
                    world.loop.call_at(arrives_at, self._land, name, args, kwargs)
                raise
        if writes:
            self.may_crash(is_weak)
        if world.is_down or world.happens("lost request"):
            raise StoreUnavailable("The request was lost.")
        result = await getattr(world.store, name)(*args, **kwargs)
        world.seen["writes" if writes else "reads"] += 1
        if writes:
            if world.is_traced:
                world.trace(self, name, args, result)
            self.may_crash(is_weak)
        if seconds := self._travel(is_weak):
            await asyncio.sleep(seconds)
        if world.is_down or world.happens("lost reply"):
            raise StoreUnavailable("The reply was lost.")
        return result

    return call


class Link:
    """The store and the timer, over a bad network, from a machine that has a wrong clock."""

    address = "simulation://"
    can_search = True

    def __init__(self, world, skew=None):
        if skew is None:
            skew = world.rng.uniform(-USUAL_SKEW, USUAL_SKEW) if world.has_skew else 0
        self.world = world
        self.name = f"process {next(world.process_numbers)}"
        self.is_dead = False
        self.bills_for_due_times = world.bills_for_due_times
        self.longest_delay = _RANGE if world.timer_states_its_range else math.inf
        self._loop = world.loop
        self._epoch = EPOCH + skew
        self._stale_due = []

    def clock(self):
        return self._epoch + self._loop.time()

    def may_crash(self, is_weak=False):
        if not self.is_dead and self.world.happens("weak crash" if is_weak else "crash"):
            self.die()
        if self.is_dead:
            raise Crash

    def die(self):
        self.is_dead = True

    def _travel(self, is_weak):
        """For how many seconds the caller has yet to sleep, while its message is on the way."""
        world = self.world
        if world.happens("weak freeze" if is_weak else "freeze"):
            return world.freeze(is_weak)
        draw = world.rng.random()
        if draw >= 0.4:
            return 0
        seconds = _LATENCIES[int(draw / 0.4 * len(_LATENCIES))]
        return seconds if self.is_dead or not self._loop.skip(seconds) else 0

    def _land(self, method, args, kwargs):
        async def write():
            result = await getattr(self.world.store, method)(*args, **kwargs)
            if self.world.is_traced:
                self.world.trace(self, method, args, f"{result}, late")

        self._loop.create_task(write())

    create = _over_the_network("create", writes=True)
    commit = _over_the_network("commit", writes=True)
    append = _over_the_network("append", writes=True)
    delete = _over_the_network("delete", writes=True)
    load = _over_the_network("load")
    read_journal = _over_the_network("read_journal")
    read_inbox = _over_the_network("read_inbox")
    backlog = _over_the_network("backlog")
    list = _over_the_network("list")
    count = _over_the_network("count")
    _fresh_due = _over_the_network("due")

    async def due(self, *args):
        stale = self._stale_due
        self._stale_due = await self._fresh_due(*args)
        return stale if self.world.happens("lag") else self._stale_due

    async def ring(self, ring, at):
        world = self.world
        self.may_crash()
        longest = _RANGE_WHEN_CALM if world.is_calm else _RANGE
        delay = min(max(at - EPOCH - self._loop.time(), 0), longest)
        for _ in range(0 if world.happens("lost ring") else 1 + world.happens("doubled ring")):
            late = world.rng.uniform(0, 40) if world.happens("late ring") else 0.01
            self._loop.call_later(delay + late, world.deliver, ring)

    async def close(self):
        pass


class Process(Link):
    """A worker. When it dies, the world replaces it."""

    def __init__(self, world, app):
        super().__init__(world)
        self.app = app
        self._tasks = {}

    @functools.cached_property
    def engine(self):
        """Made at first use, since many a process is replaced before it gets any work."""
        rng = self.world.rng
        engine = Engine(
            self.app,
            self,
            self,
            cache=rng.choice([0, 1, 100]),
            linger=rng.choice([0, 1]),
            holder=self.name,
            clock=self.clock,
            entropy=rng.randbytes,
        )
        self.world.engines.append(engine)
        return engine

    @property
    def is_at_work(self):
        return bool(self._tasks)

    def invoke(self, operation, *args):
        task = self._loop.create_task(self._invocation(operation, args))
        self._tasks[task] = None

    async def _invocation(self, operation, args):
        task = asyncio.current_task()
        try:
            await operation(*args)
        except (Crash, StoreUnavailable):
            pass
        except Exception as error:
            self.world.errors.append(error)
        finally:
            del self._tasks[task]

    def die(self):
        self.world.replace(self)

    def kill(self):
        self.is_dead = True
        for task in self._tasks:
            task.cancel()
