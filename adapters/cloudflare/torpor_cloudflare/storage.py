"""A Durable Object's SQLite database and its alarm, in Python's terms."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from pyodide.ffi import JsException, jsnull
from workers import python_to_rpc

from torpor.model.errors import StoreUnavailable
from torpor_sql.rows import Row
from torpor_sql.sqlite.schema import FORMAT
from torpor_sql.sqlite.tables import Tables

T = TypeVar("T")

_FARTHEST = 365 * 86_400
"""An alarm cannot be set for centuries ahead, so a longer sleep takes several."""
_YIELD_EVERY = 32


@contextmanager
def unavailable_on_error() -> Iterator[None]:
    """Turn JavaScript's errors into `StoreUnavailable`."""
    try:
        yield
    except JsException as error:
        raise StoreUnavailable(f"A Durable Object failed: {error}") from error


class Storage:
    """A failure of the database or the alarm raises `StoreUnavailable`."""

    def __init__(self, ctx: Any) -> None:
        # The SDK's wrapper would keep every callback given to it for the life of the interpreter.
        self._js = python_to_rpc(ctx.storage)
        self._exec = self._js.sql.exec
        self._flushes = 0

    @property
    def size(self) -> int:
        """The size of the database, in bytes."""
        return int(self._js.sql.databaseSize)

    def execute(self, statement: str, values: Sequence[Any] = ()) -> Sequence[Row]:
        """The rows that one SQL statement gives. Raises `StoreUnavailable`."""
        with unavailable_on_error():
            rows = self._exec(statement, *values).raw().toArray().to_py()
        return [[None if value is jsnull else value for value in row] for row in rows]

    def open(self, tables: Tables) -> bool:
        """Whether the tables exist. Old ones are migrated, and too new ones raise `NewerFormat`.

        Cloudflare runs one instance of an object at a time, so no other can be migrating them.
        """
        found = tables.stored_format()
        if 0 < found < FORMAT:
            self.atomically(tables.prepare)
        return found > 0

    def atomically(self, change: Callable[[], T]) -> T:
        """The alarm is kept in the database, so it is part of the transaction too."""
        results: list[T] = []
        with unavailable_on_error():
            self._js.transactionSync(lambda: results.append(change()))
        return results[0]

    async def flush(self) -> None:
        """Wait until every write is durable."""
        with unavailable_on_error():
            await self._js.sync()
        # That may need no I/O. Without a real wait, quick steps would keep every request out.
        self._flushes += 1
        if self._flushes % _YIELD_EVERY == 0:
            await asyncio.sleep(0.001)

    def set_alarm(self, at: float | None) -> None:
        """Set the alarm as near to `at` as Cloudflare allows. None removes it."""
        if at is None:
            self._js.deleteAlarm()
        else:
            now = time.time()
            self._js.setAlarm(math.ceil(min(max(at, now), now + _FARTHEST) * 1000))

    def erase(self) -> None:
        """Only an object with no tables at all stops being billed."""
        self._js.deleteAll()
