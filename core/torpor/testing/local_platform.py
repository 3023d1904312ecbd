"""What every platform's pytest fixture shares: a blocking client, and a clock that the test moves.

A platform's fixture puts its real handler and emulated services behind `LocalPlatform`, and says
in `_move` how its timer makes the next delivery.
"""

import abc
import functools
import math
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, TypeVar

from torpor.client.blocking import Portal, SyncClient
from torpor.client.client import Client
from torpor.client.run import Run, is_over, question_timeout
from torpor.model.backend import Backend
from torpor.model.duration import Duration, to_seconds
from torpor.model.times import later, to_datetime
from torpor.model.views import StreamPage
from torpor.testing.waiting import Condition, NeverEnds, next_items

T = TypeVar("T")

_MAX_MOVES = 2_000
_HEAD_START = 600


class VirtualClock:
    """Gives `now`, in seconds since 1970, until that is set again."""

    def __init__(self) -> None:
        # Ahead of the real one, by which a client from `torpor.connect` makes runs due.
        self.now = float(math.ceil(time.time() + _HEAD_START))

    def __call__(self) -> float:
        return self.now


class LocalPlatform(SyncClient, abc.ABC):
    """A blocking client. On a virtual clock, only `advance`, `result`, `ask` and `stream` run code.

    Args:
        portal: The event loop of `backend`.
        backend: What the client talks to.
        clock: None for real time, in which the platform delivers by itself.
        close: Stops the emulators.
    """

    def __init__(
        self,
        portal: Portal,
        backend: Backend,
        clock: VirtualClock | None,
        close: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(portal, Client(backend), close)
        self._backend = backend
        self._virtual = clock

    def now(self) -> datetime:
        """The platform's time."""
        return to_datetime((self._virtual or time.time)())

    def advance(self, duration: Duration) -> None:
        """Let time pass, and deliver all that falls due on the way."""
        clock = self._virtual
        if clock is None:
            time.sleep(to_seconds(duration))
            return
        until = later(clock.now, to_seconds(duration))

        async def advance() -> None:
            while await self._move(clock, until):
                pass
            clock.now = until

        self._portal.wait(advance())

    @abc.abstractmethod
    async def _move(self, clock: VirtualClock, until: float) -> bool:
        """Set the clock to the next delivery, and make it. False if there is none by `until`."""

    async def _result(self, run: Run[T], timeout: Duration | None) -> T:
        if self._virtual is None:
            return await run.result(timeout)
        await self._deliver_until(self._virtual, run.id, timeout)
        return await run.result(0)

    async def _ask(
        self, run: Run[Any], name: str, payload: Any, timeout: Duration, key: str | None
    ) -> Any:
        if self._virtual is None:
            return await super()._ask(run, name, payload, timeout, key)
        seconds = question_timeout(timeout)
        question = (await run._put(name, payload, key)).question
        read = functools.partial(self._backend.answer, run.id, question, wait=0)

        async def is_answered() -> bool:
            return (await read()).status != "pending"

        await self._deliver_until(self._virtual, run.id, seconds, is_answered)
        return run._read_answer(name, await read())

    async def _next_items(self, id: str, after: int | None) -> StreamPage:
        if self._virtual is None:
            return await super()._next_items(id, after)
        deliver = functools.partial(self._deliver_until, self._virtual, id, None)
        return await next_items(self._backend, id, after, deliver)

    async def _deliver_until(
        self,
        clock: VirtualClock,
        id: str,
        timeout: Duration | None,
        is_enough: Condition | None = None,
    ) -> None:
        """Make deliveries until the run is over, `is_enough` says so, or the timeout has passed."""
        until = math.inf if timeout is None else later(clock.now, to_seconds(timeout))
        for _ in range(_MAX_MOVES):
            if is_over(await self._backend.outcome(id)) or (is_enough and await is_enough()):
                return
            if not await self._move(clock, until):
                if timeout is None:
                    raise NeverEnds(f'Run "{id}" can never end: nothing will invoke the function.')
                clock.now = until
                return
        raise NeverEnds(f'Run "{id}" has not ended after {_MAX_MOVES:,} deliveries.')
