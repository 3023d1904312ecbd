"""Real engines on a store that can be watched and made to fail, with a clock set by hand."""

import asyncio

from tests.behaviour.support import START
from torpor import Client, current_step
from torpor.engine import Engine
from torpor.model.memory import MemoryStore


class Tap:
    """One process's connection to a store. It lists the calls, and lets a test stand in for one."""

    def __init__(self, store):
        self._store, self.calls, self.pages = store, [], []
        self.around = {}
        """By method: an async function that is given the real method, and its arguments."""

    def __getattr__(self, name):
        method = getattr(self._store, name)

        async def call(*args, **kwargs):
            self.calls.append(name)
            if name == "commit":
                self.pages.append(args[2] or "")
            if name in self.around:
                return await self.around[name](method, *args, **kwargs)
            return await method(*args, **kwargs)

        return call

    def once(self, name, stand_in):
        """Have `stand_in(call)` make, or not make, the next call of that method."""

        async def around(method, *args, **kwargs):
            del self.around[name]
            return await stand_in(lambda: method(*args, **kwargs))

        self.around[name] = around


class Bell:
    """A timer that only writes down what it was asked to ring, and when."""

    address = "bell://"

    def __init__(self):
        self.rings = []

    async def ring(self, ring, at):
        self.rings.append((ring, at))

    async def close(self):
        pass


class Stage:
    def __init__(self):
        self.store, self.bell, self.now = MemoryStore(), Bell(), START.timestamp()
        self._engines, self._tasks = [], []

    def engine(self, app, **options):
        """As a new process would make it. Its `store` is a Tap."""
        options = {"linger": 0, "clock": lambda: self.now} | options
        self._engines.append(Engine(app, Tap(self.store), self.bell, **options))
        return self._engines[-1]

    async def start(self, app, workflow, *args, id="run"):
        """Start a run, from a process of its own."""
        engine = self.engine(app)
        await engine.deploy()
        return await Client(engine.control).start(id, workflow, *args)

    def wake(self, engine, id="run", budget=None):
        """Begin a wake, in the background."""
        self._tasks.append(asyncio.create_task(engine.wake(id, budget)))
        return self._tasks[-1]

    async def due_in(self, id="run"):
        due_at = (await self.store.load(id)).due_at
        return None if due_at is None else due_at - self.now

    async def wait_until_due(self, id="run"):
        self.now = max(self.now, (await self.store.load(id)).due_at)

    async def aclose(self):
        for task in self._tasks:
            await kill(task)
        for engine in self._engines:
            await engine.close()


class Gate:
    """A step, `work`, whose attempts each wait until the test lets them end."""

    def __init__(self):
        self.attempts, self.keys, self.running, self._ends = [], [], [], []

    async def work(self, name="work"):
        self.attempts.append((name, current_step().attempt))
        self.keys.append(current_step().key)
        self._ends.append(asyncio.get_running_loop().create_future())
        self.running.append(name)
        try:
            return await self._ends[-1]
        finally:
            self.running.remove(name)

    async def reached(self, attempts):
        await until(lambda: len(self.attempts) >= attempts)

    def end(self, value=None, attempt=-1):
        self._ends[attempt].set_result(value)


async def until(check):
    async with asyncio.timeout(60):
        while not check():
            await asyncio.sleep(0.001)


async def kill(wake):
    """End a wake as the death of its process would: it records nothing more."""
    wake.cancel()
    await asyncio.wait([wake])


async def die_in_mid_write(stage, worker, id, method):
    """Kill a wake as it calls that method of the store. Gives the write, which is not yet made."""
    in_flight = []

    async def delayed(write):
        in_flight.append(write)
        await asyncio.Event().wait()

    worker.store.once(method, delayed)
    wake = stage.wake(worker, id)
    await until(lambda: in_flight)
    await kill(wake)
    return in_flight[0]


async def status(run):
    return (await run.info()).status
