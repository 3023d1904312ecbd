"""The soak's processes, and the harms that are done to them.

Each process has a place. The first worker's place is 0: it is frozen but never ended, so that a
leak has time to show. When any other process ends, one with today's settings takes its place.
"""

import asyncio
import json
import re
import signal

LEASE = 5
FIRST = 0
FUNCTION = "function"


class Fleet:
    def __init__(self, workers, listener, server, plan, build, keys):
        self.workers = workers
        self.server = server
        self.others = [*range(1, plan.workers)]
        """The places of all the workers but the first."""
        self.builds = dict.fromkeys(self.others, build)
        self.keys = keys
        self.running = {}
        self.faults = []
        self.calm = asyncio.Lock()
        """While it is held, nothing else harms or replaces a process."""
        self._replaceable = [*self.others, FUNCTION] if plan.has_function else self.others
        self._listener = listener
        self._started_with = {}

    def settings(self, place):
        if place == FUNCTION:
            return {"TORPOR_KEYS": self.keys}
        return {"TORPOR_KEYS": self.keys, "TORPOR_BUILD": self.builds[place]}

    def has_both_builds(self):
        return {"old", "new"} <= {each.get("TORPOR_BUILD") for each in self._started_with.values()}

    async def start_all_but_the_first(self):
        for place in self._replaceable:
            self._start(place, self.settings(place))
        await self.until_all_are_ready()

    async def start_the_first(self, keys):
        self._start(FIRST, {"TORPOR_KEYS": keys, "TORPOR_BUILD": "new"})
        await self.until_all_are_ready()

    async def stop_the_first(self):
        await self._end(FIRST, signal.SIGTERM)

    async def replace_outdated(self):
        """One at a time, as a deploy does. Harms go on in between."""
        for place in self._replaceable:
            async with self.calm:
                if self._started_with[place] != self.settings(place):
                    await self.replace(place, signal.SIGTERM)

    async def replace(self, place, how):
        await self._end(place, how)
        self._start(place, self.settings(place))
        await self.until_all_are_ready()

    async def until_all_are_ready(self):
        """It fails if one has ended by itself."""
        while not all(map(self.workers.is_ready, self.running.values())):
            await asyncio.sleep(0.1)

    async def torpor(self, *arguments):
        """Run a command with the new build, and give what it printed."""
        for _ in range(5):
            done = await asyncio.to_thread(self.workers.torpor, *arguments, TORPOR_BUILD="new")
            if done.returncode != 2:  # Which it is if the store is away.
                break
        assert done.returncode in (0, 1), done.stderr
        return done

    async def ask_torpor(self, *arguments):
        done = await self.torpor(*arguments, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    async def kill(self):
        await self.replace(self._busiest(self.others), signal.SIGKILL)

    async def restart(self):
        await self.replace(self._busiest(self.others), signal.SIGTERM)

    async def freeze(self, seconds):
        worker = self.running[self._busiest([p for p in self.running if p != FUNCTION])]
        worker.send_signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(seconds)
        finally:
            worker.send_signal(signal.SIGCONT)

    async def kill_function(self):
        await self.replace(FUNCTION, signal.SIGKILL)

    async def crash_server(self):
        await asyncio.to_thread(self.server.restart, crash=True)

    def _start(self, place, settings):
        self._started_with[place] = settings
        if place == FUNCTION:
            module = "tests.proof.soak_function"
            self.running[place] = self.workers.serve(module, self._listener, **settings)
        else:
            self.running[place] = self.workers.start(**settings)

    async def _end(self, place, how):
        process = self.running.pop(place)
        process.send_signal(how)
        status = await asyncio.to_thread(process.wait, 60)
        if how == signal.SIGTERM and status != 0:
            self.faults.append(f"{process.pid} was asked to stop, and ended with {status}")

    def _busiest(self, places):
        """Of these workers, the one that began a step last."""
        by_pid = {self.running[place].pid: place for place in places}
        with self.workers.effects.open("rb") as ledger:
            ledger.seek(max(0, self.workers.effects.stat().st_size - 2000))
            pids = map(int, re.findall(rb"(\d+)\]\n", ledger.read()))
        return [places[0], *(by_pid[pid] for pid in pids if pid in by_pid)][-1]
