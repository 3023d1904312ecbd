"""A call's description, as the `digest` of its journal entry holds it.

    SPELLED [=BOUND] {,HELD} {~HINT} [@REVISION] . [*]MARKS {|TRAITS}

| part | characters | what it is a hash of |
| --- | --- | --- |
| SPELLED | 11 | The arguments as they were written. |
| BOUND | 11 | The arguments as they bind to the signature, where that is another text. |
| HELD | 3 + 8 | The name and the value of a variable that the function closes over. |
| HINT | 2 + up to 8 | The slot that a function or an object is in, and the whole of it. |
| MARKS | 2 each, or 7 after `*` | Each bound argument, to say which one differs. |
| TRAITS | 2, then 2 + 4 each | A hint's slot, then its attributes' names and values. |

All that is before the dot is the **key**: two calls with the same key are the same call, and most
of a replay looks no further. An object's traits are stored only with the first call that has it.

A step that had begun may be tried again under other hints. Its text for those follows an "&".
"""

import functools
from binascii import b2a_base64
from collections.abc import Callable, Container, Iterator
from hashlib import blake2b
from typing import NamedTuple

CODE = "!c"
"""The slot of the step's function."""
OBJECT = "!o"
"""The slot of a method's object."""
ARGUMENT = "#"
"""Begins the slot of an argument that cannot be stored. A variable's slot is a hash of its name."""
AGAIN = "&"
MEMBERS = "members"
"""The trait of a list that is the same for its items in any order."""
ORDER = "order"
ARGUMENTS_WIDTH = 11
"""Of SPELLED, and of BOUND."""

_BLANK = blake2b(digest_size=9)
_MARKED_ARGUMENTS = 12
_NARROW = 2
_WIDE = 7


def mark(text: str, length: int) -> str:
    """A hash of `text`, with 6 bits in each of up to 12 characters."""
    hashed = _BLANK.copy()
    hashed.update(text.encode("utf-8", "surrogatepass"))
    return b2a_base64(hashed.digest())[:length].decode()


class Hint(NamedTuple):
    slot: str
    whole: str
    traits: str = ""


class Identity:
    """What today's code asks for, with the names that a message needs."""

    __slots__ = ("arguments", "held", "hints", "key", "names")

    def __init__(
        self,
        key: str,
        arguments: list[str],
        names: Callable[[], list[str]],
        held: dict[str, str],
        hints: list[Hint],
    ) -> None:
        self.key = key
        self.arguments = arguments
        """The text of each bound argument."""
        self.names = names
        """Gives the name of each."""
        self.held = held
        """By variable, the hash of its value."""
        self.hints = hints

    def marks(self, wide: bool) -> list[str]:
        """A short hash of each of the first arguments."""
        marks = []
        for text in self.arguments[:_MARKED_ARGUMENTS]:
            marks.append(mark(text, _WIDE if wide else _NARROW))
        return marks

    def write(self, wide: bool, known: Container[str]) -> str:
        """The text for the journal.

        Args:
            wide: Whether its marks must tell it from other calls of its turn.
            known: The hints whose traits the journal has already.
        """
        text = self.key + "*" * wide + "".join(self.marks(wide))
        for hint in self.hints:
            if hint.traits and hint.whole not in known:
                text += f"|{hint.slot}{hint.traits}"
        return text


def write_arguments(spelled: str, bound: str) -> str:
    """The beginning of a key."""
    key = mark(spelled, ARGUMENTS_WIDTH)
    return key if bound == spelled else f"{key}={mark(bound, ARGUMENTS_WIDTH)}"


def write_ending(held: dict[str, str], hints: list[Hint], revision: int) -> str:
    """The rest of a key."""
    key = ""
    for name, value in held.items():
        key += f",{held_name(name)}{value}"
    for hint in hints:
        key += f"~{hint.slot}{hint.whole}"
    return f"{key}{write_revision(revision)}."


@functools.lru_cache(maxsize=1024)
def held_name(name: str) -> str:
    return mark(name, 3)


def write_revision(revision: int) -> str:
    return "" if revision == 1 else f"@{revision}"


def revision_of(text: str) -> int:
    return int(text.partition(".")[0].partition("@")[2] or 1)


def key_of(text: str) -> str:
    return text[: text.find(".") + 1]


class Description(NamedTuple):
    """A text, or a key alone, taken apart."""

    spelled: str
    bound: str
    held: dict[str, str]
    hints: dict[str, str]
    """By slot, the hash of the whole."""
    wide: bool
    marks: list[str]

    @classmethod
    def read(cls, text: str) -> "Description":
        key, _, rest = text.partition(".")
        head, *hints = key.partition("@")[0].split("~")
        arguments, *held = head.split(",")
        spelled, _, bound = arguments.partition("=")
        marks = rest.partition(AGAIN)[0].partition("|")[0]
        wide = marks.startswith("*")
        return cls(
            spelled,
            bound or spelled,
            {item[:3]: item[3:] for item in held},
            {item[:2]: item[2:] for item in hints},
            wide,
            _pieces(marks[wide:], _WIDE if wide else _NARROW),
        )

    def has_arguments_of(self, other: "Description") -> bool:
        """A variable counts only where both close over it, so a lambda may be edited."""
        if {self.spelled, self.bound}.isdisjoint((other.spelled, other.bound)):
            return False
        return all(other.held.get(name, value) == value for name, value in self.held.items())


def stored_traits(text: str) -> Iterator[tuple[str, str]]:
    """The whole and the traits of each hint that is stored in full."""
    for attempt in text.split(AGAIN):
        hints = Description.read(attempt).hints
        for part in attempt.split("|")[1:]:
            yield hints[part[:2]], part[2:]


def write_traits(attributes: dict[str, str]) -> str:
    return "".join(mark(name, 2) + mark(text, 4) for name, text in attributes.items())


def read_traits(whole: str, traits: str) -> dict[str, str]:
    """By the hash of an attribute's name, that of its value. The whole is one more of them."""
    return {"": whole} | {piece[:2]: piece[2:] for piece in _pieces(traits, 6)}


def is_reordered(old: dict[str, str], new: dict[str, str]) -> bool:
    """Whether these are the traits of two lists with the same items in another order."""
    members = mark(MEMBERS, 2)
    order = mark(ORDER, 2)
    is_list = {members, order} <= old.keys() & new.keys()
    return is_list and old[members] == new[members] and old[order] != new[order]


def _pieces(text: str, width: int) -> list[str]:
    return [text[start : start + width] for start in range(0, len(text), width)]
