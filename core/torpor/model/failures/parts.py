"""One argument or attribute of an exception, in the value codec's form with three more tags.

    error   an exception inside another
    http    an object of an HTTP client, by its kind and its parts
    lost    what could not be stored, by the name of its type

Where the codec would refuse a whole value, this loses only the member that is at fault.
"""

import contextlib
import sys
from collections.abc import Callable, Mapping
from enum import Enum
from types import MappingProxyType
from typing import Any, cast

from torpor.model.failures import exchanges
from torpor.model.failures.lost import Lost, cut
from torpor.model.failures.redaction import (
    MASK,
    Redactor,
    as_text,
    is_secret_attribute,
    is_secret_header,
    is_secret_key,
    is_secret_pair,
)
from torpor.model.values.classes import Finder, is_instance, name_of
from torpor.model.values.encoding import Encoder, Json, RecordClass, TooLarge
from torpor.model.values.lenient import LenientDecoder
from torpor.model.values.records import dump_field, record_tag
from torpor.model.values.registry import by_class
from torpor.model.values.scalars import scalar_tag

_MOST_VISITS = 20_000
_LOST_WEIGHT = 60
_PLAIN_BASES: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    bytes: bytes.__bytes__,
    int: int.__int__,
    float: float.__float__,
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    dict: dict,
    MappingProxyType: dict,
}


class PartEncoder(Encoder):
    """Encodes the parts of one exception, with no credential in them."""

    __slots__ = ("_ancestors", "_redactor", "_visits", "_write_error")

    def __init__(self, redactor: Redactor, write_error: Callable[[BaseException], Json]) -> None:
        super().__init__(0)
        self._redactor = redactor
        self._write_error = write_error
        self._ancestors: set[int] = set()
        self._visits = 0

    def encode(self, name: str, value: Any, limit: float, depth: int) -> Json:
        """Never raises. `name` is the attribute's, and `limit` is about a number of bytes."""
        # This may be a part of an exception that is itself inside a part.
        outer_limit = self.limit
        outer_weight = self.weight
        self.limit = limit
        self.weight = 0
        try:
            return self._named(name, value, depth)
        except Exception:
            return self.lose(value)
        finally:
            self.limit = outer_limit
            self.weight = outer_weight

    def lose(self, value: Any) -> Json:
        lost = value if type(value) is Lost else Lost(type(value).__name__)
        # Plain data is lost only for its size, and printing it could take any time.
        # A class prints only its name, and an error only its message, which must be kept.
        if not isinstance(value, (*_PLAIN_BASES, BaseException, type)) and not _is_js_error(value):
            self._redactor.learn_repr(value, repr(lost))
        return {"$": "lost", "v": lost._what}

    def walk(self, value: Any, depth: int) -> Json:
        cls = type(value)
        if value is None or cls in (bool, int, float):
            return self._plain(value, depth)
        if cls is Lost or id(value) in self._ancestors:
            return self.lose(value)
        before = self.weight
        self._ancestors.add(id(value))
        try:
            return self._walk(value, depth)
        except Exception:
            self.weight = before + _LOST_WEIGHT
            if self.weight > self.limit or self._visits > _MOST_VISITS:
                raise TooLarge from None
            return self.lose(value)
        finally:
            self._ancestors.discard(id(value))

    def _walk(self, value: Any, depth: int) -> Json:
        cls = type(value)
        if cls is str:
            return self._plain(self._redactor.hide(value, _cut_long), depth)
        if cls is bytes or cls is bytearray:
            start = exchanges.take_body(bytes(value), self._redactor)
            hidden = self._redactor.hide(start.decode("utf-8", "surrogateescape"))
            return self._plain(cls(hidden.encode("utf-8", "surrogateescape")), depth)
        if tag := scalar_tag(cls):
            is_secret = tag.startswith("secret")
            return self.lose(value) if is_secret else self._plain(value, depth)
        self._visits += 1
        if self._visits > _MOST_VISITS:
            raise TooLarge
        if cls in (list, tuple) and is_secret_pair(value):
            return super().walk(cls([value[0], self._conceal(*value)]), depth)
        if cls in (dict, list, tuple, set, frozenset):
            return super().walk(value, depth)
        return self._object(value, depth)

    def _object(self, value: Any, depth: int) -> Json:
        cls = type(value)
        if isinstance(value, BaseException):
            return {"$": "error", "v": self._write_error(value)}
        if isinstance(value, Enum):
            return self._plain(value, depth)
        if kind := exchanges.library_kind(value):
            return self._http(kind, value, depth)
        if is_instance(value, "stripe", "StripeObject"):
            parts = {"class": name_of(cls), "fields": value.to_dict()}
            return {"$": "http", "v": ["stripe", super().walk(parts, depth)]}
        if cls in by_class or record_tag(cast(Any, cls)):
            return super().walk(value, depth)
        for base, convert in _PLAIN_BASES.items():
            if isinstance(value, base):
                return self._walk(convert(value), depth)
        if kind := exchanges.other_kind(value):
            return self._http(kind, value, depth)
        return self.lose(value)

    def _http(self, kind: str, value: Any, depth: int) -> Json:
        parts = exchanges.KINDS[kind].take(value, self._redactor)
        if kind in (":request", ":response"):
            self._redactor.learn_repr(value, f"<{type(value).__name__}>")
        return {"$": "http", "v": [kind, self._plain(parts, depth)]}

    def _plain(self, value: Any, depth: int) -> Json:
        """For a value that needs no redaction, or has had it."""
        encoder = Encoder(self.limit - self.weight)
        data = encoder.walk(value, depth)
        self.weight += encoder.weight
        return data

    def _head(self, tag: str, cls: type) -> dict[str, Json]:
        return Encoder(self.limit)._head(tag, cls)  # A class's name is never redacted.

    def _dict(self, value: dict[Any, Any], depth: int) -> Json:
        safe = {}
        for key, item in value.items():
            if isinstance(key, str):
                item = self._conceal(key, item) if is_secret_key(key) else item
                item = self._as_headers(item) if "header" in key.lower() else item
                key = self._redactor.hide_known(key)
            safe[key] = item
        return super()._dict(safe, depth)

    def _members(self, members: Any, depth: int, owner: RecordClass | None) -> Json:
        """Every one is looked at, since even a short text may be a credential."""
        key: Any
        for key, item in enumerate(members) if type(members) is list else members.items():
            if owner is None:
                members[key] = self.walk(item, depth)
            else:
                self.weight += len(key)
                members[key] = self._field(owner.cls, key, item, depth)
        return members

    def _field(self, cls: type, name: str, item: Any, depth: int) -> Json:
        data = self._named(name, item, depth)
        # A model's field may be of a type that only pydantic can write, such as HttpUrl.
        if has_loss(data) and not is_secret_attribute(name):
            text = dump_field(cls, name, item)
            if text is not None and self._redactor.hide(text) == text:
                return {"$": "field", "v": text}
        return data

    def _named(self, name: str, value: Any, depth: int) -> Json:
        if is_secret_attribute(name):
            value = self._conceal(name, value)
        return self.walk(self._as_headers(value) if "header" in name.lower() else value, depth)

    def _as_headers(self, value: Any) -> Any:
        if not isinstance(value, Mapping) or exchanges.library_kind(value):
            return value
        return {
            name: self._conceal(name, item) if is_secret_header(str(name)) else item
            for name, item in value.items()
        }

    def _conceal(self, name: Any, value: Any) -> Any:
        """What is stored for a value whose name says that it is a credential."""
        if isinstance(value, str | bytes):
            self._redactor.learn_header(as_text(name), value)
            return MASK
        if type(value) is Lost or value is None or isinstance(value, int):
            return value
        # A payment's {"authorization": {...}} is data, but a jar or a (user, password) is not.
        if isinstance(value, dict) and "cookie" not in str(name).lower():
            return value
        lost = Lost(type(value).__name__)
        self._redactor.learn_repr(value, repr(lost))
        return lost


def _is_js_error(value: Any) -> bool:
    """Under Pyodide, it is the argument of the exception that a JavaScript call raises."""
    return is_instance(value, "pyodide.ffi", "JsProxy") and hasattr(value, "message")


def _cut_long(text: str) -> str:
    return str(cut(text, exchanges.MAX_BODY))


def has_loss(data: Json) -> bool:
    if type(data) is dict:
        return data.get("$") == "lost" or any(map(has_loss, data.values()))
    return type(data) is list and any(map(has_loss, data))


class PartDecoder(LenientDecoder):
    """Decodes one part. `where` names it, as in "HTTPError.response"."""

    __slots__ = ("_read_error", "_where")

    def __init__(
        self, where: str, finder: Finder, read_error: Callable[[Json], BaseException]
    ) -> None:
        super().__init__(None)
        self._finder = finder
        self._where = where
        self._read_error = read_error

    def _tagged(self, data: dict[str, Json], depth: int) -> Any:
        if data["$"] == "error":
            return self._read_error(data["v"])
        if data["$"] == "lost":
            return Lost(str(data["v"]), self._where, str(data.get("text", "")))
        if data["$"] != "http":
            return super()._tagged(data, depth)
        kind, parts = data["v"]
        with contextlib.suppress(Exception):
            parts = self.walk(parts, depth)
            return _stripe_object(parts) if kind == "stripe" else exchanges.build(kind, parts)
        return Lost(f"{kind}, whose library is missing here,", self._where)


def _stripe_object(parts: dict[str, Any]) -> Any:
    cls: Any = Finder().find(parts["class"])
    if not issubclass(cls, sys.modules["stripe"].StripeObject):
        raise TypeError(cls)
    return cls.construct_from(parts["fields"], None)
