"""The thread that writes. Whatever has queued up shares one transaction, and so one fsync."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from torpor_sql.sqlite.connections import WriteConnection
from torpor_sql.sqlite.file import explain, is_locked
from torpor_sql.sqlite.tables import Tables

T = TypeVar("T")

# Seconds. It bounds how long other processes wait for the lock.
_LONGEST_GROUP = 0.1


class _Write(NamedTuple):
    apply: Callable[[Tables], Any]
    reply: asyncio.Future[Any]
    then_checkpoint: bool


class Writer:
    """Belongs to the event loop that made it. `opened` is done once the file is fit for use."""

    connection: WriteConnection

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[list[_Write] | None] = SimpleQueue()
        self._gathered: list[_Write] = []
        self._closed = self._loop.create_future()
        self.opened = self._loop.create_future()
        threading.Thread(target=self._run, name="torpor-sqlite", daemon=True).start()

    def submit(
        self, apply: Callable[[Tables], T], *, then_checkpoint: bool = False
    ) -> asyncio.Future[T]:
        """The result comes once the write is on disk. Cancelling it does not stop the write."""
        reply = self._loop.create_future()
        if not self._gathered:
            self._loop.call_soon(self._hand_over)
        self._gathered.append(_Write(apply, reply, then_checkpoint))
        return reply

    def _hand_over(self) -> None:
        # Once for each round of the loop. A thread that began sooner would fight it for the GIL.
        self._queue.put(self._gathered)
        self._gathered = []

    def close(self) -> asyncio.Future[None]:
        """Finish the writes that are queued, and close the file."""
        self._hand_over()
        self._queue.put(None)
        return asyncio.shield(self._closed)

    def _run(self) -> None:
        try:
            self.connection = WriteConnection(self._path)
        except Exception as error:
            self._reply([self.opened], [explain(error, self._path)])
        else:
            self._reply([self.opened], [None])
            with closing(self.connection):
                self._serve()
        finally:
            self._reply([self._closed], [None])

    def _serve(self) -> None:
        waiting: deque[_Write] = deque()
        ending = False
        while waiting or not ending:
            if not waiting or not self._queue.empty():
                writes = self._queue.get()
                waiting += writes or ()
                ending = ending or writes is None
                continue
            outcomes = self._apply(waiting)
            done = [waiting.popleft() for _ in outcomes]
            if any(write.then_checkpoint for write in done):
                self.connection.checkpoint()
            self._reply([write.reply for write in done], outcomes)

    def _apply(self, writes: Sequence[_Write]) -> list[Any]:
        """The outcomes of as many of the writes as there was time for."""
        results: list[Any] = []

        def apply_some(tables: Tables) -> None:
            results.clear()
            deadline = time.monotonic() + _LONGEST_GROUP
            for write in writes:
                results.append(write.apply(tables))
                if time.monotonic() > deadline:
                    break

        try:
            self.connection.transact(apply_some)
        except Exception as error:
            if len(writes) == 1 or is_locked(error):
                return [explain(error, self._path) for _ in writes]
            # One write, too large for the space left perhaps, must not fail the others.
            tried = islice(writes, len(results) + 1)
            return [self._apply([write])[0] for write in tried]
        return results

    def _reply(self, replies: list[asyncio.Future[Any]], outcomes: list[Any]) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(_settle, replies, outcomes)


def _settle(replies: list[asyncio.Future[Any]], outcomes: list[Any]) -> None:
    for reply, outcome in zip(replies, outcomes, strict=True):
        if reply.cancelled():
            continue
        if isinstance(outcome, Exception):
            reply.set_exception(outcome)
        else:
            reply.set_result(outcome)
