"""What a body hands to its calls: context variables, and options."""

import asyncio
from contextvars import ContextVar

import pytest

from tests.behaviour.support import ONCE, echo, events, failure
from torpor import Retry, current_step

tenant = ContextVar("tenant", default="nobody")


def read_in_thread():
    return tenant.get()


async def read_and_change():
    value = tenant.get()
    tenant.set("the step's")
    if current_step().attempt == 1:
        raise ConnectionError
    return value


def test_each_tasks_context_variables_reach_its_steps_and_their_retries(result_of):
    async def serve(ctx, name):
        tenant.set(name)
        await ctx.sleep("1h")
        retried = await ctx.options(retry=Retry(delay="1h")).run(read_and_change)
        return [retried, await ctx.run(read_in_thread), tenant.get()]

    async def flow(ctx):
        served = await asyncio.gather(serve(ctx, "ann"), serve(ctx, "bob"))
        return [*served, await ctx.run(read_in_thread)]

    assert result_of(flow) == [["ann"] * 3, ["bob"] * 3, "nobody"]


@pytest.mark.parametrize(
    ("call", "method", "option"),
    [
        (lambda ctx: ctx.options(name="x").sleep(1), "sleep", "name"),
        (lambda ctx: ctx.options(timeout="1s").wait_for_signal("go"), "wait_for_signal", "timeout"),
        (lambda ctx: ctx.options(id="x").options(name="x").run(echo, 1), "run", "id"),
        (lambda ctx: ctx.options(retry=ONCE).call("other"), "call", "retry"),
        (lambda ctx: ctx.options(app="other").send_signal("a", "go"), "send_signal", "app"),
    ],
)
def test_option_that_its_call_would_ignore_is_refused(begin, call, method, option):
    async def flow(ctx):
        await call(ctx)

    error = failure(begin(flow)[1])
    assert isinstance(error, TypeError)
    assert f"ctx.{method}() would ignore the option {option}=" in str(error)


def test_kept_context_serves_calls_of_every_kind(begin):
    async def flow(ctx):
        once = ctx.options(retry=ONCE)
        await once.sleep("1h")
        await once.options(name="flaky").run(read_and_change)

    _, run = begin(flow)
    assert isinstance(failure(run), ConnectionError)
    assert [event.name for event in events(run, "attempted")] == ["flaky"]
