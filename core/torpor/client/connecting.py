"""Opening a backend: a `Control` for a store's URL, or an `HttpBackend` for a function's."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any, cast

from torpor.client.client import Client
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.model import plugins
from torpor.model.backend import Backend
from torpor.model.errors import BadInput


async def open_backend(target: str | None = None, **options: Any) -> Backend:
    """Open the backend of a target, with the arguments and errors of `connect`."""
    target = target or os.environ.get("TORPOR_STORE") or plugins.DEFAULT_STORE
    opener, url = plugins.find("backends", target)
    if opener is not None:
        return cast(Backend, await opener(url, **options))
    given = [name for name, value in options.items() if value is not None]
    if given:
        raise BadInput(f"{given[0]}= is for a function's URL, and this target is a store.")
    return Control(Table(await plugins.open_store(target)))


@contextlib.asynccontextmanager
async def connect(
    target: str | None = None, app: str | None = None, **options: Any
) -> AsyncIterator[Client]:
    """Open a client, for use in `async with`, which closes it.

    Args:
        target: The URL of a store or of a deployed function. The default is TORPOR_STORE, or else
            sqlite:///.torpor/runs.db.
        app: If given, workflows are looked for in this app, and only its runs are listed.
        **options: For a function's URL, `token=`. Its default is TORPOR_TOKEN.

    Returns:
        A context manager that gives the `Client`.

    Raises:
        BadInput: The target cannot be read, or an option was given for a store.
        StoreError: The store cannot be opened.
    """
    backend = await open_backend(target, **options)
    try:
        yield Client(backend, app)
    finally:
        await backend.close()
