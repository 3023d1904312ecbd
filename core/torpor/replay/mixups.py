"""Noticing, from their hints, that calls have changed places.

A hint that differs from its record is no fault: a key was rotated, or a lambda edited. But if what
was recorded turns up in another call of that name, and does not belong there, then the two have
changed places. So each hint that differs is kept, with the traits that its record has **lost** and
those that the call has **gained**. All traits of a new call count as gained. A mix-up is a gained
trait that was lost elsewhere, by a record that this call fits better than the record's own call.

A lambda can show it sooner. If the recorded one is still in the workflow's code and no call has
used it, it was moved and not edited. And a list that it closes over may have the recorded items in
another order.
"""

import inspect
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

from torpor.model.journal import Called
from torpor.replay.matching import WAYS_OUT, ReplayMismatch, located, mismatch
from torpor.workflow.calls import Call
from torpor.workflow.identity.functions import code_mark, code_within
from torpor.workflow.identity.text import (
    AGAIN,
    ARGUMENT,
    CODE,
    Description,
    Hint,
    is_reordered,
    read_traits,
)

_KEPT = 8
"""How many hints are kept for one trait. One that many share, such as a zero, says little."""

_ELSEWHERE = ", which the code now makes at another point"

Traits = dict[str, str]


class _Trait(NamedTuple):
    step: str
    slot: str
    name: str
    value: str


class _LostHint(NamedTuple):
    """A recorded hint, and how the call that got its result differs from it."""

    position: int
    call: str
    recorded: Traits
    differences: set[str]

    def is_explained_by(self, other: Traits) -> bool:
        """Whether another call has what this one lacks, and all that this one has right."""
        differences = _differences(self.recorded, other)
        return differences < self.differences


class _Stray(NamedTuple):
    call: str
    traits: Traits


class MixUps:
    """The hints of one execution that differ from their records."""

    def __init__(self) -> None:
        self.used_code: set[str] = set()
        """The hints of the functions that calls have had."""
        self._lost: defaultdict[_Trait, deque[_LostHint]] = defaultdict(lambda: deque(maxlen=_KEPT))
        self._gained: defaultdict[_Trait, deque[_Stray]] = defaultdict(lambda: deque(maxlen=_KEPT))
        self._unused_code: dict[str, _LostHint] = {}

    def compare(self, call: Call, record: Called, traits: Mapping[str, str]) -> None:
        """Take note of a call that gets a record's result. Raises `ReplayMismatch` at a mix-up."""
        for text in record.digest.split(AGAIN):
            self._compare(call, record.position, Description.read(text).hints, traits)

    def check_new(self, call: Call) -> None:
        """Raises `ReplayMismatch` if a new call is one whose result another has had."""
        for hint in call.identity.hints if self._lost else ():
            traits = read_traits(hint.whole, hint.traits)
            self._look_for_owner(call, hint.slot, traits, traits)

    def check_end(self) -> None:
        """At the end of a replay, raises `ReplayMismatch` if a function was moved further on."""
        while self._unused_code:
            whole, lost = self._unused_code.popitem()
            if whole not in self.used_code:
                raise _mixed_up(lost, "a function that is now used elsewhere in the workflow")

    def _compare(
        self, call: Call, position: int, recorded: dict[str, str], traits: Mapping[str, str]
    ) -> None:
        hint: Hint
        for hint in call.identity.hints:
            whole = recorded.get(hint.slot, hint.whole)
            if whole == hint.whole:
                continue
            old = read_traits(whole, traits.get(whole, ""))
            new = read_traits(hint.whole, hint.traits)
            differences = _differences(old, new)
            lost = _LostHint(position, located(call), old, differences)
            if is_reordered(old, new):
                raise _mixed_up(lost, f"{call}, over a list in another order")
            self._lose(call, hint.slot, lost)
            gained = {name: new[name] for name in differences}
            self._look_for_owner(call, hint.slot, gained, new)
            stray = _Stray(located(call, _ELSEWHERE), new)
            for name, value in gained.items():
                self._gained[_trait(call, hint.slot, name, value)].append(stray)
            if hint.slot == CODE and _is_in_code(whole, call):
                self._unused_code.setdefault(whole, lost)

    def _lose(self, call: Call, slot: str, lost: _LostHint) -> None:
        for name in lost.differences:
            trait = _trait(call, slot, name, lost.recorded[name])
            for stray in self._gained.get(trait, ()):
                if lost.is_explained_by(stray.traits):
                    raise _mixed_up(lost, stray.call)
            self._lost[trait].append(lost)

    def _look_for_owner(self, call: Call, slot: str, gained: Traits, traits: Traits) -> None:
        for name, value in gained.items():
            for lost in self._lost.get(_trait(call, slot, name, value), ()):
                if lost.is_explained_by(traits):
                    raise _mixed_up(lost, located(call, _ELSEWHERE))


def has_other_hints(call: Call, record: Called) -> bool:
    """Whether the record has never been tried with the call's hints."""
    hints = Description.read(call.digest).hints
    return all(Description.read(text).hints != hints for text in record.digest.split(AGAIN))


def _differences(recorded: Traits, traits: Traits) -> set[str]:
    """An attribute counts only where both have it."""
    return {name for name, value in recorded.items() if traits.get(name, value) != value}


def _trait(call: Call, slot: str, name: str, value: str) -> _Trait:
    """Two arguments of one call may change places too, so all arguments count as one slot."""
    return _Trait(call.name, ARGUMENT if slot.startswith(ARGUMENT) else slot, name, value)


def _is_in_code(whole: str, call: Call) -> bool:
    caller = call.site[0]
    body = getattr(inspect.unwrap(call.work.workflow), "__code__", caller)
    inner = (code for outer in (body, caller) for code in code_within(outer))
    return any(code_mark(code) == whole for code in inner)


def _mixed_up(lost: _LostHint, owner: str) -> ReplayMismatch:
    return mismatch(
        lost.position,
        owner,
        "asks for",
        lost.call,
        "These calls have changed places, so one would get the other's result. They differ in "
        "their functions, or in objects that cannot be stored.\nIf the code loops over a set, "
        f"sort it.\n{WAYS_OUT}\nIf each result is right where it is, retry the run with accept.",
    )
