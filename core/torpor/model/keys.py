"""`TORPOR_KEYS`: making a key, and reading the setting."""

import base64
import hashlib
import os
import re
from typing import NamedTuple

from torpor.model.errors import BadInput

KEY_BYTES = 32
_KEY = re.compile(r"[A-Za-z0-9_+/-]{43}=?")


class MasterKey(NamedTuple):
    """One key of the setting. It encrypts only the records' own keys."""

    id: str
    """Names it in records and in errors, and tells nothing of it."""
    secret: bytes

    def __repr__(self) -> str:
        return f"<key {self.id}>"


def generate_key() -> str:
    """A new key, as the setting takes it. It never begins with a dash, as an option does."""
    while True:
        key = base64.urlsafe_b64encode(os.urandom(KEY_BYTES)).decode()
        if not key.startswith("-"):
            return key


def read_keys(setting: str) -> list[MasterKey]:
    """The keys in order. Raises `BadInput`, with a message that shows none of them."""
    texts = re.findall(r"""[^\s,"'\ufeff]+""", setting)
    if not texts:
        raise BadInput("TORPOR_KEYS is set, and holds no key. Make one with: torpor keygen")
    keys = []
    for number, text in enumerate(texts, 1):
        if not _KEY.fullmatch(text):
            raise BadInput(
                f"Key {number} of TORPOR_KEYS ({len(text)} characters) is not {KEY_BYTES} bytes in "
                "URL-safe base64. Make one with: torpor keygen"
            )
        secret = base64.urlsafe_b64decode(text.rstrip("=") + "=")
        id = hashlib.blake2b(b"id", key=secret, digest_size=6).hexdigest()
        keys.append(MasterKey(id, secret))
    return keys
