"""Turns a value into JSON, with tags for what JSON lacks. docs/reference/values.md has the form.

JSON's own types stay as they are. Any other value becomes `{"$": tag, "v": body}`. A value that
cannot be stored, or is too deep or too large, is refused with `Unserializable`.
"""

import hashlib
import reprlib
import sys
from collections.abc import Iterator
from enum import Enum, Flag
from typing import Any, NamedTuple, TypeAlias, cast

from torpor.model.errors import Unserializable
from torpor.model.values.classes import name_of, type_arguments
from torpor.model.values.json_text import compact
from torpor.model.values.records import (
    dump_field,
    record_tag,
    simple_fields,
    take_apart,
    unset_if_simple,
)
from torpor.model.values.registry import REGISTERED, Registration, by_class
from torpor.model.values.remedies import is_row, remedy
from torpor.model.values.scalars import SCALARS, Unwritable, has_foreign_zone, scalar_tag

Json: TypeAlias = Any

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 100
SAFE_INT = 2**53 - 1

# The walk adds up a weight: one for a character and _ITEM for an item. The JSON has between a
# sixteenth and six times as many bytes, so only a value near the limit has to be measured.
_ITEM = 32
_RECORD = 16 * len('{"$":"model","c":"","v":{}}')
_SURELY_SMALL = MAX_BYTES // 6
_SURELY_LARGE = MAX_BYTES * 16
_SLICE = 256 * 1024
_SHORT = 1000
"""No encoder has anything to do for an ASCII text of fewer characters, except to weigh it."""

_LIMIT = f"the limit of {MAX_BYTES:,} bytes (2 MiB)"
_KEEP_ELSEWHERE = (
    "Keep large data elsewhere, and pass its address. With TORPOR_BLOBS set, a step's result may "
    "be larger."
)
_COLLECTIONS: dict[Any, str] = {tuple: "tuple", set: "set", frozenset: "frozenset"}


class TooDeep(Exception):
    pass


class TooLarge(Exception):
    pass


class _RecordClass(NamedTuple):
    """What is the same for all the records of a class."""

    tag: str
    head: dict[str, Json]
    weight: int
    simple_fields: tuple[str, ...] | None
    """Only for a model."""


def encode(value: Any, what: str = "The value") -> Json:
    """A fresh tree for `value`. Raises Unserializable, with a message that begins with `what`."""
    cls = type(value)
    if cls is str:
        if len(value) < _SURELY_SMALL and value.isascii():
            return value
    elif cls is int:
        if -SAFE_INT <= value <= SAFE_INT:
            return value
    elif value is None or cls is bool or (cls is float and value % 1 > 0):
        return value
    encoder = Encoder(_SURELY_LARGE)
    data = walk_or_explain(encoder, value, what)
    if encoder.weight > _SURELY_SMALL and (problem := oversize(data, what)):
        raise Unserializable(problem)
    return data


def walk_or_explain(encoder: "Encoder", value: Any, what: str, too_large: str = "") -> Json:
    """The encoder's tree. Raises Unserializable, with `too_large` if it passes its limit."""
    try:
        return encoder.walk(value, 0)
    except Unwritable as error:
        found, remedy, *path = error.args
        where = f"holds {found} at {''.join(reversed(path))}" if path else f"is {found}"
        raise Unserializable(f"{what} {where}, which cannot be stored. {remedy}") from None
    except (TooDeep, RecursionError):
        raise Unserializable(
            f"{what} is nested more than {MAX_DEPTH} levels deep, or contains itself."
        ) from None
    except TooLarge:
        message = too_large or f"{what} is larger than {_LIMIT}. {_KEEP_ELSEWHERE}"
        raise Unserializable(message) from None
    except Exception as error:
        raise Unserializable(f"{what} cannot be stored: reading it raised {error!r}.") from error


def size_of(data: Json) -> int:
    """The length of the compact JSON, in bytes of UTF-8."""
    return len(compact(data).encode("utf-8", "backslashreplace"))


def oversize(data: Json, what: str) -> str | None:
    """The message for data that is past the size limit."""
    size = size_of(data)
    if size <= MAX_BYTES:
        return None
    return f"{what} is {size:,} bytes when encoded, past {_LIMIT}. {_KEEP_ELSEWHERE}"


class Encoder:
    """One walk.

    With `live`, the tree holds classes instead of their names, and is not JSON. With `format_1`,
    it refuses what format 1 could not store, as that format's digests depend on it. In a live tree,
    a text or `bytes` past `longest` is held as it is, and only its hash counts in a digest.
    """

    __slots__ = ("_met", "format_1", "limit", "live", "longest", "tagged", "weight")

    def __init__(self, limit: float, live: bool = False, format_1: bool = False) -> None:
        self.limit = limit
        self.live = live
        self.format_1 = format_1
        self.longest = sys.maxsize
        self.weight = 0
        self.tagged = False
        self._met: dict[type, _RecordClass | str] = {}
        """A record's class or a scalar's tag, since a value often has many of one type."""

    def walk(self, value: Any, depth: int) -> Json:
        cls = type(value)
        if cls is str:
            self.weight += len(value)
            if self.weight > self.limit:
                raise TooLarge
            if len(value) > self.longest:
                return self._held(value)
            if value.isascii() or _is_unicode(value):
                return value
        elif cls is int:
            if -SAFE_INT <= value <= SAFE_INT:
                return value
        elif value is None or cls is bool:
            return value
        elif cls is float:
            # JavaScript would hand a whole float back as an integer.
            if value % 1 > 0:
                return value
        elif cls is dict:
            return self._dict(value, depth)
        elif cls is list:
            return self._items(value, depth)
        self.tagged = True
        met = self._met.get(cls)
        if isinstance(met, _RecordClass):
            return self._record(value, met, depth)
        if met is not None:
            return self._scalar(value, met, depth)
        if tag := _COLLECTIONS.get(cls):
            if cls is not tuple and set(map(type, value)) in ({str}, {int}):
                value = sorted(value)
            return {"$": tag, "v": self._items(value, depth)}
        if tag := scalar_tag(cls):
            self._met[cls] = tag
            return self._scalar(value, tag, depth)
        if cls in by_class and not self.format_1:
            return self._registered(value, by_class[cls], depth)
        if issubclass(cls, Enum):
            return self._enum(value, depth)
        tag = record_tag(cast(Any, cls))
        if tag and not is_row(cls):
            return self._record(value, self._meet(cls, tag), depth)
        raise Unwritable(f"a value of type {_type_name(cls)}", remedy(value))

    def _scalar(self, value: Any, tag: str, depth: int) -> Json:
        if tag in ("bytes", "bytearray") and len(value) > self.limit:
            raise TooLarge  # Before its base64 takes up more memory than it does itself.
        if type(value) is bytes and len(value) > self.longest:
            return self._held(value)
        data = {"$": tag, "v": self.walk(SCALARS[tag].write(value), depth)}
        if tag in ("datetime", "time") and has_foreign_zone(value):
            if self.format_1:
                raise Unwritable(f"a {tag} in a zone that is not a ZoneInfo", "")
            if self.live:
                data["o"] = value  # A step's argument keeps its own zone, with its methods.
        return data

    def _held(self, value: str | bytes) -> Json:
        self.tagged = True
        hashed = hashlib.sha256()
        for piece in slices(value):
            hashed.update(piece)
        # In a tuple, which no JSON from outside can hold.
        return {"$": f"held {type(value).__name__}", "v": hashed.hexdigest(), "o": (value,)}

    def _registered(self, value: Any, registration: Registration, depth: int) -> Json:
        inner = self._enter(1, depth)
        self.weight += _RECORD + len(registration.name)
        try:
            storable = registration.encode(value)
        except Exception as error:
            found = f"a value of type {_type_name(type(value))}"
            raise Unwritable(found, f"Its registered encode raised {error!r}.") from error
        data = {"$": REGISTERED, "c": registration.name, "v": self.walk(storable, inner)}
        if self.live:
            data["o"] = registration
        return data

    def _enter(self, items: int, depth: int) -> int:
        self.weight += _ITEM * items
        if self.weight > self.limit:
            raise TooLarge
        if depth >= MAX_DEPTH:
            raise TooDeep
        return depth + 1

    def _items(self, items: Any, depth: int) -> list[Json]:
        depth = self._enter(len(items), depth)
        walk = self.walk
        out: list[Json] = []
        try:
            for item in items:
                out.append(walk(item, depth))
        except Unwritable as error:
            error.args += (f"[{len(out)}]",)
            raise
        return out

    def _dict(self, value: dict[Any, Any], depth: int) -> Json:
        depth = self._enter(len(value), depth)
        walk = self.walk
        plain = True
        characters = 0
        for key in value:
            # JavaScript moves keys that are all digits to the front.
            if (
                type(key) is not str
                or (key < ":" and (key == "$" or key.isdigit()))
                or not (key.isascii() or _is_unicode(key))
            ):
                plain = False
                break
            characters += len(key)
        try:
            if plain:
                self.weight += characters
                out = {}
                for key, item in value.items():
                    out[key] = walk(item, depth)
                return out
            self.tagged = True
            pairs = []
            for key, item in value.items():
                pairs.append([walk(key, depth), walk(item, depth)])
            return {"$": "dict", "v": pairs}
        except Unwritable as error:
            error.args += (f"[{reprlib.repr(key)}]",)
            raise

    def _head(self, tag: str, cls: type) -> dict[str, Json]:
        if self.live:
            return {"$": tag, "c": cls}
        data: dict[str, Json] = {"$": tag, "c": self.walk(name_of(cls), 0)}
        if "[" in cls.__name__ and (arguments := type_arguments(cls)):
            data["g"] = self.walk(arguments, 0)
        return data

    def _enum(self, member: Enum, depth: int) -> Json:
        data = self._head("enum", type(member))
        names = (member._name_ or "").split("|") if isinstance(member, Flag) else [member._name_]
        if all(name in type(member).__members__ for name in names):
            data["n"] = self.walk(member._name_, depth)
        elif not isinstance(member, Flag):
            raise Unwritable(f"an undeclared member of {type(member).__name__}", "Use its .value.")
        try:
            data["v"] = self.walk(member._value_, depth)
        except Unwritable:
            data["v"] = data["n"]  # The value is only for display.
        return data

    def _meet(self, cls: type, tag: str) -> _RecordClass:
        before = self.weight
        head = self._head(tag, cls)
        names = simple_fields(cls) if tag == "model" else None
        met = self._met[cls] = _RecordClass(tag, head, _RECORD + self.weight - before, names)
        self.weight = before
        return met

    def _record(self, value: Any, met: _RecordClass, depth: int) -> Json:
        self.weight += met.weight
        data = met.head.copy()
        unset = unset_if_simple(value, met.simple_fields) if met.simple_fields else None
        if unset is not None:
            inner = self._enter(len(value.__dict__), depth)
            data["v"] = self._fields(type(value), value.__dict__.copy(), inner)
            if unset:
                data["u"] = self.walk(unset, depth)
            return data
        state = take_apart(value, met.tag)
        inner = self._enter(len(state.fields), depth)
        data["v"] = self._fields(type(value), state.fields, inner)
        if state.extra:
            data["x"] = self.walk(state.extra, depth)
        if state.private:
            data["p"] = self.walk(state.private, depth)
        if state.unset:
            data["u"] = self.walk(state.unset, depth)
        return data

    def _fields(self, cls: type, fields: dict[str, Any], depth: int) -> dict[str, Json]:
        """Encode them in place. Most stay as they are, and are not worth a call of `walk`."""
        for name, item in fields.items():
            self.weight += len(name)
            kind = type(item)
            if kind is str and len(item) < _SHORT and item.isascii():
                self.weight += len(item)
            elif not (item is None or (kind is int and -SAFE_INT <= item <= SAFE_INT)):
                try:
                    fields[name] = self.walk(item, depth)
                except Unwritable as error:
                    if (text := dump_field(cls, name, item)) is None:
                        error.args += (f".{name}",)
                        raise
                    fields[name] = {"$": "field", "v": self.walk(text, depth)}
        return fields


def slices(long: str | bytes) -> Iterator[bytes | memoryview]:
    """Its bytes, in pieces of at most a megabyte, so that it is never copied whole."""
    for start in range(0, len(long), _SLICE):
        if isinstance(long, str):
            yield long[start : start + _SLICE].encode("utf-8", "surrogatepass")
        else:
            yield memoryview(long)[start : start + _SLICE]


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _type_name(cls: type) -> str:
    return cls.__qualname__ if cls.__module__ == "builtins" else name_of(cls).replace(":", ".")
