"""Writing, reading and copying blobs. Only a part or two is in memory at a time.

With `TORPOR_KEYS` set, each blob has a random key, and its parts are encrypted with AES-256-GCM.
A part's number is its nonce, so parts cannot be swapped. The key is kept in the journal.
"""

import asyncio
import contextlib
import os
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any

from torpor.control.blobs.upkeep import COLLECT_AFTER, current_bucket, expect_orphans
from torpor.control.table import Table
from torpor.model import journal as j
from torpor.model.blobs import Blob, is_blob
from torpor.model.buckets import Bucket
from torpor.model.errors import StoreError
from torpor.model.store import FINAL, Record
from torpor.model.values.large import LargeValue, StreamReader
from torpor.model.wrappers import setting

PART_SIZE = 6 * 1024 * 1024
"""A part ends with the piece that fills it. Up to 8 MiB, Google takes an object in one request."""


class BlobLost(StoreError):
    """A blob is missing, or is not as it was written."""


async def write_blob(table: Table, run: Record, value: LargeValue) -> Blob:
    """Store a step's result. Raises `StoreError`."""
    writer = _Writer(table, run.app, run.id)
    async with writer.removed_on_failure():
        await writer.begin(run.incarnation)
        for part in _in_parts(value.stream()):
            await writer.add(part)
        found = await table.load(run.id)
        if found is None or found.incarnation != run.incarnation or found.status in FINAL:
            # It can record nothing more, and its blobs may have been removed already.
            await writer.remove()
    return writer.blob(value.size())


async def read_blob(table: Table, blob: Blob) -> LargeValue:
    """Read a value back. Raises `BlobLost`, or another `StoreError` if the bucket refuses."""
    reader = StreamReader()
    async for part in _read_parts(table, blob):
        # A change to an early part may show here, before the checksum does.
        with contextlib.suppress(UnicodeDecodeError):
            reader.feed(part)
    return reader.value()


async def copy_blobs(
    table: Table,
    app: str,
    run_id: str,
    entries: Sequence[j.Entry],
    renew_lease: Callable[[], Awaitable[None]],
) -> list[j.Entry]:
    """The entries, with copies of their blobs that belong to a fork which is being made.

    `renew_lease` is called after each part is read, and after it is written. Raises what that does,
    and `StoreError`. If the fork is not made after all, the copies are removed as orphans.
    """
    copies: dict[str, Any] = {}

    async def copy(value: Any) -> Any:
        blob = Blob(*value["v"])
        if blob.name not in copies:
            writer = _Writer(table, app, run_id)
            async with writer.removed_on_failure():
                await writer.begin("copy")
                async for part in _read_parts(table, blob):
                    await renew_lease()
                    await writer.add(part)
                    await renew_lease()
            copies[blob.name] = writer.blob(blob.size).as_value()
        return copies[blob.name]

    copied: list[j.Entry] = []
    for entry in entries:
        if type(entry) is j.Settled and is_blob(entry.value):
            entry = entry._replace(value=await copy(entry.value))
        elif type(entry) is j.Received and is_blob(entry.message.value):
            entry = entry._replace(
                fields=entry.message._replace(value=await copy(entry.message.value))
            )
        copied.append(entry)
    return copied


class _Writer:
    """One blob on its way to the bucket."""

    def __init__(self, table: Table, app: str, run_id: str) -> None:
        self._table = table
        self._app = app
        self._run_id = run_id
        self._bucket: Bucket = current_bucket()
        self._key = os.urandom(32).hex() if setting("TORPOR_KEYS") else None
        self._name = ""
        self._objects: list[str] = []
        self._checksum = 0
        self._announced_at = 0.0
        self._putting: asyncio.Future[None] | None = None

    async def begin(self, incarnation: str) -> None:
        folder = await self._announce()
        self._name = f"{folder}/{incarnation}-{os.urandom(8).hex()}"

    async def add(self, part: bytes) -> None:
        if self._table.now() > self._announced_at + COLLECT_AFTER / 2:
            await self._announce()
        number = len(self._objects)
        name = f"{self._name}.{number}"
        self._objects.append(name)
        self._checksum = zlib.crc32(part, self._checksum)
        if self._key:
            part = _cipher(self._key).encrypt(_nonce(number), part, None)
        self._putting = asyncio.ensure_future(
            self._table.retry_unavailable(self._bucket.put, name, part)
        )
        await asyncio.shield(self._putting)

    def blob(self, size: int) -> Blob:
        return Blob(self._name, size, len(self._objects), self._checksum, self._key)

    async def remove(self) -> None:
        """Take back what was written. Whatever this misses is found as an orphan."""
        with contextlib.suppress(StoreError):
            if self._putting is not None:
                await self._putting  # A thread cannot be stopped, and would write after the delete.
        with contextlib.suppress(StoreError):
            await self._bucket.delete(self._objects)

    @contextlib.asynccontextmanager
    async def removed_on_failure(self) -> AsyncIterator[None]:
        try:
            yield
        except (StoreError, asyncio.CancelledError):
            await self.remove()
            raise

    async def _announce(self) -> str:
        """Put off the search for orphans. Gives the run's folder."""
        self._announced_at = self._table.now()
        return (await expect_orphans(self._table, self._app, self._run_id)).origin


async def _read_parts(table: Table, blob: Blob) -> AsyncIterator[bytes]:
    bucket = current_bucket()
    where = f"{setting('TORPOR_BLOBS').rstrip('/')}/{blob.name}"
    checksum = 0
    for number in range(blob.parts):
        part = await table.retry_unavailable(bucket.get, f"{blob.name}.{number}")
        if part is None:
            raise BlobLost(f"The blob {where}.{number} is missing.")
        if blob.key:
            part = _decrypt(blob.key, number, part)
        if part is None:
            raise BlobLost(f"The blob {where}.{number} has been changed.")
        checksum = zlib.crc32(part, checksum)
        if number == blob.parts - 1 and checksum != blob.checksum:
            raise BlobLost(f"The blob {where} has been changed.")
        yield part


def _in_parts(pieces: Iterable[bytes | memoryview]) -> Iterable[bytes]:
    gathered: list[bytes | memoryview] = []
    size = 0
    for piece in pieces:
        gathered.append(piece)
        size += len(piece)
        if size >= PART_SIZE:
            yield b"".join(gathered)
            gathered = []
            size = 0
    if gathered:
        yield b"".join(gathered)


def _decrypt(key: str, number: int, part: bytes) -> bytes | None:
    from cryptography.exceptions import InvalidTag

    try:
        return bytes(_cipher(key).decrypt(_nonce(number), part, None))
    except InvalidTag:
        return None


def _cipher(key: str) -> Any:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(bytes.fromhex(key))


def _nonce(number: int) -> bytes:
    return number.to_bytes(12)
