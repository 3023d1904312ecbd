"""`LimitRecords`: applies a batch of requests to one limit's record, in one commit.

A batch is applied in this order: those that leave, then offers to waiters, then those that enter.
Entering comes last because it reads the clock, and the attempt must start soon after that.

A join is an append, which does not change the record's revision. So it is complete only when a
commit has counted it. That is what makes it safe to delete a record that was read as idle.
"""

import asyncio
import functools
import math
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from torpor.control.directory import Directory
from torpor.control.limits.allowance import CHECK_AFTER, Allowance
from torpor.control.limits.claimants import Claimants
from torpor.control.limits.queue import Queue, Ticket
from torpor.control.messaging import Messaging
from torpor.control.table import Commit, Table, WriteConflict, Written
from torpor.model import journal as j
from torpor.model.journal_text import to_text
from torpor.model.limits import Claim, Holder, LimitState, Numbers, Terms, limit_id
from torpor.model.names import MAX_NAME, message_key
from torpor.model.state import read_state
from torpor.model.store import Record
from torpor.model.timer import Ring
from torpor.model.times import later

FollowUp = Callable[[], Awaitable[object]]
"""A message or a ring that is owed after a commit. If it is lost, a check mends that."""

_WAITERS_AT_ONCE = 64
_JOIN_REMEMBERED = 86_400
_WAIT_FOR_EXPECTED = 0.5
_LONGEST_LEAD = 0.5


class LimitRequest(NamedTuple):
    """What one ticket asks of a limit. A "check" has no ticket, and brings the record up to date.

    To "reserve" is to keep a place while the run waits for another limit. An attempt enters with
    "start", and a workflow or a hold with "hold".
    """

    action: Literal["join", "reserve", "start", "hold", "leave", "check"]
    run_id: str = ""
    ticket: str = ""
    terms: Terms | None = None
    rank: int = 0
    margin: float = 0
    """For entering: within how many seconds it will begin, or else not at all."""
    may_be_queued: bool = False
    pause_until: float = 0
    """For leaving: nobody is admitted to the rate before this time."""
    checked: Mapping[Holder, Holder | None] = {}
    """What replaces each of these holders, if it is still as it was."""


class Applied(NamedTuple):
    """What came of a batch."""

    replies: list[float | None]
    """For each request, None if it must wait. Else when its offer is for, or its admission ends."""
    follow_ups: list[FollowUp]


def leaving(run_id: str, claim: Claim) -> LimitRequest:
    """The request that gives back whatever this claim has."""
    return LimitRequest("leave", run_id, claim.ticket, may_be_queued=claim.awaits_offer)


def ring_for(id: str, wake_at: float) -> Ring:
    """A limit's ring. It goes stale when the time changes, and not with each commit.

    Most commits leave the time as it is, and do not ring. The generation has a writer's form.
    """
    return Ring(id, f"{round(wake_at * 1e6):024x}")


class LimitRecords:
    """Reads and writes the records of limits. Any method may raise `StoreError`.

    Args:
        table: The store.
        directory: For rings, and to learn which build is deployed.
        messaging: For messages to runs.
        build: That of the code whose numbers the requests have.
    """

    def __init__(
        self,
        table: Table,
        directory: Directory,
        messaging: Messaging,
        build: str = "",
    ) -> None:
        self._table = table
        self._directory = directory
        self._build = build
        self.claimants = Claimants(table, messaging)

    async def give_back(self, run: Record, claims: Sequence[Claim]) -> None:
        """Give back what these claims have, which the run has recorded as leaving."""
        by_id: dict[str, list[LimitRequest]] = {}
        for claim in claims:
            if claim.is_leaving and claim.must_be_given_back:
                id = limit_id(run.app, claim.name, claim.key_digest)
                by_id.setdefault(id, []).append(leaving(run.id, claim))
        for id, requests in by_id.items():
            for follow_up in (await self.apply(run.app, id, requests)).follow_ups:
                await follow_up()

    async def takes_numbers(self, app: str, state: LimitState, numbers: Numbers) -> bool:
        """Whether these are news, and come from the deployed build and not from a straggler."""
        if state.ask_at is None and Numbers(*state.numbers) == numbers:
            return False
        deployment = await self._directory.deployment(app)
        return deployment is not None and deployment.build == self._build

    async def apply(
        self, app: str, id: str, requests: Sequence[LimitRequest], expected: Collection[str] = ()
    ) -> Applied:
        """Apply the requests. `expected` has tickets that found room, and are about to enter."""
        noted_in = None
        conflicts = 0
        while True:
            try:
                record = await self._table.load(id)
                if record is None or record.origin != noted_in:
                    noted_in = await self._append_notes(app, id, record, requests)
                    if noted_in is not None:
                        continue
                return await self._commit(app, id, record, requests, expected)
            except WriteConflict:
                conflicts += 1
                if conflicts > 1:
                    jitter = int(self._table.token(1), 16) / 256
                    await asyncio.sleep(jitter * 0.002 * 2 ** min(conflicts, 7))

    async def _append_notes(
        self, app: str, id: str, record: Record | None, requests: Sequence[LimitRequest]
    ) -> str | None:
        """Append the joins and the withdrawals. Gives the record's origin, if there were any."""
        table = self._table
        notes = [request for request in requests if request.action == "join"]
        withdrawals = [request for request in requests if request.may_be_queued]
        if record is not None and withdrawals and read_state(record, LimitState).lanes:
            notes += withdrawals
        if not notes:
            return None
        now = table.now()
        due_at = later(now, CHECK_AFTER)
        if record is None:
            assert notes[0].terms is not None
            terms = notes[0].terms
            record, _ = await self._create(app, id, terms, _empty(terms), due_at)
        for note in notes:
            kind: j.MessageKind = "join" if note.action == "join" else "leave"
            result = await table.retry_unavailable(
                table.store.append,
                record,
                message_key(kind, note.run_id, note.ticket),
                to_text(j.Message(kind, now, note.ticket, note.run_id, note.rank)),
                due_at=due_at,
                below=None,
                key_expires_at=later(now, _JOIN_REMEMBERED),
            )
            if result == "missing":
                raise WriteConflict
        return record.origin

    async def _create(
        self, app: str, id: str, terms: Terms, state: LimitState, due_at: float
    ) -> Written:
        # A place that has been offered is checked until its run wakes. With very many keys, those
        # checks could keep a worker from the runs for ever.
        may_crowd_out_runs = bool(terms.key) and terms.numbers.concurrent is not None
        priority = 0 if may_crowd_out_runs else await self._directory.ahead_of_runs(app)
        return await self._table.create(
            id, "limit", app, state, due_at, terms.name, priority=priority
        )

    async def _commit(
        self,
        app: str,
        id: str,
        record: Record | None,
        requests: Sequence[LimitRequest],
        expected: Collection[str],
    ) -> Applied:
        terms = next((request.terms for request in requests if request.terms), None)
        if record is not None:
            before = read_state(record, LimitState)
        elif terms is not None:
            before = _empty(terms)
        else:
            return Applied([None] * len(requests), [])
        state = before
        if terms is not None and await self.takes_numbers(app, state, terms.numbers):
            state = state._replace(numbers=terms.numbers, ask_at=None)
        allowance = Allowance(state)
        queue = Queue(self._table, record, state)
        await queue.count_arrivals()
        for request in requests:
            _take_out(allowance, request)
        follow_ups = await self._make_offers(allowance, queue, requests, len(expected))
        if state.ask_at is not None:
            state = await self._ask_for_numbers(state, queue, requests, follow_ups)

        now = self._table.now()
        replies = [_answer(allowance, request, now) for request in requests]
        is_expecting = bool({*expected} - {request.ticket for request in requests})
        wake_at = self._wake_at(allowance, queue, now, is_expecting)
        state = queue.store(allowance.store(state, now))._replace(wake_at=wake_at)
        due_at = _due_at(state, allowance, now)
        if wake_at is not None and wake_at != before.wake_at:
            ring = functools.partial(self._directory.ring, app, ring_for(id, wake_at), wake_at)
            follow_ups.append(ring)

        if record is None:
            if terms is not None and due_at is not None:
                _, is_new = await self._create(app, id, terms, state, due_at)
                if not is_new:
                    raise WriteConflict
        elif due_at is None:
            if not await self._table.delete(record):
                raise WriteConflict
        elif state != before or (due_at != record.due_at and requests[0].action == "check"):
            status: Literal["waiting", "pending"] = "waiting" if queue else "pending"
            await self._table.commit(record, Commit(state, due_at, status, inbox_read=queue.passed))
        return Applied(replies, follow_ups)

    async def _make_offers(
        self, allowance: Allowance, queue: Queue, requests: Sequence[LimitRequest], expected: int
    ) -> list[FollowUp]:
        """Offer what is free to the first waiters, and give the messages that will tell them."""
        joining = {Ticket(each.run_id, each.ticket) for each in requests if each.action == "join"}
        calls: list[FollowUp] = []
        for _ in range(_WAITERS_AT_ONCE):
            now = self._table.now()
            at = allowance.next_offer_at(now, expected) if queue else math.inf
            if later(at, -_lead_of(allowance)) > now:
                break
            waiter = await queue.first()
            queue.remove_first()
            claimant = await self.claimants.find(*waiter)
            if claimant is None or not claimant.awaits_offer or waiter in allowance.holders:
                continue
            if claimant.is_stalled:
                # It cannot use a place. Once it is mended, it comes back to the front.
                await self.claimants.call(claimant, 0)
                continue
            offer = allowance.offer(*waiter, now, at if allowance.numbers.admissions else 0)
            if waiter not in joining:
                calls.append(functools.partial(self.claimants.call, claimant, offer.at))
        return calls

    async def _ask_for_numbers(
        self,
        state: LimitState,
        queue: Queue,
        requests: Sequence[LimitRequest],
        follow_ups: list[FollowUp],
    ) -> LimitState:
        """After a deploy, wake the first waiter. If its limit is gone, it leaves for the next."""
        now = self._table.now()
        has_withdrawal = any(request.may_be_queued for request in requests)
        if (state.ask_at or 0) > now and not has_withdrawal:
            return state
        for _ in range(_WAITERS_AT_ONCE):
            if not queue:
                return state._replace(ask_at=None)
            claimant = await self.claimants.find(*await queue.first())
            if claimant is not None and claimant.awaits_offer:
                if not claimant.is_stalled:
                    follow_ups.append(functools.partial(self.claimants.wake_to_ask_again, claimant))
                    break
                await self.claimants.call(claimant, 0)
            queue.remove_first()
        return state._replace(ask_at=later(now, CHECK_AFTER))

    def _wake_at(
        self, allowance: Allowance, queue: Queue, now: float, is_expecting: bool
    ) -> float | None:
        """When a waiter can be called, if no request comes first."""
        if not queue or not allowance.has_place():
            return None
        at = later(allowance.next_offer_at(now), -_lead_of(allowance))
        soonest = later(now, _WAIT_FOR_EXPECTED) if is_expecting else now
        return max(min([at, *allowance.offers(now)]), soonest)


def _lead_of(allowance: Allowance) -> float:
    """How long before a rate has room a waiter is called, so that its run is awake by then."""
    return min(allowance.numbers.period / 4, _LONGEST_LEAD)


def _empty(terms: Terms) -> LimitState:
    return LimitState(terms.key[:MAX_NAME], [*terms.numbers])


def _take_out(allowance: Allowance, request: LimitRequest) -> None:
    """The part of a request that may free something."""
    if request.action == "leave":
        allowance.remove(request.run_id, request.ticket)
        allowance.paused_until = max(allowance.paused_until, request.pause_until)
    for holder, replacement in request.checked.items():
        if allowance.holders.get((holder.run_id, holder.ticket)) != holder:
            continue
        if replacement is None:
            allowance.remove(holder.run_id, holder.ticket)
        else:
            allowance.put(replacement)


def _answer(allowance: Allowance, request: LimitRequest, now: float) -> float | None:
    """The part of a request that may take something."""
    who = request.run_id, request.ticket
    if request.action in ("start", "hold"):
        until = later(now, request.margin)
        if not allowance.enter(*who, now, until, is_attempt=request.action == "start"):
            return None
        return until if allowance.numbers.admissions else math.inf
    if request.action == "reserve" and who not in allowance.holders and allowance.has_place():
        allowance.offer(*who, now, 0)
    holder = allowance.holders.get(who)
    return None if holder is None else holder.at


def _due_at(state: LimitState, allowance: Allowance, now: float) -> float | None:
    """None if the record has nothing left to keep."""
    if not (state.holders or state.lanes):
        forgets_at = allowance.rate_forgets_at()
        return forgets_at if forgets_at > now else None
    checks = [holder.check_at for holder in allowance.holders.values()]
    return min(at for at in (*checks, state.wake_at, state.ask_at) if at is not None)
