"""What limits promise, checked against the steps that really ran and the writes that were made."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.simulation.faults import MAX_SKEW
from tests.simulation.oracles.journals import Oracle
from torpor.model import journal as j
from torpor.model.limits import Claim, Holder, LimitState
from torpor.model.state import read_state
from torpor.model.store import FINAL


class Joined(NamedTuple):
    run_id: str
    ticket: str
    number: int
    rank: tuple


class Limits(Oracle):
    """Events are ordered by a counter, since many happen at one instant."""

    def __init__(self, world):
        super().__init__(world)
        self.holders = {}
        """For the id of each limit's record that is in the store."""
        self._runs = self.journals.runs
        self._tick = itertools.count().__next__
        self._spans = defaultdict(dict)
        """By limit and key, and then by holder: the first and last ticks of its place."""
        self._running = {}
        self._starts = defaultdict(list)
        self._queues = defaultdict(dict)
        """By record and ticket: those that have joined, and have not been called."""
        self._told = {}
        """By ticket: those that were sent a grant. Its sender may then have lost its write."""
        self._inboxes = Counter()
        self._counted_at = {}
        self._last_admitted = {}
        self._written_at = {}
        self._claimed_after = {}
        self._unwanted_since = {}

    # The bounds.

    def attempt_began(self, step, own, around):
        """`own` has the step's limits and keys, and `around` its holds' and its workflow's."""
        for limit, key in own:
            if limit.rate:
                self._starts[limit, key].append(self.journals.now)
        if (own or around) and self._is_current(step):
            self._running[step] = own
            self._mark(step, own)
            # A run that is retried has given its places back, and has taken them again.
            record = step.run.record
            life = record.incarnation, self.journals.retries[record.origin]
            for limit, key, label in around:
                self._mark((*life, label), [(limit, key)])

    def attempt_ended(self, step):
        self._mark(step, self._running.pop(step, ()))

    def _mark(self, holder, places):
        tick = self._tick()
        for place in places:
            self._spans[place].setdefault(holder, [tick, tick])[1] = tick

    def _is_current(self, step):
        """False for the attempt of a frozen process, or of a run that was ended from outside."""
        if step.run_id not in self._runs:
            return False
        record, state = run = self._runs[step.run_id]
        journal = self.journals.entries(run)
        about = [each for each in journal if getattr(each, "position", 0) == step.call.position]
        is_held = state.holder == step.run.state.holder and record.status not in FINAL
        is_last = about and type(about[-1]) is j.Attempted and about[-1].attempt == step.attempt
        return is_held and record.incarnation == step.run.record.incarnation and is_last

    def check_bounds(self):
        for (limit, key), spans in self._spans.items():
            for first, _ in spans.values():
                inside = [who for who, span in spans.items() if span[0] <= first <= span[1]]
                self.seen["full"] += len(inside) == limit.concurrent
                fits = limit.concurrent is None or len(inside) <= limit.concurrent
                self.expect(fits, f"limit {limit.name} {key} had too many holders: {inside}")
        for (limit, key), starts in self._starts.items():
            _, admissions, period = limit.numbers
            shortest = period - 1e-4 - 2 * MAX_SKEW * self.world.has_skew
            for first, last in zip(starts, starts[admissions:], strict=False):
                self.expect(last - first >= shortest, f"the rate of {limit.name} {key} was passed")

    # The writes.

    def wrote_other(self, record, entries):
        if record.kind == "limit":
            if record.revision == 0:
                self._queues.pop(record.id, None)
            self._wrote_limit(record)

    def wrote_run(self, before, run, entries):
        record = run.record
        claims = run.state.claims
        for claim in claims:
            self._claimed_after.setdefault(claim[0], self._written_at.get(record.id, 0))
        # A run arrives when it reads the limit, and may renew its lease while that read is frozen.
        if entries or before is None or claims != before.state.claims:
            self._written_at[record.id] = self._tick()
        for step in [*self._running]:
            if step.run_id == record.id and not self._is_current(step):
                self.attempt_ended(step)

    def deleted(self, record):
        self.holders.pop(record.id, None)

    def appended(self, record, message):
        number = self._inboxes[record.origin]
        self._inboxes[record.origin] += 1
        if message.kind == "join" and (claim := self._claim(message.value, message.name)):
            rank = self._runs[message.value].record.priority, claim.has_turn
            joined = Joined(message.value, message.name, number, rank)
            self._queues[record.id][message.name] = joined
            self.seen["joined"] += 1
        elif message.kind == "grant" and message.value is not None:
            for queue in self._queues.values():
                if joined := queue.pop(message.name, None):
                    self._told[message.name] = joined

    def _claim(self, run_id, ticket):
        """The claim, if its run still wants it."""
        if run_id not in self._runs:
            return None
        record, state = self._runs[run_id]
        for claim in itertools.starmap(Claim, state.claims):
            is_live = record.status not in FINAL and record.incarnation.startswith(ticket[:8])
            if claim.ticket == ticket and is_live and not claim.is_leaving:
                return claim
        return None

    def _wrote_limit(self, record):
        before = {holder.ticket for holder in self.holders.get(record.id, ())}
        state = read_state(record, LimitState)
        self.holders[record.id] = [*itertools.starmap(Holder, state.holders)]
        queue = self._queues[record.id]
        counted = state.counted
        new = [holder for holder in self.holders[record.id] if holder.ticket not in before]
        called = {holder.ticket: queue.pop(holder.ticket, None) for holder in new}
        left = [each for each in queue.values() if each.number < counted and self._waits(each)]
        if state.admitted and state.admitted[-1] != self._last_admitted.get(record.id):
            # Under a rate, one that asks again may be let in by this very write, and hold nothing.
            self._last_admitted[record.id] = state.admitted[-1]
            left = [each for each in left if self._claim(each.run_id, each.ticket).stage != "new"]
        for waiter in left:
            self._counted_at.setdefault(waiter.ticket, self._tick())
        for holder in new:
            claim = self._claim(holder.run_id, holder.ticket)
            if claim is None or (claim.has_turn and not called[holder.ticket]):
                continue
            for waiter in left:
                if joined := called[holder.ticket] or self._told.get(holder.ticket):
                    is_passed = (waiter.rank, -waiter.number) > (joined.rank, -joined.number)
                    is_passed = is_passed and claim.awaits_offer and holder.stage == "offered"
                    is_passed = is_passed and joined.number < counted
                else:
                    is_passed = self._counted_at[waiter.ticket] < self._claimed_after[claim.ticket]
                self.expect(not is_passed, f"{holder.run_id} went out of order, before {waiter}")

    def _waits(self, joined):
        claim = self._claim(joined.run_id, joined.ticket)
        return claim is not None and claim.awaits_offer

    def check_leaks(self):
        """Call it every few seconds, once nothing but rings is lost any more."""
        now = self.journals.now
        for holders in self.holders.values():
            for holder in holders:
                if self._claim(holder.run_id, holder.ticket) is None:
                    since = self._unwanted_since.setdefault(holder.ticket, now)
                    self.expect(now - since < 120, f"{holder.run_id} leaked a place")
