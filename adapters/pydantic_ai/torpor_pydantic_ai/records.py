"""The end of the conversation, which a model request's step keeps beside its response.

It is the request, and the response before it. So a replay has the messages as they were, with the
instructions and the times of that day, and can do without the library's loop.
"""

import contextlib
import dataclasses
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import PydanticSerializationError, ValidationError

_MAX_BYTES = 256 * 1024
"""Of larger messages only an outline is kept, so that the result has room for the response."""

_LARGE_PARTS = (ToolReturnPart, UserPromptPart)


def dump(ctx: RunContext[Any]) -> dict[str, str]:
    """A `history` of the last two messages, or else an `outline` of the request, or nothing."""
    request = ctx.messages[-1] if ctx.messages else None
    if not isinstance(request, ModelRequest):
        return {}
    if ctx.run_step > 1 and (history := _as_json(ctx.messages[-2:])):
        return {"history": history}
    parts = [_without_content(part) for part in request.parts]
    outline = _as_json([dataclasses.replace(request, parts=parts)])
    return {"outline": outline} if outline else {}


def history_of(record: dict[str, Any]) -> list[ModelMessage]:
    """The two messages of a record, if it has them."""
    return ModelMessagesTypeAdapter.validate_json(record.get("history", "[]"))


def restore_request(ctx: RunContext[Any], record: dict[str, Any]) -> None:
    """Make the conversation's last request the same as the recorded one."""
    text = record.get("history") or record.get("outline")
    if text is None:
        return
    kept = ModelMessagesTypeAdapter.validate_json(text)[-1]
    current = ctx.messages[-1]
    if not isinstance(current, ModelRequest):
        return
    blank = [part for part in kept.parts if type(part) in _LARGE_PARTS]
    filled = [part for part in current.parts if type(part) in _LARGE_PARTS]
    if "outline" in record:
        if list(map(type, blank)) != list(map(type, filled)):
            return
        for part, source in zip(blank, filled, strict=True):
            vars(part)["content"] = vars(source)["content"]
    vars(current).update(vars(kept))


def _without_content(part: Any) -> Any:
    return dataclasses.replace(part, content="") if type(part) in _LARGE_PARTS else part


def _as_json(messages: list[ModelMessage]) -> str | None:
    """None if they are too large, or would not be read back."""
    with contextlib.suppress(PydanticSerializationError, ValidationError):
        text = ModelMessagesTypeAdapter.dump_json(messages)
        if len(text) <= _MAX_BYTES:
            ModelMessagesTypeAdapter.validate_json(text)
            return text.decode()
    return None
