"""What `--store` points at: opening it, and naming it without secrets."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from torpor.client import open_backend
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.model.backend import Backend
from torpor.model.errors import BadInput, RunNotFound
from torpor.model.memory import MemoryStore
from torpor.model.plugins import DEFAULT_STORE, missing_package
from torpor_cli.output import quote, without_passwords


class Target:
    """A store or a function: `store`, or else TORPOR_STORE, or else the default file."""

    def __init__(self, store: str | None, token: str | None = None) -> None:
        # An unset variable in `--store "$STORE"` must not lead to another store's runs.
        if store is not None and not store.strip():
            raise BadInput(f"--store is empty. Give a URL such as {DEFAULT_STORE}.")
        self._given = store
        self._token = token
        self.url = (store or os.environ.get("TORPOR_STORE") or DEFAULT_STORE).strip()
        self._scheme = self.url.partition("://")[0].lower()

    def __str__(self) -> str:
        return self.url if self._scheme == "sqlite" else without_passwords(self.url)

    @property
    def is_function(self) -> bool:
        """Whether it is a function's URL, and not a store's."""
        return self._scheme in ("http", "https") and "://" in self.url

    @property
    def file(self) -> Path | None:
        """The database's path, if the store is SQLite."""
        if not self.url.lower().startswith("sqlite://"):
            return None
        from torpor_sql.sqlite.file import path_of

        return path_of(self.url)

    @property
    def missing_file_message(self) -> str | None:
        """What to say if this is a SQLite file that nothing has made yet."""
        file = self.file
        return f"There is no database at {file}." if file and not file.exists() else None

    def store_for(self, command: str) -> str:
        """The URL, for a command that works runs itself."""
        if self.is_function:
            raise BadInput(
                f"torpor {command} needs a store, and {self} is a function's URL. Give the store "
                "that the function uses, or have the function do the work with torpor start."
            )
        return self.url

    @contextlib.asynccontextmanager
    async def open(self, create: bool = False) -> AsyncIterator[Backend]:
        """Without `create`, a SQLite file that does not exist reads as empty, and is not made."""
        missing = None if create else self.missing_file_message
        if missing:
            backend: Backend = Control(Table(MemoryStore()))
        else:
            options = {"token": self._token} if self.is_function else {}
            backend = await open_backend(self.url, **options)
        try:
            yield backend
        except RunNotFound as error:
            raise RunNotFound(f"{error} {missing or ''}".strip()) from None
        finally:
            await backend.close()

    def command(self, name: str, *arguments: str, **options: str | bool | None) -> str:
        """A command for the user to type, on this target."""
        flags: list[str] = []
        for option, value in (options | {"store": self._given and str(self)}).items():
            if value:
                flags += [f"--{option}"] if value is True else [f"--{option}", value]
        dashed = any(argument.startswith("-") for argument in arguments)
        words = [*flags, "--", *arguments] if dashed else [*arguments, *flags]
        return " ".join(["torpor", name, *map(quote, words)])


@contextlib.contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    """Turn a missing module into a `BadInput` that says which extra `what` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_package(what, error, extra) from None
