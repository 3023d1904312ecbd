"""An app's lifespan: entered before a process works its first run, and left when the engine closes.

The engine enters it before it claims a run. So a lifespan that fails writes nothing: the run stays
due, and the next wake tries the lifespan again.

A task of its own stays inside the `async with`, since the wake that first needed it ends soon, and
a task group or a cancel scope must be left by the task that entered it.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable
from typing import Any

from torpor.engine.attempt import Attempt
from torpor.model.errors import LifespanFailed
from torpor.model.failures import describe_error, encode_error, error_traceback
from torpor.model.logs import log
from torpor.workflow.app import App

Entering = asyncio.Future[LifespanFailed | None]
"""One try at entering: it gives the failure, if there was one."""


class Lifespan:
    """That of one app, on one event loop. For an app that has none, it does nothing."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._state: Any = None
        self._holder: asyncio.Task[None] | None = None
        self._entering: Entering | None = None
        self.is_ready = app.lifespan is None
        """Whether steps may run."""

    async def enter(self) -> None:
        """Enter it, unless that has been done. Callers that come together share one try.

        Raises:
            LifespanFailed: It raised an exception, which is this one's `__cause__`.
        """
        if self.is_ready:
            return
        if self._entering is None or self._entering.done():
            self._entering = asyncio.get_running_loop().create_future()
            # A fresh context, or it would keep the variables of the first request for ever.
            self._holder = asyncio.create_task(
                self._hold(self._entering), context=contextvars.Context()
            )
        if failure := await self.wait_for(self._entering):
            raise failure

    async def wait_for(self, entering: Entering) -> LifespanFailed | None:
        """How callers wait for a try. A platform where that needs care overrides it."""
        return await asyncio.shield(entering)

    def fail(self, entering: Entering, how: str, cause: BaseException | None = None) -> None:
        """End a try as a failure, unless it has ended."""
        if not entering.done():
            failure = LifespanFailed(f"{self._name} {how}\nNo run was touched, and each one waits.")
            failure.__cause__ = cause
            entering.set_result(failure)

    async def leave(self) -> None:
        """Run the code after its `yield`. What that raises is logged."""
        holder = self._holder
        self._holder = self._entering = None
        if holder is not None:
            holder.cancel()
            await asyncio.wait([holder])

    async def give_state(self, attempt: Attempt, call_next: Callable[[], Awaitable[Any]]) -> Any:
        """Middleware that sets `current_step().state`."""
        await self.enter()  # It may have ended by itself since the wake began.
        attempt.state = self._state
        return await call_next()

    async def _hold(self, entering: Entering) -> None:
        assert self._app.lifespan is not None
        try:
            async with self._app.lifespan() as state:
                if entering.done():
                    return  # Its callers have given up on this try.
                self._state = state
                self.is_ready = True
                entering.set_result(None)
                await _until_cancelled()
                self.is_ready = False
        except (Exception, SystemExit) as error:
            # As it would be stored, since the error itself may show a request's credentials.
            encoded = encode_error(error)
            log.error("%s failed.\n%s", self._name, error_traceback(encoded))
            self.fail(entering, f"failed with {describe_error(encoded)}", error)
        finally:
            self.fail(entering, "was cancelled before its yield.")

    @property
    def _name(self) -> str:
        name = getattr(self._app.lifespan, "__name__", "lifespan")
        return f'The lifespan {name}() of app "{self._app.name}"'


async def _until_cancelled() -> None:
    """Returns, so that the code after a `yield` runs even if it has no `finally`."""
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
