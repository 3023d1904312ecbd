"""Events: a fact that is stated once, for whichever runs care.

Each name of an app has a record, which exists only while runs wait for it or the fact is kept.

| the record is | its status | a new waiter | a publisher |
| --- | --- | --- | --- |
| open | "pending" | Is appended to its inbox. | Commits the payload, and a final status. |
| published | "completed" | Takes the payload. | Changes nothing. |
| over | final | Opens it again. | Publishes it again. |

A store refuses an append to a record whose status is final. So each waiter either is in the inbox
when the event is published, or is refused and reads the payload. None can fall in between. An event
that nobody waited for is created with its payload, so it is never open, whatever its status.

`torpor.engine.events` tells the waiters, and clears away what is no longer needed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torpor.control.batches import in_parallel
from torpor.control.directory import Directory
from torpor.control.messaging import Messaging
from torpor.control.table import Commit, Table, WriteConflict, Written, retry_on_conflict
from torpor.model import journal as j
from torpor.model.journal_text import read_message, write_message
from torpor.model.names import message_key
from torpor.model.state import Link, read_state
from torpor.model.store import FINAL, Record
from torpor.model.talk import EventState, Fact, event_id, event_message
from torpor.model.timer import Ring
from torpor.model.times import later

BATCH = 100
"""How many waiters are dealt with between two commits."""
FIRST_REVIEW = 3600
"""Seconds from a waiter's arrival until the record is looked at for waiters that have gone."""

_KNOWN_PUBLISHERS = 16
_SHORTEST_STAY = 300
"""A record stays this many seconds whatever `keep` is, so that a repeated publish is known."""
_KEY_LIFE = 86_400


class StoredEvent(NamedTuple):
    """An event's record, with its state read."""

    record: Record
    state: EventState

    @classmethod
    def of(cls, record: Record) -> "StoredEvent":
        """Raises `NewerFormat` if this release cannot read the record."""
        return cls(record, read_state(record, EventState))

    @property
    def is_open(self) -> bool:
        """Whether it takes waiters."""
        return self.state.published_at is None and self.record.status not in FINAL

    @property
    def queued(self) -> int:
        """How many waiters are in its inbox."""
        return self.record.inbox - self.record.inbox_read

    def is_kept(self, now: float) -> bool:
        """Whether it has been published, and `keep` is not over."""
        return self.state.published_at is not None and now < self.state.keep_until


class Waiter(NamedTuple):
    """A call that waits for the event of this name."""

    name: str
    link: Link


class Events:
    """Publishing and waiting. Each method is safe to repeat."""

    def __init__(self, table: Table, directory: Directory, messaging: Messaging) -> None:
        self._table = table
        self._directory = directory
        self._messaging = messaging

    async def publish(self, app: str, name: str, payload: Any, keep: float, key: str) -> bool:
        """True if the event is new, or it was an earlier call with this `key` that published it."""
        await self._directory.check_key(app)
        return await retry_on_conflict(self._publish, app, name, payload, keep, key)

    async def join(self, app: str, waiter: Waiter) -> Fact | None:
        """The event, if it is kept. Otherwise None, and the waiter is told when it comes."""
        return await retry_on_conflict(self._join, app, waiter)

    async def look_up(self, app: str, name: str, has_joined: bool) -> Fact | None:
        """The event, if it is kept. A waiter that has joined gets it even if `keep` is over."""

        async def read() -> Fact | None:
            event = await self._load(app, name)
            if event is None or event.state.published_at is None:
                return None
            if has_joined or event.is_kept(self._table.now()):
                return await self._fact(event)
            # It may have joined, and crashed before it recorded that. If so, this tells it.
            await self.finish_telling(event)
            return None

        return await retry_on_conflict(read)

    async def enqueue(self, record: Record, waiter: Waiter, review_at: float) -> bool:
        """Add a waiter to an event's inbox. False if the event is no longer open."""
        table = self._table
        now = table.now()
        # A waiter that is queued twice is told once, so the key need not be kept.
        result = await table.retry_unavailable(
            table.store.append,
            record,
            table.token(),
            write_message(j.Message("watch", now, waiter.name, waiter.link)),
            due_at=review_at,
            below=None,
            key_expires_at=now,
        )
        return result in ("appended", "duplicate")

    async def next_waiters(self, record: Record, most: int) -> list[Waiter]:
        """The first few in the inbox. Raises `WriteConflict` if they were dropped meanwhile."""
        stop = min(record.inbox, record.inbox_read + most)
        texts = await self._table.first_messages(record, record.inbox_read, stop)
        return [Waiter(each.name, Link(*each.value)) for each in map(read_message, texts)]

    async def tell_some(self, event: StoredEvent, claim_for: float = 0) -> StoredEvent:
        """Tell the next batch of a published event's waiters. Raises `WriteConflict`.

        If there are more, the record is due again in `claim_for` seconds.
        """
        record, state = event
        fact = await self._fact(event)
        waiters = await self.next_waiters(record, BATCH)
        await in_parallel(self._tell(record, fact, waiter) for waiter in waiters)
        told = record.inbox_read + len(waiters)
        state = state._replace(claimed_until=later(self._table.now(), claim_for))
        due_at = state.claimed_until if told < record.inbox else state.stays_until
        written = await self._table.commit(record, Commit(state, due_at, inbox_read=told))
        return StoredEvent(written.record, state)

    async def _publish(self, app: str, name: str, payload: Any, keep: float, key: str) -> bool:
        table = self._table
        event = await self._load(app, name)
        now = table.now()
        page = [j.Started(payload)]
        if event is None:
            state = _published(now, keep, [key])
            created = await self._create(app, name, state, state.stays_until, page)
            if not created.applied:
                raise WriteConflict
            return True
        if key in event.state.publishers:
            return True
        if event.is_kept(now):
            return False
        event = await self.finish_telling(event)
        state = _published(now, keep, [*event.state.publishers, key])
        # A time that has come for a worker too, even if the clock here is ahead of its own.
        due_at = min(now, event.record.created_at)
        await table.commit(event.record, Commit(state, due_at, "completed", page, restarts=True))
        await self._directory.ring(app, Ring(event.record.id, None), now)
        return True

    async def _create(
        self,
        app: str,
        name: str,
        state: EventState,
        due_at: float | None,
        page: Sequence[j.Entry] = (),
    ) -> Written:
        id = event_id(app, name)
        priority = await self._directory.ahead_of_runs(app)
        return await self._table.create(
            id, "event", app, state, due_at, "", page, priority=priority
        )

    async def _join(self, app: str, waiter: Waiter) -> Fact | None:
        table = self._table
        event = await self._load(app, waiter.name)
        now = table.now()
        review_at = later(now, FIRST_REVIEW)
        if event is None:
            created = await self._create(app, waiter.name, EventState(None), review_at)
            event = StoredEvent.of(created.record)
        if event.is_kept(now):
            return await self._fact(event)
        if not event.is_open:
            event = await self.finish_telling(event)
            known = event.state.publishers
            state = EventState(None, publishers=known, stays_until=event.state.stays_until)
            await table.commit(event.record, Commit(state, review_at, "pending", restarts=True))
        if not await self.enqueue(event.record, waiter, review_at):
            raise WriteConflict
        return None

    async def finish_telling(self, event: StoredEvent) -> StoredEvent:
        """Tell all the waiters that are left, so that the event's name can be used again."""
        while event.queued and not event.is_open:
            event = await self.tell_some(event)
        return event

    async def _tell(self, record: Record, fact: Fact, waiter: Waiter) -> None:
        run = await self._table.load(waiter.link.id)
        if run and run.incarnation == waiter.link.incarnation and run.status not in FINAL:
            await self._messaging.post(
                run,
                event_message(waiter.name, fact, waiter.link),
                message_key("event", record.incarnation, *waiter.link),
                keep_key=_KEY_LIFE,
            )

    async def _load(self, app: str, name: str) -> StoredEvent | None:
        record = await self._table.load(event_id(app, name))
        return None if record is None else StoredEvent.of(record)

    async def _fact(self, event: StoredEvent) -> Fact:
        (entry,) = await self._table.entries(event.record)
        assert isinstance(entry, j.Started)
        assert event.state.published_at is not None
        return Fact(event.state.published_at, entry.input)


def _published(now: float, keep: float, publishers: list[str]) -> EventState:
    return EventState(
        published_at=now,
        keep_until=later(now, keep),
        publishers=publishers[-_KNOWN_PUBLISHERS:],
        stays_until=later(now, max(keep, _SHORTEST_STAY)),
    )
