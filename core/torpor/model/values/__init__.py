"""The value codec: a value becomes a tree of JSON, and a tree becomes fresh objects.

| module | job |
| --- | --- |
| `encoding` | From a value to its tree. |
| `decoding` | From a tree to its value. |
| `lenient` | The same where classes are missing, for display, and to check a tree from outside. |
| `scalars` | Dates, decimals and the other values without parts. |
| `records` | The state of a named tuple, a dataclass or a model. |
| `plans` | The same, more quickly, for a class that is only its fields. |
| `registry` | Classes that the user has made storable. |
| `classes` | A class's stored name, and the class for such a name. |
| `hints`, `scopes` | Where to look for a class that its name does not lead to. |
| `large` | Values past the size limit. |
| `remedies` | What to tell the user about a value that cannot be stored. |
| `json_text` | From a tree to its text. |
"""

from torpor.model.values.decoding import decode
from torpor.model.values.encoding import MAX_BYTES, MAX_DEPTH, Json, encode, size_of
from torpor.model.values.hints import Hint, return_hint
from torpor.model.values.lenient import check, decode_or_plain, to_plain

__all__ = [
    "MAX_BYTES",
    "MAX_DEPTH",
    "Hint",
    "Json",
    "check",
    "decode",
    "decode_or_plain",
    "encode",
    "return_hint",
    "size_of",
    "to_plain",
]
