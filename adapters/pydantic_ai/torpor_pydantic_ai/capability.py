"""`TorporDurability`, the capability that makes an agent durable."""

import copy
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from datetime import datetime
from typing import Any

from pydantic_ai import ModelRequestNode, RunContext
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.messages import (
    AgentStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model
from pydantic_ai.run import AgentRunResult
from pydantic_ai.tools import AgentDepsT

from torpor import Unserializable
from torpor.replay.current import body_context, guard_off, is_replaying
from torpor.workflow.steps import StepOptions, running_step
from torpor_pydantic_ai import body, calls
from torpor_pydantic_ai.operations import METADATA_KEY, StepBackend, read_options
from torpor_pydantic_ai.skipping import skip_rounds
from torpor_pydantic_ai.waiting import PromiseWaiter


class TorporDurability(BaseDurabilityCapability[AgentDepsT]):
    """In a workflow, makes a step of each of an agent's model requests and tool calls.

    Anywhere else the agent runs as it would without this.

    Args:
        model: The options of a model request's step, as `@step` takes them.
        tools: Those of a tool call's. A tool overrides them with `metadata={"torpor": {...}}`.
        stream: Whether the model's text goes to the run's stream as it is written.
        name: What the steps' names begin with. The default is the agent's name, or else "agent".
        models: Other models that a run may ask for, by name.
        event_stream_handler: Is given the run's events, inside steps.

    Raises:
        TypeError: A step has no such option.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="Torpor",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=JSON_CODEC,
        serialization_failure=lambda error: Unserializable(f"The result cannot be stored: {error}"),
        toolset_lifecycles={
            "function": "enter-outside-durable",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        tool_config_key=METADATA_KEY,
        thread_wakeable_loop=False,
    )

    def __init__(
        self,
        *,
        model: StepOptions | None = None,
        tools: StepOptions | None = None,
        stream: bool = True,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
    ) -> None:
        handler = _emitting(event_stream_handler) if stream else event_stream_handler
        super().__init__(name=name, models=models, event_stream_handler=handler)
        self._model_options = read_options(model or {}, {})
        self._tool_options = read_options(tools or {}, {})
        self._has_handler = event_stream_handler is not None
        self._streams = stream

    def for_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> AbstractCapability[AgentDepsT]:
        named = copy.copy(self)
        named.name = self.name or agent.name or "agent"
        return super(TorporDurability, named).for_agent(agent)

    @property
    def in_durable_context(self) -> bool:
        return body_context() is not None

    @property
    def has_wrap_run_event_stream(self) -> bool:
        return self._has_handler or (self._streams and self.in_durable_context)

    def get_durable_operation_backend(self) -> StepBackend:
        return StepBackend(self.name, self._model_options, self._tool_options, self._has_handler)

    def external_event_waiter(self) -> PromiseWaiter:
        return PromiseWaiter(self.name)

    async def durable_sleep(self, seconds: float) -> None:
        await body.workflow_context().sleep(seconds)

    def get_default_run_id(self) -> str | None:
        ctx = body_context()
        return None if ctx is None else str(ctx.uuid())

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        return body.now if self.in_durable_context else None

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        workflow = body_context()
        if workflow is None:
            return await handler()
        silent_in_replay = replay_scope(is_replaying=lambda: is_replaying(workflow))
        with body.replayable(), calls.agent_run(), silent_in_replay:
            return await super().wrap_run(ctx, handler=handler)

    async def wrap_node_run(self, ctx: RunContext[AgentDepsT], *, node: Any, handler: Any) -> Any:
        if not (self.in_durable_context and isinstance(node, ModelRequestNode)):
            return await handler(node)
        # Instructions may name today's date: they are no part of a request's identity.
        with guard_off():
            if not self._has_handler:
                node = await skip_rounds(
                    ctx, node, self.get_durable_operation_backend(), self._streams
                )
            return await handler(node)


def _emitting(handler: EventStreamHandler[Any] | None) -> EventStreamHandler[Any]:
    """A handler that adds the model's text to the run's stream, and passes every event on."""

    async def handle(ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        tapped = _tap(events)
        if handler is not None:
            await handler(ctx, tapped)
        async for _ in tapped:
            pass

    return handle


async def _tap(events: AsyncIterable[AgentStreamEvent]) -> AsyncIterator[AgentStreamEvent]:
    step = running_step.get()
    async for event in events:
        text = _text_of(event)
        if text and step is not None:
            step.emit(text)
        yield event


def _text_of(event: AgentStreamEvent) -> str:
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    return ""
