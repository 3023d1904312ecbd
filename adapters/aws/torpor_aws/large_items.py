"""Pages and messages that are too long to stay in their own item.

Such a text is compressed and cut into parts. A manifest names the parts, and is written before
them, with a due time. The write that publishes the text takes that due time away. So if the writer
dies first, the manifest comes due, and `Garbage.collect` removes the parts.
"""

import contextlib
import secrets
import zlib
from collections.abc import AsyncGenerator, Iterator
from typing import NamedTuple

from torpor.model.errors import StoreUnavailable
from torpor.model.segments import unpack
from torpor.model.store import MAX_READ, take_one_read
from torpor.model.times import Clock
from torpor_aws import layout
from torpor_aws.items import Items, Write, back_off, delete, put, together, update
from torpor_aws.layout import Item, Owner
from torpor_aws.services import Refused

INLINE = 16 * 1024
"""The longest text that stays in its own item. A record's tail is billed again at each write."""
GRACE = 3600
"""How many seconds a writer has to finish, before what it left counts as garbage."""
_PART_SIZE = 350 * 1024


class Staged(NamedTuple):
    """A page or a message that is ready to be published."""

    head: str
    """What its item holds: "=" and the text, or "@" and where the parts are."""
    manifest: Item | None = None

    def publication(self) -> list[Write]:
        """To go into one transaction with the head, so that published parts are never garbage."""
        if self.manifest is None:
            return []
        key = layout.key_of(self.manifest)
        changes = {"fate": "published", "due_at": None}
        return [update(key, changes, "#fate = :staged", staged="staged")]


class LargeItems:
    """Turns texts of any length into heads that fit in an item, and back."""

    def __init__(self, items: Items, clock: Clock) -> None:
        self._items = items
        self._clock = clock

    async def stage(self, owner: Owner, text: str) -> Staged:
        """Write the text's parts, if it needs any. Nothing leads to them until it is published."""
        if len(text) <= INLINE:
            return Staged(f"={text}")
        data = await self._items.services.in_thread(zlib.compress, text.encode(), 1)
        chunks = [data[at : at + _PART_SIZE] for at in range(0, len(data), _PART_SIZE)]
        name = secrets.token_hex(12)
        blob = f"{name}:{len(chunks)}"
        manifest = {
            **layout.manifest_key(owner, blob),
            "fate": "staged",
            "blob": blob,
            **layout.garbage_due(name, self._clock() + GRACE),
        }
        await self._items.write(put(manifest))
        await together(
            self._put_part(key | {"data": chunk})
            for key, chunk in zip(layout.part_keys(blob), chunks, strict=True)
        )
        return Staged(f"@{blob}", manifest)

    async def texts(self, heads: list[str]) -> list[str]:
        """The texts of these heads, up to `MAX_READ` or to the first whose parts are gone."""
        return await take_one_read(self._each_text(heads))

    async def discard(self, manifest: Item) -> None:
        """Remove a large text, unless it has been published. From now on it cannot be."""
        key = layout.key_of(manifest)
        changes = {name: manifest[name] for name in manifest.keys() - key} | {"fate": "discarded"}
        unpublished = "attribute_not_exists(#fate) OR #fate <> :published"
        with contextlib.suppress(Refused):
            await self._items.write(update(key, changes, unpublished, published="published"))
            await self._items.delete_many(layout.part_keys(manifest["blob"]))
            await self._items.write(delete(key))

    async def _each_text(self, heads: list[str]) -> AsyncGenerator[str | None, None]:
        for batch in _batches(heads):
            blobs = [head for head in batch if _is_blob(head)]
            fetched = dict(zip(blobs, await together(map(self._fetch, blobs)), strict=True))
            # One at a time, since a small blob can unpack to megabytes.
            for head in batch:
                yield await self._unpack(fetched[head]) if _is_blob(head) else head[1:]

    async def _put_part(self, part: Item) -> None:
        # Megabytes at once are throttled, and the core's retry would send every part again.
        for tries in range(5, 10):
            with contextlib.suppress(StoreUnavailable):
                await self._items.write(put(part))
                return
            await back_off(tries)
        await self._items.write(put(part))

    async def _fetch(self, head: str) -> bytes | None:
        parts = await together(map(self._items.get, layout.part_keys(head[1:])))
        if None in parts:
            return None
        return b"".join(part["data"] for part in parts if part)

    async def _unpack(self, data: bytes | None) -> str | None:
        if data is None:
            return None
        text: str = await self._items.services.in_thread(unpack, data)
        return text


def blobs_in(items: list[Item]) -> list[str]:
    """The names of the large texts that these items' heads lead to."""
    return [item["head"][1:] for item in items if _is_blob(item["head"])]


def _is_blob(head: str) -> bool:
    return head.startswith("@")


def _batches(heads: list[str]) -> Iterator[list[str]]:
    """The heads in order, in groups whose parts come to about `MAX_READ` bytes at most."""
    batch: list[str] = []
    size = 0
    for head in heads:
        batch.append(head)
        if _is_blob(head):
            size += len(layout.part_keys(head[1:])) * _PART_SIZE
        if size >= MAX_READ:
            yield batch
            batch = []
            size = 0
    yield batch
