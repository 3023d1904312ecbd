"""The base of the layers that `torpor.model.wrappers` puts around a store."""

from typing import Any

from torpor.model.store import Store


class StoreWrapper:
    """A base for wrappers. Whatever a subclass does not define goes to the store inside."""

    def __init__(self, inner: Store) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)
