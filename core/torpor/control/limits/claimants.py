"""The runs behind a limit's tickets: whether each still wants its place, and telling it of one."""

from typing import NamedTuple

from torpor.control.limits.allowance import CHECK_AFTER
from torpor.control.messaging import Messaging
from torpor.control.table import Commit, StoredRun, Table, WriteConflict
from torpor.model import formats
from torpor.model import journal as j
from torpor.model.limits import Claim, Holder, Numbers, claims_of
from torpor.model.names import message_key
from torpor.model.store import Record
from torpor.model.times import later

_SHORTEST_TRUST = 3600
_LONGEST_TRUST = 86_400
_KEEP_KEY = 3600
_TIME_TO_RETURN = 30
"""Seconds that a run's holder still gets after its lease has ended, and after an outage."""


class Claimant(NamedTuple):
    """A run that still wants a ticket."""

    record: Record
    ticket: str
    claim: Claim | None
    """None if a later release has written the run, which is then taken on trust."""

    @property
    def awaits_offer(self) -> bool:
        """Whether it may be in the queue."""
        return self.claim is None or self.claim.awaits_offer

    @property
    def is_stalled(self) -> bool:
        """Whether its run is stalled, and so could not use a place."""
        return self.record.status == "stalled"


class Claimants:
    """Reads runs, and writes to them. It never writes a limit's record."""

    def __init__(self, table: Table, messaging: Messaging) -> None:
        self._table = table
        self._messaging = messaging

    async def find(self, run_id: str, ticket: str) -> Claimant | None:
        """None if the ticket is not wanted. It then never will be again."""
        record = await self._table.load(run_id)
        if record is None:
            return None
        if not formats.is_readable(record):
            return Claimant(record, ticket, None)
        for claim in claims_of(record, StoredRun.of(record).state.claims):
            if claim.ticket == ticket and not claim.is_leaving:
                return Claimant(record, ticket, claim)
        return None

    async def call(self, claimant: Claimant, at: float) -> None:
        """Tell the run that its turn has come, and to enter at `at`. Safe to repeat."""
        message = j.Message("grant", self._table.now(), claimant.ticket, at)
        key = message_key("grant", claimant.ticket)
        await self._messaging.post(claimant.record, message, key, keep_key=_KEEP_KEY)

    async def wake_to_ask_again(self, claimant: Claimant) -> None:
        """Wake a waiter to repeat its request, with the numbers that its code now has."""
        message = j.Message("grant", self._table.now(), claimant.ticket)
        await self._messaging.post(claimant.record, message)

    async def check(self, holder: Holder, numbers: Numbers) -> Holder | None:
        """The holder with the time of its next check, or None if it is to lose its place."""
        claimant = await self.find(holder.run_id, holder.ticket)
        if claimant is None:
            return None
        now = self._table.now()
        pause: float = CHECK_AFTER
        if holder.stage == "offered":
            if claimant.awaits_offer:
                await self.call(claimant, holder.at)
            # The run knows of its turn, so it will come back by itself.
            if numbers.concurrent is None or claimant.is_stalled:
                return None
        elif holder.stage == "running":
            if claimant.claim is not None and await self._is_given_up(
                StoredRun.of(claimant.record)
            ):
                return None
        elif claimant.claim is not None and claimant.awaits_offer:
            # A wake that had lost the run has entered, after the next one had joined the queue.
            await self.call(claimant, 0)
        else:
            # Its run stays due until it has given the place back. So this is only a safeguard,
            # and a lock that is held for a month costs some 35 wakes.
            pause = min(max(now - holder.since, _SHORTEST_TRUST), _LONGEST_TRUST)
        return holder._replace(check_at=later(now, pause))

    async def _is_given_up(self, run: StoredRun) -> bool:
        """Whether no attempt of the run can still record its result.

        A run whose worker has died may wait long for the next, as in a backlog. So its lease is
        ended here, by a commit, after which a holder that was only frozen cannot renew it.
        """
        record, state = run
        if state.holder is None or state.lease == 0:
            return True
        if self._table.now() < max(state.lease, self._table.outage_seen_at) + _TIME_TO_RETURN:
            return False
        try:
            await self._table.commit(record, Commit(state._replace(lease=0), state.lease))
        except WriteConflict:
            return False
        return True
