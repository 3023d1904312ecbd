"""The thread that writes. Whatever has queued up shares one transaction, and so one fsync.

The trip to the thread and back can take longer than a write. So while writes come one at a time,
and the disk is quick, they are made on the event loop. A write there never waits for a lock, and
after one that was slow the next ones go to the thread again.
"""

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
_QUICK = 0.002
_ENOUGH_QUICK_WRITES = 8
"""After so many writes in a row, each alone and within `_QUICK` seconds, the thread is left out."""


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
        self._with_thread = 0
        """How many writes it has been given, and has not answered."""
        self._quick_writes = 0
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
        writes = self._gathered
        self._gathered = []
        if len(writes) == 1 and self._write_here(writes[0]):
            return
        self._with_thread += len(writes)
        self._queue.put(writes)

    def _write_here(self, write: _Write) -> bool:
        """False if it is for the thread."""
        if self._with_thread or self._quick_writes < _ENOUGH_QUICK_WRITES or write.then_checkpoint:
            return False
        began = time.monotonic()
        try:
            outcome = self.connection.transact_now(write.apply)
        except Exception as error:
            if is_locked(error):
                self._quick_writes = 0
                return False
            outcome = explain(error, self._path)
        self._note_pace(1, began)
        _settle(write.reply, outcome)
        return True

    def _note_pace(self, writes: int, began: float) -> None:
        is_quick = writes == 1 and time.monotonic() - began < _QUICK
        self._quick_writes = self._quick_writes + 1 if is_quick else 0

    def close(self) -> asyncio.Future[None]:
        """Finish the writes that are queued, and close the file."""
        self._hand_over()
        self._queue.put(None)
        return asyncio.shield(self._closed)

    def _run(self) -> None:
        try:
            self.connection = WriteConnection(self._path)
        except Exception as error:
            self._tell_loop(_settle, self.opened, explain(error, self._path))
        else:
            self._tell_loop(_settle, self.opened, None)
            with closing(self.connection):
                self._serve()
        finally:
            self._tell_loop(_settle, self._closed, None)

    def _serve(self) -> None:
        waiting: deque[_Write] = deque()
        ending = False
        while waiting or not ending:
            if not waiting or not self._queue.empty():
                writes = self._queue.get()
                waiting += writes or ()
                ending = ending or writes is None
                continue
            began = time.monotonic()
            outcomes = self._apply(waiting)
            self._note_pace(len(waiting), began)
            done = [waiting.popleft() for _ in outcomes]
            if any(write.then_checkpoint for write in done):
                self.connection.checkpoint()
            self._tell_loop(self._answer, [write.reply for write in done], outcomes)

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

    def _tell_loop(self, callback: Callable[..., None], *args: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(callback, *args)

    def _answer(self, replies: list[asyncio.Future[Any]], outcomes: list[Any]) -> None:
        self._with_thread -= len(replies)
        for reply, outcome in zip(replies, outcomes, strict=True):
            _settle(reply, outcome)


def _settle(reply: asyncio.Future[Any], outcome: Any) -> None:
    if reply.cancelled():
        return
    if isinstance(outcome, Exception):
        reply.set_exception(outcome)
    else:
        reply.set_result(outcome)
