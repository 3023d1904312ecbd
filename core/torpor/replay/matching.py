"""Matching the calls that a turn made to the calls that the journal recorded for it.

The calls of one turn are matched whatever their order, since they may come from a set. This module
has what all formats share: the stall, and the matching of calls that only wait. Those that act are
matched by `pairing`, or by `format_1` in a run that began under that format.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from torpor.interpreter.bytecode import describe_site
from torpor.model.journal import Called
from torpor.workflow.calls import Call, describe_call

WAYS_OUT = 'Roll back, guard the change with ctx.patched("..."), or register it as a new version.'


class ReplayMismatch(Exception):
    """Today's code cannot go on with a run. The message completes 'Run "x" is stalled: '."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause or message
        """The same for all runs that stall in this way: it has no position in it."""


def mismatch(
    position: int, recorded: str, verb: str, asked: str, ways_out: str = WAYS_OUT
) -> ReplayMismatch:
    """A stall that shows what was recorded above what the code now does."""

    def text(call: str) -> str:
        left = f"{call} was recorded as"
        return (
            "its code no longer fits its journal. Nothing was run or lost.\n"
            f"    {left}   {recorded}\n"
            f"    {f'the code now {verb}':{len(left)}}   {asked}".rstrip()
            + f"\n{ways_out}"
        )

    return ReplayMismatch(text(f"call {position}"), text("a call"))


def located(call: Call, note: str = "") -> str:
    """The call in words, with its file and line."""
    return f"{call}{note}   ({describe_site(call.site)})"


class Pair(NamedTuple):
    """A call, and the record whose position and outcome it gets."""

    call: Call
    record: Called


class Matching:
    """Some calls and records, as more and more of them are paired. It changes neither."""

    def __init__(self, calls: Iterable[Call], records: Iterable[Called]) -> None:
        self.calls = list(calls)
        """Those that have no record yet."""
        self.records = list(records)
        """Those that have no call yet."""
        self.pairs: list[Pair] = []

    def pair_by(
        self,
        of_call: Callable[[Call], Hashable],
        of_record: Callable[[Called], Hashable],
        fits: Callable[[Call, Called], bool] = lambda call, record: True,
    ) -> None:
        """Pair calls and records that have the same key, oldest with oldest. None is no key."""
        if not self.records:
            return
        waiting: defaultdict[Hashable, deque[Call]] = defaultdict(deque)
        for call in self.calls:
            waiting[of_call(call)].append(call)
        waiting.pop(None, None)
        left = []
        for record in self.records:
            candidates = waiting.get(of_record(record))
            if candidates and fits(candidates[0], record):
                self.pairs.append(Pair(candidates.popleft(), record))
            else:
                left.append(record)
        paired = {pair.call for pair in self.pairs}
        self.calls = [call for call in self.calls if call not in paired]
        self.records = left


def name_of(call: Call | Called) -> tuple[str, str]:
    """What a call keeps when its arguments change."""
    return call.kind, call.name


def identity_of(call: Call | Called) -> tuple[str, str, str]:
    """What two calls share if they are the same call."""
    return call.kind, call.name, call.digest


def match_waits(calls: Sequence[Call], records: Sequence[Called], accept: bool) -> list[Pair]:
    """Pair sleeps, and waits for signals and promises.

    A timer's length is free to change. So it only tells apart calls that are otherwise alike, and
    only while it is as recorded for all of them.
    """
    missing = Counter(map(timed_identity_of, records)) - Counter(map(timed_identity_of, calls))
    changed = {identity for identity, _ in missing}
    confused = {key for key in changed if key[0] == "sleep" and _is_confused(key, calls, records)}
    matching = Matching((call for call in calls if identity_of(call) not in confused), records)
    matching.pair_by(
        lambda call: None if identity_of(call) in changed else timed_identity_of(call),
        timed_identity_of,
    )
    matching.pair_by(identity_of, identity_of)
    if accept:
        matching.pair_by(name_of, name_of)
    return matching.pairs


def timed_identity_of(call: Call | Called) -> tuple[tuple[str, str, str], float | None]:
    """What two waits share if they are the same, and end at the same time."""
    return identity_of(call), call.until


def _is_confused(key: Hashable, calls: Sequence[Call], records: Sequence[Called]) -> bool:
    """Whether timers with a changed length were also added to or moved, so order is no guide."""
    new = [call.until for call in calls if identity_of(call) == key]
    old = [record.until for record in records if identity_of(record) == key]
    moved = [(asked, had) for asked, had in zip(new, old, strict=False) if asked != had]
    return len(new) > len(old) or bool({asked for asked, _ in moved} & {had for _, had in moved})


def unmatched(record: Called, spare: Sequence[Call], instead: tuple[str, str]) -> ReplayMismatch:
    """Explain a record that no call matched. `instead` is what the code did, if it made none."""
    recorded = describe_call(record.kind, record.name)
    for call in spare:
        if name_of(call) == name_of(record):
            note = ", among others" if call.kind == "sleep" else ", of another promise"
            return mismatch(record.position, recorded, "asks for", located(call, note))
    if spare:
        return mismatch(record.position, recorded, "asks for", located(spare[0]))
    return mismatch(record.position, recorded, *instead)
