"""Cold requests against Supabase's limits: python -m benchmarks.supabase_cold_wake

Each sample is a new Deno process that boots from the snapshot and serves one request. A wake
replays a countdown, sends one notification and parks it. It needs Linux, and the tests' rigs.
"""

import asyncio
import contextlib
import io
import re
import runpy
import statistics
import tempfile
import time
from pathlib import Path

import httpx

from tests.adapters.supabase.project import AUTH, Database, Instance, build
from tests.support.processes import Listener
from tests.support.rigs import COUNTDOWN
from torpor import Client
from torpor.engine import Engine, StandIns
from torpor_sql.postgres import open_store

SAMPLES = 3
HOUR = 3600
COLUMNS = "isolate CPU s", "process CPU s", "isolate MB", "process MB"


def request(built, database, path, body):
    """The figures of `COLUMNS`."""
    settings = {"SUPABASE_URL": "http://127.0.0.1:9", "SUPABASE_DB_URL": database.as_owner}
    quietly = contextlib.redirect_stdout(io.StringIO())
    with quietly, Instance(built, once=True, WEIGH="1", **settings) as instance:
        httpx.post(instance.url + path, json=body, headers=AUTH, timeout=120).raise_for_status()
        usage, own_thread = instance.wait()
        assert instance.process.returncode == 0, instance.log()
        isolate = int(re.search(r"isolate bytes: (\d+)", instance.log())[1])
    return own_thread, usage.ru_utime + usage.ru_stime, isolate / 1e6, usage.ru_maxrss * 1024 / 1e6


async def leave_due(database, id, args, ticks, signal):
    """Take a countdown through `ticks` hours of the past, so that its next tick is due."""
    now = time.time() - ticks * (HOUR + 1)
    store = await open_store(database.as_owner)
    # Under another module's name than in the function, each step would count as moved.
    app = runpy.run_path(str(COUNTDOWN), run_name=COUNTDOWN.stem)["app"]
    silence = StandIns({"notify": lambda url, message: None})
    engine = Engine(app, store, middleware=[silence], clock=lambda: now)
    await engine.deploy()
    run = await Client(engine.control, "countdown").start(id, "countdown", **args)
    for _ in range(ticks):
        await engine.wake(id)
        now += HOUR + 1
    if signal:
        await run.send_signal("note", signal)
    await engine.close()
    await store.close()


def report(title, samples):
    columns = [f"{statistics.median(c):.2f} ({max(c):.2f})" for c in zip(*samples, strict=True)]
    print(f"{title:24}" + "".join(f"{column:>18}" for column in columns), flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        built = build(Path(folder))
        files = [*built.glob("functions/**/*"), *built.parent.glob("node_modules/postgres/**/*")]
        size = sum(path.stat().st_size for path in files if path.is_file())
        print(f"bundle: {size / 1e6:.1f} MB")
        print(f"{f'median (most) of {SAMPLES}':24}" + "".join(f"{name:>18}" for name in COLUMNS))
        with Database(built, cron=False) as database, Listener() as listener:
            args = {"count": 10_000, "delay": HOUR, "url": listener.url}

            def start(id):
                run = {"id": id, "workflow": "countdown", "args": args}
                return request(built, database, "/runs", run)

            def wake(id, ticks, signal=None):
                asyncio.run(leave_due(database, id, args, ticks, signal))
                figures = request(built, database, "/wake", {"id": id})
                assert listener.messages[-1] == f"Countdown: {args['count'] - ticks}"
                listener.messages.clear()
                return figures

            samples = range(SAMPLES)
            report("start", [start(f"start-{n}") for n in samples])
            report("wake", [wake(f"short-{n}", 1) for n in samples])
            report("wake, 2 MB signal", [wake(f"big-{n}", 1, "x" * 2_000_000) for n in samples])
            report("wake, 1,000 calls", [wake(f"long-{n}", 500) for n in samples])
            report("wake, 5,000 calls", [wake(f"longer-{n}", 2500) for n in samples])


if __name__ == "__main__":
    main()
