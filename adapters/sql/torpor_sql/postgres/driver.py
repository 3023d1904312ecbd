"""What the Postgres store needs of a client library, and what the server's errors mean."""

from collections.abc import Sequence
from typing import Protocol

from torpor.model.errors import StoreError, StoreUnavailable

# Connection faults, conflicts, shutdowns and cancellations, no free connection, and a primary that
# has become a standby.
_PASSING = ("08", "40", "57", "53300", "25006")
LOCK_TIMEOUT = "55P03"


class Locked(StoreUnavailable):
    """The statement gave up waiting for a lock. Nothing was written."""


class Driver(Protocol):
    """A way to run statements: psycopg's pool, or a platform's own client."""

    async def fetch(self, sql: str, params: Sequence[str | None]) -> list[str | None]:
        """Run one statement as a transaction of its own, and give the first column of each row.

        Parameters (`$1`, `$2`, ...) and that column are all of type text. The statement must not
        be prepared by name behind a pooler. A failure raises what `explain` gives.
        """

    async def close(self) -> None: ...


def explain(sqlstate: str | None, message: str) -> StoreError:
    """The error for a failed statement. `sqlstate` is None where the server did not answer."""
    line = " ".join(message.split())
    if sqlstate == LOCK_TIMEOUT:
        return Locked(f"Another transaction holds a lock in Postgres: {line}")
    if sqlstate is None or sqlstate.startswith(_PASSING):
        return StoreUnavailable(f"Postgres is not available: {line}")
    return StoreError(f"Postgres refused: {line}")
