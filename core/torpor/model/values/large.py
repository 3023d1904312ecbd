"""Values past the size limit, in the form in which a blob holds them.

Such a value is encoded as any other, except that its long texts and bytes are **attached**: the
tree has only their numbers, and they follow it as they are. So they are never copied, escaped or
turned into base64, and a value needs little more memory than its own.

The stream is a row of sections: the tree's JSON, and then each attachment. A section is one byte
for its type, eight for its length, and its content.
"""

import codecs
import io
import json
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from torpor.model.errors import Unserializable
from torpor.model.values.decoding import Decoder
from torpor.model.values.encoding import Encoder, Json, TooLarge, slices, walk_or_explain
from torpor.model.values.hints import Hint
from torpor.model.values.json_text import compact

MAX_LARGE_BYTES = 256 * 1024 * 1024

_ATTACH_FROM = 4096
_HEAD = struct.Struct(">cQ")
_TEXT = b"t"
_BYTES = b"b"


class LargeValue(NamedTuple):
    """An encoded value. All its parts are immutable."""

    tree: str
    attachments: list[str | bytes]

    def size(self) -> int:
        """In bytes. A value that is one text, or one `bytes`, has just its own size."""
        size = sum(map(_size_of, self.attachments))
        return size if self.tree.startswith('{"$":"attached') else size + _size_of(self.tree)

    def stream(self) -> Iterator[bytes | memoryview]:
        """What a blob holds, in small pieces."""
        for section in (self.tree, *self.attachments):
            yield _HEAD.pack(_TEXT if type(section) is str else _BYTES, _size_of(section))
            yield from slices(section)

    def decode(self, hint: Hint | None) -> Any:
        """Fresh objects. Raises `UnknownClass`, or `BadInput` if the data is malformed."""

        def put_back_text(data: dict[str, Json]) -> Json:
            return self.attachments[data["v"]] if data.get("$") == "attached str" else data

        tree = json.loads(self.tree, object_hook=put_back_text if self.attachments else None)
        return _LargeDecoder(hint, self.attachments).run(tree)


def encode_large(value: Any, what: str) -> LargeValue:
    """Raises `Unserializable`, with a message that begins with `what`."""
    too_large = (
        f"{what} is larger than the limit of {MAX_LARGE_BYTES:,} bytes (256 MiB). "
        "Keep it elsewhere, and pass its address."
    )
    encoder = _LargeEncoder()
    tree = compact(walk_or_explain(encoder, value, what, too_large))
    large = LargeValue(tree, encoder.attachments)
    if large.size() > MAX_LARGE_BYTES:
        raise Unserializable(too_large)
    return large


class StreamReader:
    """Puts a `LargeValue` together from its stream, however that is cut into pieces."""

    def __init__(self) -> None:
        self._sections: list[Any] = []
        self._head = b""
        self._missing = 0
        """Of the current section's content."""
        self._bytes = io.BytesIO()
        self._texts: list[str] = []
        self._utf8 = codecs.getincrementaldecoder("utf-8")("surrogatepass")

    def feed(self, piece: bytes) -> None:
        """Take the stream's next bytes."""
        rest = memoryview(piece)
        while rest:
            if len(self._head) < _HEAD.size:
                taken = _HEAD.size - len(self._head)
                self._head += rest[:taken]
                if len(self._head) == _HEAD.size:
                    _, self._missing = _HEAD.unpack(self._head)
            else:
                taken = min(self._missing, len(rest))
                self._add(rest[:taken])
            rest = rest[taken:]

    def value(self) -> LargeValue:
        """Call it when the stream has ended."""
        tree, *attachments = self._sections
        return LargeValue(tree, attachments)

    def _add(self, content: memoryview) -> None:
        is_text = self._head.startswith(_TEXT)
        self._missing -= len(content)
        if is_text:
            self._texts.append(self._utf8.decode(content, final=not self._missing))
        else:
            self._bytes.write(content)
        if not self._missing:
            self._sections.append("".join(self._texts) if is_text else self._bytes.getvalue())
            self._head = b""
            self._bytes = io.BytesIO()
            self._texts = []


class _LargeEncoder(Encoder):
    __slots__ = ("_attached", "attachments")

    def __init__(self) -> None:
        super().__init__(MAX_LARGE_BYTES * 16)
        self.attachments: list[str | bytes] = []
        self._attached = 0

    def walk(self, value: Any, depth: int) -> Json:
        cls = type(value)
        if cls not in (str, bytes, bytearray) or len(value) < _ATTACH_FROM:
            return super().walk(value, depth)
        self._attached += len(value)
        if self._attached > MAX_LARGE_BYTES:
            raise TooLarge
        self.attachments.append(value if cls is str else bytes(value))
        return {"$": f"attached {cls.__name__}", "v": len(self.attachments) - 1}


class _LargeDecoder(Decoder):
    __slots__ = ("_attachments",)

    def __init__(self, hint: Hint | None, attachments: list[Any]) -> None:
        super().__init__(hint)
        self._attachments = attachments

    def _tagged(self, data: dict[str, Json], depth: int) -> Any:
        if data["$"] == "attached bytes":
            return self._attachments[data["v"]]
        if data["$"] == "attached bytearray":
            return bytearray(self._attachments[data["v"]])
        return super()._tagged(data, depth)


def _size_of(section: str | bytes) -> int:
    if isinstance(section, bytes) or section.isascii():
        return len(section)
    return sum(map(len, slices(section)))
