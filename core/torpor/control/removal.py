"""Removing one run that has ended. A delete and the end of `retain` both come here."""

from torpor.control.directory import Directory
from torpor.control.questions import delete_questions
from torpor.control.streams import remove_stream
from torpor.control.table import StoredRun, Table, WriteConflict


async def remove_run(table: Table, directory: Directory, run: StoredRun) -> None:
    """Delete the run with all that it owns. Raises `WriteConflict` if it has changed.

    The run's own record goes last. So after a crash it is still there to be deleted again.
    """
    await _remove_all_that_it_owns(table, directory, run)
    if not await table.delete(run.record):
        found = await table.load(run.record.id)
        if found and found.origin == run.record.origin:
            raise WriteConflict


async def _remove_all_that_it_owns(table: Table, directory: Directory, run: StoredRun) -> None:
    """Whatever is kept for the run outside its record. Each removal must be safe to repeat."""
    await remove_stream(table, run)
    await delete_questions(table, run.record)
