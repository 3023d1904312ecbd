"""Deleting a run with its descendants.

1. From the top down, each run is ended, so that it starts no more, and its children are found.
2. From the bottom up, they are deleted. So after a crash the top is still there, and the same call
   finds the rest.
3. A worker may have been starting a child just as its parent was ended. So the children of such
   parents are looked for once more. A child that comes even later is deleted by that worker, when
   it finds the parent gone (`torpor.engine.late_starts`), or else by its own first wake
   (`torpor.control.deletion.erasure_notes`).
"""

import asyncio
from collections.abc import Awaitable, Callable

from torpor.control.backfill import Backfill
from torpor.control.batches import in_parallel
from torpor.control.deletion.deleting import Deleter
from torpor.control.deletion.descendants import Descendants
from torpor.control.deletion.erasure_notes import leave_note
from torpor.control.table import StoredRun, Table, retry_on_conflict
from torpor.model.errors import RunNotFound
from torpor.model.lineage import mark_of
from torpor.model.names import check_id
from torpor.model.store import FINAL

_LATE_STARTS = 0.1
"""Seconds that a worker gets to finish the starts that it had begun."""


class Erasure:
    """One delete of a run with its descendants."""

    def __init__(self, table: Table, deleter: Deleter, backfill: Backfill) -> None:
        self._table = table
        self._deleter = deleter
        self._backfill = backfill
        self._cut_off: set[str] = set()
        """The ids of the runs that were ended from outside."""
        self._was_at_work = False
        """Whether a worker held any of them."""

    async def erase(self, id: str) -> None:
        """Delete the run of this id, if it is still there, and all that descend from it.

        Raises:
            RunNotFound: There is neither such a run nor a descendant of one.
            WrongStatus: One of them has not ended, and there is no `force`. Or it cannot be told
                whether some other run descends from it.
        """
        record = await self._table.load(check_id(id))
        top = None if record is None else StoredRun.of(record)
        await self._backfill.finish()
        family = Descendants(self._table, id, top, self._visit)
        generations = await family.find([] if top else [id])
        if not generations:
            raise RunNotFound(f'There is no run "{id}", and no run that descends from one.')
        for mark in family.top_marks():
            await leave_note(self._table, generations[0][0].record.app, mark)
        while generations:
            for generation in reversed(generations):
                await in_parallel(self._delete(family, run) for run in generation)
            if self._was_at_work:
                await asyncio.sleep(_LATE_STARTS)
            cut_off = self._cut_off
            self._cut_off = set()
            self._was_at_work = False
            generations = await family.find(cut_off) if cut_off else []
        await family.check_none_is_untraced()

    async def _visit(self, run: StoredRun) -> None:
        await retry_on_conflict(self._if_still_there, run, self._end)

    async def _delete(self, family: Descendants, run: StoredRun) -> None:
        async def delete(current: StoredRun) -> None:
            await self._end(current)  # It may have been retried since it was visited.
            if current.state.was_cut_off and current.record.origin in family.parents:
                await leave_note(self._table, current.record.app, mark_of(current.record))
            await self._deleter.delete(current)

        await retry_on_conflict(self._if_still_there, run, delete)

    async def _end(self, run: StoredRun) -> None:
        record, state = run
        is_live = record.status not in FINAL
        if is_live:
            await self._deleter.end(run)
            self._was_at_work = self._was_at_work or state.holder is not None
        if is_live or state.forced or state.was_cut_off:
            self._cut_off.add(record.id)

    async def _if_still_there(
        self, run: StoredRun, act: Callable[[StoredRun], Awaitable[None]]
    ) -> None:
        record = await self._table.load(run.record.id)
        if record is not None and record.origin == run.record.origin:
            await act(StoredRun.of(record))
