"""A worker for test_limited_fleet.py: python -m tests.adapters.sql.limited STORE."""

import asyncio
import os
import sys
import time

import torpor

app = torpor.App("limited")
LIMITS = {
    "rate": torpor.Limit("rate", rate="5/3s"),
    "count": torpor.Limit("count", concurrent=3),
    "lock": torpor.Limit("lock", concurrent=1),
}


@torpor.step(retry=torpor.Retry(attempts=None, delay="10ms"))
async def request(port, kind):
    began = time.time()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"{kind} {os.getpid()} {began} {torpor.current_step().run_id}\n".encode())
        await reader.readline()
    finally:
        writer.close()


@app.workflow
async def call(ctx: torpor.Context, port, kind):
    if kind == "lock":
        async with ctx.hold(LIMITS[kind]):
            await ctx.run(request, port, kind)
            await ctx.sleep("50ms")
            await ctx.run(request, port, kind)
    else:
        await ctx.options(limit=LIMITS[kind]).run(request, port, kind)


async def main():
    async with torpor.Worker(app, store=sys.argv[1], lease="3s"):
        print("ready", flush=True)
        # Ends with the test, however that ends.
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
