"""What a delete leaves in a SQLite file and its log: nothing."""

import contextlib
import random
import sqlite3
import subprocess
import sys

import pytest

from torpor import App, connect_sync
from torpor.testing import Simulator
from torpor_sql.sqlite import scrubbing

app = App("shop")


async def echo(value):
    return value


@app.workflow
async def customer(ctx, secret: str, depth: int):
    ctx.report(await ctx.run(echo, secret))
    if depth:
        await ctx.spawn(customer, secret, depth - 1)
    await ctx.wait_for_signal("never")


def fill_and_erase(sim):
    sizes = random.Random(1)
    for number in range(60):
        who = "ERASED" if number % 3 == 0 else "STAYING"
        secret = f"{who}-secret " * sizes.choice([1, 5, 30, 1000])
        run = sim.options(tags=[f"{who}-tag"]).start(f"{who}-{number}", customer, secret, 2)
        run.send_signal("unread", secret)
    sim.advance(0)
    for number in range(0, 60, 3):
        sim.handle(f"ERASED-{number}").delete(force=True, descendants=True)
    assert sim.count() == 120


def traces_in(folder):
    stored = b"".join(file.read_bytes() for file in folder.iterdir() if file.is_file())
    assert b"STAYING-secret" in stored
    return stored.count(b"ERASED")


@pytest.mark.parametrize("is_shared", [False, True])
def test_bytes_of_erased_runs_are_overwritten_by_the_close(tmp_path, is_shared):
    path = tmp_path / "runs.db"
    with contextlib.ExitStack() as others:
        with Simulator(app, store=f"sqlite:///{path}") as sim:
            if is_shared:
                other = others.enter_context(contextlib.closing(sqlite3.connect(path)))
                other.execute("SELECT count(*) FROM torpor_records").fetchall()
            fill_and_erase(sim)
        assert traces_in(tmp_path) == 0


STAY_OPEN = """
import sys, torpor
with torpor.connect_sync(sys.argv[1]):
    print("open", flush=True)
    input()
"""


@pytest.mark.parametrize("other_one", ["closes", "is killed"])
def test_large_file_is_rebuilt_by_the_last_to_close(tmp_path, monkeypatch, caplog, other_one):
    monkeypatch.setattr(scrubbing, "_LARGEST_WHILE_SHARED", 1000)
    url = f"sqlite:///{tmp_path}/runs.db"
    command = [sys.executable, "-c", STAY_OPEN, url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        with Simulator(app, store=url) as sim:
            fill_and_erase(sim)
        assert traces_in(tmp_path) > 0, "It held up the other process."
        if other_one == "closes":
            other.communicate(b"\n")
        else:
            other.kill()
            other.wait()
            connect_sync(url).close()
    assert traces_in(tmp_path) == 0
    assert not caplog.text
