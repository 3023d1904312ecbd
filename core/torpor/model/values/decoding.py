"""Turns an encoded tree back into a value. The tree may be malformed.

`Decoder` walks the tree, and rebuilds each `{"$": tag, "v": body}` by its tag. It needs every class
that the tree names. `lenient` has the walks that do without.
"""

import contextlib
import functools
import json
import operator
from datetime import datetime, time
from enum import Enum, Flag
from typing import Any, cast

from torpor.model.blobs import BLOB, Fetched
from torpor.model.errors import BadInput, TorporError, UnknownClass
from torpor.model.values.classes import Finder, short_name
from torpor.model.values.encoding import ATOMS, MAX_DEPTH, Json, oversize
from torpor.model.values.hints import Hint
from torpor.model.values.plans import plan_of
from torpor.model.values.records import (
    RECORDS,
    ClassChanged,
    State,
    dropped_fields,
    load_field,
    rebuild,
    record_tag,
)
from torpor.model.values.registry import REGISTERED, Registration, by_class, by_name
from torpor.model.values.scalars import SCALARS

_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_WITH_CLASS = (*RECORDS, "enum", REGISTERED)


def decode(data: Json, hint: Hint | None = None) -> Any:
    """Fresh objects for `data`. Raises UnknownClass, or BadInput if the data is malformed."""
    return data if type(data) in ATOMS else Decoder(hint).run(data)


def check_size(data: Json) -> None:
    """Raises BadInput if data from outside is too large, or cannot be written as JSON."""
    try:
        problem = oversize(data, "The value")
    except (TypeError, ValueError, RecursionError) as error:
        raise _malformed(error) from None
    if problem:
        raise BadInput(problem)


def _malformed(error: Exception) -> BadInput:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    return BadInput(f"The encoded value is malformed: {cause[:200]}.")


def expect(part: Any, cls: type) -> Any:
    """The part, if it is of exactly that class. Otherwise raises TypeError."""
    if type(part) is not cls:
        raise TypeError(f"it has a {type(part).__name__} in place of a {cls.__name__}")
    return part


def _text_in(part: Json) -> str:
    """A text, which a live tree may hold in place of its encoding."""
    is_held = type(part) is dict and type(part.get("o")) is tuple
    return cast(str, expect(part["o"][0] if is_held else part, str))


def _unset_in(data: dict[str, Json]) -> list[str]:
    names: list[str] = expect(data.get("u", []), list)
    for name in names:
        expect(name, str)
    return names


class Decoder:
    """One walk, which gives the classes that were stored, or raises."""

    __slots__ = ("_exact", "_finder", "_found", "_hint")

    def __init__(self, hint: Hint | None, exact: bool = False) -> None:
        self._hint = hint
        self._exact = exact
        self._finder: Finder | None = None
        self._found: dict[str, type | None] = {}

    def run(self, data: Json) -> Any:
        """Fresh objects for a whole tree. Raises UnknownClass, or BadInput if it is malformed."""
        try:
            return self.walk(data, 0)
        except TorporError:
            raise
        except Exception as error:
            raise _malformed(error) from None

    def walk(self, data: Json, depth: int) -> Any:
        """The value of a part that is inside `depth` others."""
        cls = type(data)
        if cls is dict:
            if "$" in data:
                return self._tagged(data, depth)
            if depth >= MAX_DEPTH:
                raise _too_deep()
            members = data.copy()
            for key, item in data.items():
                if type(item) not in ATOMS:
                    members[key] = self.walk(item, depth + 1)
            return members
        if cls is list:
            if depth >= MAX_DEPTH:
                raise _too_deep()
            items = []
            for item in data:
                items.append(item if type(item) in ATOMS else self.walk(item, depth + 1))
            return items
        if cls in ATOMS:
            return data
        if cls is Fetched and data.decode:
            decode_large = data.decode
            data.decode = None
            return decode_large(self._hint)
        raise TypeError(f"a {cls.__name__} is not JSON")

    def _tagged(self, data: dict[str, Json], depth: int) -> Any:
        tag = data["$"]
        body = data["v"]
        if tag in RECORDS and depth < MAX_DEPTH:
            return self.record(data, depth)
        if len(data) > 2 and tag not in _WITH_CLASS:
            if type(data.get("o")) in (datetime, time):  # Only a live tree can hold one.
                return data["o"]
            if type(data.get("o")) is tuple:  # Likewise.
                return data["o"][0]
            raise ValueError(f"the tag {tag!r} has other keys than its content")
        if tag in SCALARS:
            if type(body) is str:
                return self.scalar(tag, body)
            if type(body) is dict and body["$"] == "str" and len(body) == 2:
                body = self.scalar("str", expect(body["v"], str))
            return self.scalar(tag, _text_in(body))
        if tag in _COLLECTIONS:
            return self.collection(tag, self.walk(expect(body, list), depth))
        if tag == "enum":
            return self.enum(data, depth)
        if depth >= MAX_DEPTH:
            raise _too_deep()
        if tag == "dict":
            pairs = []
            for pair in expect(body, list):
                key, item = expect(pair, list)
                pairs.append((self.walk(key, depth + 1), self.walk(item, depth + 1)))
            return self.mapping(pairs, body)
        if tag == REGISTERED:
            return self.registered(data, self.walk(body, depth + 1))
        if tag == BLOB and type(self) is Decoder:
            raise BadInput("It is a large value, and TORPOR_BLOBS is not set. Set it as it was.")
        raise ValueError(f"{tag!r} is not a tag that this version of Torpor knows")

    def scalar(self, tag: str, text: str) -> Any:
        return SCALARS[tag].read(text)

    def collection(self, tag: str, items: list[Any]) -> Any:
        return _COLLECTIONS[tag](items)

    def mapping(self, pairs: list[tuple[Any, Any]], written: Json) -> Any:
        return dict(pairs)

    def enum(self, data: dict[str, Json], depth: int) -> Any:
        cls = self._class(data)
        if not issubclass(cls, Enum):
            raise _class_changed(data, "it is no longer an enum")
        is_flag = issubclass(cls, Flag)
        try:
            if "n" not in data and is_flag:
                return cls(expect(self.walk(data["v"], depth), int))
            name = expect(data.get("n"), str)
            if not is_flag:
                return cls.__members__[name]
            return functools.reduce(operator.or_, map(cls.__members__.__getitem__, name.split("|")))
        except (KeyError, TypeError, ValueError):
            raise _class_changed(data, f"it has no member {data.get('n', data['v'])!r}") from None

    def record(self, data: dict[str, Json], depth: int) -> Any:
        cls = self._class(data)
        stored = data["v"]
        plan = plan_of(cls)
        has_only_fields = type(stored) is dict and "p" not in data and "x" not in data
        if plan and has_only_fields and tuple(stored) == plan.names:
            fields = self._fields(data, stored, depth, cls)
            return plan.rebuild(fields, _unset_in(data) if "u" in data else ())
        if record_tag(cls) is None:
            raise _class_changed(
                data, "it is no longer a dataclass, a named tuple or a pydantic model"
            )
        return self._rebuild(cls, data, self._state(data, depth, cls))

    def registered(self, data: dict[str, Json], storable: Any) -> Any:
        registration = self._registration(data)
        try:
            return registration.decode(storable)
        except Exception as error:
            raise UnknownClass(
                f"The registered decode of {registration.name} raised {error!r} for a stored "
                "value. While runs hold its values, it must read all that its encode ever gave."
            ) from None

    def _registration(self, data: dict[str, Json]) -> Registration:
        if type(data.get("o")) is Registration:  # Only a live tree can hold one.
            return cast(Registration, data["o"])
        name = expect(data["c"], str)
        if name in by_name:
            return by_name[name]
        with contextlib.suppress(UnknownClass, KeyError):
            return by_class[self._class(data)]  # It has been moved or renamed.
        raise UnknownClass(
            f"No type is registered as {name}. Call torpor.register_type() for it at the top of "
            f"the workflow's file, with name={name!r}."
        )

    def _rebuild(self, cls: type, data: dict[str, Json], state: State) -> Any:
        try:
            return rebuild(cls, state)
        except Exception as error:
            raise _class_changed(
                data, str(error) if type(error) is ClassChanged else repr(error)
            ) from None

    def _state(self, data: dict[str, Json], depth: int, cls: type | None) -> State:
        stored = expect(data["v"], dict)
        unset = _unset_in(data)
        # These are not even decoded, as their classes may have gone with them.
        if cls and (dropped := dropped_fields(cls, stored, unset)):
            stored = {name: item for name, item in stored.items() if name not in dropped}
        return State(
            self._fields(data, stored, depth, cls),
            self._attributes(data["p"], depth) if "p" in data else {},
            self._attributes(data["x"], depth) if "x" in data else {},
            unset,
        )

    def _fields(
        self, data: dict[str, Json], stored: dict[str, Json], depth: int, cls: type | None
    ) -> dict[str, Any]:
        fields = stored.copy()
        for name, item in stored.items():
            if type(item) in ATOMS:
                continue
            if type(item) is not dict or "$" not in item:
                fields[name] = self.walk(item, depth + 1)
            elif item["$"] == "field" and len(item) == 2:
                fields[name] = self.field(data, cls, name, _text_in(item["v"]))
            else:
                fields[name] = self._tagged(item, depth + 1)
        return fields

    def _attributes(self, part: Json, depth: int) -> Any:
        if expect(part, dict).get("$", "dict") != "dict":
            raise TypeError("a record's attributes are not a dict")
        return self.walk(part, depth)

    def field(self, data: dict[str, Json], cls: type | None, name: str, text: str) -> Any:
        if cls is None:
            return json.loads(text, parse_constant=str)
        try:
            return load_field(cls, name, text)
        except Exception:
            raise _class_changed(
                data, f"its field {name!r} no longer takes the stored value"
            ) from None

    def _class(self, data: dict[str, Json]) -> type:
        name = data["c"]
        if type(name) is not str and isinstance(name, type):  # Only a live tree can hold one.
            return name
        key = f"{name} {data['g']}" if "g" in data else name
        if key not in self._found:
            self._finder = self._finder or Finder(self._hint, self._exact)
            self._found[key] = self._finder.find(expect(name, str), data.get("g"))
        cls = self._found[key]
        if cls is None:
            raise _missing(name)
        return cls


def _too_deep() -> BadInput:
    return BadInput(f"The value is nested more than {MAX_DEPTH} levels deep.")


def _missing(name: str) -> UnknownClass:
    if "<locals>" in name:
        where = "is defined inside a function"
        remedy = "Define it at the top of a module"
    else:
        where = f"was not found in the module {name.partition(':')[0]}"
        remedy = "Import that module at the top of the workflow's file, put the class back"
    return UnknownClass(
        f"The class {short_name(name)} {where}. {remedy}, or name it in the annotation of the "
        "function that returns or takes the value."
    )


def _class_changed(data: dict[str, Json], how: str) -> UnknownClass:
    name = data["c"].__name__ if isinstance(data["c"], type) else short_name(data["c"])
    return UnknownClass(
        f"The class {name} no longer fits a stored value: {how}. While runs hold its values, a "
        "class must keep its fields and members, and a new field needs a default."
    )
