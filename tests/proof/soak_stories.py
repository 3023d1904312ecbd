"""What the soak's users do. Each story checks its own results, and keeps its runs' histories."""

import asyncio
import contextlib
from decimal import Decimal

import psycopg

import torpor
from tests.proof import soak_app as flows


async def again(call, *args, **kwargs):
    """Repeat a call until the store is there."""
    while True:
        with contextlib.suppress(torpor.StoreUnavailable, psycopg.OperationalError):
            return await call(*args, **kwargs)
        await asyncio.sleep(0.2)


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


class Stories:
    def __init__(self, client, folder, store):
        self.client = client
        self.folder = folder
        self.store = store
        self.histories = {}
        self.all = [self.order, self.lock, self.talk, self.count, self.cancel, self.mend, self.chat]
        self.all += [self.erase, self.reject, self.stall]
        if store.startswith("postgres"):
            self.all.append(self.transact)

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
        assert said == ["thinking", *flows.WORDS, "done"], said

    async def export(self, id):
        run = await again(self.client.start, id, flows.export)
        await until_it_waits(run, "signal fetched", "export")
        await again(run.send_signal, "fetched", key="only")
        assert await self.finish(run) == flows.LARGE

    async def erase(self, id):
        client = self.client.options(tags=[id])
        run = await again(client.start, id, flows.office, flows.Invoice(Decimal("1.5")))
        assert await self.finish(run) == flows.Invoice(Decimal(3))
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
        told = self.folder / f"{id}.trouble"
        while not told.exists():
            await asyncio.sleep(0.3)
        assert "time.time" in (await again(run.info)).error
        with contextlib.suppress(torpor.RunFinished):
            await again(run.cancel, force=True)
        with contextlib.suppress(torpor.RunCancelled):
            await result_of(run)
        self.histories[id] = await again(run.history)
        assert self.histories[id][-1].type == "cancelled"

    async def transact(self, id):
        async def start_two_and_keep_one():
            async with await psycopg.AsyncConnection.connect(self.store) as connection:
                client = self.client.options(connection=connection, tags=[id])
                await client.start(f"{id}.undone", flows.parcel)
                await connection.rollback()
                await client.start(id, flows.parcel)

        await again(start_two_and_keep_one)
        await self.finish(self.client.handle(id))
        assert await again(self.client.count, tag=id) == 1

    async def schedule(self, id):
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
