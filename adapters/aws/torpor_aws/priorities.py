"""Finding the records that are due, at every priority.

A record has one entry in the due index, under a key that is made from its app and its priority.
So a priority can be read without passing over any other. To save asking after all 21, the table
notes which priorities an app has used, before the first record that has one is created.
"""

import heapq
from itertools import chain
from operator import attrgetter

from torpor.model.store import Due, Record
from torpor_aws import layout
from torpor_aws.items import Items, put, together


class DueIndex:
    """The due index, which may lag."""

    def __init__(self, items: Items) -> None:
        self._items = items
        self._noted: set[tuple[str, int]] = set()

    async def note_priority(self, record: Record) -> None:
        """Call it before the record is created, or no sweep might ever find it."""
        used = (record.app, record.priority)
        if record.priority and used not in self._noted:
            key = {"pk": layout.priorities_key(record.app), "sk": str(record.priority)}
            await self._items.write(put(key))
            self._noted.add(used)

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        priorities = await self._priorities(app)
        keys = [key for priority in priorities for key in layout.due_keys(app, priority)]
        return await self._earliest(keys, until, limit)

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        found: list[Due] = []
        for priority in await self._priorities(app):
            if len(found) < limit:
                keys = layout.due_keys(app, priority)
                found += await self._earliest(keys, until, limit - len(found))
        return found

    async def _priorities(self, app: str) -> list[int]:
        """Those that the app has used, highest first."""
        notes = await self._items.query("#pk = :pk", pk=layout.priorities_key(app))
        return sorted([0, *(int(note["sk"]) for note in notes)], reverse=True)

    async def _earliest(self, keys: list[str], until: float, limit: int) -> list[Due]:
        where = "#due_key = :key AND #due_at <= :until"
        shards = await together(
            self._items.query(where, index="due", limit=limit, key=key, until=until) for key in keys
        )
        found = (Due(entry["pk"], float(entry["due_at"])) for entry in chain(*shards))
        return heapq.nsmallest(limit, found, key=attrgetter("at"))
