"""A stored exception as text. The data may be malformed."""

from typing import Any

from torpor.model.values.encoding import Json

MAX_TEXT = 16_000
TRACEBACK_NOTE = "Original traceback:\n"
ORIGINAL_NAME = "__stands_in_for__"
"""The attribute in which a rebuilt exception keeps the name of a class that was not found."""

_MAX_SUMMARY = 2_000


def describe_error(data: Json) -> str:
    """One line in the manner of "CardDeclined: no funds"."""
    name = field(data, "name", str) or "Exception"
    message = field(data, "message", str)
    if members := field(data, "members", list):
        inner = (f"{field(m, 'name', str)}: {field(m, 'message', str)}" for m in members[:5])
        message += f" [{'; '.join(inner)}]"
    return clip(f"{name}: {message}" if message else name, _MAX_SUMMARY)


def error_traceback(data: Json) -> str:
    """The traceback from where the exception was first raised, or "" if none was stored."""
    return str(field(data, "traceback", str))


def field(data: Json, key: str, cls: type) -> Any:
    """The value under the key, or an empty `cls` if it is missing or of another type."""
    value = data.get(key) if type(data) is dict else None
    return value if type(value) is cls else cls()


def clip(text: str, limit: int) -> str:
    """Text that every store takes, with its middle left out if it is past the limit."""
    if len(text) > limit:
        half = (limit - 5) // 2
        text = f"{text[:half]} ... {text[-half:]}"
    clean = text.encode("utf-8", "replace").decode()
    return clean.replace("\0", "?")
