"""Removing the entries, blobs, pages and messages that no record has any more.

Before a write leaves anything outside the record's row, it stores a `Note` of all that may become
garbage, whether the write is applied or not. Afterwards the writer calls `settle`, which removes
whatever the record does not name, and the note last.

If the writer dies, a sweep settles the note. But the writer may only be slow, and about to name
those entries. So the sweep first changes the record's fence, and with it the ETag. That write can
then never be applied, and a writer that sees a new fence starts again with new entries. No clock
has to be right for this to be safe.
"""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torpor.model.buckets import Bucket
from torpor.model.logs import log
from torpor.model.times import Clock
from torpor_azure import layout
from torpor_azure.layout import Stored
from torpor_azure.rows import MAX_BATCH, Row, Rows, Span, Write, key

GRACE = 60
"""For how many seconds a note is left to its writer."""


class Note(NamedTuple):
    """What one write may leave behind."""

    id: str
    fence: str
    """The record's, as the writer saw it."""
    entries: Sequence[str]
    """Those that the write adds, and those that it replaces."""
    blob: str | None
    blob_row: str | None
    """The row that names the blob, if the write is applied."""
    origin: str | None
    """With `incarnation`, what the record had, if the write gives up any of its rows."""
    incarnation: str | None


@contextlib.contextmanager
def _or_later() -> Iterator[None]:
    """Tidying must fail neither the write that it follows, nor the sweep that it is a part of."""
    try:
        yield
    except Exception as error:
        log.warning("Some tidying of the Azure table is left for a later sweep: %s", error)


class Tidying:
    """Makes notes and settles them. It logs a failure, and raises nothing."""

    def __init__(self, rows: Rows, blobs: Bucket, clock: Clock) -> None:
        self._rows = rows
        self._blobs = blobs
        self._clock = clock

    def row_for(self, note: Note) -> Row:
        """A new row that holds the note."""
        name = f"note.{layout.time_key(self._clock() + GRACE)}.{layout.token()}"
        return key(layout.shard_of(note.id), name) | {"text": json.dumps(note._asdict()).encode()}

    async def settle(self, row: Row, stored: Stored | None, seconds: float = 2) -> None:
        """`stored` must be from after the note's write was applied, or refused for good.

        The note stays for the next sweep if there is more to remove than fits in `seconds`.
        """
        with _or_later():
            note = _note_in(row)
            partition = layout.partition_of(note.id)
            until = time.monotonic() + seconds
            if note.blob and note.blob_row:
                owner = await self._rows.get(partition, note.blob_row)
                if owner is None or owner.get("blob") != note.blob:
                    await self._blobs.delete([note.blob])
            garbage = [name for name in note.entries if not (stored and name in stored.entries)]
            spans = _given_up(note, stored)
            if all([await self._empty(partition, span, until) for span in spans]):
                garbage.append(row["RowKey"])
            await self._rows.remove(row["PartitionKey"], garbage)

    async def collect(self, seconds: float = 5) -> None:
        """Settle, for about `seconds`, the notes that their writers have left."""
        until = time.monotonic() + seconds
        overdue = Span("note.", f"note.{layout.time_key(self._clock())}~")
        with _or_later():
            for shard in layout.shards():
                for row in await self._rows.scan(shard, overdue, 500):
                    if time.monotonic() >= until:
                        return
                    with _or_later():
                        stored = await self._cut_off_writer(_note_in(row))
                        await self.settle(row, stored, until - time.monotonic())

    async def _cut_off_writer(self, note: Note) -> Stored | None:
        """Raises `Refused` if the record is being written just now."""
        row = await self._rows.get(layout.partition_of(note.id), layout.RECORD)
        stored = None if row is None else layout.from_row(row)
        if stored is not None and stored.fence == note.fence:
            fenced = layout.to_row(note.id, stored._replace(fence=layout.token()))
            # A row that only keeps a place has no other use, so it goes.
            await self._rows.write(
                Write("update" if stored.record else "delete", fenced, stored.etag)
            )
        return stored

    async def _empty(self, partition: str, span: Span, until: float) -> bool:
        """False if the time ran out first."""
        while True:
            rows = await self._rows.scan(partition, span, MAX_BATCH, ["RowKey", "blob"])
            # The blobs go first, so that a crash leaves the way to them.
            await self._blobs.delete([row["blob"] for row in rows if row.get("blob")])
            await self._rows.remove(partition, [row["RowKey"] for row in rows])
            if len(rows) < MAX_BATCH:
                return True
            if time.monotonic() >= until:
                return False


def _note_in(row: Row) -> Note:
    return Note(**json.loads(row["text"]))


def _given_up(note: Note, stored: Stored | None) -> list[Span]:
    """The rows of the record's partition that have no use any more."""
    if note.origin is None or note.incarnation is None:
        return []
    record = stored.record if stored else None
    if record is None or record.origin != note.origin:
        return [Span.under(layout.owned_prefix(note.origin))]
    spans = []
    if record.incarnation != note.incarnation:
        spans.append(Span.under(layout.page_prefix(note.origin, note.incarnation)))
    if record.inbox_read:
        messages = layout.message_prefix(note.origin)
        spans.append(Span(messages, layout.numbered(messages, record.inbox_read)))
    return spans
