"""Following, through the store, a wake that another process was asked to do.

A scheduler holds no workflow code, and a wake may take hours. So no timeout can tell it that a wake
was lost. The record can: a wake that is going on holds its lease, and one that has begun has
written it.
"""

import asyncio
import time
from typing import Any

from torpor.control.table import StoredRun, Table
from torpor.model import formats
from torpor.model.timer import Ring, Timer


async def wait_while_worked(table: Table, id: str, reply: asyncio.Task[Any], every: float) -> bool:
    """Wait for the `reply` to a wake. False if, twice in a row, nobody was working the record.

    It looks at the record each `every` seconds.
    """
    was_worked = True
    while True:
        await asyncio.wait([reply], timeout=every)
        if reply.done():
            return True
        is_worked = await _is_leased(table, id)
        if not (is_worked or was_worked):
            return False
        was_worked = is_worked


async def ring_and_wait(table: Table, timer: Timer, id: str, patience: float) -> None:
    """Ring for a record that is due. Return once a wake has written it, or after `patience`."""
    before = await table.load(id)
    if before is None or before.due_at is None or before.due_at > table.now():
        return
    await timer.ring(Ring(id, None), table.now())
    began = time.monotonic()
    waited = 0.0
    while waited < patience:
        await asyncio.sleep(min(0.02 + waited / 4, 1))
        found = await table.load(id)
        if found is None or found.writer != before.writer:
            return
        waited = time.monotonic() - began


async def _is_leased(table: Table, id: str) -> bool:
    record = await table.load(id)
    if record is None or record.kind != "run":
        return False
    if not formats.is_readable(record):  # The function may be of a later release.
        return record.status == "running"
    return StoredRun.of(record).state.is_leased(table.now())
