"""Torpor on Cloudflare Workers: a Durable Object for each run, whose alarm is its timer."""

import sys

from torpor import App

__all__ = ["entrypoints"]


def entrypoints(app: App, *others: App) -> tuple[type, type, type]:
    """The three classes that a Worker's main module exports, under exactly these names:

        Default, TorporRecord, TorporIndex = torpor_cloudflare.entrypoints(app)

    Args:
        app: The code.
        *others: More apps. Those that call each other with `app=` must share one Worker.

    Raises:
        TypeError: One of them is not an `App`.
        ValueError: Two of them have the same name.
        RuntimeError: This is not running inside a Worker.
    """
    apps = (app, *others)
    for given in apps:
        if not isinstance(given, App):
            raise TypeError(f"entrypoints() takes a torpor.App, and got {given!r}.")
    if len({given.name for given in apps}) < len(apps):
        raise ValueError("entrypoints() got two apps with the same name.")
    if sys.platform != "emscripten":
        raise RuntimeError(
            "This file runs only inside a Cloudflare Worker. Deploy it from infra/cloudflare, or "
            "give the workflow's own file to `torpor run`."
        )
    from torpor_cloudflare.exports import classes_for

    return classes_for(apps)
