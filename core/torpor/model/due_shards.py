"""The index of due times, in a store that spreads it over shards: DynamoDB and Firestore.

A record has one entry, under a key that is made from its app, its priority and its shard. So a
priority can be read without passing over any other. To save asking after every possible key, the
store keeps notes of the priorities that an app has used, and of how many shards. A note is written
before any record depends on it, and whoever asks what is due reads the notes first.

So `TORPOR_DUE_SHARDS` can change while the store is in use, and processes need not agree on it.
"""

import abc
import heapq
import os
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from operator import attrgetter
from typing import Any, ClassVar, Literal, NamedTuple

from torpor.model.errors import BadInput
from torpor.model.store import Due, Record

DEFAULT = 16
"""Every reader asks these without a note, so this may never be lowered."""
MOST = 256


class Note(NamedTuple):
    """Says that an app has used this priority, or this number of shards."""

    kind: Literal["priority", "shards"]
    number: int


class ShardedIndex(abc.ABC):
    """Chooses records' keys, and finds what is due. A store says how keys and notes are kept.

    Raises:
        BadInput: `TORPOR_DUE_SHARDS` is not a number in range.
    """

    field: ClassVar[str]
    """The field of a stored record that holds its key."""

    def __init__(self) -> None:
        self._shards = _read_setting()
        self._noted_priorities: set[tuple[str, int]] = set()
        self._noted_shards: dict[str, int] = {}
        """By app, how many shards every reader is known to ask."""

    async def enter(self, record: Record) -> dict[str, str]:
        """The `field` of a record that is about to be created."""
        used = (record.app, record.priority)
        if record.priority and used not in self._noted_priorities:
            await self._note(record.app, Note("priority", record.priority))
            self._noted_priorities.add(used)
        return await self._place(record, self._shards or DEFAULT)

    async def move(self, record: Record) -> dict[str, str]:
        """The `field` for a commit. It is empty if the record stays on its shard."""
        return {} if self._shards is None else await self._place(record, self._shards)

    def learn_from(self, stored: Mapping[str, Any]) -> None:
        """A stored record proves that its shard is noted, which saves a new process a write."""
        shards = self._shard_in(stored[self.field]) + 1
        if shards > self._noted_shards.get(stored["app"], DEFAULT):
            self._noted_shards[stored["app"]] = shards

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        """As `Store.due`."""
        return await self._earliest([*chain(*await self._keys_by_priority(app))], until, limit)

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        """As `Store.backlog`."""
        found: list[Due] = []
        for keys in await self._keys_by_priority(app):
            if len(found) < limit:
                found += await self._earliest(keys, until, limit - len(found))
        return found

    async def _place(self, record: Record, shards: int) -> dict[str, str]:
        shard = self._shard_of(record.id, shards)
        if shard >= self._noted_shards.get(record.app, DEFAULT):
            await self._note(record.app, Note("shards", shards))
            self._noted_shards[record.app] = shards
        return {self.field: self._key(record.app, record.priority, shard)}

    async def _keys_by_priority(self, app: str) -> list[list[str]]:
        """For each priority that the app has used, highest first, the keys of all its shards."""
        notes = [Note("priority", 0), Note("shards", DEFAULT), *await self._read_notes(app)]
        priorities = [note.number for note in notes if note.kind == "priority"]
        shards = max(note.number for note in notes if note.kind == "shards")
        return [
            [self._key(app, priority, shard) for shard in range(shards)]
            for priority in sorted(priorities, reverse=True)
        ]

    async def _earliest(self, keys: list[str], until: float, limit: int) -> list[Due]:
        # A record that is changing shard can show on both.
        found = {due.id: due for due in await self._read_due(keys, until, limit)}
        return heapq.nsmallest(limit, found.values(), key=attrgetter("at"))

    @abc.abstractmethod
    def _shard_of(self, id: str, shards: int) -> int:
        """Which of so many shards the record with this id belongs on."""

    @abc.abstractmethod
    def _key(self, app: str, priority: int, shard: int) -> str:
        """The key of the app's records that have this priority, on one shard."""

    @abc.abstractmethod
    def _shard_in(self, key: str) -> int:
        """The shard that `_key` was given."""

    @abc.abstractmethod
    async def _note(self, app: str, note: Note) -> None:
        """Keep a note for ever. It may be there already."""

    @abc.abstractmethod
    async def _read_notes(self, app: str) -> list[Note]:
        """All the app's notes, by a read that does not lag."""

    @abc.abstractmethod
    async def _read_due(self, keys: list[str], until: float, limit: int) -> Iterable[Due]:
        """At least the earliest `limit` of the entries that are due by `until`, in any order."""


def _read_setting() -> int | None:
    """The setting. With None, new records get the default, and others stay where they are."""
    text = os.environ.get("TORPOR_DUE_SHARDS", "").strip()
    if not text:
        return None
    if not (re.fullmatch("[0-9]{1,9}", text) and DEFAULT <= int(text) <= MOST):
        raise BadInput(
            f"TORPOR_DUE_SHARDS is {text!r:.40}. Set it to a whole number from {DEFAULT} to "
            f"{MOST}, or unset it."
        )
    return int(text)
