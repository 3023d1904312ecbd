"""The kinds of call, and a workflow's parameters.

They are apart from `torpor.model.views`, which is slow to import and which workflows do not need.
"""

from dataclasses import dataclass
from typing import Literal

CallKind = Literal[
    "step",
    "sleep",
    "signal",
    "promise",
    "result",
    "call",
    "spawn",
    "send",
    "event",
    "publish",
    "hold",
]
"""A "signal" call waits for one, a "send" sends one, and a "result" waits for a promise."""


@dataclass(frozen=True, slots=True)
class Parameter:
    """As much of a workflow's parameter as a process without the code needs."""

    name: str
    kind: Literal["positional", "either", "keyword", "args", "kwargs"]
    type: str
    """The name of a simple type, such as "int", "duration" or "str?" (or None). Else "any"."""
    required: bool
