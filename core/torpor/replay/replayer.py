"""Feeding a recorded journal to a workflow's code, turn by turn."""

import asyncio
from collections.abc import AsyncIterator

from torpor.model import journal as j
from torpor.model.ledger import Ledger
from torpor.replay.changes import ArgumentsDiffer
from torpor.replay.execution import Execution
from torpor.replay.matching import ReplayMismatch
from torpor.replay.turns import TurnCutter

_TURNS_AT_ONCE = 2000
"""How many turns are replayed before the host's loop gets to do something else."""


async def replay(
    execution: Execution, ledger: Ledger, batches: AsyncIterator[list[j.Entry]], accept: bool
) -> list[j.Entry]:
    """Bring both up to date, and give what today's code adds to the last turn.

    Raises `ReplayMismatch` where the code does not fit the journal.
    """
    patches = execution.positions.patches
    try:
        added = await _take_turns(execution, ledger, batches, accept)
    except ReplayMismatch as mismatch:
        if not accept:
            patches.check_age()  # If the code is older than a patch, that is the real cause.
        if not isinstance(mismatch, ArgumentsDiffer):
            raise
        # What mends it depends on which calls have finished, which only the whole journal says.
        async for entries in batches:
            ledger.apply_all(entries)
        raise mismatch.explained(ledger) from None
    if not accept:
        patches.check_age()
    return patches.ignore_unasked() + added


async def _take_turns(
    execution: Execution, ledger: Ledger, batches: AsyncIterator[list[j.Entry]], accept: bool
) -> list[j.Entry]:
    cutter = TurnCutter(ledger)
    since_pause = 0
    async for entries in batches:
        ledger.apply_all(entries)
        turns = cutter.cut(entries)
        for start in range(0, len(turns), _TURNS_AT_ONCE):
            some = turns[start : start + _TURNS_AT_ONCE]
            with execution.loop:
                execution.replay_turns(some, ledger.input, accept)
            since_pause += len(some)
            if since_pause >= _TURNS_AT_ONCE:
                since_pause = 0
                await asyncio.sleep(0)
    if cutter.last is None:
        return []
    with execution.loop:
        return execution.take_turn(cutter.last, ledger.input, live=False, last=True, accept=accept)
