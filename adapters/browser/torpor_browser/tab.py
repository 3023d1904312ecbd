"""`Tab`: an app in a page. Every tab can start and watch runs, and one at a time works them."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torpor import App, Client
from torpor.engine import Dispatcher, Engine, Observer, StandIns
from torpor.model.logs import log
from torpor_browser import calls
from torpor_browser.store import IndexedDBStore


class Tab:
    """An app in a page. Make one at the top level of the entry file, and `boot()` opens it.

    Args:
        app: The code.
        steps: The browser's own version of a step, by function or by name.
        database: The name of the IndexedDB database.
        observers: They are told of wakes and commits.

    Raises:
        TypeError: `app` is not an `App`.
    """

    client: Client
    """For Python code in the page, once the tab is open."""

    def __init__(
        self,
        app: App,
        *,
        steps: Mapping[Any, Callable[..., Any]] | None = None,
        database: str = "torpor",
        observers: Sequence[Observer] = (),
    ) -> None:
        if not isinstance(app, App):
            raise TypeError(f"Tab takes an App, and got {app!r}.")
        self._app = app
        self._steps = dict(steps or {})
        self._database = database
        self._observers = observers
        self.working = False
        """Whether this is the tab that runs the steps."""

    async def open(self, on_change: Callable[[], None]) -> None:
        """Open the store, and begin to work the runs once no other tab does.

        Args:
            on_change: It is called when a run may have changed, and when this tab takes over.

        Raises:
            StoreError: IndexedDB cannot be used.
        """
        import js
        from pyodide.ffi import create_once_callable

        name = self._app.name
        store = IndexedDBStore(self._database, lambda app: on_change() if app == name else None)
        await store.due(name, 0, 1)  # A store that cannot be used fails the boot, where it shows.
        middleware = [StandIns(self._steps)]
        engine = Engine(
            self._app, store, linger=0, observers=self._observers, middleware=middleware
        )
        self.client = Client(engine.control, name)

        def lead(lock: object) -> asyncio.Task[None]:
            self.working = True
            on_change()
            self._work = asyncio.ensure_future(self._work_runs(engine))
            return self._work

        # The lock is held until the task ends, and so until the tab is gone.
        js.navigator.locks.request(store.lock_name(name), create_once_callable(lead))

    def call_names(self) -> list[str]:
        """The functions that js/torpor.js gives to the page."""
        return calls.NAMES

    async def answer(self, name: str, args: str) -> str:
        """Serve the call `name` from js/torpor.js. `args` and the reply are JSON."""
        return await calls.answer(self.client, self._app.name, name, args)

    async def _work_runs(self, engine: Engine) -> None:
        while True:
            try:
                await engine.deploy(force=True)
                # Whoever else holds a lease held the lock before, so that tab has closed.
                await engine.reclaim(lambda holder: True)
                break
            except Exception as error:
                log.error("Cannot take over the runs, and will try again: %s", error)
                await asyncio.sleep(5)
        # It looks at the store every few seconds, so no JavaScript timer is long enough to
        # overflow, and a laptop's sleep delays none.
        table = engine.control.table
        await Dispatcher(table, self._app.name, engine.wake, nudge=engine.nudge).run()
