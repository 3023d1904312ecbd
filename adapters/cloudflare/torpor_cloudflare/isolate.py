"""What the requests and objects in one interpreter share.

Waking a task of one object from another breaks its I/O, so none of them may ever wait here for
another, on a lock, a queue or a future.
"""

import asyncio
import gc
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from torpor import App
from torpor.engine import Engine
from torpor.engine.lifespan import Entering, Lifespan
from torpor.model.errors import LifespanFailed
from torpor.model.store import Record
from torpor.model.wrappers import not_under_pyodide
from torpor_cloudflare.record_storage import RecordStorage
from torpor_cloudflare.store import ObjectStore
from torpor_http.function import Engines, Function, Wiring
from torpor_http.triggers import OnEvent

_PARKED = 4 * 1024 * 1024
"""Parked runs stay in memory while their databases add up to no more than this.

They are kept here, and not in their objects, since Cloudflare does not say when it drops one.
"""
_COLLECT_AFTER = 1024 * 1024
_LONGEST_ENTRY = 60
"""Seconds after which the object that began to enter a lifespan is taken to have been reset."""


class _SharedLifespan(Lifespan):
    """One for all the objects, each of which waits on a timer of its own."""

    async def wait_for(self, entering: Entering) -> LifespanFailed | None:
        give_up_at = time.time() + _LONGEST_ENTRY
        while not entering.done():
            if time.time() > give_up_at:
                self.fail(entering, f"did not reach its yield in {_LONGEST_ENTRY} s.")
            await asyncio.sleep(0.01)
        return entering.result()


class Isolate:
    """The function that serves the API, and the engines of the objects whose runs are parked."""

    def __init__(self, apps: Sequence[App], on_event: OnEvent | None) -> None:
        self.apps = {app.name: app for app in apps}
        self.env: Any = None
        """The Worker's bindings, which come only with an invocation. Set it before each."""
        self._api_engines = Engines(apps[0], self._connect, apps[1:], delegate=self._ring)
        self.function = Function(self._api_engines, on_event)
        """It works no record itself: its wakes and its sweep ring the records' objects."""
        self._parked: OrderedDict[RecordStorage, tuple[Engine, int]] = OrderedDict()
        self._lifespans = {app.name: _SharedLifespan(app) for app in apps}
        self._traffic = 0

    async def take_engine(self, env: Any, storage: RecordStorage, record: Record) -> Engine:
        """The engine of the object that has this storage."""
        self.env = env
        deployments = {each.app.name: await each.deploy() for each in await self._api_engines()}
        engine, _ = self._parked.pop(storage, (None, 0))
        if engine and engine.app.name == record.app:
            return engine
        # Only its own object works a run. So every engine takes leases under one name, and an
        # object that has restarted finds the lease to be its own, with nothing to wait out.
        return Engine(
            self.apps[record.app],
            ObjectStore(env, (record.id, storage)),
            holder="object",
            cache=1,
            deployment=deployments[record.app],
            lifespan=self._lifespans[record.app],
        )

    async def keep_engine(self, storage: RecordStorage, engine: Engine) -> None:
        """Keep an object's engine for its next alarm. The oldest go if memory is short."""
        parked = self._parked
        parked[storage] = engine, storage.size
        while len(parked) > 1 and sum(size for _, size in parked.values()) > _PARKED:
            _, (oldest, _) = parked.popitem(last=False)
            await oldest.close()

    def tidy(self, storage: RecordStorage) -> None:
        """Free what wakes have left behind, if that may be much.

        Python collects by the number of objects, so a few large values could fill all 128 MB first.
        """
        self._traffic += storage.traffic
        storage.traffic = 0
        if self._traffic > _COLLECT_AFTER:
            self._traffic = 0
            gc.collect()

    async def _connect(self) -> Wiring:
        for name in "TORPOR_KEYS", "TORPOR_BLOBS":  # Bindings are not in `os.environ`.
            if getattr(self.env, name, None):
                raise not_under_pyodide(name)
        return Wiring(ObjectStore(self.env))

    async def _ring(self, id: str) -> None:
        await ObjectStore(self.env).ring(id)
