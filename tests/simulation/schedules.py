"""Two builds with different schedules overlap, through restarts and outages. Then one stays."""

import asyncio
import functools
from datetime import datetime

from tests.simulation.clock import true_time
from tests.simulation.faults import MAX_SKEW
from tests.simulation.scenario import Scenario
from torpor import App
from torpor.control.table import Table
from torpor.model.store import Query

PERIOD = 300
OFTEN = "*/5 * * * *"
YEARLY = "0 0 1 7 *"
SETTLING = 1500
"""Seconds after the other build has gone, in which the one that stays must put things right."""
RATES = {
    "crash": 0.02,
    "freeze": 0.01,
    "lost request": 0.05,
    "lost reply": 0.08,
    "lag": 0.3,
    "lost ring": 0.5,
    "doubled ring": 0.1,
    "late ring": 0.3,
    "skew": 1,
    "weak freeze": 0.3,
}
BUILDS = {
    "old": {"kept": OFTEN, "removed": OFTEN, "changed": YEARLY},
    "new": {"kept": OFTEN, "added": OFTEN, "changed": OFTEN},
}


@functools.cache
def app_of(build):
    app = App("sim")
    app.simulated_build = build

    @app.workflow(name="report")
    async def report(ctx):
        return None

    for name, cron in BUILDS[build].items():
        app.schedule(name, cron, report)
    return app


def cron_times(start, end):
    return range((int(start) // PERIOD + 1) * PERIOD, int(end), PERIOD)


class Schedules(Scenario):
    rates = RATES
    weak_spots = ("create schedule",)

    def start(self, build):
        worker = self.boot(app_of(build))
        worker.build = build
        worker.invoke(worker.engine.deploy, True)
        self.keep_sweeping(worker)

    def keep_sweeping(self, worker, is_time=False):
        if is_time and not worker.is_dead:
            worker.invoke(worker.engine.sweep)
        if not worker.is_dead:
            pause = 60 if is_time else self.rng.uniform(0, 60)
            asyncio.get_running_loop().call_later(pause, self.keep_sweeping, worker, True)

    def replace(self, worker):
        self.stop(worker)
        self.start(worker.build)
        self.seen[f"{worker.build} restarted"] += 1

    async def live(self):
        rng = self.rng
        self.start("old")
        await asyncio.sleep(rng.choice([0, 0, 400]))
        self.start("new")
        overlap_began = true_time()
        for _ in range(rng.randint(0, 4)):
            await asyncio.sleep(rng.choice([0, 0.01, 1, 200, 400]))
            if rng.random() < 0.35:
                await self.go_down(rng.uniform(30, 900))
            else:
                self.replace(rng.choice(self.workers))
        await asyncio.sleep(rng.choice([1, 100, 700]))
        overlap_ended = true_time()
        self.calm_down()
        staying = rng.choice(["new", "new", "old"])
        self.stop(next(worker for worker in self.workers if worker.build != staying))
        self.seen[f"{staying} stayed"] += 1
        await asyncio.sleep(SETTLING + 2 * PERIOD + 60)
        fired = await self.fired()
        self.check_overlap(fired, overlap_began, overlap_ended)
        await self.check_end(fired, BUILDS[staying], overlap_ended + SETTLING)

    async def fired(self):
        """The name and the cron time of each run."""
        fired = set()
        async for record in Table(self.store).records(Query("run", "sim")):
            name, _, stamp = record.id.removeprefix("sim.").partition("@")
            at = datetime.fromisoformat(stamp).timestamp()
            assert at % PERIOD == 0, f"{record.id} is at no cron time"
            assert record.created_at >= at - 2 * MAX_SKEW, f"{record.id} started early"
            fired.add((name, at))
        return fired

    def check_overlap(self, fired, began, ended):
        """Only an outage may cost a time, of a schedule that the other build does not change."""
        for at in cron_times(began + PERIOD, ended - PERIOD):
            is_excused = any(start - PERIOD < at < end + 60 for start, end in self.outages)
            for name in () if is_excused else ("kept", "added", "removed"):
                has_fired = any(each == name and earlier < at for each, earlier in fired)
                assert (name, at) in fired or not has_fired, f"{name} missed a time in the overlap"
                self.seen["fired in the overlap"] += has_fired

    async def check_end(self, fired, declared, settled_at):
        often = {name for name, cron in declared.items() if cron == OFTEN}
        for at in cron_times(settled_at, true_time() - 60):
            names = {name for name, each in fired if each == at}
            assert not often - names, f"{sorted(often - names)} is lost for good"
            assert not names - often, f"{sorted(names - often)} still fires"
        records = Table(self.store).records(Query("schedule", "sim"))
        stored = {record.id.rpartition("/")[2] async for record in records}
        assert stored <= declared.keys(), f"{sorted(stored - declared.keys())} is never deleted"
