"""How a record is written, so that a crash between two requests loses nothing.

No transaction spans a record and its entries. So a write is up to four requests, in this order:

    1. One transaction adds the entries that the record is about to need, and a note.
    2. A large page or message is put in a blob.
    3. One transaction, conditional on the record's ETag, writes the record with its page or
       message. This is the only moment at which anything is decided.
    4. One transaction removes the entries that the record no longer names, and the note.

At every moment the record has all the entries that it names. A crash can only leave one too many,
and a sweep removes that by the note. Each entry has a new random name, so nobody can remove one
that another write needs. A write that changes no entry and has no blob is only request 3.

A new record has no ETag, so `create` first adds a row that keeps its place.
"""

import asyncio
import random
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from torpor.model.buckets import Bucket
from torpor.model.errors import StoreUnavailable
from torpor.model.store import Record, gives_up_messages
from torpor_azure import layout
from torpor_azure.account import Refused
from torpor_azure.layout import Stored
from torpor_azure.rows import Row, Rows, Write, key
from torpor_azure.tidying import Note, Tidying

R = TypeVar("R")

_REMEMBERED = 1024
_TRIES = 40
"""An append has to get in between two commits of a run that may never pause."""


class Text(NamedTuple):
    """A page or a message, with the name of its row."""

    name: str
    text: str


class Change(NamedTuple):
    """What to write to a record's partition."""

    record: Record | None
    """None deletes the record."""
    text: Text | None = None
    markers: Sequence[str] = ()
    """The names of rows to add, which hold nothing."""


class _Needs(NamedTuple):
    """All that requests 1 and 2 depend on. While it is the same, another try reuses their work."""

    fence: str
    old_entries: tuple[str, ...]
    places: frozenset[str]
    blob_row: str | None


class _Prepared(NamedTuple):
    needs: _Needs
    entries: tuple[str, ...]
    blob: str | None
    note: Row | None


class Writer:
    """Reads and writes the rows of records. It remembers their ETags, to save a commit a read."""

    def __init__(self, rows: Rows, blobs: Bucket, tidying: Tidying) -> None:
        self._rows = rows
        self._blobs = blobs
        self._tidying = tidying
        self._seen: OrderedDict[str, Stored] = OrderedDict()

    def last_seen(self, id: str) -> Stored | None:
        """The row as this process last read or wrote it, if it remembers."""
        return self._seen.get(id)

    async def read(self, id: str) -> Stored | None:
        """The row as it is now."""
        row = await self._rows.get(layout.partition_of(id), layout.RECORD)
        return self._remember(id, None if row is None else layout.from_row(row))

    async def write(
        self, id: str, stored: Stored | None, plan: Callable[[Stored | None], Awaitable[Change | R]]
    ) -> R | None:
        """Make the change that `plan` gives for the row, and plan again if the row has changed.

        Args:
            id: The record's.
            stored: What the row is thought to be.
            plan: Gives a `Change`, or else the reason to write nothing.

        Returns:
            That reason, or None if the change was made.

        Raises:
            StoreError: A request failed, or other writers kept getting in first.
        """
        prepared = None
        for tries in range(_TRIES):
            change = await plan(stored)
            if not isinstance(change, Change):
                await self._settle(prepared, stored)
                return change
            try:
                stored = stored or await self._keep_place(id)
                if prepared is None or prepared.needs != _needs(stored, change):
                    await self._settle(prepared, stored)
                    prepared = await self._prepare(id, stored, change)
                stored = await self._publish(id, stored, change, prepared)
            except Refused:
                await asyncio.sleep(random.uniform(0, 0.002 * tries))
                stored = await self.read(id)
            else:
                await self._settle(prepared, stored)
                return None
        await self._settle(prepared, stored)
        raise StoreUnavailable(f'Too many processes are writing to "{id}" at once.')

    async def _keep_place(self, id: str) -> Stored:
        stored = Stored(None, (), layout.token())
        etag = await self._rows.write(Write("create", layout.to_row(id, stored)))
        return stored._replace(etag=etag)

    async def _prepare(self, id: str, stored: Stored, change: Change) -> _Prepared:
        needs = _needs(stored, change)
        kept = [name for name in stored.entries if layout.place_of(name) in needs.places]
        missing = needs.places - {layout.place_of(name) for name in kept}
        added = [f"{place}.{layout.token()}" for place in sorted(missing)]
        replaced = [name for name in stored.entries if name not in kept]
        blob = needs.blob_row and f"{layout.partition_of(id)}/{layout.token()}"
        note = Note(id, stored.fence, added + replaced, blob, needs.blob_row, None, None)
        old = stored.record
        new = change.record
        if old and (
            new is None or new.incarnation != old.incarnation or gives_up_messages(old, new)
        ):
            note = note._replace(origin=old.origin, incarnation=old.incarnation)
        if not (note.entries or note.blob or note.origin):
            return _Prepared(needs, stored.entries, None, None)

        note_row = self._tidying.row_for(note)
        entry_rows = [layout.entry_row(new, name) for name in added] if new else []
        await self._rows.write(*(Write("upsert", row) for row in [note_row, *entry_rows]))
        if blob and change.text:
            await self._blobs.put(blob, change.text.text.encode())
        return _Prepared(needs, (*kept, *added), blob, note_row)

    async def _publish(
        self, id: str, stored: Stored, change: Change, prepared: _Prepared
    ) -> Stored | None:
        partition = layout.partition_of(id)
        if change.record is None:
            await self._rows.write(Write("delete", key(partition, layout.RECORD), stored.etag))
            return self._remember(id, None)
        rows = [key(partition, name) for name in change.markers]
        if change.text and prepared.blob:
            rows.append(key(partition, change.text.name) | {"blob": prepared.blob})
        elif change.text:
            rows.append(key(partition, change.text.name) | {"text": change.text.text.encode()})
        written = Stored(change.record, prepared.entries, stored.fence)
        etag = await self._rows.write(
            Write("update", layout.to_row(id, written), stored.etag),
            *(Write("upsert", row) for row in rows),
        )
        return self._remember(id, written._replace(etag=etag))

    async def _settle(self, prepared: _Prepared | None, stored: Stored | None) -> None:
        if prepared and prepared.note:
            await self._tidying.settle(prepared.note, stored)

    def _remember(self, id: str, stored: Stored | None) -> Stored | None:
        self._seen.pop(id, None)
        if stored is not None:
            self._seen[id] = stored
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return stored


def _needs(stored: Stored, change: Change) -> _Needs:
    text = change.text
    blob_row = text.name if text and len(text.text) > layout.MAX_PROPERTY else None
    return _Needs(stored.fence, stored.entries, layout.places_of(change.record), blob_row)
