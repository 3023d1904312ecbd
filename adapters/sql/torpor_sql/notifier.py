"""The in-process half of `Watchable`: which apps have had work since they last looked."""

import asyncio
from contextlib import suppress

from torpor.model.store import Record


def brings_work(after: Record) -> bool:
    """Whether a commit is one that watchers must hear of."""
    return after.due_at is not None and after.status != "running"


class WorkNotifier:
    """A flag for each app. A write sets it, `due` clears it, and `wait_for_work` waits for it."""

    def __init__(self) -> None:
        # Only apps that were looked at or waited for, so a process that only writes keeps nothing.
        self._events: dict[str, asyncio.Event] = {}

    def clear(self, app: str) -> None:
        self._event(app).clear()

    def notify(self, app: str) -> None:
        if app in self._events:
            self._events[app].set()

    def notify_all(self) -> None:
        for event in self._events.values():
            event.set()

    async def wait(self, app: str, timeout: float) -> bool:
        """True if the app was notified, before the call or during it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await self._event(app).wait()
        return False

    def _event(self, app: str) -> asyncio.Event:
        if app not in self._events:
            self._events[app] = asyncio.Event()
        return self._events[app]
