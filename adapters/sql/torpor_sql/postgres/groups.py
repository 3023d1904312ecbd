"""Requests that wait at the same time share one statement.

For writes that is a group commit: one transaction, and one fsync. For reads it saves round trips.
"""

import asyncio
import itertools
import json
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from torpor.model.errors import StoreUnavailable
from torpor_sql.postgres.driver import Driver, Locked

# More than one, so that a group that waits for a lock or a distant server does not stop all others.
_MOST_IN_FLIGHT = 3
_MOST_REQUESTS = 128
_MOST_CHARACTERS = 1_000_000

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class _Request(NamedTuple):
    id: str
    text: str
    reply: asyncio.Future[str | None]


class Groups:
    """`sql` takes a JSON array of requests, and gives one row for each, in order."""

    def __init__(self, driver: Driver, sql: str) -> None:
        self.sql = sql
        self._driver = driver
        self._waiting: deque[_Request] = deque()
        self._senders: set[asyncio.Task[None]] = set()

    def submit(self, id: str, op: Any) -> asyncio.Future[str | None]:
        """Gives the row for `op`, which is about that record. Cancelling it stops nothing."""
        loop = asyncio.get_running_loop()
        request = _Request(id, _encode(op), loop.create_future())
        self._waiting.append(request)
        self._staff()
        return request.reply

    async def finish(self) -> None:
        """Wait for the requests that were submitted."""
        while self._senders:
            await asyncio.wait(self._senders)

    async def abandon(self) -> None:
        """Fail the requests that were submitted, and wait for none."""
        for sender in self._senders:
            sender.cancel()
        await self.finish()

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
            while self._waiting and len(group) < _MOST_REQUESTS and size < _MOST_CHARACTERS:
                group.append(self._waiting.popleft())
                size += len(group[-1].text)
            try:
                await self._send(sorted(group, key=lambda request: request.id))
            finally:
                _abandon(group)

    async def _send(self, group: list[_Request]) -> None:
        ops = f"[{','.join(request.text for request in group)}]"
        try:
            outcomes = await self._driver.fetch(self.sql, (ops,))
        except Exception as error:
            if isinstance(error, Locked) and group[0].id != group[-1].id:
                # Nothing was applied, and a record that is locked must not hold up the others.
                by_record = itertools.groupby(group, key=lambda request: request.id)
                await asyncio.gather(*(self._send([*part]) for _, part in by_record))
                return
            for request in group:
                if len(group) > 1 and not isinstance(error, StoreUnavailable):
                    # Nothing was applied, and one request's fault must not fail the others.
                    await self._send([request])
                elif not request.reply.cancelled():
                    request.reply.set_exception(error)
            return
        for request, outcome in zip(group, outcomes, strict=True):
            if not request.reply.cancelled():
                request.reply.set_result(outcome)


def _abandon(requests: Iterable[_Request]) -> None:
    """Leave no caller waiting in a program that cancels every task but its own."""
    for request in requests:
        if not request.reply.done():
            request.reply.set_exception(
                StoreUnavailable("The request to Postgres was interrupted.")
            )
