"""`LeaseKeeper`: keeps an engine's leases while a step blocks its event loop.

A wake renews its own lease, on the event loop. An `async def` step that makes a blocking call stops
that loop. Another worker would then take the run for abandoned, and run the step again.

So while anything is awake, a thread checks that the loop answers. If it does not, the thread opens
the store for itself and renews the leases. A process that has died, or is frozen, renews nothing.
"""

import asyncio
import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Collection

from torpor.control.table import Commit, StoredRun, Table, WriteConflict
from torpor.engine.host import Host
from torpor.model import formats
from torpor.model.logs import log
from torpor.model.plugins import open_store
from torpor.model.times import later
from torpor.replay.own_code import is_in_body

_LONGEST_BLOCK = 3600
"""After this many seconds the loop is taken to have hung, and its runs are left to others."""
_LOOKS_IN_A_LEASE = 8


class LeaseKeeper:
    """`awake` holds the ids of the records that are being worked, and changes as they do."""

    def __init__(self, host: Host, store_url: str, awake: Collection[str]) -> None:
        self._host = host
        self._store_url = store_url
        self._awake = awake
        self._pause = host.lease / _LOOKS_IN_A_LEASE
        self._answered = threading.Event()
        self._lock = threading.Lock()
        self._is_watching = False

    def watch(self) -> None:
        """Call it on the event loop when a record has been added to `awake`."""
        with self._lock:
            if self._is_watching:
                return
            self._is_watching = True
        watched = asyncio.get_running_loop(), threading.get_ident()
        threading.Thread(target=self._keep, args=watched, name="torpor-leases", daemon=True).start()

    def _keep(self, loop: asyncio.AbstractEventLoop, loop_thread: int) -> None:
        while self._is_needed(loop):
            self._answered.clear()
            with contextlib.suppress(RuntimeError):  # The loop has just been closed.
                loop.call_soon_threadsafe(self._answered.set)
            time.sleep(self._pause)
            if self._is_blocked(loop):
                try:
                    asyncio.run(self._renew_while_blocked(loop, loop_thread))
                except Exception as error:
                    log.error("Could not renew the leases of a blocked worker: %s", error)

    def _is_needed(self, loop: asyncio.AbstractEventLoop) -> bool:
        with self._lock:
            self._is_watching = bool(self._awake) and not loop.is_closed()
            return self._is_watching

    def _is_blocked(self, loop: asyncio.AbstractEventLoop) -> bool:
        return bool(self._awake) and loop.is_running() and not self._answered.is_set()

    async def _renew_while_blocked(self, loop: asyncio.AbstractEventLoop, thread: int) -> None:
        frame = sys._current_frames()[thread]
        advice = "If this is an `async def` step that makes a blocking call, make it a plain `def`."
        if is_in_body(frame):
            advice = "A workflow's body is not yielding. Long work belongs in a step."
        log.warning(
            "The event loop is blocked, so no other run here can go on. %s\n%s",
            advice,
            "".join(traceback.format_stack(frame, limit=6)).rstrip(),
        )
        give_up_at = time.monotonic() + _LONGEST_BLOCK
        store = await open_store(self._store_url)
        table = Table(store, self._host.table.now)
        try:
            while self._is_blocked(loop):
                ids = [*self._awake] if time.monotonic() < give_up_at else []
                for id in ids:
                    with contextlib.suppress(WriteConflict):
                        await self._renew(table, id)
                await asyncio.sleep(self._pause)
        finally:
            await store.close()

    async def _renew(self, table: Table, id: str) -> None:
        record = await table.load(id)
        if record is None or record.kind != "run" or not formats.is_readable(record):
            return
        state = StoredRun.of(record).state
        now = table.now()
        if state.holder == self._host.holder and now >= self._host.renewal_time(state.lease):
            until = later(now, self._host.lease)
            await table.commit(record, Commit(state._replace(lease=until), until, only_renews=True))
