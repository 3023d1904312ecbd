"""What js/torpor.js runs once Python is up: import the entry file, and open its `Tab`."""

import importlib
from collections.abc import Callable

from torpor_browser.tab import Tab
from torpor_http import fetch


async def boot(entry: str, on_change: Callable[[], None]) -> Tab:
    """Import the module `entry`, and open its one `Tab`. Raises `LookupError` with none."""
    fetch.install()
    tabs = [item for item in vars(importlib.import_module(entry)).values() if isinstance(item, Tab)]
    if len(tabs) != 1:
        raise LookupError(f"{entry}.py must make one Tab: tab = torpor_browser.Tab(app)")
    await tabs[0].open(on_change)
    return tabs[0]
