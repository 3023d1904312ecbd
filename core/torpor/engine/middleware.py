"""Step middleware: functions that wrap every attempt, as `async def fn(step, call_next)`.

Tracing is outermost, so that a span covers everything. The app's own middleware comes next, and
the engine's last, so that a stand-in replaces only the step's function.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from torpor.engine.attempt import Attempt


class StandIns:
    """Middleware that runs other functions in place of some steps: mocks, or a platform's own."""

    def __init__(self, functions: Mapping[Any, Callable[..., Any]]) -> None:
        """A key is a step's name, or its function, which covers its methods and decorated forms.

        Later changes to the mapping take effect.
        """
        self._functions = functions

    async def __call__(self, attempt: Attempt, call_next: Callable[[], Awaitable[Any]]) -> Any:
        stand_in = self.find(attempt)
        if stand_in is None:
            return await call_next()
        return await attempt.invoke(stand_in)

    def find(self, attempt: Attempt) -> Callable[..., Any] | None:
        """The function that replaces this attempt's, if there is one."""
        fn = attempt.work.fn
        spellings = fn, attempt.name, inspect.unwrap(getattr(fn, "__func__", fn))
        for key, stand_in in self._functions.items():
            if key in spellings or inspect.unwrap(key) in spellings:
                return stand_in
        return None
