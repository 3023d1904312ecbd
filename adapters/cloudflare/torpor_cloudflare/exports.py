"""The classes that Cloudflare calls: the API, a record's object, and a shard of the index.

Cloudflare snapshots the interpreter once the main module is imported. So imports are made here,
and not on first use, and nothing here may ask for the time, randomness or I/O.
"""

import time
from collections.abc import Sequence
from typing import Any

import js  # noqa: F401
from pydantic import TypeAdapter  # noqa: F401
from starlette.types import Scope
from workers import DurableObject, WorkerEntrypoint

from torpor import App
from torpor.engine import Budget
from torpor_cloudflare import calls
from torpor_cloudflare.alarm import Alarm
from torpor_cloudflare.index import Shard
from torpor_cloudflare.isolate import Isolate
from torpor_cloudflare.record_storage import RecordStorage
from torpor_cloudflare.storage import Storage
from torpor_cloudflare.timers import lengthen_short_waits
from torpor_http import fetch, javascript
from torpor_http.api import function_api
from torpor_http.auth import bearer

_OVERDUE = 120
"""Cloudflare's six repeats of an alarm take about this many seconds."""
_SWEEP_SECONDS = 60


def classes_for(apps: Sequence[App]) -> tuple[type, type, type]:
    """`Default`, `TorporRecord` and `TorporIndex`, for these apps."""
    fetch.install()
    lengthen_short_waits()
    isolate = Isolate(apps)

    async def has_token(scope: Scope) -> bool:
        token = getattr(scope["env"], "TORPOR_TOKEN", None)
        return await bearer(token if isinstance(token, str) else None)(scope)

    def budget(_scope: object = None) -> Budget:
        return Budget(time.time(), _SWEEP_SECONDS)

    api = function_api(isolate.function, [has_token], budget)

    # Cloudflare finds each class by its `__name__`, in the main module.

    class Default(WorkerEntrypoint):  # type: ignore[misc]
        async def fetch(self, request: Any) -> Any:
            isolate.env = self.env
            sent = request.js_object
            scope = javascript.scope_of(sent, header_encoding="utf-8")
            scope["env"] = self.env
            return await javascript.respond(api, scope, sent)

        async def scheduled(self, *_: object) -> None:
            isolate.env = self.env
            await isolate.function.sweep(budget(), late=_OVERDUE)

    class TorporRecord(DurableObject):  # type: ignore[misc]
        def __init__(self, ctx: Any, env: Any) -> None:
            super().__init__(ctx, env)
            self._storage = RecordStorage(Storage(self.ctx))
            self._alarm = Alarm(isolate, self.env, self._storage)

        async def answer(self, request: str) -> str:
            method, reply = await calls.answer(self._storage, request)
            if method not in ("load", "read"):
                self._alarm.nudge()
            return reply

        async def alarm(self, *_: object) -> None:
            await self._alarm.go_off()

    class TorporIndex(DurableObject):  # type: ignore[misc]
        async def answer(self, request: str) -> str:
            return (await calls.answer(Shard(Storage(self.ctx)), request))[1]

    return Default, TorporRecord, TorporIndex
