"""Agents of Pydantic AI in workflows, with its real OpenAI model."""

import asyncio
import threading
from datetime import date, timedelta
from itertools import pairwise

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, ModelHTTPError, ModelRetry, RunContext
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.model_server import Refusal, last_text, round_of
from torpor import App, Limit, RunStalled, current_step
from torpor.testing import Simulator
from torpor_pydantic_ai import TorporDurability, workflow_context


def make_agent(*capabilities, instructions=None, output_type=str, **options):
    provider = OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0))
    return Agent(
        OpenAIChatModel("gpt-4o", provider=provider),
        instructions=instructions,
        output_type=output_type,
        capabilities=[*capabilities, TorporDurability(**options)],
    )


def app_of(agent, prompt="Hi"):
    """Its workflow replays after the agent has ended. A step checks that all is as it was."""
    app = App("chat")

    @app.workflow
    async def chat(ctx, deps=None):
        result = await agent.run(prompt, deps=deps)
        await ctx.run(len, [result.all_messages_json(), result.new_messages_json(), result.usage])
        await ctx.sleep("1d")
        return result.output

    return app


def steps_of(run):
    return [each.name for each in run.history() if each.type == "called" and each.kind == "step"]


def calling(*rounds):
    """A script that asks for these tool calls, and then repeats the last message."""

    def script(request):
        index = round_of(request)
        return rounds[index] if index < len(rounds) else last_text(request)

    return script


@pytest.mark.parametrize(("stream", "step"), [(True, "agent.stream"), (False, "agent.request")])
def test_requests_and_def_tools_are_steps_and_def_instructions_work(server, stream, step):
    server.script = calling([("weather", {"city": "Oslo"})])
    agent = make_agent(stream=stream)
    threads = []

    @agent.instructions
    def today():
        return f"It is {date.today().year}."

    @agent.tool_plain
    def weather(city: str):
        threads.append(threading.current_thread().name)
        return f"Snow in {city}, attempt {current_step().attempt}"

    with Simulator(app_of(agent)) as sim:
        run = sim.start("chat-1", "chat")
        assert run.result() == "Snow in Oslo, attempt 1"
        assert steps_of(run) == [step, "agent.tool.weather", step, "len"]
        tokens = [item.value for item in run.stream()]
    assert tokens == (["Snow", " in", " Oslo,", " attempt", " 1"] if stream else [])
    assert server.rounds == [0, 1]
    assert server.requests[0]["messages"][0]["content"].startswith("It is 2")
    assert threads == ["AnyIO worker thread"]


async def test_outside_a_workflow_the_agent_runs_as_before(server):
    assert (await make_agent().run("Hi")).output == "Hello there, you."
    assert not server.requests[0].get("stream")


def test_a_deploy_may_change_the_instructions_and_not_the_prompt(server):
    with Simulator(app_of(make_agent(instructions="Be brief."))) as sim:
        run = sim.start("chat-1", "chat")
        sim.advance("1h")
        sim.deploy(app_of(make_agent(instructions="Be brief."), "Bye"))
        with pytest.raises(RunStalled, match="agent.stream"):
            run.result()
        sim.deploy(app_of(make_agent(instructions="Be kind.")))
        assert run.result() == "Hello there, you."
    assert server.rounds == [0]


def test_retry_after_parks_the_run_and_a_refusal_is_not_repeated(server):
    answers = iter([Refusal(429, "120"), Refusal(400)])
    server.script = lambda request: next(answers)
    agent = make_agent()
    app = App("chat")

    @app.workflow
    async def chat(ctx):
        began = ctx.now()
        try:
            await agent.run("Hi")
        except ModelHTTPError as error:
            await ctx.sleep(0)
            return error.status_code, ctx.now() - began

    with Simulator(app) as sim:
        status, took = sim.start("chat-1", chat).result()
    assert status == 400
    assert timedelta(seconds=120) <= took < timedelta(seconds=140)
    assert len(server.requests) == 2


def test_limits_hold_for_requests_by_deps_and_for_tools_by_their_arguments(server):
    server.script = calling([("pay", {"account": account}) for account in "aab"])
    agent = make_agent(model={"limit": Limit("model", rate="1/min", key="deps")})

    @agent.tool_plain(metadata={"torpor": {"limit": Limit("bank", rate="1/h", key="account")}})
    def pay(account: str):
        return "paid"

    def attempts(run, name):
        return [e.at for e in run.history() if e.type == "attempted" and e.name == name]

    with Simulator(app_of(agent)) as sim:
        runs = [sim.start(f"chat-{n}", "chat", deps) for n, deps in enumerate("xxy")]
        sim.advance("30s")
        assert len(server.requests) == 2
        assert {(each.name, each.key) for each in sim.limits() if each.waiting} == {
            ("model", "x"),
            ("bank", "a"),
            ("bank", "b"),
        }
        assert [run.result() for run in runs] == ["paid"] * 3
        times = sorted(at for run in runs for at in attempts(run, "agent.tool.pay"))
    assert times[-1] - times[0] >= timedelta(hours=5)


@pytest.mark.parametrize(("days", "answer"), [(3, "sent"), (8, "No decision")])
def test_the_librarys_own_wait_for_approval_is_a_promise(server, days, answer):
    server.script = calling([("send", {})])
    tokens = []
    handler = HandleDeferredToolCalls(
        lambda ctx, requests, token: tokens.append(token), timeout=timedelta(days=7)
    )
    agent = make_agent(handler)

    @agent.tool_plain(requires_approval=True)
    def send():
        return "sent"

    with Simulator(app_of(agent)) as sim:
        run = sim.start("chat-1", "chat")
        sim.advance(timedelta(days=days))
        if days < 7:
            sim.resolve(tokens[0], {"approvals": {"call_0_0": True}})
        assert run.result().startswith(answer)
    assert len(tokens) == 1
    assert server.rounds == [0, 1]


def test_a_tool_that_is_not_a_step_may_wait_for_a_signal(server):
    server.script = calling([("ask", {})])
    agent = make_agent()

    @agent.tool_plain(durable=False)
    async def ask():
        return (await workflow_context().wait_for_signal("answer", str)).payload

    with Simulator(app_of(agent)) as sim:
        run = sim.start("chat-1", "chat")
        sim.advance("30d")
        run.send_signal("answer", "Blue")
        assert run.result() == "Blue"


class Verdict(BaseModel):
    word: str


def test_agents_side_by_side_get_their_own_structured_answers(server):
    server.script = lambda request: [("final_result", {"word": last_text(request)})]
    agent = make_agent(output_type=Verdict)
    app = App("chat")

    @app.workflow
    async def chat(ctx):
        results = await asyncio.gather(*map(agent.run, "abc"))
        await ctx.sleep("1d")
        return [result.output.word for result in results]

    with Simulator(app) as sim:
        assert sim.start("chat-1", chat).result() == ["a", "b", "c"]
    assert len(server.requests) == 3


def counting_agent(*capabilities, **options):
    """Gives the agent, and a list of the rounds that the library's loop has gone through."""
    agent = make_agent(*capabilities, **options)
    rounds = []

    @agent.instructions
    def count(ctx: RunContext):
        rounds.append(ctx.run_step)
        return f"This is time {len(rounds)}."

    @agent.tool_plain
    async def echo(n: int):
        if n < 0:
            raise ModelRetry("Too small.")
        return "x" * n

    return agent, rounds


def echoes(*rounds):
    return calling(*([("echo", {"n": n}) for n in each] for each in rounds))


@pytest.mark.parametrize("stream", [True, False])
def test_a_replay_skips_ordinary_rounds_and_ends_in_the_same_state(server, stream):
    server.script = echoes([1], [2, 3], [4], [5], [6, 7], [8], [9])
    agent, rounds = counting_agent(stream=stream)
    with Simulator(app_of(agent)) as sim:
        run = sim.start("chat-1", "chat")
        sim.advance("1h")
        rounds.clear()
        assert run.result() == "x" * 9
    assert rounds == [1, 8]
    assert server.rounds == list(range(8))


def test_a_replay_goes_through_the_library_for_unusual_rounds(server):
    server.script = echoes([1], [2], [3, -1], [4], ["bad"], [5], [300_000], [6], [7], [8])
    agent, rounds = counting_agent()
    with Simulator(app_of(agent)) as sim:
        run = sim.start("chat-1", "chat")
        sim.advance("1h")
        rounds.clear()
        assert run.result() == "x" * 8
    assert {3, 5, 7} <= set(rounds) and len(rounds) < 11
    assert server.rounds == list(range(11))


def test_a_conversation_that_was_resumed_sends_the_model_all_of_its_past(server):
    script = echoes([1], [2], [3], [4], [5])
    refusals = [Refusal(429, "60")]
    server.script = lambda r: refusals.pop() if round_of(r) == 4 and refusals else script(r)
    agent, _ = counting_agent()
    with Simulator(app_of(agent)) as sim:
        assert sim.start("chat-1", "chat").result() == "xxxxx"
    assert server.rounds == [0, 1, 2, 3, 4, 4, 5]
    for earlier, later in pairwise(request["messages"][1:] for request in server.requests):
        assert later[: len(earlier)] == earlier


def test_nothing_is_skipped_where_code_watches_each_round(server):
    server.script = echoes([1], [2], [3], [4])
    seen = []
    hooks = Hooks()

    @hooks.on.before_model_request
    def watch(ctx, request):
        seen.append(ctx.run_step)
        return request

    hooked, _ = counting_agent(hooks)
    plain, _ = counting_agent()
    app = App("chat")

    @app.workflow
    async def chat(ctx):
        seen.clear()
        await hooked.run("Hi")
        async with plain.iter("Hi") as run:
            nodes = len([node async for node in run])
        await ctx.sleep("1d")
        return seen, nodes

    with Simulator(app) as sim:
        assert sim.start("chat-1", chat).result() == ([1, 2, 3, 4, 5], 12)


def test_a_handler_of_events_gets_each_of_them_once(server):
    server.script = echoes([1])
    kinds = []

    async def handler(ctx, events):
        kinds.extend([event.event_kind async for event in events])

    agent, _ = counting_agent(event_stream_handler=handler)
    with Simulator(app_of(agent)) as sim:
        run = sim.start("chat-1", "chat")
        assert run.result() == "x"
        assert [item.value for item in run.stream()] == ["x"]
    assert kinds.count("function_tool_call") == kinds.count("function_tool_result") == 1
