"""Four workers that are killed and frozen keep within their limits, as a server sees them."""

import asyncio
import contextlib
import itertools
import random

import torpor
from tests.adapters.sql.limited import LIMITS, call
from tests.adapters.sql.limited_trial import ON_ITS_WAY, Trial, windows

RUNS = {"rate": 35, "count": 30, "lock": 6}


async def test_four_workers_that_are_killed_and_frozen_keep_within_their_limits(server):
    rng = random.Random(1)
    kinds = [kind for kind, count in RUNS.items() for _ in range(count)]
    rng.shuffle(kinds)
    with contextlib.closing(Trial(server.new_database())) as trial:
        listener = await asyncio.start_server(trial.serve, "127.0.0.1", 0)
        port = listener.sockets[0].getsockname()[1]
        await asyncio.gather(*(trial.hire() for _ in range(4)))
        async with listener, torpor.connect(trial.url, app="limited") as client:
            runs = [await client.start(None, call, port, kind) for kind in kinds]
            await trial.do_harm(rng)
            for run in runs:
                await run.result(timeout="3m")
            async with asyncio.timeout(120):
                while await client.limits():
                    await asyncio.sleep(0.2)

    counted = trial.seen("count")
    at_once = [sum(r.arrived <= each.arrived < r.ended for r in counted) for each in counted]
    assert max(at_once) == LIMITS["count"].concurrent

    turns = [id for id, _ in itertools.groupby(request.run_id for request in trial.seen("lock"))]
    assert len(turns) == len(set(turns))

    _, admissions, period = LIMITS["rate"].numbers
    rated = trial.seen("rate")
    began = sorted(request.began for request in rated)
    prompt = [each.arrived for each in rated if each.arrived - each.began < ON_ITS_WAY]
    assert min(windows(began, admissions)) >= period - ON_ITS_WAY
    assert min(windows(prompt, admissions), default=period) >= period - ON_ITS_WAY
