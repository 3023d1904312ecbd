"""Torpor's own workloads: how its costs grow with the journal, the store and the job."""

import asyncio
import contextlib
import sqlite3
import statistics
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from benchmarks.probe import add_one, check, megabytes, probe
from benchmarks.systems.torpor import WORKFLOWS, Torpor, app
from benchmarks.workloads import Figures, lateness, wait_until_parked
from torpor import Context
from torpor_sql.rows import COLUMNS

_TICKS = 5
_TICK_SLEEP = 0.02


async def read_clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


@app.workflow
async def ticker(ctx: Context, steps: int) -> list[tuple[float, float]]:
    with ctx.unchecked():
        probe.entered.append(time.perf_counter())
    for value in range(steps):
        await ctx.run(add_one, value)
    clocks = []
    for _ in range(_TICKS * (1 if steps <= 10 else 10) + 1):
        await ctx.sleep(_TICK_SLEEP)
        clocks.append(await ctx.run(read_clocks))
    return clocks


@app.workflow
async def fan(ctx: Context, width: int) -> list[int]:
    return await asyncio.gather(*(ctx.run(add_one, value) for value in range(width)))


@app.workflow
async def child(ctx: Context, value: int) -> int:
    return await ctx.run(add_one, value)


@app.workflow
async def parent(ctx: Context, width: int) -> list[int]:
    return await asyncio.gather(*(ctx.call(child, value) for value in range(width)))


@app.workflow
async def listener(ctx: Context, signals: int) -> list[int]:
    return [(await ctx.wait_for_signal("number", int)).payload for _ in range(signals)]


@app.workflow
async def sleeper(ctx: Context) -> int:
    value = await ctx.run(add_one, 0)
    await ctx.wait_for_signal("wake", timeout="30d")
    return value


WORKFLOWS.update(ticker=ticker, fan=fan, parent=parent)


async def tick(system: Torpor, size: int) -> Figures:
    """Short runs take a few ticks each, so that their journals stay short."""
    figures = {}
    for name, lengths in (("short", [10] * 10), ("long", [size])):
        ticks = []
        for number, length in enumerate(lengths):
            probe.expect(1)
            probe.entered.clear()
            ticks += pairwise(await system.run(f"{name}-{number}", "ticker", length))
            check("steps", probe.values, list(range(length)))
            check("number of passes through a warm run", len(probe.entered), 1)
        figures[f"{name} wall"] = statistics.median(b[0] - a[0] - _TICK_SLEEP for a, b in ticks)
        figures[f"{name} cpu"] = statistics.median(b[1] - a[1] for a, b in ticks)
    return {name: seconds * 1000 for name, seconds in figures.items()}


async def fan_out(system: Torpor, size: int, workflow: str = "fan") -> Figures:
    began = time.perf_counter()
    results = await system.run("fan", workflow, size)
    seconds = time.perf_counter() - began
    check("results", results, list(range(1, size + 1)))
    check("steps", sorted(probe.values), list(range(size)))
    return {"seconds": seconds}


async def children(system: Torpor, size: int) -> Figures:
    return await fan_out(system, size, "parent")


async def signals(system: Torpor, size: int) -> Figures:
    began = time.perf_counter()
    run = await system.client.start("listener", listener, size)
    for number in range(size):
        await run.send_signal("number", number)
    heard = await run.result()
    seconds = time.perf_counter() - began
    check("signals", heard, list(range(size)))
    return {"seconds": seconds}


async def prepare_asleep(system: Torpor, size: int) -> Figures:
    """Park one real run, and copy its rows in SQL, each copy due a second after the last."""
    await system.client.start("asleep", sleeper)
    await wait_until_parked(system, "asleep")
    await asyncio.to_thread(_copy, system.store, size)
    return {}


def _copy(url: str, size: int) -> None:
    on_sqlite = url.startswith("sqlite")
    records, pages = (f"torpor{'_' if on_sqlite else '.'}{name}" for name in ("records", "pages"))
    changed = {"id": "'asleep-' || n", "due_at": "due_at + n"}
    columns = ", ".join(changed.get(name.strip(), name) for name in COLUMNS.split(","))
    with _connection(url) as database:
        database.execute(f"""
            INSERT INTO {records} ({COLUMNS})
            WITH RECURSIVE numbers (n) AS (
                SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {size - 1}
            )
            SELECT {columns} FROM {records} CROSS JOIN numbers WHERE id = 'asleep'""")
        database.execute(f"""
            INSERT INTO {pages} SELECT serial, position, {"part," if on_sqlite else ""} body
            FROM {records} CROSS JOIN {pages} WHERE id LIKE 'asleep-%'
            AND record = (SELECT serial FROM {records} WHERE id = 'asleep')""")
        waiting = database.execute(f"SELECT count(*) FROM {records} WHERE status = 'waiting'")
        check("number of sleeping runs", waiting.fetchall(), [(size,)])
        if not on_sqlite:
            # Left to the server, these would fall in the middle of the measurement.
            database.execute("VACUUM ANALYZE")
            database.execute("CHECKPOINT")


async def asleep(system: Torpor, size: int, repeat: int, naps: int, idle: float) -> Figures:
    figures = await lateness(system, naps)
    began = time.process_time()
    await asyncio.sleep(idle)
    figures["idle"] = (time.process_time() - began) / idle * 1000
    figures["mb"] = megabytes("VmHWM")
    copy = await system.client.get(f"asleep-{size - 1 - repeat}")
    await copy.send_signal("wake")
    check("result of a copied run", await copy.result(), 1)
    check("steps that a copied run ran again", probe.values, [])
    return figures


async def bare_commits(system: Torpor, size: int) -> Figures:
    """The floor: one synced INSERT after another, with nothing of Torpor's."""
    with _connection(system.store) as database:
        database.execute("CREATE TABLE bare (value integer)")
        began = time.perf_counter()
        for _ in range(size):
            database.execute("INSERT INTO bare VALUES (1)")
        seconds = time.perf_counter() - began
        check("rows", database.execute("SELECT count(*) FROM bare").fetchall(), [(size,)])
    return {"rate": size / seconds}


@contextlib.contextmanager
def _connection(url: str) -> Iterator[Any]:
    if url.startswith("sqlite"):
        file = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        with contextlib.closing(file):
            file.execute("PRAGMA synchronous = FULL")
            yield file
    else:
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            yield connection
