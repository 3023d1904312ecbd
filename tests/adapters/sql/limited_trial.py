"""Workers that are killed and frozen, and the server that their limited steps call."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

from tests.support.rigs import ROOT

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
        self.calms = []
        """From the end of each fault to the start of the next."""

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

    async def do_harm(self, rng, calm=0):
        for fault in rng.sample(["kill", "kill", "short freeze", "long freeze"], 4):
            calm_since = time.time()
            await asyncio.sleep(calm + rng.uniform(0.5, 2))
            self.calms.append((calm_since, time.time()))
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


def windows(times, count):
    """For each request, how long it was until `count` more had come."""
    return [last - first for first, last in zip(times, times[count:], strict=False)]
