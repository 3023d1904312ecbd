"""`LocalAws` for tests, and `emulate` for `torpor run --on aws`."""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from torpor.client.blocking import Portal, SyncClient
from torpor.client.client import Client, Run, is_over
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.engine import Observer
from torpor.model.backend import Backend
from torpor.model.duration import Duration, to_seconds
from torpor.model.times import LATEST, later, to_datetime
from torpor.testing.world import NeverEnds
from torpor.workflow.app import App
from torpor_aws.testing.emulator import Emulator
from torpor_aws.testing.pump import SWEEP, SWEEP_EVERY, Invocation, Pump

T = TypeVar("T")

_MAX_MOVES = 2_000
_HEAD_START = 600


class _VirtualClock:
    def __init__(self) -> None:
        # Ahead of the real one, by which a client from `torpor.connect` makes runs due.
        self.now = float(math.ceil(time.time() + _HEAD_START))

    def __call__(self) -> float:
        return self.now


class LocalAws(SyncClient):
    """A blocking client, with the real handler and emulated services behind it.

    On the virtual clock, nothing runs until `advance` or `result`, as in the Simulator.
    """

    def __init__(
        self, app: App, *, real_time: bool = False, warm: bool = False, timeout: Duration = 900
    ) -> None:
        """Each invocation has a fresh engine, unless `warm`. `timeout` is the function's."""
        self._virtual = None if real_time else _VirtualClock()
        self.emulator = Emulator(self._virtual or time.time)
        self.invocations: list[Invocation] = []
        self.sweeps = True
        """Whether the sweep runs each minute."""
        self.pump = Pump(
            self.emulator,
            app,
            self.invocations.append,
            warm=warm,
            timeout=to_seconds(timeout),
            linger=1 if real_time else 0,
        )
        self._control = control = _control(self.emulator, app)
        pump = self.pump
        emulator = self.emulator

        async def close() -> None:
            await asyncio.to_thread(pump.close)
            emulator.close()

        super().__init__(Portal(), Client(control), close)
        self.deploy(app)
        if real_time:
            pump.start(lambda: self.sweeps)

    def now(self) -> datetime:
        return to_datetime(self.emulator.clock())

    def advance(self, duration: Duration) -> None:
        """Let time pass, and deliver all that falls due on the way."""
        if self._virtual is None:
            time.sleep(to_seconds(duration))
            return
        until = later(self._virtual.now, to_seconds(duration))

        async def advance() -> None:
            while await self._move(until):
                pass

        self._portal.wait(advance())

    def deploy(self, app: App) -> None:
        """Put new code under the runs, and have the sweep invoke it once."""
        self.pump.app = app
        self._control.host(app, self.emulator.wiring(self.emulator.services)[1])
        self.invoke(SWEEP)

    def invoke(self, event: Any) -> Any:
        """Call the handler with an event of your own."""
        return self._portal.wait(asyncio.to_thread(self.pump.invoke, event))

    def deliver_each_ring(self, times: int) -> None:
        """From now on: 0 drops every ring, 2 doubles it, and 1 is the rule."""
        self.pump.copies = times

    async def _result(self, run: Run[T], timeout: Duration | None) -> T:
        if self._virtual is None:
            return await run.result(timeout)
        until = math.inf if timeout is None else later(self._virtual.now, to_seconds(timeout))
        for _ in range(_MAX_MOVES):
            if is_over(await self._control.outcome(run.id)):
                return await run.result(0)
            if not await self._move(until):
                if timeout is not None:
                    return await run.result(0)
                raise NeverEnds(f'Run "{run.id}" can never end: nothing will invoke the function.')
        raise NeverEnds(f'Run "{run.id}" has not ended after {_MAX_MOVES:,} deliveries.')

    async def _move(self, until: float) -> bool:
        """Make the next delivery. False, with the clock at `until`, if there is none by then."""
        assert self._virtual is not None
        clock = self._virtual
        pump = self.pump
        ring_at = max(await asyncio.to_thread(pump.next_time), clock.now)
        sweep_at = await self._next_sweep(min(ring_at, until))
        at = min(ring_at, sweep_at)
        if at > until or at == math.inf:
            clock.now = clock.now if until == math.inf else until
            return False
        clock.now = at
        for batch in await asyncio.to_thread(pump.due_batches):
            await asyncio.to_thread(pump.deliver, batch)
        if sweep_at < ring_at:
            await asyncio.to_thread(pump.invoke, SWEEP)
        return True

    async def _next_sweep(self, by: float) -> float:
        """Sweeps that would find nothing are left out: a year has half a million."""
        next_minute = (self.emulator.clock() // SWEEP_EVERY + 1) * SWEEP_EVERY
        if self.sweeps and next_minute <= by:
            for due in await self._control.table.store.due(self.pump.app.name, LATEST, 1):
                return max(math.ceil(due.at / SWEEP_EVERY) * SWEEP_EVERY, next_minute)
        return math.inf


@contextlib.asynccontextmanager
async def emulate(
    app: App,
    *,
    observers: Sequence[Observer] = (),
    on_invocation: Callable[[str], object] = lambda line: None,
) -> AsyncIterator[Backend]:
    """Work the app by the real clock, with a fresh engine for each invocation."""
    numbers = itertools.count(1)

    def tell(invocation: Invocation) -> None:
        if invocation.runs:
            left = ", ".join(f'"{run.id}" is {run.status}' for run in invocation.runs)
            took = f"{invocation.seconds:.2f} s"
            on_invocation(f"Lambda invocation {next(numbers)} ended after {took}: {left}")

    emulator = await asyncio.to_thread(Emulator)
    pump = Pump(emulator, app, tell, observers=observers)
    try:
        await asyncio.to_thread(pump.invoke, SWEEP)
        pump.start()
        yield _control(emulator, app)
    finally:
        await asyncio.to_thread(pump.close)
        await asyncio.to_thread(emulator.close)


def _control(emulator: Emulator, app: App) -> Control:
    store, timer = emulator.wiring(emulator.services)
    control = Control(Table(store, emulator.clock))
    control.host(app, timer)
    return control
