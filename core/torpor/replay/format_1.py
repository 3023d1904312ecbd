"""How steps, children and signals are matched in a run that began under format 1.

Such runs are matched in this way for ever. A call is its kind, its name and a digest of its
arguments as they were spelled (`model.digest.freeze`). Steps of one turn that are alike in these
are told apart by `bound`, a digest of what their functions hold. The one addition is `revision=`,
which follows the digest as "@2".
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from torpor.model.digest import freeze
from torpor.model.journal import Called
from torpor.model.values.scopes import held_by
from torpor.replay.matching import Matching, Pair, name_of
from torpor.workflow.calls import Call
from torpor.workflow.identity.text import revision_of


def mark_alike(calls: Sequence[Call]) -> None:
    """Give `bound` to steps that differ only in their functions, as closures and methods do."""
    steps = [call for call in calls if call.kind == "step"]
    counts = Counter(map(_identity, steps))
    alike = [(call, _held(call.work.fn)) for call in steps if counts[_identity(call)] > 1]
    values = {id(value): value for _, held in alike for value in held}
    digests = {key: _digest(value) for key, value in values.items()}
    for call, held in alike:
        call.bound = _digest([digests[id(value)] for value in held])


def match(calls: Sequence[Call], records: Sequence[Called], accept: bool) -> list[Pair]:
    """Pair one turn's calls with its records. Those that fit none are left out."""
    # What a function holds is free to change. So it counts only while it is as recorded for all.
    missing = Counter(map(_exact, records)) - Counter(map(_exact, calls))
    changed = {identity for identity, _ in missing}
    matching = Matching(calls, records)
    matching.pair_by(lambda call: None if _identity(call) in changed else _exact(call), _exact)
    matching.pair_by(_identity, _identity)
    matching.pair_by(lambda call: name_of(call) if call.loose or accept else None, name_of)
    # Nothing says which arguments are unchanged, so a revision covers only a call that is alone.
    in_turn = Counter(map(name_of, records))
    matching.pair_by(
        lambda call: name_of(call) if in_turn[name_of(call)] == 1 else None,
        name_of,
        lambda call, record: revision_of(call.digest) > revision_of(record.digest),
    )
    return matching.pairs


def has_same_arguments(call: Call, record: Called) -> bool:
    """Whether they are the same call, whatever their revisions."""
    return _identity(call) == _identity(record)


def _digest(value: Any) -> str:
    return freeze([value], {}).digest


def _held(fn: Any) -> list[Any]:
    owner, *held = held_by(fn)
    # A step may change what cannot be hashed, and no set can have put that in another order.
    values = owner, *getattr(owner, "__dict__", {}).values(), *held
    return [value for value in values if isinstance(value, Hashable)]


def _identity(call: Call | Called) -> tuple[str, str, str]:
    return call.kind, call.name, call.digest.partition("@")[0]


def _exact(call: Call | Called) -> tuple[tuple[str, str, str], str | None]:
    return _identity(call), call.bound
