"""`sim.client`: the Simulator as an async `Client`, for request handlers on any event loop.

Each call is the Simulator's own blocking call, made in a thread. So it does the same, and moves
the clock where that does. The methods are made from those of `Client` and `Run`, and so a call
that they gain needs nothing here.
"""

import asyncio
import contextvars
import copy
import functools
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from torpor.client.blocking import SyncClient, SyncRun
from torpor.client.client import Client
from torpor.client.run import Run, Runs
from torpor.engine.threads import in_thread
from torpor.model.transactions import callers_loop

C = TypeVar("C", bound=type)

_END = object()


async def _call(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    context = contextvars.copy_context()
    context.run(callers_loop.set, asyncio.get_running_loop())
    result, error = await context.run(in_thread, fn, *args, **kwargs)
    if error is not None:
        raise error
    return _SimulatedRun(result) if isinstance(result, SyncRun) else result


def _through_blocking(cls: C) -> C:
    """Replace each public async method with a call of its namesake on `self._blocking`."""

    def coroutine_for(name: str) -> Callable[..., Any]:
        async def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return await _call(getattr(self._blocking, name), *args, **kwargs)

        return call

    def generator_for(name: str) -> Callable[..., Any]:
        async def iterate(self: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            items = await _call(getattr(self._blocking, name), *args, **kwargs)
            while (item := await _call(next, items, _END)) is not _END:
                yield item

        return iterate

    for name, method in vars(cls.__bases__[0]).items():
        if name.startswith("_"):
            continue
        if inspect.iscoroutinefunction(method):
            setattr(cls, name, functools.wraps(method)(coroutine_for(name)))
        elif inspect.isasyncgenfunction(method):
            setattr(cls, name, functools.wraps(method)(generator_for(name)))
    return cls


@_through_blocking
class _SimulatedRun(Run[Any]):
    def __init__(self, blocking: SyncRun[Any]) -> None:
        super().__init__(blocking._inner._backend, blocking.id)
        self._blocking = blocking


class _SimulatedRuns(Runs):
    def __init__(self, find: Callable[[], list[SyncRun[Any]]]) -> None:
        self._find = find

    async def __aiter__(self) -> AsyncIterator[Run[Any]]:
        for run in await _call(self._find):
            yield _SimulatedRun(run)


@_through_blocking
class SimulatedClient(Client):
    """A `Client` whose calls are those of `simulator`."""

    def __init__(self, simulator: SyncClient) -> None:
        vars(self).update(vars(simulator._inner))
        self._simulator = simulator

    def handle(self, id: str) -> Run[Any]:
        return _SimulatedRun(self._blocking.handle(id))

    def list(self, *args: Any, **filters: Any) -> Runs:
        return _SimulatedRuns(functools.partial(self._blocking.list, *args, **filters))

    @property
    def _blocking(self) -> SyncClient:
        """The Simulator, with this client's options."""
        plain = Client(self.backend)
        vars(plain).update(vars(self))
        blocking = copy.copy(self._simulator)
        blocking._inner = plain
        return blocking
