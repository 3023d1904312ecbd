"""Records that were read just before their wakes, each of which then saves a round trip.

A new instance reads those that it was rung for while it reads its deployment. A worker gets them
as it reserves them. Each record serves one wake, which must follow at once.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import NamedTuple

from torpor.control.table import Table
from torpor.model.store import Record

_FRESH_FOR = 1
"""In seconds."""


class Loaded(NamedTuple):
    """One read of a record, which is None if there is no such record."""

    at: float
    """The time just before the record was read."""
    record: Record | None


class ReadAhead:
    """Loads records, and remembers those that were asked for early."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._early: dict[str, Loaded] = {}

    async def during(self, deploying: Awaitable[Record], ids: Sequence[str]) -> Record:
        """Wait for the deployment, and read these records meanwhile."""
        found: dict[str, Loaded] = {}

        async def read(id: str) -> None:
            found[id] = Loaded(self._table.now(), await self._table.store.load(id))

        # Where a read fails, the wake reads again, and reports what is wrong.
        reads = asyncio.gather(*map(read, ids), return_exceptions=True)
        try:
            deployment = await deploying
        except BaseException:
            reads.cancel()
            raise
        await reads
        self._early |= found
        return deployment

    def keep(self, loaded_at: float, record: Record) -> None:
        """Remember a record whose read began at that time."""
        self._early[record.id] = Loaded(loaded_at, record)

    async def load(self, id: str) -> Loaded:
        """The record as it was just read ahead, or else as it is now."""
        now = self._table.now()
        early = self._early.pop(id, None)
        if early is not None and 0 <= now - early.at < _FRESH_FOR:
            return early
        return Loaded(now, await self._table.load(id))
