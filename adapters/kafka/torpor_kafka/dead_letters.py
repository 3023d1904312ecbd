"""Copying the records that cannot be handled to PREFIX.dead-letters, with the reason.

Letters queue, and one task sends them. So while the topic refuses them, other records go on. A
letter's record stays uncommitted until the letter has been sent, and so a crash loses none. The
queue's contents move to a temporary file when they outgrow `_IN_MEMORY`.
"""

import asyncio
import collections
import contextlib
import os
import pickle
import tempfile
from typing import NamedTuple

from torpor.model.errors import StoreError
from torpor_kafka.cluster import log
from torpor_kafka.reader import Record
from torpor_kafka.writer import Headers, TooLarge, Writer

_IN_MEMORY = 32_000_000
_AT_ONCE = 64
_PAUSE = 1.0
"""Seconds between tries while the topic takes nothing."""


class _Waiting(NamedTuple):
    position: int
    """Where the record and its reason are in the file."""
    sent: asyncio.Future[None]


class DeadLetters:
    """The queue of letters for one topic."""

    def __init__(self, writer: Writer, topic: str) -> None:
        self._writer = writer
        self._topic = topic
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (`close` does)
        self._queue: collections.deque[_Waiting] = collections.deque()
        self._sender: asyncio.Task[None] | None = None

    def add(self, record: Record, error: Exception) -> asyncio.Future[None]:
        """Queue a letter. The future is done once the brokers have it."""
        reason = str(error)[:2000]
        log.warning("Record %s goes to %s: %r", record.place, self._topic, reason)
        reason_headers = [
            ("torpor-error", type(error).__name__),
            ("torpor-reason", reason.encode(errors="backslashreplace")),
            ("torpor-topic", record.topic),
            ("torpor-partition", str(record.partition)),
            ("torpor-offset", str(record.offset)),
        ]
        position = self._file.seek(0, os.SEEK_END)
        pickle.dump((record, reason_headers), self._file)
        sent = asyncio.get_running_loop().create_future()
        self._queue.append(_Waiting(position, sent))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        return sent

    async def close(self) -> None:
        """Letters that have not been sent are dropped. Their records will be read again."""
        if self._sender:
            self._sender.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._sender
        self._file.close()

    async def _send_all(self) -> None:
        while self._queue:
            batch = [self._queue.popleft() for _ in range(min(len(self._queue), _AT_ONCE))]
            results = await asyncio.gather(*map(self._try, batch))
            errors = [error for error in results if error]
            if len(errors) == len(batch):
                log.error(
                    "%s Dead letters that wait, and hold back their offsets: %d.",
                    errors[0],
                    len(self._queue),
                )
                await asyncio.sleep(_PAUSE)
        self._file.truncate(0)

    async def _try(self, letter: _Waiting) -> StoreError | None:
        try:
            self._file.seek(letter.position)
            await self._send(*pickle.load(self._file))
        except StoreError as error:
            self._queue.append(letter)  # Last, as the topic may take the others.
            return error
        except Exception as error:
            letter.sent.set_exception(error)
        else:
            letter.sent.set_result(None)
        return None

    async def _send(self, record: Record, reason_headers: Headers) -> None:
        write = self._writer.write
        own_headers = [header for header in record.headers if header[0] not in dict(reason_headers)]
        try:
            await write(self._topic, record.key, record.value, [*own_headers, *reason_headers])
        except TooLarge:
            await write(self._topic, None, None, [*reason_headers, ("torpor-too-large", "true")])
