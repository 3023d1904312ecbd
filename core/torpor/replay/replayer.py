"""Feeding a recorded journal to a workflow's code, turn by turn."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from torpor.model import journal as j
from torpor.model.ledger import Ledger
from torpor.replay.changes import ArgumentsDiffer
from torpor.replay.execution import Execution
from torpor.replay.matching import ReplayMismatch
from torpor.replay.turns import RecordedTurn, turns_of

_TURNS_AT_ONCE = 2000
"""How many turns are replayed before the host's loop gets to do something else."""


async def replay(
    execution: Execution, ledger: Ledger, batches: Iterable[list[j.Entry]], accept: bool
) -> list[j.Entry]:
    """Bring both up to date, and give what today's code adds to the last turn.

    Raises `ReplayMismatch` where the code does not fit the journal.
    """

    def folded() -> Iterator[list[j.Entry]]:
        for entries in batches:
            ledger.apply_all(entries)
            yield entries

    unread = folded()
    patches = execution.positions.patches
    try:
        added = await _take_turns(execution, ledger, turns_of(unread, ledger), accept)
    except ReplayMismatch as mismatch:
        if not accept:
            patches.check_age()  # If the code is older than a patch, that is the real cause.
        if not isinstance(mismatch, ArgumentsDiffer):
            raise
        # What mends it depends on which calls have finished, which only the whole journal says.
        deque(unread, maxlen=0)
        raise mismatch.explained(ledger) from None
    if not accept:
        patches.check_age()
    return patches.ignore_unasked() + added


async def _take_turns(
    execution: Execution, ledger: Ledger, turns: Iterator[tuple[RecordedTurn, bool]], accept: bool
) -> list[j.Entry]:
    turn = next(turns, None)
    while turn is not None:
        with execution.loop.running():
            for recorded, last in chain([turn], islice(turns, _TURNS_AT_ONCE)):
                added = execution.take_turn(recorded, ledger.input, False, last, accept)
                if last:
                    return added
        await asyncio.sleep(0)
        turn = next(turns)
    return []
