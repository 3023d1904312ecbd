"""Group commit: writes that wait at the same time share one statement, and so one transaction."""

import asyncio
import json
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from torpor.model.errors import StoreUnavailable
from torpor_sql.postgres.driver import Driver

# More than one, so that a group that waits for a lock or a distant server does not stop all others.
_MOST_IN_FLIGHT = 3
_MOST_WRITES = 128
_MOST_CHARACTERS = 1_000_000

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class _Write(NamedTuple):
    id: str
    text: str
    reply: asyncio.Future[str | None]


class Groups:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._waiting: deque[_Write] = deque()
        self._senders: set[asyncio.Task[None]] = set()

    def submit(self, id: str, op: dict[str, Any]) -> asyncio.Future[str | None]:
        """Gives the outcome from `torpor.write_records`. Cancelling it does not stop the write."""
        loop = asyncio.get_running_loop()
        write = _Write(id, _encode(op), loop.create_future())
        self._waiting.append(write)
        self._staff()
        return write.reply

    async def finish(self) -> None:
        """Wait for the writes that were submitted."""
        while self._senders:
            await asyncio.wait(self._senders)

    def _staff(self) -> None:
        if self._waiting and len(self._senders) < _MOST_IN_FLIGHT:
            sender = asyncio.create_task(self._send_all())
            self._senders.add(sender)
            sender.add_done_callback(self._retire)

    def _retire(self, sender: asyncio.Task[None]) -> None:
        self._senders.discard(sender)
        if not sender.cancelled():
            self._staff()
        elif not self._senders:
            _abandon(self._waiting)
            self._waiting.clear()

    async def _send_all(self) -> None:
        while self._waiting:
            group = [self._waiting.popleft()]
            size = len(group[0].text)
            while self._waiting and len(group) < _MOST_WRITES and size < _MOST_CHARACTERS:
                group.append(self._waiting.popleft())
                size += len(group[-1].text)
            try:
                await self._send(sorted(group, key=lambda write: write.id))
            finally:
                _abandon(group)

    async def _send(self, group: list[_Write]) -> None:
        ops = f"[{','.join(write.text for write in group)}]"
        try:
            outcomes = await self._driver.fetch("SELECT torpor.write_records($1::text)", (ops,))
        except Exception as error:
            for write in group:
                if len(group) > 1 and not isinstance(error, StoreUnavailable):
                    # Nothing was applied, and one write's fault must not fail the others.
                    await self._send([write])
                elif not write.reply.cancelled():
                    write.reply.set_exception(error)
            return
        for write, outcome in zip(group, outcomes, strict=True):
            if not write.reply.cancelled():
                write.reply.set_result(outcome)


def _abandon(writes: Iterable[_Write]) -> None:
    """Leave no caller waiting in a program that cancels every task but its own."""
    for write in writes:
        if not write.reply.done():
            write.reply.set_exception(StoreUnavailable("The write to Postgres was interrupted."))
