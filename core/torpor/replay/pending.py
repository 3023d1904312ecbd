"""Calls that have been made and not yet awaited, so that none is lost in silence.

A call that is not awaited on the spot is wrapped in a `PendingCall`, which stays on its execution's
list until something awaits it, makes it a task or closes it. A task that is cancelled takes the
calls that it holds off the list, since it was never given the chance. Whatever is still there when
the workflow returns stalls the run.
"""

import asyncio
import gc
from collections import deque
from collections.abc import Coroutine, Generator, Iterator
from types import CoroutineType, ModuleType
from typing import Any, NoReturn

from torpor.interpreter.bytecode import Site, describe_site
from torpor.interpreter.hooks import unwatched
from torpor.interpreter.tasks import held_directly_by
from torpor.replay.matching import ReplayMismatch

_SEARCH_BUDGET = 3000
"""How many of a cancelled task's objects are searched for calls. It may hold a great many."""
_BUDGET_FOR_A_CALL = 100
"""How many more are searched for each call that is found."""


class PendingCall(Coroutine[Any, Any, Any]):
    """A call's coroutine, in all but two ways: it knows if it has begun, and has no truth value."""

    __slots__ = ("__weakref__", "_coroutine", "_waiting", "method", "site")

    def __init__(
        self,
        coroutine: Coroutine[Any, Any, Any],
        method: str,
        site: Site,
        waiting: dict["PendingCall", None],
    ) -> None:
        self.method = method
        self.site = site
        self._coroutine = coroutine
        self._waiting = waiting
        waiting[self] = None

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"The {self.method}() at {describe_site(self.site)} is tested for truth without being "
            "awaited, and would always count as true.\n"
            f"    wrong: if {self.method}(...):\n"
            f"    right: if await {self.method}(...):"
        )

    def __await__(self) -> Generator[Any, Any, Any]:
        self._waiting.pop(self, None)
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        self._waiting.pop(self, None)
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        self._waiting.pop(self, None)
        return self._coroutine.throw(*error)

    def close(self) -> None:
        """Drop the call on purpose."""
        self._waiting.pop(self, None)
        self._coroutine.close()

    # Libraries ask `inspect.iscoroutine` whether to await a value, and read a coroutine's state.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return CoroutineType

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)

    def __repr__(self) -> str:
        return f"<{self.method}() that is not awaited>"


class PendingCalls:
    """Those of one execution."""

    def __init__(self) -> None:
        self._waiting: dict[PendingCall, None] = {}
        self._excused: list[PendingCall] = []
        self.searched: dict[int, object] = {}
        """By id. Tasks that are cancelled together share a search, as they often share objects."""

    def add(self, coroutine: Coroutine[Any, Any, Any], method: str, site: Site) -> PendingCall:
        return PendingCall(coroutine, method, site, self._waiting)

    def excuse_held_by(self, task: asyncio.Task[Any]) -> None:
        """The task is about to be cancelled. Its calls may still be awaited, but need not be."""
        if self._waiting:
            unwatched(self._search, task)

    def _search(self, task: asyncio.Task[Any]) -> None:
        """Take one object from each holder in turn, so that a large one hides no other."""
        holders = deque(iter(held_directly_by(each)) for each in _coroutines_of(task))
        budget = _SEARCH_BUDGET
        while holders and budget and self._waiting:
            budget -= 1
            value = next(holders[0], holders)
            if value is holders:
                holders.popleft()
                continue
            holders.rotate(-1)
            if type(value) is PendingCall:
                if value in self._waiting:
                    del self._waiting[value]
                    self._excused.append(value)
                    budget += _BUDGET_FOR_A_CALL
            elif id(value) not in self.searched and _may_hold_calls(value):
                self.searched[id(value)] = value
                holders.append(iter(held_directly_by(value)))

    def check(self) -> None:
        """Call this when the workflow has returned.

        Raises:
            ReplayMismatch: A call was never awaited.
        """
        for call in self._waiting:
            raise ReplayMismatch(
                f"it ends with the {call.method}() at {describe_site(call.site)} never awaited, so "
                "that call was never made. Nothing was lost.\n"
                f"    wrong: [{call.method}(...) for x in xs]\n"
                f"    right: await asyncio.gather(*[{call.method}(...) for x in xs])\n"
                "Mend the code, and the run goes on. To drop a call on purpose, use call.close()."
            )

    def close_unstarted(self) -> None:
        """The execution is over, so Python need not warn that these were never awaited."""
        for call in [*self._waiting, *self._excused]:
            if not call.cr_suspended:
                call.close()
        self._excused.clear()
        self.searched.clear()


def _coroutines_of(task: asyncio.Task[Any]) -> Iterator[object]:
    """The task's own, the one that it awaits, and so on."""
    coroutine: Any = task.get_coro()
    while type(coroutine) is CoroutineType:
        yield coroutine
        coroutine = coroutine.cr_await


def _may_hold_calls(value: object) -> bool:
    """False for what leads to other tasks, to the execution or to the whole program."""
    if not gc.is_tracked(value):
        return False
    if issubclass(type(value), type | ModuleType | asyncio.Future | asyncio.AbstractEventLoop):
        return False
    return not str(type(value).__module__).startswith("torpor.")
