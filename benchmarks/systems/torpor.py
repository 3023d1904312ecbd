"""Torpor, through `Worker` and `connect` at their defaults."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime
from itertools import count
from typing import Any

import torpor
from benchmarks.orders import new_order, revise
from benchmarks.probe import AT_ONCE, add_one, add_one_def, probe, read_clock
from torpor import App, Context, Limit, step

app = App("benchmark")


@app.workflow
async def chain(ctx: Context, steps: int) -> int:
    value = 0
    for _ in range(steps):
        value = await ctx.run(add_one, value)
    return value


@app.workflow
async def chain_def(ctx: Context, steps: int) -> int:
    value = 0
    for _ in range(steps):
        value = await ctx.run(add_one_def, value)
    return value


@app.workflow
async def orders(ctx: Context, steps: int) -> int:
    order = new_order()
    for _ in range(steps):
        order = await ctx.run(revise, order)
    return order.revision


async def sleep_and_read_clock(ctx: Context, until: float) -> float:
    await ctx.sleep_until(datetime.fromtimestamp(until, UTC))
    return await ctx.run(read_clock)


@app.workflow
async def nap(ctx: Context, until: float) -> float:
    probe.sleepers.add(until)
    return await sleep_and_read_clock(ctx, until)


@app.workflow
async def long(ctx: Context, steps: int) -> None:
    with ctx.unchecked():
        probe.entered.append(time.perf_counter())
    value = 0
    for _ in range(steps):
        value = await ctx.run(add_one, value)
    for number in count():
        await ctx.wait_for_signal(str(number))
        value = await ctx.run(add_one, value)


@step(limit=Limit("work", concurrent=AT_ONCE, key="key"))
async def add_one_limited(key: str, value: int) -> int:
    return add_one_def(value)


@app.workflow
async def limited(ctx: Context, key: str, value: int) -> int:
    return await ctx.run(add_one_limited, key, value)


class Torpor:
    def __init__(self, store: str, client: torpor.Client) -> None:
        self.store = store
        self.client = client

    async def start(self, id: str, workflow: str, argument: float) -> torpor.Run[Any]:
        return await self.client.start(id, WORKFLOWS[workflow], argument)

    async def run(self, id: str, workflow: str, argument: float) -> Any:
        run = await self.start(id, workflow, argument)
        return await run.result()

    async def start_limited(self, id: str, key: str, value: int) -> Callable[[], Awaitable[int]]:
        return (await self.client.start(id, limited, key, value)).result

    async def signal(self, id: str, name: str) -> None:
        await (await self.client.get(id)).send_signal(name)

    async def parked(self, id: str) -> bool:
        return (await (await self.client.get(id)).info()).status == "waiting"


WORKFLOWS: dict[str, Any] = {fn.__name__: fn for fn in (chain, chain_def, orders, nap, long)}


@contextlib.asynccontextmanager
async def open_system(job: dict[str, Any]) -> AsyncIterator[Torpor]:
    async with torpor.Worker(app, store=job["store"]), torpor.connect(job["store"]) as client:
        yield Torpor(job["store"], client)
