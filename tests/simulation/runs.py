"""Runs that play random programs while an operator meddles with them. Every oracle watches."""

import asyncio
import contextlib
import itertools

import torpor
from tests.simulation import player
from tests.simulation.clock import EPOCH, true_time
from tests.simulation.faults import MAX_SKEW, USUAL_SKEW, Crash
from tests.simulation.oracles.events import KEEPS, Events
from tests.simulation.oracles.families import Families
from tests.simulation.oracles.limits import Limits
from tests.simulation.oracles.signals import Signals
from tests.simulation.oracles.streams import Streams
from tests.simulation.storm import PATIENCE, STORM, Storm
from tests.simulation.triggers import Triggers
from torpor.model import journal as j
from torpor.model.start import Start
from torpor.model.start_options import NO_OPTIONS
from torpor.model.store import FINAL
from torpor.model.values import encode


class Runs(Storm):
    """What an operator can do, and how a seed ends. A subclass gives `plan`."""

    app = staticmethod(player.app_of)

    def __init__(self, seed):
        super().__init__(seed)
        self.signals = Signals(self)
        self.events = Events(self)
        self.limits = Limits(self)
        self.streams = Streams(self)
        self.families = Families(self)
        self.triggers = Triggers(self)
        self._starts = []
        self._payloads = 0

    def payload(self):
        self._payloads += 1
        return f"outside {self._payloads}"

    def start(self, seconds, id, program, restarts=0, workflow="free", options=NO_OPTIONS):
        around = [["a", id]] if workflow == "limited" else []
        request = Start(
            id, workflow, [id, encode(program), restarts, around], {}, {}, "sim", options
        )
        self._starts.append(self.later(seconds, self.call, "start", request))

    def meddle(self, chance, operation, *args):
        """Perhaps do this, at some time in the storm, to one of the runs that there then are."""
        if self.rng.random() >= chance:
            return
        if operation != self.retry and self.rng.random() < 0.5:
            self.triggers.at_some_write(operation, *args)
        else:
            self.later(self.soon(), self.on_any_run, operation, *args)

    async def on_any_run(self, operation, *args):
        """As a rule it is one that has not ended for good."""
        runs = self.journals.runs
        open_runs = [id for id in runs if runs[id].record.status not in ("completed", "cancelled")]
        if runs:
            ids = open_runs if open_runs and self.rng.random() < 0.7 else [*runs]
            await operation(self.rng.choice(ids), *args)

    def message(self):
        """The operation that sends the next signal."""
        return self.signal

    def settle_later(self, promise_id, value):
        if self.workers:
            self.later(self.rng.choice([0, 1, 10]), self.call, "resolve", promise_id, value)

    async def signal(self, id, name):
        payload = self.payload()
        if self.rng.random() < 0.5:
            await self.call("signal", id, name, payload, payload)
        else:
            try:
                await self.client().signal(id, name, payload)
            except (Crash, torpor.StoreUnavailable):
                return  # With no key, it is not safe to repeat.
        self.expect(payload in self.signals.delivered, f"signal {payload} was not delivered")

    async def ask(self, id, name):
        payload = self.payload()
        await self.call("ask", id, name, payload, payload, 0)
        self.expect(payload in self.signals.delivered, f"question {payload} was not delivered")

    async def publish(self, name):
        payload = f"{name} {self.payload()}"
        is_new = await self.call("publish", name, payload, keep=KEEPS[name], key=payload)
        self.events.was_told(payload, is_new)

    async def pause(self, id):
        await self.call("suspend", id)
        await asyncio.sleep(self.rng.choice([0, 3, 30]))
        await self.call("resume", id)

    async def cancel(self, id, force=False):
        await self.call("cancel", id, force)

    async def retry(self, id):
        await self.call("retry", id)

    async def fork(self, id):
        """At the first call of one of its turns."""
        if id not in self.journals.runs:
            return
        places = [1]
        calls = 0
        for entry in self.journals.entries(self.journals.runs[id]):
            calls += type(entry) is j.Called
            if isinstance(entry, j.Turn):
                places.append(calls + 1)
        fork_id = f"fork {self.payload()}".replace(" ", "-")
        at = max(self.rng.choices(places, k=2))
        # What a call leaves that nobody repeats must be cleared away.
        for _ in itertools.count() if self.rng.random() < 0.7 else range(1):
            # With a clock that is ahead, the fork's turns have other times than the original's.
            client = self.client(self.rng.uniform(USUAL_SKEW, MAX_SKEW))
            with contextlib.suppress(Crash, torpor.StoreUnavailable):
                await client.fork(id, at, fork_id)
                self.families.was_forked(fork_id)
                return

    async def delete(self, id):
        self.families.deleted_alone.add(id)
        await self.call("delete", id, force=True)

    async def erase(self, id):
        """Delete a run with its descendants, once no start could bring it back."""
        await asyncio.wait(self._starts)
        try:
            await self.call("delete", id, force=True, descendants=True)
        except torpor.RunNotFound:
            if id in self.families.deleted_alone:
                return  # Otherwise an earlier try has done it all.
        self.families.erased.add(id)
        self.seen["erased"] += 1

    async def finish(self):
        await self._wait_for_every_run()
        await self._wait_for_idle_limits()
        await self.wait_for_errands()
        if self.broken or self.errors:
            return
        for run in self.journals.runs.values():
            await self.signals.check(run)
            await self.streams.check(run)
        self.streams.check_none_is_left()
        self.signals.check_none_is_left()
        self.limits.check_bounds()
        self.families.check()

    async def _wait_for_every_run(self):
        """Each must end, given only the signals and events that it waits for without a timeout."""
        idle = 0
        while not (self.broken or self.errors):
            runs = self.journals.runs.values()
            unfinished = [
                run for run in runs if run.record.status not in FINAL or run.record.due_at
            ]
            if not unfinished:
                return
            for run in unfinished:
                self._feed(run)
            before = self.seen["Settled"]
            await asyncio.sleep(30)
            self.limits.check_leaks()
            is_stuck = self.seen["Settled"] == before and not any(map(_is_backing_off, unfinished))
            idle = idle + 30 if is_stuck else 0
            if idle >= PATIENCE:
                for run in unfinished:
                    self.events.check(run)
                stuck = [(record.id, record.status, s.error or s.waits) for record, s in unfinished]
                self.expect(False, f"a run never ends: {stuck}")

    def _feed(self, run):
        if run.record.status != "waiting" or run.state.wake_at is not None:
            return
        endless = [call for call in self.journals.open_calls(run) if call.until is None]
        for name in sorted({call.name for call in endless if call.kind == "signal"}):
            if not self.signals.unread(run, name):
                self.later(0, self.signal, run.record.id, name)
        for call in endless:
            if call.kind == "event" and not self.events.owed(run, call):
                self.later(0, self.publish, call.name)

    async def _wait_for_idle_limits(self):
        give_up_at = true_time() + 300
        while self.limits.holders and not (self.broken or self.errors):
            await asyncio.sleep(30)
            self.limits.check_leaks()
            self.expect(true_time() < give_up_at, f"an idle limit is left: {self.limits.holders}")


def _is_backing_off(run):
    """Whether it stalled in the storm, so often that its next try may be a long way off."""
    record, state = run
    stalled_in_storm = record.status == "stalled" and state.at < EPOCH + STORM + MAX_SKEW
    return stalled_in_storm and record.due_at > true_time()
