"""Finding the store, timer, backend or bucket for a URL, by the entry point of its scheme."""

import contextlib
import functools
import os
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from torpor.model.errors import BadInput
from torpor.model.ownership import SilentTimer
from torpor.model.store import Store
from torpor.model.timer import Timer

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

DEFAULT_STORE = "sqlite:///.torpor/runs.db"
_EXTRAS = {
    "postgres": "postgres",
    "postgresql": "postgres",
    "dynamodb": "aws",
    "sqs": "aws",
    "s3": "aws",
    "firestore": "gcp",
    "cloudtasks": "gcp",
    "gs": "gcp",
    "azure": "azure",
    "kafka": "kafka",
    "vercel": "vercel",
}
_URLS: weakref.WeakKeyDictionary[Store, str] = weakref.WeakKeyDictionary()


def find(group: str, url: str) -> tuple[Any, str]:
    """The function that opens such a URL, or None, and the URL with its scheme tidied.

    Raises:
        BadInput: `url` is not text, or the package for its scheme is not installed.
    """
    if not isinstance(url, str):
        raise BadInput(
            f'The target must be a URL as text, such as "{DEFAULT_STORE}", and got '
            f"{type(url).__name__}."
        )
    scheme, separator, rest = url.strip().partition("://")
    scheme = scheme.lower()
    if scheme.startswith(("postgres+", "postgresql+")):  # SQLAlchemy's URLs name a driver too.
        scheme = "postgresql"
    for point in _entry_points(group, scheme) if separator else ():
        try:
            return point.load(), f"{scheme}://{rest}"
        except ModuleNotFoundError as error:
            extra = _EXTRAS.get(scheme, "all")
            raise missing_package(f"{scheme}://", error, extra) from None
    return None, url


@functools.lru_cache(maxsize=64)
def _entry_points(group: str, name: str) -> "list[EntryPoint]":
    """Each search reads a file of every installed package."""
    from importlib.metadata import entry_points  # Slow to import, and a handler never needs it.

    return [*entry_points(group=f"torpor.{group}", name=name)]


def missing_package(needed_by: str, error: ModuleNotFoundError, extra: str) -> BadInput:
    """The error for a feature whose package is not installed. It says how to install it."""
    return BadInput(f"{needed_by} needs the package {error.name}. {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    """How to install an extra: from the project's wheel in vendor/, or else from this folder."""
    folders = Path.cwd(), *Path.cwd().parents
    wheels = (wheel for folder in folders for wheel in folder.glob("vendor/torpor-*.whl"))
    source = os.path.relpath(next(wheels, "."))
    return f'Install Torpor with its extra: pip install "{source}[{extra}]"'


async def open_store(target: str) -> Store:
    """Open the store at a URL. Raises `BadInput` for a wrong URL, or `StoreError`."""
    opener, url = find("stores", target)
    if opener is None:
        # Only the scheme is shown, as the rest may hold a password.
        scheme, separator, _ = target.strip().partition("://")
        got = f"{scheme[:20]!r} is not a kind of store" if separator else "it has no scheme"
        raise BadInput(
            f"The store's URL cannot be read: {got}. Use sqlite:///PATH, postgresql://..., "
            "dynamodb://TABLE, firestore://PROJECT or azure://ACCOUNT."
        )
    store = cast(Store, await opener(url))
    remember_url(store, url)
    return store


def remember_url(store: Store, url: str) -> None:
    """Note how another thread can open this store for itself."""
    with contextlib.suppress(TypeError):  # A store with `__slots__` has no weak references.
        _URLS[store] = url


def url_of(store: Store) -> str | None:
    """The URL from which this store was opened, if it was."""
    return _URLS[store] if store in _URLS else None  # noqa: SIM401 (`get` raises for `__slots__`)


async def open_timer(address: str) -> Timer:
    """Make the timer with this `address`. Raises `BadInput` if no adapter here knows it."""
    if address.startswith(SilentTimer.SCHEME):
        return SilentTimer(address.removeprefix(SilentTimer.SCHEME))
    opener, url = find("timers", address)
    if opener is None:
        raise BadInput(f"No installed adapter can ring the timer at {address}.")
    return cast(Timer, await opener(url))
