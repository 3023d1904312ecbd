"""What the requests and objects in one interpreter share.

Waking a task of one object from another breaks its I/O, so none of this may hold a lock, a queue
or a future.
"""

import asyncio
import gc
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from torpor import App
from torpor.engine import Engine
from torpor.model.backend import Backend
from torpor.model.store import Record
from torpor_cloudflare.record_storage import RecordStorage
from torpor_cloudflare.store import ObjectStore

_PARKED = 4 * 1024 * 1024
"""Parked runs stay in memory while their databases add up to no more than this.

They are kept here, and not in their objects, since Cloudflare does not say when it drops one.
"""
_COLLECT_AFTER = 1024 * 1024
_SWEPT = 500
"""The most records that one sweep rings for an app."""


class Isolate:
    def __init__(self, apps: Sequence[App]) -> None:
        self.apps = {app.name: app for app in apps}
        self._fronts: list[Engine] = []
        self._parked: OrderedDict[RecordStorage, tuple[Engine, int]] = OrderedDict()
        self._traffic = 0

    async def deploy(self, env: Any) -> dict[str, Record]:
        """Record the apps in the store, once. Their own objects' alarms do the rest."""
        if not self._fronts:
            self._fronts = [Engine(app, ObjectStore(env)) for app in self.apps.values()]
            for app in self.apps.values():
                self._fronts[0].control.host(app, None)
        return {front.app.name: await front.deploy(follow=False) for front in self._fronts}

    async def backend(self, env: Any) -> Backend:
        await self.deploy(env)
        return self._fronts[0].control

    async def sweep(self, env: Any, late: float = 0) -> int:
        """Ring the objects that should have woken themselves `late` seconds ago."""
        await self.deploy(env)
        store = ObjectStore(env)
        until = time.time() - late
        ids = [due.id for app in self.apps for due in await store.due(app, until, _SWEPT)]
        for outcome in await asyncio.gather(*map(store.ring, ids), return_exceptions=True):
            if outcome is not None:
                raise outcome
        return len(ids)

    async def take_engine(self, env: Any, storage: RecordStorage, record: Record) -> Engine:
        """The engine of the object that has this storage."""
        deployed = await self.deploy(env)
        engine, _ = self._parked.pop(storage, (None, 0))
        if engine and engine.app.name == record.app:
            return engine
        store = ObjectStore(env, (record.id, storage))
        return _ObjectEngine(self.apps[record.app], store, deployed[record.app])

    async def keep_engine(self, storage: RecordStorage, engine: Engine) -> None:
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


class _ObjectEngine(Engine):
    def __init__(self, app: App, store: ObjectStore, deployment: Record) -> None:
        # Only its own object works a run. So every engine takes leases under one name, and an
        # object that has restarted finds the lease to be its own, with nothing to wait out.
        super().__init__(app, store, holder="object", cache=1)
        self._deployment = deployment

    async def deploy(self, force: bool = False, *, follow: bool = True) -> Record:
        """The isolate has done it, or each cold wake would call the app's one object."""
        return await super().deploy(force, follow=follow) if force else self._deployment
