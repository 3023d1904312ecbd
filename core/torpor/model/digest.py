"""Canonical texts of values, their digests, and the frozen arguments that a step gets copies of.

Digests are stored in journals, so the text that is hashed must never change.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from json.encoder import encode_basestring_ascii as _quote
from typing import Any

from torpor.model.values.classes import short_name
from torpor.model.values.decoding import decode
from torpor.model.values.encoding import SAFE_INT, Encoder, Json
from torpor.model.values.json_text import json_writer
from torpor.model.values.records import NO_DEFAULT, REQUIRED, Field, fields_of
from torpor.model.values.registry import REGISTERED

_dump = json_writer(ascii_only=True, sort_keys=True, allow_nan=True)
_BLANK = blake2b(digest_size=8)
_NESTED = frozenset({list, dict})
_UNORDERED = ("dict", "set", "frozenset")
_COMPOUND = (None, "dict", "tuple", "set", "frozenset", "record", REGISTERED)


class Copy:
    """A storable argument, encoded."""

    __slots__ = ("tree",)

    def __init__(self, tree: Json) -> None:
        self.tree = tree


class Frozen:
    """The arguments of one call, as they were when it was made."""

    __slots__ = ("_args", "_kwargs", "digest")

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], digest: str = "") -> None:
        self.digest = digest
        """Only under format 1."""
        self._args = args
        self._kwargs = kwargs

    def thaw(self) -> tuple[list[Any], dict[str, Any]]:
        """A fresh copy of each storable argument, and the very object for any other."""
        args = []
        for kept in self._args:
            args.append(decode(kept.tree) if type(kept) is Copy else kept)
        if not self._kwargs:
            return args, {}
        return args, {k: decode(v.tree) if type(v) is Copy else v for k, v in self._kwargs.items()}


def freeze(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Frozen:
    """Freeze a call's arguments, and digest them as format 1 does."""
    texts = []
    kept = []
    named = {}
    for value in args:
        text, held = _freeze(value, format_1=True)
        texts.append(text)
        kept.append(held)
    if kwargs:
        labelled = []
        for name, value in kwargs.items():
            text, named[name] = _freeze(value, format_1=True)
            labelled.append(f"{_quote(name)}={text}")
        texts += sorted(labelled)
    return Frozen(kept, named, _hash(",".join(texts)))


def digest(value: Any) -> str:
    """64 bits, as 16 hexadecimal digits."""
    return _hash(_freeze(value)[0])


def digest_encoded(data: Json) -> str:
    """The digest of what `data` encodes. With no class at hand, defaults are guessed at."""
    return _hash(_dump(_canonical(data)))


def _hash(text: str) -> str:
    hashed = _BLANK.copy()
    hashed.update(text.encode())
    return hashed.hexdigest()


def text_of_atom(value: Any) -> str | None:
    """The canonical text of a value that needs no encoding and no copy. Otherwise None."""
    cls = type(value)
    if cls is str and value.isascii():
        return _quote(value)
    if cls is int and abs(value) <= SAFE_INT:
        return repr(value)
    if value is None:
        return "null"
    if cls is bool:
        return "true" if value else "false"
    return None


def canonical_text(tree: Json, tagged: bool) -> str:
    """The text of a live tree, which ignores order, modules, and fields at their defaults."""
    return _dump(_canonical(tree) if tagged else tree)


def _freeze(value: Any, format_1: bool = False) -> tuple[str, Any]:
    text = text_of_atom(value)
    if text is not None:
        return text, value
    encoder = Encoder(math.inf, live=True, format_1=format_1)
    try:
        tree = encoder.walk(value, 0)
        return canonical_text(tree, encoder.tagged), Copy(tree)
    except Exception:
        return f"<{type(value).__name__}>", value


def _canonical(data: Json) -> Json:
    if type(data) is list:
        return [_canonical(item) if type(item) in _NESTED else item for item in data]
    if type(data) is not dict:
        return data
    tag = data.get("$")
    if tag is None:
        return {key: _canonical(item) for key, item in data.items()}
    if "c" not in data:
        body = data["v"]
        if type(body) in _NESTED:
            body = _canonical(body)
        if tag in _UNORDERED:
            body = sorted(body, key=_dump)
        return {"$": tag, "v": body}
    cls = data["c"]
    if tag == REGISTERED:
        return {"$": tag, "c": short_name(cls) or cls, "v": _canonical(data["v"])}
    name = _name_of(cls)
    if tag == "enum":
        return {"$": tag, "c": name, "v": data.get("n", data["v"])}
    declared = {} if type(cls) is str else fields_of(cls)
    unset = data.get("u", ())
    fields = {}
    for key, item in data["v"].items():
        if type(item) in _NESTED:
            item = _canonical(item)
        field = declared.get(key)
        if field is REQUIRED or not _at_default(field, item, key in unset):
            fields[key] = item
    extra = _canonical(data["x"]) if "x" in data else {}
    return {"$": "record", "c": name, "v": fields, "x": extra}


@functools.lru_cache(maxsize=1024)
def _name_of(cls: type | str) -> str:
    return short_name(cls if isinstance(cls, str) else f":{cls.__name__}")


def _at_default(field: Field | None, item: Json, unset: bool) -> bool:
    """`unset` alone does not tell: a model's default list can be changed in place."""
    if field is not None and field.default is None:
        return item is None
    compound = type(item) is list or (type(item) is dict and item.get("$") in _COMPOUND)
    if field is None:
        return unset and not compound
    if field.default is not NO_DEFAULT:
        default = field.default
    elif field.factory is None:
        return False
    elif not compound:
        # A factory of ids or times gives something else each time, so it cannot be asked.
        return unset
    else:
        try:
            default = field.factory({})
        except Exception:  # It depends on other fields.
            return False
    return _freeze(default)[0] == (text_of_atom(item) or _dump(item))
