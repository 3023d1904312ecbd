"""Fixtures for the tests that drive engines by hand."""

import contextlib

import pytest

from tests.core.stage import Gate, Stage
from torpor import App


@pytest.fixture
def app():
    return App("shop")


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
async def stage():
    async with contextlib.aclosing(Stage()) as stage:
        yield stage


@pytest.fixture
async def run(stage, app, gate):
    """A run that has been started. Its one step waits at the gate."""

    @app.workflow
    async def flow(ctx):
        return await ctx.run(gate.work)

    return await stage.start(app, flow)
