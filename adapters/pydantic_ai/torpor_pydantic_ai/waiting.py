"""A wait for an answer from outside, such as an approval. Its token is a promise's id."""

from collections.abc import Awaitable, Callable
from datetime import timedelta

from pydantic import JsonValue
from pydantic_ai.durable_exec import ExternalEventError, ExternalEventWaiter

from torpor import PromiseRejected
from torpor_pydantic_ai import body


class PromiseWaiter(ExternalEventWaiter):
    """Hands out the token in a step, and parks the run until the promise is settled."""

    def __init__(self, agent: str) -> None:
        self._agent = agent

    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[JsonValue]], timeout: timedelta | None
    ) -> JsonValue:
        async def hand_out(token: str) -> JsonValue:
            body.allow_threads()
            return await ask(token)

        ctx = body.workflow_context()
        promise = await ctx.promise()
        answer = await ctx.options(name=f"{self._agent}.ask.{name}").run(hand_out, promise.id)
        if answer is not None:
            return answer
        try:
            settled: JsonValue = await promise.result(timeout)
        except TimeoutError:
            raise ExternalEventError(f"Nobody answered within {timeout}.") from None
        except PromiseRejected as rejection:
            raise ExternalEventError(str(rejection)) from None
        return settled
