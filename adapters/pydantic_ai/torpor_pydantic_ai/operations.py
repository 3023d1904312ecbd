"""Runs the library's operations as steps.

A step's arguments here are only its identity. What it works on goes beside them, and a replay
builds that again. So a call costs the same however long the conversation is, and a deploy may
change an agent's instructions, model, settings and tools' descriptions without stalling a run.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

from pydantic_ai import durable_exec as durable
from pydantic_ai.exceptions import ModelRequestRejectedError
from pydantic_ai.messages import UserPromptPart

from torpor import BadInput, Limit, Retry, current_step
from torpor.workflow.steps import StepOptions, checked
from torpor_pydantic_ai import body, calls, records

Params = TypeVar("Params")
Wire = TypeVar("Wire")
Result = TypeVar("Result")
Options = Mapping[str, Any]

METADATA_KEY = "torpor"
_TOOL_CALLS = (durable.ToolsetCallToolParams, durable.DynamicToolsetCallToolParams)


def read_options(given: Options, defaults: Options) -> Options:
    """Check a step's options, and keep its retry from repeating what can only fail again."""
    options = {**defaults, **checked(given, StepOptions.__annotations__)}
    retry = options.get("retry", Retry())
    if retry.when is None:
        options["retry"] = dataclasses.replace(retry, when=_is_worth_a_retry)
    return options


def _is_worth_a_retry(error: BaseException) -> bool:
    return not (isinstance(error, ModelRequestRejectedError) or durable.is_non_retryable(error))


class StepBackend(durable.DurableOperationBackend[Options]):
    """The backend of one agent.

    Args:
        agent: Its name, with which its steps' names begin.
        model: The options of its model requests.
        tools: The options of its tool calls, which a tool's metadata overrides.
        records_events: Whether the user handles the run's events, each of which is then a step.
    """

    def __init__(self, agent: str, model: Options, tools: Options, records_events: bool) -> None:
        self._agent = agent
        self._tools = tools
        self._by_role = {"model": model, "tool": tools}
        self._others = read_options({}, {})
        self._records_events = records_events

    def bind(
        self, operation: durable.DurableOperation[Params, Wire, Result]
    ) -> durable.BoundDurableOperation[Params, Wire, Result]:
        return _Step(operation, self)

    def config_for_tool(
        self,
        operation: durable.DurableOperation[Params, Wire, Result],
        *,
        tool: Any,
        tool_name: str,
    ) -> Options | Literal[False]:
        metadata = tool.tool_def.metadata if tool is not None else None
        own = (metadata or {}).get(METADATA_KEY)
        if own is None:
            return self._tools
        if not isinstance(own, Mapping):
            raise TypeError(
                f"Tool {tool_name} has {own!r} as its {METADATA_KEY!r} metadata. That takes a "
                'step\'s options.\n    right: metadata={"torpor": {"timeout": "30s"}}'
            )
        return read_options(own, self._tools)

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        return current_step().attempt

    async def run(
        self, operation: durable.DurableOperation[Any, Any, Any], params: Any, options: Any
    ) -> Any:
        """Run one operation as a step, and give its result."""
        if operation.config_role == "event" and not self._records_events:
            return None

        is_request = isinstance(operation.operation_id, durable.ModelRequestId)

        async def work() -> Any:
            body.allow_threads()
            messages = records.dump(params.run_context) if is_request else {}
            with durable.durable_unit_scope():
                result = operation.result_codec.dump(await operation.handler(params))
            return {"result": result, **messages} if is_request else result

        options = options or self._by_role.get(operation.config_role, self._others)
        options = {"name": self._name(operation.operation_id, params), **options}
        if "limit" in options:
            options["limit"] = [_with_key(limit, params) for limit in options["limit"]]
        recorded = await calls.make(options, _identity(params), work)
        if is_request:
            records.restore_request(params.run_context, recorded)
            recorded = recorded["result"]
        return operation.result_codec.load(recorded)

    def request_name(self, streaming: bool) -> str:
        """The name of a model request's step."""
        return f"{self._agent}.stream" if streaming else f"{self._agent}.request"

    def tool_name(self, tool: str) -> str:
        """The name of a tool call's step."""
        return f"{self._agent}.tool.{tool}"

    def _name(self, id: durable.DurableOperationId, params: Any) -> str:
        if isinstance(id, durable.ModelRequestId):
            return self.request_name(id.streaming)
        if isinstance(id, durable.ToolsetCallToolId):
            return self.tool_name(params.name)
        return durable.JournalOperationNamer(self._agent).operation_name(id)


class _Step(durable.BoundDurableOperation[Params, Wire, Result], Generic[Params, Wire, Result]):
    def __init__(
        self, operation: durable.DurableOperation[Params, Wire, Result], backend: StepBackend
    ) -> None:
        self._operation = operation
        self._backend = backend

    @property
    def operation(self) -> durable.DurableOperation[Params, Wire, Result]:
        return self._operation

    async def __call__(self, params: Params, *, config: object | None = None) -> Result:
        result: Result = await self._backend.run(self._operation, params, config)
        return result


def _identity(params: Any) -> list[Any]:
    """What tells a call from the others of its name: the user's new words, or a tool call's id."""
    if isinstance(params, _TOOL_CALLS):
        return [params.ctx.tool_call_id]
    if isinstance(params, durable.ModelRequestParams):
        parts = params.messages[-1].parts if params.messages else ()
        prompts = [part.content for part in parts if isinstance(part, UserPromptPart)]
        return [params.run_context.run_step, prompts]
    return []


def _with_key(limit: Limit, params: Any) -> Limit:
    """The limit, keyed by the tool's arguments, or for a model request by the run's `deps`."""
    key = limit.key
    if key is None:
        return limit
    if isinstance(params, _TOOL_CALLS):
        arguments = params.tool_args
    elif hasattr(params, "run_context"):
        arguments = {"deps": params.run_context.deps}
    else:
        return dataclasses.replace(limit, key=None)  # Listing a toolset's tools has no arguments.
    if callable(key):
        return dataclasses.replace(limit, key=lambda *identity: key(**arguments))
    if key not in arguments:
        raise BadInput(
            f"Limit {limit.name} has key={key!r}, and this call has no such argument. "
            f"It has: {', '.join(arguments) or 'none'}."
        )
    return dataclasses.replace(limit, key=lambda *identity: arguments[key])
