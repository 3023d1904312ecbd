"""`Doorbell`: how a wake that waits for its steps hears that there is something to do."""

import asyncio

_POLL = 1.0
"""How often, in seconds, a wake with a long step looks for a cancellation or a signal."""
_SHORTEST_WAIT = 0.0005


class Doorbell:
    """Belongs to one wake, which clears each flag when it has acted on it."""

    def __init__(self) -> None:
        self.notified = False
        """Whether anything has happened since the round began."""
        self.nudged = False
        """Whether the record may have a new message."""
        self._waiter: asyncio.Future[None] | None = None

    def notify(self) -> None:
        """Have the wake go round again."""
        self.notified = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def nudge(self) -> None:
        """Have it go round again, and look at the record."""
        self.nudged = True
        self.notify()

    async def wait(self, seconds: float) -> None:
        """Return at the next `notify` or `nudge`, or after at most so many seconds."""
        loop = asyncio.get_running_loop()
        if seconds > _POLL:
            alarm = loop.call_later(_POLL, self.nudge)
        else:
            alarm = loop.call_later(max(seconds, _SHORTEST_WAIT), self.notify)
        self._waiter = loop.create_future()
        try:
            await self._waiter
        finally:
            alarm.cancel()
