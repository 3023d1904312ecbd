"""A function that queues its own sweeps, since Vercel's cron is too rare to do it.

Each wake and each call of the API first queues a sweep for the next whole minute. Each sweep
queues another for just after the next record is due, or else for the end of the idle period. So a
busy app is swept every minute, and an idle one leaves its database alone, to scale to zero.

Sweeps fall on whole minutes, and the queue drops a repeat. So there is one chain of them, however
many instances there are. A sweep that cannot queue the next one fails, and so is delivered again.
"""

import contextlib
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence

from torpor.engine import Budget, Engine
from torpor.model.backend import Backend
from torpor.model.logs import log
from torpor.model.timer import Ring
from torpor.model.times import Clock
from torpor_http.function import Function, Identity
from torpor_http.triggers import OnEvent

SWEEP = Ring("sweep/", None)
"""The ring that asks for a sweep. Its id is that of no record."""

_MINUTE = 60
_MARGIN = 15
"""The seconds that a write gets to be made, and a ring to arrive, before a sweep looks."""


class SelfSweepingFunction(Function):
    """A `Function` whose `wake` also takes the ring `SWEEP`.

    Args:
        engines: As for `Function`.
        ring_once: Has a ring delivered at a time, once, however often it is called for that time.
        idle: The most seconds between two sweeps. None lets the chain end when nothing is due.
        clock: Gives the seconds since 1970.
        on_event: As for `Function`.
    """

    def __init__(
        self,
        engines: Callable[[], Awaitable[Sequence[Engine]]],
        ring_once: Callable[[Ring, float], Awaitable[None]],
        idle: float | None,
        clock: Clock,
        on_event: OnEvent | None = None,
    ) -> None:
        super().__init__(engines, on_event)
        self._ring_once = ring_once
        self._idle = idle
        self._clock = clock
        self._queued: set[float] = set()

    async def deploy(self, rung: Sequence[str] = ()) -> Identity:
        """As `Function.deploy`. Every wake and event begins with this, so it queues the sweep."""
        await self._sweep_soon()
        return await super().deploy(rung)

    async def backend(self, *, deploy: bool = True) -> Backend:
        """As `Function.backend`, after queueing a sweep for what the caller may write."""
        await self._sweep_soon()
        return await super().backend(deploy=deploy)

    async def wake(self, ring: Ring, budget: Budget | None) -> None:
        """As `Function.wake`. For `SWEEP`, it sweeps and queues the next one, or raises."""
        if ring != SWEEP:
            await super().wake(ring, budget)
            return
        await self.keep_sweeping()
        await self.sweep(budget, late=_MARGIN)
        for engine in await self._engines():
            table = engine.control.table
            until = self._clock() + (self._idle or 60 * _MINUTE)
            for due in await table.retry_unavailable(table.store.due, engine.app.name, until, 1):
                await self._queue_sweep(max(due.at, self._clock()) + _MARGIN)
        await self._queue_idle_sweep()

    async def keep_sweeping(self) -> None:
        """See that a sweep is queued for the end of this idle period. It reads no store."""
        with _logging_failure():
            await self._queue_idle_sweep()

    async def _sweep_soon(self) -> None:
        await self._engines()  # With no store, the sweep would fail for as long as it is retried.
        with _logging_failure():
            await self._queue_sweep(self._clock() + _MARGIN)

    async def _queue_idle_sweep(self) -> None:
        if self._idle is not None:
            # Without the margin, a sweep that came a moment early would queue only itself again.
            period = (self._clock() + _MARGIN) // self._idle
            await self._queue_sweep((period + 1) * self._idle)

    async def _queue_sweep(self, earliest: float) -> None:
        at = math.ceil(earliest / _MINUTE) * _MINUTE
        if at in self._queued:
            return
        await self._ring_once(SWEEP, at)
        now = self._clock()
        self._queued = {time for time in self._queued if time > now} | {at}


@contextlib.contextmanager
def _logging_failure() -> Iterator[None]:
    """The work in hand goes on: it may need no ring, and the next request tries again."""
    try:
        yield
    except Exception as error:
        log.error("Could not queue the next sweep: %s", error)
