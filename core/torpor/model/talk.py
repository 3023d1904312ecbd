"""What is stored for events and for questions: the states of their records, and their ids."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torpor.model import journal as j
from torpor.model.names import message_key
from torpor.model.state import Link, Unknown


class EventState(NamedTuple):
    """One name of an event. Its waiters are in the record's inbox, and its payload is page 0."""

    published_at: float | None
    """None while runs wait for it."""
    keep_until: float = 0
    publishers: Sequence[str] = ()
    """The keys of the last few calls that published it, so that a repeated call is known."""
    stays_until: float = 0
    """The record is not deleted before this time, even if it is opened again."""
    claimed_until: float = 0
    """Until then, an engine is telling its waiters, and the others leave it alone."""
    survivors: int = 0
    """How many waiters were left when the whole queue was last reviewed."""
    review_to: int = 0
    """While the whole queue is being reviewed, the number of the message at which that ends."""
    unknown: Unknown = None

    @property
    def format(self) -> int:
        """The lowest format in which these fields can be understood."""
        return 2


class QuestionState(NamedTuple):
    """A question that was put to a run. Its answer, once it has one, is page 0."""

    keep_until: float
    unknown: Unknown = None

    @property
    def format(self) -> int:
        """The lowest format in which these fields can be understood."""
        return 2


class Fact(NamedTuple):
    """An event as a waiter gets it. This is the value of the waiter's call."""

    published_at: float
    payload: Any


def event_id(app: str, name: str) -> str:
    """The id of an event's record. It has a digest of the name, since the name may not fit.

    A member of an enum counts as its text.
    """
    return f"event/{app}/{message_key('name', str.__str__(name))}"


def event_message(name: str, fact: Fact, waiter: Link) -> j.Message:
    """What tells a waiter of the event. It arrives as a child's outcome does."""
    address = f"{waiter.incarnation} {name}"
    return j.Message("outcome", fact.published_at, address, [*fact], waiter.position)


def event_named_in(outcome: j.Message) -> str:
    """The event that an outcome is for. It is empty for the outcome of a child."""
    return outcome.name.partition(" ")[2]


def question_id(run_origin: str, question: str) -> str:
    """The id of a question's record. A run whose id is used again has another origin."""
    return f"{questions_prefix(run_origin)}/{question}"


def answer_address(id: str, origin: str) -> str:
    """Where an answer goes: to the question's record of this id, if it still has this origin."""
    return f"{id}@{origin}"


def read_answer_address(address: str) -> tuple[str, str]:
    """The id and the origin that `answer_address` was given."""
    id, _, origin = address.partition("@")
    return id, origin


def questions_prefix(mark: str) -> str:
    """How the ids of a run's questions begin, given its origin or the first part of that."""
    return f"question/{mark}"


def questions_label(run_origin: str) -> str:
    """The label by which a run's questions are found, to be deleted with it."""
    return f"asked/{run_origin}"
