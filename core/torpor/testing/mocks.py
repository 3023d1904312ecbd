"""The Simulator's fakes for steps, and the checks that fail in them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from torpor.engine import StandIns
from torpor.engine.attempt import Attempt
from torpor.testing.mock_names import MockNames
from torpor.testing.step_threads import StepThreads


class Mocks:
    """Middleware that runs the fakes.

    To the engine, an `assert` that fails in one is just another error, to be retried or caught. So
    it is also kept here, until the Simulator can raise it in the test.
    """

    def __init__(self, names: MockNames) -> None:
        self.names = names
        self.threads = StepThreads()
        self._fakes: dict[Any, Callable[..., Any]] = {}
        self._stand_ins = StandIns(self._fakes)
        self._failed_check: BaseException | None = None

    def __setitem__(self, step: Any, fake: Callable[..., Any]) -> None:
        if isinstance(step, str) and step not in self._fakes:
            self.names.unused.add(step)
        self._fakes[step] = fake

    async def __call__(self, attempt: Attempt, call_next: Callable[[], Awaitable[Any]]) -> Any:
        fake = self._stand_ins.find(attempt)
        if fake is not None:
            self.names.unused.discard(attempt.name)
            return await self.run(attempt, fake)
        try:
            self.names.check_real(attempt.name, attempt.work.fn)
        except AssertionError as error:
            self._failed_check = self._failed_check or error
            raise
        # This is the last middleware, so `call_next` would only invoke the step.
        return await attempt.invoke(self.threads.track(attempt.work.fn))

    async def run(self, attempt: Attempt, fake: Callable[..., Any]) -> Any:
        """Call a fake with the attempt's arguments, and keep a check that fails in it."""
        try:
            return await attempt.invoke(self.threads.track(fake))
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._failed_check = self._failed_check or _as_failed_check(error)
            raise

    def raise_failed_check(self) -> None:
        """Raise the first check that has failed since this was last called, if any has."""
        failed = self._failed_check
        self._failed_check = None
        if failed is not None:
            raise failed


def _as_failed_check(error: BaseException) -> BaseException | None:
    if isinstance(error, AssertionError):
        return error
    # pytest.fail raises no Exception. From a `def` fake it arrives inside one.
    for raised in error, error.__context__:
        if type(raised).__name__ == "Failed" and not isinstance(raised, Exception):
            return AssertionError(str(raised)).with_traceback(error.__traceback__)
    return None
