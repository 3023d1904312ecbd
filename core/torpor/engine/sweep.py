"""The sweep: finding the records whose ring was lost."""

import asyncio
from collections.abc import Awaitable, Callable

from torpor.engine.budget import Budget
from torpor.engine.dispatcher import Backoff, report_failure
from torpor.engine.host import Host
from torpor.model.names import is_doctors
from torpor.model.store import Due
from torpor.model.timer import Ring

_AT_ONCE = 16
_WORKED = 64
"""With a timer, the records after this many are rung, so that other invocations share the work."""


class Sweeper:
    """An engine has one, which backs off on the records that it keeps finding."""

    def __init__(
        self,
        host: Host,
        wake: Callable[[str, Budget], Awaitable[object]],
        meet_doctors: Callable[[str], Awaitable[bool]],
        can_ring: bool,
    ) -> None:
        """`meet_doctors` is told of each record of `torpor doctor`, and says whether to wake it."""
        self._meet_doctors = meet_doctors
        self._host = host
        self._wake = wake
        self._can_ring = can_ring
        self._table = host.control.table
        self._backoff = Backoff(first=30, longest=3600)

    async def sweep(self, budget: Budget, late: float) -> int:
        """Handle what has been due for `late` seconds or more, and say how many that was."""
        table = self._table
        app = self._host.app.name
        began = table.now()
        seen: set[str] = set()
        handled = 0

        async def work(queue: list[Due]) -> None:
            nonlocal handled
            while queue and budget.fits(table.now(), 0):
                due = queue.pop()
                try:
                    if is_doctors(due.id) and not await self._meet_doctors(due.id):
                        continue
                    handled += 1
                    if budget.fits(table.now()) and (handled <= _WORKED or not self._can_ring):
                        await self._wake(due.id, budget)
                    else:
                        await self._host.control.directory.ring(app, Ring(due.id, None), began)
                except Exception as error:
                    report_failure(due.id, error)
                self._backoff.handled(due, table.now())

        limit = 256
        while budget.fits(table.now(), 0 if self._can_ring else None):
            found = await table.retry_unavailable(table.store.due, app, began - late, limit)
            new = [due for due in found if due.id not in seen]
            seen.update(due.id for due in new)
            queue = [due for due in reversed(new) if self._backoff.ready_at(due) <= began]
            await asyncio.gather(*(work(queue) for _ in range(_AT_ONCE)))
            if len(found) < limit:
                break
            limit *= 2
        self._backoff.keep_only(seen)
        return handled
