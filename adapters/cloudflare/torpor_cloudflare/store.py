"""The `Store` over Durable Objects: each call goes to the object that has the record's id.

record_storage.py is what such an object does. A call that looks for records goes instead to every
shard of the index (index.py), and their answers are merged here.
"""

import asyncio
import builtins
from itertools import chain
from typing import Any

from torpor.model.checks import Examination, Part
from torpor.model.errors import StoreError
from torpor.model.store import Appended, Count, Due, Listing, Query, Record
from torpor_cloudflare.calls import call, read_record
from torpor_cloudflare.index import SHARDS, shard_of
from torpor_cloudflare.record_storage import IndexUpdate, RecordStorage
from torpor_sql.rows import read_cursor, refuse_cursor, to_listing

_SEE_LOG = "Read the Worker's log:\n    npx wrangler tail"
_FIXES: dict[Part, str] = {
    "function": _SEE_LOG,
    "timer": _SEE_LOG,
    "far timer": _SEE_LOG,
    "sweep": 'See that wrangler.toml has "* * * * *" among its crons, and deploy again.',
}


class ObjectStore:
    """Inside an object, `home` is its own record's id and storage, which need no call."""

    can_search = True

    def __init__(self, env: Any, home: tuple[str, RecordStorage] | None = None) -> None:
        self._records = _binding(env, "TORPOR_RECORDS", "TorporRecord")
        self._index = _binding(env, "TORPOR_INDEX", "TorporIndex")
        self._home = home[0] if home else None
        self._storage = home[1] if home else None

    async def create(self, record: Record, page: str | None) -> bool:
        created = bool(await self._ask(record.id, "create", record, page))
        if record.labels:
            await self._index_now(record.id, record if created else None)
        return created

    async def load(self, id: str) -> Record | None:
        fields = await self._ask(id, "load", id)
        return read_record(fields) if fields else None

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        done = bool(await self._ask(before.id, "commit", before, after, page, check_inbox))
        if after.labels and not before.labels:
            await self._index_now(after.id, None)
        return done

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        pages: list[str] = await self._ask(record.id, "read", record, True, start, stop)
        return pages

    async def append(
        self,
        record: Record,
        key: str,
        message: str,
        *,
        due_at: float,
        below: int | None,
        key_expires_at: float | None = None,
    ) -> Appended:
        args = (record, key, message, due_at, below, key_expires_at)
        outcome: Appended = await self._ask(record.id, "append", *args)
        return outcome

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        messages: list[str] = await self._ask(record.id, "read", record, False, start, stop)
        return messages

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        shards = await self._ask_shards("due", app, until, limit)
        found = map(Due._make, chain(*shards))
        return sorted(found, key=lambda due: due.at)[:limit]

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        shards = await self._ask_shards("backlog", app, until, limit)
        priorities = {Due._make(due): priority for due, priority in chain(*shards)}
        return sorted(priorities, key=lambda due: (-priorities[due], due.at))[:limit]

    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        read_cursor(cursor)  # Raised in a shard, its error would look like an outage.
        shards = await self._ask_shards("newest", query, cursor, limit + 1)
        serials = {read_record(fields): serial for fields, serial in chain(*shards)}
        newest = sorted(serials, key=lambda each: (each.created_at, serials[each]), reverse=True)
        return to_listing([(*record, serials[record]) for record in newest], limit)

    async def count(self, query: Query, cursor: str | None) -> Count:
        refuse_cursor(cursor)
        return Count(sum(await self._ask_shards("count", query)), None)

    async def delete(self, record: Record) -> bool:
        return bool(await self._ask(record.id, "delete", record))

    async def close(self) -> None:
        pass

    async def examine(self, app: str) -> Examination:
        """For `torpor doctor`. A new Cron Trigger can take 15 minutes to begin."""
        return Examination(fixes=_FIXES, sweep_every=60, sweep_begins_within=15 * 60)

    async def ring(self, id: str) -> None:
        """Have the record's object look at it now."""
        await self._ask(id, "ring")

    async def tell_index(self, update: IndexUpdate) -> None:
        """Send an update to the shard that indexes its id."""
        await call(
            self._index, str(shard_of(update.id)), "take", update.id, update.record, update.gone
        )

    async def _index_now(self, id: str, record: Record | None) -> None:
        """Do not wait for the object's alarm: a delete of descendants trusts a listing by label."""
        record = record or await self.load(id)
        if record is not None:
            await self.tell_index(IndexUpdate(id, record, gone=[], since=0))

    async def _ask(self, id: str, method: str, *args: Any) -> Any:
        if id == self._home:
            return await getattr(self._storage, method)(*args)
        return await call(self._records, id, method, *args)

    async def _ask_shards(self, method: str, *args: Any) -> builtins.list[Any]:
        calls = (call(self._index, str(shard), method, *args) for shard in range(SHARDS))
        return await asyncio.gather(*calls)


def _binding(env: Any, name: str, class_name: str) -> Any:
    namespace = getattr(env, name, None)
    if namespace is None:
        raise StoreError(
            f"This Worker has no Durable Object binding {name}. Bind that name to the class "
            f"{class_name}, as infra/cloudflare/wrangler.toml does."
        )
    return namespace
