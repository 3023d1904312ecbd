"""`Queue`: the waiters of one limit and key, by rank and then in order of arrival.

Each waiter is a "join" message in the record's inbox, so joining never rewrites the others. The
state has only a cursor and a count for each rank. A cursor passes each message once, so a queue
drains in linear time, and the store may drop what all cursors have passed.

A waiter that gives up stays in the queue, and is skipped when it is reached. It appends a "leave"
message, which only a listing reads.
"""

from typing import NamedTuple

from torpor.control.table import Table
from torpor.model import journal as j
from torpor.model.limits import LimitState
from torpor.model.store import Record

_FIRST_READ = 4
_LONGEST_READ = 512


class Ticket(NamedTuple):
    """One request for a place: its run, and the `Claim.ticket` of that run's claim."""

    run_id: str
    ticket: str


class _Lane(NamedTuple):
    cursor: int
    """No waiter of this rank comes before this message."""
    length: int


def rank_of(priority: int, has_turn: bool) -> int:
    """Higher goes first. One that has had its turn is ahead of the others of its priority."""
    return priority * 2 + has_turn


class Queue:
    """A copy of a queue that can be changed. Reads raise `WriteConflict` if it is out of date."""

    def __init__(self, table: Table, record: Record | None, state: LimitState) -> None:
        self._table = table
        self._record = record
        self._lanes = {rank: _Lane(cursor, length) for rank, cursor, length in state.lanes}
        self._counted = state.counted
        self._read: dict[int, j.Message] = {}

    def __bool__(self) -> bool:
        return bool(self._lanes)

    @property
    def passed(self) -> int:
        """How many messages will never be read again."""
        return min((lane.cursor for lane in self._lanes.values()), default=self._counted)

    async def count_arrivals(self) -> None:
        """Take in the messages that the state does not know of yet."""
        stop = self._record.inbox if self._record else 0
        await self._load(self._counted, stop)
        for number in range(self._counted, stop):
            message = self._read[number]
            if message.kind == "join":
                lane = self._lanes.get(message.position, _Lane(number, 0))
                self._lanes[message.position] = lane._replace(length=lane.length + 1)
        self._counted = stop

    async def first(self) -> Ticket:
        """The waiter that is next. The queue must not be empty."""
        rank = max(self._lanes)
        number = self._lanes[rank].cursor
        size = _FIRST_READ
        while True:
            if number not in self._read:
                await self._load(number, min(number + size, self._counted))
                size = min(size * 4, _LONGEST_READ)
            message = self._read[number]
            if message.kind == "join" and message.position == rank:
                self._lanes[rank] = self._lanes[rank]._replace(cursor=number)
                return Ticket(message.value, message.name)
            number += 1

    def remove_first(self) -> None:
        """Take out the waiter that `first` has just given."""
        rank = max(self._lanes)
        cursor, length = self._lanes.pop(rank)
        if length > 1:
            self._lanes[rank] = _Lane(cursor + 1, length - 1)

    async def waiters(self) -> list[Ticket]:
        """All that have not left, in order. It reads the whole queue."""
        await self.count_arrivals()
        await self._load(self.passed, self._counted)
        messages = [(number, self._read[number]) for number in range(self.passed, self._counted)]
        left = {Ticket(each.value, each.name) for _, each in messages if each.kind == "leave"}
        joined = [
            message
            for number, message in messages
            if message.kind == "join"
            and message.position in self._lanes
            and number >= self._lanes[message.position].cursor
        ]
        joined.sort(key=lambda message: -message.position)
        waiters = dict.fromkeys(Ticket(message.value, message.name) for message in joined)
        return [waiter for waiter in waiters if waiter not in left]

    def store(self, state: LimitState) -> LimitState:
        """That state, with these changes."""
        lanes = [[rank, *lane] for rank, lane in self._lanes.items()]
        return state._replace(lanes=lanes or (), counted=self._counted)

    async def _load(self, start: int, stop: int) -> None:
        if self._record is not None and start < stop:
            async for number, message in self._table.messages(self._record, start, stop):
                self._read[number] = message
