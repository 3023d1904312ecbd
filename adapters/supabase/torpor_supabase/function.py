"""`EdgeFunction`: an app's HTTP API and its wakes, in one instance of a Supabase Edge function."""

import os
import time
from collections.abc import Sequence
from typing import Any

from starlette.types import Scope

from torpor import App, Duration, StoreError
from torpor.engine import Observer
from torpor.model.duration import to_seconds
from torpor_http import javascript
from torpor_http.api import function_api
from torpor_http.auth import bearer, bearer_token
from torpor_http.function import Engines, Function, Wiring
from torpor_sql.postgres import schema
from torpor_sql.postgres.store import PostgresStore
from torpor_sql.postgres.url import tidy_url
from torpor_supabase.budget import CpuBudget
from torpor_supabase.driver import JsDriver

_REGISTER = "SELECT torpor.register_function($1::text, $2::text)"


class EdgeFunction:
    """Make one at the top level of the entry file. The function's index.js serves it.

    Args:
        app: The app to serve.
        time_limit: How long Supabase lets an instance live: 400 s on paid plans.
        observers: Told of what runs do.

    Raises:
        TypeError: `app` is not an `App`.
        ValueError: `time_limit` is under 10 s.
    """

    def __init__(
        self, app: App, *, time_limit: Duration = 150, observers: Sequence[Observer] = ()
    ) -> None:
        if not isinstance(app, App):
            raise TypeError(f"EdgeFunction takes an App, and got {app!r}.")
        self._app = app
        self._time_limit = to_seconds(time_limit)
        if self._time_limit < 10:
            raise ValueError(f"time_limit={time_limit!r} is too short: give 10 s or more.")
        self._engines = Engines(app, self._connect, observers=observers)
        self._ring_key: str | None = None

    def attach(self, runtime: Any) -> None:
        """`runtime` is the object that js/index.js makes."""
        self.runtime = runtime
        self._api = function_api(
            Function(self._engines),
            [bearer(os.environ.get("TORPOR_TOKEN")), self._is_ring],
            self._budget,
            # A wake's reply does not wait, since pg_net holds back other requests until it has one.
            keep_alive=runtime.keepAlive,
        )

    async def fetch(self, request: Any) -> Any:
        """The JavaScript `Response` to a `Request`."""
        scope = javascript.scope_of(request, header_encoding="latin-1")
        # Supabase leaves the function's name at the front of the path.
        if scope["path"].split("/")[1] == self.runtime.name:
            scope["root_path"] = f"/{self.runtime.name}"
        return await javascript.respond(self._api, scope, request)

    async def _is_ring(self, scope: Scope) -> bool:
        """The database's own key is good for /wake alone, as other roles can see pg_net's queue."""
        if scope["path"] != f"{scope['root_path']}/wake" or not bearer_token(scope):
            return False
        await self._engines()  # Connecting fetches the key.
        return await bearer(self._ring_key)(scope)

    def _budget(self, scope: Scope) -> CpuBudget:
        # The limit is on the instance's life, and it takes requests for the first half of that.
        now = time.time()
        left = max(self.runtime.born + self._time_limit - now, self._time_limit / 2)
        return CpuBudget(now, left, self.runtime.busySeconds)

    async def _connect(self) -> Wiring:
        url = _setting("TORPOR_URL") or _own_url(self.runtime.name)
        database_url = tidy_url(_setting("TORPOR_STORE") or _need("SUPABASE_DB_URL"))
        driver = JsDriver(self.runtime.connect(database_url))
        try:
            if await schema.stored_format(driver) < schema.FORMAT:
                raise StoreError("The database lacks Torpor's migrations. Run: supabase db push")
            [self._ring_key] = await driver.fetch(_REGISTER, (self._app.name, url.rstrip("/")))
        except BaseException:
            await driver.close()
            raise
        # There is no timer to ring: the cron job sees in the store itself what is due.
        return Wiring(PostgresStore(driver))


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _need(name: str) -> str:
    if not (value := _setting(name)):
        raise StoreError(f"{name} is not set. Supabase sets it; elsewhere, set it yourself.")
    return value


def _own_url(name: str) -> str:
    return f"{_need('SUPABASE_URL').rstrip('/')}/functions/v1/{name}"
