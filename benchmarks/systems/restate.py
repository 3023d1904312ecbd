"""Restate: the Python service, and a client of the server's HTTP ingress."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from itertools import count
from typing import Any

import aiohttp
import restate
from restate import Workflow, WorkflowContext, WorkflowSharedContext

from benchmarks.orders import new_order, revise
from benchmarks.probe import add_one, add_one_def, probe, read_clock

chain = Workflow("chain")
chain_def = Workflow("chain_def")
orders = Workflow("orders")
nap = Workflow("nap")
# By default a waiting run stays open for a minute, and would then be retried and not resumed.
long = Workflow("long", inactivity_timeout=timedelta(seconds=1))


@chain.main(name="run")
async def run_chain(ctx: WorkflowContext, steps: int) -> int:
    value = 0
    for _ in range(steps):
        value = await ctx.run_typed("add_one", add_one, value=value)
    return value


@chain_def.main(name="run")
async def run_chain_def(ctx: WorkflowContext, steps: int) -> int:
    value = 0
    for _ in range(steps):
        value = await ctx.run_typed("add_one", add_one_def, value=value)
    return value


@orders.main(name="run")
async def run_orders(ctx: WorkflowContext, steps: int) -> int:
    order = new_order()
    for _ in range(steps):
        order = await ctx.run_typed("revise", revise, order=order)
    return order.revision


@nap.main(name="run")
async def run_nap(ctx: WorkflowContext, until: float) -> float:
    probe.sleepers.add(until)
    await ctx.sleep(timedelta(seconds=max(0, until - time.time())))
    return await ctx.run_typed("read_clock", read_clock)


@long.main(name="run")
async def run_long(ctx: WorkflowContext, steps: int) -> None:
    probe.entered.append(time.perf_counter())
    value = 0
    for _ in range(steps):
        value = await ctx.run_typed("add_one", add_one, value=value)
    for number in count():
        await ctx.promise(str(number)).value()
        value = await ctx.run_typed("add_one", add_one, value=value)


@long.handler()
async def signal(ctx: WorkflowSharedContext, name: str) -> None:
    await ctx.promise(name).resolve(name)


class Restate:
    store = ""

    def __init__(self, job: dict[str, Any], http: aiohttp.ClientSession) -> None:
        self.server = job["server"]
        self._job = job
        self._http = http

    async def post(self, port: str, path: str, body: object) -> Any:
        async with self._http.post(
            f"http://127.0.0.1:{self._job[port]}/{path}", json=body
        ) as reply:
            if not reply.ok:
                raise ConnectionError(f"{path}: {reply.status} {await reply.text()}")
            return await reply.json(content_type=None)

    async def start(self, id: str, workflow: str, argument: float) -> None:
        await self.post("ingress", f"{workflow}/{id}/run/send", argument)

    async def run(self, id: str, workflow: str, argument: float) -> Any:
        return await self.post("ingress", f"{workflow}/{id}/run", argument)

    async def signal(self, id: str, name: str) -> None:
        await self.post("ingress", f"long/{id}/signal", name)

    async def parked(self, id: str) -> bool:
        query = f"SELECT status FROM sys_invocation WHERE target = 'long/{id}/run'"
        found = await self.post("admin", "query", {"query": query})
        return found["rows"] == [{"status": "suspended"}]

    async def register(self) -> None:
        """Try until the server is up. A query is answered only when every partition is."""
        service = f"http://127.0.0.1:{self._job['to_service']}"
        deadline = time.monotonic() + 60
        while True:
            try:
                await self.post("admin", "deployments", {"uri": service})
                await self.parked("none")
                return
            except (ConnectionError, aiohttp.ClientError):
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.1)


@contextlib.asynccontextmanager
async def open_system(job: dict[str, Any]) -> AsyncIterator[Restate]:
    app = restate.app([chain, chain_def, orders, nap, long])
    serving = asyncio.create_task(restate.serve(app, host="127.0.0.1", port=job["service"]))
    unlimited = aiohttp.TCPConnector(limit=0)
    headers = {"Accept": "application/json"}
    async with aiohttp.ClientSession(connector=unlimited, headers=headers) as http:
        system = Restate(job, http)
        await system.register()
        yield system
    serving.cancel()
