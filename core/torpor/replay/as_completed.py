"""A fixed order for the tasks of `as_completed`, which takes its coroutines from a set.

Stored runs depend on this order, so the text by which the coroutines are sorted must not change.
"""

import asyncio
import inspect
from types import FrameType
from typing import Any, NamedTuple

from torpor.interpreter.tasks import as_completed_input
from torpor.model.digest import freeze
from torpor.workflow.calls import Call


class FirstStep(NamedTuple):
    """A task's coroutine, and the callback that starts it."""

    coroutine: Any
    handle: asyncio.Handle


class AsCompletedOrder:
    """The first steps of such tasks, held until all of them are there."""

    def __init__(self) -> None:
        self.held: list[FirstStep] = []
        self._places: dict[int, int] = {}
        """For the id of each coroutine, its place in the caller's list."""

    def claims(self, coroutine: Any, frame: FrameType | None) -> bool:
        """Whether `frame`, which makes a task of the coroutine, is within `as_completed`."""
        given = as_completed_input(frame)
        if given and id(coroutine) not in self._places:
            self._places |= {id(each): place for place, each in enumerate(given)}
        return given is not None

    def release(self) -> list[asyncio.Handle]:
        """By content, since the caller's list may come from a set too, and then by that list."""
        texts: dict[int, str] = {}

        def order(step: FirstStep) -> tuple[str, int]:
            return _content_of(step.coroutine, texts), self._places.get(id(step.coroutine), 0)

        handles = [step.handle for step in sorted(self.held, key=order)]
        self.held = []
        self._places = {}
        return handles


def _content_of(value: Any, texts: dict[int, str]) -> str:
    """The same text in every process, also for a coroutine that has not started."""
    if isinstance(value, Call):
        # Format 2 matches a turn's calls in any order, and its digests may change with a deploy.
        digest = "" if value.identity else value.digest.partition("@")[0]
        return f"{value} {digest} {value.until}"
    if not inspect.iscoroutine(value):
        if id(value) not in texts:
            texts[id(value)] = freeze([value], {}).digest
        return texts[id(value)]
    names = value.cr_code.co_varnames
    arguments = [item for name, item in inspect.getcoroutinelocals(value).items() if name in names]
    return value.__qualname__ + "".join(_content_of(item, texts) for item in arguments)
