"""Which value each draw of `ctx.uuid()` or `ctx.random()` gets, so that none changes in silence.

A draw is known by the statement that makes it, and by how many that statement has made before. Its
value follows from those and the run's seed. So a draw can be added, removed or moved, and the
others keep their values. A statement's label comes from its names and constants, not from its
layout or its place. A helper that returns its draw stands aside for the statement that called it.

The journal records, for each turn that draws, each label's count so far. A replay uses that in two
ways:

- If a recorded statement is no longer in the code, it has been edited. A statement that draws in
  that turn, and has no record there, takes over its label and its values.
- Wherever it is unclear which draw is which, the run stalls.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from torpor.interpreter.bytecode import (
    Site,
    Statement,
    describe_site,
    site_of,
    statement_at,
    statements_of,
)
from torpor.replay.matching import WAYS_OUT, ReplayMismatch
from torpor.replay.own_code import OwnCode, body_frames

UUID = "u"
RANDOM = "r"
"""The kinds of draw. Each is the first letter of its labels."""

_CALLS = {UUID: "ctx.uuid()", RANDOM: "ctx.random()"}


class Draws:
    """The draws of one execution, held against its journal."""

    def __init__(self, own: OwnCode) -> None:
        self.expected: Mapping[str, int] = {}
        """The counts that the journal has for the current turn."""
        self.is_used = False
        """False until the code or the journal has a draw. Until then, turns need no `end_turn`."""
        self.unrecorded: dict[str, int] = {}
        """The counts that the journal lacks."""
        self._own = own
        self._counts: Counter[str] = Counter()
        self._recorded: dict[str, int] = {}
        self._sites: dict[str, Site | None] = {}
        self._statements: dict[tuple[int, int], tuple[Site, Statement | None]] = {}
        self.in_this_turn: dict[str, None] = {}
        """The labels that have drawn."""
        self._taken_over: dict[str, str] = {}
        """For the label of each edited statement, the recorded label under which it draws."""
        self._took_over_in_this_turn = False
        self._labels_in_code: dict[CodeType | None, set[str]] = {}

    def draw(self, kind: str, frame: FrameType) -> tuple[str, int]:
        """The label of the draw that this frame or a caller asks for, and its number from 1."""
        self.is_used = True
        site, statement = self._place_of_draw(frame)
        written = kind + statement
        label = self._taken_over.get(written, written)
        if self.expected and not self._is_due(label):
            label = self._take_over(written, frame, site) or label
        self._counts[label] += 1
        self._sites[label] = site
        self.in_this_turn[label] = None
        return label, self._counts[label]

    def end_turn(self, live: bool, last: bool) -> None:
        """Check the turn's draws, and in the last turn set `unrecorded`.

        Raises:
            ReplayMismatch: A value that was drawn may have changed.
        """
        self.is_used = True
        drawn = self.in_this_turn
        self.in_this_turn = {}
        if self.expected:
            self._check_turn(drawn)
            self._recorded.update(self.expected)
        if not last:
            return
        labels = drawn if live else {**self._recorded, **self._counts}
        changed = [label for label in labels if self._counts[label] != self._recorded.get(label, 0)]
        self._check_changes(changed)
        self.unrecorded = {label: self._counts[label] for label in changed}

    def take_unrecorded(self) -> dict[str, int]:
        counts = self.unrecorded
        self.unrecorded = {}
        self._recorded.update(counts)
        return counts

    def _place_of_draw(self, frame: FrameType) -> tuple[Site | None, str]:
        """Where the user's statement is, and its label."""
        place: tuple[Site | None, str] = None, ""
        for each in body_frames(frame):
            # A loop may come here very often, and code is slow to hash.
            key = id(each.f_code), each.f_lasti
            if key not in self._statements:
                site = site_of(each)
                is_own = self._own.has_frame(each)
                self._statements[key] = site, statement_at(site) if is_own else None
            site, statement = self._statements[key]
            if statement is not None:
                place = site, statement.label
                if not statement.returns:
                    break
        return place

    def _is_due(self, label: str) -> bool:
        return self._counts[label] < self.expected.get(label, 0)

    def _take_over(self, written: str, frame: FrameType, site: Site | None) -> str | None:
        """The first label that is due in this turn and whose statement is gone from the code."""
        for label in self.expected:
            if label[0] == written[0] and self._is_due(label):
                code = site[0] if site else None
                if code not in self._labels_in_code:
                    self._labels_in_code[code] = _labels_within_reach(self._own, frame)
                if label[1:] not in self._labels_in_code[code]:
                    self._taken_over[written] = label
                    self._took_over_in_this_turn = True
                    return label
        return None

    def _check_turn(self, drawn: Mapping[str, None]) -> None:
        for label in drawn:
            if self.expected.get(label) and self._counts[label] != self.expected[label]:
                raise self._unclear(label, "now draws more or less often than it did")
        if self._took_over_in_this_turn:
            self._took_over_in_this_turn = False
            is_one_added = any(not self.expected.get(label) for label in drawn)
            if is_one_added or any(map(self._is_due, self.expected)):
                raise self._unclear(next(iter(drawn)), _EDITED_AND_MORE)

    def _check_changes(self, changed: list[str]) -> None:
        """A draw that has gone from one turn may be the one that has appeared in another."""
        gone = [label for label in changed if self._counts[label] < self._recorded.get(label, 0)]
        for old in gone:
            if old in self._taken_over:
                raise self._unclear(self._taken_over[old], _EDITED_AND_MORE)
            for label in changed:
                if label not in gone and label[0] == old[0]:
                    raise self._unclear(label, "is new here, and another has gone from elsewhere")

    def _unclear(self, label: str, why: str) -> ReplayMismatch:
        site = self._sites[label]
        where = f" at {describe_site(site)}" if site else ""
        return ReplayMismatch(
            f"a value that it has drawn could change. The use of {_CALLS[label[0]]}{where} {why}, "
            f"so it is unclear which value is whose. Nothing was run or lost.\n{WAYS_OUT}"
        )


_EDITED_AND_MORE = "is among draws of which one was edited and another added or removed"


def _labels_within_reach(own: OwnCode, frame: FrameType) -> set[str]:
    """Those of the code that is running, of the workflow, and of the user's code that they name."""
    waiting: list[Any] = [own.workflow]
    waiting += [(f.f_code, f.f_globals) for f in body_frames(frame) if own.has_frame(f)]
    labels: set[str] = set()
    seen: set[object] = set()
    while waiting:
        item = waiting.pop()
        if isinstance(item, FunctionType):
            if item not in seen and own.has_module(item.__globals__):
                seen.add(item)
                waiting.append((item.__code__, item.__globals__))
                waiting += _functions_among(_closed_over(item), item.__code__, own)
            continue
        code, namespace = item
        labels.update(statement.label for statement in statements_of(code))
        waiting += [(inner, namespace) for inner in code.co_consts if isinstance(inner, CodeType)]
        waiting += _functions_among(map(namespace.get, code.co_names), code, own)
    return labels


def _closed_over(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            continue  # The variable is not assigned yet.


def _functions_among(values: Iterator[Any], code: CodeType, own: OwnCode) -> Iterator[FunctionType]:
    """The functions themselves, the methods of classes, and what the code names in modules."""
    for value in values:
        members = [value]
        if isinstance(value, ModuleType):
            members = [vars(value).get(name) for name in code.co_names]
        elif isinstance(value, type) and own.has_class(value):
            members = [*vars(value).values()]
        yield from (member for member in members if isinstance(member, FunctionType))
