"""The parked workflows that a process keeps, so that their next wake replays nothing.

A process is not told when another one finishes or deletes a run, so a copy may never be asked for
again. The number of copies is bounded. One that has a large result may be huge, so it also expires.
A worker, which lives long, also reads the records of its copies now and then, and drops those whose
runs have ended.
"""

import itertools
import weakref
from collections import OrderedDict
from dataclasses import dataclass

from torpor.control.table import Table
from torpor.engine.live import LiveRun
from torpor.model.store import FINAL

_KEEP_LARGE = 60
"""Seconds after which a copy with a large result goes, when any run next parks."""
_FIRST_PAUSE = 30
_LONGEST_PAUSE = 3600
"""In seconds. Between these two, a copy's record is read each time that its age has doubled."""
_READS_AT_ONCE = 100


@dataclass(slots=True)
class _Copy:
    live: LiveRun
    parked_at: float
    read_again_at: float


class Cache:
    """At most `size` copies. The one that parked first goes first."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._runs: OrderedDict[str, _Copy] = OrderedDict()
        self._large: OrderedDict[str, float] = OrderedDict()
        """When each copy with a large result parked, oldest first."""
        # Left to the garbage collector, their `finally` blocks would run outside any loop.
        weakref.finalize(self, _discard_all, self._runs)

    def take(self, id: str) -> LiveRun | None:
        self._large.pop(id, None)
        copy = self._runs.pop(id, None)
        return None if copy is None else copy.live

    def keep(self, id: str, live: LiveRun, now: float) -> None:
        self._runs[id] = _Copy(live, now, now + _FIRST_PAUSE)
        if live.has_large_result:
            self._large[id] = now
        if len(self._runs) > self._size:
            self._drop(next(iter(self._runs)))
        while self._large and now - next(iter(self._large.values())) > _KEEP_LARGE:
            self._drop(next(iter(self._large)))

    async def drop_ended(self, table: Table) -> None:
        """Read a few copies' records, and drop those whose runs have ended. Raises `StoreError`."""
        now = table.now()
        due = ((id, copy) for id, copy in self._runs.items() if copy.read_again_at <= now)
        for id, copy in [*itertools.islice(due, _READS_AT_ONCE)]:
            copy.read_again_at = now + min(now - copy.parked_at, _LONGEST_PAUSE)
            record = await table.load(id)
            goes_on = (
                record is not None
                and record.incarnation == copy.live.incarnation
                and record.status not in FINAL
            )
            if not goes_on and self._runs.get(id) is copy:
                self._drop(id)

    def clear(self) -> None:
        self._large.clear()
        _discard_all(self._runs)

    def _drop(self, id: str) -> None:
        if live := self.take(id):
            live.discard()


def _discard_all(runs: OrderedDict[str, _Copy]) -> None:
    while runs:
        runs.popitem()[1].live.discard()
