"""`Simulator`: a blocking client with the real engine behind it, on a virtual clock."""

import functools
import math
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, TypeVar

from torpor.client.blocking import SyncClient
from torpor.client.client import Client
from torpor.client.run import Run, question_timeout
from torpor.model.duration import Duration, to_seconds
from torpor.model.memory import MemoryStore
from torpor.model.plugins import open_store
from torpor.model.store import Store
from torpor.model.times import later, to_datetime
from torpor.model.views import StreamPage
from torpor.testing.async_client import SimulatedClient
from torpor.testing.faults import CrashPoints
from torpor.testing.loop import SharedPortal
from torpor.testing.waiting import next_items
from torpor.testing.world import World
from torpor.workflow.app import App, definition_of

T = TypeVar("T")


class Simulator(SyncClient):
    """A blocking client for tests, with the real engine behind it and a virtual clock.

    Nothing runs until `advance`, `result`, `ask` or `stream`. Steps run for real, and take no
    virtual time. Use it in a `with`, or `close` it.

    Args:
        app: The code.
        *others: More apps on the same store, for workflows that call them.
        warm: Keep parked runs in memory. By default each wake replays from the start.
        start: When the clock begins. The default is now.
        store: A URL, or an async function that opens a store. The default is in memory.
        fuse: Where the simulated process dies. `crash_everywhere` sets it.

    Raises:
        TypeError: An app is not an `App`, or `start` is not a datetime.
        ValueError: `start` has no time zone.
        StoreError: The store cannot be opened.
    """

    def __init__(
        self,
        app: App,
        *others: App,
        warm: bool = False,
        start: datetime | None = None,
        store: str | Callable[[], Awaitable[Store]] | None = None,
        fuse: CrashPoints | None = None,
    ) -> None:
        if not isinstance(start, datetime | None):
            raise TypeError(f"start= takes a datetime with a time zone, and got {start!r:.80}.")
        if start is not None and start.utcoffset() is None:
            raise ValueError(f"start={start} is naive. Give it a time zone.")
        portal = SharedPortal()
        try:
            opened = MemoryStore() if store is None else portal.wait(_open(store))
        except BaseException:
            portal.close()
            raise
        now = start.timestamp() if start else float(int(time.time()))
        world = World(opened, now, warm, fuse or CrashPoints())
        self._world = world

        async def close() -> None:
            await world.close()
            await opened.close()

        super().__init__(portal, Client(world.control), close)
        for each in app, *others:
            self.deploy(each)

    def close(self) -> None:
        """Close the store, and warn of any mock whose name seems to be misspelled."""
        super().close()
        self._world.mocks.names.warn_of_unknown()

    @property
    def client(self) -> Client:
        """An async client with the same calls, for request handlers. Any event loop may use it."""
        return SimulatedClient(self)

    def now(self) -> datetime:
        """The time on the virtual clock, in UTC."""
        return to_datetime(self._world.now)

    def advance(self, duration: Duration) -> None:
        """Move the clock, and run all that falls due on the way.

        Args:
            duration: How far. With 0, all that is due now is run.

        Raises:
            BadInput: `duration` is not a length of time.
            NeverEnds: Runs keep waking each other, so that the clock cannot move.
        """
        self._portal.wait(self._world.advance(later(self._world.now, to_seconds(duration))))

    def publish(
        self, name: str, payload: Any = None, *, keep: Duration = "30d", app: str | None = None
    ) -> bool:
        """State a fact once, as `Client.publish` does.

        Args:
            name: The event's name.
            payload: Any value that can be stored.
            keep: How long until the name is new again.
            app: The app that the name belongs to. The default is the Simulator's first.

        Returns:
            True if the event is new.

        Raises:
            BadInput: The name or `keep` is not valid.
            Unserializable: `payload` cannot be stored.
        """
        first_app = next(iter(self._world.control.apps))
        return super().publish(name, payload, keep=keep, app=app or first_app)

    def deploy(self, app: App) -> None:
        """Put new code under an app's runs, or add another app.

        Args:
            app: It replaces the app of the same name, if there is one.

        Raises:
            TypeError: `app` is not an `App`.
        """
        if not isinstance(app, App):
            raise TypeError(f"The Simulator takes an App, and got {app!r}.")
        self._portal.wait(self._world.deploy(app))

    def mock(self, step: Callable[..., Any] | str, fake: Callable[..., Any]) -> None:
        """Run `fake` in place of a step or a workflow. A run that has begun keeps its real code.

        Args:
            step: A step or a workflow, as its function or its name. A workflow that is given by
                name is replaced only where it is a child. A name that is nearly that of a real
                step or child fails the test before that one runs.
            fake: It gets the same arguments. A workflow's gets no `ctx`, and is not retried.

        Raises:
            TypeError: `fake` is not a function.
        """
        if not callable(fake):
            raise TypeError(
                f"mock() takes a function.\n    right: sim.mock(step, lambda *_: {fake!r})"
            )
        if hasattr(step, "__torpor_workflow__"):
            definition = definition_of(step, self._world.control.apps.values())
            self._portal.wait(self._world.mock_workflow(definition, fake))
            return
        self._world.mocks[step] = fake
        if isinstance(step, str):
            self._world.workflow_mocks.by_name[step] = fake

    async def _next_items(self, id: str, after: int | None) -> StreamPage:
        move_until = functools.partial(self._world.finish, id, math.inf)
        return await next_items(self._world.control, id, after, move_until)

    async def _result(self, run: Run[T], timeout: Duration | None) -> T:
        until = math.inf if timeout is None else later(self._world.now, to_seconds(timeout))
        await self._world.finish(run.id, until)
        return await run.result(0)

    async def _ask(
        self, run: Run[Any], name: str, payload: Any, timeout: Duration, key: str | None
    ) -> Any:
        until = later(self._world.now, question_timeout(timeout))
        answer = await run._put(name, payload, key)
        return run._read_answer(name, await self._world.wait_for_answer(run.id, answer, until))


async def _open(store: str | Callable[[], Awaitable[Store]]) -> Store:
    return await (store() if callable(store) else open_store(store))
