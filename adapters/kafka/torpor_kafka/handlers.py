"""What a consumer does with one record.

A record of PREFIX.wakes is a ring, which the engine turns into a wake. One of PREFIX.commands, or
of a topic given to `start_each`, is a start or a signal. Any other goes to the user's `on_event`.
While the store is down, a record waits. One that can never be handled becomes a dead letter, and
its handler returns the future of that letter's delivery.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from torpor.client.client import Client
from torpor.engine import Engine
from torpor.engine.dispatcher import report_failure
from torpor.model.errors import BadInput, RunNotFound, StoreError, StoreUnavailable
from torpor.model.ownership import OtherOwner
from torpor.model.start import Start
from torpor_http.function import Function
from torpor_http.triggers import OnEvent
from torpor_kafka.cluster import log
from torpor_kafka.commands import ForeignRecord, Signal, read_ring
from torpor_kafka.dead_letters import DeadLetters
from torpor_kafka.reader import Record

Read = Callable[[Record], Start | Signal]

_WAIT_FOR_START = 5
"""For how many seconds a signal waits for its run, whose start may be on another topic."""
_PAUSE = 0.25
"""Seconds before a second try."""
_LONGEST_PAUSE = _WAIT_FOR_START - 1
"""After an outage, a start is tried again before its signals give up on it."""


class Handlers:
    """`wake`, `event` and, once it is given its `read`, `command` are each a `Handle`."""

    def __init__(
        self, engine: Engine, app: str, dead_letters: DeadLetters, on_event: OnEvent | None
    ) -> None:
        async def engines() -> list[Engine]:
            return [engine]

        self.function = Function(engines)
        self._engine = engine
        self._client = Client(engine.control, app)
        self._dead_letters = dead_letters
        self._on_event = on_event

    async def wake(self, record: Record) -> asyncio.Future[None] | None:
        try:
            ring = read_ring(record)
        except ForeignRecord as error:
            return await self._foreign(record, error)
        try:
            await _retry_through_outage(
                record, lambda: self.function.wake(ring, None), StoreUnavailable
            )
        except OtherOwner:
            raise  # The app has been moved, so the consumer exits.
        except Exception as error:
            # The run is still due, so the scheduler produces another wake.
            report_failure(ring.id, error)
        return None

    async def command(self, read: Read, record: Record) -> asyncio.Future[None] | None:
        """Carry out the start or the signal that `read` finds in a record."""
        try:
            command = read(record)
            if isinstance(command, Start):
                await _retry_through_outage(record, lambda: self._engine.control.start(command))
            else:
                await self._signal(record, command)
        except ForeignRecord as error:
            return await self._foreign(record, error)
        except Exception as error:
            return self._dead_letters.add(record, error)
        return None

    async def event(self, record: Record) -> asyncio.Future[None] | None:
        on_event = self._on_event
        assert on_event is not None
        try:
            await _retry_through_outage(record, lambda: on_event(record, self._client))
        except Exception as error:
            log.error("on_event failed for record %s.", record.place, exc_info=error)
            return self._dead_letters.add(record, error)
        return None

    async def _foreign(self, record: Record, error: ForeignRecord) -> asyncio.Future[None] | None:
        if self._on_event is None:
            return self._dead_letters.add(record, BadInput(str(error)))
        return await self.event(record)

    async def _signal(self, record: Record, command: Signal) -> None:
        # Time spent behind other records counts, or many signals to one missing run would each
        # wait in turn and fill the reader. Time spent waiting for the store does not.
        wait_left = _WAIT_FOR_START - (time.monotonic() - record.read_at)
        while True:
            try:
                return await _retry_through_outage(
                    record, lambda: self._engine.control.signal(*command)
                )
            except RunNotFound:
                if wait_left <= 0:
                    raise
            await asyncio.sleep(_PAUSE)
            wait_left -= _PAUSE


async def _retry_through_outage(
    record: Record, action: Callable[[], Awaitable[object]], outage: type[Exception] = StoreError
) -> None:
    """An outage is not the record's fault, so the record waits, and its offset with it."""
    pause = _PAUSE
    while True:
        try:
            await action()
            return
        except outage as error:
            log.error("Record %s waits, and will be tried again: %s", record.place, error)
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
