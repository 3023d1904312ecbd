"""What an object does at its alarm: work its record, tell the index, and set the next alarm."""

import asyncio
import logging
import time
from typing import Any

from torpor.engine import Engine
from torpor.model.store import FINAL, Record
from torpor_cloudflare.isolate import Isolate
from torpor_cloudflare.record_storage import RecordStorage
from torpor_cloudflare.store import ObjectStore

log = logging.getLogger("torpor.cloudflare")

_LIMIT = 15 * 60
"""Cloudflare ends an alarm after this many seconds."""
_INDEX_TIMEOUT = 3
"""How long the index may keep an object from its next wake."""
_TELL_EVERY = 1
"""How often the index hears from a run that stays awake."""
_LONGEST_PAUSE = 600


class Alarm:
    """The alarm of one record's object."""

    def __init__(self, isolate: Isolate, env: Any, storage: RecordStorage) -> None:
        self._isolate = isolate
        self._env = env
        self._storage = storage
        self._working: tuple[Engine, str] | None = None

    def nudge(self) -> None:
        """Have a run that is awake look at its record now."""
        if self._working:
            engine, id = self._working
            engine.nudge(id)

    async def go_off(self) -> None:
        """Errors are logged and tried again, since Cloudflare drops an alarm that keeps failing."""
        storage = self._storage
        began = time.time()
        await storage.stand_by()
        try:
            found = storage.record()
            worked = found is None or found.due_at is None or await self._wake(found, began)
            is_indexed = await self._tell_index()
            self._isolate.tidy(storage)

            times = []
            record = storage.record()
            update = storage.index_update()
            if record and record.due_at is not None:
                stuck = not worked or (record == found and record.due_at <= began)
                times.append(max(record.due_at, _next_try_at(record.due_at) if stuck else 0))
            if update:
                times.append(began if is_indexed else _next_try_at(update.since))
            storage.rest(min(times, default=None))
        except Exception:
            log.exception("An object cannot use its storage.")
            storage.rest(time.time() + _LONGEST_PAUSE)

    async def _wake(self, record: Record, began: float) -> bool:
        """False if it failed."""
        if record.app not in self._isolate.apps:
            if (record.due_at or 0) <= began:
                log.warning("%r waits for app %r, which this Worker lacks.", record.id, record.app)
            return True
        reporter = asyncio.create_task(self._keep_index_told())
        try:
            engine = await self._isolate.take_engine(self._env, self._storage, record)
            self._working = engine, record.id
            left = began + _LIMIT - 2 * _INDEX_TIMEOUT - time.time()
            await engine.wake(record.id, engine.budget(left))
            after = self._storage.record()
            if after and after.kind == "run" and after.status not in FINAL:
                await self._isolate.keep_engine(self._storage, engine)
        except Exception:
            log.exception("A wake of %r failed.", record.id, extra={"run_id": record.id})
            return False
        finally:
            self._working = None
            reporter.cancel()
        return True

    async def _keep_index_told(self) -> None:
        while True:
            await asyncio.sleep(_TELL_EVERY)
            await self._tell_index()

    async def _tell_index(self) -> bool:
        if update := self._storage.index_update():
            try:
                async with asyncio.timeout(_INDEX_TIMEOUT):
                    await ObjectStore(self._env).tell_index(update)
            except Exception as error:
                log.warning("The index has not heard of %r yet: %r", update.id, error)
                return False
            self._storage.mark_indexed(update)
        return True


def _next_try_at(since: float) -> float:
    """The pauses double, with no counter that would be lost along with the object."""
    now = time.time()
    return now + min(max(now - since, 1), _LONGEST_PAUSE)
