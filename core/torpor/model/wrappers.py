"""Store wrappers: what changes the text that goes to any store, and comes back from it.

The core reaches a store only through a `Table`, and every `Table` applies the wrappers. So they
hold alike for a worker, a function, a client and the command line, and no adapter knows of them.
"""

from collections.abc import Callable
from typing import Any

from torpor.model.store import Store

STORE_WRAPPERS: list[Callable[[Store], Store]] = []
"""The first is nearest to the store. One that its settings turn off gives the store back."""


class StoreWrapper:
    """A base for wrappers. Whatever a subclass does not define goes to the store inside."""

    def __init__(self, inner: Store) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


def wrap_store(store: Store) -> Store:
    """The store, inside every wrapper."""
    for wrapper in STORE_WRAPPERS:
        store = wrapper(store)
    return store
