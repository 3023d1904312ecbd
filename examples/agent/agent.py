"""A support agent that streams its answer, and waits up to a week for a person to allow a refund.

torpor run examples/agent/agent.py "question=Order 42 came broken. Please refund it." --id t1
torpor resolve THE-PROMISE-THAT-IT-PRINTS true
torpor stream t1

It needs `torpor[pydantic-ai]`, `openai`, and OPENAI_API_KEY. OPENAI_BASE_URL names another server.

If an answer is poor, mend INSTRUCTIONS and fork the run at its last request, as `torpor show t1`
numbers it: `torpor fork t1 POSITION`. Nobody is asked again, and nothing is refunded twice.
"""

from openai import AsyncOpenAI
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    ToolDenied,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from torpor import App, Context, Limit, current_step
from torpor_pydantic_ai import TorporDurability, workflow_context

INSTRUCTIONS = "You answer the customers of a shop. Look an order up before you refund it."
ORDERS = {42: {"item": "teapot", "cents": 1990}}

app = App("support")


def ask_a_person(tool: str, arguments: str, promise: str) -> None:
    print(f"May I call {tool} with {arguments}? Answer with: torpor resolve {promise}")


async def approve(run: RunContext, requests: DeferredToolRequests) -> DeferredToolResults:
    """Runs in the workflow's body, so the run is parked while it waits."""
    ctx = workflow_context()
    results = DeferredToolResults()
    for call in requests.approvals:
        decision = await ctx.promise(bool)
        await ctx.run(ask_a_person, call.tool_name, call.args_as_json_str(), decision.id)
        try:
            results.approvals[call.tool_call_id] = await decision.result(timeout="7d")
        except TimeoutError:
            results.approvals[call.tool_call_id] = ToolDenied("Nobody answered within a week.")
    return results


# Torpor does the retrying, with the run parked.
provider = OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0))
agent = Agent(
    OpenAIChatModel("gpt-4o", provider=provider),
    name="support",
    instructions=INSTRUCTIONS,
    capabilities=[
        HandleDeferredToolCalls(approve),
        TorporDurability(model={"limit": Limit("openai", rate="500/min"), "timeout": "2m"}),
    ],
)


@agent.tool_plain
def look_up(order: int) -> dict[str, object]:
    """Find what was ordered, and what it cost."""
    if order not in ORDERS:
        raise ModelRetry(f"There is no order {order}.")
    return ORDERS[order]


@agent.tool_plain(requires_approval=True)
def refund(order: int, cents: int) -> str:
    """Pay money back to the customer."""
    # After a crash a step may run again. A bank that is given this key pays only once.
    print(f"Refunded {cents} cents of order {order} [{current_step().key}]")
    return "Refunded."


@app.workflow
async def ticket(ctx: Context, question: str) -> str:
    result = await agent.run(question)
    return result.output
