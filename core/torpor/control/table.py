"""A store, made safe to use: passing faults are retried, and lost replies are recognised."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from torpor.model import journal as j
from torpor.model.errors import RunNotFound, StoreUnavailable
from torpor.model.names import check_id
from torpor.model.state import Deployment, RunState, ScheduleState, read_state, write_state
from torpor.model.store import Kind, Record, Status, Store
from torpor.model.times import Clock

P = ParamSpec("P")
T = TypeVar("T")
AnyState = RunState | Deployment | ScheduleState

_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 1, 1, 2, 2, 2, 3, 3, 4)
"""Between tries, in seconds: long enough in all for a database to restart."""


class WriteConflict(Exception):
    """The record changed while it was being read or written, so look at it again."""


class StoredRun(NamedTuple):
    record: Record
    state: RunState

    @classmethod
    def of(cls, record: Record) -> "StoredRun":
        return cls(record, read_state(record, RunState))


class Table:
    def __init__(
        self, store: Store, clock: Clock = time.time, entropy: Callable[[int], bytes] = os.urandom
    ) -> None:
        self.store = store
        self._clock = clock
        self._entropy = entropy
        self._last_created = 0.0

    def now(self) -> float:
        return round(self._clock(), 6)

    def token(self, size: int = 12) -> str:
        return self._entropy(size).hex()

    async def retry_unavailable(
        self, operation: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        for pause in _PAUSES:
            try:
                return await operation(*args, **kwargs)
            except StoreUnavailable:
                await asyncio.sleep(pause)
        return await operation(*args, **kwargs)

    async def load(self, id: str) -> Record | None:
        return await self.retry_unavailable(self.store.load, id)

    async def run(self, id: str) -> StoredRun:
        record = await self.load(check_id(id))
        if record is None:
            raise RunNotFound(f'There is no run "{id}".')
        return StoredRun.of(record)

    async def create(
        self,
        id: str,
        kind: Kind,
        app: str,
        state: AnyState,
        due_at: float | None,
        workflow: str = "",
        entries: list[j.Entry] | None = None,
    ) -> tuple[Record, bool]:
        """The record that now has this id, and whether it is the new one."""
        now, origin = self.now(), self.token()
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
            state=write_state(state),
        )
        page = j.write_page(now, entries) if entries else None
        while not await self.retry_unavailable(self.store.create, record, page):
            if found := await self.load(id):
                return found, found.origin == origin
        return record, True

    async def commit(
        self,
        before: Record,
        state: AnyState,
        due_at: float | None,
        *,
        status: Status | None = None,
        entries: list[j.Entry] | None = None,
        check_inbox: bool = False,
        **changes: Any,
    ) -> tuple[Record, bool]:
        """The record as it now is, and False if only a new message kept the write out.

        Raises `WriteConflict` if someone else has written or deleted it.
        """
        fresh = changes.get("incarnation", before.incarnation) != before.incarnation
        after = before._replace(
            status=status or before.status,
            revision=before.revision + 1,
            writer=self.token(6),
            pages=(0 if fresh else before.pages) + bool(entries),
            due_at=due_at,
            state=write_state(state),
            **changes,
        )
        page = j.write_page(self.now(), entries) if entries else None
        if await self.retry_unavailable(
            self.store.commit, before, after, page, check_inbox=check_inbox
        ):
            return after, True
        found = await self.load(before.id)
        # A write whose reply was lost is sent again, so this conflict may be with itself.
        if found and found.writer == after.writer:
            return found, True
        if found and found.writer == before.writer:
            return found, False
        raise WriteConflict

    async def pages(self, record: Record, start: int, stop: int) -> list[str]:
        if start >= stop:
            return []
        pages = await self.retry_unavailable(self.store.read_journal, record, start, stop)
        if len(pages) != stop - start:
            await self._explain_gap(record, "journal")
        return pages

    async def entries(
        self, record: Record, start: int = 0, stop: int | None = None
    ) -> list[j.Entry]:
        return j.read_pages(await self.pages(record, start, record.pages if stop is None else stop))

    async def messages(self, record: Record, start: int, stop: int) -> list[j.Message]:
        if start >= stop:
            return []
        texts = await self.retry_unavailable(self.store.read_inbox, record, start, stop)
        if len(texts) != stop - start:
            await self._explain_gap(record, "inbox")
        return [j.read_message(text) for text in texts]

    async def _explain_gap(self, record: Record, what: str) -> None:
        found = await self.load(record.id)
        if found is None or found.writer != record.writer:
            raise WriteConflict
        raise StoreUnavailable(f'The store gave only a part of the {what} of run "{record.id}".')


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
