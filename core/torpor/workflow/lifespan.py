"""What `App(lifespan=)` takes. `torpor.engine.lifespan` enters and leaves it."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

LifespanFunction = Callable[[], contextlib.AbstractAsyncContextManager[Any]]
GivenLifespan = LifespanFunction | Callable[[], AsyncIterator[Any]]

_RIGHT = (
    "    right: @contextlib.asynccontextmanager\n"
    "           async def lifespan():\n"
    "               yield state"
)


def read_lifespan(given: Any) -> LifespanFunction:
    """Check a user's lifespan. A bare `async def` that yields is made a context manager.

    Raises:
        TypeError: It is not an async context manager function of no arguments.
    """
    if inspect.isasyncgenfunction(given):
        given = contextlib.asynccontextmanager(given)
    if not callable(given) or hasattr(type(given), "__aenter__"):
        raise TypeError(f"lifespan= takes the function, and not what a call of it gives.\n{_RIGHT}")
    if inspect.iscoroutinefunction(given) or inspect.isgeneratorfunction(inspect.unwrap(given)):
        raise TypeError(f"lifespan= takes an async def that yields, and got {given!r}.\n{_RIGHT}")
    try:
        inspect.signature(given).bind()
    except TypeError as error:
        raise TypeError(f"A lifespan is called with no arguments: {error}.\n{_RIGHT}") from None
    lifespan: LifespanFunction = given
    return lifespan
