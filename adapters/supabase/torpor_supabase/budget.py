"""Keeps the wakes of one instance, together, within Supabase's limit on CPU time.

An instance is killed once all its requests add up to 2 s, and is sent no new one after 1 s. So a
request can count on one second from when it was sent, which it shares with those sent beside it.

Nobody knows what a replay or a step will cost until it has run. So wakes take turns: one begins
only when the others are waiting for their steps' I/O, and only if its allowance is not spent by
then. Otherwise its run is handed over, untouched, to a later request.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from torpor.engine import Budget
from torpor.engine.attempt import Attempt

_ALLOWANCE = 0.5
"""The rest of the second is for the last steps, and for the driver, which is not metered."""
_MOST_STARTING = 2
"""How many runs may be between the choice of a step and its start, when it cannot be recalled."""
_LONGEST_TURN = 1
"""After so many seconds, a run that has started no step is taken to be waiting for something."""
_POLL_EVERY = 0.01


class Cpu:
    """The CPU time of an instance. `busy` gives the seconds that it has used."""

    def __init__(self, busy: Callable[[], float]) -> None:
        self.busy = busy
        self._queue = asyncio.Lock()
        self._starting: dict[str, float] = {}
        """By a run's id: when it got its turn to compute."""
        self._awake = 0
        self._last_ended_at = 0.0
        """What `busy` gave when a wake last ended."""

    @contextlib.asynccontextmanager
    async def turn(self, id: str, budget: "CpuBudget") -> AsyncIterator[bool]:
        """Wait until the record may be worked. Gives False if it must be handed over instead."""
        async with self._queue:
            while self.others_starting(id):
                await asyncio.sleep(_POLL_EVERY)
        # However slow the host is, one of the wakes that came together does its work.
        is_sharing_the_cpu = self._awake > 0 or self._last_ended_at > budget.sent_at
        if budget.is_spent and is_sharing_the_cpu:
            yield False
            return
        budget.run_id = id
        self.expect_step(id)
        self._awake += 1
        try:
            yield True
        finally:
            self._awake -= 1
            self._last_ended_at = self.busy()
            self._starting.pop(id, None)

    def expect_step(self, id: str) -> None:
        """Note that this run is about to compute."""
        self._starting[id] = time.monotonic()

    def others_starting(self, id: str) -> int:
        """How many other runs are about to compute."""
        since = time.monotonic() - _LONGEST_TURN
        return sum(other != id and at > since for other, at in self._starting.items())

    async def end_turn(self, attempt: Attempt, call_next: Callable[[], Awaitable[Any]]) -> Any:
        """Step middleware. The step keeps the event loop until it first waits."""
        self._starting.pop(attempt.run_id, None)
        return await call_next()


class CpuBudget(Budget):
    """Once the allowance is spent no step starts, and the run hands over to another request.

    Args:
        now: The time.
        seconds: How long the instance is sure to live.
        cpu: The instance's.
        sent_at: What `cpu.busy` gave when the request may have been sent, at the earliest.
    """

    def __init__(self, now: float, seconds: float, cpu: Cpu, sent_at: float) -> None:
        super().__init__(now, seconds)
        self._cpu = cpu
        self.sent_at = sent_at
        self.run_id: str | None = None
        """Set once a wake has had its turn. A sweep takes no turns."""

    @property
    def is_spent(self) -> bool:
        """Whether the instance has used this request's allowance, on whatever it was."""
        return self._cpu.busy() > self.sent_at + _ALLOWANCE

    def fits(self, now: float, timeout: float | None = None) -> bool:
        # However long its replay took, a wake gets one step, or the run would never advance.
        return super().fits(now, timeout) and not (self.used and self.is_spent)

    def allows_step(self, now: float, timeout: float | None) -> bool:
        if not super().allows_step(now, timeout):
            return False
        if self.run_id is not None:
            if self.used and self._cpu.others_starting(self.run_id) >= _MOST_STARTING:
                return False
            self._cpu.expect_step(self.run_id)
        return True
