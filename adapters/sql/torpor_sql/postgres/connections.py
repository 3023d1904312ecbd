"""Running a statement on a connection of the user's: psycopg's, or SQLAlchemy's on any driver.

Neither library is imported unless the user's object comes from it.
"""

import asyncio
import functools
import re
import sys
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, cast

from torpor.engine.threads import in_thread
from torpor.model.errors import BadInput
from torpor.model.transactions import callers_loop

Params = Sequence[str | None]
Rows = list[str | None]

_PARAMETER = re.compile(r"\$(\d+)::text")


class Connection(NamedTuple):
    """A user's connection or session, with the way to use it."""

    target: Any
    is_async: bool
    execute: Callable[[Any, str, Params], Any]

    async def fetch(self, sql: str, params: Params = ()) -> Rows:
        """The first column of each row. Raises whatever the user's library raises."""
        if self.is_async:
            return await _on_callers_loop(self.execute(self.target, sql, params))
        # It may wait for a lock that is held by another request on the same event loop.
        rows, error = await in_thread(self.execute, self.target, sql, params)
        if error is not None:
            raise error
        return cast(Rows, rows)


def read_connection(given: Any) -> Connection:
    """Call it in the user's thread. Raises `BadInput` for anything that it cannot use."""
    is_a = functools.partial(_is_a, given)
    if is_a("sqlalchemy.orm", "scoped_session") or is_a(_ASYNCIO, "async_scoped_session"):
        return read_connection(given())
    if is_a("psycopg", "Connection"):
        return Connection(given, False, _psycopg)
    if is_a("psycopg", "AsyncConnection"):
        return Connection(given, True, _async_psycopg)
    if is_a("sqlalchemy", "Connection") or is_a("sqlalchemy.orm", "Session"):
        return Connection(given, False, _sqlalchemy)
    if is_a(_ASYNCIO, "AsyncConnection") or is_a(_ASYNCIO, "AsyncSession"):
        return Connection(given, True, _async_sqlalchemy)
    kind = f"{type(given).__module__}.{type(given).__qualname__}"
    raise BadInput(
        "connection= takes what has your transaction open: a psycopg 3 connection, or a SQLAlchemy "
        f"connection or session, sync or async. It got a {kind.removeprefix('builtins.')}."
    )


def driver_error(error: Exception) -> Exception | None:
    """The database driver's own error, if this is one or wraps one."""
    if _is_a(error, "sqlalchemy.exc", "DBAPIError"):
        # SQLAlchemy's message quotes the parameters, and so the run's input.
        original: Exception = error.orig  # type: ignore[attr-defined]
        return original
    return error if _is_a(error, "psycopg", "Error") else None


def sqlstate_of(error: Exception) -> str | None:
    """Of a driver's error. psycopg2 has another name for it."""
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


_ASYNCIO = "sqlalchemy.ext.asyncio"


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


async def _on_callers_loop(fetching: Coroutine[Any, Any, Rows]) -> Rows:
    loop = callers_loop.get()
    if loop is None:
        return await fetching
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(fetching, loop))


def _psycopg(connection: Any, sql: str, params: Params) -> Rows:
    from psycopg import RawCursor, rows

    with RawCursor(connection, row_factory=rows.tuple_row) as cursor:
        cursor.execute(sql, params)
        return [row[0] for row in cursor.fetchall()] if cursor.description else []


async def _async_psycopg(connection: Any, sql: str, params: Params) -> Rows:
    from psycopg import AsyncRawCursor, rows

    async with AsyncRawCursor(connection, row_factory=rows.tuple_row) as cursor:
        await cursor.execute(sql, params)
        return [row[0] for row in await cursor.fetchall()] if cursor.description else []


def _sqlalchemy(target: Any, sql: str, params: Params) -> Rows:
    from sqlalchemy import Connection, text

    # A session's own `execute` would flush its pending objects.
    connection = target if isinstance(target, Connection) else target.connection()
    if connection.dialect.name != "postgresql":
        raise BadInput(
            f"connection= is connected to {connection.dialect.name}, and must be connected to the "
            "Postgres database of Torpor's store."
        )
    statement = text(_PARAMETER.sub(r"CAST(:p\1 AS text)", sql))
    named = {f"p{number}": value for number, value in enumerate(params, 1)}
    result = connection.execute(statement, named)
    return [*result.scalars()] if result.returns_rows else []


async def _async_sqlalchemy(target: Any, sql: str, params: Params) -> Rows:
    rows: Rows = await target.run_sync(_sqlalchemy, sql, params)
    return rows
