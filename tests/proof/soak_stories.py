"""What the soak's users do. Each story checks its own results, and keeps its runs' histories."""

import asyncio
import contextlib
import sqlite3
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import psycopg

import torpor
from tests.proof import soak_app as flows
from tests.proof.soak_steps import LARGE, WORDS, Declined, Invoice, Money

COMMON = ["order", "lock", "talk", "count", "cancel", "mend", "chat", "erase", "reject", "stall"]
COMMON += ["throttle", "queue", "retry", "delegate", "misuse", "revive"]
RARE = ["export", "schedule", "block", "look"]
"""These cost more, so they are told half as often."""
STORE_IS_AWAY = torpor.StoreUnavailable, psycopg.OperationalError, sqlite3.OperationalError
SECOND = timedelta(seconds=1)
READ_TOKEN = "reads-the-soak-and-writes-nothing"


async def again(call, *args, **kwargs):
    """Repeat a call until the store is there."""
    while True:
        with contextlib.suppress(*STORE_IS_AWAY):
            return await call(*args, **kwargs)
        await asyncio.sleep(0.2)


async def refused(error, call, *args, **kwargs):
    """Require that a call raises this error."""
    with contextlib.suppress(error):
        result = await again(call, *args, **kwargs)
        raise AssertionError(f"{call.__name__} gave {result!r}, and not {error.__name__}.")


async def until_it_is(run, status):
    """Gives the run's info, once it has this status."""
    while (info := await again(run.info)).status != status:
        await asyncio.sleep(0.3)
    return info


async def result_of(run):
    """A freeze in the middle of a turn may stall a run, which then mends itself."""
    while True:
        with contextlib.suppress(torpor.RunStalled):
            return await again(run.result)
        await asyncio.sleep(1)


async def until_it_waits(run, what, after_step):
    """Gives the history, once the run has finished that step and waits for that."""
    while True:
        if (await again(run.info)).waiting_on == [what]:
            events = await again(run.history)
            if any(event.type == "returned" and event.name == after_step for event in events):
                return events
        await asyncio.sleep(0.3)


def most_at_once(events, prefix):
    """Of the steps whose names begin so, the most that had an attempt open at one time."""
    running = set()
    most = 0
    for event in events:
        if event.kind == "step" and event.name.startswith(prefix):
            running.discard(event.name)
            if event.type == "attempted":
                running.add(event.name)
            most = max(most, len(running))
    return most


@dataclass
class Stories:
    client: torpor.Client
    """Of the store, or of the function."""
    store_client: torpor.Client
    store: str
    function: str
    folder: Path
    histories: dict

    async def until_the_hook_has_heard(self, id):
        while not (self.folder / f"{id}.trouble").exists():
            await asyncio.sleep(0.3)

    async def finish(self, run):
        result = await result_of(run)
        self.histories[run.id] = await again(run.history)
        return result

    async def order(self, id):
        client = self.client.options(tags=[id], priority=3, delay=0.2)
        shipped = await self.finish(await again(client.start, id, flows.order))
        assert await self.finish(client.handle(f"{id}.called")) == shipped
        await self.finish(client.handle(f"{id}.spawned"))
        assert await again(self.client.count, tag=id) == 3

    async def lock(self, id):
        runs = [await again(self.client.start, f"{id}.{n}", flows.locked) for n in range(2)]
        await asyncio.gather(*map(self.finish, runs))

    async def talk(self, id):
        run = await again(self.client.start, id, flows.conversation)
        promise = await again(run.ask, "promise", timeout="1h", key="only")
        with contextlib.suppress(torpor.PromiseSettled):  # The first reply may have been lost.
            await again(self.client.resolve, promise, 40)
        await asyncio.sleep(0.3)
        await again(self.client.publish, id, 2, keep="5m")
        assert await self.finish(run) == 42

    async def count(self, id):
        run = await again(self.client.start, id, flows.counter)
        before_restart = await until_it_waits(run, "signal add", "count 0")
        for _ in range(2):
            await again(self.client.options(key="5").signal_with_start, id, "add", 5, flows.counter)
        await again(run.send_signal, "add", 0, key="end")
        assert await self.finish(run) == 5
        self.histories[id] += before_restart

    async def cancel(self, id):
        run = await again(self.client.start, id, flows.booking)
        await again(run.suspend)
        await again(run.resume)
        await until_it_waits(run, "sleep", "book")
        with contextlib.suppress(torpor.RunFinished):
            await again(run.cancel)
        with contextlib.suppress(torpor.RunCancelled):
            await result_of(run)
        events = self.histories[id] = await again(run.history)
        assert [each.name for each in events if each.type == "returned"] == ["book", "undo"]
        assert events[-1].type == "cancelled"
        with contextlib.suppress(torpor.RunNotFound):
            await again(run.delete)

    async def mend(self, id):
        mended = self.folder / f"{id}.mended"
        run = await again(self.client.start, id, flows.fragile, str(mended))
        with contextlib.suppress(torpor.RunFailed):
            await result_of(run)
        await self.until_the_hook_has_heard(id)
        mended.touch()
        with contextlib.suppress(torpor.WrongStatus):
            await again(run.retry)
        first, second = await self.finish(run)
        fork = await again(run.fork, 2, f"{id}.fork")
        kept, made_again = await self.finish(fork)
        assert kept == first
        assert made_again != second
        self.histories[fork.id] = [each for each in self.histories[fork.id] if each.call != 1]
        mended.unlink()

    async def chat(self, id):
        run = await again(self.client.start, id, flows.chat)
        items = []

        async def read_on():
            async for item in run.stream(after=items[-1].offset if items else None):
                items.append(item)

        await again(read_on)
        await self.finish(run)
        last = max(item.attempt or 0 for item in items)
        said = [item.value for item in items if item.attempt in (None, last)]
        assert said == ["thinking", *WORDS, "done"], said

    async def export(self, id):
        run = await again(self.client.start, id, flows.export)
        await until_it_waits(run, "signal fetched", "export")
        fork = await again(run.fork, 2, f"{id}.fork")
        await again(run.send_signal, "fetched", key="only")
        assert await self.finish(run) == LARGE
        with contextlib.suppress(torpor.RunNotFound):
            await again(run.delete)
        await again(fork.send_signal, "fetched", key="only")
        assert await result_of(fork) == LARGE  # It has its own copy of the blob.

    async def erase(self, id):
        client = self.client.options(tags=[id])
        run = await again(client.start, id, flows.office, Invoice(Decimal("1.5")))
        assert await self.finish(run) == Invoice(Decimal(3))
        await self.finish(await again(self.client.get, f"{id}.clerk"))
        with contextlib.suppress(torpor.RunNotFound):
            await again(run.delete, force=True, descendants=True)
        while await again(self.client.count, tag=id):  # A child that is started late goes late.
            await asyncio.sleep(0.5)

    async def reject(self, id):
        run = await again(self.client.start, id, flows.impatient)
        promise = await again(run.ask, "promise", timeout="1h", key="only")
        with contextlib.suppress(torpor.PromiseSettled):
            await again(self.client.reject, promise, "No.")
        assert await self.finish(run) == "rejected"

    async def stall(self, id):
        run = await again(self.client.start, id, flows.broken)
        await self.until_the_hook_has_heard(id)
        stalled = await until_it_is(run, "stalled")  # A new worker may just have retried it.
        assert "time.time" in stalled.error
        with contextlib.suppress(torpor.RunFinished):
            await again(run.cancel, force=True)
        with contextlib.suppress(torpor.RunCancelled):
            await result_of(run)
        self.histories[id] = await again(run.history)
        assert self.histories[id][-1].type == "cancelled"

    async def transact(self, id):
        async def start_two_and_keep_one():
            async with await psycopg.AsyncConnection.connect(self.store) as connection:
                client = self.store_client.options(connection=connection, tags=[id])
                await client.start(f"{id}.undone", flows.parcel)
                await connection.rollback()
                await client.start(id, flows.parcel)

        await again(start_two_and_keep_one)
        await self.finish(self.client.handle(id))
        assert await again(self.client.count, tag=id) == 1

    async def throttle(self, id):
        await self.finish(await again(self.client.start, id, flows.throttled))
        events = self.histories[id]
        first_attempts = {each.name: each.at for each in events[::-1] if each.type == "attempted"}
        last_rated = max(at for name, at in first_attempts.items() if name.startswith("rated"))
        assert last_rated - events[0].at >= SECOND, "The rate was not kept."
        assert most_at_once(events, "placed") <= flows.CALLS_AT_ONCE
        assert most_at_once(events, "free") <= flows.PARALLEL_STEPS

    async def queue(self, id):
        async def busy_limits():
            return [(it.key, it.holding, it.waiting) for it in await again(self.client.limits)]

        async def join(name, priority, waiting):
            client = self.client.options(priority=priority)
            run = await again(client.start, f"{id}.{name}", flows.patron, id)
            while (id, 1, waiting) not in await busy_limits():
                await asyncio.sleep(0.5)
            return run

        first = await join("first", priority=0, waiting=0)
        low = await join("low", priority=-1, waiting=1)
        high = await join("high", priority=1, waiting=2)
        for run in first, high, low:  # In any other order, this would never end.
            await again(run.send_signal, "leave", key="only")
            await self.finish(run)

    async def retry(self, id):
        outcomes = await self.finish(await again(self.client.start, id, flows.unlucky))
        assert outcomes == ["Declined", "Declined", "Unserializable", "str", "str"], outcomes
        early = [each for each in self.histories[id] if each.name == "early"]
        times = [each.at for each in early if each.type == "attempted"]
        if any("429" in (each.error or "") for each in early):
            assert times[-1] - times[0] >= SECOND, "Retry-After was not honoured."

    async def delegate(self, id):
        run = await again(self.client.options(tags=[id]).start, id, flows.family, Money(100))
        shipped, total, error = await self.finish(run)
        assert (total.cents, error) == (120, "by the child")
        await self.finish(self.client.handle(f"{id}.bill"))
        child = self.client.handle(f"{id}.child")
        assert await self.finish(child) == shipped
        info = await again(child.info)
        assert (info.parent, info.tags, info.priority) == (id, [id, "child"], 5)
        began = next(each.at for each in self.histories[child.id] if each.type == "attempted")
        assert began - info.created_at >= 0.999 * SECOND, "The delay was not kept."
        for filters, name in [
            ({"parent": id, "status": "failed"}, "refusal"),
            ({"search": f"{id}.CH"}, "child"),
            ({"tag": id, "workflow": "parcel", "since": info.created_at - SECOND}, "child"),
        ]:
            found = await again(self.client.list, **filters)
            assert [each.id for each in found] == [f"{id}.{name}"], filters
        assert await again(self.client.count, tag=id, until=self.histories[id][0].at - SECOND) == 0

    async def misuse(self, id):
        run = await again(self.client.start, id, flows.desk, id)
        await refused(torpor.RunConflict, self.client.start, id, flows.desk, "other input")
        await again(run.send_signal, "spare", key="only")
        await again(run.send_signal, "loan", "not a number", key="signal")
        await refused(torpor.BadInput, run.ask, "loan", "not a number", timeout="1h", key="bad")
        await refused(Declined, run.ask, "loan", 5, timeout="1h", key="good")
        await again(self.client.publish, id, 1, keep="5m")
        assert not await again(self.client.publish, id, 2, keep="5m")
        late = await again(self.client.start, None, flows.listener, id)
        assert [(await self.finish(each)).payload for each in (run, late)] == [1, 1]
        assert sum(each.type == "rejected" for each in self.histories[id]) == 2
        assert (await again(run.info)).unread == ["spare"]
        await refused(Declined, run.ask, "loan", 5, timeout="1h", key="good")
        await refused(torpor.RunFinished, run.ask, "loan", 5, timeout="1h", key="late")
        # Or the record of the wait that timed out would stay for an hour, and look like a leak.
        await again(self.client.publish, f"{id}.never", keep="5m")

    async def revive(self, id):
        for word in "ab":
            client = self.client.options(key=word)
            run = await again(client.signal_with_start, id, "say", word, flows.echo, word.upper())
            assert await self.finish(run) == word.upper() + word

    async def block(self, id):
        def in_thread(call, *args):
            return again(asyncio.to_thread, call, *args)

        client = await in_thread(torpor.connect_sync, self.store, "soak")
        try:
            run = await in_thread(client.start, id, flows.chat)
            await self.finish(self.client.handle(id))
            items = await in_thread(lambda: [item.value for item in run.stream()])
            assert (items[0], items[-2:]) == ("thinking", [WORDS[-1], "done"]), items
        finally:
            await asyncio.to_thread(client.close)

    async def look(self, id):
        run = await again(self.client.start, id, flows.echo, "")
        async with torpor.connect(self.function, token=READ_TOKEN) as reader:
            assert (await again(reader.handle(id).info)).workflow == "echo"
            await refused(torpor.StoreError, reader.handle(id).send_signal, "say", "reader")
        await again(run.send_signal, "say", "writer", key="only")
        assert await self.finish(run) == "writer"

    async def schedule(self, id):
        await self.collect_ticks()  # The last schedule may have started one as it was removed.
        await again(self.client.options(tags=[id]).schedule, id, "* * * * * *", flows.tick)
        while not await again(self.client.count, tag=id):
            await asyncio.sleep(0.5)
        assert {id, "each minute"} <= {each.name for each in await again(self.client.schedules)}
        await again(self.client.unschedule, id)
        await self.collect_ticks()

    async def collect_ticks(self):
        for run in await again(self.client.list, workflow="tick"):
            if run.id not in self.histories:
                await self.finish(run)
