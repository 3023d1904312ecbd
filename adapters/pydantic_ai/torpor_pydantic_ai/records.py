"""The end of the conversation, which a model request's step keeps beside its response.

It is the request, and the response before it. So a replay has the messages as they were, with the
instructions and the times of that day, and can do without the library's loop.
"""

from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelRequest
from pydantic_core import PydanticSerializationError

_MAX_BYTES = 256 * 1024
"""Larger messages are not kept, so that the step's result has room for the response."""


def dump_history(ctx: RunContext[Any]) -> str | None:
    """The last two messages as JSON. None if they cannot be kept."""
    try:
        text = ModelMessagesTypeAdapter.dump_json(ctx.messages[-2 if ctx.run_step > 1 else -1 :])
    except PydanticSerializationError:
        return None
    return text.decode() if len(text) <= _MAX_BYTES else None


def load_history(text: str | None) -> list[ModelMessage]:
    """The messages that `dump_history` kept."""
    return [] if text is None else ModelMessagesTypeAdapter.validate_json(text)


def restore_request(ctx: RunContext[Any], text: str | None) -> None:
    """Make the conversation's last request the same as the recorded one."""
    recorded = load_history(text)[-1:]
    for kept, current in zip(recorded, ctx.messages[-1:], strict=False):
        if isinstance(kept, ModelRequest) and isinstance(current, ModelRequest):
            vars(current).update(vars(kept))
