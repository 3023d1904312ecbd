"""Opening a backend: a `Control` for a store's URL, or an `HttpBackend` for a function's."""

import contextlib
import os
from typing import Any, NoReturn, cast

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


def connect(
    target: str | None = None, app: str | None = None, **options: Any
) -> contextlib.AbstractAsyncContextManager[Client]:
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
    return _Connection(target, app, options)


class _Connection:
    """What `connect` gives. If it is taken for the client itself, it shows the right call."""

    _MISUSE = (
        "torpor.connect() gives its client only to `async with`.\n"
        "    right: async with torpor.connect(...) as client:\n"
        "    right, in `def` code: client = torpor.connect_sync(...)"
    )

    def __init__(self, target: str | None, app: str | None, options: dict[str, Any]) -> None:
        self._target = target
        self._app = app
        self._options = options

    async def __aenter__(self) -> Client:
        self._backend = await open_backend(self._target, **self._options)
        return Client(self._backend, self._app)

    async def __aexit__(self, *raised: object) -> None:
        await self._backend.close()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(self._MISUSE)

    def __await__(self) -> NoReturn:
        raise TypeError(self._MISUSE)
