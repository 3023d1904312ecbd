"""What only a process of its own can show: hash seeds, stray output, imports, and users' mypy."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CORE = Path(__file__).parents[2] / "core"


def python(*args, **environment):
    done = subprocess.run(
        [sys.executable, "-W", "error", *map(str, args)],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | environment,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


HASH_ORDER = """
import asyncio, json, sys
from datetime import UTC, datetime, timedelta
from torpor import App
from torpor.testing import Simulator

app, WORDS = App("words"), {"ant", "bee", "cat", "dog", "eel", "fox"}

def same(value):
    return value

@app.workflow
async def flow(ctx):
    slots, seen = asyncio.Semaphore(2), []

    async def limited(word):
        async with slots:
            return await ctx.run(str.upper, word)

    tasks = {word: asyncio.create_task(ctx.run(str.upper, word)) for word in WORDS}
    done, _ = await asyncio.wait(tasks.values())
    assert all(task.result() == word.upper() for word, task in tasks.items())
    await ctx.run(len, WORDS)

    done, _ = await asyncio.wait([asyncio.create_task(limited(word)) for word in sorted(WORDS)])
    for task in done:
        seen.append(await ctx.run(same, task.result()))
    for each in asyncio.as_completed([limited(word) for word in sorted(WORDS)]):
        seen.append(await ctx.run(same, await each))
    ctx.report(seen)
    await ctx.sleep("1h")
    return seen

start = datetime(2041, 1, 1, tzinfo=UTC) + timedelta(hours=int(sys.argv[2]))
with Simulator(app, store=sys.argv[1], start=start) as sim:
    run = sim.start("run", flow)
    sim.advance(0)
    seen = run.result() if sys.argv[2] == "1" else run.info().progress
    print(json.dumps([run.info().status, seen, list(WORDS)]))
"""


def test_run_replays_in_a_process_with_another_hash_seed(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    first, second = (
        json.loads(python("-c", HASH_ORDER, store, hour, PYTHONHASHSEED=seed))
        for hour, seed in [(0, "1"), (1, "2")]
    )
    assert (first[0], second[0]) == ("waiting", "completed")
    assert first[1] == second[1]
    assert first[2] != second[2]


PARKED = """
import asyncio, contextlib, gc
from torpor import App
from torpor.testing import Simulator

app = App("parked")

@app.workflow
async def tangled(ctx):
    @contextlib.asynccontextmanager
    async def held():
        try:
            yield
        finally:
            await ctx.run(print, "aexit")

    async def numbers():
        try:
            yield 1
        finally:
            await ctx.run(print, "generator")

    async def failing():
        try:
            await ctx.sleep("1d")
        finally:
            raise ValueError("in finally")

    async with held(), asyncio.timeout(86400), asyncio.TaskGroup() as group:
        group.create_task(failing())
        asyncio.create_task(failing())
        asyncio.gather(ctx.sleep("1d"), failing())
        async for _ in numbers():
            try:
                await ctx.sleep("1h")
            finally:
                ctx.log.error("logged")
                await ctx.run(print, "finally")

@app.workflow
async def swallows_everything(ctx):
    while True:
        try:
            await ctx.sleep("1h")
        except BaseException:
            continue

@app.workflow
async def insists_on_cleaning_up(ctx):
    try:
        await ctx.sleep("1h")
    finally:
        while True:
            with contextlib.suppress(Exception):
                await ctx.run(print, "cleaned up")
                break

def park(warm):
    sim = Simulator(app, warm=warm)
    runs = [sim.start(name, name) for name in app.workflows]
    sim.advance(0)
    print(*{run.info().status for run in runs})
    return sim

park(False).close()
park(True).close()
park(True)
gc.collect()
left_open_at_exit = park(True)
"""


def test_parked_runs_are_dropped_in_silence_whatever_they_catch():
    assert python("-c", PARKED).split() == ["waiting"] * 4


LATE_FINALISER = """
import sys
from torpor import App
from torpor.testing import Simulator

app = App("shop")

@app.workflow
async def flow(ctx):
    pass

with Simulator(app) as sim:
    sim.start("a", flow).result()

class Late:
    def __del__(self, say=sys.stdout.write):
        say("last")

# Python empties each module that is still in use as it exits, and sys after all the others.
sys.kept = [Late(), *sys.modules.values()]
"""


def test_finaliser_that_runs_as_python_exits_is_left_alone():
    assert python("-c", LATE_FINALISER) == "last"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import torpor", "pydantic|httpx|cronsim|rich|typer|sqlite3|zoneinfo|torpor_.*"),
        (
            "import torpor, torpor.testing\n"
            "async def flow(ctx, n: int, delay: torpor.Duration): return await ctx.run(abs, n)\n"
            "app = torpor.App('a'); app.workflow(flow)\n"
            "assert torpor.testing.Simulator(app).start('a', flow, 1, '1s').result() == 1",
            "pydantic|httpx|cronsim|torpor_.*",
        ),
    ],
    ids=["import", "a run with plain values"],
)
def test_core_imports_no_adapter_and_pydantic_only_when_a_value_needs_it(code, unwanted):
    modules = python("-c", f"{code}\nimport sys; print(*sys.modules)").split()
    assert "torpor" in modules
    assert [name for name in modules if re.fullmatch(unwanted, name)] == []


TYPED = """
from typing import assert_type
import torpor
from torpor import App, Client, Context, Signal, SyncClient

app = App("typed")

@torpor.step(timeout="1m")
def charge(card: str, *, cents: int) -> float:
    return 1.0

async def notify(text: str) -> bytes:
    return b""

@app.workflow(version=2)
async def child(ctx: Context, count: int) -> str:
    return ""

@app.workflow
async def flow(ctx: Context, count: int) -> int:
    assert_type(await ctx.run(charge, "visa", cents=1), float)
    assert_type(await ctx.options(name="n").run(notify, "hi"), bytes)
    assert_type(await ctx.call(child, 1), str)
    assert_type(await ctx.wait_for_signal("go", int), Signal[int])
    assert_type(await ctx.wait_for_signal("go", int, timeout=1), Signal[int] | None)
    assert_type(await (await ctx.promise(int)).result(), int)
    await ctx.run(charge, "visa", cents="1")  # wrong
    await ctx.run(charge, "visa")  # wrong
    await ctx.run(notify, 1)  # wrong
    await ctx.run(notify("hi"))  # wrong
    await ctx.call(child, "1")  # wrong
    await ctx.spawn(child, cuont=1)  # wrong
    ctx.options(retries=3)  # wrong
    ctx.sleep(1)  # wrong
    return count

async def use(client: Client, blocking: SyncClient) -> None:
    assert_type(await (await client.start("id", flow, count=1)).result(), int)
    assert_type(blocking.start(None, flow, 1).result(), int)
    await client.start("id", "flow", "anything")
    await client.start("id", flow, count="1")  # wrong
    await client.start("id", flow)  # wrong
    blocking.start("id", flow, "1")  # wrong
    blocking.get("id").cancel(froce=True)  # wrong
    assert_type(blocking.list(status="failed")[0].info().id, str)
    blocking.list(status="lost")  # wrong
"""


def test_users_mypy_catches_wrong_arguments_and_knows_the_results(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    # As in an installed package, errors in Torpor's own files are not the user's.
    command = ["mypy", "--strict", "--follow-imports=silent", "typed.py"]
    report = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env=os.environ | {"MYPYPATH": str(CORE)},
    ).stdout
    flagged = {int(line) for line in re.findall(r"^typed.py:(\d+): error", report, re.MULTILINE)}
    wrong = {n for n, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, report


def test_blocking_client_says_so_after_a_fork(tmp_path):
    script = f"""
import os, warnings, torpor
warnings.simplefilter("ignore", DeprecationWarning)
with torpor.connect_sync("sqlite:///{tmp_path}/runs.db") as client:
    if not os.fork():
        try:
            client.list()
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""
    assert "before a fork" in python("-c", script)
