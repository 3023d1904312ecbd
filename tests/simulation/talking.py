"""The kinds of seed that crowd one run, or one event, with callers who die and try again."""

import asyncio
import contextlib
import itertools
from collections import Counter

import torpor
from tests.simulation.faults import MAX_SKEW
from tests.simulation.oracles.events import KEEPS, Events
from tests.simulation.oracles.journals import Oracle
from tests.simulation.oracles.limits import Limits
from tests.simulation.storm import EVENT_SPOTS, PATIENCE, Storm
from tests.simulation.triggers import Triggers
from torpor.control.table import StoredRun
from torpor.engine import commits
from torpor.model import journal as j
from torpor.model.start import Start
from torpor.model.store import FINAL

app = torpor.App("sim")
app.simulated_build = "only"
_ONE_AT_A_TIME = torpor.Limit("one", concurrent=1)
_FOR_EVER = torpor.Retry(attempts=None)


async def work(seconds):
    await asyncio.sleep(seconds)


@app.workflow
async def collector(ctx, most, pause, restarts, holds=False):
    async with ctx.hold(_ONE_AT_A_TIME) if holds else contextlib.nullcontext():
        for _ in range(most):
            if await ctx.wait_for_signal("job", timeout=pause) is None:
                break
            await ctx.options(retry=_FOR_EVER).run(work, pause)
    if restarts:
        await ctx.restart(most, pause, restarts - 1, holds)
    return "done"


@app.workflow
async def parent(ctx):
    with contextlib.suppress(torpor.RunConflict, torpor.RunCancelled):
        return await ctx.options(id="jobs").call(collector, 1, 5, 0)


@app.workflow
async def counter(ctx, count, last):
    for _ in range(2):
        question = await ctx.wait_for_signal("next")
        count += 1
        ctx.reply(question, [question.payload, count])
        if count == last:
            return
    await ctx.restart(count, last)


@app.workflow
async def waiter(ctx, name, timeout):
    await ctx.wait_for_event(name, timeout=timeout)


@app.workflow
async def publisher(ctx, name):
    return await ctx.publish(name, f"{name} {ctx.run_id}", keep=KEEPS[name])


class Takings(Oracle):
    """Which signals the workflows took, and what they answered."""

    def __init__(self, world):
        super().__init__(world)
        self.taken = Counter()
        """By payload."""
        self.answers = {}
        self._last_turns = {}
        """By the seed of a restart that a wake has planned: the turns that it has not committed."""
        plan_restart = commits.restart

        # A restart drops the old journal, so the turns just before it are in no page.
        def restart(host, run, live, ending):
            commit = plan_restart(host, run, live, ending)
            self._last_turns[commit.state.seed] = [*live.pending]
            return commit

        world.patches["torpor.engine.commits.restart"] = restart

    def wrote_run(self, before, run, entries):
        for entry in [*entries, *self._last_turns.pop(run.state.seed, [])]:
            if type(entry) is j.Settled and entry.kind == "signal" and entry.how == "ok":
                payload = entry.value[2]
                self.taken[payload] += 1
                self.expect(self.taken[payload] == 1, f"{payload} was taken twice")
        for entry in entries:
            if type(entry) is j.Answered:
                self.answers[entry.value[0]] = entry.value


class Talking(Storm):
    """A subclass gives `plan`, and `check` if there is something to check at the end."""

    small_share = 0.8

    def __init__(self, seed):
        super().__init__(seed)
        self.takings = Takings(self)
        self._is_rush = self.rng.random() < 0.3

    def app(self, release):
        return app

    def soon(self):
        return self.rng.uniform(0, 1.5) if self._is_rush else super().soon()

    async def start(self, id, workflow, *args):
        await self.call("start", Start(id, workflow, [*args], {}, {}, "sim"))

    async def check(self):
        pass

    async def finish(self):
        await self.settle()
        await self.check()
        for record, state in self.journals.runs.values():
            self.expect(record.status not in ("failed", "stalled"), f"{record.id}: {state.error}")
        await self._check_that_nothing_stays()

    async def settle(self):
        """Wait until no run has anything left to do, and no waiter is left to be told."""

        def is_queued(record):
            """Its limit may look idle, if the process that offered it a place died just then."""
            return record.status == "waiting" and "limit one" in StoredRun.of(record).state.waits

        def is_busy(record):
            if record.kind == "run":
                return record.due_at is not None or is_queued(record)
            if record.kind == "limit":
                return record.status == "waiting"
            return record.status in FINAL and record.inbox > record.inbox_read

        for _ in range(PATIENCE // 30):
            busy = [*filter(is_busy, self.store.records("run", "event", "limit"))]
            if not busy:
                return
            await asyncio.sleep(30)
        self.expect(False, f"{busy[0].id} never ends: {busy[0].status}, {busy[0].state}")

    async def _check_that_nothing_stays(self):
        sweeper = self.workers[0]
        others = self.workers
        self.workers = []  # So that nothing is rung or swept in the months that now pass.
        for _ in range(2):
            if self.store.records("event", "question", "limit"):
                await asyncio.sleep(31 * 86_400)
                await sweeper.engine.sweep()
        self.workers = others
        left = [each.id for each in self.store.records("event", "question", "limit")]
        self.expect(not left, f"{left} piled up")


class Jobs(Talking):
    """Each job of `signal_with_start` is taken once, however the run ends and starts afresh."""

    def plan(self):
        rng = self.rng
        self.limits = Limits(self)
        self._holds = rng.random() < 0.2
        self._jobs = []
        for number in range(rng.randint(1, 8)):
            for _ in range(rng.choice([1, 1, 2])):
                self.later(self.soon(), self.send, f"job {number}")
        if rng.random() < 0.4:
            self.later(0, self.start, "parent", "parent")
        for _ in range(rng.choice([0, 0, 0, 1, 1, 3])):
            self.later(self.soon(), self.call, "cancel", "jobs", rng.random() < 0.5)

    async def send(self, job):
        rng = self.rng
        arguments = [rng.choice([1, 1, 3]), rng.choice([0, 2, 15]), rng.choice([0, 0, 1])]
        request = Start("jobs", "collector", [*arguments, self._holds], {}, {}, "sim")
        await self.call("signal_with_start", "jobs", "job", request, job, job)
        self._jobs.append(job)

    async def check(self):
        await self.send("the last job")  # A cancelled run keeps its unread signals.
        await self.settle()
        for job in self._jobs:
            self.expect(self.takings.taken[job], f"{job} was lost")
            self.seen["jobs taken"] += 1
        if run := self.journals.runs.get("parent"):
            self.expect(run.record.status == "completed", "the parent's result was lost")


class Questions(Talking):
    """Each asker gets the answer that was recorded, from a run that restarts and may end."""

    weak_spots = ("commit run", "append run", "create question", "commit question", "load question")

    def plan(self):
        rng = self.rng
        self.later(0, self.start, "counter", "counter", 0, rng.choice([1, 3, 100]))
        for number in range(rng.randint(1, 6)):
            for _ in range(rng.choice([1, 1, 2])):
                self.later(self.soon(), self.ask, f"question {number}")

    async def ask(self, key):
        recorded = self.takings.answers
        try:
            answer = await self.call("ask", "counter", "next", key, key, 0)
            for _ in range(PATIENCE // 10):
                if answer.status != "pending":
                    break
                await asyncio.sleep(10)
                answer = await self.call("answer", "counter", answer.question, wait=0)
        except torpor.RunFinished:
            self.expect(key not in recorded, f"the answer to {key} was lost")
        else:
            self.expect(answer.status == "answered", f"the answer to {key} was lost")
            self.expect(answer.value == recorded.get(key), f"{key} got a wrong answer")
            self.seen["answers"] += 1


class Waiters(Talking):
    """Many runs wait for an event, which clients and other runs publish."""

    weak_spots = ("commit run", "append run", *EVENT_SPOTS)

    def plan(self):
        rng = self.rng
        self.events = Events(self)
        Triggers(self)
        self._told = {}
        self._publishers = itertools.count()
        self._names = rng.sample([*KEEPS], rng.choice([1, 1, 2]))
        for name in self._names:
            for number in range(rng.randint(1, 7)):
                id = f"{name} waiter {number}"
                timeout = rng.choice([None, None, 0, 5, 40])
                self.later(self.soon(), self.start, id, "waiter", name, timeout)
                if rng.random() < 0.15:
                    self.later(self.soon(), self.delete, id)
            for number in range(rng.randint(0, 3)):
                id = f"{name} publisher {number}"
                if rng.random() < 0.5:
                    self.later(self.soon(), self.publish, name)
                else:
                    self.later(self.soon(), self.start, id, "publisher", name)

    async def delete(self, id):
        await self.call("delete", id, force=True)

    async def publish(self, name):
        payload = f"{name} client {next(self._publishers)}"
        is_new = await self.call("publish", name, payload, keep=KEEPS[name], key=payload)
        self._told[payload] = is_new

    async def check(self):
        for run in self.journals.runs.values():
            self.events.check(run)
        # In the other seeds the last waiters go, and a review must clear them away.
        is_published_again = self.rng.random() < 0.7
        if is_published_again:
            await asyncio.sleep(KEEPS["short"] + 2 * MAX_SKEW)
            for name in self._names:
                await self.publish(name)
            await self.settle()
        for id, run in [*self.journals.runs.items()]:
            if run.record.status == "waiting":
                self.expect(not is_published_again, f"the event of {id} was lost")
                await self.call("cancel", id, True)
            elif run.record.workflow == "publisher":
                *_, turn, ended = self.journals.entries(run)
                self.events.was_told(f"{id.split()[0]} {id}", ended.value, turn.at)
        for payload, is_new in self._told.items():
            self.events.was_told(payload, is_new)
