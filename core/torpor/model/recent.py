"""`Recent`: what a process remembers of records, to save a read.

A process is not told when another one deletes a record. With only a bound on their number, it would
fill up with what it knew of records that are long gone. So each item also has a short life.
"""

import time
from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_LIFE = 60
"""In seconds, since the item was last put."""


class Recent(Generic[K, V]):
    """A mapping of at most `most` items. Only `put` drops any, and never the one that it adds."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._items: OrderedDict[K, tuple[V, float]] = OrderedDict()
        """Each value with the time at which it was put, oldest first."""
        self._tidied_at = time.monotonic()

    def get(self, key: K) -> V | None:
        """The value, if it is remembered."""
        item = self._items.get(key)
        return None if item is None else item[0]

    def pop(self, key: K) -> V | None:
        """As `get`, and the value is then forgotten."""
        item = self._items.pop(key, None)
        return None if item is None else item[0]

    def put(self, key: K, value: V) -> None:
        """Remember the value, as the newest."""
        now = time.monotonic()
        self._items.pop(key, None)
        self._items[key] = value, now
        if len(self._items) > self._most:
            self._items.popitem(last=False)
        if now - self._tidied_at > _LIFE / 10:
            self._tidied_at = now
            # From a copy, since several threads may share this.
            for old_key, (_, put_at) in [*self._items.items()]:
                if now - put_at <= _LIFE:
                    break
                self._items.pop(old_key, None)
