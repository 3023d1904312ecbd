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
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from torpor.control.limits.queue import rank_of
from torpor.control.limits.records import FollowUp, LimitRequest, leaving
from torpor.engine.admission.askings import Asking, Askings
from torpor.engine.host import Host
from torpor.engine.lease import Lease
from torpor.engine.limits.deadlock import find_deadlock
from torpor.engine.limits.desk import Sight
from torpor.engine.limits.lobby import Pass
from torpor.engine.live import LiveRun
from torpor.model import journal as j
from torpor.model.errors import NewerFormat, StoreError
from torpor.model.failures import encode_error
from torpor.model.limits import WHOLE_RUN, Claim, Terms, limit_id

T = TypeVar("T")

_SHARE_OF_PERIOD = 0.04
"""An admission may be late by this much of its rate's period, or else by what the store takes."""
_LONGEST_FIRST_MARGIN = 1
_MAX_DOUBLINGS = 8


class Admission:
    """One wake's. Any method that is awaited may raise `StoreError` or `WriteConflict`."""

    def __init__(self, host: Host, lease: Lease, live: LiveRun, has_time_limit: bool) -> None:
        self._host = host
        self._has_time_limit = has_time_limit
        self._desk = host.limits
        self._lease = lease
        self._live = live
        self._ledger = live.ledger
        self._claims = live.claims
        self._needs = live.needs
        self._run_id = lease.record.id
        self._askings = Askings(host, live)
        self._asking = self._askings.by_position
        self._follow_ups: list[FollowUp] = []
        self._looked_at = 0.0
        self._pass: Pass | None = None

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
        if self._pass is not None and not self._ledger.in_flight:
            self._pass.step_ended()
        await self._give_back_ended(pauses)
        self._hand_on_unused_pass()
        if live.ending is not None or live.mismatch is not None:
            return
        if self._claims.is_blocked and not self._ledger.began and self._ledger.cancel:
            live.refused = j.Ended("cancelled")
            return
        self._ledger.next_retry(now)
        self._askings.match_needs()
        if live.ending is None and live.mismatch is None:
            await self._look_for_room(now)
        self._hand_on_unused_pass()

    async def ask(self, attempts: Sequence[j.Attempted]) -> bool:
        """Step 3. True if anything was asked, so that the wake must go round again."""
        if self._live.mismatch is not None:
            return False
        # That was a read and a commit, which shows how quick the store is.
        pace = self._host.table.now() - self._looked_at
        blocked = [each for each in self._asking.values() if each.blocked_at is not None]
        errands = [*map(self._join, blocked)]
        errands += [self._give_back(claim) for claim in self._claims if claim.is_leaving]
        await self._all(errands)
        entering = self._entering(attempts)
        await self._all([self._enter(asking, pace) for asking in entering])
        return bool(errands) or any(not each.need.step for each in entering)

    def confirm(self, attempts: Sequence[j.Attempted]) -> list[j.Attempted]:
        """Step 4. The attempts that may start, which they must do at once."""
        now = self._host.table.now()
        postponed = set()
        for asking in self._entering(attempts):
            begin_by = asking.begin_by
            asking.begin_by = None
            self._askings.forget_room(asking)
            if begin_by is not None and now <= begin_by:
                self._askings.begin(asking)
                if self._pass is not None and self._pass.ticket in asking.tickets:
                    self._pass.step_began()
                continue
            for index in self._askings.unheld(asking):
                claim = self._claims[asking.tickets[index]]
                if begin_by is not None:
                    self._claims.update(claim.ticket, times_late=claim.times_late + 1)
                self._askings.claim_again(asking, index, has_turn=True)
            postponed.add(asking.need.position)
        for attempt in attempts:
            if attempt.position in postponed:
                self._ledger.apply(attempt)
                self._live.record(j.Postponed(attempt.position, attempt.name))
                self._needs.withhold(attempt.position)
        return [attempt for attempt in attempts if attempt.position not in postponed]

    async def follow_up(self) -> None:
        """Send the messages and rings that this wake's requests have made it owe to others."""
        owed = [self._persist(follow_up) for follow_up in self._follow_ups]
        self._follow_ups.clear()
        await self._all(owed)

    def close(self) -> None:
        """The wake is over."""
        self._askings.close()
        if self._pass is not None:
            self._pass.hand_on()

    # The lobby.

    async def _wait_in_lobby(self, asking: Asking) -> None:
        """Only a wake with nothing else to do waits there, and only with no result to lose."""
        ledger = self._ledger
        has_other_work = len(ledger.open) > 1 or len(self._claims) > 1 or ledger.answers
        if has_other_work or self._lease.held or self._has_time_limit or not asking.need.step:
            return
        terms = asking.need.terms[0]
        places = terms.numbers.concurrent
        claim = self._claims[asking.tickets[0]]
        if places is None or terms.numbers.admissions or claim.has_turn:
            return
        self._hand_on_unused_pass()
        id = self._askings.id_of(terms)
        priority = self._lease.record.priority
        self._pass = await self._desk.lobby.enter(id, places, claim.ticket, priority)

    def _hand_on_unused_pass(self) -> None:
        if self._pass is None:
            return
        using = (each for each in self._asking.values() if each.has_room or each.is_running)
        if not any(self._pass.ticket in each.tickets for each in using):
            self._pass.hand_on()
            self._pass = None

    # Reading the limits.

    async def _look_for_room(self, now: float) -> None:
        released = [each for each in self._asking.values() if each.has_room and each.need.step]
        room = self._host.app.max_parallel_steps - len(self._ledger.in_flight) - len(released)
        ready = self._ready_to_look(now)
        steps = [each for each in ready if each.need.step]
        ready = [each for each in ready if not each.need.step] + steps[: max(room, 0)]
        if ready:
            await self._wait_in_lobby(ready[0])
        self._looked_at = self._host.table.now()
        id_of = self._askings.id_of
        wanted = {id_of(terms): terms for each in ready for terms in each.need.terms}
        looks = [self._persist(self._desk.look, *item) for item in wanted.items()]
        sights = {sight.id: sight for sight in await self._all(looks)}
        for asking in ready:
            await self._decide(asking, [sights[id_of(terms)] for terms in asking.need.terms])
            if asking.has_room and asking.need.step:
                released.append(asking)
        for asking in reversed(released):
            self._needs.release(asking.need)

    def _ready_to_look(self, now: float) -> list[Asking]:
        """Those that are in no queue, and whose time has come. It notes when the others' will."""
        unheld = [each for each in self._asking.values() if self._askings.unheld(each)]
        if self._claims.is_blocked:
            first = min(filter(self._askings.blocks_run, unheld), key=lambda each: each.need.order)
            unheld = [first, *filter(self._askings.may_start, unheld)]
        ready = []
        times = []
        for asking in unheld:
            if asking.is_running or asking.has_room or asking.blocked_at is not None:
                continue
            claims = [self._claims[ticket] for ticket in asking.tickets]
            queued = [index for index, claim in enumerate(claims) if claim.stage == "queued"]
            latest = max(claims, key=lambda claim: claim.at)
            if self._ledger.suspended:
                for index in self._askings.unheld(asking):
                    if claims[index].stage != "new":
                        self._askings.claim_again(asking, index)
            elif queued:
                self._wait_at(asking, queued[0])
            elif latest.at > now:
                self._claims.waiting_for[asking.need.position] = latest.name
                times.append(latest.at)
            else:
                ready.append(asking)
        self._claims.wake_at = min(times, default=None)
        return ready

    async def _decide(self, asking: Asking, sights: Sequence[Sight]) -> None:
        for index in self._askings.unheld(asking):
            claim = self._claims[asking.tickets[index]]
            if self._desk.has_room(sights[index], self._run_id, claim, self._pass):
                continue
            if not await self._ends_in_deadlock(asking, asking.need.terms[index]):
                if claim.stage == "called":
                    self._askings.claim_again(asking, index)
                asking.blocked_at = index
                self._wait_at(asking, index)
            return
        asking.has_room = True
        self._claims.waiting_for.pop(asking.need.position, None)
        for index in self._askings.unheld(asking):
            self._desk.expect(sights[index], self._run_id, asking.tickets[index])

    def _wait_at(self, asking: Asking, index: int) -> None:
        """Places are taken in order of name. To keep a later one meanwhile could deadlock."""
        self._claims.waiting_for[asking.need.position] = asking.need.terms[index].name
        for later in range(index + 1, len(asking.tickets)):
            claim = self._claims[asking.tickets[later]]
            if claim.has_place and not claim.awaits_offer:
                self._askings.claim_again(asking, later)

    async def _ends_in_deadlock(self, asking: Asking, terms: Terms) -> bool:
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
            self._askings.fail_call(need.position, error)
            self._askings.withdraw(asking)
        elif not self._ledger.began:
            self._live.refused = j.Ended("failed", encode_error(error), 0)
        else:
            # A deploy has put the limit around a run that was under way. It shares the place of
            # what encloses it, which does nothing but wait for it.
            self._claims.update(asking.tickets[need.terms.index(terms)], stage="held")
            self._claims.wake_at = self._host.table.now()
        return True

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
                request = LimitRequest("leave", self._run_id, ticket)
                if pause_until and terms.numbers.admissions:
                    request = request._replace(terms=terms, pause_until=pause_until)
                if terms.numbers.concurrent or request.pause_until:
                    errands.append(self._send(self._askings.id_of(terms), request))
                self._claims.forget(ticket)
        await self._all(errands)
        await self.follow_up()

    async def _give_back(self, claim: Claim) -> None:
        if claim.must_be_given_back:
            id = limit_id(self._host.app.name, claim.name, claim.key_digest)
            await self._send(id, leaving(self._run_id, claim))
        self._claims.forget(claim.ticket)

    async def _join(self, asking: Asking) -> None:
        """Keep the places that come before the blocked one, and queue for that."""
        blocked_at = asking.blocked_at or 0
        asking.blocked_at = None
        for index, terms in enumerate(asking.need.terms[: blocked_at + 1]):
            claim = self._claims[asking.tickets[index]]
            request = LimitRequest("reserve", self._run_id, claim.ticket, terms)
            if index == blocked_at and claim.awaits_offer:
                rank = rank_of(self._lease.record.priority, claim.has_turn)
                request = request._replace(action="join", rank=rank)
            elif not (claim.has_place and claim.stage == "new"):
                continue
            at = await self._send(self._askings.id_of(terms), request)
            if at is not None:
                self._claims.call(claim.ticket, at)
                continue
            if request.action == "join":
                self._claims.update(claim.ticket, stage="queued")
            return

    async def _enter(self, asking: Asking, pace: float) -> None:
        begin_by = math.inf
        unheld = [
            (asking.tickets[index], asking.need.terms[index])
            for index in self._askings.unheld(asking)
        ]
        # The places come first, so that a rate is not charged for an attempt that finds none.
        for ticket, terms in sorted(unheld, key=lambda pair: bool(pair[1].numbers.admissions)):
            margin = _margin(terms, pace, self._claims[ticket].times_late) * len(unheld)
            request = LimitRequest("hold", self._run_id, ticket, terms, margin=margin)
            if asking.need.step:
                request = request._replace(action="start")
            until = await self._send(self._askings.id_of(terms), request)
            if until is None:
                return
            begin_by = min(begin_by, until)
        asking.begin_by = begin_by

    async def _send(self, id: str, request: LimitRequest) -> float | None:
        return await self._persist(self._desk.ask, id, request, self._follow_ups)

    def _entering(self, attempts: Iterable[j.Attempted]) -> list[Asking]:
        starting = {attempt.position for attempt in attempts}
        return [
            asking
            for position, asking in self._asking.items()
            if asking.has_room and (position in starting or not asking.need.step)
        ]

    async def _persist(self, operation: Callable[..., Awaitable[T]], *args: Any) -> T:
        """As `Lease.persist`, but many can wait at once, since `_all` does the renewing."""
        while True:
            try:
                return await operation(*args)
            except StoreError as error:
                if isinstance(error, NewerFormat) or not self._lease.has_work_to_lose():
                    raise
            await asyncio.sleep(1)

    async def _all(self, operations: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        """Run them together. A busy limit may take long, so the lease is renewed meanwhile."""
        lease = self._lease
        if len(operations) == 1 and not lease.held:
            return [await operations[0]]
        tasks = [asyncio.create_task(operation) for operation in operations]
        try:
            while not all(task.done() for task in tasks):
                patience = lease.renew_at - self._host.table.now() if lease.held else None
                _, pending = await asyncio.wait(tasks, timeout=patience)
                if pending:
                    await lease.renew()
            return [task.result() for task in tasks]
        finally:
            for task in tasks:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # Or asyncio would log that nobody has looked at it.


def _margin(terms: Terms, pace: float, times_late: int) -> float:
    """How late it may begin. A rate loses that much of each period, so it starts small."""
    if not (pace or times_late):
        return 0  # The clock is a simulated one.
    usual = max(terms.numbers.period * _SHARE_OF_PERIOD, pace)
    return float(min(usual, _LONGEST_FIRST_MARGIN) * 2 ** min(times_late, _MAX_DOUBLINGS))
