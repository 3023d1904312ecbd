"""Pairing one turn's steps, children and signals with their records, under format 2.

The calls of each name are paired in up to three rounds.

1. If each record has a call with just its key, that is all.
2. Calls are paired with records of the same arguments. Among several, hints decide, and then order.
3. Calls that may change their arguments are paired by those that they have kept. Where that leaves
   a doubt, `match_args=False` and `accept` go by order, and a revision pairs nothing.

A trait or an argument tells calls apart only while it is **steady**: the calls have all the values
that the records have for it. A counter that has moved on is not, so it cannot mislead.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from torpor.model.journal import Called
from torpor.replay.matching import Matching, Pair, name_of
from torpor.workflow.calls import Call
from torpor.workflow.identity.text import Description, key_of, read_traits, revision_of

Facts = dict[Hashable, str]
"""What is known of a call or a record: a value for each trait, variable or argument."""


def match(
    calls: Sequence[Call], records: Sequence[Called], accept: bool, traits: Mapping[str, str]
) -> list[Pair]:
    """`traits` has the recorded traits of each hint."""
    groups: defaultdict[Hashable, Matching] = defaultdict(lambda: Matching((), ()))
    for call in calls:
        groups[name_of(call)].calls.append(call)
    for record in records:
        groups[name_of(record)].records.append(record)
    pairs = []
    for group in groups.values():
        exact = Matching(group.calls, group.records)
        exact.pair_by(lambda call: call.digest, lambda record: key_of(record.digest))
        if exact.records:
            pairs += _Group(group.calls, group.records, accept, traits).match()
        else:
            pairs += exact.pairs
    return pairs


def has_same_arguments(call: Call, record: Called) -> bool:
    """Whether they differ at most in their hints and revisions."""
    return Description.read(call.digest).has_arguments_of(Description.read(record.digest))


class _Group:
    """The calls and records of one name, some of which differ."""

    def __init__(
        self, calls: list[Call], records: list[Called], accept: bool, traits: Mapping[str, str]
    ) -> None:
        self._calls = calls
        self._records = records
        self._accept = accept
        self._traits = traits
        self._read = functools.cache(Description.read)
        self._matching = Matching(calls, records)

    def match(self) -> list[Pair]:
        self._pair_same_arguments()
        if self._matching.records and self._matching.calls:
            self._pair_changed_arguments()
        return self._matching.pairs

    def _pair_same_arguments(self) -> None:
        recorded = [self._read(record.digest) for record in self._records]
        classes = {each.spelled: each.bound for each in recorded}
        classes |= {each.bound: each.bound for each in recorded}
        asked = [self._read(call.digest) for call in self._calls]
        shared = {name for each in recorded for name in each.held}
        shared &= {name for each in asked for name in each.held}

        def arguments(call: Call | Called) -> Hashable:
            described = self._read(call.digest)
            return classes.get(described.spelled) or classes.get(described.bound)

        def with_variables(call: Call | Called) -> Hashable:
            held = self._read(call.digest).held
            return arguments(call), frozenset(item for item in held.items() if item[0] in shared)

        def fits(call: Call, record: Called) -> bool:
            return self._read(call.digest).has_arguments_of(self._read(record.digest))

        if len(self._calls) > 1:
            self._pair_by_hints(with_variables, fits)
        self._matching.pair_by(with_variables, with_variables, fits)
        self._matching.pair_by(arguments, arguments, fits)

    def _pair_by_hints(
        self, likeness: Callable[[Call | Called], Hashable], fits: Callable[[Call, Called], bool]
    ) -> None:
        """Within each set of calls that are alike, pair by the hints that are steady in it."""
        of_calls = {call: self._hints(call) for call in self._calls}
        of_records = {record.position: self._hints(record) for record in self._records}
        present = Counter((likeness(c), *fact) for c in self._calls for fact in of_calls[c].items())
        wanted = Counter(
            (likeness(r), *fact) for r in self._records for fact in of_records[r.position].items()
        )
        steady = {fact[:2] for fact in wanted} - {fact[:2] for fact in wanted - present}

        def key(call: Call | Called, facts: Facts) -> Hashable:
            alike = likeness(call)
            return alike, frozenset(item for item in facts.items() if (alike, item[0]) in steady)

        self._matching.pair_by(
            lambda call: key(call, of_calls[call]),
            lambda record: key(record, of_records[record.position]),
            fits,
        )

    def _pair_changed_arguments(self) -> None:
        of_calls, of_records = self._unchanged_facts()
        recorded_keys: defaultdict[Hashable, set[str]] = defaultdict(set)
        for record in self._records:
            recorded_keys[of_records[record.position]].add(key_of(record.digest))
        call_counts = Counter(of_calls.values())
        record_counts = Counter(of_records.values())
        left_counts = Counter(of_records[record.position] for record in self._matching.records)
        call_places = {call: place for place, call in enumerate(self._calls)}
        record_places = {record.position: place for place, record in enumerate(self._records)}

        def is_free(call: Call) -> bool:
            return call.loose or self._accept

        def may_change(call: Call, record: Called) -> bool:
            facts = of_calls[call]
            in_place = call_places[call] == record_places[record.position]
            is_last = left_counts[facts] == 1 and in_place
            # Records that were all the same call cannot be mixed up.
            are_alike = len(recorded_keys[facts]) == 1
            is_certain = call_counts[facts] == record_counts[facts] and (are_alike or is_last)
            is_revised = revision_of(call.digest) > revision_of(record.digest)
            return is_certain and (is_revised or is_free(call))

        self._matching.pair_by(of_calls.get, lambda record: of_records[record.position], may_change)
        self._matching.pair_by(is_free, lambda record: True)

    def _unchanged_facts(self) -> tuple[dict[Call, Hashable], dict[int, Hashable]]:
        """The steady facts of each call and record. An argument may have moved to another place."""
        wide = self._read(self._records[0].digest).wide
        of_calls = [
            self._all_facts(call, call.identity.marks(wide) if call.identity else [])
            for call in self._calls
        ]
        of_records = [self._all_facts(r, self._read(r.digest).marks) for r in self._records]
        present = _columns(of_calls)
        places = [name for name in present if type(name) is int]
        steady: dict[Hashable, Hashable] = {}
        for name, values in _columns(of_records).items():
            candidates = [name, *places] if type(name) is int else [name]
            free = (other for other in candidates if other not in steady.values())
            for other in free:
                if values <= present.get(other, Counter()):
                    steady[name] = other
                    break
        return (
            {
                c: tuple(map(facts.get, steady.values()))
                for c, facts in zip(self._calls, of_calls, strict=True)
            },
            {
                r.position: tuple(map(facts.get, steady))
                for r, facts in zip(self._records, of_records, strict=True)
            },
        )

    def _all_facts(self, call: Call | Called, marks: list[str]) -> Facts:
        facts = self._hints(call)
        facts.update(self._read(call.digest).held.items())
        facts.update(enumerate(marks))
        return facts

    def _hints(self, call: Call | Called) -> Facts:
        traits = self._traits
        if isinstance(call, Call):
            traits = (
                {hint.whole: hint.traits for hint in call.identity.hints} if call.identity else {}
            )
        return {
            (slot, name): value
            for slot, whole in self._read(call.digest).hints.items()
            for name, value in read_traits(whole, traits.get(whole, "")).items()
        }


def _columns(rows: Sequence[Facts]) -> dict[Hashable, Counter[str]]:
    columns: defaultdict[Hashable, Counter[str]] = defaultdict(Counter)
    for facts in rows:
        for name, value in facts.items():
            columns[name][value] += 1
    return columns
