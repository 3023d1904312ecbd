"""Replays an agent's finished rounds without the library's loop.

A **round** is a model request and the tool calls that its response asks for. The library's cost
for one grows with the conversation, so a replay of hundreds would take many seconds.

Here a replay makes a round's calls itself, if the journal has them all. The next request's record
then gives the messages that the round added. At anything out of the ordinary, the library takes
over from the start of that round, and is handed the calls that have been made already.

Skipping must not be seen. So it is only for a plain `agent.run()`, with no code that watches each
round: no `iter()`, no handler of events, and no capability of the user's.
"""

import asyncio
import inspect
from typing import Any, NamedTuple

from pydantic_ai import ModelRequestNode, RunContext
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.messages import ModelRequest, ModelResponse, ToolReturnPart

from torpor_pydantic_ai import calls, records
from torpor_pydantic_ai.operations import StepBackend

_STATELESS_CAPABILITIES = frozenset({
    "TorporDurability", "HandleDeferredToolCalls", "Instrumentation", "Thinking", "ToolSearch",
    "PendingMessageDrainCapability",
})  # fmt: skip
"""The capabilities that keep nothing from one ordinary round to the next."""


class _Call(NamedTuple):
    name: str
    identity: list[Any]


async def skip_rounds(
    ctx: RunContext[Any], node: ModelRequestNode[Any, Any], backend: StepBackend, streaming: bool
) -> ModelRequestNode[Any, Any]:
    """Go past the finished rounds that begin at `node`, and give the node to go on from."""
    name = backend.request_name(streaming)
    request = _Call(name, [ctx.run_step + 1, []])
    if not (ctx.run_step and calls.are_finished([request])):
        return node
    state = _state_if_unwatched(ctx)
    if state is None:
        return node
    record, messages = await _request(request)
    while messages:
        tools = _tool_calls(record["result"], backend)
        returned = await _results(tools)
        if not (returned and all(map(_is_plain_return, returned))):
            break
        following = _Call(name, [state.run_step + 2, []])
        record, later = await _request(following)
        if not _is_ordinary(later, len(tools)):
            break
        _add_round(state, messages[1], later[0], len(tools))
        for call in (request, *tools):
            calls.forget(*call)
        node = ModelRequestNode(request=later[1])
        request = following
        messages = later
    return node


async def _request(call: _Call) -> tuple[dict[str, Any], list[Any]]:
    """A finished request's record and the messages in it. Both are empty if there is none."""
    results = await _results([call])
    record = results[0] if results else {}
    return record, records.history_of(record)


def _state_if_unwatched(ctx: RunContext[Any]) -> Any:
    """The run's state, if rounds may be skipped. Only the frame of `run` shows who drives it."""
    manager = ctx.tool_manager
    if manager is None or manager.ctx is None or ctx.root_capability is None:
        return None
    if manager.failed_tools or manager.ctx.retries.keys() - manager.succeeded_tools:
        return None  # It is counting a tool's failures.
    names: set[str] = set()
    ctx.root_capability.apply(lambda capability: names.add(type(capability).__name__))
    if not names <= _STATELESS_CAPABILITIES:
        return None
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not AbstractAgent.run.__code__:
        frame = frame.f_back
    if frame is None or frame.f_locals["event_stream_handler"] is not None:
        return None
    state = frame.f_locals["agent_run"].ctx.state
    return state if state.run_id == ctx.run_id and not state.pending_messages else None


async def _results(wanted: list[_Call]) -> list[Any]:
    """Make the calls, if all have finished. Gives nothing if not, or as soon as one raises."""
    if not (wanted and calls.are_finished(wanted)):
        return []
    tasks = [calls.make_early(*call) for call in wanted]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    if any(not task.done() or task.exception() for task in tasks):
        return []
    return [task.result() for task in tasks]


def _tool_calls(response: dict[str, Any], backend: StepBackend) -> list[_Call]:
    return [
        _Call(backend.tool_name(part["tool_name"]), [part["tool_call_id"]])
        for part in response.get("parts", ())
        if part["part_kind"] == "tool-call"
    ]


def _is_plain_return(result: dict[str, Any]) -> bool:
    return result["kind"] == "tool_return" and not result.get("side_effects")


def _is_ordinary(messages: list[Any], tools: int) -> bool:
    """Whether they are a response, and a request with only what its tools returned."""
    if [type(message) for message in messages] != [ModelResponse, ModelRequest]:
        return False
    return [type(part) for part in messages[1].parts] == [ToolReturnPart] * tools


def _add_round(state: Any, request: Any, response: Any, tools: int) -> None:
    state.appended_messages.append(state.message_history, request, response)
    state.run_step += 1
    state.usage.incr(response.usage)
    state.usage.requests += 1
    state.usage.tool_calls += tools
