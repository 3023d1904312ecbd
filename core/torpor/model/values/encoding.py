"""Turns a value into JSON, with tags for what JSON lacks. docs/reference/values.md has the form.

JSON's own types stay as they are. Any other value becomes `{"$": tag, "v": body}`. A value that
cannot be stored, or is too deep or too large, is refused with `Unserializable`.
"""

import hashlib
import reprlib
import sys
from collections.abc import Iterator
from enum import Enum, Flag
from typing import Any, TypeAlias

from torpor.model.errors import Unserializable
from torpor.model.values.classes import name_of, type_arguments
from torpor.model.values.json_text import compact
from torpor.model.values.plans import plan_of
from torpor.model.values.records import dump_field, fields_of, record_tag, take_apart
from torpor.model.values.registry import REGISTERED, Registration, by_class
from torpor.model.values.remedies import is_row, remedy
from torpor.model.values.scalars import SCALARS, Unwritable, has_foreign_zone, scalar_tag

Json: TypeAlias = Any

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 100
SAFE_INT = 2**53 - 1
ATOMS = frozenset({str, int, float, bool, type(None)})
"""The classes of JSON's values that have no parts."""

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
    """The walk has passed `MAX_DEPTH`."""


class TooLarge(Exception):
    """The walk's weight has passed its limit."""


class RecordClass:
    """What is the same for all the records of a class, in one walk."""

    __slots__ = ("characters", "cls", "head", "plan", "tag", "weight")

    def __init__(self, cls: type, tag: str, head: dict[str, Json], weight: int) -> None:
        self.cls = cls
        self.tag = tag
        self.head = head
        """The keys that say what it is."""
        self.weight = weight
        """Apart from its fields."""
        self.characters = len("".join(fields_of(cls)))
        """In the names of its fields."""
        self.plan = plan_of(cls)


def encode(value: Any, what: str = "The value") -> Json:
    """A fresh tree for `value`. Raises Unserializable, with a message that begins with `what`."""
    cls = type(value)
    if cls is str:
        if len(value) < _SURELY_SMALL and value.isascii():
            return value
    elif cls is int:
        if abs(value) <= SAFE_INT:
            return value
    elif value is None or cls is bool or (cls is float and value % 1 > 0):
        return value
    encoder = Encoder(_SURELY_LARGE)
    data = walk_or_explain(encoder, value, what)
    problem = oversize(data, what) if encoder.weight > _SURELY_SMALL else None
    if problem:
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

    __slots__ = ("_records", "_tags", "format_1", "limit", "live", "longest", "tagged", "weight")

    def __init__(
        self, limit: float, live: bool = False, format_1: bool = False, longest: int = sys.maxsize
    ) -> None:
        self.limit = limit
        self.live = live
        self.format_1 = format_1
        self.longest = longest
        self.weight = 0
        self.tagged = False
        # A value often has many parts of one class, so each class is looked into only once.
        self._records: dict[type, RecordClass] = {}
        self._tags: dict[type, str] = {}

    def walk(self, value: Any, depth: int) -> Json:
        """The tree of a value that is inside `depth` others."""
        cls = type(value)
        if cls is dict:
            return self._dict(value, depth)
        if cls is list:
            return self._items(value, depth)
        if cls in self._records:
            return self._record(value, self._records[cls], depth)
        if cls is str:
            self.weight += len(value)
            if self.weight > self.limit:
                raise TooLarge
            if len(value) > self.longest:
                return self._held(value)
            if value.isascii() or _is_unicode(value):
                return value
        elif cls is int:
            if abs(value) <= SAFE_INT:
                return value
        elif cls is float:
            # JavaScript would hand a whole float back as an integer.
            if value % 1 > 0:
                return value
        elif value is None or cls is bool:
            return value
        if cls in self._tags:
            return self._scalar(value, self._tags[cls], depth)
        return self._tagged(value, cls, depth)

    def _tagged(self, value: Any, cls: Any, depth: int) -> Json:
        """A value that JSON lacks. A record's or a scalar's class comes here only once."""
        self.tagged = True
        if tag := _COLLECTIONS.get(cls):
            if cls is not tuple and set(map(type, value)) in ({str}, {int}):
                value = sorted(value)
            return {"$": tag, "v": self._items(value, depth)}
        if tag := scalar_tag(cls):
            self._tags[cls] = tag
            return self._scalar(value, tag, depth)
        if cls in by_class and not self.format_1:
            return self._registered(value, by_class[cls], depth)
        if issubclass(cls, Enum):
            return self._enum(value, depth)
        tag = record_tag(cls)
        if tag and not is_row(cls):
            return self._record(value, self._meet(cls, tag), depth)
        raise Unwritable(f"a value of type {_type_name(cls)}", remedy(value))

    def _scalar(self, value: Any, tag: str, depth: int) -> Json:
        if tag in {"bytes", "bytearray"}:
            if len(value) > self.limit:
                raise TooLarge  # Before its base64 takes up more memory than it does itself.
            if tag == "bytes" and len(value) > self.longest:
                return self._held(value)
        data = {"$": tag, "v": self.walk(SCALARS[tag].write(value), depth)}
        if tag in {"datetime", "time"} and has_foreign_zone(value):
            if self.format_1:
                raise Unwritable(f"a {tag} in a zone that is not a ZoneInfo", "")
            if self.live:
                data["o"] = value  # A step's argument keeps its own zone, with its methods.
        return data

    def _held(self, value: str | bytes) -> Json:
        """A live tree's part for a text or `bytes` past `longest`."""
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
        """Weigh a container of so many items, and give their depth."""
        self.weight += _ITEM * items
        if self.weight > self.limit:
            raise TooLarge
        if depth >= MAX_DEPTH:
            raise TooDeep
        return depth + 1

    def _items(self, items: Any, depth: int) -> list[Json]:
        trees: list[Json] = self._members([*items], self._enter(len(items), depth), None)
        return trees

    def _dict(self, value: dict[Any, Any], depth: int) -> Json:
        depth = self._enter(len(value), depth)
        characters = 0
        for key in value:
            # JavaScript moves keys that are all digits to the front.
            if (
                type(key) is not str
                or (key < ":" and (key == "$" or key.isdigit()))
                or not (key.isascii() or _is_unicode(key))
            ):
                return self._pairs(value, depth)
            characters += len(key)
        self.weight += characters
        return self._members(value.copy(), depth, None)

    def _pairs(self, value: dict[Any, Any], depth: int) -> Json:
        """A dict that has a key which JSON cannot have."""
        self.tagged = True
        pairs = []
        for key, item in value.items():
            try:
                pairs.append([self.walk(key, depth), self.walk(item, depth)])
            except Unwritable as error:
                error.args += (f"[{reprlib.repr(key)}]",)
                raise
        return {"$": "dict", "v": pairs}

    def _members(self, members: Any, depth: int, owner: RecordClass | None) -> Json:
        """Encode in place a copy of a list, of a dict, or of the fields of an `owner`.

        Most members stay as they are, and are not worth a call of `walk`.
        """
        characters = 0 if owner is None else owner.characters
        records = self._records
        key: Any
        for key, item in enumerate(members) if type(members) is list else members.items():
            cls = type(item)
            if cls is str:
                length = len(item)
                if length < _SHORT and item.isascii():
                    characters += length
                    continue
            elif item is None or (cls is int and abs(item) <= SAFE_INT):
                continue
            try:
                if cls in records:
                    members[key] = self._record(item, records[cls], depth)
                else:
                    members[key] = self.walk(item, depth)
            except Unwritable as error:
                text = dump_field(owner.cls, key, item) if owner else None
                if text is None:
                    error.args += (f".{key}" if owner else f"[{reprlib.repr(key)}]",)
                    raise
                members[key] = {"$": "field", "v": self.walk(text, depth)}
        self.weight += characters
        if self.weight > self.limit:
            raise TooLarge
        return members

    def _head(self, tag: str, cls: type) -> dict[str, Json]:
        if self.live:
            return {"$": tag, "c": cls}
        data: dict[str, Json] = {"$": tag, "c": self.walk(name_of(cls), 0)}
        if "[" in cls.__name__ and (arguments := type_arguments(cls)):
            data["g"] = self.walk(arguments, 0)
        return data

    def _enum(self, member: Enum, depth: int) -> Json:
        cls = type(member)
        data = self._head("enum", cls)
        if isinstance(member, Flag):
            has_name = cls.__members__.keys() >= set((member._name_ or "").split("|"))
        elif member._name_ in cls.__members__:
            has_name = True
        else:
            raise Unwritable(f"an undeclared member of {cls.__name__}", "Use its .value.")
        if has_name:
            data["n"] = self.walk(member._name_, depth)
        try:
            data["v"] = self.walk(member._value_, depth)
        except Unwritable:
            data["v"] = data["n"]  # The value is only for display.
        return data

    def _meet(self, cls: type, tag: str) -> RecordClass:
        """Look into a class. Its name is weighed with each of its records, and not here."""
        before = self.weight
        head = self._head(tag, cls)
        known = self._records[cls] = RecordClass(cls, tag, head, _RECORD + self.weight - before)
        self.weight = before
        return known

    def _record(self, value: Any, known: RecordClass, depth: int) -> Json:
        self.weight += known.weight
        data = known.head.copy()
        unset = known.plan.unset_in(value) if known.plan else None
        if unset is not None:
            fields = value.__dict__.copy()
            data["v"] = self._members(fields, self._enter(len(fields), depth), known)
        else:
            state = take_apart(value, known.tag)
            data["v"] = self._members(state.fields, self._enter(len(state.fields), depth), known)
            if state.extra:
                data["x"] = self.walk(state.extra, depth)
            if state.private:
                data["p"] = self.walk(state.private, depth)
            unset = state.unset
        if unset:
            # Not by `walk`, which may put a hash in place of a long list. A digest reads these.
            data["u"] = self._members([*unset], self._enter(len(unset), depth), None)
        return data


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
