"""The function shell: what a deployed function does, whichever platform calls it.

A platform gives an app, a way to open its store and timer, and a budget for each invocation. It
then only translates its events:

    function = Function(Engines(app, connect))
    await function.wake(ring, budget)               # a message from the timer
    await function.sweep(budget)                    # a tick of the platform's cron
    await function.event(event)                     # any other trigger: see triggers.py
    api = function_api(function, ...)               # an HTTP request: see api.py

This module imports no web stack, so a wake that comes from a queue does not pay for one.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from torpor.engine import Budget, Engine
from torpor.engine.dispatcher import report_failure
from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import BadInput
from torpor.model.store import Store
from torpor.model.timer import Ring, Timer
from torpor.workflow.app import App
from torpor_http.triggers import OnEvent, check_hook

if TYPE_CHECKING:
    from torpor.model.backend import Backend

PROBE = "app/"
"""The id of no record. The scheduler wakes it each minute, to see that the function is up."""

_NO_LIMIT = 365 * 86_400
_TRUSTED_FOR = 60
"""For how many seconds an instance works without reading its apps' records again."""


class Wiring(NamedTuple):
    """What a function's engines work with. With no timer, something else watches the store."""

    store: Store
    timer: Timer | None = None


class Identity(NamedTuple):
    """What a function tells the scheduler, which checks that it watches the same app and store."""

    app: str
    store: str
    """The origin of the app's record, which no other store has."""


def read_time_limit(time_limit: Duration) -> float:
    """A user's `time_limit=`, in seconds. Raises `ValueError` unless it is more than zero."""
    seconds = to_seconds(time_limit)
    if seconds <= 0:
        raise ValueError(f"time_limit={time_limit!r}: it must be more than zero.")
    return seconds


class Engines:
    """An engine for each of a function's apps, made at the first invocation that needs one.

    Args:
        app: The app that the function serves.
        connect: Opens the store and the timer. After a failure, the next invocation calls it again.
        others: More apps on the same store.
        options: Passed to each `Engine`.
    """

    def __init__(
        self,
        app: App,
        connect: Callable[[], Awaitable[Wiring]],
        others: Sequence[App] = (),
        **options: Any,
    ) -> None:
        self._apps = (app, *others)
        self._connect = connect
        self._options = options
        self._engines: list[Engine] = []
        # On Cloudflare, where no request may wait for another, `connect` never suspends.
        self._opening = asyncio.Lock()
        self._failure: Exception | None = None

    async def __call__(self) -> Sequence[Engine]:
        """The engines, with that of `app` first. Raises what `connect` raised."""
        earlier_failure = self._failure
        async with self._opening:
            # Those who waited for a failed try share its error, and do not each repeat it in turn.
            if self._failure is not None and self._failure is not earlier_failure:
                raise self._failure
            if not self._engines:
                await self._open()
        return self._engines

    async def close(self) -> None:
        """Forget the parked runs. The store and the timer are the platform's to close."""
        while self._engines:
            await self._engines.pop().close()

    async def _open(self) -> None:
        try:
            store, timer = await self._connect()
        except Exception as error:
            self._failure = error
            raise
        self._engines = [Engine(app, store, timer, **self._options) for app in self._apps]
        for app in self._apps[1:]:
            self._engines[0].control.host(app, timer)


class Function:
    """The work of one instance of a function. A budget of None means that there is no time limit.

    Args:
        engines: An `Engines`, or anything else that gives engines, such as a `Worker`'s.
        on_event: The user's hook for triggers that are not Torpor's own.

    Raises:
        TypeError: `on_event` is not an async function of an event and a client.
    """

    def __init__(
        self, engines: Callable[[], Awaitable[Sequence[Engine]]], on_event: OnEvent | None = None
    ) -> None:
        check_hook(on_event)
        self._engines = engines
        self._on_event = on_event
        self._checked_at: float | None = None

    async def deploy(self, rung: Sequence[str] = ()) -> Identity:
        """Record the apps in the store, unless this instance has done so.

        Args:
            rung: The ids of records that the caller will wake next. They are read meanwhile.

        Raises:
            StoreError: The store failed, or an app belongs to another function.
        """
        await self._notice_changes()
        first, *others = await self._engines()
        record = await first.deploy(rung=rung)
        for engine in others:
            await engine.deploy()
        return Identity(record.app, record.origin)

    async def backend(self, *, deploy: bool = True) -> "Backend":
        """The store, for a client. A stranger's request must not `deploy`: that can run steps."""
        if deploy:
            await self.deploy()
        return (await self._engines())[0].control

    async def wake(self, ring: Ring, budget: Budget | None) -> None:
        """Work a record to its next sleep. Raises only where the store fails."""
        await self.deploy([ring.id])
        engine = (await self._engines())[0]
        if ring.id == PROBE:
            await engine.question_other_build()  # Behind a scheduler, nothing may ever sweep.
        else:
            await engine.wake(ring, budget)

    async def try_wake(self, ring: Ring, budget: Budget | None) -> bool:
        """`wake`, for a ring that nobody waits for. A failure is logged, and gives False."""
        try:
            await self.wake(ring, budget)
        except Exception as error:
            report_failure(ring.id, error)
            return False
        return True

    async def event(self, event: Any, what: str = "an event") -> Any:
        """Hand a trigger that is not Torpor's own to the user's hook, and give what that returns.

        Args:
            event: The trigger, as the platform gave it.
            what: Names it in the error. It must not quote the event, which may hold secrets.

        Raises:
            BadInput: There is no hook. The platform must see a failure, or the event is lost.
            Exception: Whatever the hook raised.
        """
        if self._on_event is None:
            raise BadInput(
                f"The function got {what} that is not Torpor's own, and has no hook for it. "
                "To take such events, pass on_event= where the handler is made.\n"
                "    async def on_event(event, client): ..."
            )
        from torpor.client.client import Client  # A wake does not pay for this.

        identity = await self.deploy()
        engines = await self._engines()
        client = Client(engines[0].control, identity.app if len(engines) == 1 else None)
        return await self._on_event(event, client)

    async def sweep(self, budget: Budget | None, *, late: float = 0) -> int:
        """Wake or ring whatever has been due for `late` seconds, and say how many that was."""
        found = 0
        self._checked_at = time.time()  # An engine's sweep reads its app's record.
        for engine in await self._engines():
            # The engine's own default would cut off a step that a wake lets finish.
            found += await engine.sweep(budget or engine.budget(_NO_LIMIT), late=late)
        return found

    async def _notice_changes(self) -> None:
        """See if an app has been moved, or has another build. A sweep reaches only one instance."""
        now = time.time()
        if self._checked_at is None:
            self._checked_at = now
        elif now - self._checked_at >= _TRUSTED_FOR:
            self._checked_at = now
            for engine in await self._engines():
                await engine.question_other_build()
