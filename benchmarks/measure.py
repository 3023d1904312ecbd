"""The plan of workloads, and running each sample of one in a new process."""

import functools
import json
import os
import statistics
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.rigs import ROOT, System, empty_store, python
from benchmarks.workloads import Figures
from tests.support.postgres import Postgres

BARE_IMPORT = "asyncio, json, sqlite3"


class Case(NamedTuple):
    function: str
    size: int
    quick_size: int
    prepare: str | None = None
    """Fills one store for all the repeats. Without it, each repeat has an empty one."""
    once: bool = False
    """For a figure that is slow to take and hardly varies."""


SHARED = {
    "steps": Case("workloads:steps", 1000, 20),
    "def-steps": Case("workloads:def_steps", 500, 20),
    "runs": Case("workloads:runs", 500, 10),
    "resume": Case("workloads:resume", 10_000, 50, "workloads:prepare_resume"),
    "lateness": Case("workloads:lateness", 200, 20),
    "memory": Case("workloads:memory", 2000, 20, once=True),
} | {f"limited/{keys}": Case(f"workloads:limited_on_{keys}", 1000, 20) for keys in ("one", "many")}
LIMITING = ("torpor-sqlite", "torpor-postgres", "dbos-postgres")
"""The systems that run the limited workloads."""
TENFOLD = {
    "steps": Case("workloads:steps", 1000, 5),
    "fan-out": Case("growth:fan_out", 1000, 5),
    "children": Case("growth:children", 100, 2),
    "signals": Case("growth:signals", 300, 5),
    "runs": Case("workloads:runs", 300, 5),
}
OWN = {
    "floor": Case("growth:bare_commits", 2000, 20),
    "tick": Case("growth:tick", 10_000, 50),
    "asleep/few": Case("growth:asleep", 1000, 100, "growth:prepare_asleep"),
    "asleep/many": Case("growth:asleep", 1_000_000, 1000, "growth:prepare_asleep"),
} | {
    f"tenfold/{name}/{times}": Case(case.function, case.size * times, case.quick_size * times)
    for name, case in TENFOLD.items()
    for times in (1, 10)
}
CASES = SHARED | OWN


def measure(
    system: System, case: Case, postgres: Postgres | None, quick: bool, repeats: int
) -> list[Figures]:
    interpreter = python(system)
    arguments: dict[str, Any] = {"size": case.quick_size if quick else case.size}

    def sample(place: dict[str, Any], function: str, **more: Any) -> Figures:
        job = place | {"module": system.module, "function": f"benchmarks.{function}"}
        job["arguments"] = arguments | more
        output = _output(interpreter, "-m", "benchmarks.workloads", json.dumps(job))
        return dict(json.loads(output.splitlines()[-1]))

    if case.prepare:
        more = {}
        if case.function == "growth:asleep":
            # An idle worker's slowest round is 5 s.
            more = {"naps": 10, "idle": 0.1} if quick else {"naps": 200, "idle": 5}
        with empty_store(system, postgres) as place:
            sample(place, case.prepare)
            return [sample(place, case.function, repeat=n, **more) for n in range(repeats)]
    samples = []
    for _ in range(1 if case.once else repeats):
        with empty_store(system, postgres) as place:
            samples.append(sample(place, case.function))
    return samples


@functools.cache
def measure_import(interpreter: Path, package: str, repeats: int) -> list[Figures]:
    def milliseconds(modules: str) -> float:
        code = f"from time import perf_counter as t; t0 = t(); import {modules}; print(t() - t0)"
        return float(_output(interpreter, "-c", code)) * 1000

    milliseconds(package)  # It leaves the bytecode.
    return [
        {"ms": milliseconds(package), "bare": milliseconds(BARE_IMPORT)} for _ in range(3 * repeats)
    ]


def medians(samples: list[Figures]) -> Figures:
    return {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}


def _output(program: Path, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
    done = subprocess.run(
        [program, *arguments], cwd=ROOT, env=env, capture_output=True, text=True, timeout=600
    )
    if done.returncode:
        raise subprocess.SubprocessError(f"Exit status {done.returncode}.\n{done.stderr[-3000:]}")
    return done.stdout


# Settings of the caller's that would change what is measured, or where it connects.
_FOREIGN = ("PYTHONDONTWRITEBYTECODE", "TORPOR_", "DBOS_", "ABSURD_", "RESTATE_", "OTEL_")
