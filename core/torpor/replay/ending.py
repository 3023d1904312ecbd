"""How a workflow's end becomes its last journal entry, with what a retry needs to know."""

import asyncio
import traceback
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from torpor.model.failures import encode_error
from torpor.model.journal import Ended
from torpor.model.values import encode
from torpor.model.values.hints import underlying
from torpor.replay.loop import real_io


class Restart(NamedTuple):
    """The ending of a workflow that goes on from the top."""

    input: Any


class Restarting(BaseException):
    """Unwinds a workflow that called `ctx.restart`, past any `except Exception`."""


class FailureCauses:
    """The latest exceptions that calls raised, and that the workflow acted on while handling."""

    def __init__(self) -> None:
        self.raised: deque[tuple[BaseException, int]] = deque(maxlen=1000)
        self.acted_on: deque[BaseException] = deque(maxlen=100)
        self.cancelled_for: deque[tuple[BaseException, int]] = deque(maxlen=100)
        """Errors for which tasks were cancelled, each with the turn in which that was."""

    def forget(self, main: asyncio.Task[Any]) -> None:
        """Drop these exceptions and the main task's, and take the workflow's frames from them."""
        while self.raised:
            _drop_traceback(self.raised.pop()[0])
        while self.cancelled_for:
            _drop_traceback(self.cancelled_for.pop()[0])
        self.acted_on.clear()
        try:
            main.result()
        except BaseException as error:
            _drop_traceback(error)

    def failure(self, error: BaseException, turn: int) -> Ended:
        """It has the turn and the causes, for a retry, unless the workflow acted on the error."""
        positions = {id(raised): position for raised, position in self.raised}
        chain = {id(link): link for link in _chain(error, positions, set())}
        if isinstance(error, RuntimeError) and "attached to a different loop" in str(error):
            error = real_io("a future of another event loop").with_traceback(error.__traceback__)
        if any(id(handled) in chain for handled in self.acted_on):
            return Ended("failed", encode_error(error))
        causes = [position for raised, position in positions.items() if raised in chain]
        return Ended("failed", encode_error(error), self._first_turn(chain.values(), turn), causes)

    def _first_turn(self, chain: Iterable[BaseException], last: int) -> int:
        """A task group raises once its tasks have stopped. It failed when it cancelled them."""
        groups = (link for link in chain if isinstance(link, BaseExceptionGroup))
        members = {id(member) for group in groups for member in group.exceptions}
        turns = (turn for error, turn in self.cancelled_for if id(error) in members)
        return min(turns, default=last)

    def ending(self, main: asyncio.Task[Any], name: str, turn: int, cancelled: bool) -> Ended:
        """How the main task ended. `cancelled` says whether the run was asked to cancel."""
        try:
            return Ended("completed", encode(main.result(), f"The result of workflow {name}"))
        except asyncio.CancelledError as error:
            if cancelled:
                _drop_traceback(error)  # A task gives this one only once.
                return Ended("cancelled")
            stray = RuntimeError("The workflow awaited a task that it had cancelled itself.")
            return self.failure(stray.with_traceback(error.__traceback__), turn)
        except BaseException as error:
            return self.failure(error, turn)


def raised_at(main: asyncio.Task[Any] | None, workflow: Callable[..., Any]) -> str:
    """The last line of the workflow's file that its exception came through, to add to a message."""
    error = main.exception() if main and main.done() and not main.cancelled() else None
    file = underlying(workflow).__code__.co_filename
    frames = traceback.extract_tb(error.__traceback__ if error else None)
    lines = [frame.lineno for frame in frames if frame.filename == file]
    return f"   ({PurePath(file).name}:{lines[-1]})" if lines else ""


def _drop_traceback(error: BaseException) -> None:
    """A frame in it may hold the error, or its future, which makes a cycle."""
    BaseException.with_traceback(error, None)  # Its class may be frozen.


def _chain(
    error: BaseException | None, ends: Container[int], seen: set[int]
) -> Iterator[BaseException]:
    """The error and what led to it, as far back as the nearest that a call raised."""
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        if id(error) in ends:
            return
        for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _chain(member, ends, seen)
        error = error.__cause__ or error.__context__
