"""The `Driver` on psycopg: a pool of connections, and one more that listens.

It connects in the caller's task, where psycopg_pool would do so in the background with a growing
delay. So a failure reaches the caller with its cause, and work resumes as soon as the server does.
"""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import scalar_row

from torpor.model.errors import BadInput, StoreError
from torpor_sql.postgres.driver import explain
from torpor_sql.postgres.url import tidy_url, unreadable

_Connection = psycopg.AsyncConnection[Any]

_MOST_CONNECTIONS = 6
_DEFAULTS = {
    "fallback_application_name": "torpor",
    # Without these, a server that vanished from the network is noticed after hours.
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
# libpq gives no SQLSTATE for a refused connection.
_REFUSED = re.compile(r"password|authenticat|not exist|no such|pg_hba|denied|invalid|was required")


class Pool:
    """Connects at first use. Raises `BadInput` for a URL that cannot be read."""

    def __init__(self, url: str) -> None:
        self._settings = _read_url(url)
        self._idle: list[psycopg.AsyncCursor[Any]] = []
        """One for each connection, since a new cursor would look up its converters again."""
        self._slots = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._closed = False

    async def fetch(self, sql: str, params: Sequence[str | None]) -> list[str | None]:
        async with self._slots:
            cursor = self._idle.pop() if self._idle else (await self._connect()).cursor()
            connection = cursor.connection
            try:
                await cursor.execute(sql, params)
                rows = await cursor.fetchall() if cursor.rownumber is not None else []
            except BaseException as error:
                if connection.broken:
                    await self._drop_idle()  # They most likely died with it.
                # After a cancellation, the request to cancel could hit its next statement.
                await connection.close()
                if isinstance(error, psycopg.Error | UnicodeEncodeError):
                    raise _explain(error) from None
                raise
            # A cursor keeps its last result, which may be a whole journal.
            self._idle.append(cursor if len(rows) <= 1 else connection.cursor())
            if self._closed:
                await self._drop_idle()
            return rows

    async def listen(self, on_ready: Callable[[], None], on_notify: Callable[[str], None]) -> None:
        connection = await self._connect()
        try:
            # Behind a pooler, LISTEN would succeed, on a connection that is then lent to another.
            if not _is_direct(connection):
                return
            await connection.execute("LISTEN torpor")
            on_ready()
            async for notification in connection.notifies():
                on_notify(notification.payload)
        except psycopg.Error as error:
            raise _explain(error) from None
        finally:
            await connection.close()

    async def close(self) -> None:
        self._closed = True
        await self._drop_idle()

    async def _drop_idle(self) -> None:
        while self._idle:
            await self._idle.pop().connection.close()

    async def _connect(self) -> _Connection:
        if self._closed:
            raise StoreError("The Postgres store is closed.")
        try:
            connection = await _Connection.connect(
                autocommit=True,
                prepare_threshold=None,
                cursor_factory=psycopg.AsyncRawCursor,
                row_factory=scalar_row,
                **self._settings,
            )
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            if isinstance(error, psycopg.errors.ConnectionTimeout):
                cause += f" for {self._settings.get('host', 'the default host')}"
            passing = isinstance(error, psycopg.OperationalError) and not _REFUSED.search(cause)
            raise explain(None if passing else "28000", cause) from None
        try:
            # A pooler makes up the process id that it greets with, and breaks prepared statements.
            cursor = await connection.execute("SELECT pg_backend_pid()")
            if await cursor.fetchone() == connection.info.backend_pid:
                connection.prepare_threshold = 5
        except BaseException as error:
            await connection.close()
            if isinstance(error, psycopg.Error):
                raise _explain(error) from None
            raise
        return connection


def _is_direct(connection: _Connection) -> bool:
    return connection.prepare_threshold is not None


def _explain(error: psycopg.Error | UnicodeEncodeError) -> Exception:
    if isinstance(error, UnicodeEncodeError):
        return BadInput(f"{error.object[error.start : error.end]!r} is not valid Unicode.")
    if error.sqlstate is None and not isinstance(error, psycopg.OperationalError):
        return BadInput(str(error))
    # The rest of a server's message may quote the values that were sent.
    return explain(error.sqlstate, error.diag.message_primary or str(error))


def _read_url(url: str) -> dict[str, Any]:
    # libpq's complaints quote the URL. It also reads what follows a bare @ or / in a password as
    # the host, port or database, which later messages would name.
    known_options = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    try:
        given = conninfo_to_dict(tidy_url(url, known_options | {"requiressl"}))
    except (psycopg.Error, UnicodeError):
        raise unreadable() from None
    if not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
        raise unreadable()
    timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "5")}
    return {**_DEFAULTS, **timeout, **given, "client_encoding": "UTF8"}
