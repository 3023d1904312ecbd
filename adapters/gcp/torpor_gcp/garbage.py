"""Removing the parts of a deleted record, or of a journal that has started again.

There may be more of them than one commit can take. So the commit that gives them up also leaves a
note in the due index, and if this process dies before they are gone, a later sweep finds it.
"""

import asyncio
import contextlib
import time

from torpor.model.errors import StoreError
from torpor.model.logs import log
from torpor_gcp import documents
from torpor_gcp.database import Conflict, Database, Document

_BATCH = 400
_BATCH_BYTES = 8 * 1024 * 1024
"""A commit holds 10 MiB, and each document that it deletes counts in full."""
_ABANDONED = 600
"""After this many seconds, whoever left a note is taken for dead."""
_PATIENCE = 5
"""The most seconds that a sweep gives to garbage before it turns to the runs."""

FIELDS = ("litter_from", "litter_to")


def note(app: str, start: str, stop: str | None = None) -> Document:
    """For the paths from `start` up to `stop`, or else for all that begin with `start`."""
    stop = stop or start + "~"
    fields = {
        "format": 1,
        "due_shard": documents.shard(start, documents.due_scope(app, 0)),
        "due_at": time.time() + _ABANDONED,
        "litter_from": start,
        "litter_to": stop,
    }
    return Document(f"{documents.RECORDS}/{documents.digest(start, stop)}-litter", fields, None)


def is_note(document: Document) -> bool:
    """Whether an entry of the due index is a note of garbage, and not a record."""
    return "litter_from" in document.fields


async def clear(database: Database, note: Document) -> None:
    """Remove the documents that the note names, and with the last of them the note."""
    start = note.fields["litter_from"]
    stop = note.fields["litter_to"]
    while True:
        found = await database.between(start, stop, _BATCH, _BATCH_BYTES)
        # Names and other fields take far less than half, so a batch this small was not cut short.
        size = sum(len(each.fields.get("text") or each.fields.get("segment", "")) for each in found)
        is_last = len(found) < _BATCH and size < _BATCH_BYTES / 2
        removed = [*found, note] if is_last else found
        await database.commit([database.remove(each.path) for each in removed])
        if is_last:
            return
        start = found[-1].path  # Firestore is slow to scan over what was just deleted.


async def clear_or_leave(database: Database, notes: list[Document]) -> None:
    """The write that left these notes has been made, so it must not be reported as failed."""
    with contextlib.suppress(StoreError):
        for each in notes:
            await clear(database, each)


async def collect(database: Database, notes: list[Document]) -> None:
    """Clear what these abandoned notes name, for a few seconds. It never fails the sweep."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            for each in notes:
                try:
                    await clear(database, each)
                except StoreError as error:
                    log.warning("Some clean-up is left for a later sweep: %s", error)
                    await _put_off(database, each)


async def _put_off(database: Database, note: Document) -> None:
    """So that the next sweep does not spend its few seconds on the same note."""
    later = {"due_at": time.time() + _ABANDONED}
    with contextlib.suppress(StoreError, Conflict):
        await database.commit([database.put(note.path, later, version=note.version, merge=True)])
