"""The `Bucket` protocol: where blobs are kept. `TORPOR_BLOBS` names one."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar, cast
from urllib.parse import unquote

from torpor.model import plugins
from torpor.model.errors import BadInput, StoreError

T = TypeVar("T")


class Bucket(Protocol):
    """Named objects of a few megabytes each. A name is FOLDER/FILE, of `[0-9a-z.-]`.

    Any method may raise `StoreError`, or `StoreUnavailable` for a fault that may pass.
    """

    async def put(self, name: str, content: bytes) -> None:
        """Write the object, durably, over any that has this name."""

    async def get(self, name: str) -> bytes | None:
        """The object, or None if there is none."""

    async def names(self, folder: str) -> list[str]:
        """Those of all the objects in the folder."""

    async def delete(self, names: Sequence[str]) -> None:
        """Remove those of the objects that exist."""


@functools.cache
def open_bucket(url: str) -> Bucket:
    """The bucket for a URL. Any event loop may use it. Raises `BadInput`."""
    if url[:8].lower() == "file:///":
        return FileBucket(Path(unquote(url[7:])))
    opener, url = plugins.find("buckets", url)
    rest = url.partition("://")[2]
    name, _, prefix = rest.partition("/")
    if opener is None or not name or any(sign in rest for sign in "@?#"):
        # The URL is not shown, as a wrong one may hold a secret.
        raise BadInput(
            "TORPOR_BLOBS cannot be read. Use s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, "
            "azure://ACCOUNT/CONTAINER/PREFIX or file:///ABSOLUTE/PATH."
        )
    prefix = prefix.strip("/")
    return cast(Bucket, opener(name, f"{prefix}/" if prefix else ""))


class FileBucket:
    """A folder. Only the user who writes a file can read it."""

    def __init__(self, root: Path) -> None:
        self._root = root

    async def put(self, name: str, content: bytes) -> None:
        await self._in_thread(self._write, self._root / name, content)

    async def get(self, name: str) -> bytes | None:
        return await self._in_thread(self._read, self._root / name)

    async def names(self, folder: str) -> list[str]:
        return await self._in_thread(self._list, folder)

    async def delete(self, names: Sequence[str]) -> None:
        await self._in_thread(self._remove, [self._root / name for name in names])

    async def _in_thread(self, function: Callable[..., T], *args: object) -> T:
        try:
            return await asyncio.to_thread(function, *args)
        except OSError as error:
            raise StoreError(f"Cannot use the blobs in {self._root}: {error}.") from None

    def _write(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if os.name != "posix":
            return
        for folder in (path.parent, self._root):  # So that the file's name is durable too.
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _read(self, path: Path) -> bytes | None:
        try:
            return path.read_bytes()
        except FileNotFoundError:
            return None

    def _list(self, folder: str) -> list[str]:
        try:
            return [f"{folder}/{path.name}" for path in (self._root / folder).iterdir()]
        except FileNotFoundError:
            return []

    def _remove(self, paths: list[Path]) -> None:
        for path in paths:
            path.unlink(missing_ok=True)
        for folder in {path.parent for path in paths}:
            with contextlib.suppress(OSError):  # It is not empty.
                folder.rmdir()
