"""What a step may do to its worker's process: fork it, or open and close the worker's lock."""

import subprocess
import sys
import tempfile

import pytest

from torpor.engine.worker_lock import WorkerLock

TERMINATING = """
import asyncio, multiprocessing, signal, sys, time
import torpor

app = torpor.App("forks")

def terminate_children():
    codes = set()
    for _ in range(10):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(3,))
        child.start()
        child.terminate()
        child.join()
        codes.add(child.exitcode)
    return [*codes]

@app.workflow
async def job(ctx):
    return await ctx.run(terminate_children)

async def main():
    heard = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, heard.set)
    async with torpor.Worker(app, sys.argv[1]), torpor.connect(sys.argv[1]) as client:
        run = await client.start("run", job)
        print(await run.result(), heard.is_set())
        signal.raise_signal(signal.SIGTERM)
        await heard.wait()

asyncio.run(main())
"""

LOCKING = """
import os, sys, tempfile
from pathlib import Path
from torpor.engine.worker_lock import WorkerLock

tempfile.tempdir = sys.argv[1]
lock = WorkerLock("group", "first")
for path in Path(sys.argv[1]).iterdir():
    path.read_bytes()
if os.fork() == 0:
    lock.close(released=True)
    print(flush=True)
sys.stdin.read()
"""


def test_child_of_a_step_ends_on_sigterm_and_its_parent_does_not_hear(tmp_path):
    command = [sys.executable, "-c", TERMINATING, f"sqlite:///{tmp_path}/runs.db"]
    assert subprocess.check_output(command, text=True, timeout=60) == "[-15] False\n"


@pytest.fixture
def lock(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    lock = WorkerLock("group", "second")
    yield lock
    lock.close(released=True)


def test_worker_is_dead_just_when_its_own_process_has_ended(lock, tmp_path):
    command = [sys.executable, "-c", LOCKING, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        assert lock.dead() == set()
        worker.kill()
        worker.wait()
        assert lock.dead() == {"first"}
