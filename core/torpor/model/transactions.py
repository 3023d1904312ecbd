"""What a store offers if it can write inside a transaction that its user has open."""

import asyncio
from contextvars import ContextVar
from typing import Protocol

from torpor.model.store import Store

callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)
"""Set by an async client that does its work on another loop. Async connections are used here."""


class Transaction(Protocol):
    """A user's connection, from a store's optional method `transaction_of(connection)`."""

    @property
    def is_async(self) -> bool:
        """Whether the connection needs its own event loop to be running."""

    def store(self) -> Store:
        """The store as one call of a client sees it through that connection. It is never closed."""
