"""The Firestore store.

Firestore's only condition is on a document's update time, which a new message changes too. So
each write reads the record, or remembers it, judges it, and writes on condition that it has not
been touched since. If it has, the write is judged again. Nothing is ever locked in Firestore, so
an instance that is paused holds up nobody.

A write is one Firestore commit, which holds the record and its page or message. documents.py shows
the documents. texts.py, finding.py, priorities.py and garbage.py each do one part of the work.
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
from torpor.model.store import FINAL, Appended, Count, Due, Listing, Query, Record
from torpor_gcp import documents, finding, garbage
from torpor_gcp.database import Conflict, Database, Version, Write
from torpor_gcp.priorities import DueIndex
from torpor_gcp.texts import read_texts

_TRIES = 25
"""A write that loses this many races in a row is handed back, and the core sends it again."""
_PIECES_AT_ONCE = 8
"""A request holds 10 MiB. This leaves room for the record, and is enough for any message."""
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
    """What a write needs to know of the stored record."""

    incarnation: str
    revision: int
    inbox: int
    version: Version


class FirestoreStore:
    """The `Store` on a database with the indexes that infra/gcp/deploy.sh makes."""

    can_search = False

    def __init__(self, database: Database) -> None:
        self._database = database
        self._due_index = DueIndex(database)
        self._seen: dict[str, _Seen] = {}
        # This process's writes to one record take turns, where they would otherwise race.
        self._turns = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def create(self, record: Record, page: str | None) -> bool:
        database = self._database
        path = documents.record_path(record.id)
        await self._due_index.note_priority(record)
        writes, staged = await self._stage(record, page)
        try:
            write = database.put(path, documents.to_fields(record), new=True)
            self._remember(record, await database.commit([write, *writes]))
        except Conflict:
            await self._unstage(record, staged)
            return False
        return True

    async def load(self, id: str) -> Record | None:
        return (await self._read(id))[0]

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        database = self._database
        path = documents.record_path(before.id)
        writes, staged = await self._stage(after, page)
        notes = []
        if after.incarnation != before.incarnation:
            notes.append(garbage.note(before.app, documents.journal(before)))
            if after.inbox_read:
                read = (documents.message_path(after, n) for n in (0, after.inbox_read))
                notes.append(garbage.note(before.app, *read))
        writes += [database.put(note.path, note.fields) for note in notes]

        def plan(seen: _Seen) -> list[Write]:
            fields = documents.to_fields(after._replace(inbox=seen.inbox))
            # Merged, so that a field which only a later Torpor knows is kept.
            return [database.put(path, fields, version=seen.version, merge=True), *writes]

        if not await self._swap(before, after, plan, check_inbox):
            await self._unstage(after, staged)
            return False
        await garbage.clear_or_leave(database, notes)
        return True

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        return await read_texts(self._database, partial(documents.page_path, record), start, stop)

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
        async with self._turn(record.id):
            for tries in range(_TRIES):
                stored, version, repeated = await self._read(record.id, key_path)
                if stored is None or stored.origin != record.origin:
                    return "missing"
                if repeated:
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
                    database.put(path, counted, version=version, merge=True),
                    database.put(key_path, key_fields),
                    *(database.put(*part) for part in parts.items()),
                ]
                try:
                    version = await database.commit(writes)
                except Conflict:
                    # Only appends back off, so that a flood of them cannot keep a commit out.
                    await asyncio.sleep(random.uniform(0, min(0.01 * 2**tries, 0.5)))
                    continue
                self._remember(stored._replace(inbox=stored.inbox + 1), version)
                return "appended"
        raise _contended(record)

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        return await read_texts(
            self._database, partial(documents.message_path, record), start, stop
        )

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

        def plan(seen: _Seen) -> list[Write]:
            return [database.remove(path, seen.version), database.put(note.path, note.fields)]

        if not await self._swap(record, None, plan, check_inbox=False):
            return False
        await garbage.clear_or_leave(database, [note])
        return True

    async def close(self) -> None:
        self._database.close()

    async def _swap(
        self,
        before: Record,
        after: Record | None,
        plan: Callable[[_Seen], list[Write]],
        check_inbox: bool,
    ) -> bool:
        """Make the planned writes if the stored record is still `before`."""

        def fits(seen: _Seen) -> bool:
            same = (seen.incarnation, seen.revision) == (before.incarnation, before.revision)
            return same and (seen.inbox == before.inbox or not check_inbox)

        async with self._turn(before.id):
            # What is remembered may save a read, but only a read can refuse.
            seen = self._seen.pop(before.id, None)
            for _ in range(_TRIES):
                if seen is None or not fits(seen):
                    stored, version, _ = await self._read(before.id)
                    seen = None if stored is None else _see(stored, version)
                    if seen is None or not fits(seen):
                        return False
                try:
                    version = await self._database.commit(plan(seen))
                except Conflict:
                    seen = None
                    continue
                if after is not None:
                    self._remember(after._replace(inbox=seen.inbox), version)
                return True
        raise _contended(before)

    async def _read(self, id: str, *also: str) -> tuple[Record | None, Version, bool]:
        """The record, its version, and whether a document at one of the other paths exists."""
        path = documents.record_path(id)
        found = await self._database.get([path, *also])
        if path not in found:
            return None, None, False
        documents.check_format(found[path].fields)
        record = documents.to_record(found[path].fields)
        self._remember(record, found[path].version)
        return record, found[path].version, len(found) > 1

    def _remember(self, record: Record, version: Version) -> None:
        self._seen.pop(record.id, None)
        self._seen[record.id] = _see(record, version)
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]

    def _turn(self, id: str) -> asyncio.Lock:
        return self._turns.setdefault(id, asyncio.Lock())

    async def _stage(self, record: Record, page: str | None) -> tuple[list[Write], list[str]]:
        """Write ahead what one request cannot carry. Gives the writes left, and the paths used."""
        if page is None:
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
            if head is None or head.fields["writer"] != record.writer:
                for at in range(0, len(staged), _PIECES_AT_ONCE):
                    paths = staged[at : at + _PIECES_AT_ONCE]
                    await self._database.commit([*map(self._database.remove, paths)])

    # Last, because from here on its name hides the built-in type.
    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        return await finding.listing(self._database, query, cursor, limit)


def _see(record: Record, version: Version) -> _Seen:
    return _Seen(record.incarnation, record.revision, record.inbox, version)


def _contended(record: Record) -> StoreUnavailable:
    return StoreUnavailable(f"Too many writers are at {record.id!r} at once.")
