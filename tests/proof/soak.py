"""Four workers use every feature for a long time, under kills, freezes and restarts.

python -m tests.proof.soak sqlite|postgres [--minutes 20] [--rate 0.8] [--seed 0]

Users tell the stories of soak_stories.py, and each third one goes through a function's HTTP API.
Meanwhile an operator makes the changes of soak_changes.py. Four things are checked:

- Each story and each change gets its result.
- The ledger of effects agrees with the journals.
- Memory, connections and the store's size are no higher at the end than in the middle.
- Each story, change and harm has happened at least once.

It needs Linux.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torpor
from tests.proof import soak_notes
from tests.proof.effects import disagreements, read_effects
from tests.proof.soak_changes import CODE, Commands, Rollout, Rotation
from tests.proof.soak_fleet import FIRST, LEASE, Fleet
from tests.proof.soak_store import growth, levels, measure
from tests.proof.soak_stories import COMMON, RARE, READ_TOKEN, STORE_IS_AWAY, Stories, again
from tests.proof.workers import Workers, new_store
from torpor.model.keys import generate_key

STORY_LIMIT = 180
SETTLING_TIME = 360
"""Seconds until all that is kept for a while has begun to go. Events stay longest."""
FIXED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(128 * 1024)}
"""This is glibc's own first value. Left free, it raises that, and then keeps 10 to 25 MB of freed
large buffers for reuse. Their coming would look like a leak, and a real leak could hide in them."""


class Plan(NamedTuple):
    seconds: float
    rate: float
    """Stories a second."""
    turns: list
    """The names of the stories, which are told in this order, again and again."""
    pause: float = 6
    """The mean time between two harms."""
    most_harms: int | None = None
    workers: int = 4
    has_function: bool = True
    changes: tuple = ("rollout", "commands", "rotation")
    seed: int = 0


class Findings(NamedTuple):
    faults: list
    counts: Counter
    effects: list
    notes: list
    histories: dict
    samples: list


class Soak:
    def __init__(self, plan, folder, store, server, workers, listener):
        self.plan = plan
        self.folder = folder
        self.store = store
        self.function = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.old_key = generate_key()
        self.new_key = generate_key()
        build = "old" if "rollout" in plan.changes else "new"
        keys = f"{self.old_key},{self.new_key}"
        self.fleet = Fleet(workers, listener, server, plan, build, keys)
        self.rng = random.Random(plan.seed)
        self.faults = []
        self.counts = Counter()
        self.histories = {}
        self.samples = []
        self.telling = set()
        self.connections = contextlib.AsyncExitStack()

    async def run(self):
        rotation = Rotation(self)
        await self.fleet.start_all_but_the_first()
        await self.reconnect(self.fleet.keys)
        self.began_at = time.monotonic()
        async with asyncio.TaskGroup() as group:
            is_over = asyncio.Event()
            group.create_task(self.harm(is_over))
            group.create_task(self.watch(is_over))
            await asyncio.gather(self.load(), self.change(rotation))
            is_over.set()
        await self.do(self.stories().collect_ticks)
        await self.fleet.stop_the_first()
        if "rotation" in self.plan.changes:
            await self.do(rotation.finish)
        self.faults += [f"A place leaked: {each}" for each in await self.held_places()]
        await self.connections.aclose()
        await self.fleet.until_all_are_ready()
        return self.findings()

    def findings(self):
        effects = read_effects(self.fleet.workers.effects)
        notes = soak_notes.read_notes(self.folder)
        faults = self.faults + self.fleet.faults
        faults += audit(effects, self.histories) + soak_notes.faults_in(notes)
        self.counts.update(f"notes: {note.kind}" for note in notes)
        met = soak_notes.met_by_old_build(notes)
        self.counts.update(f"an old worker met a new {each}" for each in met)
        self.counts["runs"] = len(self.histories)
        self.counts["effects"] = len(effects)
        self.counts["attempts that were cut off"] = sum(
            event.type == "retrying" and "StepInterrupted" in event.error
            for events in self.histories.values()
            for event in events
        )
        return Findings(faults, self.counts, effects, notes, self.histories, self.samples)

    async def reconnect(self, keys):
        """Give new stories clients with these keys. The others keep theirs until they end."""
        os.environ["TORPOR_KEYS"] = keys
        connections = contextlib.AsyncExitStack()

        def connect(target):
            return connections.enter_async_context(torpor.connect(target, app="soak"))

        self.store_client = await again(connect, self.store)
        self.function_client = await connect(self.function)
        async with self.connections:
            self.connections = connections
            await asyncio.gather(*(ended.wait() for ended in self.telling))

    def stories(self, over_http=False):
        client = self.function_client if over_http else self.store_client
        places = self.store, self.function, self.folder
        return Stories(client, self.store_client, *places, self.histories)

    async def until(self, part):
        """Wait until this part of the soak's time has passed."""
        await asyncio.sleep(self.began_at + part * self.plan.seconds - time.monotonic())

    async def load(self):
        turns = self.plan.turns
        total = round(self.plan.seconds * self.plan.rate)
        async with asyncio.TaskGroup() as group:
            for number in range(total):
                lap, turn = divmod(number, len(turns))
                over_http = self.plan.has_function and (lap + turn) % 3 == 2
                group.create_task(self.tell_one(turns[turn], number, over_http))
                await self.until((number + 1) / total)

    async def tell_one(self, name, number, over_http):
        story = getattr(self.stories(over_http), name)
        await self.tell(story, f"{name}-{number}", " over HTTP" * over_http)

    async def tell(self, story, id, how=""):
        ended = asyncio.Event()
        self.telling.add(ended)
        if await self.succeeds(story(id), id):
            self.counts[f"story: {story.__name__}{how}"] += 1
        self.telling.remove(ended)
        ended.set()

    async def do(self, change, *args, limit=STORY_LIMIT):
        if await self.succeeds(change(*args), change.__qualname__, limit):
            self.counts[change.__qualname__] += 1

    async def succeeds(self, work, name, limit=STORY_LIMIT):
        try:
            async with asyncio.timeout(limit):
                await work
        except Exception as error:
            self.faults.append(f"{name}: {error!r}")
            print(f"{name}, after {time.monotonic() - self.began_at:.0f} s:", flush=True)
            traceback.print_exception(error)
            return False
        return True

    async def change(self, rotation):
        changes = self.plan.changes
        if "rotation" in changes:
            await self.do(rotation.prepare)
        if "rollout" in changes:
            await self.roll_out()
        else:
            async with self.fleet.calm:
                await self.start_the_first_worker()
        if "commands" in changes:
            commands = Commands(self)
            await self.do(commands.doctor)
            await self.do(commands.run)
            if not self.fleet.server:
                await self.do(commands.backup)
        if "rotation" in changes:
            await self.until(0.5)
            await self.do(rotation.rotate, limit=3 * STORY_LIMIT)

    async def roll_out(self):
        """It is short, since after five minutes an old worker stalls what it cannot work."""
        rollout = Rollout(self)
        await self.do(rollout.prepare)
        await self.do(rollout.check_the_code)
        seconds = min(self.plan.seconds / 12, 90)
        await asyncio.gather(
            self.do(rollout.overlap, seconds, limit=2 * STORY_LIMIT),
            self.do(rollout.collect_the_mended_run),
        )
        await self.do(rollout.finish)

    async def start_the_first_worker(self):
        await self.fleet.start_the_first(f"{self.new_key},{self.old_key}")

    async def harm(self, is_over):
        fleet = self.fleet
        harms = [fleet.kill, self.freeze, fleet.restart, self.freeze] * 2
        rare = [fleet.crash_server] if fleet.server else []
        endless = itertools.cycle([*harms, fleet.kill_function, *harms, *rare])
        for harm in itertools.islice(endless, self.plan.most_harms):
            await wait_for(is_over, self.rng.uniform(0.5, 1.5) * self.plan.pause)
            async with fleet.calm:
                if is_over.is_set():
                    return
                await harm()
            self.counts[harm.__name__] += 1
            if fleet.has_both_builds():
                self.counts["harms while builds overlapped"] += 1

    async def freeze(self):
        await self.fleet.freeze(self.rng.uniform(0, min(2.5 * LEASE, self.plan.seconds / 5)))

    async def held_places(self):
        """A place whose release was lost may take two minutes to come back."""
        give_up_at = time.monotonic() + 150
        while (busy := await self.store_client.limits()) and time.monotonic() < give_up_at:
            await asyncio.sleep(0.5)
        return busy

    async def watch(self, is_over):
        """The samples end with the new stories, since less is stored after that."""
        ends_at = self.began_at + self.plan.seconds
        while not (self.samples and time.monotonic() > ends_at) and not is_over.is_set():
            if FIRST not in self.fleet.running:
                await asyncio.sleep(0.1)
                continue
            arguments = self.store, self.folder, self.fleet.running[FIRST].pid
            with contextlib.suppress(*STORE_IS_AWAY):
                self.samples.append(await asyncio.to_thread(measure, *arguments))
            await wait_for(is_over, 5)


async def wait_for(event, seconds):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)


def all_turns(kind):
    common = [*COMMON, "transact"] if kind == "postgres" else COMMON
    return [*RARE, *common, *common]


def never_exercised(kind, counts):
    """What a whole soak on this kind of store must count, and these counts lack."""
    stories = dict.fromkeys(all_turns(kind))
    wanted = [f"story: {name}{how}" for name in stories for how in ("", " over HTTP")]
    wanted += ["story: patch", "story: version", "notes: result", "notes: span"]
    wanted += ["an old worker met a new patch", "an old worker met a new version"]
    wanted += ["Rollout.check_the_code", "Rollout.finish", "harms while builds overlapped"]
    wanted += ["Rotation.rotate", "Rotation.finish", "records that rekey rewrote"]
    wanted += ["Commands.doctor", "Commands.run"]
    wanted += ["kill", "freeze", "restart", "kill_function", "attempts that were cut off"]
    wanted.append("crash_server" if kind == "postgres" else "Commands.backup")
    return [name for name in wanted if not counts[name]]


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


def soak(kind, folder, plan):
    (folder / "blobs").mkdir()
    settings = {
        "TORPOR_BLOBS": (folder / "blobs").as_uri(),
        "TORPOR_TOKEN": generate_key(),
        "TORPOR_READ_TOKEN": READ_TOKEN,
    }
    with (
        mock.patch.dict(os.environ, settings | FIXED_ALLOCATOR),
        socket.create_server(("127.0.0.1", 0)) as listener,  # It outlasts each of the functions.
        new_store(kind, folder) as (store, server),
        Workers(folder, store, CODE, LEASE) as workers,
    ):
        return asyncio.run(Soak(plan, folder, store, server, workers, listener).run())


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
    plan = Plan(seconds, options.rate, all_turns(options.store), seed=options.seed)
    found = soak(options.store, folder, plan)
    (folder / "samples.json").write_text(json.dumps(found.samples))
    for name, count in sorted(found.counts.items()):
        print(f"{name:>32}  {count}")
    print(f"{'CPU seconds':>32}  {sum(os.times()[:4]):.0f}")
    unused = never_exercised(options.store, found.counts)
    faults = found.faults + [f"Never exercised: {name}" for name in unused]
    if seconds < 2 * SETTLING_TIME:
        print(f"Growth is judged only in a soak of {2 * SETTLING_TIME // 60} minutes or more.")
    else:
        settled = found.samples[int(len(found.samples) * SETTLING_TIME / seconds) :]
        for name, (early, late) in levels(settled).items():
            print(f"{name:>32}  {early} then {late}")
        faults += growth(settled)
    print(*faults, f"{len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
