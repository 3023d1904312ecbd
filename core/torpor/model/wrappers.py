"""Store wrappers: what changes the text that goes to any store, and comes back from it.

The core reaches a store only through a `Table`, and every `Table` applies the wrappers. So they
hold alike for a worker, a function, a client and the command line, and no adapter knows of them.
"""

import os
import sys
from collections.abc import Awaitable, Callable
from operator import attrgetter
from typing import Any, cast

from torpor.model import formats
from torpor.model.errors import BadInput
from torpor.model.plugins import missing_package
from torpor.model.store import Appended, Record, Store
from torpor.model.store_wrapper import StoreWrapper


class _WithoutKeys(StoreWrapper):
    """Keeps plain messages out of encrypted records. Any other write reads the state first."""

    # Each wake uses these, and `__getattr__` is slow.
    load = property(attrgetter("inner.load"))
    commit = property(attrgetter("inner.commit"))
    read_journal = property(attrgetter("inner.read_journal"))

    def append(self, record: Record, *args: Any, **options: Any) -> Awaitable[Appended]:
        if formats.is_locked(record):
            raise formats.unreadable(record)
        return self.inner.append(record, *args, **options)


def setting(name: str) -> str:
    """`TORPOR_KEYS` or `TORPOR_BLOBS`, or else "". Raises `BadInput` where it cannot be had."""
    value = os.environ.get(name, "").strip()
    if value and sys.platform == "emscripten":
        raise not_under_pyodide(name)
    return value


def not_under_pyodide(name: str) -> BadInput:
    """The error for a setting that must be refused, since ignoring it could store plain text."""
    return BadInput(
        f"{name} is set, and Torpor cannot honour it under Pyodide (Cloudflare, Supabase and the "
        "browser). Nothing was stored. Unset it, or use another platform."
    )


def _encrypt(store: Store) -> Store:
    keys = setting("TORPOR_KEYS")
    if not keys:
        return cast(Store, _WithoutKeys(store))
    from torpor.model.keys import read_keys

    try:
        from torpor.model.encryption import Encryption
    except ModuleNotFoundError as error:
        raise missing_package("TORPOR_KEYS", error, "encryption") from None
    return cast(Store, Encryption(store, read_keys(keys)))


STORE_WRAPPERS: list[Callable[[Store], Store]] = [_encrypt]
"""The first is nearest to the store."""


def unwrapped(store: Store) -> Store:
    """The store inside all the wrappers, which gives records as they are stored."""
    while isinstance(store, StoreWrapper):
        store = store.inner
    return store


def wrap_store(store: Store) -> Store:
    """The store, inside every wrapper. Raises `BadInput` for a setting that cannot be read."""
    for wrapper in STORE_WRAPPERS:
        store = wrapper(store)
    return store
