"""`torpor scheduler`: watches a store for due runs, and has a function or a topic wake each."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable
from typing import Protocol, runtime_checkable

from torpor.control.directory import Directory
from torpor.control.table import Table
from torpor.engine import Dispatcher
from torpor.engine.remote_wakes import ring_and_wait, wait_while_worked
from torpor.model import plugins
from torpor.model.errors import BadInput, StoreError, TorporError
from torpor.model.names import deployment_id
from torpor.model.store import Store
from torpor.model.timer import Ring, Timer
from torpor_http import wire
from torpor_http.function import PROBE
from torpor_http.models import Woken
from torpor_http.remote import Remote, Unauthorized

log = logging.getLogger("torpor.scheduler")

_PROBE_EVERY = 60
_PROBE_TIMEOUT = 60
_UNCLAIMED = 30
"""How often, in seconds, a wake that has had no answer is checked for being lost."""


async def run_scheduler(
    wake_url: str,
    *,
    store: str | Store | None,
    app: str | None = None,
    token: str | None = None,
    concurrency: int | None = None,
    idle: float | None = None,
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Have each due run of an app woken, until cancelled.

    Args:
        wake_url: A function's URL, with or without `/wake`, or a timer's, such as `kafka://...`.
        store: The function's store, or its URL. The default is TORPOR_STORE, or else SQLite.
        app: Its name, where the function or the topic does not tell.
        token: What the function asks for. The default is TORPOR_TOKEN.
        concurrency: How many wakes may be under way at once.
        idle: As for `Worker`, in seconds.
        on_ready: Gets the app's name once its runs are being watched.

    Raises:
        BadInput: The function has another app or another store, or the app must be named.
        StoreError: The store cannot be opened, or the function refuses the token.
    """
    if concurrency is not None and concurrency < 1:
        raise BadInput(f"The concurrency must be 1 or more, and is {concurrency}.")
    async with contextlib.AsyncExitStack() as stack:
        open_timer, address = plugins.find("timers", wake_url)
        target = _Topic(await open_timer(address)) if open_timer else _Function(wake_url, token)
        stack.push_async_callback(target.close)
        store = store or os.environ.get("TORPOR_STORE") or plugins.DEFAULT_STORE
        if isinstance(store, str):
            store = await plugins.open_store(store)
            stack.push_async_callback(store.close)
        table = Table(store)
        app = await target.find_app(table, app)
        concurrency = concurrency or target.concurrency
        dispatcher = Dispatcher(
            table, app, lambda id: target.wake(table, id), concurrency=concurrency, idle=idle
        )
        if isinstance(target, _Function):
            target.start_probing(dispatcher)
        stack.push_async_callback(dispatcher.drain, 0)
        if on_ready:
            on_ready(app)
        await dispatcher.run()


class _Function:
    """A function's `/wake`. While it is down, one probe stands in for all the waiting wakes."""

    concurrency = 64

    def __init__(self, url: str, token: str | None) -> None:
        self._remote = Remote(url.strip().rstrip("/").removesuffix("/wake"), token, timeout=None)
        self._recovery: asyncio.Task[bool] | None = None
        self._probing: asyncio.Task[None] | None = None

    async def find_app(self, table: Table, app: str | None) -> str:
        woken = await self._wait_until_up(starting=True)
        served = woken.app
        if app and served and app != served:
            raise BadInput(f'{self._remote.url} serves the app "{served}", and not "{app}".')
        app = app or served
        deployed = sorted(await Directory(table, {}).deployments())
        record = await table.load(deployment_id(app)) if app else None
        # The same app may have been run on another store too, such as the default one.
        elsewhere = record and woken.store and woken.store != record.origin
        if not deployed or (app and not record) or elsewhere:
            raise BadInput(
                f"{self._remote.url} is up, and does not keep its runs in this store. "
                "Give the scheduler the same store as the function."
            )
        return app or _only(deployed)

    def start_probing(self, dispatcher: Dispatcher) -> None:
        self._probing = asyncio.create_task(self._keep_probing(dispatcher))

    async def wake(self, table: Table, id: str) -> None:
        while True:
            if self._recovery and not self._recovery.done():
                await asyncio.shield(self._recovery)
            try:
                await self._post_and_watch(table, id)
                return
            except TorporError:
                if self._recovery is None or self._recovery.done():
                    self._recovery = asyncio.create_task(self._recover())
                # If the function is up, the fault is this run's, and only this run is held back.
                if not await asyncio.shield(self._recovery):
                    raise

    async def close(self) -> None:
        tasks = [task for task in (self._probing, self._recovery) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._remote.close()

    async def _post(self, id: str) -> Woken:
        _, reply = await self._remote.ask("POST", "/wake", wire.dump(Ring(id, None)._asdict()))
        return Woken(app=reply.get("app"), store=reply.get("store"))

    async def _post_and_watch(self, table: Table, id: str) -> None:
        posting = asyncio.create_task(self._post(id))
        try:
            if not await wait_while_worked(table, id, posting, _UNCLAIMED):
                raise StoreError(f"{self._remote.url} took the wake, and is not working it.")
            posting.result()
        finally:
            posting.cancel()

    async def _probe(self) -> Woken:
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT):
                return await self._post(PROBE)
        except TimeoutError:
            raise StoreError(f"{self._remote.url} did not answer: it timed out.") from None

    async def _recover(self) -> bool:
        """Whether the function was down. It is up when this returns."""
        try:
            await self._probe()
        except TorporError:
            await self._wait_until_up()
            return True
        return False

    async def _wait_until_up(self, starting: bool = False) -> Woken:
        began = time.monotonic()
        last_logged = None
        while True:
            try:
                woken = await self._probe()
            except TorporError as error:
                if starting and isinstance(error, Unauthorized):
                    raise
                if str(error) != last_logged:
                    last_logged = str(error)
                    log.error("%s Runs wait until it answers.", error)
                await asyncio.sleep(min(max((time.monotonic() - began) / 10, 0.1), 10))
            else:
                if last_logged:
                    log.warning("%s answers now, and runs go on.", self._remote.url)
                return woken

    async def _keep_probing(self, dispatcher: Dispatcher) -> None:
        """A new build arms its schedules when it first runs, and nothing else may be due."""
        while True:
            await asyncio.sleep(_PROBE_EVERY)
            if dispatcher.has_rested_for(_PROBE_EVERY):
                continue
            with contextlib.suppress(TorporError):
                await self._probe()


@runtime_checkable
class _Checkable(Protocol):
    async def check_ringing(self) -> None:
        """Raises `StoreError`, with the cause and the fix, if no ring could get through."""


class _Topic:
    """A timer that takes wakes for whoever consumes them, and gives no reply."""

    concurrency = 512

    def __init__(self, timer: Timer) -> None:
        self._timer = timer

    async def find_app(self, table: Table, app: str | None) -> str:
        if isinstance(self._timer, _Checkable):
            await self._timer.check_ringing()
        directory = Directory(table, {})
        has_warned = False
        while not app:
            deployed = await directory.deployments()
            # The hosts are left out: another machine may know the same brokers by other names.
            own = _without_hosts(self._timer.address)
            consuming = [name for name, it in deployed.items() if _without_hosts(it.timer) == own]
            if consuming:
                return _only(sorted(consuming))
            if not has_warned:
                has_warned = True
                log.warning("No app on this store consumes %s yet. Waiting.", self._timer.address)
            await asyncio.sleep(0.5)
        return app

    async def wake(self, table: Table, id: str) -> None:
        """Waits for the wake to be taken up, so that a lagging topic is not filled with repeats."""
        await ring_and_wait(table, self._timer, id, _UNCLAIMED)

    async def close(self) -> None:
        await self._timer.close()


def _without_hosts(address: str | None) -> tuple[str, str]:
    scheme, _, rest = (address or "").partition("://")
    path = rest.partition("/")[2]
    return scheme, path.partition("?")[0]


def _only(apps: list[str]) -> str:
    if len(apps) > 1:
        raise BadInput(f"Several apps are on this store: {', '.join(apps)}. Name one with --app.")
    return apps[0]
