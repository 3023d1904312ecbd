"""A client's delete of one run."""

import asyncio

from torpor.control.deletion.event_waiters import remove_waiters
from torpor.control.deletion.removal import remove_run
from torpor.control.events import Events
from torpor.control.lifecycle import Lifecycle
from torpor.control.table import StoredRun, Table, WriteConflict
from torpor.model.errors import WrongStatus
from torpor.model.store import FINAL

_LOOKS_FOR_HOOKS = 100
_PAUSE = 0.05
"""In seconds, between two looks at whether the `on_trouble` hooks are done."""


class Deleter:
    """Deletes runs one at a time. With `force`, a live run is ended first."""

    def __init__(self, table: Table, lifecycle: Lifecycle, events: Events, force: bool) -> None:
        self._table = table
        self._lifecycle = lifecycle
        self._events = events
        self._force = force

    async def end(self, run: StoredRun) -> None:
        """End a live run, and tell nobody yet. Raises `WrongStatus` without `force`."""
        record, state = run
        if not self._force:
            started_by = f', which "{state.parent}" started,' if state.parent else ""
            raise WrongStatus(
                f'Run "{record.id}"{started_by} is {record.status}. Cancel it first, or delete '
                "with force."
            )
        await self._lifecycle.fence(run)

    async def delete(self, run: StoredRun) -> None:
        """Tell those who wait for the run, and remove it.

        Raises:
            WrongStatus: Without `force`, it has not ended, or `on_trouble` is not done with it.
            WriteConflict: The run has changed since it was read.
        """
        if run.record.status not in FINAL:
            await self.end(run)
            raise WriteConflict  # It has ended now, so it is read again.
        if run.state.hook_pending and not self._force:
            await self._wait_for_hooks(run.record.id)
            raise WriteConflict
        await self._lifecycle.report(run)
        await remove_waiters(self._table, self._events, run.record)
        await remove_run(self._table, run)

    async def _wait_for_hooks(self, id: str) -> None:
        for _ in range(_LOOKS_FOR_HOOKS):
            await asyncio.sleep(_PAUSE)
            run = await self._table.run(id)
            if not run.state.hook_pending:
                return
        raise WrongStatus(f'on_trouble is not done with run "{id}". Try again shortly.')
