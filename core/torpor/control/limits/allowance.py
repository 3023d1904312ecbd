"""`Allowance`: who has a place under one limit and key, and when its rate has room."""

import math
from collections import Counter

from torpor.model.journal_text import to_text
from torpor.model.limits import Holder, LimitState, Numbers
from torpor.model.store import MAX_STATE
from torpor.model.times import later

CHECK_AFTER = 20
"""In seconds. With a lease and a sweep, a lost place must be found within two minutes."""
_SHORTEST_OFFER = 2
_EXACT_UP_TO = 100
"""A rate of more admissions keeps their times in this many steps, so that its state stays small."""
_ROOM_FOR_HOLDERS = MAX_STATE - 16 * 1024


class Allowance:
    """A copy of a limit's state that can be changed. It knows nothing of the queue."""

    def __init__(self, state: LimitState) -> None:
        self.numbers = Numbers(*state.numbers)
        self.paused_until = state.paused_until
        self.holders: dict[tuple[str, str], Holder] = {}
        """By run and ticket."""
        self._admitted = Counter[float](dict(map(tuple, state.admitted)))
        self._size = 0
        for fields in state.holders:
            self.put(Holder(*fields))

    def put(self, holder: Holder) -> None:
        """Add a holder, or replace the one that has its ticket."""
        self.remove(holder.run_id, holder.ticket)
        self.holders[holder.run_id, holder.ticket] = holder
        self._size += _size_of(holder)

    def remove(self, run_id: str, ticket: str) -> None:
        """Take out that ticket, if it is here."""
        if holder := self.holders.pop((run_id, ticket), None):
            self._size -= _size_of(holder)

    def has_place(self, ahead: int = 0) -> bool:
        """Whether a place is free, after `ahead` others have taken theirs."""
        concurrent = self.numbers.concurrent or math.inf
        return len(self.holders) + ahead < concurrent and self._size < _ROOM_FOR_HOLDERS

    def has_place_for(self, run_id: str, ticket: str, ahead: int = 0) -> bool:
        """Whether this ticket has a place, or could take one."""
        holder = self.holders.get((run_id, ticket))
        concurrent = self.numbers.concurrent
        if concurrent is None:
            return True
        if holder is None:
            return self.has_place(ahead)
        # There are more offers than places only after a deploy has lowered the number.
        if holder.stage != "offered" or len(self.holders) <= concurrent:
            return True
        return sum(other.stage != "offered" for other in self.holders.values()) < concurrent

    def rate_has_room_at(self, now: float, ahead: int = 0) -> float:
        """When one more can be admitted, after `ahead` others. Infinite if those take them all."""
        _, admissions, period = self.numbers
        if admissions is None:
            return now
        counting = self._counting(now)
        excess = sum(count for _, count in counting) + ahead - admissions
        room_at = now if excess < 0 else math.inf
        for at, count in counting:
            if 0 <= excess < count:
                room_at = later(at, period)
            excess -= count
        return max(room_at, self.paused_until)

    def offers(self, now: float) -> list[float]:
        """For each offer for which the rate still keeps room, when it stops doing so."""
        if self.numbers.admissions is None:
            return []
        offered = (holder for holder in self.holders.values() if holder.stage == "offered")
        ends = (self._end_of_offer(holder.at) for holder in offered)
        return [end for end in ends if end > now]

    def next_offer_at(self, now: float, ahead: int = 0) -> float:
        """The time for which the next waiter can be called. Infinite if that is not known yet."""
        if not self.has_place(ahead):
            return math.inf
        return self.rate_has_room_at(now, len(self.offers(now)) + ahead)

    def offer(self, run_id: str, ticket: str, now: float, at: float) -> Holder:
        """Keep a place for this ticket, and room in the rate at `at`."""
        only_rate = self.numbers.concurrent is None
        check_at = self._end_of_offer(at) if only_rate else later(now, CHECK_AFTER)
        holder = Holder(run_id, ticket, "offered", now, check_at, at)
        self.put(holder)
        return holder

    def may_enter(self, run_id: str, ticket: str, now: float, ahead: int = 0) -> bool:
        """Whether a ticket whose turn has come can begin now, whatever others were offered."""
        if self._is_held(run_id, ticket):
            return True
        has_place = self.has_place_for(run_id, ticket, ahead)
        return has_place and self.rate_has_room_at(now, ahead) <= now

    def enter(self, run_id: str, ticket: str, now: float, until: float, is_attempt: bool) -> bool:
        """Let it begin, at any time from `now` to `until`. False if there is no room."""
        if not self.may_enter(run_id, ticket, now):
            return False
        if self._is_held(run_id, ticket):
            return True
        concurrent, admissions, period = self.numbers
        self.remove(run_id, ticket)
        if concurrent is not None:
            check_at = later(now, CHECK_AFTER)
            self.put(Holder(run_id, ticket, "running" if is_attempt else "held", now, check_at))
        if admissions is not None:
            if admissions > _EXACT_UP_TO:
                step = period / _EXACT_UP_TO
                until = later(math.ceil(until / step) * step, 0)
            # It counts from the latest time at which it may begin.
            self._admitted[until] += 1
        return True

    def rate_forgets_at(self) -> float:
        """When the rate has nothing left to remember."""
        return max(later(max(self._admitted, default=0), self.numbers.period), self.paused_until)

    def store(self, state: LimitState, now: float) -> LimitState:
        """That state, with these changes. It has lists, as one that is read has."""
        return state._replace(
            numbers=[*self.numbers],
            holders=[[*holder] for holder in self.holders.values()] or (),
            admitted=[[*pair] for pair in self._counting(now)] or (),
            paused_until=self.paused_until if self.paused_until > now else 0,
        )

    def _is_held(self, run_id: str, ticket: str) -> bool:
        holder = self.holders.get((run_id, ticket))
        return holder is not None and holder.stage == "held"

    def _counting(self, now: float) -> list[tuple[float, int]]:
        period = self.numbers.period
        return sorted(
            (at, count) for at, count in self._admitted.items() if later(at, period) > now
        )

    def _end_of_offer(self, at: float) -> float:
        _, admissions, period = self.numbers
        return later(at, min(max(period / (admissions or 1), _SHORTEST_OFFER), CHECK_AFTER))


def _size_of(holder: Holder) -> int:
    """At least as many characters as it takes in the state."""
    return len(to_text(holder.run_id)) + 90
