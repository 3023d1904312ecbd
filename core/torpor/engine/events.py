"""The handler for a record of the kind "event". `torpor.control.events` describes that record.

A published event is due until all its waiters have been told, and again when `keep` is over.

An open one is due now and then for a **review**, which drops the waiters that have gone: timed out,
cancelled, restarted or deleted. As a rule it stops at the first that still waits, so it costs the
same however many do. When the queue has doubled, it goes through all of it, and moves those that
still wait to the back. A record with no waiter left is deleted.
"""

from torpor.control.batches import in_parallel
from torpor.control.events import BATCH, FIRST_REVIEW, StoredEvent, Waiter
from torpor.control.reading import read_ledger
from torpor.control.table import Commit, WriteConflict, retry_on_conflict
from torpor.engine.host import Host
from torpor.engine.kinds import WakeRequest
from torpor.model import formats
from torpor.model.state import Link
from torpor.model.store import FINAL
from torpor.model.times import later

_LONGEST_PAUSE = 30 * 86_400
"""Between two reviews. Up to this, each pause is as long as the record has lived."""
_FEW = 16
"""A queue that is no longer than this is never worth rewriting."""


class EventWake:
    """One wake of one event's record. Its methods may raise `WriteConflict`."""

    def __init__(self, host: Host, request: WakeRequest) -> None:
        self._host = host
        self._table = host.table
        self._events = host.control.events
        self._request = request
        self._open_waits: dict[str, set[Waiter] | None] = {}
        """By run: its open waits for events, or None if it cannot be read."""

    async def run(self) -> None:
        """Do what is due. Only telling waiters is urgent, so the rest is left to the sweep."""
        event = StoredEvent.of(self._request.record)
        now = self._request.loaded_at
        if event.queued and not event.is_open:
            if event.state.claimed_until <= now:
                await self._tell_waiters(event)
        elif self._request.lateness < 0:
            return
        elif event.is_open:
            await self._review(event)
        else:
            await self._remove(event)

    async def _tell_waiters(self, event: StoredEvent) -> None:
        # After its first batch the record is claimed, so that other engines do not repeat the work.
        event = await self._events.tell_some(event, self._host.lease)
        while event.queued and self._has_time():
            event = await self._events.tell_some(event, self._host.lease)
        if event.queued:
            unclaimed = Commit(event.state._replace(claimed_until=0), self._table.now())
            await self._host.ring((await self._table.commit(event.record, unclaimed)).record)

    async def _review(self, event: StoredEvent) -> None:
        record, state = event
        is_reviewing_all = state.review_to > record.inbox_read
        if not is_reviewing_all and event.queued > max(2 * state.survivors, _FEW):
            event = StoredEvent(record, state._replace(review_to=record.inbox, survivors=0))
        is_done = not event.queued
        while not is_done:
            event, is_done = await self._review_some(event)
            if not self._has_time():
                break
        if not event.queued:
            await self._remove(event)

    async def _review_some(self, event: StoredEvent) -> tuple[StoredEvent, bool]:
        """Review the front of the queue. Gives the event as it now is, and whether that is all."""
        record, state = event
        now = self._table.now()
        pause = min(max(now - record.created_at, FIRST_REVIEW), _LONGEST_PAUSE)
        next_review = later(now, pause)
        to_rewrite = state.review_to - record.inbox_read
        waiters = await self._events.next_waiters(
            record, min(to_rewrite, BATCH) if to_rewrite > 0 else BATCH
        )
        # What was read of a run is older than these waiters, so it may not know them.
        self._open_waits.clear()
        passed = 0
        survivors = []
        for waiter in waiters:
            if await self._still_waits(waiter):
                if to_rewrite <= 0:
                    break
                survivors.append(waiter)
            passed += 1
        await in_parallel(self._events.enqueue(record, each, next_review) for each in survivors)
        state = state._replace(survivors=state.survivors + len(survivors))
        read = record.inbox_read + passed
        record = record._replace(inbox=record.inbox + len(survivors))
        is_done = passed < len(waiters) or read == record.inbox
        due_at = next_review if is_done and read < record.inbox else now
        written = await self._table.commit(record, Commit(state, due_at, inbox_read=read))
        return StoredEvent(written.record, state), is_done

    async def _remove(self, event: StoredEvent) -> None:
        """Delete a record that has no waiter, or have it woken again when its time is over."""
        record, state = event
        now = self._table.now()
        if now < state.stays_until:
            await self._table.commit(record, Commit(state, state.stays_until))
            return
        if event.is_open:
            # A delete cannot be made to depend on the inbox, so the record is closed to it first.
            close = Commit(state, now, "cancelled", check_inbox=True)
            record, is_closed = await self._table.commit(record, close)
            if not is_closed:
                raise WriteConflict
        await self._table.delete(record)

    async def _still_waits(self, waiter: Waiter) -> bool:
        id = waiter.link.id
        if id not in self._open_waits:
            self._open_waits[id] = await retry_on_conflict(self._read_open_waits, id)
        waits = self._open_waits[id]
        return waits is None or waiter in waits

    async def _read_open_waits(self, id: str) -> set[Waiter] | None:
        run = await self._table.load(id)
        if run is None or run.status in FINAL:
            return set()
        if not formats.is_readable(run):
            return None
        ledger = await read_ledger(self._table, run)
        return {
            Waiter(call.name, Link(id, run.incarnation, call.position, call.round))
            for call in ledger.open.values()
            if call.kind == "event"
        }

    def _has_time(self) -> bool:
        budget = self._request.budget
        return self._host.stop_by is None and (budget is None or budget.fits(self._table.now()))
