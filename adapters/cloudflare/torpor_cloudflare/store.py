"""The `Store` over Durable Objects: each call goes to the object that has the record's id."""

import asyncio
import builtins
from itertools import chain
from typing import Any

from torpor.model.errors import StoreError
from torpor.model.store import Appended, Due, Listing, Query, Record
from torpor_cloudflare.calls import call
from torpor_cloudflare.index import SHARDS, shard_of
from torpor_cloudflare.record_storage import News, RecordStorage
from torpor_sql.rows import read_cursor, to_listing


class ObjectStore:
    """Inside an object, `home` is its own record's id and storage, which need no call."""

    def __init__(self, env: Any, home: tuple[str, RecordStorage] | None = None) -> None:
        self._records = _binding(env, "TORPOR_RECORDS", "TorporRecord")
        self._index = _binding(env, "TORPOR_INDEX", "TorporIndex")
        self._home = home[0] if home else None
        self._storage = home[1] if home else None

    async def create(self, record: Record, page: str | None) -> bool:
        return bool(await self._ask(record.id, "create", record, page))

    async def load(self, id: str) -> Record | None:
        fields = await self._ask(id, "load", id)
        return Record._make(fields) if fields else None

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        return bool(await self._ask(before.id, "commit", before, after, page, check_inbox))

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        return await self._read(record, True, start, stop)

    async def append(
        self, record: Record, key: str, message: str, *, due_at: float, below: int | None
    ) -> Appended:
        done: Appended = await self._ask(record.id, "append", record, key, message, due_at, below)
        return done

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        return await self._read(record, False, start, stop)

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        found = map(Due._make, await self._ask_index("due", app, until, limit))
        return sorted(found, key=lambda due: due.at)[:limit]

    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        read_cursor(cursor)  # Raised in a shard, its error would look like an outage.
        rows = await self._ask_index("newest", query, cursor, limit + 1)
        created_at = Record._fields.index("created_at")
        rows.sort(key=lambda row: (row[created_at], row[-1]), reverse=True)
        return to_listing(rows, limit)

    async def delete(self, record: Record) -> bool:
        return bool(await self._ask(record.id, "delete", record))

    async def close(self) -> None:
        pass

    async def ring(self, id: str) -> None:
        """Have the record's object look at it now."""
        await self._ask(id, "ring")

    async def tell_index(self, news: News) -> None:
        await call(self._index, str(shard_of(news.id)), "take", news.id, news.record, news.gone)

    async def _ask(self, id: str, method: str, *args: Any) -> Any:
        if id == self._home:
            return await getattr(self._storage, method)(*args)
        return await call(self._records, id, method, *args)

    async def _ask_index(self, method: str, *args: Any) -> builtins.list[Any]:
        calls = (call(self._index, str(shard), method, *args) for shard in range(SHARDS))
        return [*chain.from_iterable(await asyncio.gather(*calls))]

    async def _read(
        self, record: Record, journal: bool, start: int, stop: int
    ) -> builtins.list[str]:
        texts: list[str] = []
        more, whole = start < stop, record.id == self._home
        while more:
            at = start + len(texts)
            part, more = await self._ask(record.id, "read", record, journal, at, stop, whole)
            texts += part
        return texts


def _binding(env: Any, name: str, class_name: str) -> Any:
    namespace = getattr(env, name, None)
    if namespace is None:
        raise StoreError(
            f"This Worker has no Durable Object binding {name}. Bind that name to the class "
            f"{class_name}, as infra/cloudflare/wrangler.toml does."
        )
    return namespace
