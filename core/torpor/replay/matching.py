"""Matching the calls that a turn made to the calls that the journal recorded for it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torpor.model.digest import digest
from torpor.model.journal import Called
from torpor.model.values.scopes import held_by
from torpor.workflow.calls import Call, describe_call, describe_site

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
    return f"{call}{note}   ({describe_site(call.site)})"


def match(calls: Sequence[Call], recorded: Sequence[Called], accept: bool) -> list[Called]:
    """Give each call its recorded position, if it has one, and return the records left over."""
    if len(calls) == len(recorded) == 1 and _identity(calls[0]) == _identity(recorded[0]):
        _assign(calls[0], recorded[0])
        return []
    # A timer's length, or what a step's function holds, is free to change. So it only tells
    # apart calls that are otherwise alike, and only while it is as recorded for all of them.
    changed = {key[:3] for key in Counter(map(_exact, recorded)) - Counter(map(_exact, calls))}
    recorded = _pair([c for c in calls if _identity(c) not in changed], recorded, _exact)
    confused = {key for key in changed if key[0] == "sleep" and _confused(key, calls, recorded)}
    calls = [call for call in calls if _identity(call) not in confused]
    recorded = _pair(calls, recorded, _identity)
    loose = [call for call in calls if call.loose or accept]
    return _pair(loose, recorded, lambda call: (call.kind, call.name))


def _confused(key: Hashable, calls: Sequence[Call], recorded: Sequence[Called]) -> bool:
    """Whether timers with a changed length were also added to or moved, so order is no guide."""
    new, old = ([c.until for c in each if _identity(c) == key] for each in (calls, recorded))
    moved = [(asked, had) for asked, had in zip(new, old, strict=False) if asked != had]
    return len(new) > len(old) or bool({asked for asked, _ in moved} & {had for _, had in moved})


def unmatched(record: Called, calls: Sequence[Call], instead: tuple[str, str]) -> ReplayMismatch:
    """Explain a record that no call matched. `instead` is what the code did, if it made none."""
    recorded = describe_call(record.kind, record.name)
    spare = [call for call in calls if not call.position]
    for call in spare:
        if (call.kind, call.name) == ("sleep", record.name) and record.kind == "sleep":
            return mismatch(record.position, recorded, "asks for", located(call, ", among others"))
        if (call.kind, call.name) == (record.kind, record.name):
            return mismatch(
                record.position,
                recorded,
                "asks for",
                located(call, ", with other arguments"),
                f"{WAYS_OUT}\nIf the new arguments mean the same, retry the run with accept. If "
                "they differ on every replay, use ctx.now(), ctx.random() or ctx.uuid(), and sort "
                "any set that the code loops over.",
            )
    if spare:
        return mismatch(record.position, recorded, "asks for", located(spare[0]))
    return mismatch(record.position, recorded, *instead)


def mark_alike(calls: Sequence[Call]) -> None:
    """Give `bound` to steps that differ only in their functions, as closures and methods do."""
    steps = [call for call in calls if call.kind == "step"]
    counts = Counter(map(_identity, steps))
    alike = [(call, _held(call.work.fn)) for call in steps if counts[_identity(call)] > 1]
    values = {id(value): value for _, held in alike for value in held}
    digests = {key: digest(value) for key, value in values.items()}
    for call, held in alike:
        call.bound = digest([digests[id(value)] for value in held])


def _held(fn: Any) -> list[Any]:
    owner, *held = held_by(fn)
    # A step may change what cannot be hashed, and no set can have put that in another order.
    values = owner, *getattr(owner, "__dict__", {}).values(), *held
    return [value for value in values if isinstance(value, Hashable)]


def _identity(call: Call | Called) -> tuple[str, str, str]:
    return call.kind, call.name, call.digest


def _exact(call: Call | Called) -> tuple[str, str, str, float | None, str | None]:
    return call.kind, call.name, call.digest, call.until, call.bound


def _pair(
    calls: Sequence[Call], recorded: Sequence[Called], key: Callable[[Call | Called], Hashable]
) -> list[Called]:
    """Pair calls and records that have the same key, oldest with oldest."""
    waiting: defaultdict[Hashable, list[Call]] = defaultdict(list)
    for call in reversed(calls):
        if not call.position:
            waiting[key(call)].append(call)
    left = []
    for record in recorded:
        if candidates := waiting.get(key(record)):
            _assign(candidates.pop(), record)
        else:
            left.append(record)
    return left


def _assign(call: Call, record: Called) -> None:
    call.position, call.target = record.position, record.target
