"""`Table`: a store, made safe to use. It is the core's only way to one.

It wraps the store in the store wrappers, and turns states and entries into text. It repeats a call
that met a passing fault. A repeated write can be refused because its first try was applied, so
each write carries a random token, by which the table knows its own work when it reads it back.
"""

import asyncio
import contextlib
import math
import operator
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, ParamSpec, TypeVar, cast

from torpor.model import formats
from torpor.model import journal as j
from torpor.model.errors import RunNotFound, StoreUnavailable
from torpor.model.journal_text import format_needed, read_message, read_pages, write_page
from torpor.model.names import check_id
from torpor.model.state import DELAY, Deferred, RecordState, RunState, read_state, write_state
from torpor.model.store import (
    FINAL,
    EndWatchable,
    Kind,
    Query,
    Record,
    Reserving,
    Status,
    Store,
    Watchable,
)
from torpor.model.times import Clock
from torpor.model.wrappers import wrap_store

P = ParamSpec("P")
S = TypeVar("S", bound=RecordState)
T = TypeVar("T")
Read = Callable[[Record, int, int], Awaitable[list[str]]]

_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 1, 1, 2, 2, 2, 3, 3, 4)
"""Between tries, in seconds: long enough in all for a database to restart."""
_WRITER_LENGTH = 12


class WriteConflict(Exception):
    """The record changed while it was being read or written, so look at it again."""


class OnlyRenewed(WriteConflict):
    """It changed only by a commit that `only_renews`, so the holder of its lease may go on."""

    def __init__(self, record: Record) -> None:
        self.record = record


class StoredRun(NamedTuple):
    """A run's record, with its state read."""

    record: Record
    state: RunState

    @classmethod
    def of(cls, record: Record) -> "StoredRun":
        """Raises `NewerFormat` if this release cannot read the record."""
        return cls(record, read_state(record, RunState))

    @property
    def inbox_scanned(self) -> int:
        """How many of its messages a wake has looked at. Any further ones are news."""
        return max(self.record.inbox_read, self.state.inbox_scanned)

    @property
    def deferred(self) -> dict[str, Deferred]:
        """By name, the signals that a wake has looked at and left in the inbox."""
        return {name: Deferred(*fields) for name, fields in (self.state.deferred or {}).items()}

    @property
    def is_untouched(self) -> bool:
        """Whether none of its code has run."""
        record, state = self
        is_first_page = record.pages == 1 and record.incarnation == record.origin
        return is_first_page and state.holder is None and not state.forked_from

    @property
    def begins_at(self) -> float | None:
        """When its delay ends, if it was started with one and has not begun."""
        record, state = self
        is_held_afresh = record.pages == 1 and state.holder is None and DELAY in state.waits
        return state.wake_at if self.is_untouched or is_held_afresh else None


class Commit(NamedTuple, Generic[S]):
    """All that one write changes in a record."""

    state: S
    due_at: float | None = None
    status: Status | None = None
    """None leaves it as it is."""
    entries: Sequence[j.Entry] = ()
    """The new page of the journal, if there are any."""
    check_inbox: bool = False
    """Refuse the write if a message has arrived since the record was read.

    Without it, a commit that sets a later `due_at` could put off a message for good.
    """
    inbox_read: int | None = None
    """How many messages the store may now drop. None leaves it as it is."""
    expires_at: float | None = None
    """When a run that ends with this commit is to be deleted."""
    restarts: bool = False
    """Whether the journal is dropped, and begins again with `entries` in a new incarnation."""
    only_renews: bool = False
    """It extends a lease for its holder, whose next commit must not count as a conflict."""
    labels: Sequence[str] = ()
    """For a record that has none yet."""


class Written(NamedTuple):
    """What came of a write."""

    record: Record
    """As it now is in the store."""
    applied: bool


class Table:
    """Any method that reaches the store may raise `StoreError`."""

    def __init__(
        self, store: Store, clock: Clock = time.time, entropy: Callable[[int], bytes] = os.urandom
    ) -> None:
        self.store = wrap_store(store)
        self.watchable = store if isinstance(store, Watchable) else None
        """The store, if it can tell when there is new work."""
        self.end_watchable = store if isinstance(store, EndWatchable) else None
        """The store, if it can tell when a run is over."""
        self.reserving = cast(Reserving, self.store) if isinstance(store, Reserving) else None
        """The store, if it can share out due records."""
        self._clock = clock
        self._entropy = entropy
        self._last_created = 0.0
        self.outage_seen_at = -math.inf
        """The last time at which the store had been unavailable for a second or so."""
        self.may_roll_back = False
        """Whether it writes in a user's transaction, so that any write may yet be undone."""

    def now(self) -> float:
        """The time, to the microsecond."""
        seconds = self._clock()
        # The first way is far quicker, but would lose a microsecond in the distant future.
        return round(seconds * 1e6) / 1e6 if seconds < 2**32 else round(seconds, 6)

    def token(self, size: int = 12) -> str:
        """So many random bytes, in hexadecimal."""
        return self._entropy(size).hex()

    async def retry_unavailable(
        self, operation: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call a method of the store, again and again while it raises `StoreUnavailable`."""
        for pause in _PAUSES:
            try:
                return await operation(*args, **kwargs)
            except StoreUnavailable:
                if pause >= 1:
                    self.outage_seen_at = self.now()
                await asyncio.sleep(pause)
        return await operation(*args, **kwargs)

    async def load(self, id: str) -> Record | None:
        """The record of any kind that has this id."""
        return await self.retry_unavailable(self.store.load, id)

    async def load_again(self, record: Record) -> Record | None:
        """The record as it is now. None if it has been deleted, even if its id is in use again."""
        found = await self.load(record.id)
        return found if found is not None and found.origin == record.origin else None

    async def run(self, id: str) -> StoredRun:
        """The run of this id. Raises `BadInput`, `RunNotFound` or `NewerFormat`."""
        record = await self.load(check_id(id))
        if record is None:
            raise RunNotFound(f'There is no run "{id}".')
        return StoredRun.of(record)

    async def records(self, query: Query) -> AsyncIterator[Record]:
        """Every record that matches, newest first. Each may be a little out of date."""
        cursor = None
        while True:
            listing = await self.retry_unavailable(self.store.list, query, cursor, 500)
            for record in listing.records:
                yield record
            cursor = listing.cursor
            if cursor is None:
                return

    async def create(
        self,
        id: str,
        kind: Kind,
        app: str,
        state: RecordState,
        due_at: float | None,
        workflow: str = "",
        entries: Sequence[j.Entry] = (),
        *,
        labels: Sequence[str] = (),
        priority: int = 0,
        retry: bool = True,
    ) -> Written:
        """Add a record. Where the id is taken, nothing is applied, and that record is given.

        Without `retry`, it gives up at the first `StoreUnavailable`.
        """
        now = self.now()
        origin = self.token()
        # Listings go by this time, so two runs started in the same instant must differ in it.
        self._last_created = max(now, round(self._last_created + 1e-6, 6))
        record = Record(
            id=id,
            kind=kind,
            app=app,
            workflow=workflow,
            status="pending",
            created_at=self._last_created,
            origin=origin,
            incarnation=origin,
            revision=0,
            writer=self.token(6),
            pages=1 if entries else 0,
            inbox=0,
            inbox_read=0,
            due_at=due_at,
            expires_at=None,
            state=_state_text(state, entries, None),
            labels=tuple(labels),
            priority=priority,
        )
        page = write_page(now, entries) if entries else None
        call = self.retry_unavailable if retry else operator.call
        while not await call(self.store.create, record, page):
            if found := await call(self.store.load, id):
                return Written(found, found.origin == origin)
        return Written(record, True)

    async def commit(
        self, before: Record, commit: Commit[S], keep_trying: Callable[[], bool] | None = None
    ) -> Written:
        """Write over the record as it was read.

        Only a commit with `check_inbox` can return without being applied. An outage is waited out
        for as long as `keep_trying` says, since only the very same write can be told from
        another's.

        Raises `WriteConflict` if someone else has written the record since, or deleted it.
        """
        after = self._changed(before, commit)
        page = write_page(self.now(), commit.entries) if commit.entries else None
        while True:
            try:
                if await self.retry_unavailable(
                    self.store.commit, before, after, page, check_inbox=commit.check_inbox
                ):
                    return Written(after, True)
                found = await self.load(before.id)
                break
            except StoreUnavailable:
                if keep_trying is None or not keep_trying():
                    raise
        # A write whose reply was lost is sent again, so this conflict may be with itself.
        if found and found.writer.startswith(after.writer):
            return Written(found, True)
        if not (found and is_same_commit(found, before)):
            raise WriteConflict
        if commit.check_inbox and found.inbox != before.inbox:
            return Written(found, False)
        raise OnlyRenewed(found)

    async def delete(self, record: Record) -> bool:
        """Remove the record as it was read. False if it has changed since, or is gone."""
        return await self.retry_unavailable(self.store.delete, record)

    def page_batches(
        self, record: Record, start: int, stop: int
    ) -> AsyncGenerator[list[str], None]:
        """Pages `start` to `stop - 1`, in as many batches as keep each one small.

        Raises `WriteConflict` if the journal is dropped meanwhile.
        """
        return self._batches(self.store.read_journal, record, start, stop, "journal")

    async def pages(self, record: Record, start: int, stop: int) -> list[str]:
        """The same pages, all at once."""
        return [page async for batch in self.page_batches(record, start, stop) for page in batch]

    async def entries(
        self, record: Record, start: int = 0, stop: int | None = None
    ) -> list[j.Entry]:
        """What those pages hold. By default they are the whole journal."""
        return read_pages(await self.pages(record, start, record.pages if stop is None else stop))

    async def first_messages(self, record: Record, start: int, stop: int) -> list[str]:
        """As many of messages `start` to `stop - 1` as one read gives, and at least one.

        Raises `WriteConflict` if they have been dropped.
        """
        batches = self._batches(self.store.read_inbox, record, start, stop, "inbox")
        async with contextlib.aclosing(batches):
            return await anext(batches)

    async def messages(
        self, record: Record, start: int, stop: int
    ) -> AsyncIterator[tuple[int, j.Message]]:
        """All those messages, each after its number. Only one read's worth is held at a time."""
        while start < stop:
            for text in await self.first_messages(record, start, stop):
                yield start, read_message(text)
                start += 1

    def _changed(self, before: Record, commit: Commit[S]) -> Record:
        status = commit.status or before.status
        pages = 0 if commit.restarts else before.pages
        writer = self.token(_WRITER_LENGTH // 2)
        if commit.only_renews:
            writer = before.writer[:_WRITER_LENGTH] + writer
        return before._replace(
            status=status,
            incarnation=self.token() if commit.restarts else before.incarnation,
            revision=before.revision + 1,
            writer=writer,
            pages=pages + 1 if commit.entries else pages,
            inbox_read=before.inbox_read if commit.inbox_read is None else commit.inbox_read,
            due_at=commit.due_at,
            expires_at=(commit.expires_at or before.expires_at) if status in FINAL else None,
            state=_state_text(commit.state, commit.entries, before),
            labels=before.labels or tuple(commit.labels),
        )

    async def _batches(
        self, read: Read, record: Record, start: int, stop: int, what: str
    ) -> AsyncGenerator[list[str], None]:
        while start < stop:
            batch = await self.retry_unavailable(read, record, start, stop)
            if not batch:
                found = await self.load(record.id)
                if found is None or not is_same_commit(found, record):
                    raise WriteConflict
                raise StoreUnavailable(
                    f'The store gave only a part of the {what} of run "{record.id}".'
                )
            start += len(batch)
            yield batch


def is_same_commit(a: Record, b: Record) -> bool:
    """Whether two readings of a record differ only by new messages, and by `only_renews`."""
    return a.writer[:_WRITER_LENGTH] == b.writer[:_WRITER_LENGTH]


def _state_text(state: RecordState, entries: Sequence[j.Entry], before: Record | None) -> str:
    """The state, marked with the lowest format that the whole record needs."""
    if state.format == formats.FORMAT:
        return write_state(state)
    earlier = formats.format_of(before) if before else 1
    return write_state(state, max(earlier, format_needed(entries)))


async def retry_on_conflict(
    operation: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Run the operation again after each `WriteConflict`.

    This cannot loop for ever: each conflict means that another writer made progress.
    """
    while True:
        try:
            return await operation(*args, **kwargs)
        except WriteConflict:
            continue
