"""The Simulator's client, which can die between the writes of a call, and then makes it again."""

import contextlib
import contextvars
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, cast

from torpor.control.control import Control
from torpor.control.table import Table
from torpor.model.backend import VERBS
from torpor.model.store import Store
from torpor.model.times import Clock
from torpor.testing.faults import WRITES, Crash, CrashPoints, describe_write


@dataclass
class _Call:
    """One try at one verb."""

    has_written: bool = False
    is_dead: bool = False


_current: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("call", default=None)


class _ClientStore:
    """A store with a crash point between each two writes of one call.

    There is none after the last write, since the caller could not tell whether to repeat the call.
    """

    def __init__(self, store: Store, fuse: CrashPoints) -> None:
        self._store = store
        self._fuse = fuse

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._store, name)
        return functools.partial(self._write, name) if name in WRITES else method

    async def _write(self, name: str, *args: Any, **kwargs: Any) -> Any:
        call = _current.get()
        if call is not None:
            where = f"in a client's call, before {describe_write(name, *args[:2])}"
            call.is_dead = call.is_dead or (call.has_written and self._fuse.blows(where))
            if call.is_dead:
                raise Crash
            call.has_written = True
        return await getattr(self._store, name)(*args, **kwargs)


def crashing_control(store: Store, clock: Clock, fuse: CrashPoints) -> Control:
    """A `Control` that has a crash point between each two writes of a verb."""
    control = Control(Table(cast(Store, _ClientStore(store, fuse)), clock))
    for name in VERBS:
        setattr(control, name, functools.partial(_until_it_survives, getattr(control, name)))
    return control


async def _until_it_survives(verb: Callable[..., Awaitable[Any]], /, *args: Any, **kw: Any) -> Any:
    if _current.get() is not None:
        return await verb(*args, **kw)  # It is a part of another verb.
    while True:
        token = _current.set(_Call())
        try:
            with contextlib.suppress(Crash):
                return await verb(*args, **kw)
        finally:
            _current.reset(token)
