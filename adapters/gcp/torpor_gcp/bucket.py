"""`gs://BUCKET/PREFIX`: blobs in Cloud Storage."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

import requests
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption

from torpor.model.errors import StoreError, StoreUnavailable

T = TypeVar("T")

_TRANSIENT = (
    exceptions.ServerError,
    exceptions.TooManyRequests,
    requests.RequestException,
    TransportError,
    DataCorruption,
)
_ONCE = {"retry": None, "timeout": 20}
"""The core repeats a call that met a passing fault."""


class StorageBucket:
    """A `Bucket`. It uses the default credentials, or else `STORAGE_EMULATOR_HOST`."""

    def __init__(self, name: str, prefix: str) -> None:
        self._name = name
        self._prefix = prefix

    async def put(self, name: str, content: bytes) -> None:
        def upload() -> None:
            self._object(name).upload_from_string(content, "application/octet-stream", **_ONCE)

        await self._call(upload)

    async def get(self, name: str) -> bytes | None:
        def download() -> bytes | None:
            try:
                return bytes(self._object(name).download_as_bytes(**_ONCE))
            except exceptions.NotFound:
                return None

        return await self._call(download)

    async def names(self, folder: str) -> list[str]:
        def list_folder() -> list[str]:
            found = self._bucket.list_blobs(prefix=f"{self._prefix}{folder}/", **_ONCE)
            return [each.name.removeprefix(self._prefix) for each in found]

        return await self._call(list_folder)

    async def delete(self, names: Sequence[str]) -> None:
        def delete_each() -> None:
            for name in names:
                with contextlib.suppress(exceptions.NotFound):
                    self._object(name).delete(**_ONCE)

        await self._call(delete_each)

    @functools.cached_property
    def _bucket(self) -> Any:
        return Client(project=None).bucket(self._name)

    def _object(self, name: str) -> Any:
        return self._bucket.blob(self._prefix + name)

    async def _call(self, function: Callable[[], T]) -> T:
        bucket = f"gs://{self._name}"
        try:
            return await asyncio.to_thread(function)
        except _TRANSIENT as error:
            raise StoreUnavailable(f"Cannot reach {bucket}: {error}") from None
        except exceptions.Forbidden as error:
            raise StoreError(
                f"Access to {bucket} is denied. Give the caller roles/storage.objectUser on it. "
                f"Google said: {error.message}"
            ) from None
        except (exceptions.GoogleAPICallError, GoogleAuthError) as error:
            if getattr(error, "code", None) == HTTPStatus.REQUEST_TIMEOUT:  # It has no class.
                raise StoreUnavailable(f"Cannot reach {bucket}: {error}") from None
            raise StoreError(f"Cannot use {bucket}: {error}") from None
