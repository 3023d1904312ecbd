"""The CPU time of an agent's cold wake, after 20 and after 200 rounds of a request and a tool call.

The agent is waiting for approval. The wake replays its whole journal, calls the tool, and makes one
more request. The model is a function, and imports are not counted.
"""

import gc
import json
import statistics
import time
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from torpor import App, Context
from torpor.testing import Simulator
from torpor_pydantic_ai import TorporDurability, workflow_context

_WAKES = 3


async def model(messages: list[Any], info: Any) -> AsyncIterator[Any]:
    done = len(messages) // 2
    rounds = int(messages[0].parts[0].content)
    if done > rounds:
        yield "Done."
    else:
        tool = "search" if done < rounds else "publish"
        yield {0: DeltaToolCall(tool, json.dumps({"text": f"page {done}"}))}


async def approve(run: Any, requests: Any) -> Any:
    await workflow_context().wait_for_signal("approved")
    return requests.build_results(approve_all=True)


app = App("benchmark")
agent = Agent(
    FunctionModel(stream_function=model),
    instructions="Read every page, and then publish a summary.",
    capabilities=[HandleDeferredToolCalls(approve), TorporDurability()],
)


@agent.tool_plain
def search(text: str) -> str:
    return f"{text}: " + "words " * 100


@agent.tool_plain(requires_approval=True)
def publish(text: str) -> str:
    return "published"


@app.workflow
async def research(ctx: Context, rounds: int) -> int:
    result = await agent.run(str(rounds), usage_limits=UsageLimits(request_limit=None))
    return result.usage.requests


def cold_wake(rounds: int) -> float:
    """The median of some wakes, in seconds. Each is of a fork of one long run."""
    times = []
    with Simulator(app) as sim:
        original = sim.start("original", research, rounds)
        sim.advance("1h")
        wait = max(event.call or 0 for event in original.history())
        for _ in range(_WAKES):
            run = original.fork(wait)
            sim.advance("1h")
            run.send_signal("approved")
            gc.collect()
            began = time.process_time()
            assert run.result() == rounds + 2
            times.append(time.process_time() - began)
    return statistics.median(times)


if __name__ == "__main__":
    short = cold_wake(20)
    long = cold_wake(200)
    print(f"20 rounds: {short:.3f} s\n200 rounds: {long:.3f} s, {long / short:.1f} times as long")
