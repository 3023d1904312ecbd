"""`torpor rekey`: putting every encrypted record under the first key, so that others can go.

Only states are rewritten. A run that a worker holds is not, since that would take it from the
worker. The worker's next commit does the same, so such a run is waited for.

A listing may lag, and a process with older settings may write an older key again. So the store is
gone through until a whole pass finds nothing left to do.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from torpor.control.batches import in_parallel
from torpor.control.directory import Directory
from torpor.control.table import StoredRun, Table
from torpor.model import formats
from torpor.model.encryption import READABLE, Encryption, encryption_of
from torpor.model.errors import BadInput
from torpor.model.store import Query, Record
from torpor.model.timer import Ring

_PAGE = 500
_MOST_PASSES = 5


@dataclass
class Rekeyed:
    """What a rekey found and did. Older keys can go if `left` is empty."""

    key: str
    """The id of the first key."""
    rewritten: int = 0
    plain: int = 0
    """Runs that have never been written with a key. They stay as they are."""
    left: dict[str, str] = field(default_factory=dict)
    """By id, why a record is not under the first key."""


async def rekey(table: Table, directory: Directory, patience: float = 45) -> Rekeyed:
    """Rewrite the states that older keys encrypt. It is safe to stop, and to repeat.

    Args:
        table: Over a store, with `TORPOR_KEYS` set.
        directory: For ringing the timers again.
        patience: For how many seconds to wait for runs that workers hold.

    Raises:
        BadInput: `TORPOR_KEYS` is not set.
    """
    encryption = encryption_of(table.store)
    if encryption is None:
        raise BadInput("TORPOR_KEYS is not set. Set it to the new key, a comma, and the old one.")
    return await _Rekey(table, directory, encryption).run(patience)


class _Rekey:
    def __init__(self, table: Table, directory: Directory, encryption: Encryption) -> None:
        self._table = table
        self._directory = directory
        self._encryption = encryption
        self._result = Rekeyed(encryption.key_id)
        self._held: list[str] = []
        self._times_rewritten = Counter[str]()

    async def run(self, patience: float) -> Rekeyed:
        result = self._result
        for _ in range(_MOST_PASSES):
            result.left.clear()
            result.plain = 0
            before = self._times_rewritten.copy()
            async for ids in self._outdated():
                await in_parallel(map(self._rewrite, ids))
            await self._wait_for_held(patience)
            changed = self._times_rewritten - before
            if not changed or self._held:
                break
        else:
            reason = "A process whose first key is an older one keeps writing it."
            result.left |= dict.fromkeys(changed, reason)
        reason = "A worker whose first key is an older one holds it."
        result.left |= dict.fromkeys(self._held, reason)
        result.rewritten = len(self._times_rewritten)
        return result

    async def _outdated(self) -> AsyncIterator[list[str]]:
        """The ids of the records that older keys encrypt, a page at a time."""
        for kind in READABLE:
            cursor = None
            while True:
                records, cursor = await self._table.retry_unavailable(
                    self._encryption.inner.list, Query(kind), cursor, _PAGE
                )
                if kind == "run":
                    self._result.plain += sum(not formats.is_locked(each) for each in records)
                yield [record.id for record in records if self._is_outdated(record)]
                if cursor is None:
                    break

    def _is_outdated(self, stored: Record) -> bool:
        return formats.is_locked(stored) and formats.key_id_of(stored) != self._encryption.key_id

    async def _rewrite(self, id: str) -> None:
        table = self._table
        while True:
            stored = await table.retry_unavailable(self._encryption.inner.load, id)
            if stored is None or not self._is_outdated(stored):
                return
            record = self._encryption.decrypt_state(stored)
            if not formats.is_readable(record):
                self._result.left[id] = str(formats.unreadable(record))
                return
            if record.kind == "run" and StoredRun.of(record).state.is_leased(table.now()):
                self._held.append(id)
                return
            if written := await table.retry_unavailable(self._encryption.rewrite, record):
                self._times_rewritten[id] += 1
                if written.due_at is not None and written.due_at != written.expires_at:
                    await self._directory.ring(written.app, Ring.current(written), written.due_at)
                return

    async def _wait_for_held(self, patience: float) -> None:
        give_up_at = time.monotonic() + patience
        while self._held and time.monotonic() < give_up_at:
            await asyncio.sleep(0.5)
            held = self._held
            self._held = []
            await in_parallel(map(self._rewrite, held))
