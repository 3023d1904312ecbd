"""Torpor's targets, nearly all ratios of two figures from the same run."""

import contextlib
from typing import NamedTuple

from benchmarks.measure import TENFOLD
from benchmarks.workloads import Figures

Results = dict[tuple[str, str], Figures]
"""Medians, by case and system."""

STORES = {"torpor-sqlite": "SQLite", "torpor-postgres": "Postgres"}
_PEERS = ("dbos-postgres", "absurd", "restate")


class Target(NamedTuple):
    name: str
    found: str
    wanted: str
    verdict: str


def judge(results: Results) -> list[Target]:
    """A target that needs a figure which was not measured is left out."""
    targets: list[Target] = []
    if_measured = contextlib.suppress(KeyError)

    def add(name: str, found: str, wanted: str, met: bool) -> None:
        targets.append(Target(name, found, wanted, "met" if met else "MISSED"))

    def faster(name: str, case: str, ours: str, peers: tuple[str, ...], least: float) -> None:
        with if_measured:
            best = max(results[case, peer]["rate"] for peer in peers)
            at_least(name, results[case, ours]["rate"] / best, least)

    def at_least(name: str, ratio: float, least: float) -> None:
        add(name, f"{ratio:.2f}x", f"{least:g}x or more", ratio >= least)

    def at_most(name: str, ratio: float, most: float) -> None:
        add(name, f"{ratio:.2f}x", f"{most:g}x or less", ratio <= most)

    def same(name: str, many: float, few: float, noise: float, unit: str) -> None:
        found = f"{many / few:.2f}x, {many - few:+.1f} {unit}"
        add(name, found, f"1.25x, or +{noise:g} {unit}", many <= max(few * 1.25, few + noise))

    def sooner(name: str, case: str, ours: str, peers: tuple[str, ...], least: float) -> None:
        with if_measured:
            best = min(results[case, peer]["ms"] for peer in peers)
            at_least(name, best / results[case, ours]["ms"], least)

    sqlite, postgres = STORES
    faster("steps/s, SQLite, against Restate", "steps", sqlite, ("restate",), 5)
    faster("steps/s, SQLite, against DBOS", "steps", sqlite, ("dbos-sqlite",), 7)
    faster("steps/s, Postgres, against Absurd", "steps", postgres, ("absurd",), 2.2)
    faster("steps/s, Postgres, against the best peer", "steps", postgres, _PEERS, 1.5)
    faster("runs/s, SQLite, against Restate", "runs", sqlite, ("restate",), 2.5)
    faster("runs/s, SQLite, against DBOS", "runs", sqlite, ("dbos-sqlite",), 15)
    faster("runs/s, Postgres, against Restate", "runs", postgres, ("restate",), 1.6)
    faster("runs/s, Postgres, against Absurd", "runs", postgres, ("absurd",), 2)
    # Level means within a tenth.
    faster("steps/s, far Postgres, against the best peer", "far/steps", postgres, _PEERS, 0.9)
    faster("runs/s, far Postgres, against the best peer", "far/runs", postgres, _PEERS, 1)
    for keys, words in ("one", "one key"), ("many", "many keys"):
        name = f"limited steps/s on {words}, Postgres, against DBOS"
        faster(name, f"limited/{keys}", postgres, ("dbos-postgres",), 2)
    with if_measured:
        ratio = results["workers/three", postgres]["cpu"] / results["workers/one", postgres]["cpu"]
        at_most("CPU for children, Postgres, three workers against one", ratio, 1.3)
    for system, store in STORES.items():
        sooner(f"speed of one run, {store}, against the best peer", "one-run", system, _PEERS, 1)
        name = f"speed of a cold resume, {store}"
        sooner(f"{name}, against Absurd", "resume", system, ("absurd",), 1)
        sooner(f"{name}, against Restate", "resume", system, ("restate",), 3)
        for figure, where, most in ("one", "in one process", 10), ("two", "across two", 50):
            with if_measured:
                ms = results["ending", system][figure]
                name = f"from a run's end to `result()`, {store}, {where}"
                add(name, f"{ms:.1f} ms", f"under {most} ms", ms < most)
        with if_measured:
            ratio = results["lateness", system]["p99"] / results["lateness", "absurd"]["p99"]
            at_most(f"p99 lateness, {store}, against Absurd", ratio, 0.2)
        with if_measured:
            tick = results["tick", system]
            for clock, what in (("cpu", "CPU"), ("wall", "time")):
                ratio = tick[f"long {clock}"] / tick[f"short {clock}"]
                at_most(f"{what} of a warm tick, {store}, long journal against short", ratio, 1.2)
        with if_measured:
            many = results["asleep/many", system]
            few = results["asleep/few", system]
            name = f"many asleep against few, {store}"
            more = many["mb"] - few["mb"]
            found = f"{many['mb'] / few['mb']:.2f}x, {more:+.1f} MB"
            add(f"{name}: memory", found, "+50 MB or less", more <= 50)
            same(f"{name}: p99 lateness", many["p99"], few["p99"], 2, "ms")
            same(f"{name}: idle CPU", many["idle"], few["idle"], 1, "ms/s")
        for job in TENFOLD:
            with if_measured:
                small, large = (results[f"tenfold/{job}/{times}", system] for times in (1, 10))
                name = f"ten times the {job}, {store}"
                at_most(f"{name}: time", large["seconds"] / small["seconds"], 12)
                # Growth of less than a megabyte is the allocator's noise.
                at_most(f"{name}: memory", max(large["growth"], 1) / max(small["growth"], 1), 12)
    with if_measured:
        found_import = results.get(("import", sqlite)) or results["import", postgres]
        ratio = found_import["ms"] / found_import["bare"]
        at_most("`import torpor` against `import asyncio, json, sqlite3`", ratio, 1.75)
    return targets
