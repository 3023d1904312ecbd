"""What the platforms' fixtures share: each call that waits moves the virtual clock."""

import contextlib
from datetime import timedelta

import pytest

from torpor import App
from torpor_gcp.testing import Cloud
from torpor_vercel.testing.local import LocalVercel


@contextlib.contextmanager
def on_gcp(app):
    with Cloud() as cloud:
        cloud.deploy(app)
        yield cloud.connect()


@pytest.mark.parametrize("deployed", [LocalVercel, on_gcp])
def test_ask_and_stream_move_the_clock(deployed):
    app = App("shop")

    @app.workflow
    async def quote(ctx):
        question = await ctx.wait_for_signal("price")
        await ctx.sleep("1h")
        ctx.reply(question, 42)
        for day in range(2):
            await ctx.sleep("1d")
            ctx.emit(day)

    with deployed(app) as platform:
        began = platform.now()
        run = platform.start("run", quote)
        with pytest.raises(TimeoutError, match="has not answered"):
            run.ask("price", key="k", timeout="10m")
        assert platform.now() - began == timedelta(minutes=10)
        assert run.ask("price", key="k", timeout="2h") == 42
        assert [item.value for item in run.stream()] == [0, 1]
        assert (platform.now() - began).days == 2
