"""Removing one run that has ended. A delete and the end of `retain` both come here."""

from contextlib import AbstractAsyncContextManager, nullcontext

from torpor.control.questions import delete_questions
from torpor.control.streams import remove_stream
from torpor.control.table import StoredRun, Table, WriteConflict
from torpor.model.blobs import blobs_id
from torpor.model.store import Record
from torpor.model.wrappers import setting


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
    await remove_stream(table, run)
    await delete_questions(table, run.record)
    if not await table.delete(run.record):
        found = await table.load(run.record.id)
        if found and found.origin == run.record.origin:
            raise WriteConflict
