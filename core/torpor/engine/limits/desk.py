"""`Desk`: where the runs of one engine bring their requests to limits.

Requests for one record that arrive while a commit is under way go into the next commit together.
So a busy key costs a process one writer, however many of its runs are awake. Nothing depends on
this: where each run has a process of its own, every batch has one request.

It is also the handler for records of the kind "limit".
"""

import asyncio
from dataclasses import dataclass, field
from typing import NamedTuple

from torpor.control.control import Control
from torpor.control.limits.allowance import Allowance
from torpor.control.limits.records import FollowUp, LimitRecords, LimitRequest, ring_for
from torpor.control.table import Commit, WriteConflict, retry_on_conflict
from torpor.engine.limits.lobby import Lobby, Pass
from torpor.model import formats
from torpor.model.limits import Claim, Holder, LimitState, Terms
from torpor.model.state import read_state
from torpor.model.store import Query, Record
from torpor.model.timer import FRESH, Ring

_CHECKS_AT_ONCE = 32
_DOUBTED_AT_ONCE = 100
_JOINS_AT_ONCE = 16
"""Each is a write of its own, and must not keep those who enter or leave waiting for long."""


class Sight(NamedTuple):
    """A limit's record, as a run saw it before it asked."""

    id: str
    allowance: Allowance
    has_queue: bool


@dataclass(eq=False)
class _Slip:
    request: LimitRequest
    is_answered: bool = False
    reply: float | None = None


@dataclass
class _Line:
    slips: dict[_Slip, None] = field(default_factory=dict)
    batch_ended: asyncio.Event | None = None
    """There is one while a batch is being applied."""


class Desk:
    """Any method that is awaited may raise `StoreError`."""

    def __init__(self, control: Control, app: str, build: str, linger: float) -> None:
        self._table = control.table
        self._directory = control.directory
        self._app = app
        self._linger = linger
        self._records = LimitRecords(control.table, control.directory, control.messaging, build)
        self.lobby = Lobby()
        self._lines: dict[str, _Line] = {}
        self._expected: dict[str, set[str]] = {}
        """By record: the tickets that found room, and will enter after their runs' commits."""

    async def look(self, id: str, terms: Terms) -> Sight:
        """Read a limit's record, with the numbers that a request would leave it with."""
        record = await self._table.load(id)
        if record is None:
            return Sight(id, Allowance(LimitState("", terms.numbers)), False)
        state = read_state(record, LimitState)
        if await self._records.takes_numbers(self._app, state, terms.numbers):
            state = state._replace(numbers=terms.numbers)
        has_queue = bool(state.lanes) or record.inbox > state.counted
        return Sight(id, Allowance(state), has_queue)

    def has_room(self, sight: Sight, run_id: str, claim: Claim, own_pass: Pass | None) -> bool:
        """Whether the claim could enter now, without passing anyone who is ahead of it."""
        allowance = sight.allowance
        now = self._table.now()
        others = self._expected.get(sight.id, set())
        expected = len(others)
        if own_pass is not None and own_pass.ticket == claim.ticket:
            holders = {ticket for _, ticket in allowance.holders}
            if holders | others <= own_pass.peers():
                # There are no more passes than places. To count those that are expected could
                # count a place twice, since its last holder may have left after the read.
                expected = 0
        if (run_id, claim.ticket) in allowance.holders:
            return allowance.may_enter(run_id, claim.ticket, now)
        if claim.has_turn:
            return allowance.may_enter(run_id, claim.ticket, now, expected)
        return not sight.has_queue and allowance.next_offer_at(now, expected) <= now

    def expect(self, sight: Sight, run_id: str, ticket: str) -> None:
        """Keep the room that this ticket found from the other runs here, until `stop_expecting`."""
        if (run_id, ticket) not in sight.allowance.holders:
            self._expected.setdefault(sight.id, set()).add(ticket)

    def stop_expecting(self, id: str, ticket: str) -> None:
        """The ticket has entered, or will not."""
        if id in self._expected:
            self._expected[id].discard(ticket)
            if not self._expected[id]:
                del self._expected[id]

    async def ask(self, id: str, request: LimitRequest, follow_ups: list[FollowUp]) -> float | None:
        """The reply to the request. The caller must then await what is added to `follow_ups`."""
        slip = _Slip(request)
        line = self._lines.setdefault(id, _Line())
        line.slips[slip] = None
        try:
            while line.batch_ended is not None and not slip.is_answered:
                await line.batch_ended.wait()
            if not slip.is_answered:
                follow_ups += await self._apply(id, line, slip)
            return slip.reply
        finally:
            del line.slips[slip]
            if not line.slips:
                del self._lines[id]

    async def wake(self, record: Record, loaded_at: float, generation: str | None) -> None:
        """Check the overdue holders, call the waiters that can go, or delete the record."""
        assert record.due_at is not None
        state = read_state(record, LimitState)
        if record.due_at > loaded_at:
            at = state.wake_at
            if at is not None and generation in (FRESH, ring_for(record.id, at).generation):
                await self._wait_or_ring_again(record.id, at)
            return
        allowance = Allowance(state)
        overdue = [holder for holder in allowance.holders.values() if holder.check_at <= loaded_at]
        checked: dict[Holder, Holder | None] = {}
        for start in range(0, len(overdue), _CHECKS_AT_ONCE):
            holders = overdue[start : start + _CHECKS_AT_ONCE]
            checks = (self._records.claimants.check(each, allowance.numbers) for each in holders)
            checked.update(zip(holders, await asyncio.gather(*checks), strict=True))
        follow_ups: list[FollowUp] = []
        await self.ask(record.id, LimitRequest("check", checked=checked), follow_ups)
        for follow_up in follow_ups:
            await follow_up()

    async def follow_build(self, cursor: str | None) -> str | None:
        """Have a page of the limits with waiters find out the numbers of the deployed build.

        It gives the cursor of the next page, if there is one.
        """
        table = self._table
        query = Query("limit", self._app, "waiting")
        listing = await table.retry_unavailable(table.store.list, query, cursor, _DOUBTED_AT_ONCE)
        for record in listing.records:
            await retry_on_conflict(self._doubt_numbers, record.id)
        return listing.cursor

    async def _apply(self, id: str, line: _Line, own: _Slip) -> list[FollowUp]:
        waiting = [slip for slip in line.slips if not slip.is_answered]
        joins = [slip for slip in waiting if slip.request.action == "join"]
        left_over = {*joins[_JOINS_AT_ONCE:]} - {own}
        slips = [slip for slip in waiting if slip not in left_over]
        requests = [slip.request for slip in slips]
        ended = line.batch_ended = asyncio.Event()
        try:
            applied = await self._records.apply(self._app, id, requests, self._expected.get(id, ()))
        finally:
            line.batch_ended = None
            ended.set()
        for slip, reply in zip(slips, applied.replies, strict=True):
            slip.is_answered = True
            slip.reply = reply
            self.stop_expecting(id, slip.request.ticket)
        return applied.follow_ups

    async def _wait_or_ring_again(self, id: str, at: float) -> None:
        early = at - self._table.now()
        if early > self._linger:
            await self._directory.ring(self._app, ring_for(id, at), at)
            return
        await asyncio.sleep(early + 0.001)
        raise WriteConflict

    async def _doubt_numbers(self, id: str) -> None:
        record = await self._table.load(id)
        if record is None or not formats.is_readable(record):
            return
        now = self._table.now()
        state = read_state(record, LimitState)._replace(ask_at=now)
        await self._table.commit(record, Commit(state, now))
        await self._directory.ring(self._app, Ring(id, None), now)
