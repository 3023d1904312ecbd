"""`AttemptWatchdog`: an attempt's `timeout` and `heartbeat`.

The steps of many runs share one event loop. While one of them blocks it, the others can do nothing,
so that time must not count against them. The watchdog therefore ticks. A tick that comes late shows
how long the loop was blocked, and the limits move on by the part that was not the attempt's own.
"""

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any

_LONGEST_TICK = 0.25
_TICKS_IN_A_LIMIT = 20
_ORDINARY_LATENESS = 0.02


class AttemptWatchdog:
    """Calls `on_expiry` with the reason, at most once. The limits are in seconds, or None."""

    def __init__(
        self, timeout: float | None, heartbeat: float | None, on_expiry: Callable[[str], None]
    ) -> None:
        self._timeout = timeout
        self._heartbeat = heartbeat
        self._on_expiry = on_expiry
        self._loop = asyncio.get_running_loop()
        self._started_at = self._heard_at = self._tick_at = self._loop.time()
        self._own_time = 0.0
        """For how long the attempt itself has had the loop since the last tick."""
        self._timer: asyncio.TimerHandle | None = None
        self._tick()

    def heard(self) -> None:
        """Note a heartbeat. Any thread may call it."""
        self._heard_at = self._loop.time()

    def stop(self) -> None:
        """The attempt has ended."""
        if self._timer is not None:  # A tiny limit can be over at the first tick.
            self._timer.cancel()

    @types.coroutine
    def timed(self, work: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await the attempt's work, and add up the time for which that has the loop."""
        steps = work.__await__()
        resume: Callable[[Any], Any] = steps.send
        given: Any = None
        while True:
            began = self._loop.time()
            try:
                awaited = resume(given)
            except StopIteration as returned:
                return returned.value
            finally:
                self._own_time += self._loop.time() - began
            try:
                given = yield awaited
                resume = steps.send
            except BaseException as error:
                given = error
                resume = steps.throw

    def _tick(self) -> None:
        now = self._loop.time()
        blocked_by_others = now - self._tick_at - self._own_time
        self._own_time = 0
        if blocked_by_others > _ORDINARY_LATENESS:
            self._started_at += blocked_by_others
            self._heard_at = min(self._heard_at + blocked_by_others, now)
        limits = []
        if self._timeout:
            limits.append((self._started_at, self._timeout, "took longer than its timeout of"))
        if self._heartbeat:
            limits.append((self._heard_at, self._heartbeat, "sent no heartbeat for"))
        self._tick_at = now + _LONGEST_TICK
        for since, limit, words in limits:
            if now >= since + limit:
                self._on_expiry(f"{words} {limit:g} s")
                return
            self._tick_at = min(self._tick_at, since + limit, now + limit / _TICKS_IN_A_LIMIT)
        self._timer = self._loop.call_at(self._tick_at, self._tick)
