"""Compact JSON, straight from the standard library's encoder in C."""

import json
from collections.abc import Callable
from typing import Any


def json_writer(*, ascii_only: bool, sort_keys: bool, allow_nan: bool) -> Callable[[Any], str]:
    """A function like `json.dumps`, for data that has no cycle.

    `json.dumps` sets up an encoder at every call, which takes longer than most encoding does.
    """
    quote = json.encoder.encode_basestring_ascii if ascii_only else json.encoder.encode_basestring
    pieces = vars(json.encoder)["c_make_encoder"](
        markers=None,
        default=json.JSONEncoder().default,
        encoder=quote,
        indent=None,
        key_separator=":",
        item_separator=",",
        sort_keys=sort_keys,
        skipkeys=False,
        allow_nan=allow_nan,
    )

    def write(data: Any) -> str:
        return "".join(pieces(data, 0))

    return write


compact = json_writer(ascii_only=False, sort_keys=False, allow_nan=False)
"""The form in which a value's size is measured."""
