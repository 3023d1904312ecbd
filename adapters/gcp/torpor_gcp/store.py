"""The Firestore store.

Firestore's only condition is on a document's update time, which a new message changes too. So
each write reads the record, or remembers it, judges it, and writes on condition that it has not
been touched since. If it has, the write is judged again. Nothing is ever locked in Firestore, so
an instance that is paused holds up nobody.

A write is one Firestore commit, which holds the record and its page or message. Firestore bills by
the document, so a short page joins the record's `tail`, as `torpor.model.segments` describes.
documents.py shows the documents. texts.py, finding.py, due_index.py and garbage.py each do one
part of the work.
"""

import asyncio
import os
import random
import re
import weakref
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from torpor.model.errors import BadInput, StoreUnavailable
from torpor.model.segments import MAX_PAGES, Segment
from torpor.model.store import (
    FINAL,
    MAX_READ,
    Appended,
    Count,
    Due,
    Listing,
    Query,
    Record,
    gives_up_messages,
)
from torpor_gcp import documents, finding, garbage
from torpor_gcp.database import Conflict, Database, Version, Write
from torpor_gcp.due_index import DueIndex
from torpor_gcp.texts import read_texts

_TRIES = 25
"""A write that loses this many races in a row is handed back, and the core sends it again."""
_PIECES_AT_ONCE = 3
"""A request holds 10 MiB, or 4 MiB on Google's emulator. This leaves room for the record."""
_TAIL_BYTES = 8 * 1024
"""Every read and write of the record carries its tail."""
_SHORT_PAGE = 8000
"""The longest that joins the tail."""
_REMEMBERED = 2048
_LAST_TIME = 253_402_300_799
"""The end of the year 9999, past which Firestore has no timestamps."""

_URL = re.compile(
    r"firestore://(?P<project>[a-z][a-z0-9.:-]*)(?:/(?P<database>\(default\)|[a-z][a-z0-9-]*))?/?",
    re.ASCII,
)


async def open_store(url: str) -> "FirestoreStore":
    """`firestore://PROJECT`, then perhaps `/DATABASE`, then perhaps `?emulator=HOST:PORT`."""
    location, _, query = url.strip().partition("?")
    match = _URL.fullmatch(unquote(location).lower())
    options = dict(parse_qsl(query, keep_blank_values=True))
    if match is None or options.keys() - {"emulator"} or "" in options.values():
        raise BadInput(
            f"{url!r} does not name a Firestore database. Use firestore://PROJECT or "
            "firestore://PROJECT/DATABASE, with the project's id, and ?emulator=HOST:PORT for an "
            "emulator."
        )
    emulator = options.get("emulator") or os.environ.get("FIRESTORE_EMULATOR_HOST") or None
    return FirestoreStore(Database(match["project"], match["database"] or "(default)", emulator))


class _Seen(NamedTuple):
    """What a write, or a read of the journal, needs to know of the stored record."""

    origin: str
    incarnation: str
    revision: int
    inbox: int
    pages: int
    tail: Segment | None
    version: Version


class _Stored(NamedTuple):
    record: Record
    seen: _Seen
    has_other: bool
    """Whether a document exists at another path that was asked for."""


class _Plan(NamedTuple):
    writes: list[Write]
    tail: Segment | None = None
    """The record's, once they are made."""


class FirestoreStore:
    """The `Store` on a database with the indexes that infra/gcp/deploy.sh makes."""

    can_search = False

    def __init__(self, database: Database) -> None:
        self._database = database
        self._due_index = DueIndex(database)
        self._seen: dict[str, _Seen] = {}
        # This process's writes to one record take turns, where they would otherwise race.
        self._write_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def create(self, record: Record, page: str | None) -> bool:
        database = self._database
        path = documents.record_path(record.id)
        fields = documents.to_fields(record) | await self._due_index.enter(record)
        writes, staged = await self._stage(record, page)
        tail, _ = _next_tail(record, None, page)
        fields["tail"] = tail and tail.data
        try:
            version = await database.commit([database.put(path, fields, new=True), *writes])
        except Conflict:
            await self._unstage(record, staged)
            return False
        self._remember(record, tail, version)
        return True

    async def load(self, id: str) -> Record | None:
        stored = await self._read(id)
        return stored and stored.record

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        database = self._database
        path = documents.record_path(before.id)
        restarts = after.incarnation != before.incarnation
        shard = await self._due_index.move(after)
        writes, staged = await self._stage(after, page)
        notes = []
        if restarts:
            notes.append(garbage.note(before.app, documents.journal(before)))
        if gives_up_messages(before, after):
            first = documents.message_path(after, 0 if restarts else before.inbox_read)
            end = documents.message_path(after, after.inbox_read)
            notes.append(garbage.note(before.app, first, end))
        writes += [database.put(note.path, note.fields) for note in notes]

        def plan(seen: _Seen) -> _Plan:
            tail, full = _next_tail(after, None if restarts else seen.tail, page)
            fields = documents.to_fields(after._replace(inbox=seen.inbox)) | shard
            fields["tail"] = tail and tail.data
            # Merged, so that a field which only a later Torpor knows is kept.
            planned = [database.put(path, fields, version=seen.version, merge=True), *writes]
            if full:
                segment_path = documents.page_path(before, full.stop - 1)
                planned.append(database.put(segment_path, {"segment": full.data}))
            return _Plan(planned, tail)

        if not await self._write_if_unchanged(before, after, plan, check_inbox):
            await self._unstage(after, staged)
            return False
        await garbage.clear_or_leave(database, notes)
        return True

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        if start >= stop:
            return []
        # The tail comes first: any page before it has a document by then.
        seen = self._seen.get(record.id)
        if seen is None or not _has_pages(seen, record, stop):
            stored = await self._read(record.id)
            if stored is None or not _has_pages(stored.seen, record, stop):
                return []
            seen = stored.seen
        tail_start = seen.pages - (len(seen.tail.pages()) if seen.tail else 0)
        path_of = partial(documents.page_path, record)
        end = min(stop + MAX_PAGES, tail_start)
        pages = await read_texts(self._database, path_of, start, min(stop, tail_start), end)
        if seen.tail and sum(map(len, pages)) < MAX_READ:
            pages += seen.tail.pages_from(start + len(pages))
        return pages[: stop - start]

    async def append(
        self,
        record: Record,
        key: str,
        message: str,
        *,
        due_at: float,
        below: int | None,
        key_expires_at: float | None = None,
    ) -> Appended:
        database = self._database
        key_path = documents.key_path(record, key)
        key_fields = {}
        if key_expires_at is not None and key_expires_at < _LAST_TIME:
            key_fields[documents.KEY_EXPIRY] = datetime.fromtimestamp(key_expires_at, UTC)
        async with self._write_lock(record.id):
            for tries in range(_TRIES):
                found = await self._read(record.id, key_path)
                if found is None or found.record.origin != record.origin:
                    return "missing"
                stored = found.record
                seen = found.seen
                if found.has_other:
                    return "duplicate"
                if stored.status in FINAL:
                    return "finished"
                if below is not None and stored.inbox >= below:
                    return "full"
                at = due_at if stored.due_at is None else min(due_at, stored.due_at)
                counted = {"inbox": stored.inbox + 1, "due_at": at}
                path = documents.record_path(record.id)
                parts = documents.split(documents.message_path(stored, stored.inbox), message, "m")
                writes = [
                    database.put(path, counted, version=seen.version, merge=True),
                    database.put(key_path, key_fields),
                    *(database.put(*part) for part in parts.items()),
                ]
                try:
                    version = await database.commit(writes)
                except Conflict:
                    # Only appends back off, so that a flood of them cannot keep a commit out.
                    await asyncio.sleep(random.uniform(0, min(0.01 * 2**tries, 0.5)))
                    continue
                self._remember(stored._replace(inbox=stored.inbox + 1), seen.tail, version)
                return "appended"
        raise _contended(record)

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        path_of = partial(documents.message_path, record)
        return await read_texts(self._database, path_of, start, stop, end=stop)

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        return await self._due_index.due(app, until, limit)

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        return await self._due_index.backlog(app, until, limit)

    async def count(self, query: Query, cursor: str | None) -> Count:
        return await finding.count(self._database, query, cursor)

    async def delete(self, record: Record) -> bool:
        database = self._database
        path = documents.record_path(record.id)
        note = garbage.note(record.app, documents.owned(record))

        def plan(seen: _Seen) -> _Plan:
            removal = database.remove(path, seen.version)
            return _Plan([removal, database.put(note.path, note.fields)])

        if not await self._write_if_unchanged(record, None, plan, check_inbox=False):
            return False
        await garbage.clear_or_leave(database, [note])
        return True

    async def close(self) -> None:
        self._database.close()

    async def _write_if_unchanged(
        self,
        before: Record,
        after: Record | None,
        plan: Callable[[_Seen], _Plan],
        check_inbox: bool,
    ) -> bool:
        """Make the planned writes if the stored record is still `before`."""

        def fits(seen: _Seen) -> bool:
            same = (seen.incarnation, seen.revision) == (before.incarnation, before.revision)
            return same and (seen.inbox == before.inbox or not check_inbox)

        async with self._write_lock(before.id):
            # What is remembered may save a read, but only a read can refuse.
            seen = self._seen.pop(before.id, None)
            for _ in range(_TRIES):
                if seen is None or not fits(seen):
                    stored = await self._read(before.id)
                    seen = None if stored is None else stored.seen
                    if seen is None or not fits(seen):
                        return False
                writes, tail = plan(seen)
                try:
                    version = await self._database.commit(writes)
                except Conflict:
                    seen = None
                    continue
                if after is None:
                    self._seen.pop(before.id, None)
                else:
                    self._remember(after._replace(inbox=seen.inbox), tail, version)
                return True
        raise _contended(before)

    async def _read(self, id: str, *others: str) -> _Stored | None:
        path = documents.record_path(id)
        found = await self._database.get([path, *others])
        if path not in found:
            self._seen.pop(id, None)
            return None
        _, fields, version = found[path]
        documents.check_format(fields)
        record = documents.to_record(fields)
        self._due_index.learn_from(fields)
        tail = Segment(record.pages, fields["tail"]) if "tail" in fields else None
        return _Stored(record, self._remember(record, tail, version), len(found) > 1)

    def _remember(self, record: Record, tail: Segment | None, version: Version) -> _Seen:
        seen = _Seen(
            record.origin,
            record.incarnation,
            record.revision,
            record.inbox,
            record.pages,
            tail,
            version,
        )
        self._seen.pop(record.id, None)
        self._seen[record.id] = seen
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return seen

    def _write_lock(self, id: str) -> asyncio.Lock:
        return self._write_locks.setdefault(id, asyncio.Lock())

    async def _stage(self, record: Record, page: str | None) -> tuple[list[Write], list[str]]:
        """Write ahead what one request cannot carry. Gives the writes left, and the paths used."""
        if page is None or len(page) <= _SHORT_PAGE:
            return [], []
        parts = documents.split(documents.page_path(record, record.pages - 1), page, record.writer)
        writes = [self._database.put(*part) for part in parts.items()]
        ahead = writes[:-_PIECES_AT_ONCE]
        for at in range(0, len(ahead), _PIECES_AT_ONCE):
            await self._database.commit(ahead[at : at + _PIECES_AT_ONCE])
        return writes[len(ahead) :], [*parts][: len(ahead)]

    async def _unstage(self, record: Record, staged: list[str]) -> None:
        if staged:
            path = documents.page_path(record, record.pages - 1)
            head = (await self._database.get([path])).get(path)
            # The refused write may be a repeat of one that was made, and published these pieces.
            if head is None or head.fields.get("writer") != record.writer:
                for at in range(0, len(staged), _PIECES_AT_ONCE):
                    paths = staged[at : at + _PIECES_AT_ONCE]
                    await self._database.commit([*map(self._database.remove, paths)])

    # Last, because from here on its name hides the built-in type.
    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        return await finding.listing(self._database, query, cursor, limit)


def _next_tail(
    after: Record, tail: Segment | None, page: str | None
) -> tuple[Segment | None, Segment | None]:
    """The tail once the page is added, and the old tail if that must become a segment."""
    if page is None:
        return tail, None
    if len(page) > _SHORT_PAGE:  # It has documents of its own.
        return None, tail
    longer = tail.extended(page, _TAIL_BYTES) if tail else None
    return (longer, None) if longer else (Segment.of(after.pages, [page]), tail)


def _has_pages(seen: _Seen, record: Record, stop: int) -> bool:
    is_same_journal = (seen.origin, seen.incarnation) == (record.origin, record.incarnation)
    return is_same_journal and seen.pages >= stop


def _contended(record: Record) -> StoreUnavailable:
    return StoreUnavailable(f"Too many processes are writing to {record.id!r} at once.")
