"""What a delete leaves in a SQLite file and its log: nothing."""

import contextlib
import random
import sqlite3

import pytest

from torpor import App
from torpor.testing import Simulator
from torpor_sql.sqlite import connections

app = App("shop")


async def echo(value):
    return value


@app.workflow
async def customer(ctx, secret: str, depth: int):
    ctx.report(await ctx.run(echo, secret))
    if depth:
        await ctx.spawn(customer, secret, depth - 1)
    await ctx.wait_for_signal("never")


@pytest.mark.parametrize("is_shared", [False, True])
def test_bytes_of_erased_runs_are_overwritten_by_the_close(tmp_path, is_shared):
    path = tmp_path / "runs.db"
    sizes = random.Random(1)
    with contextlib.ExitStack() as others:
        with Simulator(app, store=f"sqlite:///{path}") as sim:
            if is_shared:
                other = others.enter_context(contextlib.closing(sqlite3.connect(path)))
                other.execute("SELECT count(*) FROM torpor_records").fetchall()
            for number in range(60):
                who = "ERASED" if number % 3 == 0 else "STAYING"
                secret = f"{who}-secret " * sizes.choice([1, 5, 30, 1000])
                run = sim.options(tags=[f"{who}-tag"]).start(f"{who}-{number}", customer, secret, 2)
                run.send_signal("unread", secret)
            sim.advance(0)
            for number in range(0, 60, 3):
                sim.handle(f"ERASED-{number}").delete(force=True, descendants=True)
            assert sim.count() == 120
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir() if file.is_file())
    assert b"STAYING-secret" in stored
    assert stored.count(b"ERASED") == 0


def test_file_that_is_too_large_to_rebuild_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(connections, "_LARGEST_REBUILT", 1000)
    with Simulator(app, store=f"sqlite:///{tmp_path}/runs.db") as sim:
        sim.start("a", customer, "secret", 0).delete(force=True)
    assert "until you VACUUM it" in caplog.text
