"""Torpor on Cloudflare Workers: a Durable Object for each run, whose alarm is its timer."""

import sys

from torpor import App
from torpor_http.triggers import OnEvent, check_app_and_hook

__all__ = ["entrypoints"]

CONNECTIONS = 6
"""How many requests of one invocation may wait for their headers. Cloudflare queues the rest."""


def entrypoints(
    app: App, *others: App, on_event: OnEvent | None = None, parallel_steps: int = CONNECTIONS
) -> tuple[type, type, type]:
    """The three classes that a Worker's main module exports, under exactly these names:

        Default, TorporRecord, TorporIndex = torpor_cloudflare.entrypoints(app)

    Args:
        app: The code.
        *others: More apps. Those that call each other with `app=` must share one Worker.
        on_event: `async def on_event(event, client)` gets each queue's batch, email, and Cron
            Trigger of your own.
        parallel_steps: Each app's `max_parallel_steps` is lowered to this, so that no step's
            `timeout` runs out while Cloudflare queues its request.

    Raises:
        TypeError: One of them is not an `App`, or `on_event` is not such a function.
        ValueError: Two of them have the same name, or `parallel_steps` is less than 1.
        RuntimeError: This is not running inside a Worker.
    """
    apps = (app, *others)
    for given in apps:
        check_app_and_hook("entrypoints", given, on_event)
    if len({given.name for given in apps}) < len(apps):
        raise ValueError("entrypoints() got two apps with the same name.")
    if type(parallel_steps) is not int or parallel_steps < 1:
        raise ValueError(f"parallel_steps={parallel_steps!r}: it must be 1 or more.")
    if sys.platform != "emscripten":
        raise RuntimeError(
            "This file runs only inside a Cloudflare Worker. Deploy it from infra/cloudflare, or "
            "give the workflow's own file to `torpor run`."
        )
    from torpor_cloudflare.exports import classes_for

    for given in apps:
        given.max_parallel_steps = min(given.max_parallel_steps, parallel_steps)
    return classes_for(apps, on_event)
