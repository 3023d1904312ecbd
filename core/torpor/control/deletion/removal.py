"""Removing one run that has ended. A delete and the end of `retain` both come here."""

from contextlib import AbstractAsyncContextManager, nullcontext

from torpor.control.questions import find_questions
from torpor.control.streams import find_stream
from torpor.control.table import Commit, StoredRun, Table, WriteConflict
from torpor.model.blobs import blobs_id
from torpor.model.store import Record
from torpor.model.times import later
from torpor.model.wrappers import setting

_FINISH_AFTER = 60
"""In seconds. A run that is still half deleted then is due, and its wake removes the rest."""


async def remove_run(table: Table, run: StoredRun) -> None:
    """Delete the run with all that it owns. Raises `WriteConflict` if it has changed.

    The run's own record goes last. So after a crash it is still there to be deleted again. Only
    its blobs go later, as their own record sees to them after a crash.
    """
    blobs = await table.load(blobs_id(run.record.id))
    if blobs is None:
        await _remove_records(table, run)
        return
    from torpor.control.blobs import deleting

    async with deleting(table, blobs, run):
        await _remove_records(table, run)


def dropping_journal(table: Table, run: Record) -> AbstractAsyncContextManager[None]:
    """Put this around a commit that restarts a run, so that the old journal's blobs go too."""
    if not setting("TORPOR_BLOBS"):
        return nullcontext()
    from torpor.control.blobs import restarting

    return restarting(table, run)


async def _remove_records(table: Table, run: StoredRun) -> None:
    record, state = run
    owned = await find_questions(table, record)
    if stream := await find_stream(table, run):
        owned.append(stream)
    if owned and not state.half_deleted:
        # Or a retry or a fresh start could bring the run back without them.
        marked = Commit(state._replace(half_deleted=True), later(table.now(), _FINISH_AFTER))
        record, _ = await table.commit(record, marked)
    for each in owned:
        await _remove_whatever_it_holds(table, each)
    if not await table.delete(record) and await table.load_again(record):
        raise WriteConflict


async def _remove_whatever_it_holds(table: Table, record: Record) -> None:
    found: Record | None = record
    while found is not None and not await table.delete(found):
        found = await table.load(record.id)
