"""Ids and names: checking those that users give, and deriving the rest."""

import base64
import hashlib
import hmac
import re
from typing import NamedTuple

from torpor.model.errors import BadInput, PromiseNotFound
from torpor.model.store import Record

MAX_NAME = 256
CANARY = "torpor.doctor"
"""The built-in workflow that `torpor doctor` runs."""
CANARY_PREFIX = "torpor-doctor."
NOTES_PREFIX = "checkup/"
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_PROMISE_ID = re.compile(r"p([\w-]{2,1400})\.([at])([1-9]\d{0,14})\.[0-9a-f]{32}", re.ASCII)


def check_name(name: object, what: str, limit: int = MAX_NAME) -> str:
    """The name as a plain `str`. Use what this gives, since an enum's member prints otherwise.

    Args:
        name: What a user gave.
        what: Begins the error's message, as in "A signal's name".
        limit: The most characters.

    Raises:
        BadInput: It is not text, is empty or too long, or holds a control character.
    """
    if type(name) is not str:
        if not isinstance(name, str):
            raise BadInput(f"{what} must be text, and got {type(name).__name__}: {name!r:.80}")
        name = str.__str__(name)
    if not 1 <= len(name) <= limit:
        raise BadInput(f"{what} must have 1 to {limit} characters, and has {len(name)}.")
    if _UNPRINTABLE.search(name):
        raise BadInput(f"{what} cannot hold control characters: {name!r}")
    return name


def check_id(id: object, what: str = "A run's id", limit: int = MAX_NAME) -> str:
    """As `check_name`, for a name that is also one segment of a URL's path."""
    id = check_name(id, what, limit)
    if "/" in id or id in (".", ".."):
        raise BadInput(f'{what} cannot hold "/" or be "." or "..": {id!r}')
    return id


def check_app_name(name: object) -> str:
    """As `check_id`, for the app that a caller names."""
    return check_id(name, "An app's name")


def check_schedule_name(name: object) -> str:
    """As `check_id`. A schedule's name is short, because it is a part of its runs' ids."""
    return check_id(name, "A schedule's name", 100)


def is_run_id(id: str) -> bool:
    """Whether a record with this id is a run. The id of any other kind has a slash."""
    return "/" not in id


def deployment_id(app: str) -> str:
    """The id of the record of an app's deployment."""
    return f"app/{app}"


def schedule_id(app: str, name: str) -> str:
    """The id of a schedule's record."""
    return f"schedule/{app}/{name}"


def is_doctors(id: str) -> bool:
    """Whether the id is like those of the records that `torpor doctor` keeps while it runs."""
    return id.startswith((CANARY_PREFIX, NOTES_PREFIX))


def is_canary(record: Record) -> bool:
    """Whether this is the run that `torpor doctor` sends through a deployment."""
    return record.workflow == CANARY and is_doctors(record.id)


def child_id(parent: str, incarnation: str, position: int) -> str:
    """The id of a child that was given none: the same on every replay of its call."""
    return f"{parent[:200]}.{incarnation[:16]}.{position}"


def step_key(incarnation: str, position: int) -> str:
    """A step's idempotency key."""
    return f"{incarnation}-{position}"


def message_key(kind: str, *parts: object) -> str:
    """A short key, safe for any store, that stands for these parts. It drops a repeated message."""
    return f"{kind}.{hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()}"


class PromiseAddress(NamedTuple):
    """The call that made a promise. A promise's id is this, with a signature."""

    run_id: str
    position: int
    typed: bool
    """Whether a settlement can fail to fit."""

    def sign(self, seed: str) -> str:
        """The promise's id, given its run's seed."""
        run = base64.urlsafe_b64encode(self.run_id.encode()).decode().rstrip("=")
        public = f"p{run}.{'t' if self.typed else 'a'}{self.position}"
        return f"{public}.{hmac.digest(seed.encode(), public.encode(), 'sha256')[:16].hex()}"

    def verify(self, promise_id: str, seed: str) -> None:
        """Raises `PromiseNotFound` unless the run with this seed made this id."""
        if not hmac.compare_digest(self.sign(seed), promise_id):
            raise no_such_promise()


def promise_address(promise_id: str) -> PromiseAddress:
    """Where an id claims to lead. Nothing is proved until `verify`.

    Raises:
        PromiseNotFound: It does not have the form of a promise's id.
    """
    match = _PROMISE_ID.fullmatch(promise_id)
    if match is None:
        raise no_such_promise()
    try:
        run_id = check_id(base64.urlsafe_b64decode(match[1] + "==").decode())
    except ValueError:
        raise no_such_promise() from None
    return PromiseAddress(run_id, int(match[3]), match[2] == "t")


def no_such_promise() -> PromiseNotFound:
    """The error for a wrong id. The id is a credential, so it stays out of the message."""
    return PromiseNotFound("No promise has that id. It is mistyped, or its run has moved on.")
