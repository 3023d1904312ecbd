"""Reads an encoded tree where its classes may be missing.

Each walk here is a `Decoder` that does something else with a class: `decode_or_plain` does without
one that is unknown, and `to_plain` and `check` need none.
"""

import json
from typing import Any

from torpor.model.errors import BadInput, UnknownClass
from torpor.model.values.decoding import Decoder, check_size, expect
from torpor.model.values.encoding import ATOMS, MAX_BYTES, Json
from torpor.model.values.hints import Hint
from torpor.model.values.records import State, record_tag
from torpor.model.values.scalars import SCALARS


def decode_or_plain(data: Json, hint: Hint | None = None) -> Any:
    """Like `decode`, but a record of an unknown class is a dict, and such an enum its value."""
    return data if type(data) in ATOMS else LenientDecoder(hint).run(data)


def decode_foreign(data: Json, hint: Hint) -> Any:
    """For input that is still to be checked: the sender's own Order is not taken for ours."""
    return data if type(data) in ATOMS else LenientDecoder(hint, exact=True).run(data)


def to_plain(data: Json) -> Json:
    """Ordinary JSON for display, with secrets masked. Needs no class."""
    return _Plain(None).run(data)


def check(data: Json) -> None:
    """Raises BadInput if data from outside is malformed, too deep or too large."""
    _Checker(None).run(data)
    check_size(data)


class LenientDecoder(Decoder):
    """Gives plain data in place of what it cannot rebuild."""

    __slots__ = ()

    def scalar(self, tag: str, text: str) -> Any:
        try:
            return SCALARS[tag].read(text)
        except UnknownClass:
            return SCALARS[tag].read(SCALARS[tag].show(text))

    def collection(self, tag: str, items: list[Any]) -> Any:
        try:
            return super().collection(tag, items)
        except TypeError:  # Its members have become dicts.
            return items

    def mapping(self, pairs: list[tuple[Any, Any]], written: Json) -> Any:
        try:
            return dict(pairs)
        except TypeError:
            keys = [_text_key(to_plain(key)) for key, _ in written]
            return dict(zip(keys, [item for _, item in pairs], strict=True))

    def enum(self, data: dict[str, Json], depth: int) -> Any:
        try:
            return super().enum(data, depth)
        except UnknownClass:
            return self.walk(data["v"], depth)

    def field(self, data: dict[str, Json], cls: type | None, name: str, text: str) -> Any:
        try:
            return super().field(data, cls, name, text)
        except UnknownClass:
            return super().field(data, None, name, text)

    def record(self, data: dict[str, Json], depth: int) -> Any:
        try:
            cls = self._class(data)
        except UnknownClass:
            cls = None
        state = self._state(data, depth, cls)
        if cls is not None and record_tag(cls):
            try:
                return self._rebuild(cls, data, state)
            except UnknownClass:
                pass
        return self._classless(data["$"], state)

    def registered(self, data: dict[str, Json], storable: Any) -> Any:
        try:
            return super().registered(data, storable)
        except UnknownClass:
            return storable

    def _classless(self, tag: str, state: State) -> Any:
        if tag == "namedtuple":
            return self.collection("tuple", list(state.fields.values()))
        return state.fields["root"] if tag == "rootmodel" else state.fields | state.extra


class _Plain(LenientDecoder):
    """Gives plain JSON, and looks for no class."""

    __slots__ = ()

    def scalar(self, tag: str, text: str) -> Any:
        if not tag.startswith("secret"):
            super().scalar(tag, text)
        return SCALARS[tag].show(text)

    def collection(self, tag: str, items: list[Any]) -> Any:
        return items

    def mapping(self, pairs: list[tuple[Any, Any]], written: Json) -> Any:
        out: dict[str, Json] = {}
        for index, (key, item) in enumerate(pairs):
            text = _text_key(key)
            out[f"{text} ({index + 1})" if text in out else text] = item
        return out

    def enum(self, data: dict[str, Json], depth: int) -> Any:
        expect(data["c"], str)
        expect(data.get("n", ""), str)
        return self.walk(data["v"], depth)

    def record(self, data: dict[str, Json], depth: int) -> Any:
        expect(data["c"], str)
        return self._classless(data["$"], self._state(data, depth, None))

    def registered(self, data: dict[str, Json], storable: Any) -> Any:
        expect(data["c"], str)
        return storable


class _Checker(_Plain):
    """Raises whatever a decoder would that has all the classes."""

    __slots__ = ()

    def run(self, data: Json) -> Any:
        # Counting first refuses a huge tree without building a copy of it.
        count = 0
        queue = [data]
        while queue:
            item = queue.pop()
            if type(item) in (dict, list):
                count += len(item)
                if count > MAX_BYTES // 2:
                    raise BadInput(f"The value is larger than the limit of {MAX_BYTES:,} bytes.")
                queue += item.values() if type(item) is dict else item
        return super().run(data)

    def scalar(self, tag: str, text: str) -> Any:
        LenientDecoder.scalar(self, tag, text)
        return SCALARS[tag].show(text)

    def mapping(self, pairs: list[tuple[Any, Any]], written: Json) -> Any:
        _expect_hashable([key for key, _ in written])
        return {}

    def _tagged(self, data: dict[str, Json], depth: int) -> Any:
        value = super()._tagged(data, depth)
        if data["$"] in ("set", "frozenset"):
            _expect_hashable(data["v"])
        return value


def _expect_hashable(items: list[Json]) -> None:
    for item in items:
        if type(item) not in ATOMS:
            tag = item.get("$") if type(item) is dict else None
            if tag in (None, "dict", "set", "bytearray"):
                raise TypeError("a key or a member of a set is not hashable")
            if tag == "tuple":
                _expect_hashable(item["v"])


def _text_key(plain: Json) -> str:
    # Without backslashes, which would double at each level of keys within keys.
    return plain if type(plain) is str else json.dumps(plain, ensure_ascii=False).replace("\\", "")
