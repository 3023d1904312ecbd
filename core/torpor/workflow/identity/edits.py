"""Telling what a workflow's body does to an object from what its steps do to it.

A replay runs the body and no step, so only the body's edits may count in a hint. The body runs
in turns, and the steps between them. So what changes from the start of a turn to its end is the
body's doing. To see that cheaply, the dicts and lists near the top of an object are copied at the
start of each turn, and compared at its end. Only the objects that calls have used last are watched.
"""

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from torpor.model.values.records import slots_of
from torpor.workflow.identity import objects
from torpor.workflow.identity.text import MEMBERS, ORDER

_WATCHED_OBJECTS = 8
_MAX_PLACES = 12
_MAX_DEPTH = 2
_MAX_ITEMS = 64
_CONTENT = ("value", ORDER, MEMBERS)
"""The traits of a list's or a set's items."""
_MISSING = object()


class _Place(NamedTuple):
    """The attributes or the items of an object, or of something inside it."""

    copy: Callable[[], Any]
    traits: Callable[[Any], tuple[str, ...]]
    """Gives the traits that a change under some key shows in."""
    is_direct: bool = False
    """Whether such a change replaces all that the trait shows."""


class Watched:
    """One object, with its outlines as the body alone would have left them."""

    def __init__(self, value: Any, outlines: dict[str, str]) -> None:
        self.outlines = outlines
        self._value = value
        self._edited: set[str] = set()
        self._used_by_steps: set[str] = set()
        self._find_places()

    def forgive(self) -> None:
        """What has changed since the last look is the steps' doing."""
        for place, key in self._changes():
            self._used_by_steps.update(place.traits(key))

    def note_edits(self) -> None:
        """What has changed since the last look is the body's doing."""
        for place, key in self._changes():
            self._edited.update(place.traits(key))
            if place.is_direct:
                self._used_by_steps.difference_update(place.traits(key))

    def take_edits(self, look: int) -> bool:
        """Bring the outlines up to date. False if the body has changed nothing.

        A trait that steps have changed too would be another in a replay. It gets the number of
        this `look` as its outline, which no other call can have, so it is never evidence.
        """
        self.note_edits()
        if not self._edited:
            return False
        now = objects.unfolded_outlines(self._value)
        now |= {name: f"{name} at look {look}" for name in self._used_by_steps}
        kept = {name: text for name, text in self.outlines.items() if name not in self._edited}
        self.outlines = kept | {name: text for name, text in now.items() if name in self._edited}
        self._edited.clear()
        return True

    def _changes(self) -> list[tuple[_Place, Any]]:
        """Each place and key that has changed since the last look."""
        copies = self._copy()
        if _are_equal(copies, self._copies):
            return []
        compared = zip(self._places, self._copies, copies, strict=True)
        changes = [(place, key) for place, old, new in compared for key in _changed_keys(old, new)]
        self._find_places()
        return changes

    def _find_places(self) -> None:
        try:
            self._places = list(islice(_places_in(self._value), _MAX_PLACES))
        except Exception:  # Another thread changed it, or its class is unusual. It is only a hint.
            self._places = []
        self._copies = self._copy()

    def _copy(self) -> list[Any]:
        return [place.copy() for place in self._places]


class Edits:
    """The objects that one execution watches."""

    def __init__(self) -> None:
        self.watched: OrderedDict[int, Watched] = OrderedDict()
        self._looks = 0

    def begin_turn(self) -> None:
        for watched in self.watched.values():
            watched.forgive()

    def end_turn(self) -> None:
        for watched in self.watched.values():
            watched.note_edits()

    def watch(self, value: Any, outlines: dict[str, str]) -> None:
        self.watched[id(value)] = Watched(value, outlines)
        if len(self.watched) > _WATCHED_OBJECTS:
            self.watched.popitem(last=False)

    def edited_outlines(self, value: Any) -> dict[str, str] | None:
        """The object's outlines, if the body has changed it since this was last asked."""
        self._looks += 1
        watched = self.watched.get(id(value))
        if watched is None:
            return None
        self.watched.move_to_end(id(value))
        return watched.outlines if watched.take_edits(self._looks) else None


def _places_in(value: Any) -> Iterator[_Place]:
    """The object's own places first, and then those further in."""
    yield from _own_places(value)
    level = [(f".{name}", part) for name, part in objects.parts_of(value)]
    if isinstance(value, list):
        level += [("value", item) for item in value[:_MAX_PLACES]]
    for _ in range(_MAX_DEPTH):
        level = [(trait, part) for trait, part in level if not objects.is_leaf(part)]
        for trait, part in level[:_MAX_PLACES]:
            for place in _own_places(part):
                yield _Place(place.copy, functools.partial(_always, (trait,)))
        level = [
            (trait, inner)
            for trait, part in level[:_MAX_PLACES]
            for _, inner in objects.parts_of(part)
        ]


def _own_places(value: Any) -> Iterator[_Place]:
    cls: Any = type(value)
    if objects.is_leaf(value):
        return
    if issubclass(cls, dict):
        yield _Place(functools.partial(_copy_dict, value), _item_traits, is_direct=True)
    elif issubclass(cls, list | set):
        yield _Place(functools.partial(_copy_items, value), functools.partial(_always, _CONTENT))
    if cls.__dictoffset__:
        attributes = object.__getattribute__(value, "__dict__")
        yield _Place(functools.partial(_copy_dict, attributes), _attribute_traits, is_direct=True)
    if slots_of(cls):
        yield _Place(functools.partial(_copy_slots, value), _attribute_traits, is_direct=True)


def _always(traits: tuple[str, ...], key: Any) -> tuple[str, ...]:
    return traits


def _item_traits(key: Any) -> tuple[str, ...]:
    return (f".{objects.name_of_key(key)}",)


def _attribute_traits(name: Any) -> tuple[str, ...]:
    return (f".{name}",)


def _copy_dict(items: dict[Any, Any]) -> dict[Any, Any]:
    try:
        return dict(islice(dict.items(items), _MAX_ITEMS))
    except RuntimeError:  # Another thread has just added to it.
        return {}


def _copy_items(items: list[Any] | set[Any]) -> dict[Any, Any]:
    """A large set is known by its size alone."""
    if isinstance(items, list):
        return {"items": list.__getitem__(items, slice(_MAX_ITEMS))}
    return {"items": set.copy(items) if len(items) <= _MAX_ITEMS else len(items)}


def _copy_slots(value: Any) -> dict[Any, Any]:
    cls: Any = type(value)
    copy = {}
    for name, slot in slots_of(cls).items():
        try:
            copy[name] = slot.__get__(value)
        except AttributeError:
            continue
    return copy


def _changed_keys(old: dict[Any, Any], new: dict[Any, Any]) -> Iterator[Any]:
    for key in old.keys() | new.keys():
        if not _are_equal([old.get(key, _MISSING)], [new.get(key, _MISSING)]):
            yield key


def _are_equal(old: list[Any], new: list[Any]) -> bool:
    """Members that are the same object are not compared, so this seldom runs an `__eq__`."""
    try:
        return old == new
    except Exception:  # An array, say, has no one answer.
        return False
