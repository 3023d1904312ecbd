"""Canonical texts of values, their digests, and the frozen arguments that a step gets copies of.

A value is encoded once, as a live tree. Its text is written from that tree, and each copy is
decoded from it. The text is compact JSON with sorted keys, and leaves out what means nothing: the
order of a set, the module of a class, and a field that is at its default.

Digests are stored in journals, so the text that is hashed must never change.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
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
from torpor.model.values.scalars import scalar_tag

_dump = json_writer(ascii_only=True, sort_keys=True, allow_nan=True)
_BLANK = blake2b(digest_size=8)
_CONSTANTS = {None: "null", True: "true", False: "false"}
_FEW = 4
"""A list of more atoms than this is worth a call of `_dump`."""
_UNORDERED = ("dict", "set", "frozenset")
_COMPOUND = (None, "dict", "tuple", "set", "frozenset", *RECORDS, REGISTERED)

_Label = tuple[str, str, str | None, Field | None]
"""A field's name, the text before its value, its `_fixed_default_text`, and its declaration."""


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
            args.append(_thawed(kept))
        if not self._kwargs:
            return args, {}
        return args, {name: _thawed(kept) for name, kept in self._kwargs.items()}


def _thawed(kept: Any) -> Any:
    return decode(kept.tree) if type(kept) is Copy else kept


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
    """Its text, and a `Copy`, or the very value if it is an atom or cannot be stored."""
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
        if tag in _UNORDERED:
            return f'{{"$":"{tag}","v":[{",".join(sorted(map(_text, body)))}]}}'
        return f'{{"$":{_WRITERS[type(tag)](tag)},"v":{_WRITERS[type(body)](body)}}}'
    cls = data["c"]
    if tag == REGISTERED:
        return f'{{"$":"{REGISTERED}","c":{_quote(short_name(cls) or cls)},"v":{_text(body)}}}'
    if tag == "enum":
        return f'{{"$":"enum","c":{_quoted_name(cls)},"v":{_dump(data.get("n", body))}}}'
    return _record_text(data)


def _record_text(data: dict[str, Json]) -> str:
    fields = data["v"]
    opening, labels = _labels_of(data["c"], tuple(fields))
    texts = []
    for key, label, default_text, field in labels:
        item = fields[key]
        text = _WRITERS[type(item)](item)
        if default_text is None and _at_default(field, item, text, key in data.get("u", ())):
            continue
        if text != default_text:
            texts.append(label + text)
    extra = _text(data["x"]) if "x" in data else "{}"
    return f'{opening}{",".join(texts)}}},"x":{extra}}}'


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
"""By the class of a part of a tree. It is often used in place of `_text`, to save a call."""


@functools.lru_cache(maxsize=1024)
def _labels_of(cls: type | str, keys: tuple[str, ...]) -> tuple[str, list[_Label]]:
    """How the text of a record with these fields begins, and a label for each, in order."""
    declared = {} if isinstance(cls, str) else fields_of(cls)
    labels = []
    for key in sorted(keys):
        field = declared.get(key)
        labels.append((key, f"{_quote(key)}:", field and _fixed_default_text(field), field))
    return f'{{"$":"record","c":{_quoted_name(cls)},"v":{{', labels


def _fixed_default_text(field: Field) -> str | None:
    """Empty if it has no default. None if its default may be another one next time."""
    if field is REQUIRED:
        return ""
    cls = type(field.default)
    is_fixed = cls in ATOMS or issubclass(cls, Enum) or scalar_tag(cls) not in (None, "bytearray")
    return _freeze(field.default)[0] if is_fixed else None


@functools.lru_cache(maxsize=1024)
def _quoted_name(cls: type | str) -> str:
    return _quote(short_name(cls if isinstance(cls, str) else f":{cls.__name__}"))


def _at_default(field: Field | None, item: Json, text: str, unset: bool) -> bool:
    """`unset` alone does not tell: a model's default list can be changed in place."""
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
    is_empty = type(default) in (list, dict) and not default  # As most are.
    return text == (repr(default) if is_empty else _freeze(default)[0])
