"""Workers that stay alive while their store is down for longer than a lease.

No process dies or freezes here, so no step may run twice, and every run must complete.
"""

import asyncio
from collections import Counter

from tests.simulation.clock import true_time
from tests.simulation.scenario import Scenario
from torpor import App, Client
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.engine.dispatcher import Dispatcher

LEASE = 30
PATIENCE = 600
RATES = {"lost request": 0.03, "lost reply": 0.05, "lag": 0.5, "lost ring": 0.5}


def random_plan(rng, name, depth=0):
    """A list of rounds. A round's steps and children run together."""

    def item(label):
        if depth == 0 and rng.random() < 0.15:
            return [label, random_plan(rng, label, 1)]
        return [label, rng.choice([0, 0.5, 3, 12, 40])]

    return [
        [item(f"{name}-{round}-{each}") for each in range(rng.choice([1, 1, 3]))]
        for round in range(rng.randint(1, 4))
    ]


def steps_of(plan):
    labels = []
    for round in plan:
        for label, what in round:
            labels += steps_of(what) if isinstance(what, list) else [label]
    return labels


async def work(label, seconds):
    world = Scenario.current
    world.attempts[label] += 1
    await asyncio.sleep(seconds)
    world.seen["result held"] += world.is_down and world.outages[-1][1] - true_time() > LEASE
    return [label]


app = App("sim")
app.simulated_build = "only"


@app.workflow
async def main(ctx, plan):
    labels = []
    for round in plan:
        calls = [
            ctx.call(main, what) if isinstance(what, list) else ctx.run(work, label, what)
            for label, what in round
        ]
        for result in await asyncio.gather(*calls):
            labels += result
    return labels


class Outages(Scenario):
    rates = RATES

    async def live(self):
        rng = self.rng
        self.attempts = Counter()
        for _ in range(rng.randint(1, 3)):
            worker = self.boot(app)
            await worker.engine.deploy()
            table = worker.engine.control.table
            worker.invoke(Dispatcher(table, "sim", worker.engine.wake, poll=2).run)
        control = Control(Table(self.store, true_time, rng.randbytes))
        client = Client(control)
        plans = {f"run{number}": random_plan(rng, number) for number in range(rng.randint(1, 3))}
        runs = {id: await client.start(id, "main", plan) for id, plan in plans.items()}
        for _ in range(rng.randint(1, 3)):
            await asyncio.sleep(rng.uniform(0, rng.choice([3, 20])))
            await self.go_down(rng.uniform(LEASE, rng.choice([2, 8]) * LEASE))
        self.calm_down()
        give_up_at = true_time() + PATIENCE
        for id, run in runs.items():
            while (status := (await run.info()).status) != "completed":
                assert true_time() < give_up_at, f"{id} never completes: it is {status}"
                await asyncio.sleep(10)
            assert await run.result(0) == steps_of(plans[id]), f"{id} has a wrong result"
        repeated = [label for label, count in self.attempts.items() if count > 1]
        assert not repeated, f"step {repeated[0]} ran again, though its worker was alive"
