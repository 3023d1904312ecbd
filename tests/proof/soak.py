"""Four workers use every feature for a long time, under kills, freezes and restarts.

python -m tests.proof.soak sqlite|postgres [--minutes 20] [--rate 0.8] [--seed 0]

Three things are checked. Each story gets its result. The ledger of effects agrees with the
journals. Memory, connections and the store's size are no higher at the end than in the middle.
The first worker is frozen but never ended, so that a leak has time to show. It needs Linux.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import re
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psycopg

import torpor
from tests.proof import soak_app
from tests.proof.effects import disagreements, read_effects
from tests.proof.soak_stories import Stories
from tests.proof.workers import Workers, new_store
from tests.support.postgres import query
from tests.support.processes import TORPOR

LEASE = 5
STORY_LIMIT = 180
RARE_EVERY = 30
"""Of so many stories, one has a large result, and one a schedule."""
SETTLING_TIME = 360
"""Seconds until all that is kept for a while has begun to go. Events stay longest."""
TABLES = ["records", "pages", "messages", "keys", "labels"]
FIXED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(128 * 1024)}
"""This is glibc's own first value. Left free, it raises that, and then keeps 10 to 25 MB of freed
large buffers for reuse. Their coming would look like a leak, and a real leak could hide in them."""
ALLOWED_GROWTH = {
    "worker's KB": 1.02,
    "worker's open files": 1.25,
    "worker's threads": 1.5,
    "connections": 1.25,
    "rows": 1.2,
    "store's KB": 1.2,
    "blobs": 2,
}


class Findings(NamedTuple):
    faults: list
    counts: Counter
    effects: list
    histories: dict
    samples: list


class Soak:
    def __init__(self, folder, store, server, workers, seed):
        self.folder = folder
        self.store = store
        self.server = server
        self.workers = workers
        self.rng = random.Random(seed)
        self.running = [workers.start() for _ in range(4)]
        self.faults = []
        self.counts = Counter()
        self.samples = []

    async def run(self, seconds, rate, pause):
        await self.until_all_are_ready()
        self.ends_at = time.monotonic() + seconds
        async with torpor.connect(self.store) as client:
            stories = Stories(client, self.folder, self.store)
            await asyncio.gather(self.load(stories, rate), self.harm(pause), self.watch())
            await stories.collect_ticks()
            self.faults += [f"A place leaked: {each}" for each in await self.held_places(client)]
        await self.until_all_are_ready()  # It fails if one has ended by itself.
        effects = read_effects(self.workers.effects)
        self.faults += audit(effects, stories.histories)
        self.counts["runs"] = len(stories.histories)
        self.counts["effects"] = len(effects)
        self.counts["attempts that were cut off"] = sum(
            event.type == "retrying" and "StepInterrupted" in event.error
            for events in stories.histories.values()
            for event in events
        )
        return Findings(self.faults, self.counts, effects, stories.histories, self.samples)

    async def until_all_are_ready(self):
        while not all(map(self.workers.is_ready, self.running)):
            await asyncio.sleep(0.1)

    def is_on(self):
        return time.monotonic() < self.ends_at

    async def load(self, stories, rate):
        common = itertools.islice(itertools.cycle(stories.all), RARE_EVERY - 2)
        turns = itertools.cycle([stories.export, stories.schedule, *common])
        async with asyncio.TaskGroup() as group:
            for number, story in enumerate(turns):
                if not self.is_on():
                    return
                group.create_task(self.tell(story, f"{story.__name__}-{number}"))
                await asyncio.sleep(1 / rate)

    async def tell(self, story, id):
        try:
            async with asyncio.timeout(STORY_LIMIT):
                await story(id)
            self.counts[f"story: {story.__name__}"] += 1
        except Exception as error:
            self.faults.append(f"{id}: {error!r}")
            print(self.faults[-1], flush=True)

    async def harm(self, pause):
        harms = [self.kill, self.freeze, self.restart, self.freeze]
        rare = [self.crash_server] if self.server else []
        for harm in itertools.cycle(harms * 4 + rare):
            await asyncio.sleep(self.rng.uniform(0.5, 1.5) * pause)
            if not self.is_on():
                return
            await self.until_all_are_ready()
            await harm()
            self.counts[harm.__name__] += 1

    def busiest(self, places):
        """Of these workers, the one that began a step last."""
        by_pid = {self.running[place].pid: place for place in places}
        with self.workers.effects.open("rb") as ledger:
            ledger.seek(max(0, self.workers.effects.stat().st_size - 2000))
            pids = map(int, re.findall(rb"(\d+)\]\n", ledger.read()))
        return [places[0], *(by_pid[pid] for pid in pids if pid in by_pid)][-1]

    async def kill(self, how=signal.SIGKILL):
        place = self.busiest([1, 2, 3])
        self.running[place].send_signal(how)
        await asyncio.to_thread(self.running[place].wait, 60)
        self.running[place] = self.workers.start()

    async def restart(self):
        await self.kill(signal.SIGTERM)

    async def freeze(self):
        worker = self.running[self.busiest([0, 1, 2, 3])]
        worker.send_signal(signal.SIGSTOP)
        await asyncio.sleep(min(self.rng.uniform(0, 2.5 * LEASE), self.ends_at - time.monotonic()))
        worker.send_signal(signal.SIGCONT)

    async def crash_server(self):
        await asyncio.to_thread(self.server.restart, crash=True)

    async def held_places(self, client):
        """A place whose release was lost may take two minutes to come back."""
        give_up_at = time.monotonic() + 150
        while (busy := await client.limits()) and time.monotonic() < give_up_at:
            await asyncio.sleep(0.5)
        return busy

    async def watch(self):
        while self.is_on():
            with contextlib.suppress(psycopg.OperationalError, sqlite3.OperationalError):
                self.samples.append(await asyncio.to_thread(self.measure))
            await asyncio.sleep(min(5, self.ends_at - time.monotonic()))

    def measure(self):
        process = Path(f"/proc/{self.running[0].pid}")
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        sample = {
            "worker's KB": int(status["VmRSS"].split()[0]),
            "worker's open files": len([*(process / "fd").iterdir()]),
            "worker's threads": int(status["Threads"]),
            "blobs": sum(len(files) for _, _, files in os.walk(self.folder / "blobs")),
        }
        if self.server:
            rows = "+".join(f"(SELECT count(*) FROM torpor.{table})" for table in TABLES)
            connections = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            size = "+".join(f"pg_total_relation_size('torpor.{table}')" for table in TABLES)
            [found] = query(self.store, f"SELECT {rows}, ({size}) / 1024, ({connections})")
            return sample | dict(zip(["rows", "store's KB", "connections"], found, strict=True))
        rows = "+".join(f"(SELECT count(*) FROM torpor_{table})" for table in TABLES)
        file = self.folder / "runs.db"
        with contextlib.closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as database:
            sample["rows"] = database.execute(f"SELECT {rows}").fetchone()[0]
        size = sum(each.stat().st_size for each in self.folder.glob("runs.db*"))
        return sample | {"store's KB": size // 1024}


def audit(effects, histories):
    """The ledger's faults: by itself, and against the journals."""
    faults = disagreements(effects, histories)
    once = Counter(effect.run for effect in effects if effect.step == "once")
    faults += [f"{run}: an at_most_once step ran twice" for run, n in once.items() if n > 1]
    results = {
        event.value
        for events in histories.values()
        for event in events
        if event.type == "returned" and event.name in ("enter", "leave")
    }
    in_lock = [effect.run for effect in effects if effect.token in results]
    pairs = itertools.zip_longest(in_lock[::2], in_lock[1::2])
    return faults + [
        f"{one} and {other} had the lock at once" for one, other in pairs if one != other
    ]


def levels(samples):
    """For each measure, its median in the first and in the second half of the samples."""
    half = len(samples) // 2
    return {
        name: [
            statistics.median(sample[name] for sample in part)
            for part in (samples[:half], samples[half:])
        ]
        for name in samples[0]
    }


def growth(samples):
    return [
        f"{name} grew from {early} to {late}"
        for name, (early, late) in levels(samples).items()
        if late > early * ALLOWED_GROWTH[name] + 1
    ]


def soak(kind, folder, seconds, rate, pause=6, seed=0):
    """`rate` is in stories a second, and `pause` is the mean time between two harms."""
    (folder / "blobs").mkdir()
    key = subprocess.check_output([TORPOR, "keygen"], text=True).strip()
    settings = {"TORPOR_KEYS": key, "TORPOR_BLOBS": (folder / "blobs").as_uri(), **FIXED_ALLOCATOR}
    with (
        mock.patch.dict(os.environ, settings),
        new_store(kind, folder) as (store, server),
        Workers(folder, store, soak_app.__name__, LEASE) as workers,
    ):
        return asyncio.run(Soak(folder, store, server, workers, seed).run(seconds, rate, pause))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", choices=["sqlite", "postgres"])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=0.8, help="stories a second")
    parser.add_argument("--seed", type=int, default=0, help="of the harms' times")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="torpor-soak-"))
    print(f"The ledger, the workers' log and the samples are in {folder}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Or a worker could stay frozen.
    seconds = options.minutes * 60
    found = soak(options.store, folder, seconds, options.rate, seed=options.seed)
    (folder / "samples.json").write_text(json.dumps(found.samples))
    for name, count in sorted(found.counts.items()):
        print(f"{name:>28}  {count}")
    print(f"{'CPU seconds':>28}  {sum(os.times()[:4]):.0f}")
    faults = found.faults
    if seconds < 2 * SETTLING_TIME:
        print(f"Growth is judged only in a soak of {2 * SETTLING_TIME // 60} minutes or more.")
    else:
        settled = found.samples[int(len(found.samples) * SETTLING_TIME / seconds) :]
        for name, (early, late) in levels(settled).items():
            print(f"{name:>28}  {early} then {late}")
        faults += growth(settled)
    print(*faults, f"{len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
