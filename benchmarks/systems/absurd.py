"""Absurd, on Postgres."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from functools import partial
from itertools import count
from typing import Any

from absurd_sdk import Absurd as BlockingAbsurd
from absurd_sdk import AsyncAbsurd, AsyncTaskContext, TaskContext

from benchmarks.orders import Order, new_order, revise
from benchmarks.probe import add_one, add_one_def, probe, read_clock


async def chain(steps: int, ctx: AsyncTaskContext) -> int:
    value = 0
    for _ in range(steps):
        value = await ctx.step("add_one", partial(add_one, value))
    probe.ended()
    return value


def chain_def(steps: int, ctx: TaskContext) -> int:
    value = 0
    for _ in range(steps):
        value = ctx.step("add_one", partial(add_one_def, value))
    return value


async def orders(steps: int, ctx: AsyncTaskContext) -> int:
    async def revise_as_json(order: Order) -> dict[str, Any]:
        return (await revise(order)).model_dump(mode="json")

    order = new_order()
    for _ in range(steps):
        order = Order.model_validate(await ctx.step("revise", partial(revise_as_json, order)))
    probe.ended()
    return order.revision


async def nap(until: float, ctx: AsyncTaskContext) -> float:
    probe.sleepers.add(until)
    await ctx.sleep_until("nap", until)
    woke = await ctx.step("read_clock", read_clock)
    probe.ended()
    return woke


async def long(steps: int, ctx: AsyncTaskContext) -> None:
    probe.entered.append(time.perf_counter())
    value = 0
    for _ in range(steps):
        value = await ctx.step("add_one", partial(add_one, value))
    for number in count():
        await ctx.await_event(str(number))
        value = await ctx.step("add_one", partial(add_one, value))


class Absurd:
    def __init__(self, store: str) -> None:
        self.store = store
        self.client = _connect(store)
        self.blocking = BlockingAbsurd(store, queue_name="blocking")
        self.blocking.register_task("chain_def")(chain_def)

    async def start(self, id: str, workflow: str, argument: float) -> str:
        """Gives Absurd's own id for the task, which is the same if it was started before."""
        return (await self.client.spawn(workflow, argument, idempotency_key=id))["task_id"]

    async def run(self, id: str, workflow: str, argument: float) -> Any:
        if workflow == "chain_def":
            task = self.blocking.spawn(workflow, argument, idempotency_key=id)["task_id"]
            self.blocking.work_batch()
            return self.blocking.await_task_result(task).result
        task = await self.start(id, workflow, argument)
        await probe.all_ended.wait()
        # `await_task_result` would pause for 50 ms.
        while (found := await self.client.fetch_task_result(task)).state == "running":
            await asyncio.sleep(0.001)
        return found.result

    async def signal(self, id: str, name: str) -> None:
        await self.client.emit_event(name)

    async def parked(self, id: str) -> bool:
        task = await self.start(id, "long", 0)
        return (await self.client.fetch_task_result(task)).state == "sleeping"


def _connect(store: str) -> AsyncAbsurd:
    app = AsyncAbsurd(store)
    for workflow in (chain, orders, nap, long):
        app.register_task(workflow.__name__)(workflow)
    return app


@contextlib.asynccontextmanager
async def open_system(job: dict[str, Any]) -> AsyncIterator[Absurd]:
    system = Absurd(job["store"])
    await system.client.create_queue()
    system.blocking.create_queue()
    # Lateness is a measure of the default poll. Elsewhere a poll would only hide the real work.
    poll = {} if job["function"].endswith(":lateness") else {"poll_interval": 0.01}
    # A worker has one connection, so many runs need several. Beside one run, spare ones only poll.
    wanted = 4 if job["function"].endswith((":runs", ":lateness")) else 1
    workers = [
        asyncio.create_task(_connect(job["store"]).start_worker(concurrency=16, **poll))
        for _ in range(wanted)
    ]
    yield system
    for worker in workers:
        worker.cancel()
