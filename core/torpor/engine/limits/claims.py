"""`Claims`: a run's claims in memory, with what the rest of a wake must know of them."""

from collections.abc import Iterable, Iterator
from typing import Any

from torpor.control.table import StoredRun
from torpor.model import journal as j
from torpor.model.limits import Claim, claims_of
from torpor.workflow.holds import Hold


class Claims:
    """Each wake starts from the record's, and each of its commits stores them again."""

    def __init__(self, run: StoredRun, has_own_limit: bool) -> None:
        stored = run.state.claims
        claims = claims_of(run.record, stored) if stored else ()
        self._by_ticket = {claim.ticket: claim for claim in claims}
        self.is_changed = False
        """Whether one was added or began to leave since the last commit."""
        self.is_blocked = has_own_limit
        """Whether the run lacks a place that it needs before it may begin, or start anything."""
        self.going_on: set[Hold] = set()
        """The holds of a blocked run that have their places back, and so need not wait."""
        self.wake_at: float | None = None
        """When a rate has room for one that has been called."""
        self.waiting_for: dict[int, str] = {}
        """By position, the name of the limit for which a step, a hold or the run waits."""

    def __len__(self) -> int:
        return len(self._by_ticket)

    def __iter__(self) -> Iterator[Claim]:
        return iter([*self._by_ticket.values()])

    def __getitem__(self, ticket: str) -> Claim:
        return self._by_ticket[ticket]

    def allows(self, within: Iterable[Hold]) -> bool:
        """Whether a call that these holds enclose may start."""
        return not self.is_blocked or not self.going_on.isdisjoint(within)

    def add(self, claim: Claim) -> None:
        """It must be committed before a limit hears of it."""
        self._by_ticket[claim.ticket] = claim
        self.is_changed = True

    def update(self, ticket: str, **fields: Any) -> None:
        """Change what can be learnt again after a crash, and so needs no commit of its own."""
        self._by_ticket[ticket] = self._by_ticket[ticket]._replace(**fields)

    def call(self, ticket: str, at: float) -> None:
        """Its turn has come."""
        self.update(ticket, stage="called", has_turn=True, at=at)

    def leave(self, ticket: str) -> None:
        """It must be committed before the place is given back, or a replay could still need it."""
        self.add(self._by_ticket[ticket]._replace(is_leaving=True))

    def forget(self, ticket: str) -> None:
        """It has been given back."""
        del self._by_ticket[ticket]

    def receive(self, grant: j.Message) -> None:
        """Take a limit's message. One with no time asks for the request to be repeated."""
        claim = self._by_ticket.get(grant.name)
        if claim is None or not claim.awaits_offer:
            return
        if grant.value is None:
            self.update(claim.ticket, stage="new")
        else:
            self.call(claim.ticket, grant.value)

    def stored(self, has_ended: bool = False) -> list[Claim]:
        """What a commit holds. A run that has ended keeps only what it has yet to give back."""
        if not has_ended:
            return [*self._by_ticket.values()]
        return [claim._replace(is_leaving=True) for claim in self if claim.must_be_given_back]
