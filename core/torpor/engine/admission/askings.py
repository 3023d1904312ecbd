"""`Askings`: the needs of a run that have claims. It keeps the two in step, and does no I/O."""

from dataclasses import dataclass, field

from torpor.engine.host import Host
from torpor.engine.limits.needs import Need
from torpor.engine.live import CallOutcome, LiveRun
from torpor.model import journal as j
from torpor.model.failures import encode_error
from torpor.model.limits import INCARNATION_IN_TICKET, WHOLE_RUN, Claim, Terms, digest_key, limit_id
from torpor.replay.matching import ReplayMismatch
from torpor.workflow.holds import Hold

_MAX_STRETCHES = 20


@dataclass(eq=False)
class Asking:
    """A need that has claims: one for each of its terms."""

    need: Need
    tickets: list[str] = field(default_factory=list)
    blocked_at: int | None = None
    """Which of them is to join its queue after the next commit."""
    has_room: bool = False
    is_running: bool = False
    begin_by: float | None = None
    """Set while it has entered, and has not begun."""


class Askings:
    """One wake's. It starts from the claims in the run's record."""

    def __init__(self, host: Host, live: LiveRun) -> None:
        self._host = host
        self._desk = host.limits
        self._live = live
        self._ledger = live.ledger
        self._claims = live.claims
        self._needs = live.needs
        self.by_position: dict[int, Asking] = {}
        self._inherited: dict[int, list[Claim]] = {}
        """By position, the record's claims that no need has taken over yet."""
        for claim in self._claims:
            if claim.position in self._ledger.in_flight:
                self._claims.leave(claim.ticket)  # Its attempt died with an earlier wake.
            elif not claim.is_leaving:
                self._inherited.setdefault(claim.position, []).append(claim)

    def match_needs(self) -> None:
        """Claim what the code now needs, and have the other claims leave."""
        needs = self._needs
        for asking in [*self.by_position.values()]:
            if not (asking.is_running or needs.is_wanted(asking.need)):
                self.withdraw(asking)
            elif asking.need.hold and asking.need.hold.new_children:
                self._note_children(asking)
        if WHOLE_RUN not in self.by_position and (whole_run := self._whole_run()):
            self._claim(whole_run)
        released = {position for position, each in self.by_position.items() if each.has_room}
        for need in needs.gather(self._inherited, released, self.fail_call):
            self._claim(need)
        for position in sorted(self._inherited):
            if found := needs.take(position):
                self._claim(found)
        for claims in self._inherited.values():
            for claim in claims:
                self._claims.leave(claim.ticket)
        self._inherited.clear()

        unheld = [each for each in self.by_position.values() if self.unheld(each)]
        self._claims.is_blocked = any(map(self.blocks_run, unheld))
        self._claims.going_on = self._holds_that_go_on(unheld) if self._claims.is_blocked else set()
        if self._claims.going_on:
            # The runner now passes over some of the ready steps, so it could reach any other.
            needs.gather_steps((), released, self.fail_call)
        for asking in reversed(unheld):
            if not (asking.is_running or self._is_inside(asking) or self.may_start(asking)):
                # It could not use these places, so it must not keep them from others.
                self.withdraw(asking)
                needs.put_back(asking.need, is_first=True)
        if not self._ledger.suspended and (self._claims.going_on or not self._claims.is_blocked):
            self._claim_more()

    def blocks_run(self, asking: Asking) -> bool:
        """Whether nothing may start until it has its places.

        A deploy may put a limit around a run that is in a hold. That run goes on until it has left
        the hold, since those who have the workflow's places may be waiting for it.
        """
        if asking.need.position != WHOLE_RUN:
            return self._is_inside(asking)
        return not self._holds_with_places()

    def may_start(self, asking: Asking) -> bool:
        """Whether the run would let it start, if it had its places."""
        return not self._ledger.suspended and self._claims.allows(asking.need.within)

    def claim_again(self, asking: Asking, index: int, has_turn: bool = False) -> None:
        """Give back what this claim has, and put a new one in its place."""
        old = self._claims[asking.tickets[index]]
        self._claims.leave(old.ticket)
        new = self._new_claim(asking.need, asking.need.terms[index], has_turn or old.has_turn)
        self._claims.add(new._replace(children=old.children, times_late=old.times_late))
        asking.tickets[index] = new.ticket

    def withdraw(self, asking: Asking) -> None:
        """Have all its claims leave."""
        self.forget_room(asking)
        for ticket in asking.tickets:
            self._claims.leave(ticket)
        del self.by_position[asking.need.position]
        self._claims.waiting_for.pop(asking.need.position, None)

    def fail_call(self, position: int, error: Exception) -> None:
        """Raise the error in the workflow, where it awaits this call."""
        self._live.deliver(CallOutcome(position, "error", encode_error(error)))

    def begin(self, asking: Asking) -> None:
        """It has all its places. An attempt starts, and a hold or the workflow goes on."""
        if asking.need.step:
            asking.is_running = True
            return
        for ticket in asking.tickets:
            self._claims.update(ticket, stage="held", at=0)
        if asking.need.position in self._ledger.open:
            self._live.deliver(CallOutcome(asking.need.position, "ok"))
        elif not self._ledger.began:
            self._claims.is_blocked = False

    def forget_room(self, asking: Asking) -> None:
        """The room that it found is used, or is no longer kept for it."""
        if asking.has_room:
            asking.has_room = False
            for ticket, terms in zip(asking.tickets, asking.need.terms, strict=True):
                self._desk.stop_expecting(self.id_of(terms), ticket)

    def unheld(self, asking: Asking) -> list[int]:
        """Which of its claims have yet to enter."""
        tickets = enumerate(asking.tickets)
        return [index for index, ticket in tickets if self._claims[ticket].stage != "held"]

    def id_of(self, terms: Terms) -> str:
        """The id of the record of this limit and key."""
        return limit_id(self._host.app.name, terms.name, digest_key(terms.key))

    def close(self) -> None:
        """The wake is over. The next one finds these needs in the backlog."""
        for asking in reversed(self.by_position.values()):
            self.forget_room(asking)
            if asking.need.position != WHOLE_RUN:
                self._needs.put_back(asking.need, is_first=True)

    def _claim_more(self) -> None:
        asked = [each.need for each in self.by_position.values() if self.unheld(each)]
        waiting = self._claims.waiting_for
        active = [need for need in asked if need.step and need.position not in waiting]
        steps = self._host.app.max_parallel_steps - len(active)
        for need in self._needs.take_more(asked, len(self._claims), steps, self._claims.allows):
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
        asking = self.by_position[need.position] = Asking(need)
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
        if need.hold and need.position in self._ledger.open and not self.unheld(asking):
            self.begin(asking)

    def _new_claim(self, need: Need, terms: Terms, has_turn: bool) -> Claim:
        ticket = self._live.incarnation[:INCARNATION_IN_TICKET] + self._host.table.token(5)
        has_place = terms.numbers.concurrent is not None
        key = digest_key(terms.key)
        return Claim(ticket, terms.name, key, need.position, has_place, has_turn=has_turn)

    def _note_children(self, asking: Asking) -> None:
        """Record which children the hold encloses, so that they can tell a deadlock."""
        hold = asking.need.hold
        assert hold is not None
        stretches = [[*pair] for pair in self._claims[asking.tickets[0]].children]
        for position in sorted(call.position for call in hold.new_children if call.position):
            if stretches and position <= stretches[-1][1]:
                continue
            if stretches and not self._has_child_between(stretches[-1][1], position):
                stretches[-1][1] = position
            else:
                stretches.append([position, position])
        hold.new_children.clear()
        self._claims.update(asking.tickets[0], children=stretches[-_MAX_STRETCHES:])

    def _has_child_between(self, first: int, last: int) -> bool:
        """Whether the run waits for one. No other call can ask whether a hold encloses it."""
        calls = map(self._ledger.open.get, range(first + 1, last))
        return any(call is not None and call.kind == "call" for call in calls)

    def _holds_that_go_on(self, unheld: list[Asking]) -> set[Hold]:
        """Those that have their places, and enclose no hold that has yet to get its own back.

        If they waited for the holds beside them, two runs could each keep a place that the other
        needs.
        """
        lacking = (each.need for each in unheld if self._is_inside(each))
        return self._holds_with_places() - {hold for need in lacking for hold in need.within}

    def _holds_with_places(self) -> set[Hold]:
        holds = set()
        for asking in self.by_position.values():
            claim = self._claims[asking.tickets[0]]
            if asking.need.hold and claim.has_place and claim.stage == "held":
                holds.add(asking.need.hold)
        return holds

    def _is_inside(self, asking: Asking) -> bool:
        """Whether it is the workflow's, or a hold's that the code has entered already."""
        return asking.need.position not in self._ledger.open


def _is_for_the_same(a: Claim, b: Claim) -> bool:
    return (a.name, a.key_digest, a.has_place) == (b.name, b.key_digest, b.has_place)
