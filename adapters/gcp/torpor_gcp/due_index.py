"""The due index in Firestore. `torpor.model.due_shards` explains its keys and its notes."""

import asyncio
from itertools import chain

from torpor.model.due_shards import Note, ShardedIndex
from torpor.model.store import Due
from torpor_gcp import documents, garbage
from torpor_gcp.database import Database, order, select, to_value, where

_SHARDS_NOTE = "shards_"
_SHARDS_IN_A_QUERY = 30
"""Firestore's limit."""


class DueIndex(ShardedIndex):
    """An app's notes are the fields of one document. Reading the index also clears old garbage."""

    field = "due_shard"

    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database

    def _shard_of(self, id: str, shards: int) -> int:
        return documents.shard_of(id, shards)

    def _key(self, app: str, priority: int, shard: int) -> str:
        return documents.index_key(documents.due_scope(app, priority), shard)

    def _shard_in(self, key: str) -> int:
        return int(key.partition(".")[0], 16)

    async def _note(self, app: str, note: Note) -> None:
        if note.kind == "shards":
            name = f"{_SHARDS_NOTE}{note.number}"
        else:
            name = f"{'high' if note.number > 0 else 'low'}_{abs(note.number)}"
        write = self._database.put(documents.priorities_path(app), {name: note.number}, merge=True)
        await self._database.commit([write])

    async def _read_notes(self, app: str) -> list[Note]:
        found = await self._database.get([documents.priorities_path(app)])
        return [
            Note("shards" if name.startswith(_SHARDS_NOTE) else "priority", number)
            for document in found.values()
            for name, number in document.fields.items()
        ]

    async def _read_due(self, keys: list[str], until: float, limit: int) -> list[Due]:
        queries = [
            self._query(keys[at : at + _SHARDS_IN_A_QUERY], until, limit)
            for at in range(0, len(keys), _SHARDS_IN_A_QUERY)
        ]
        return [*chain(*await asyncio.gather(*queries))]

    async def _query(self, shards: list[str], until: float, limit: int) -> list[Due]:
        room = limit
        while True:
            found = await self._database.query(
                documents.RECORDS,
                documents.DUE,
                select=select("id", "due_at", *garbage.FIELDS),
                where=where(
                    ("due_shard", "IN", to_value(shards)),
                    ("due_at", "LESS_THAN_OR_EQUAL", to_value(until)),
                ),
                order_by=order("ASCENDING", "due_at"),
                limit={"value": room},
            )
            records = [each.fields for each in found if not garbage.is_note(each)]
            if len(records) >= limit or len(found) < room:
                break
            room *= 2  # Notes of garbage took some of the places.
        await garbage.collect(self._database, [*filter(garbage.is_note, found)])
        return [Due(fields["id"], fields["due_at"]) for fields in records[:limit]]
