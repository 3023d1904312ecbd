"""The memory and time that one large result takes, live and in a replay.

    python -m benchmarks.large_values [MIB]

Each phase is a process of its own, with a SQLite store and blobs in a folder. Its memory is the
growth of the process's peak resident size, as a multiple of the value's size.
"""

import asyncio
import os
import resource
import subprocess
import sys
import tempfile
import time

from torpor import App, Context, connect
from torpor.engine import Engine
from torpor.model.keys import generate_key
from torpor.model.plugins import open_store

MIB = 1024 * 1024
app = App("large")


def make(kind: str, size: int) -> bytes | str:
    return b"x" * size if kind == "bytes" else "x" * size


@app.workflow
async def keep(ctx: Context, kind: str, size: int) -> int:
    value = await ctx.run(make, kind, size)
    await ctx.wait_for_signal("go")
    return len(value)


def peak() -> int:
    """In bytes, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


async def measure(phase: str, kind: str, size: int) -> None:
    store = await open_store(os.environ["TORPOR_STORE"])
    engine = Engine(app, store)
    await engine.deploy()
    async with connect() as client:
        run = await client.start("run", keep, kind, size)
        if phase == "replay":
            await run.send_signal("go")
        before = peak()
        began = time.perf_counter()
        await engine.wake("run")
        seconds = time.perf_counter() - began
        if phase == "replay":
            assert await run.result(0) == size
    print(f"  {phase} {(peak() - before) / size:.2f}x in {seconds:.1f} s", end="")
    await store.close()


def main(mebibytes: int = 200) -> None:
    for kind in "bytes", "text":
        for keys in "", generate_key():
            print(f"{kind:5} {'encrypted' if keys else 'plain':9}", end="", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                settings = {
                    "TORPOR_STORE": f"sqlite:///{folder}/runs.db",
                    "TORPOR_BLOBS": f"file://{folder}/blobs",
                    "TORPOR_KEYS": keys,
                }
                for phase in "store", "replay":
                    command = [sys.executable, __file__, phase, kind, str(mebibytes * MIB)]
                    subprocess.run(command, env=os.environ | settings, check=True)
            print()


if __name__ == "__main__":
    if len(sys.argv) == 4:
        asyncio.run(measure(sys.argv[1], sys.argv[2], int(sys.argv[3])))
    else:
        main(*map(int, sys.argv[1:]))
