"""The store wrapper that encrypts. It is imported only where `TORPOR_KEYS` is set.

Each record has a **data key** of its own, which encrypts its state, its pages and its messages.
The data key is kept in the state, encrypted by the first **master key** of the setting. So a change
of master key rewrites only states. In the store, the three look like this:

    state    {"format":2,"sealed":"MASTER_ID.DATA_KEY.STATE","at":1767225600.0}
    page     !PAGE
    message  !MESSAGE

The cipher is AES-256-SIV. It needs no nonce, so a write that is sent again has the same bytes, as
a store expects. Each text is bound to its place: a state to its record and revision, a page to its
number in its journal, and a message to its record, since only the store knows its number.

A plain record gets its data key with its next write. The key then notes which pages were plain
already, and no other plain page is accepted.
"""

import binascii
import hashlib
import json
import os
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from torpor.model import formats
from torpor.model.errors import StoreError
from torpor.model.journal_text import to_text
from torpor.model.keys import KEY_BYTES, MasterKey
from torpor.model.names import deployment_id
from torpor.model.recent import Recent
from torpor.model.store import (
    MAX_READ,
    MAX_STATE,
    Appended,
    Kind,
    Listing,
    Query,
    Record,
    Reserving,
    Store,
)
from torpor.model.store_wrapper import StoreWrapper

READABLE: dict[Kind, Sequence[str]] = {
    "run": ("at", "version", "parent", "wake_at"),
    "limit": ("key", "numbers"),
    "schedule": ("cron", "tz", "workflow"),
    "event": (),
    "question": (),
    "stream": (),
    "blobs": (),
    "erased": (),
    "app": (),
    "checkup": (),
}
"""Every kind of record, with the fields of its state that also stand beside it in plain text.

All others are secret. `torpor rekey` finds records by these kinds, so no other may be written.
"""

_SEALED = "!"
_AS_IT_IS = b"t"
_COMPRESSED = b"z"
# Base64 adds a third, which could take a state or a message past its limit. Compression wins that
# back. Nothing shorter is compressed, since its length would then tell of its content.
_LONG_STATE = MAX_STATE // 2
_LONG_MESSAGE = MAX_READ
_REMEMBERED_KEYS = 10_000


class _PlainPast(NamedTuple):
    """The journal of a record as it was when the record was first encrypted."""

    incarnation: str
    pages: int


class _DataKey(NamedTuple):
    """It never changes in a record's life, so a process may remember it."""

    secret: bytes
    cipher: AESSIV
    plain_past: _PlainPast | None
    wrapped: str
    """As it is written into the state: "MASTER_ID.DATA_KEY", under the first master key."""


class Encryption(StoreWrapper):
    """A store whose texts are encrypted.

    A record whose master key is not among `keys` is given as it is stored. The core knows such a
    record by `formats.is_locked`, and leaves it alone.
    """

    def __init__(self, inner: Store, keys: Sequence[MasterKey]) -> None:
        super().__init__(inner)
        self.key_id = keys[0].id
        """Of the master key that writes."""
        self._masters = {key.id: _cipher(key.secret) for key in keys}
        self._entropy = os.urandom(KEY_BYTES)
        self._known: Recent[tuple[str, str], _DataKey] = Recent(_REMEMBERED_KEYS)
        """By a record's id and origin. Any other key costs a read."""
        self._open_apps: set[str] = set()
        """The ids of the deployments that were found to need no key that is not here."""

    async def create(self, record: Record, page: str | None) -> bool:
        if record.kind not in READABLE:
            raise ValueError(f"The kind {record.kind!r} has no row in {__name__}.READABLE.")
        await self._check_app(record.app)
        key = self._mint(record, None)
        self._remember(record, key)
        return await self.inner.create(_seal_state(record, key), _seal_page(record, key, page))

    async def load(self, id: str) -> Record | None:
        stored = await self.inner.load(id)
        record = stored and self.decrypt_state(stored)
        if id.startswith(deployment_id("")) and not (record and formats.is_locked(record)):
            self._open_apps.add(id)
        return record

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        key = await self._key_of(before)
        if key is None:
            await self._check_app(before.app)
            key = self._mint(before, _PlainPast(before.incarnation, before.pages))
        is_applied = await self.inner.commit(
            before, _seal_state(after, key), _seal_page(after, key, page), check_inbox=check_inbox
        )
        if is_applied:
            self._remember(after, key)
        return is_applied

    async def read_journal(self, record: Record, start: int, stop: int) -> Sequence[str]:
        texts = await self.inner.read_journal(record, start, stop)
        key = await self._key_of(record)
        if key is None:
            return _while_plain(texts)
        past = key.plain_past
        plain_pages = past.pages if past and past.incarnation == record.incarnation else 0
        pages = []
        for number, text in enumerate(texts, start):
            if number >= plain_pages:
                text = _open(record, key, text, _page_place(record, number), f"Page {number}")
            pages.append(text)
        return pages

    async def append(self, record: Record, key: str, message: str, **options: Any) -> Appended:
        data_key = await self._key_of(record)
        while data_key is None:
            plain = await self.load(record.id)
            if plain is None or plain.origin != record.origin:
                return "missing"
            await self.rewrite(plain)
            data_key = await self._key_of(record)
        if data_key.plain_past is None:
            # It is a digest of what the sender chose. An older record's keys must stay comparable.
            key = hashlib.blake2b(key.encode(), key=data_key.secret, digest_size=16).hexdigest()
        sealed = _seal(data_key, message, b"message", len(message) > _LONG_MESSAGE)
        return await self.inner.append(record, key, sealed, **options)

    async def read_inbox(self, record: Record, start: int, stop: int) -> Sequence[str]:
        texts = await self.inner.read_inbox(record, start, stop)
        key = await self._key_of(record)
        if key is None:
            return _while_plain(texts)
        messages = []
        size = 0
        for number, text in enumerate(texts, start):
            if key.plain_past is None or text.startswith(_SEALED):
                text = _open(record, key, text, b"message", f"Message {number}")
            messages.append(text)
            size += len(text)
            if size >= MAX_READ:
                break
        return messages

    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        listing = await self.inner.list(query, cursor, limit)
        return listing._replace(records=[*map(self.decrypt_state, listing.records)])

    async def messaged(self, app: str, after: float, limit: int) -> Sequence[Record]:
        """As `TracksMessages.messaged`. It gives nothing where the store does not track them."""
        if not hasattr(self.inner, "messaged"):
            return []
        return [*map(self.decrypt_state, await self.inner.messaged(app, after, limit))]

    async def reserve(self, ids: Sequence[str], until: float) -> Sequence[Record]:
        """As `Reserving.reserve`, for a store that has it."""
        return [*map(self.decrypt_state, await cast(Reserving, self.inner).reserve(ids, until))]

    async def rewrite(self, record: Record) -> Record | None:
        """Put a record, as it was loaded, under the first key. None if it has changed since.

        It is a commit like any other, so the ring that is on its way becomes stale.
        """
        if not formats.is_readable(record):
            raise formats.unreadable(record)
        after = record._replace(revision=record.revision + 1, writer=os.urandom(6).hex())
        return after if await self.commit(record, after, None, check_inbox=True) else None

    async def _check_app(self, app: str) -> None:
        """Raises `MissingKey`, so that a wrong key locks no record away from the app's workers."""
        if deployment_id(app) not in self._open_apps:
            deployment = await self.load(deployment_id(app))
            if deployment and formats.is_locked(deployment):
                raise formats.unreadable(deployment)

    async def _key_of(self, record: Record) -> _DataKey | None:
        """None if the record is plain, or is gone. Raises `MissingKey`."""
        identity = record.id, record.origin
        if self._known.get(identity) is None:
            found = await self.load(record.id)
            if found and found.origin == record.origin and formats.is_locked(found):
                raise formats.unreadable(found)
        return self._known.get(identity)

    def _mint(self, record: Record, plain_past: _PlainPast | None) -> _DataKey:
        """A random key, which is the same for a write that is sent again."""
        identity = _place("key", record.id, record.origin)
        secret = hashlib.blake2b(identity, key=self._entropy, digest_size=KEY_BYTES).digest()
        return self._data_key(record, secret, plain_past)

    def _data_key(self, record: Record, secret: bytes, plain_past: _PlainPast | None) -> _DataKey:
        content = secret + (to_text(plain_past).encode() if plain_past else b"")
        place = _place("key", record.id, record.origin)
        wrapped = _to_base64(self._masters[self.key_id].encrypt(content, [place]))
        return _DataKey(secret, _cipher(secret), plain_past, f"{self.key_id}.{wrapped}")

    def _unwrap(self, record: Record, master: AESSIV, wrapped: str) -> _DataKey:
        place = _place("key", record.id, record.origin)
        content = master.decrypt(binascii.a2b_base64(wrapped), [place])
        past = content[KEY_BYTES:]
        plain_past = _PlainPast(*json.loads(past)) if past else None
        return self._data_key(record, content[:KEY_BYTES], plain_past)

    def _remember(self, record: Record, key: _DataKey) -> None:
        self._known.put((record.id, record.origin), key)

    def decrypt_state(self, stored: Record) -> Record:
        """The record as the core reads it, given it as it is stored."""
        if not formats.is_locked(stored) or formats.format_of(stored) > formats.FORMAT:
            return stored
        master = self._masters.get(formats.key_id_of(stored))
        if master is None:
            return stored
        try:
            _, wrapped, state = json.loads(stored.state)["sealed"].split(".")
            key = self._known.get((stored.id, stored.origin))
            key = key or self._unwrap(stored, master, wrapped)
            opened = stored._replace(state=_decrypt(key, state, _state_place(stored)))
        except (InvalidTag, ValueError):
            return stored._replace(state=formats.DAMAGED)
        self._remember(stored, key)
        return opened


def encryption_of(store: Store) -> Encryption | None:
    """This layer of a wrapped store, if it has one."""
    layer: object = store
    while isinstance(layer, StoreWrapper) and not isinstance(layer, Encryption):
        layer = layer.inner
    return layer if isinstance(layer, Encryption) else None


def _seal_state(record: Record, key: _DataKey) -> Record:
    state = _encrypt(key, record.state, _state_place(record), len(record.state) > _LONG_STATE)
    # Format 2 at the least, so that code which knows nothing of encryption refuses the record.
    stored = {"format": max(formats.format_of(record), 2), "sealed": f"{key.wrapped}.{state}"}
    if names := READABLE.get(record.kind):
        fields = json.loads(record.state)
        stored |= {name: fields[name] for name in names if name in fields}
    return record._replace(state=to_text(stored))


def _seal_page(record: Record, key: _DataKey, page: str | None) -> str | None:
    return page and _seal(key, page, _page_place(record, record.pages - 1))


def _seal(key: _DataKey, text: str, place: bytes, compress: bool = False) -> str:
    return _SEALED + _encrypt(key, text, place, compress)


def _open(record: Record, key: _DataKey, text: str, place: bytes, what: str) -> str:
    try:
        return _decrypt(key, text.removeprefix(_SEALED), place)
    except (InvalidTag, ValueError):
        raise StoreError(
            f'{what} of "{record.id}" cannot be decrypted: it was changed in the store, or comes '
            "from another place. Restore the record from a backup."
        ) from None


def _while_plain(texts: Sequence[str]) -> Sequence[str]:
    """What was read of a record that has no key. If any is encrypted, the record has just gone."""
    return [] if any(text.startswith(_SEALED) for text in texts) else texts


def _encrypt(key: _DataKey, text: str, place: bytes, compress: bool) -> str:
    data = text.encode()
    content = _COMPRESSED + zlib.compress(data, 1) if compress else _AS_IT_IS + data
    return _to_base64(key.cipher.encrypt(content, [place]))


def _decrypt(key: _DataKey, text: str, place: bytes) -> str:
    content = key.cipher.decrypt(binascii.a2b_base64(text), [place])
    data = content[1:]
    return (zlib.decompress(data) if content.startswith(_COMPRESSED) else data).decode()


def _state_place(record: Record) -> bytes:
    return _place("state", record.incarnation, record.revision, record.pages)


def _page_place(record: Record, number: int) -> bytes:
    return _place("page", record.incarnation, number)


def _place(*parts: str | int) -> bytes:
    return to_text(parts).encode()


def _cipher(secret: bytes) -> AESSIV:
    """AES-256-SIV takes a key of twice the length."""
    return AESSIV(hashlib.blake2b(b"cipher", key=secret, digest_size=2 * KEY_BYTES).digest())


def _to_base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()
