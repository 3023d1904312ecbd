"""Four workers that are killed and frozen keep within their limits, as a server sees them."""

import asyncio
import contextlib
import itertools
import random
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

import torpor
from tests.adapters.sql.limited import LIMITS, call
from tests.support.rigs import ROOT

RUNS = {"rate": 35, "count": 30, "lock": 6}
ON_ITS_WAY = 0.05
"""A request that takes longer to arrive was frozen by the machine, which no limit can foresee."""


@dataclass
class Request:
    kind: str
    pid: int
    run_id: str
    began: float
    arrived: float
    ended: float = float("inf")


class Trial:
    def __init__(self, url):
        self.url = url
        self.requests = []
        self.workers = []
        self.freezes = []

    async def serve(self, reader, writer):
        with contextlib.closing(writer):
            if line := await reader.readline():
                kind, pid, began, run_id = line.decode().split()
                request = Request(kind, int(pid), run_id, float(began), time.time())
                self.requests.append(request)
                with contextlib.suppress(TimeoutError, ConnectionError):
                    # Until its worker dies, or the work is done.
                    await asyncio.wait_for(reader.read(), 0.3 if kind == "count" else 0.01)
                request.ended = time.time()
                writer.write(b"done\n")

    async def hire(self):
        command = [sys.executable, "-m", "tests.adapters.sql.limited", self.url]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)
        self.workers.append(worker)
        assert await asyncio.to_thread(worker.stdout.readline)

    async def do_harm(self, rng):
        for fault in rng.sample(["kill", "kill", "short freeze", "long freeze"], 4):
            await asyncio.sleep(rng.uniform(0.5, 2))
            victim = rng.choice([worker for worker in self.workers if worker.poll() is None])
            if fault == "kill":
                victim.kill()
                victim.wait()
                await self.hire()
            else:
                began = time.time()
                victim.send_signal(signal.SIGSTOP)
                await asyncio.sleep(1 if fault == "short freeze" else 4)
                victim.send_signal(signal.SIGCONT)
                self.freezes.append((victim.pid, began, time.time()))

    def seen(self, kind):
        """The requests of that kind, but for those that a freeze held up on their way."""
        return [
            request
            for request in self.requests
            if request.kind == kind
            and not any(
                pid == request.pid
                and request.began < thawed + ON_ITS_WAY
                and froze < request.arrived
                for pid, froze, thawed in self.freezes
            )
        ]

    def close(self):
        for worker in self.workers:
            worker.kill()
            worker.communicate()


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
    everything = sorted(request.began for request in trial.requests if request.kind == "rate")
    assert min(windows(began, admissions)) >= period - ON_ITS_WAY
    assert min(windows(prompt, admissions), default=period) >= period - ON_ITS_WAY
    # The faults slow most windows. The quickest quarter are those between them.
    assert statistics.quantiles(windows(everything, admissions))[0] <= period / 0.9


def windows(times, count):
    """For each request, how long it was until `count` more had come."""
    return [last - first for first, last in zip(times, times[count:], strict=False)]
