"""The threads of `def` steps, which a simulated crash cannot stop.

Left alone, such a step could act after the virtual clock had moved, or even in the next scenario.
So the Simulator lets it finish first, as if the process had died just after it.
"""

import asyncio
import concurrent.futures
import inspect
from collections.abc import Callable
from typing import Any

_LONGEST_WAIT = 2
"""In real seconds. A step may hang on purpose."""


class StepThreads:
    """Knows which `def` steps are still going."""

    def __init__(self) -> None:
        self._going: set[concurrent.futures.Future[None]] = set()

    def track(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Give what to call in place of `fn`, exactly once. It counts as going from now on."""
        if inspect.iscoroutinefunction(fn):
            return fn
        ended = concurrent.futures.Future[None]()
        self._going.add(ended)

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return fn(*args, **kwargs)
            finally:
                self._going.discard(ended)
                ended.set_result(None)

        return call

    async def wait(self) -> None:
        """Wait for those that are going, and give up on any that hangs."""
        going = [asyncio.wrap_future(ended) for ended in self._going.copy()]
        self._going.clear()
        if going:
            await asyncio.wait(going, timeout=_LONGEST_WAIT)
