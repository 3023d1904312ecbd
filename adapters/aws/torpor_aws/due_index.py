"""The due index in DynamoDB. `torpor.model.due_shards` explains its keys and its notes."""

from itertools import chain

from torpor.model.due_shards import Note, ShardedIndex
from torpor.model.store import Due
from torpor_aws import layout
from torpor_aws.items import Items, put, together

_SHARDS_NOTE = "shards#"


class DueIndex(ShardedIndex):
    """It is a global secondary index, so it may lag. Each note is an item of the table."""

    field = "due_key"

    def __init__(self, items: Items) -> None:
        super().__init__()
        self._items = items

    def _shard_of(self, id: str, shards: int) -> int:
        return layout.shard_of(id, shards)

    def _key(self, app: str, priority: int, shard: int) -> str:
        return layout.due_key(app, priority, shard)

    def _shard_in(self, key: str) -> int:
        return int(key.rpartition("#")[2])

    async def _note(self, app: str, note: Note) -> None:
        text = f"{_SHARDS_NOTE}{note.number}" if note.kind == "shards" else str(note.number)
        await self._items.write(put({"pk": layout.priorities_key(app), "sk": text}))

    async def _read_notes(self, app: str) -> list[Note]:
        notes = []
        for item in await self._items.query("#pk = :pk", pk=layout.priorities_key(app)):
            number = int(item["sk"].removeprefix(_SHARDS_NOTE))
            is_of_shards = item["sk"].startswith(_SHARDS_NOTE)
            notes.append(Note("shards" if is_of_shards else "priority", number))
        return notes

    async def _read_due(self, keys: list[str], until: float, limit: int) -> list[Due]:
        where = "#due_key = :key AND #due_at <= :until"
        shards = await together(
            self._items.query(where, index="due", limit=limit, key=key, until=until) for key in keys
        )
        return [Due(entry["pk"], float(entry["due_at"])) for entry in chain(*shards)]
