"""The workloads that every system runs. Each checks its results, and gives its figures.

python -m benchmarks.workloads JOB    runs one, in the system's own environment; JOB is JSON
"""

import asyncio
import importlib
import json
import math
import os
import pkgutil
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from benchmarks.probe import check, count_commits, eventually, megabytes, probe

Figures = dict[str, float]


class System(Protocol):
    """A worker and a client in this process, with five workflows that take one argument.

    chain(n)       n steps, each adding one to the result of the last
    chain_def(n)   the same with steps that are plain functions
    orders(n)      the same with steps that take and return an `Order`
    nap(until)     a sleep until that time, and a step that reads the clock
    long(n)        a chain, and then for ever one more step for each signal: "0", "1", ...
    """

    store: str

    async def start(self, id: str, workflow: str, argument: float) -> object: ...

    async def run(self, id: str, workflow: str, argument: float) -> Any:
        """Start a run and give its result, in the cheapest way that the system has."""

    async def signal(self, id: str, name: str) -> None: ...

    async def parked(self, id: str) -> bool:
        """Whether the run has recorded all that it did, and needs this process no more."""


async def steps(system: System, size: int, workflow: str = "chain") -> Figures:
    probe.expect(1)
    commits = _commits(system)
    began = time.perf_counter()
    result = await system.run("steps", workflow, size)
    seconds = time.perf_counter() - began
    check("result", result, size)
    check("steps", probe.values, list(range(size)))
    return {"seconds": seconds, "rate": size / seconds, "commits": commits() / size}


async def def_steps(system: System, size: int) -> Figures:
    return await steps(system, size, "chain_def")


async def models(system: System, size: int) -> Figures:
    return await steps(system, size, "orders")


async def one_run(system: System, size: int) -> Figures:
    """The median of so many 3-step runs, each alone."""
    seconds = []
    for number in range(size):
        # Uneven, so that a system which polls is not always met at the same point of its round.
        await asyncio.sleep(0.01 + 0.01 * number / size)
        seconds.append(await _chains(system, 1, f"alone-{number}"))
    return {"ms": statistics.median(seconds) * 1000}


async def runs(system: System, size: int) -> Figures:
    commits = _commits(system)
    seconds = await _chains(system, size)
    return {"seconds": seconds, "rate": size / seconds, "commits": commits() / (3 * size)}


async def limited_on_one(system: Any, size: int, keys: int = 1) -> Figures:
    """Runs of one step each, all started at once, under a limit of `AT_ONCE` for each key."""
    probe.expect(size)
    began = time.perf_counter()
    starts = (system.start_limited(f"limited-{i}", f"key-{i % keys}", i) for i in range(size))
    get_results = await asyncio.gather(*starts)
    await eventually(lambda: len(probe.values) >= size)
    seconds = probe.last_step - began
    check("results", [await get() for get in get_results], [*range(1, size + 1)])
    check("steps", sorted(probe.values), [*range(size)])
    return {"seconds": seconds, "rate": size / seconds}


async def limited_on_many(system: Any, size: int) -> Figures:
    return await limited_on_one(system, size, keys=size)


async def prepare_resume(system: System, size: int) -> Figures:
    await system.start("long", "long", size)
    await eventually(lambda: len(probe.values) >= size)
    await wait_until_parked(system, "long")
    check("steps", probe.values, list(range(size)))
    return {}


async def resume(system: System, size: int, repeat: int) -> Figures:
    began = time.perf_counter()
    await system.signal("long", str(repeat))
    await eventually(lambda: probe.values)
    seconds = probe.last_step - (probe.entered[0] if hasattr(system, "recovers") else began)
    await wait_until_parked(system, "long")
    check("steps after the replay", probe.values, [size + repeat])
    return {"ms": seconds * 1000}


async def lateness(system: System, size: int) -> Figures:
    spacing = 0.01
    sleep = size * spacing

    async def late(number: int) -> float:
        await asyncio.sleep(number * spacing)
        until = time.time() + sleep
        return float(await system.run(f"nap-{os.getpid()}-{number}", "nap", until) - until)

    probe.expect(size)
    seconds = sorted(await asyncio.gather(*map(late, range(size))))
    # Some systems keep whole milliseconds.
    check("wakes before their time", [early for early in seconds if early < -0.002], [])
    return {"p50": seconds[size // 2] * 1000, "p99": seconds[math.ceil(size * 0.99) - 1] * 1000}


async def memory(system: System, size: int) -> Figures:
    tomorrow = time.time() + 86400
    for number in range(size):
        await system.start(f"nap-{number}", "nap", tomorrow + number)
    await eventually(lambda: len(probe.sleepers) == size)
    await asyncio.sleep(0.5)
    check("runs that woke", probe.woken, 0)
    server = getattr(system, "server", None)
    return {"mb": megabytes()} | ({"server": megabytes(process=server)} if server else {})


async def wait_until_parked(system: System, id: str) -> None:
    while not await system.parked(id):
        await asyncio.sleep(0.05)


def _commits(system: System) -> Callable[[], float]:
    return count_commits(system.store) if system.store else lambda: math.nan


async def _chains(system: System, size: int, name: str = "run") -> float:
    probe.expect(size)
    began = time.perf_counter()
    results = await asyncio.gather(*(system.run(f"{name}-{i}", "chain", 3) for i in range(size)))
    seconds = time.perf_counter() - began
    check("results", results, [3] * size)
    check("steps", sorted(probe.values), sorted([0, 1, 2] * size))
    return seconds


async def _main(job: dict[str, Any]) -> None:
    workload: Callable[..., Awaitable[Figures]] = pkgutil.resolve_name(job["function"])
    module = importlib.import_module(f"benchmarks.systems.{job['module']}")
    async with module.open_system(job) as system:
        await _chains(system, 10, f"warm-up-{os.getpid()}")
        probe.expect(1)
        before = megabytes()
        figures = await workload(system, **job["arguments"])
        figures["growth"] = megabytes("VmHWM") - before
    print(json.dumps({name: value for name, value in figures.items() if not math.isnan(value)}))
    sys.stdout.flush()
    # Some systems would wait for their sleeping runs.
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_main(json.loads(sys.argv[1])))
