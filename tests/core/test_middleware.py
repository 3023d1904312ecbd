"""Middleware wraps every attempt of a step."""

import asyncio

import pytest

from torpor import Retry, RunFailed, current_step
from torpor.testing import Simulator


def result_of(app, workflow, **mocks):
    app.workflow(workflow)
    with Simulator(app) as sim:
        for name, fake in mocks.items():
            sim.mock(name, fake)
        return sim.start("run", workflow).result()


def test_the_first_registered_is_outermost_and_a_mock_is_innermost(app):
    def layer(name):
        async def middleware(step, call_next):
            return f"{name}({await call_next()})"

        return middleware

    app.middleware(layer("outer"))
    app.middleware(layer("inner"))

    async def job(ctx):
        return [await ctx.run(str.upper, "a"), await ctx.run(str.lower, "B")]

    results = result_of(app, job, lower=lambda text: "mock")
    assert results == ["outer(inner(A))", "outer(inner(mock))"]


def test_it_sees_each_attempt_with_its_arguments_and_its_error_and_no_replay(app):
    seen = []

    @app.middleware
    async def watch(step, call_next):
        assert step is current_step()
        try:
            return await call_next()
        except ValueError:
            seen.append("failed")
            raise
        finally:
            seen.append((step.run_id, step.name, step.attempt, [*step.args], step.kwargs))

    def charge(cents, *, currency):
        if current_step().attempt == 1:
            raise ValueError
        return cents

    async def job(ctx):
        await ctx.run(charge, 5, currency="EUR")
        await ctx.sleep("1d")

    result_of(app, job)
    first, second = (("run", "charge", n, [5], {"currency": "EUR"}) for n in (1, 2))
    assert seen == ["failed", first, second]


@pytest.mark.parametrize("slow_part", ["step", "middleware"])
def test_a_steps_timeout_covers_its_middleware_which_sees_it_as_a_timeout(app, slow_part):
    seen = []

    @app.middleware
    async def watch(step, call_next):
        try:
            return await call_next()
        except Exception as error:
            seen.append(type(error))
            raise

    @app.middleware
    async def dawdle(step, call_next):
        if slow_part == "middleware":
            await asyncio.sleep(60)
        return await call_next()

    async def job(ctx):
        await ctx.options(timeout=0.01, retry=Retry(attempts=1)).run(asyncio.sleep, 60)

    with pytest.raises(RunFailed, match="longer than its timeout"):
        result_of(app, job)
    assert seen == [TimeoutError]
