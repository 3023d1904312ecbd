"""The soak's second app. It has no worker: a scheduler wakes it through its HTTP API.

python -m tests.proof.soak_function SOCKET LEASE       SOCKET is a file descriptor that listens

The soak's clients also reach the first app's runs through this API.
"""

import asyncio
import logging
import socket
import sys

from tests.proof.soak_steps import Money, act, new_app, run_step
from tests.proof.workers import LOG_FORMAT, until_stopped
from torpor_http import asgi_app
from torpor_http.scheduler import run_scheduler
from torpor_http.server import hosting

app = new_app("billing")


@app.workflow
async def add_tax(ctx, price: Money):
    await run_step(ctx, "look up", act)
    await ctx.sleep(1.2)  # Longer than a function stays awake for.
    return Money(price.cents * 120 // 100)


async def serve(listener, lease):
    api = asgi_app(app, worker=False, lease=lease)
    async with api.lifespan(), hosting(api, listener, grace=0) as url, asyncio.TaskGroup() as group:
        scheduler = group.create_task(run_scheduler(url, store=None, app=app.name))
        await until_stopped()
        scheduler.cancel()


if __name__ == "__main__":
    logging.basicConfig(format=LOG_FORMAT)
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.setblocking(False)
    asyncio.run(serve(listener, float(sys.argv[2])))
