"""A fixed order for the tasks of `as_completed`, which takes its coroutines from a set."""

import asyncio
import inspect
from types import FrameType
from typing import Any

from torpor.model.digest import digest
from torpor.workflow.calls import Call


class AsCompletedOrder:
    """The first steps of such tasks, held until all of them are there."""

    def __init__(self) -> None:
        self.held: list[tuple[Any, asyncio.Handle]] = []
        self._places: dict[int, int] = {}

    def claims(self, coroutine: Any, frame: FrameType | None) -> bool:
        """Whether `frame`, which makes a task of the coroutine, is within `as_completed`."""
        found = False
        while frame is not None and frame.f_globals is vars(asyncio.tasks):
            if frame.f_code.co_qualname.startswith(("as_completed", "_AsCompletedIterator")):
                found, given = True, frame.f_locals.get("fs")
                if isinstance(given, list | tuple | dict) and id(coroutine) not in self._places:
                    self._places |= {id(each): place for place, each in enumerate(given)}
            frame = frame.f_back
        return found

    def release(self) -> list[asyncio.Handle]:
        """By content, since the caller's list may come from a set too, and then by that list."""
        held, places, texts = self.held, self._places, dict[int, str]()
        self.held, self._places = [], {}
        held.sort(key=lambda item: (_content_of(item[0], texts), places.get(id(item[0]), 0)))
        return [handle for _, handle in held]


def _content_of(value: Any, texts: dict[int, str]) -> str:
    """The same text in every process, also for a coroutine that has not started."""
    if isinstance(value, Call):
        return f"{value} {value.digest} {value.until}"
    if not inspect.iscoroutine(value):
        if id(value) not in texts:
            texts[id(value)] = digest(value)
        return texts[id(value)]
    names = value.cr_code.co_varnames
    arguments = [item for name, item in inspect.getcoroutinelocals(value).items() if name in names]
    return value.__qualname__ + "".join(_content_of(item, texts) for item in arguments)
