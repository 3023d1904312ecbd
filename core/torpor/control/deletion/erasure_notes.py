"""Notes which say that a run was deleted with its descendants, for a child that comes too late.

A worker that was cut off may still store a child after the delete has looked for the last time,
and then die. So the delete leaves a note for such a parent, and every child looks for one before
its code first runs. A note holds only the run's mark, which is random.

That parent may have gone before the delete began. So the run at the top gets a note too, and a
child whose parent has gone looks for the notes of all its ancestors.
"""

import asyncio
from typing import NamedTuple

from torpor.control.table import StoredRun, Table
from torpor.model.lineage import mark_of
from torpor.model.state import Unknown
from torpor.model.store import Record
from torpor.model.times import later

_KEEP = 30 * 86_400
"""In seconds."""
LOOK_WITHIN = _KEEP / 2
"""A child with a longer delay is woken after this long all the same, to look for a note."""


class _NoteState(NamedTuple):
    unknown: Unknown = None

    @property
    def format(self) -> int:
        return 2


async def leave_note(table: Table, app: str, mark: str) -> None:
    """Note that the run with this mark is deleted with its descendants. Safe to repeat."""
    await table.create(_note_id(mark), "erased", app, _NoteState(), later(table.now(), _KEEP))


async def take_back_note(table: Table, mark: str) -> None:
    """The delete of that run was refused, so the children that it may yet start are wanted."""
    if note := await table.load(_note_id(mark)):
        await table.delete(note)


async def is_late_child(table: Table, record: Record) -> bool:
    """Whether the run has never begun, and an ancestor was deleted with its descendants."""
    if not record.labels or record.pages > (2 if record.status == "cancelled" else 1):
        return False
    run = StoredRun.of(record)
    # A delete first ends the run, and whoever was deleting it may have died just after that.
    is_half_deleted = run.state.forced and run.state.reports_pending
    if not (run.is_untouched or is_half_deleted):
        return False
    *further, nearest = run.state.ancestors or [run.state.parent_mark]
    if not (nearest and run.state.parent):
        return False
    has_note = await _has_note(table, nearest)
    if not (has_note or further):
        return False
    parent = await table.load(run.state.parent)
    if parent is not None and mark_of(parent) == nearest:
        # The delete may have died, and the parent may have been retried or started afresh since.
        return has_note and StoredRun.of(parent).state.forced
    return has_note or any(await asyncio.gather(*(_has_note(table, mark) for mark in further)))


async def _has_note(table: Table, mark: str) -> bool:
    return await table.load(_note_id(mark)) is not None


def _note_id(mark: str) -> str:
    return f"erased/{mark}"
