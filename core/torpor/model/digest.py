"""Canonical texts of values, their digests, and the frozen arguments that a step gets copies of.

Digests are stored in journals, so the text that is hashed must never change.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from json.encoder import encode_basestring_ascii as _quote
from types import NoneType
from typing import Any

from torpor.model.values.classes import short_name
from torpor.model.values.decoding import decode
from torpor.model.values.encoding import ATOMS, SAFE_INT, Encoder, Json
from torpor.model.values.json_text import json_writer
from torpor.model.values.records import NO_DEFAULT, RECORDS, REQUIRED, Field, fields_of
from torpor.model.values.registry import REGISTERED

_dump = json_writer(ascii_only=True, sort_keys=True, allow_nan=True)
_BLANK = blake2b(digest_size=8)
_CONSTANTS = {None: "null", True: "true", False: "false"}
_FEW = 4
"""A list of more atoms than this is worth a call of `_dump`."""
_UNORDERED = ("dict", "set", "frozenset")
_COMPOUND = (None, "dict", "tuple", "set", "frozenset", *RECORDS, REGISTERED)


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
    return _hash(_text(data))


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
    if value is None or cls is bool:
        return _CONSTANTS[value]
    return None


def canonical_text(tree: Json, tagged: bool) -> str:
    """The text of a live tree, which ignores order, modules, and fields at their defaults."""
    return _text(tree) if tagged else _dump(tree)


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


def _text(data: Json) -> str:
    """Compact JSON with sorted keys, in which each tagged part has only what counts of it."""
    return _WRITERS[type(data)](data)


def _list_text(items: list[Json]) -> str:
    if len(items) > _FEW and ATOMS.issuperset(map(type, items)):
        return _dump(items)
    texts = []
    for item in items:
        texts.append(_WRITERS[type(item)](item))
    return f"[{','.join(texts)}]"


def _dict_text(data: dict[str, Json]) -> str:
    tag = data.get("$")
    if tag is None:
        texts = []
        for key in sorted(data):
            item = data[key]
            texts.append(f"{_quote(key)}:{_WRITERS[type(item)](item)}")
        return f"{{{','.join(texts)}}}"
    body = data["v"]
    if "c" not in data:
        text = f"[{','.join(sorted(map(_text, body)))}]" if tag in _UNORDERED else _text(body)
        return f'{{"$":{_text(tag)},"v":{text}}}'
    cls = data["c"]
    if tag == REGISTERED:
        return f'{{"$":"{REGISTERED}","c":{_quote(short_name(cls) or cls)},"v":{_text(body)}}}'
    if tag == "enum":
        return f'{{"$":"enum","c":{_quoted_name(cls)},"v":{_dump(data.get("n", body))}}}'
    return _record_text(data)


def _record_text(data: dict[str, Json]) -> str:
    fields = data["v"]
    name, labels = _labels_of(data["c"], tuple(fields))
    texts = []
    for key, label, field in labels:
        item = fields[key]
        text = _WRITERS[type(item)](item)
        if field is REQUIRED or not _at_default(field, item, text, key in data.get("u", ())):
            texts.append(label + text)
    extra = _text(data["x"]) if "x" in data else "{}"
    return f'{{"$":"record","c":{name},"v":{{{",".join(texts)}}},"x":{extra}}}'


_WRITERS: dict[type, Callable[[Any], str]] = defaultdict(
    lambda: _dump,
    {
        str: _quote,
        int: repr,
        bool: _CONSTANTS.__getitem__,
        NoneType: _CONSTANTS.__getitem__,
        list: _list_text,
        dict: _dict_text,
    },
)
"""By the class of a part of a tree. The loops above use it in place of `_text`, to save a call."""


@functools.lru_cache(maxsize=1024)
def _labels_of(
    cls: type | str, keys: tuple[str, ...]
) -> tuple[str, list[tuple[str, str, Field | None]]]:
    """A record's quoted name, and for each of its fields in order: key, label and declaration."""
    declared = {} if isinstance(cls, str) else fields_of(cls)
    return _quoted_name(cls), [(key, f"{_quote(key)}:", declared.get(key)) for key in sorted(keys)]


@functools.lru_cache(maxsize=1024)
def _quoted_name(cls: type | str) -> str:
    return _quote(short_name(cls if isinstance(cls, str) else f":{cls.__name__}"))


def _at_default(field: Field | None, item: Json, text: str, unset: bool) -> bool:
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
    return _freeze(default)[0] == text
