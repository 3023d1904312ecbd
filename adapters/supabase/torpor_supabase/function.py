"""`EdgeFunction`: an app's HTTP API and its wakes, in one instance of a Supabase Edge function."""

import asyncio
import os
import time
from collections.abc import Sequence
from typing import Any

from starlette.types import Scope

from torpor import App, Duration, StoreError
from torpor.engine import Budget, Observer
from torpor.model.duration import to_seconds
from torpor.model.timer import Ring
from torpor_http import javascript
from torpor_http.api import function_api
from torpor_http.auth import bearer, bearer_token
from torpor_http.events import with_events
from torpor_http.function import Engines, Function, Identity, Wiring
from torpor_http.triggers import OnEvent, check_app_and_hook
from torpor_sql.postgres import schema
from torpor_sql.postgres.store import PostgresStore
from torpor_supabase.budget import Cpu, CpuBudget
from torpor_supabase.cron import Cron
from torpor_supabase.driver import JsDriver, insist_on_tls

_SENT_AT = "torpor.sent_at"
"""A key of the scope: see `CpuBudget.sent_at`."""
_EARLIEST_RING = 1
"""The cron job rings for a sleeper less than so many seconds before it is due."""


class EdgeFunction:
    """Make one at the top level of the entry file. The function's index.js serves it.

    Args:
        app: The app to serve.
        time_limit: How long Supabase lets an instance live: 400 s on paid plans.
        observers: Told of what runs do.
        on_event: `async def on_event(event, client)` gets the JSON of each database webhook.

    Raises:
        TypeError: `app` is not an `App`, or `on_event` is not such a function.
        ValueError: `time_limit` is under 10 s.
    """

    def __init__(
        self,
        app: App,
        *,
        time_limit: Duration = 150,
        observers: Sequence[Observer] = (),
        on_event: OnEvent | None = None,
    ) -> None:
        check_app_and_hook("EdgeFunction", app, on_event)
        self._app = app
        self._time_limit = to_seconds(time_limit)
        if self._time_limit < 10:
            raise ValueError(f"time_limit={time_limit!r} is too short: give 10 s or more.")
        self._observers = observers
        self._on_event = on_event

    def attach(self, runtime: Any) -> None:
        """`runtime` is the object that js/index.js makes."""
        self.runtime = runtime
        self._instance = _Instance(self._app, runtime, self._observers, self._on_event)
        has_token = bearer(os.environ.get("TORPOR_TOKEN"))
        api = function_api(
            self._instance,
            [has_token, self._instance.is_ring],
            self._budget,
            # A wake's reply does not wait, since pg_net holds back other requests until it has one.
            keep_alive=runtime.keepAlive,
        )
        # A webhook's headers are stored in the database, so it has a token that opens nothing else.
        has_event_token = bearer(os.environ.get("TORPOR_EVENT_TOKEN"))
        senders = [has_token, has_event_token]
        self._api = with_events(api, self._instance, senders, "the function's TORPOR_EVENT_TOKEN")

    async def fetch(self, request: Any, sent_at: float) -> Any:
        """The JavaScript `Response` to a `Request`. For `sent_at`, see `CpuBudget`."""
        scope = javascript.scope_of(request, header_encoding="latin-1")
        scope[_SENT_AT] = sent_at
        # Supabase leaves the function's name at the front of the path.
        if scope["path"].split("/")[1] == self.runtime.name:
            scope["root_path"] = f"/{self.runtime.name}"
        return await javascript.respond(self._api, scope, request)

    def _budget(self, scope: Scope) -> CpuBudget:
        # The limit is on the instance's life, and it takes requests for the first half of that.
        now = time.time()
        left = max(self.runtime.born + self._time_limit - now, self._time_limit / 2)
        return CpuBudget(now, left, self._instance.cpu, scope[_SENT_AT])


class _Instance(Function):
    """A `Function` that registers with the cron job, and whose wakes take turns at the CPU."""

    _store: PostgresStore
    _cron: Cron

    def __init__(
        self, app: App, runtime: Any, observers: Sequence[Observer], on_event: OnEvent | None
    ) -> None:
        self.cpu = Cpu(runtime.busySeconds)
        engines = Engines(app, self._connect, observers=observers, middleware=[self.cpu.end_turn])
        super().__init__(engines, on_event)
        self._app_name = app.name
        self._runtime = runtime

    async def deploy(self, rung: Sequence[str] = ()) -> Identity:
        # No record is read ahead, since a wake may have to wait for its turn.
        identity = await super().deploy()  # It raises if the app is another function's.
        await self._cron.register(self._app_name)
        return identity

    async def sweep(self, budget: Budget | None, *, late: float = 0) -> int:
        await self.deploy()
        return await super().sweep(budget, late=late)

    async def wake(self, ring: Ring, budget: Budget | None) -> None:
        assert isinstance(budget, CpuBudget)
        await self.deploy()
        await self._wait_until_due(ring.id)
        async with self.cpu.turn(ring.id, budget) as may_work:
            if may_work:
                await super().wake(ring, budget)
            else:
                await self._cron.ring_again(ring.id)

    async def is_ring(self, scope: Scope) -> bool:
        """The database's own key is good for /wake alone, as other roles can see pg_net's queue."""
        if scope["path"] != f"{scope['root_path']}/wake" or not bearer_token(scope):
            return False
        await self._engines()
        return await bearer(await self._cron.key(self._app_name))(scope)

    async def _wait_until_due(self, id: str) -> None:
        """The engine would wait too, but in its turn, which would hold up the others."""
        record = await self._store.load(id)
        if record is not None and record.due_at is not None:
            early = record.due_at - time.time()
            if 0 < early < _EARLIEST_RING:
                await asyncio.sleep(early)

    async def _connect(self) -> Wiring:
        url = _setting("TORPOR_URL").rstrip("/") or self._home()
        home = self._home() if _setting("SUPABASE_URL") else url
        database = _setting("TORPOR_STORE") or insist_on_tls(_need("SUPABASE_DB_URL"))
        driver = JsDriver(self._runtime, database)
        try:
            if await schema.stored_format(driver) < schema.FORMAT:
                raise StoreError("The database lacks Torpor's migrations. Run: supabase db push")
        except BaseException:
            await driver.close()
            raise
        self._store = PostgresStore(driver)
        self._cron = Cron(driver, home, url)
        return Wiring(self._store, self._cron)

    def _home(self) -> str:
        return f"{_need('SUPABASE_URL').rstrip('/')}/functions/v1/{self._runtime.name}"


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _need(name: str) -> str:
    if not (value := _setting(name)):
        raise StoreError(f"{name} is not set. Supabase sets it; elsewhere, set it yourself.")
    return value
