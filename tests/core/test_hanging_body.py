"""A body that never yields stalls its own run, and the worker goes on with the others."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import threading
import time

import pytest

import torpor
from torpor import RunStalled, Worker


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


def spins():
    while True: pass  # fmt: skip  # noqa: E701


def swallows():
    for _ in range(3):
        with contextlib.suppress(BaseException):
            spins()


given_up = threading.Event()


def blocks():
    given_up.wait()


@pytest.fixture(autouse=True)
def wait_is_interrupted():
    timer = threading.Timer(30, given_up.set)
    timer.start()
    yield
    timer.cancel()
    assert not given_up.is_set()


@pytest.mark.parametrize(("hang", "culprit"), [(spins, spins), (swallows, spins), (blocks, blocks)])
async def test_run_stalls_with_its_line_and_others_go_on(app, store, hang, culprit, caplog):
    @app.workflow
    async def bad(ctx):
        await ctx.run(int)
        try:
            hang()
        except BaseException:
            await ctx.sleep(0)

    @app.workflow
    async def good(ctx):
        return await ctx.run(int)

    line = culprit.__code__.co_firstlineno + 1
    async with Worker(app, store=store, lease=1), torpor.connect(store) as client:
        run = await client.start("bad", bad)
        with pytest.raises(RunStalled, match=f"not yield.* at test_hanging_body.py:{line}\\."):
            await run.result(timeout="1m")
        assert await (await client.start("good", good)).result(timeout="1m") == 0
    assert "step that makes a blocking call" not in caplog.text


async def test_limit_is_for_each_turn_and_not_for_their_sum(app, store):
    @app.workflow
    async def flow(ctx):
        for _ in range(8):
            with ctx.unchecked():
                time.sleep(0.15)
            await ctx.run(asyncio.sleep, 0)

    async with Worker(app, store=store, lease=2), torpor.connect(store) as client:
        assert await (await client.start("run", flow)).result(timeout="1m") is None


FREEZES = """
import asyncio, os, signal, sys, time, torpor

app = torpor.App("shop")

@app.workflow
async def flow(ctx):
    with ctx.unchecked():
        time.sleep(0.1)
        print(flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(0.1)
    return "completed"

async def main(store):
    async with torpor.Worker(app, store=store, lease=2), torpor.connect(store) as client:
        print(await (await client.start("run", flow)).result(timeout="1m"))

asyncio.run(main(sys.argv[1]))
"""


def test_time_in_which_the_process_was_frozen_does_not_count(store):
    command = [sys.executable, "-c", FREEZES, store]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            time.sleep(1.3)
            process.send_signal(signal.SIGCONT)
            assert process.communicate(timeout=30)[0].strip() == "completed"
        finally:
            process.kill()
