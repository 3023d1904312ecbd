"""`Lobby`: where an engine's runs wait a moment for a place that one of its quick steps has.

To queue, park and wake again costs a run three times as much as to find room. So of the runs
that are awake here and want one limit and key, only as many as it has places go on to look at its
record. Each has a *pass*. The others wait in memory for a pass, by priority and then by arrival.

A pass grants nothing: the limit's record decides, as for any other run. A run that finds no room
hands its pass on at once, and so does one whose step proves slow. Then the whole lobby soon finds
no room, and joins the limit's queue in order. Nothing is stored, so a crash loses nothing.
"""

import asyncio
import heapq
import itertools
from dataclasses import dataclass, field

_QUICK_STEP = 0.05
"""In seconds. Nobody waits in memory for a step that has run for longer."""
_LONGEST_WAIT = 5
"""In seconds. A run that has had no pass by then goes on without one."""


@dataclass
class _Room:
    places: int
    passes: set[str] = field(default_factory=set)
    """The tickets that have one."""
    waiting: list[tuple[int, int, str, asyncio.Future[None]]] = field(default_factory=list)
    """A heap, with the next to get a pass first."""


class Lobby:
    """An engine has one. `id` is always that of a limit's record."""

    def __init__(self) -> None:
        self._rooms: dict[str, _Room] = {}
        self._arrivals = itertools.count()

    async def enter(self, id: str, places: int, ticket: str, priority: int) -> "Pass | None":
        """Wait for a pass. None if that took too long."""
        room = self._rooms.setdefault(id, _Room(places))
        if len(room.passes) < room.places:
            room.passes.add(ticket)
            return Pass(self, id, ticket)
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(room.waiting, (-priority, next(self._arrivals), ticket, turn))
        try:
            await asyncio.wait([turn], timeout=_LONGEST_WAIT)
        except BaseException:
            self.leave(id, ticket)
            raise
        finally:
            turn.cancel()
        return None if turn.cancelled() else Pass(self, id, ticket)

    def leave(self, id: str, ticket: str) -> None:
        """Hand this ticket's pass to the next run, if it has one."""
        room = self._rooms.get(id)
        if room is None or ticket not in room.passes:
            return
        room.passes.remove(ticket)
        while room.waiting and len(room.passes) < room.places:
            *_, next_ticket, turn = heapq.heappop(room.waiting)
            if not turn.done():
                room.passes.add(next_ticket)
                turn.set_result(None)
        if not room.passes:
            del self._rooms[id]

    def passes(self, id: str) -> set[str]:
        """The tickets that have a pass now."""
        room = self._rooms.get(id)
        return set() if room is None else {*room.passes}


class Pass:
    """A ticket's turn to look at a limit, and to run one attempt under it."""

    def __init__(self, lobby: Lobby, id: str, ticket: str) -> None:
        self.ticket = ticket
        self._lobby = lobby
        self._id = id
        self._first_peers = lobby.passes(id)
        self._alarm: asyncio.TimerHandle | None = None

    def peers(self) -> set[str]:
        """The tickets that had a pass when this one got its own, or have one now."""
        return self._first_peers | self._lobby.passes(self._id)

    def step_began(self) -> None:
        """The pass is handed on by itself, unless the step ends soon."""
        self._alarm = asyncio.get_running_loop().call_later(_QUICK_STEP, self.hand_on)

    def step_ended(self) -> None:
        """What remains is to give the place back, which is worth waiting for."""
        if self._alarm is not None:
            self._alarm.cancel()

    def hand_on(self) -> None:
        """Give it up. Safe to repeat."""
        self.step_ended()
        self._lobby.leave(self._id, self.ticket)
