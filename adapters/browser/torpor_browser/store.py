"""The `Store` on IndexedDB.

Each call is one transaction in js/indexeddb.js, which also holds the migrations. After a write, the
store tells the other tabs over a BroadcastChannel, so that none of them has to poll for work.
"""

import json
from collections.abc import Callable
from typing import Any, cast

from torpor.model.errors import NewerFormat, StoreError, StoreUnavailable
from torpor.model.store import (
    FINAL,
    MAX_PRIORITY,
    MAX_READ,
    MIN_PRIORITY,
    Appended,
    Count,
    Due,
    Listing,
    Query,
    Record,
)
from torpor_sql.notifier import WorkNotifier, brings_work
from torpor_sql.rows import LISTED_FIELDS, from_fields, refuse_cursor, start_of, to_listing

_TRANSIENT = {"AbortError", "InvalidStateError", "TimeoutError", "UnknownError"}
_PRIORITIES = [*range(MAX_PRIORITY, MIN_PRIORITY - 1, -1)]


class IndexedDBStore:
    """`on_change(app)` is called after each write by any tab."""

    can_search = False

    def __init__(self, name: str, on_change: Callable[[str], None] = lambda app: None) -> None:
        import js
        from _torpor_indexeddb import Database  # type: ignore[import-not-found]
        from pyodide.ffi import create_proxy

        self._name = name
        self._on_change = on_change
        self._database = Database.new(name)
        self._notifier = WorkNotifier()
        self._listener = create_proxy(lambda event: self._hear(*json.loads(event.data)))
        self._channel = js.BroadcastChannel.new(f"torpor/{name}")
        self._channel.onmessage = self._listener

    def lock_name(self, app: str) -> str:
        """The name of the Web Lock that the tab which works the app's runs must hold.

        A tab that a migration has shut out keeps its lock until it is closed. So the name changes
        with each migration that shuts older code out.
        """
        return f"torpor/{self._name}/{app}/{self._database.oldestSchema}"

    async def create(self, record: Record, page: str | None) -> bool:
        created: bool = await self._perform("create", record._asdict(), page)
        if created:
            self._announce(record.app, work=True)
        return created

    async def load(self, id: str) -> Record | None:
        found = await self._perform("load", id)
        return None if found is None else from_fields(found)

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        seen = _version(before) | {"inbox": before.inbox if check_inbox else None}
        committed: bool = await self._perform("commit", seen, after._asdict(), page)
        if committed:
            self._announce(after.app, work=brings_work(after))
        return committed

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        pages = await self._perform("journal", record.id, record.incarnation, start, stop, MAX_READ)
        return cast(list[str], pages)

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
        rules = {"dueAt": due_at, "below": below, "keyExpiresAt": key_expires_at, "final": [*FINAL]}
        outcome: Appended = await self._perform(
            "append", record.id, record.origin, key, message, rules
        )
        if outcome == "appended":
            self._announce(record.app, work=True)
        return outcome

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        return cast(
            list[str], await self._perform("inbox", record.id, record.origin, start, stop, MAX_READ)
        )

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        self._notifier.clear(app)
        found = await self._perform("due", app, _PRIORITIES, until, limit)
        return [Due(id, float(at)) for id, at in found]

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        found = await self._perform("backlog", app, _PRIORITIES, until, limit)
        return [Due(id, float(at)) for id, at in found]

    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        found = await self._perform("list", query._asdict(), start_of(query, cursor), limit + 1)
        return to_listing([[record[name] for name in LISTED_FIELDS] for record in found], limit)

    async def count(self, query: Query, cursor: str | None) -> Count:
        refuse_cursor(cursor)
        return Count(await self._perform("count", query._asdict()), None)

    async def delete(self, record: Record) -> bool:
        deleted: bool = await self._perform("delete", record.id, _version(record))
        if deleted:
            self._announce(record.app, work=False)
        return deleted

    async def wait_for_work(self, app: str, timeout: float) -> None:
        await self._notifier.wait(app, timeout)

    async def close(self) -> None:
        self._channel.close()
        self._listener.destroy()
        self._database.close()

    def _announce(self, app: str, work: bool) -> None:
        self._channel.postMessage(json.dumps([app, work]))
        self._hear(app, work)

    def _hear(self, app: str, work: bool) -> None:
        if work:
            self._notifier.notify(app)
        self._on_change(app)

    async def _perform(self, operation: str, *args: object) -> Any:
        reply = json.loads(await self._database.perform(operation, json.dumps(args)))
        if "error" not in reply:
            return reply["value"]
        name, message = reply["error"]
        if name == "VersionError":
            raise NewerFormat(
                f"The IndexedDB database {self._name!r} is from a newer Torpor. Nothing was "
                "changed. Reload the page."
            )
        if name == "QuotaExceededError":
            raise StoreError("The browser's storage for this site is full. Delete finished runs.")
        error = StoreUnavailable if name in _TRANSIENT else StoreError
        raise error(f"IndexedDB refused: {name}: {message}")


def _version(record: Record) -> dict[str, object]:
    return {"incarnation": record.incarnation, "revision": record.revision}
