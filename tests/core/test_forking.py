"""What a step may do to its worker's process: fork it, or open and close the worker's lock."""

import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import threading

import pytest

from torpor.engine import forking, worker_lock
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


def test_lock_that_is_being_made_is_not_taken_for_a_dead_workers(lock, monkeypatch):
    flock = fcntl.flock
    seen = []

    def look_first(*args):
        monkeypatch.setattr(fcntl, "flock", flock)
        seen.append(lock.dead())
        flock(*args)

    monkeypatch.setattr(fcntl, "flock", look_first)
    WorkerLock("group", "first").close(released=True)
    assert seen == [set()]


def test_fork_waits_for_a_lock_that_is_being_made(lock, monkeypatch):
    may_fork = []

    def try_to_fork():
        may_fork.append(worker_lock._not_forking.acquire(blocking=False))
        if may_fork[-1]:
            worker_lock._not_forking.release()

    def in_another_thread(*args):
        thread = threading.Thread(target=try_to_fork)
        thread.start()
        thread.join()

    monkeypatch.setattr(fcntl, "flock", in_another_thread)
    WorkerLock("group", "first").close(released=True)
    assert may_fork == [False]


def test_worker_that_kept_runs_is_dead_to_each_of_its_group_that_looks(lock, tmp_path):
    WorkerLock("group", "kept").close(released=False)
    WorkerLock("group", "released").close(released=True)
    WorkerLock("other", "stranger").close(released=False)
    assert lock.dead() == {"kept"}
    [path] = tmp_path.glob("*kept.lock")
    with path.open("rb") as another_look:
        fcntl.flock(another_look, fcntl.LOCK_SH)
        assert lock.dead() == {"kept"}
    for _ in range(2):
        lock.forget("kept")
    assert lock.dead() == set()


# The tests below call the hooks that a fork would, since pytest's process is not safe to fork.


def test_child_neither_keeps_its_parents_lock_nor_removes_it(lock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(worker_lock, "_descriptors", {})
        inherited = WorkerLock("group", "first")
        worker_lock._not_forking.acquire()
        worker_lock._close_in_child()
        inherited.close(released=True)
    assert lock.dead() == {"first"}


def stop_cleanly(*_):
    pass


def blocked_signals():
    return signal.pthread_sigmask(signal.SIG_BLOCK, []) & {signal.SIGINT, signal.SIGTERM}


@pytest.fixture
def handlers(monkeypatch):
    """This process handles SIGTERM as an event loop does, and ignores SIGINT."""
    monkeypatch.setattr(forking, "_blocks", [])
    monkeypatch.setattr(forking, "_masks", {})
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, [])
    wakeup = signal.set_wakeup_fd(writer)
    on_term = signal.signal(signal.SIGTERM, stop_cleanly)
    on_int = signal.signal(signal.SIGINT, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGINT, on_int)
    signal.signal(signal.SIGTERM, on_term)
    signal.set_wakeup_fd(wakeup)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    os.close(reader)
    os.close(writer)


def test_signals_wait_until_a_child_has_its_default_handlers(handlers):
    with forking.default_signals_in_children():
        forking._hold_signals()
        assert blocked_signals() == {signal.SIGINT, signal.SIGTERM}
        forking._reset_signals()
        assert blocked_signals() == set()
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN
        assert signal.set_wakeup_fd(-1) == -1


def test_fork_by_a_child_or_after_the_worker_keeps_its_handlers(handlers):
    def fork_with_own_handler():
        signal.signal(signal.SIGTERM, stop_cleanly)
        forking._hold_signals()
        forking._reset_signals()
        return signal.getsignal(signal.SIGTERM)

    with forking.default_signals_in_children():
        pass
    assert fork_with_own_handler() is stop_cleanly
    with forking.default_signals_in_children():
        assert fork_with_own_handler() == signal.SIG_DFL
        assert fork_with_own_handler() is stop_cleanly
