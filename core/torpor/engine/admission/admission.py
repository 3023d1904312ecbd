"""`Admission`: the part of a wake that gets the run its places, and gives them back.

Each round of a wake calls it on both sides of the commit:

1. `prepare` gives back the places of attempts that have ended, and claims what the code now needs.
   It reads each limit. A step that finds room is released to the runner.
2. The wake commits the claims, with the attempts that are about to start.
3. `ask` joins the queues, gives back what is leaving, and enters for all that found room.
4. `confirm` lets through those that entered and are on time. Any other claims again, keeping its
   turn, and its attempt is recorded as postponed.

So an uncontended step costs no commit of the run's own, and only one wake of a run ever asks.
"""

import asyncio
import math
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from torpor.control.limits.queue import rank_of
from torpor.control.limits.records import FollowUp, Request, leaving
from torpor.engine.host import Host
from torpor.engine.lease import Lease
from torpor.engine.limits.deadlock import find_deadlock
from torpor.engine.limits.desk import Sight
from torpor.engine.limits.needs import Need
from torpor.engine.live import CallOutcome, LiveRun
from torpor.model import journal as j
from torpor.model.failures import encode_error
from torpor.model.limits import INCARNATION_IN_TICKET, WHOLE_RUN, Claim, Terms, digest_key, limit_id
from torpor.replay.matching import ReplayMismatch

T = TypeVar("T")

_SHARE_OF_PERIOD = 0.04
"""An admission may be late by this much of its rate's period, or by a few of the store's reads."""
_READS_IN_A_MARGIN = 4
_LONGEST_FIRST_MARGIN = 1
_MAX_STRETCHES = 20


@dataclass(eq=False)
class _Asking:
    """A need that has claims: one for each of its terms."""

    need: Need
    tickets: list[str] = field(default_factory=list)
    blocked_at: int | None = None
    """Which of them is to join its queue after the next commit."""
    has_room: bool = False
    is_running: bool = False
    read_seconds: float = 0
    times_late: int = 0
    begin_by: float | None = None
    """Set while it has entered, and has not begun."""


class Admission:
    """One wake's. Any method that is awaited may raise `StoreError` or `WriteConflict`."""

    def __init__(self, host: Host, lease: Lease, live: LiveRun) -> None:
        self._host = host
        self._desk = host.limits
        self._lease = lease
        self._live = live
        self._ledger = live.ledger
        self._claims = live.claims
        self._needs = live.needs
        self._run_id = lease.record.id
        self._asking: dict[int, _Asking] = {}
        self._follow_ups: list[FollowUp] = []
        self._inherited: dict[int, list[Claim]] = {}
        """By position, the record's claims that no need has taken over yet."""
        for claim in self._claims:
            if claim.position in self._ledger.in_flight:
                self._claims.leave(claim.ticket)  # Its attempt died with an earlier wake.
            elif not claim.is_leaving:
                self._inherited.setdefault(claim.position, []).append(claim)

    @property
    def is_needed(self) -> bool:
        """Whether the run has anything to do with limits."""
        return bool(self._claims) or self._needs.may_exist

    @property
    def has_errands(self) -> bool:
        """Whether there is something to ask for or give back, after a commit."""
        if not self._claims or self._live.mismatch is not None:
            return False
        return any(claim.is_leaving for claim in self._claims) or any(
            asking.blocked_at is not None or (asking.has_room and not asking.need.step)
            for asking in self._asking.values()
        )

    async def prepare(self, now: float, pauses: dict[int, float]) -> None:
        """Step 1. `pauses` has the steps that were told to come back later, and until when."""
        live = self._live
        await self._give_back_ended(pauses)
        if live.ending is not None or live.mismatch is not None:
            return
        if self._claims.is_blocked and not self._ledger.began and self._ledger.cancel:
            live.refused = j.Ended("cancelled")
            return
        self._ledger.next_retry(now)
        self._match_needs()
        if live.ending is None and live.mismatch is None:
            await self._look_for_room(now)

    async def ask(self, attempts: Sequence[j.Attempted]) -> bool:
        """Step 3. True if anything was asked, so that the wake must go round again."""
        if self._live.mismatch is not None:
            return False
        blocked = [each for each in self._asking.values() if each.blocked_at is not None]
        errands = [*map(self._join, blocked)]
        errands += [self._give_back(claim) for claim in self._claims if claim.is_leaving]
        await _all(errands)
        entering = self._entering(attempts)
        await _all([*map(self._enter, entering)])
        return bool(errands) or any(not each.need.step for each in entering)

    def confirm(self, attempts: Sequence[j.Attempted]) -> list[j.Attempted]:
        """Step 4. The attempts that may start, which they must do at once."""
        now = self._host.table.now()
        postponed = set()
        for asking in self._entering(attempts):
            begin_by = asking.begin_by
            asking.begin_by = None
            self._forget_room(asking)
            if begin_by is not None and now <= begin_by:
                self._begin(asking)
                continue
            asking.times_late += begin_by is not None
            for index in self._unheld(asking):
                self._claim_again(asking, index, has_turn=True)
            postponed.add(asking.need.position)
        for attempt in attempts:
            if attempt.position in postponed:
                self._ledger.apply(attempt)
                self._live.record(j.Postponed(attempt.position, attempt.name))
                self._needs.withhold(attempt.position)
        return [attempt for attempt in attempts if attempt.position not in postponed]

    async def follow_up(self) -> None:
        """Send the messages and rings that this wake's requests have made it owe to others."""
        while self._follow_ups:
            await self._lease.persist(self._follow_ups.pop(0))

    def close(self) -> None:
        """The wake is over. The next one finds these needs in the backlog."""
        for asking in reversed(self._asking.values()):
            self._forget_room(asking)
            if asking.need.position != WHOLE_RUN:
                self._needs.put_back(asking.need, is_first=True)

    # What the code needs, against what the record claims.

    def _match_needs(self) -> None:
        needs = self._needs
        for asking in [*self._asking.values()]:
            if not (asking.is_running or needs.is_wanted(asking.need)):
                self._withdraw(asking)
            elif asking.need.hold and asking.need.hold.new_children:
                self._note_children(asking)
        if WHOLE_RUN not in self._asking and (whole_run := self._whole_run()):
            self._claim(whole_run)
        released = {position for position, each in self._asking.items() if each.has_room}
        for need in needs.gather(self._inherited, released, self._fail_call):
            self._claim(need)
        for position in sorted(self._inherited):
            if found := needs.take(position):
                self._claim(found)
        for claims in self._inherited.values():
            for claim in claims:
                self._claims.leave(claim.ticket)
        self._inherited.clear()

        unheld = [each for each in self._asking.values() if self._unheld(each)]
        self._claims.is_blocked = any(map(self._is_inside, unheld))
        if self._claims.is_blocked or self._ledger.suspended:
            # It could not use these places, so it must not keep them from others.
            for asking in reversed(unheld):
                if not (asking.is_running or self._is_inside(asking)):
                    self._withdraw(asking)
                    needs.put_back(asking.need, is_first=True)
        else:
            for need in needs.take_more([each.need for each in unheld], len(self._claims)):
                self._claim(need)

    def _whole_run(self) -> Need | None:
        try:
            return self._needs.whole_run()
        except Exception as error:
            if self._ledger.began:
                self._live.mismatch = ReplayMismatch(f"its limit's key raised {error!r}.")
            else:
                self._live.refused = j.Ended("failed", encode_error(error), 0)
            return None

    def _claim(self, need: Need) -> None:
        """Give it the record's claims that are for the same limits, and new ones for the rest."""
        asking = self._asking[need.position] = _Asking(need)
        inherited = self._inherited.get(need.position, [])
        for terms in need.terms:
            claim = self._new_claim(need, terms, has_turn=False)
            same = next((each for each in inherited if _is_for_the_same(each, claim)), None)
            if same is None:
                self._claims.add(claim)
            else:
                inherited.remove(same)
            asking.tickets.append((same or claim).ticket)
        if need.hold and need.hold.new_children:
            self._note_children(asking)
        if need.hold and need.position in self._ledger.open and not self._unheld(asking):
            self._begin(asking)

    def _new_claim(self, need: Need, terms: Terms, has_turn: bool) -> Claim:
        ticket = self._live.incarnation[:INCARNATION_IN_TICKET] + self._host.table.token(5)
        has_place = terms.numbers.concurrent is not None
        key = digest_key(terms.key)
        return Claim(ticket, terms.name, key, need.position, has_place, has_turn=has_turn)

    def _claim_again(self, asking: _Asking, index: int, has_turn: bool = False) -> None:
        """Give back what this claim has, and put a new one in its place."""
        old = self._claims[asking.tickets[index]]
        self._claims.leave(old.ticket)
        new = self._new_claim(asking.need, asking.need.terms[index], has_turn or old.has_turn)
        self._claims.add(new._replace(children=old.children))
        asking.tickets[index] = new.ticket

    def _withdraw(self, asking: _Asking) -> None:
        self._forget_room(asking)
        for ticket in asking.tickets:
            self._claims.leave(ticket)
        del self._asking[asking.need.position]
        self._claims.waiting_for.pop(asking.need.position, None)

    def _note_children(self, asking: _Asking) -> None:
        """Record which children the hold encloses, so that they can tell a deadlock."""
        hold = asking.need.hold
        assert hold is not None
        stretches = [[*pair] for pair in self._claims[asking.tickets[0]].children]
        for position in sorted(call.position for call in hold.new_children if call.position):
            if stretches and stretches[-1][1] + 1 == position:
                stretches[-1][1] = position
            elif not stretches or stretches[-1][1] < position:
                stretches.append([position, position])
        hold.new_children.clear()
        self._claims.update(asking.tickets[0], children=stretches[-_MAX_STRETCHES:])

    # Reading the limits.

    async def _look_for_room(self, now: float) -> None:
        ready = self._ready_to_look(now)
        wanted = {self._id(terms): terms for each in ready for terms in each.need.terms}
        looks = [self._lease.persist(self._desk.look, *item) for item in wanted.items()]
        sights = {sight.id: sight for sight in await _all(looks)}
        released = [each for each in self._asking.values() if each.has_room and each.need.step]
        room = self._host.app.max_parallel_steps - len(self._ledger.in_flight) - len(released)
        for asking in ready:
            if asking.need.step and room <= 0:
                continue
            await self._decide(asking, [sights[self._id(terms)] for terms in asking.need.terms])
            if asking.has_room and asking.need.step:
                released.append(asking)
                room -= 1
        for asking in reversed(released):
            self._needs.release(asking.need)

    def _ready_to_look(self, now: float) -> list[_Asking]:
        """Those that are in no queue, and whose time has come. It notes when the others' will."""
        unheld = [each for each in self._asking.values() if self._unheld(each)]
        if self._claims.is_blocked:
            unheld = [min(unheld, key=lambda asking: asking.need.order)]
        ready = []
        times = []
        for asking in unheld:
            if asking.is_running or asking.has_room or asking.blocked_at is not None:
                continue
            claims = [self._claims[ticket] for ticket in asking.tickets]
            queued = [index for index, claim in enumerate(claims) if claim.stage == "queued"]
            latest = max(claims, key=lambda claim: claim.at)
            if self._ledger.suspended:
                for index in self._unheld(asking):
                    if claims[index].stage != "new":
                        self._claim_again(asking, index)
            elif queued:
                self._wait_at(asking, queued[0])
            elif latest.at > now:
                self._claims.waiting_for[asking.need.position] = latest.name
                times.append(latest.at)
            else:
                ready.append(asking)
        self._claims.wake_at = min(times, default=None)
        return ready

    async def _decide(self, asking: _Asking, sights: Sequence[Sight]) -> None:
        for index in self._unheld(asking):
            claim = self._claims[asking.tickets[index]]
            if self._desk.has_room(sights[index], self._run_id, claim):
                continue
            if not await self._ends_in_deadlock(asking, asking.need.terms[index]):
                if claim.stage == "called":
                    self._claim_again(asking, index)
                asking.blocked_at = index
                self._wait_at(asking, index)
            return
        asking.has_room = True
        asking.read_seconds = max(sight.seconds for sight in sights)
        self._claims.waiting_for.pop(asking.need.position, None)
        for index in self._unheld(asking):
            self._desk.expect(sights[index], self._run_id, asking.tickets[index])

    def _wait_at(self, asking: _Asking, index: int) -> None:
        """Places are taken in order of name. To keep a later one meanwhile could deadlock."""
        self._claims.waiting_for[asking.need.position] = asking.need.terms[index].name
        for later in range(index + 1, len(asking.tickets)):
            claim = self._claims[asking.tickets[later]]
            if claim.has_place and not claim.awaits_offer:
                self._claim_again(asking, later)

    async def _ends_in_deadlock(self, asking: _Asking, terms: Terms) -> bool:
        need = asking.need
        around = {WHOLE_RUN, *(hold.call.position for hold in need.within if not hold.is_over)}
        enclosing = [
            self._claims[ticket]
            for position in around - {need.position}
            if position in self._asking
            for ticket in self._asking[position].tickets
        ]
        run = self._lease.run
        error = await self._lease.persist(find_deadlock, self._host.table, run, terms, enclosing)
        if error is None:
            return False
        if need.position in self._ledger.open:
            self._fail_call(need.position, error)
            self._withdraw(asking)
        elif not self._ledger.began:
            self._live.refused = j.Ended("failed", encode_error(error), 0)
        else:
            # A deploy has put the limit around a run that was under way. It shares the place of
            # what encloses it, which does nothing but wait for it.
            self._claims.update(asking.tickets[need.terms.index(terms)], stage="held")
            self._claims.wake_at = self._host.table.now()
        return True

    def _fail_call(self, position: int, error: Exception) -> None:
        self._live.deliver(CallOutcome(position, "error", encode_error(error)))

    # Writing to the limits.

    async def _give_back_ended(self, pauses: dict[int, float]) -> None:
        """This needs no commit first: whatever happens, the next attempt makes new claims."""
        errands = []
        for position, asking in [*self._asking.items()]:
            if not asking.is_running or position in self._ledger.in_flight:
                continue
            del self._asking[position]
            pause_until = pauses.pop(position, 0)
            for ticket, terms in zip(asking.tickets, asking.need.terms, strict=True):
                request = Request("leave", self._run_id, ticket)
                if pause_until and terms.numbers.admissions:
                    request = request._replace(terms=terms, pause_until=pause_until)
                if terms.numbers.concurrent or request.pause_until:
                    errands.append(self._send(self._id(terms), request))
                self._claims.forget(ticket)
        await _all(errands)
        await self.follow_up()

    async def _give_back(self, claim: Claim) -> None:
        if claim.must_be_given_back:
            id = limit_id(self._host.app.name, claim.name, claim.key_digest)
            await self._send(id, leaving(self._run_id, claim))
        self._claims.forget(claim.ticket)

    async def _join(self, asking: _Asking) -> None:
        """Keep the places that come before the blocked one, and queue for that."""
        blocked_at = asking.blocked_at or 0
        asking.blocked_at = None
        for index, terms in enumerate(asking.need.terms[: blocked_at + 1]):
            claim = self._claims[asking.tickets[index]]
            request = Request("reserve", self._run_id, claim.ticket, terms)
            if index == blocked_at and claim.awaits_offer:
                rank = rank_of(self._lease.record.priority, claim.has_turn)
                request = request._replace(action="join", rank=rank)
            elif not (claim.has_place and claim.stage == "new"):
                continue
            at = await self._send(self._id(terms), request)
            if at is not None:
                self._claims.call(claim.ticket, at)
                continue
            if request.action == "join":
                self._claims.update(claim.ticket, stage="queued")
            return

    async def _enter(self, asking: _Asking) -> None:
        begin_by = math.inf
        unheld = [
            (asking.tickets[index], asking.need.terms[index]) for index in self._unheld(asking)
        ]
        # The places come first, so that a rate is not charged for an attempt that finds none.
        for ticket, terms in sorted(unheld, key=lambda pair: bool(pair[1].numbers.admissions)):
            margin = _margin(asking, terms) * len(unheld)
            request = Request("hold", self._run_id, ticket, terms, margin=margin)
            if asking.need.step:
                request = request._replace(action="start")
            until = await self._send(self._id(terms), request)
            if until is None:
                return
            begin_by = min(begin_by, until)
        asking.begin_by = begin_by

    async def _send(self, id: str, request: Request) -> float | None:
        return await self._lease.persist(self._desk.ask, id, request, self._follow_ups)

    def _begin(self, asking: _Asking) -> None:
        if asking.need.step:
            asking.is_running = True
            return
        for ticket in asking.tickets:
            self._claims.update(ticket, stage="held", at=0)
        if asking.need.position in self._ledger.open:
            self._live.deliver(CallOutcome(asking.need.position, "ok"))
        elif not self._ledger.began:
            self._claims.is_blocked = False

    def _forget_room(self, asking: _Asking) -> None:
        if asking.has_room:
            asking.has_room = False
            for ticket, terms in zip(asking.tickets, asking.need.terms, strict=True):
                self._desk.stop_expecting(self._id(terms), ticket)

    def _entering(self, attempts: Iterable[j.Attempted]) -> list[_Asking]:
        starting = {attempt.position for attempt in attempts}
        return [
            asking
            for position, asking in self._asking.items()
            if asking.has_room and (position in starting or not asking.need.step)
        ]

    def _unheld(self, asking: _Asking) -> list[int]:
        tickets = enumerate(asking.tickets)
        return [index for index, ticket in tickets if self._claims[ticket].stage != "held"]

    def _is_inside(self, asking: _Asking) -> bool:
        """Whether it is the workflow's, or a hold's that the code has entered already."""
        return asking.need.position not in self._ledger.open

    def _id(self, terms: Terms) -> str:
        return limit_id(self._host.app.name, terms.name, digest_key(terms.key))


def _is_for_the_same(a: Claim, b: Claim) -> bool:
    return (a.name, a.key_digest, a.has_place) == (b.name, b.key_digest, b.has_place)


def _margin(asking: _Asking, terms: Terms) -> float:
    """How late it may begin. A rate loses that much of each period, so it starts small."""
    if not (asking.read_seconds or asking.times_late):
        return 0  # The clock is a simulated one.
    usual = max(terms.numbers.period * _SHARE_OF_PERIOD, asking.read_seconds * _READS_IN_A_MARGIN)
    return float(min(usual, _LONGEST_FIRST_MARGIN) * 2**asking.times_late)


async def _all(operations: Sequence[Awaitable[T]]) -> list[T]:
    """Run them together. If any fails, the others end before its error is raised."""
    if len(operations) < 2:
        return [await operation for operation in operations]
    results = []
    for outcome in await asyncio.gather(*operations, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results
