"""The usual mistakes in a workflow's body fail its run, with the right call in the message."""

import asyncio

import pytest

from tests.behaviour.support import echo, events, failure
from torpor import BadInput, Fatal, Limit, WorkflowNotFound, connect


def test_calling_the_step_instead_of_passing_it_shows_the_right_call(begin):
    async def flow(ctx):
        await ctx.run(echo("hello"))

    error = failure(begin(flow)[1])
    assert isinstance(error, TypeError)
    assert "wrong: await ctx.run(echo(value))" in str(error)
    assert "right: await ctx.run(echo, value)" in str(error)


def test_sleep_that_is_not_awaited_fails_instead_of_being_skipped(begin):
    async def flow(ctx):
        ctx.sleep("1d")

    assert "await ctx.sleep" in str(failure(begin(flow)[1]))


@pytest.mark.parametrize(
    "io",
    [
        lambda: asyncio.open_connection("127.0.0.1", 9),
        lambda: asyncio.to_thread(print),
        lambda: asyncio.create_subprocess_exec("true"),
    ],
    ids=["socket", "thread", "subprocess"],
)
def test_real_io_in_the_body_fails_the_run_and_names_ctx_run(begin, io):
    async def flow(ctx):
        await io()

    _, run = begin(flow)
    assert run.info().status == "failed"
    assert "ctx.run" in run.info().error


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_durable_call_inside_a_step_is_fatal_and_says_so(begin, kind):
    def plain(ctx):
        ctx.uuid()

    async def awaiting(ctx):
        await ctx.sleep("1h")

    async def flow(ctx):
        await ctx.options(name="inner").run(plain if kind == "def" else awaiting, ctx)

    _, run = begin(flow)
    error = failure(run)
    assert isinstance(error, Fatal)
    assert "inside step inner" in str(error)
    assert len(events(run, "attempted")) == 1


def test_calling_a_plain_function_as_a_child_points_to_ctx_run(begin):
    async def flow(ctx):
        await ctx.call(echo, 1)

    error = failure(begin(flow)[1])
    assert isinstance(error, WorkflowNotFound)
    assert "ctx.run" in str(error)


def test_unknown_option_is_refused_with_the_known_ones(begin):
    async def flow(ctx):
        await ctx.options(retries=3).run(echo, 1)

    message = str(failure(begin(flow)[1]))
    assert "retries" in message
    assert "retry," in message


def test_running_a_workflow_as_a_step_points_to_ctx_call(app, begin):
    @app.workflow
    async def child(ctx, n):
        pass

    async def flow(ctx):
        await ctx.run(child, 1)

    _, run = begin(flow)
    assert "ctx.call(child" in run.info().error


def test_step_that_draws_from_the_runs_generator_is_refused(begin):
    async def flow(ctx):
        await ctx.run(ctx.random().choice, "ab")

    assert "only in the workflow's own body" in begin(flow)[1].info().error


def test_sleeping_for_a_datetime_points_to_sleep_until(begin):
    async def flow(ctx):
        await ctx.sleep(ctx.now())

    assert "right: await ctx.sleep_until(when)" in str(failure(begin(flow)[1]))


def test_timeout_in_place_of_a_payloads_type_shows_the_keyword(begin):
    async def flow(ctx):
        with pytest.raises(TypeError, match=r"right: await ctx.wait_for_event.*timeout="):
            await ctx.wait_for_event("paid", 60)
        await ctx.wait_for_signal("paid", "7d")

    assert "right: await ctx.wait_for_signal(name, bool, timeout=" in str(failure(begin(flow)[1]))


def test_option_among_a_workflows_arguments_points_to_options(app, begin):
    @app.workflow
    async def child(ctx):
        pass

    async def flow(ctx):
        await ctx.call(child, tags=["customer:42"])

    assert ".options(tags=...)" in str(failure(begin(flow)[1]))


def test_key_of_a_limit_takes_the_arguments_that_it_names_or_says_which_there_are(begin):
    keys = []

    def mail(address, text, tenant="acme"):
        pass

    def by_tenant(tenant):
        keys.append(tenant)
        return tenant

    async def flow(ctx):
        for key in by_tenant, lambda order: order:
            await ctx.options(limit=Limit("mail", concurrent=1, key=key)).run(mail, "ada", "Hi")

    error = failure(begin(flow)[1])
    assert set(keys) == {"acme"}
    assert isinstance(error, BadInput)
    assert "of (order), and the call's arguments are (address, text, tenant)" in str(error)


async def test_connect_without_async_with_shows_the_right_call():
    with pytest.raises(AttributeError, match="right: async with"):
        await connect().start("order-1", "checkout")
    with pytest.raises(TypeError, match="right: async with"):
        await connect()
