"""Notes which say that a run was deleted with its descendants, for a child that comes too late.

A worker that was cut off may still store a child after the delete has looked for the last time,
and then die. So the delete leaves a note for such a parent, and every child looks for one before
its code first runs. A note holds only the parent's mark, which is random.
"""

from typing import NamedTuple

from torpor.control.table import StoredRun, Table
from torpor.model.lineage import mark_of
from torpor.model.state import Unknown
from torpor.model.store import Record
from torpor.model.times import later

_KEEP = 30 * 86_400
"""In seconds."""


class _NoteState(NamedTuple):
    unknown: Unknown = None

    @property
    def format(self) -> int:
        return 2


async def leave_note(table: Table, parent: Record) -> None:
    """Note that this parent is deleted with its descendants. Safe to repeat."""
    id = _note_id(mark_of(parent))
    await table.create(id, "erased", parent.app, _NoteState(), later(table.now(), _KEEP))


async def is_late_child(table: Table, record: Record) -> bool:
    """Whether the run has never begun, and its parent was deleted with its descendants."""
    if not record.labels or record.pages > (2 if record.status == "cancelled" else 1):
        return False
    run = StoredRun.of(record)
    # A delete first ends the run, and whoever was deleting it may have died just after that.
    is_half_deleted = run.state.forced and run.state.reports_pending
    if not (run.is_untouched or is_half_deleted):
        return False
    mark = run.state.ancestors[-1] if run.state.ancestors else run.state.parent_mark
    return bool(mark) and await table.load(_note_id(mark)) is not None


def _note_id(mark: str) -> str:
    return f"erased/{mark}"
