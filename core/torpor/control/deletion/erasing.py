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

from torpor.control.backfill import Backfill
from torpor.control.batches import in_parallel
from torpor.control.deletion.deleting import Deleter
from torpor.control.deletion.descendants import Descendants
from torpor.control.deletion.erasure_notes import leave_note, take_back_note
from torpor.control.table import StoredRun, Table, retry_on_conflict
from torpor.model.errors import RunNotFound, WrongStatus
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
        self._may_have_late_children: set[str] = set()
        """The ids of the runs that were ended from outside, or were given a note."""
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
        for mark in sorted(family.marks_of_gone_top):
            await leave_note(self._table, generations[0][0].record.app, mark)
            self._may_have_late_children.add(id)
        while generations:
            for generation in reversed(generations):
                await in_parallel(self._delete(family, run, id) for run in generation)
            if self._was_at_work:
                await asyncio.sleep(_LATE_STARTS)
            parents = sorted(self._may_have_late_children)
            self._may_have_late_children.clear()
            self._was_at_work = False
            generations = await family.find(parents) if parents else []
        await family.check_none_is_untraced()

    async def _visit(self, run: StoredRun) -> None:
        async def end() -> None:
            if current := await self._read_again(run):
                await self._end(current)

        await retry_on_conflict(end)

    async def _delete(self, family: Descendants, run: StoredRun, top: str) -> None:
        record = run.record

        async def delete() -> None:
            current = await self._read_again(run)
            if current:
                await self._end(current)  # It may have been retried since it was visited.
            needs_note = current is None or current.state.was_cut_off or record.id == top
            if needs_note and record.origin in family.parents:
                await leave_note(self._table, record.app, mark_of(record))
                self._may_have_late_children.add(record.id)
            if current:
                await self._deleter.delete(current)

        try:
            await retry_on_conflict(delete)
        except WrongStatus:
            await take_back_note(self._table, mark_of(record))
            raise

    async def _end(self, run: StoredRun) -> None:
        record, state = run
        is_live = record.status not in FINAL
        if is_live:
            await self._deleter.end(run)
            self._was_at_work = self._was_at_work or state.holder is not None
        if is_live or state.forced or state.was_cut_off:
            self._may_have_late_children.add(record.id)

    async def _read_again(self, run: StoredRun) -> StoredRun | None:
        """None if it has gone."""
        record = await self._table.load_again(run.record)
        return None if record is None else StoredRun.of(record)
