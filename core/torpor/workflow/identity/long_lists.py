"""Snapshots of a list that grows from call to call, such as an agent's messages.

Encoding the whole list for each call would make a replay quadratic, with a large constant. So the
encoded items of a long list are remembered, with a hash that can be carried on. The next call that
has the same items only checks that none of them has changed, and that check runs in C.

A long list's text is a hash of its items' texts, and never depends on what was remembered.
"""

import math
from collections import OrderedDict
from collections.abc import Collection, Sequence
from enum import Enum
from hashlib import blake2b
from itertools import chain, repeat
from operator import is_
from typing import Any

from torpor.model.digest import canonical_text
from torpor.model.values.encoding import ATOMS, MAX_BYTES, Encoder, Json
from torpor.model.values.records import record_tag, slots_of
from torpor.model.values.scalars import scalar_tag

_LONG = 16
_ENDS = 2
"""Items at each end that are always encoded afresh: a prompt is rebuilt, a last message edited."""
_REMEMBERED = 8
_TEXT = frozenset({str, type(None)})
_STATE = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


class Watch:
    """Tells whether anything inside some storable values has been changed or replaced.

    Members are compared by identity, since 1, 1.0 and True are equal. Keys, and the values of a
    dict that has only text, are compared by equality, which is several times quicker.
    """

    def __init__(self) -> None:
        self.is_complete = True
        """False once it was given something whose insides it cannot see."""
        self._containers: list[Collection[Any]] = []
        self._lengths: list[int] = []
        self._members: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        self._keys: list[Any] = []
        self._text_dicts: list[dict[Any, Any]] = []
        self._text_copies: list[dict[Any, Any]] = []
        self._owners: list[Any] = []
        self._names: list[str] = []
        self._attributes: list[Any] = []

    def add(self, value: Any) -> None:
        cls: Any = type(value)
        if cls in ATOMS:
            return
        if cls is dict:
            self._dicts.append(value)
            self._keys += value
            if _TEXT.issuperset(map(type, value.values())):
                self._text_dicts.append(value)
                self._text_copies.append(value.copy())
            else:
                self._add_container(value.values())
            self._add_all(value)
        elif cls is list or cls is set:
            self._add_container(value)
        elif cls is tuple or cls is frozenset:
            self._add_all(value)
        elif record_tag(cls):
            self._add_record(value)
        elif cls is bytearray or not (scalar_tag(cls) or issubclass(cls, Enum)):
            self.is_complete = False

    def is_unchanged(self) -> bool:
        attributes = map(getattr, self._owners, self._names, repeat(None))
        return (
            self.is_complete
            and list(map(len, self._containers)) == self._lengths
            and all(map(is_, chain.from_iterable(self._containers), self._members))
            and list(chain.from_iterable(self._dicts)) == self._keys
            and self._text_dicts == self._text_copies
            and all(map(is_, attributes, self._attributes))
        )

    def _add_all(self, values: Collection[Any]) -> None:
        for value in values:
            self.add(value)

    def _add_container(self, container: Collection[Any]) -> None:
        self._containers.append(container)
        self._lengths.append(len(container))
        self._members += container
        self._add_all(container)

    def _add_record(self, record: Any) -> None:
        cls: Any = type(record)
        if issubclass(cls, tuple):
            self._add_all(record)
        for name in (*(name for name in _STATE if hasattr(record, name)), *slots_of(cls)):
            attribute = getattr(record, name, None)
            self._owners.append(record)
            self._names.append(name)
            self._attributes.append(attribute)
            self.add(attribute)


class _Stretch:
    """Some items of a long list, encoded and hashed."""

    def __init__(self, first: Any) -> None:
        self.first = first
        """It is remembered under this item's id, which no other object can have meanwhile."""
        self.items: list[Any] = []
        self.trees: list[Json] = []
        self.hashed = blake2b(digest_size=16)
        self.watch = Watch()

    def begins(self, items: Sequence[Any]) -> bool:
        return (
            len(self.items) <= len(items)
            and all(map(is_, self.items, items))
            and self.watch.is_unchanged()
        )


class LongLists:
    """The long lists that one execution has passed lately."""

    def __init__(self) -> None:
        self._stretches: OrderedDict[int, _Stretch] = OrderedDict()

    def encode(self, items: Sequence[Any], depth: int) -> tuple[list[Json], str]:
        """The items' trees, and their hash. Raises whatever the encoder raises."""
        middle = items[_ENDS:-_ENDS]
        stretch = self._stretch_of(middle, depth)
        hashed = stretch.hashed.copy()
        ends = _encode([*items[:_ENDS], *items[-_ENDS:]], depth, hashed)
        return [*ends[:_ENDS], *stretch.trees, *ends[_ENDS:]], hashed.hexdigest()

    def _stretch_of(self, items: Sequence[Any], depth: int) -> _Stretch:
        key = id(items[0])
        known = self._stretches.pop(key, None)
        stretch = known if known and known.begins(items) else _Stretch(items[0])
        added = items[len(stretch.items) :]
        stretch.trees += _encode(added, depth, stretch.hashed)
        if known and known.watch.is_complete:
            stretch.items += added
            for item in added:
                stretch.watch.add(item)
            self._stretches[key] = stretch
        else:
            # Most lists are passed once, so one is watched only from the second time on.
            self._stretches[key] = known or _Stretch(items[0])
        if len(self._stretches) > _REMEMBERED:
            self._stretches.popitem(last=False)
        return stretch


def _encode(items: Sequence[Any], depth: int, hashed: Any) -> list[Json]:
    """Encode the items, and add their text to the hash, which is the same however they are cut."""
    if not items:
        return []
    encoder = Encoder(math.inf, live=True, longest=MAX_BYTES)
    trees: list[Json] = encoder.walk(list(items), depth)
    hashed.update(f"{canonical_text(trees, encoder.tagged)[1:-1]},".encode())
    return trees


class ListEncoder(Encoder):
    """Gives a tree in which each outermost long list is only a hash, until `restore_lists`."""

    __slots__ = ("_long_lists", "_shortened")

    def __init__(self, long_lists: LongLists) -> None:
        super().__init__(math.inf, live=True, longest=MAX_BYTES)
        self._long_lists = long_lists
        self._shortened: list[tuple[list[Json], list[Json]]] = []

    def restore_lists(self) -> None:
        for stand_in, trees in self._shortened:
            stand_in[:] = trees

    def _items(self, items: Any, depth: int) -> list[Json]:
        if len(items) < _LONG or type(items) not in (list, tuple):
            return super()._items(items, depth)
        trees, hashed = self._long_lists.encode(items, depth)
        stand_in = [{"$": "long", "v": hashed}]
        self._shortened.append((stand_in, trees))
        return stand_in
