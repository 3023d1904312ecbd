"""`Run`, the handle on one run, and `Runs`, a listing of handles.

Each call encodes its user's values, asks the `Backend` for one verb, and decodes the answer. Only
`result`, `history`, `stream` and a listing ask more than once.
"""

import asyncio
import contextlib
import dataclasses
import math
import os
import time
from collections.abc import AsyncIterator, Generator
from typing import Any, Generic, TypeVar, cast

from torpor.control import questions
from torpor.control.control import MAX_PAGE, Control
from torpor.model.backend import Backend
from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import BadInput, RunCancelled, RunFailed, RunStalled
from torpor.model.failures import decode_error
from torpor.model.store import OVER
from torpor.model.values import Hint, decode_or_plain, encode, return_hint
from torpor.model.views import Answer, Event, Outcome, RunInfo, StreamItem, StreamPage

T = TypeVar("T")

_LONGEST_PAUSE = 0.5
"""Seconds between two looks at a run whose result is awaited, where the store cannot tell of it."""
STREAM_WAIT = 10
"""Seconds for which one request waits for a stream's next item."""

_LONGEST_REQUEST = 2
"""Seconds for which one request waits for an answer. It is well within any function's limit."""


class Run(Generic[T]):
    """A handle on a run, from `Client.start`, `Client.handle`, `Client.get` or `Client.list`.

    It holds nothing but the id, so every call asks the store or the function again.

    Attributes:
        id: The run's id.

    Raises:
        RunNotFound: From any call, if the run has been deleted.
        StoreError: From any call, if the store or the function fails.
    """

    def __init__(self, backend: Backend, id: str, hint: Hint | None = None) -> None:
        self.id = id
        self._backend = backend
        self._hint = hint

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    async def info(self) -> RunInfo:
        """Read how the run stands now.

        Returns:
            Its status, what it waits for, and its last `ctx.report`.
        """
        info = await self._backend.info(self.id)
        return dataclasses.replace(info, progress=decode_or_plain(info.progress))

    async def history(self) -> list[Event]:
        """Read everything that has happened since the run started, or last restarted.

        Returns:
            The events, oldest first. Their values are plain JSON, for display.
        """
        while True:
            page = await self._backend.history(self.id, limit=MAX_PAGE)
            journal = page.journal
            events = page.events
            while page.later and page.journal == journal:
                page = await self._backend.history(self.id, cursor=page.later, limit=MAX_PAGE)
                events += page.events
            if page.journal == journal:  # Otherwise the run has restarted between two pages.
                return events

    async def result(self, timeout: Duration | None = None) -> T:
        """Wait for the run to end.

        Args:
            timeout: How long to wait, such as 30 or "5m". The default is for ever.

        Returns:
            What the workflow returned.

        Raises:
            RunFailed: The workflow raised an exception, which is this one's `__cause__`.
            RunCancelled: The run was cancelled.
            RunStalled: The run cannot go on under today's code.
            TimeoutError: The timeout passed. The run goes on.
        """
        outcome = await self._wait(math.inf if timeout is None else to_seconds(timeout))
        if self._hint is None and isinstance(self._backend, Control) and self._backend.apps:
            self._hint = result_hint(self._backend, (await self._backend.info(self.id)).workflow)
        if outcome.status == "completed":
            return cast(T, decode_or_plain(outcome.data, self._hint))
        if outcome.status == "failed":
            cause = decode_error(outcome.data, self._hint)
            raise RunFailed(f'Run "{self.id}" failed: {outcome.error}') from cause
        if outcome.status == "stalled":
            raise RunStalled(outcome.error)
        raise RunCancelled(f'Run "{self.id}" was cancelled.')

    async def stream(self, after: int | None = None) -> AsyncIterator[StreamItem]:
        """Follow what the run emits, until it ends: `async for item in run.stream()`.

        Args:
            after: Begin after the item with this `offset`. The default is the stream's start.

        Yields:
            Every item, in order. How the run ended is not among them: ask `result`.

        Raises:
            BadInput: `after` is not the offset of an item of this run.
        """
        async for page in follow(self._backend, self.id, after):
            for item in page.items:
                yield decoded(item)

    async def fork(self, at: int, id: str | None = None) -> "Run[T]":
        """Start a new run that keeps the outcomes of this one's calls before a position.

        It goes on from there under today's code, with new step keys. This run is untouched.

        Args:
            at: The position of the first call to make again, as `torpor show` numbers them.
            id: The new run's id. By default it is random. The same fork is made only once for it.

        Returns:
            The new run. It has this one's tags and priority, and no parent.

        Raises:
            BadInput: The position is past the end, or in the middle of a turn.
            WrongStatus: A step, a child or a promise before it has no outcome.
            RunConflict: Another run has that id.
        """
        # The id is made here, so that a request whose reply was lost can be sent again.
        new_id = os.urandom(12).hex() if id is None else id
        return Run(self._backend, await self._backend.fork(self.id, at, new_id), self._hint)

    async def send_signal(self, name: str, payload: Any = None, *, key: str | None = None) -> None:
        """Send a signal, which is kept until the workflow takes it with `ctx.wait_for_signal`.

        Args:
            name: The name that the workflow waits for.
            payload: Any storable value.
            key: A signal with the name and key of an earlier one is dropped.

        Raises:
            BadInput: The name or the key is empty, too long, or holds a control character.
            Unserializable: The payload cannot be stored.
            RunFinished: The run has ended.
            InboxFull: The run has too many unread signals.
        """
        encoded = encode(payload, f"The payload of signal {name}")
        await self._backend.signal(self.id, name, encoded, key)

    async def ask(
        self, name: str, payload: Any = None, *, timeout: Duration = "30s", key: str | None = None
    ) -> Any:
        """Send a signal, and wait for the workflow to answer it with `ctx.reply`.

        Args:
            name: The name that the workflow waits for.
            payload: Any storable value.
            timeout: How long to wait. It must be less than 24 h.
            key: For 24 h, a question with the name and key of an earlier one gets that one's
                answer, and is not put again.

        Returns:
            The answer.

        Raises:
            Exception: The exception that the workflow gave as its answer.
            BadInput: The payload does not fit the workflow's type, or an argument is not allowed.
            Unserializable: The payload cannot be stored.
            RunFinished: The run has ended without answering.
            InboxFull: The run has too many unread signals.
            TimeoutError: The timeout passed. The workflow may still take the question.
        """
        seconds = question_timeout(timeout)
        answer = await self._put(name, payload, key)
        return self._read_answer(
            name, await wait_for_answer(self._backend, self.id, answer, seconds)
        )

    async def suspend(self) -> None:
        """Let the run start no new step until it is resumed. Its signals are kept.

        Raises:
            RunFinished: The run has ended.
        """
        await self._backend.suspend(self.id)

    async def resume(self) -> None:
        """Let a suspended run go on. Timers that passed meanwhile fire now.

        Raises:
            RunFinished: The run has ended.
        """
        await self._backend.resume(self.id)

    async def cancel(self, force: bool = False) -> None:
        """Raise `CancelledError` in the workflow at its next wake, so that it can clean up.

        Args:
            force: End the run at once instead, and run none of its code.

        Raises:
            RunFinished: The run has completed or failed. To cancel it twice is no error.
            WrongStatus: The run is stalled, so it needs `force`.
        """
        await self._backend.cancel(self.id, force)

    async def retry(self, accept: bool = False) -> None:
        """Try a stalled run now, or take a failed one on from just before its failure.

        Args:
            accept: Take a step's changed arguments as the recorded ones.

        Raises:
            WrongStatus: The run is neither stalled nor failed, or its failure cannot be taken
                back: steps ran after it, or its parent has seen it.
        """
        await self._backend.retry(self.id, accept)

    async def delete(self, force: bool = False, descendants: bool = False) -> None:
        """Remove the run with all that it holds. Its id can then be used again.

        If the call is cut off, make it again.

        Args:
            force: End a live run first, and run none of its code.
            descendants: Also remove all that it called or spawned, and all that those did, even
                if it is gone itself. A run that it only joined by its id stays.

        Raises:
            WrongStatus: Without `force`, one of these runs has not ended, or `on_trouble` is not
                done with it.
        """
        await self._backend.delete(self.id, force=force, descendants=descendants)

    async def _put(self, name: str, payload: Any, key: str | None) -> Answer:
        encoded = encode(payload, f"The payload of question {name}")
        return await self._backend.ask(self.id, name, encoded, key, wait=0)

    def _read_answer(self, name: str, answer: Answer) -> Any:
        if answer.status == "pending":
            raise no_answer_yet(self.id, name)
        if answer.status == "raised":
            raise decode_error(answer.value, self._hint)
        return decode_or_plain(answer.value, self._hint)

    async def _wait(self, seconds: float) -> Outcome:
        backend = self._backend
        store = backend.table.end_watchable if isinstance(backend, Control) else None
        began = time.monotonic()
        with store.watch_end(self.id) if store else contextlib.nullcontext() as wait_for_end:
            while True:
                outcome = await backend.outcome(self.id)
                if is_over(outcome):
                    return outcome
                waited = time.monotonic() - began
                left = seconds - waited
                if left <= 0:
                    raise TimeoutError(f'Run "{self.id}" is still {outcome.status}.')
                if wait_for_end:
                    await wait_for_end(None if left == math.inf else left)
                else:
                    await asyncio.sleep(min(0.005 + waited / 5, _LONGEST_PAUSE, left))


class Runs:
    """What `Client.list` gives: `await` it for a list, or go through it with `async for`.

    Nothing is read until then, and `async for` holds only one page at a time.

    Raises:
        BadInput: A filter is not a status, or cannot be a name.
        StoreError: The store or the function failed.
    """

    def __init__(self, backend: Backend, **query: Any) -> None:
        self._backend = backend
        self._query = query

    async def __aiter__(self) -> AsyncIterator[Run[Any]]:
        cursor = None
        while True:
            page = await self._backend.runs(**self._query, cursor=cursor, limit=500)
            for info in page.runs:
                yield Run(self._backend, info.id, result_hint(self._backend, info.workflow))
            cursor = page.cursor
            if cursor is None:
                return

    def __await__(self) -> Generator[Any, None, list[Run[Any]]]:
        async def gather() -> list[Run[Any]]:
            return [run async for run in self]

        return gather().__await__()


async def count_in_parts(backend: Backend, **query: Any) -> AsyncIterator[int]:
    """The number of matches in each part of the store. A SQL store is one part."""
    cursor = None
    while True:
        part = await backend.count(**query, cursor=cursor)
        yield part.number
        cursor = part.cursor
        if cursor is None:
            return


def question_timeout(timeout: Duration) -> float:
    """In seconds. Raises `BadInput` if the question would be forgotten by then."""
    seconds = to_seconds(timeout)
    if seconds >= questions.KEEP:
        raise BadInput(
            f"A question's timeout must be less than 24 h, and is {timeout!r}. To wait for longer, "
            "have the workflow publish an event, or return the value."
        )
    return seconds


def no_answer_yet(id: str, name: str) -> TimeoutError:
    """The error for a question whose timeout has passed."""
    return TimeoutError(f'Run "{id}" has not answered {name!r} yet. It still may.')


async def wait_for_answer(backend: Backend, id: str, answer: Answer, seconds: float) -> Answer:
    """Read a pending answer again, until it has come or so many seconds have passed."""
    give_up_at = time.monotonic() + seconds
    while answer.status == "pending" and time.monotonic() < give_up_at:
        wait = min(max(give_up_at - time.monotonic(), 0), _LONGEST_REQUEST)
        answer = await backend.answer(id, answer.question, wait=wait)
    return answer


async def follow(backend: Backend, id: str, after: int | None) -> AsyncIterator[StreamPage]:
    """A run's stream from after that offset to its end, with its values still encoded."""
    while True:
        page = await backend.items(id, after=after, wait=STREAM_WAIT)
        yield page
        if page.ended:
            return
        after = page.items[-1].offset if page.items else after


def decoded(item: StreamItem) -> StreamItem:
    """The item as its reader gets it."""
    return dataclasses.replace(item, value=decode_or_plain(item.value))


def result_hint(backend: Backend, workflow: str) -> Hint | None:
    """Where to find the result's classes, if the backend has the code, as a Simulator's does."""
    owner = backend.owner_of(workflow) if isinstance(backend, Control) else None
    return return_hint(owner.latest(workflow).fn) if owner else None


def is_over(outcome: Outcome) -> bool:
    """Whether there is no point in waiting: the run has ended, or is stalled."""
    return outcome.status in OVER
