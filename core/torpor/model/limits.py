"""What is stored for limits: a run's claims, and the record of one limit and key.

A run writes a `Claim` into its own state before it asks a limit for anything, and keeps it until
it has given the place back. So the run's record is the truth about who still wants a place, and
the limit's record is the truth about who has one. `torpor.control.limits` has the protocol.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from torpor.model.store import FINAL, Record

WHOLE_RUN = 0
"""The position of a claim for a workflow's own limit."""
INCARNATION_IN_TICKET = 8
"""A ticket begins with this many characters of its run's incarnation."""


class Numbers(NamedTuple):
    """What a limit allows."""

    concurrent: int | None
    admissions: int | None
    """The most in any `period` seconds. None if it has no rate."""
    period: float


class Terms(NamedTuple):
    """A limit and one of its keys, as a run's code has them."""

    name: str
    key: str
    numbers: Numbers


class Claim(NamedTuple):
    """A run's request for one place. It is stored as a list, so fields may only be appended."""

    ticket: str
    """Random. It joins a queue at most once, and is never used again once it is leaving."""
    name: str
    key_digest: str
    position: int
    """Of the step or the hold that it is for, or else `WHOLE_RUN`."""
    has_place: bool
    """Whether the limit has a `concurrent`. A rate has nothing to give back."""
    stage: Literal["new", "queued", "called", "held"] = "new"
    """A step's claim is never "held": the journal says whether its attempt is running."""
    has_turn: bool = False
    """It has been at the front of the queue, and goes back there if it must wait again."""
    at: float = 0
    """When the rate will have room for it, once it is called."""
    is_leaving: bool = False
    children: Sequence[Sequence[int]] = ()
    """For a hold: the first and last positions of stretches whose open `ctx.call`s it encloses."""
    times_late: int = 0
    """How often it was admitted to a rate, and could not begin in time."""

    @property
    def awaits_offer(self) -> bool:
        """Whether it may be in a queue."""
        return self.stage in ("new", "queued")

    @property
    def must_be_given_back(self) -> bool:
        """Whether the limit's record may still have it."""
        return self.has_place or self.stage != "held"

    def encloses(self, position: int) -> bool:
        """Whether the place is held until the child at this position has ended."""
        within = any(first <= position <= last for first, last in self.children)
        return self.stage == "held" and (self.position == WHOLE_RUN or within)


class Holder(NamedTuple):
    """A ticket that has a place, or the offer of one. It is stored as a list."""

    run_id: str
    ticket: str
    stage: Literal["offered", "running", "held"]
    """An attempt is "running". A workflow's or a hold's place is "held"."""
    since: float
    check_at: float
    """When to look whether its run still wants it."""
    at: float = 0
    """For an offer under a rate: when the rate has room for it."""


class LimitState(NamedTuple):
    """One key of one limit. The waiters themselves are in the record's inbox."""

    key: str
    numbers: Sequence[Any]
    holders: Sequence[Sequence[Any]] = ()
    admitted: Sequence[Sequence[Any]] = ()
    """Pairs of a time and a count, earliest first: the admissions that still count."""
    paused_until: float = 0
    lanes: Sequence[Sequence[int]] = ()
    """For each rank with waiters: the rank, where to look for its first, and how many it has."""
    counted: int = 0
    """How many of the inbox's messages `lanes` takes into account."""
    wake_at: float | None = None
    """The time for which the timer has been rung."""
    ask_at: float | None = None
    """Set from a deploy until the new numbers are known: when next to ask a waiter for them."""
    unknown: Mapping[str, Any] | None = None

    @property
    def format(self) -> int:
        """The lowest format in which these fields can be understood."""
        return 2


def digest_key(key: str) -> str:
    """What stands for a key in ids and claims, whatever its length."""
    return hashlib.blake2b(key.encode("utf-8", "surrogatepass"), digest_size=12).hexdigest()


def limit_id(app: str, name: str, key_digest: str) -> str:
    """The id of the record of a limit and key."""
    return f"limit/{app}/{name}/{key_digest}"


def claims_of(record: Record, stored: Sequence[Sequence[Any]]) -> list[Claim]:
    """A run's claims. Those of a run that has ended, or from before a restart, are leaving."""
    claims = [Claim(*fields) for fields in stored]
    incarnation = record.incarnation[:INCARNATION_IN_TICKET]
    return [
        claim
        if claim.ticket.startswith(incarnation) and record.status not in FINAL
        else claim._replace(is_leaving=True)
        for claim in claims
    ]
