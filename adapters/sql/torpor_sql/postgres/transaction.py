"""The Postgres store, seen through a transaction that the user has open.

It calls the same SQL functions as the store does, on the user's connection. So a start is undone by
their rollback, and its notification goes out at their commit. Each statement has a savepoint of its
own, so one that fails leaves their transaction as it was.
"""

import asyncio
import json
import weakref
from collections.abc import Sequence
from typing import Any

from torpor.model.errors import BadInput, StoreError
from torpor.model.store import Record, Store
from torpor_sql.postgres.connections import driver_error, read_connection, sqlstate_of
from torpor_sql.postgres.driver import LOCK_TIMEOUT
from torpor_sql.postgres.groups import Groups
from torpor_sql.postgres.store import PostgresStore

# A restored copy has the same system identifier as its original, but not the same start time.
_WHERE = "SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database()"

_SERIALIZATION_FAILURE = "40001"
_DEADLOCK = "40P01"
_NO_TRANSACTION = "25P01"

_locks: weakref.WeakValueDictionary[int, asyncio.Lock] = weakref.WeakValueDictionary()
"""By a connection's id. Without it, one task's savepoint could undo another task's start."""


class JoinableStore(PostgresStore):
    """The store as `open_store` gives it, which can also write through a user's connection."""

    _own_database: str | None = None

    def transaction_of(self, connection: Any) -> "UsersTransaction":
        """Raises `BadInput` if this is no connection or session of a known library."""
        return UsersTransaction(self, connection)

    async def check_database(self, theirs: str | None) -> None:
        """Raises `BadInput` unless `theirs` is what the store's database says of itself."""
        if theirs != self._own_database:  # It is not known yet, or the server may have restarted.
            [self._own_database] = await self._read(_WHERE)
        if theirs != self._own_database:
            their_name = str(theirs).partition(" ")[2]
            own_name = str(self._own_database).partition(" ")[2]
            place = " on another server" if their_name == own_name else ""
            raise BadInput(
                f'connection= is connected to database "{their_name}"{place}, and Torpor\'s store '
                f'is in "{own_name}". Nothing was started. One transaction cannot span both: keep '
                "the store in your application's database, or start the run after your commit."
            )


class UsersTransaction:
    """A `torpor.model.transactions.Transaction` on Postgres."""

    def __init__(self, own: JoinableStore, connection: Any) -> None:
        self._own = own
        self._connection = read_connection(connection)
        self._lock = _locks.setdefault(id(self._connection.target), asyncio.Lock())
        self.is_async = self._connection.is_async

    def store(self) -> Store:
        return _StoreInTransaction(self._own, _Statements(self))

    async def check_database(self) -> None:
        """Raises `BadInput` if the connection leads elsewhere than to the store."""
        [theirs] = await self.fetch(_WHERE, ())
        await self._own.check_database(theirs)

    async def fetch(self, sql: str, params: Sequence[str | None]) -> list[str | None]:
        """Run one statement. It never raises `StoreUnavailable`, as only the user can try again."""
        try:
            async with self._lock:
                return await self._fetch_in_savepoint(sql, params)
        except Exception as error:
            original = driver_error(error)
            # The user's own loop that repeats a transaction knows these by their class.
            if original is None or sqlstate_of(original) in (_SERIALIZATION_FAILURE, _DEADLOCK):
                raise
            raise _explain(original) from None

    async def _fetch_in_savepoint(self, sql: str, params: Sequence[str | None]) -> list[str | None]:
        connection = self._connection
        await connection.fetch("SAVEPOINT torpor")
        try:
            rows = await connection.fetch(sql, params)
        except Exception as error:
            if sqlstate_of(driver_error(error) or error):  # Or else the server is gone.
                await connection.fetch("ROLLBACK TO SAVEPOINT torpor")
                await connection.fetch("RELEASE SAVEPOINT torpor")
            raise
        await connection.fetch("RELEASE SAVEPOINT torpor")
        return rows


class _Statements:
    """The `Driver` for one call of a client. A session may be on another connection by the next."""

    def __init__(self, transaction: UsersTransaction) -> None:
        self._transaction = transaction
        self._is_checked = False

    async def fetch(self, sql: str, params: Sequence[str | None]) -> list[str | None]:
        if not self._is_checked:
            await self._transaction.check_database()
            self._is_checked = True
        return await self._transaction.fetch(sql, params)

    async def close(self) -> None:
        """The connection is the user's to close."""


class _StoreInTransaction(PostgresStore):
    """Above READ COMMITTED, a record may be newer than the snapshot. It is then read outside."""

    def __init__(self, own: PostgresStore, statements: _Statements) -> None:
        super().__init__(statements)
        self._own = own
        self._too_new: dict[str, Exception] = {}
        """By a record's id, the error with which Postgres refused to look at it."""

    async def load(self, id: str) -> Record | None:
        if id not in self._too_new:
            return await super().load(id)
        record = await self._own.load(id)
        if record is None:
            raise self._too_new[id]
        return record

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        if record.id in self._too_new:
            return await self._own.read_journal(record, start, stop)
        return await super().read_journal(record, start, stop)

    async def _read_with_others(self, groups: Groups, id: str, op: Any) -> str | None:
        """Alone, since no task but the caller's may use the connection."""
        [row] = await self._driver.fetch(groups.sql, (json.dumps([op]),))
        return row

    async def _submit(self, id: str, op: dict[str, Any]) -> str | None:
        if id in self._too_new:
            raise self._too_new[id]
        ops = json.dumps([op | {"patient": True}])
        try:
            [outcome] = await self._driver.fetch(self._writes.sql, (ops,))
        except Exception as error:
            is_too_new = sqlstate_of(driver_error(error) or error) == _SERIALIZATION_FAILURE
            if not (is_too_new and op["do"] == "create"):
                raise
            self._too_new[id] = error
            return "false"
        return outcome


def _explain(error: Exception) -> Exception:
    sqlstate = sqlstate_of(error)
    if sqlstate == _NO_TRANSACTION:
        return BadInput(
            "connection= is in autocommit mode and has no transaction open, so no rollback could "
            "undo the start. Nothing was started. Begin a transaction first."
        )
    if sqlstate == LOCK_TIMEOUT:
        return StoreError(
            "Another transaction has written to this run, and has not ended after 10 s. "
            "Yours can go on."
        )
    # The rest of a server's message may quote the values that were sent.
    first_line = str(error).partition("\n")[0]
    return StoreError(f"Postgres refused, on the connection that you gave: {first_line}")
