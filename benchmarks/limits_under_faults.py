"""How much of a rate four workers reach between kills and freezes, as a server sees it.

python -m benchmarks.limits_under_faults
"""

import asyncio
import contextlib
import random
import statistics

import torpor
from tests.adapters.sql.limited import LIMITS, call
from tests.adapters.sql.limited_trial import Trial, windows
from tests.support.postgres import Postgres

CALM = 12
"""The least number of seconds between two faults."""
RUNS = 150
"""Enough that some are waiting all the time."""


async def main(url: str) -> None:
    with contextlib.closing(Trial(url)) as trial:
        listener = await asyncio.start_server(trial.serve, "127.0.0.1", 0)
        port = listener.sockets[0].getsockname()[1]
        await asyncio.gather(*(trial.hire() for _ in range(4)))
        async with listener, torpor.connect(url, app="limited") as client:
            for _ in range(RUNS):
                await client.start(None, call, port, "rate")
            await trial.do_harm(random.Random(1), CALM)
    _, admissions, period = LIMITS["rate"].numbers
    for since, until in trial.calms:
        arrivals = [each.arrived for each in trial.requests if since <= each.arrived <= until]
        lengths = windows(arrivals, admissions)
        print(
            f"{until - since:.0f} s with no fault: {period / statistics.mean(lengths):.0%} of the "
            f"rate, and {period / min(lengths):.0%} in the fullest window"
        )


if __name__ == "__main__":
    with Postgres() as server:
        asyncio.run(main(server.new_database()))
