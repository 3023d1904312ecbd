"""A value from `ctx.uuid()` or `ctx.random()` stays as it is under new code, or the run stalls."""

import random

import pytest

from tests.behaviour.support import app_of, change, echo, stall


async def hand_out(ctx, *values):
    """Shows the values outside with no step, so that only the draws can tell a change."""
    ctx.report([str(value) for value in values])
    await ctx.sleep("1d")
    return [str(value) for value in values]


async def original(ctx):
    await ctx.run(echo, 1)
    token = ctx.uuid()
    code = ctx.uuid()
    pin = ctx.random().randrange(10**12)
    return await hand_out(ctx, token, code, pin)


async def logs_first(ctx):
    ctx.log.info("began %s %s", ctx.uuid(), ctx.random().random())
    await ctx.run(echo, 1)
    ctx.log.info("trace %s", ctx.uuid())
    token = ctx.uuid()
    code = ctx.uuid()
    ctx.log.info("sample %s", ctx.random().random())
    pin = ctx.random().randrange(10**12)
    return await hand_out(ctx, token, code, pin)


async def swapped(ctx):
    await ctx.run(echo, 1)
    pin = ctx.random().randrange(10**12)
    code = ctx.uuid()
    token = ctx.uuid()
    return await hand_out(ctx, token, code, pin)


async def hoisted(ctx):
    code = ctx.uuid()
    await ctx.run(echo, 1)
    token = ctx.uuid()
    pin = ctx.random().randrange(10**12)
    return await hand_out(ctx, token, code, pin)


async def reformatted_and_renamed(ctx):
    await ctx.run(echo, 1)
    token = (
        ctx
        .uuid()  # A comment.
    ); voucher = str(ctx.uuid())  # fmt: skip  # noqa: E702
    numbers = ctx.random()
    return await hand_out(ctx, token, voucher, numbers.randrange(10**12))


def new_id(ctx):
    return ctx.uuid()


def make_secrets(ctx):
    token = ctx.uuid()
    code = ctx.uuid()
    pin = ctx.random().randrange(10**12)
    return token, code, pin


async def through_one_helper(ctx):
    await ctx.run(echo, 1)
    token = new_id(ctx)
    code = new_id(ctx)
    pin = ctx.random().randrange(10**12)
    return await hand_out(ctx, token, code, pin)


async def logs_and_calls_a_helper(ctx):
    await ctx.run(echo, 1)
    ctx.log.info("trace %s", new_id(ctx))
    return await hand_out(ctx, *make_secrets(ctx))


EDITS = [
    logs_first,
    swapped,
    hoisted,
    reformatted_and_renamed,
    through_one_helper,
    logs_and_calls_a_helper,
]


@pytest.mark.parametrize("edited", EDITS)
@pytest.mark.parametrize("direction", ["made", "undone"])
@pytest.mark.varies_only_code("edited")
def test_edit_keeps_the_values_that_were_handed_out(simulate, edited, direction):
    old, new = (original, edited) if direction == "made" else (edited, original)
    _, run = change(simulate, old, new)
    handed_out = run.info().progress
    assert run.result() == handed_out
    assert len(set(handed_out)) == 3


async def renamed_and_logs(ctx):
    await ctx.run(echo, 1)
    ctx.log.info("trace %s", ctx.uuid())
    secret = ctx.uuid()
    code = ctx.uuid()
    pin = ctx.random().randrange(10**12)
    return await hand_out(ctx, secret, code, pin)


async def renamed_and_hoisted(ctx):
    secret = ctx.uuid()
    await ctx.run(echo, 1)
    code = ctx.uuid()
    pin = ctx.random().randrange(10**12)
    return await hand_out(ctx, secret, code, pin)


async def draws_twice(ctx):
    await ctx.run(echo, 1)
    for _ in range(2):
        token = ctx.uuid()
    code = ctx.uuid()
    pin = ctx.random().randrange(10**12)
    return await hand_out(ctx, token, code, pin)


@pytest.mark.parametrize("edited", [renamed_and_logs, renamed_and_hoisted, draws_twice])
def test_edit_that_would_change_a_value_stalls_until_it_is_rolled_back(simulate, edited):
    sim, run = change(simulate, original, edited)
    handed_out = run.info().progress
    assert "could change. The use of ctx.uuid() at test_draws.py" in stall(run)
    sim.deploy(app_of(original))
    sim.advance("1d")
    assert run.result() == handed_out


def test_draw_that_a_deploy_put_in_the_past_is_protected_from_then_on(simulate):
    async def first(ctx):
        await ctx.run(echo, 1)
        await ctx.sleep("1h")
        await hand_out(ctx)

    async def second(ctx):
        token = ctx.uuid()
        await ctx.run(echo, 1)
        await ctx.sleep("1h")
        return await hand_out(ctx, token)

    async def third(ctx):
        secret = ctx.uuid()
        await ctx.run(echo, 1)
        await ctx.sleep("1h")
        return await hand_out(ctx, secret)

    sim, run = change(simulate, first, second)
    sim.advance("2h")
    sim.deploy(app_of(third))
    assert "could change" in stall(run)


def test_draws_in_a_loop_differ_and_replay(result_of):
    async def flow(ctx):
        values = []
        for _ in range(5):
            numbers = [ctx.uuid().int, ctx.random().random(), ctx.random().gauss()]
            values += await ctx.run(echo, numbers)
            await ctx.sleep("1h")
        return values

    assert len(set(result_of(flow))) == 15


def test_generator_that_is_given_a_seed_follows_it(result_of):
    async def flow(ctx):
        ctx.random().seed(7)
        return ctx.random().random()

    assert result_of(flow) == random.Random(7).random()
