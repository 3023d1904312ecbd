"""Worker processes share a store, and finish every run through kills, a freeze and an outage."""

import asyncio
import json
import signal
import subprocess
import sys
from collections import defaultdict
from functools import partial

import pytest

import torpor
from tests.adapters.sql.relay import relay
from tests.support.postgres import Postgres
from tests.support.rigs import ROOT
from torpor.model.errors import StoreUnavailable


class Fleet:
    def __init__(self, log):
        self.log, self.workers, self.executions = log, [], []
        log.touch()
        self._reader = log.open()
        self._rest = ""

    async def hire(self, url):
        command = [sys.executable, "-m", "tests.adapters.sql.relay", url, self.log]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)
        self.workers.append(worker)
        assert await asyncio.to_thread(worker.stdout.readline)

    def read_log(self):
        *lines, self._rest = (self._rest + self._reader.read()).split("\n")
        self.executions += map(json.loads, lines)
        return self.executions

    async def runner_of(self, run, execution=0):
        """Wait until a worker is in the run's first step, and give that worker."""
        async with asyncio.timeout(120):
            while True:
                pids = [e["pid"] for e in self.read_log() if (e["run"], e["number"]) == (run, 0)]
                if len(pids) > execution:
                    return next(worker for worker in self.workers if worker.pid == pids[execution])
                await asyncio.sleep(0.02)

    async def kill_and_replace(self, run, url):
        victim = await self.runner_of(run)
        victim.kill()
        victim.wait()
        await self.hire(url)

    async def freeze_past_the_lease(self, run):
        frozen = await self.runner_of(run)
        frozen.send_signal(signal.SIGSTOP)
        assert await self.runner_of(run, execution=1) is not frozen
        frozen.send_signal(signal.SIGCONT)

    def close(self):
        self._reader.close()
        for worker in self.workers:
            worker.kill()
            worker.communicate()


@pytest.fixture
def fleet(tmp_path):
    fleet = Fleet(tmp_path / "log")
    yield fleet
    fleet.close()


async def retry_unavailable(call, *args, **kwargs):
    while True:
        try:
            return await call(*args, **kwargs)
        except StoreUnavailable:
            await asyncio.sleep(0.1)


async def start_and_signal(client, numbers):
    async def one(number):
        run = await retry_unavailable(client.start, f"run-{number}", relay)
        for key in "ab":
            await asyncio.sleep(number % 5 * 0.03)  # So that some come early, and some late.
            await retry_unavailable(run.send_signal, "go", f"{run.id} {key}", key=key)
        return run

    return await asyncio.gather(*map(one, numbers))


async def check_every_run(runs, fleet):
    outcomes = {run.id: await retry_unavailable(run.result, timeout="2m") for run in runs}
    steps = defaultdict(list)
    for each in fleet.read_log():
        steps[each["run"], each["number"]].append(each)
    for id, (results, signals) in outcomes.items():
        assert signals == [f"{id} a", f"{id} b"]
        for number, baton in enumerate([None, *results[:-1]]):
            executions = steps[id, number]
            [recorded] = [each for each in executions if each["result"] == results[number]]
            assert {(each["key"], each["baton"]) for each in executions} == {
                (recorded["key"], baton)
            }
            assert all(
                each["attempt"] < recorded["attempt"] for each in executions if each is not recorded
            )
    assert len({each["key"] for each in fleet.executions}) == 3 * len(runs)
    assert len(steps["run-100", 0]) > 1


async def work_through(fleet, url, faults):
    """Start a wave of 200 runs for each fault, which is given the id of the wave's slow run."""
    await asyncio.gather(*(fleet.hire(url) for _ in range(4)))
    async with torpor.connect(url, app="relay") as client:
        runs = []
        for fault in faults:
            wave = start_and_signal(client, range(len(runs), len(runs) + 200))
            runs += (await asyncio.gather(wave, fault(f"run-{len(runs) + 100}")))[0]
        await check_every_run(runs, fleet)
    assert [worker.poll() for worker in fleet.workers].count(None) == 4


async def test_four_workers_on_postgres_finish_1000_runs_through_kills_a_freeze_and_a_crash(fleet):
    with Postgres() as server:

        async def crash(run):
            await fleet.runner_of(run)
            await asyncio.to_thread(server.restart, crash=True)

        kill = partial(fleet.kill_and_replace, url=server.url())
        await work_through(
            fleet, server.url(), [kill, fleet.freeze_past_the_lease, kill, crash, kill]
        )


async def test_four_workers_on_one_sqlite_file_finish_600_runs_through_kills(fleet, tmp_path):
    url = f"sqlite:///{tmp_path}/runs.db"
    await work_through(fleet, url, [partial(fleet.kill_and_replace, url=url)] * 3)
