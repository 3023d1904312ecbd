"""Giving each call its position in the run, and answering `ctx.patched`.

A turn's calls are collected until the workflow is idle. Those that the journal recorded for that
turn get their recorded positions. The others get new ones, which only the last turn may add.

Three things let a call with other arguments take a record's place. `match_args=False` always does.
A retry with `accept` does once, and the journal notes the new arguments. A higher `revision` does
unless the call has begun and has no outcome, which is known only at the end of the replay.

A step with no outcome will run as today's code has it. So the journal notes its new arguments or
hints, and a later replay knows whose result the position holds.
"""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import TypeVar

from torpor.model import journal as j
from torpor.model.logs import log
from torpor.model.names import child_id
from torpor.replay import format_1, pairing
from torpor.replay.changes import ArgumentsDiffer, closest, has_begun
from torpor.replay.matching import (
    Pair,
    ReplayMismatch,
    identity_of,
    located,
    match_waits,
    mismatch,
    name_of,
    timed_identity_of,
    unmatched,
)
from torpor.replay.mixups import MixUps, has_other_hints
from torpor.replay.patches import UNKNOWN_BUILDS, Builds, Patches
from torpor.replay.turns import RecordedTurn
from torpor.workflow.calls import Call
from torpor.workflow.identity.text import AGAIN, revision_of, stored_traits

T = TypeVar("T", Call, j.Called)
Key = Callable[[Call | j.Called], Hashable]

_MAX_AGAIN = 3
"""How many other hints a record keeps. A session's state may differ at every attempt."""


class Positions:
    """The calls and patches of one execution, held against its journal."""

    def __init__(
        self, run_id: str, incarnation: str, rules: int, builds: Builds = UNKNOWN_BUILDS
    ) -> None:
        self.patches = Patches(builds)
        self._run_id = run_id
        self._incarnation = incarnation
        self._is_format_1 = rules < 2
        self._count = 0
        self._notes: list[j.Entry] = []
        self._traits: dict[str, str] = {}
        """Those that the journal has, by hint."""
        self._mixups = MixUps()
        self._changed: list[Pair] = []
        """Calls that took a record with other arguments or hints, and may have no outcome."""
        self.recorded: RecordedTurn
        """The current turn."""
        self.is_last_turn = True
        self.accepts = False
        """Whether a call with other arguments may take the place of a recorded one."""

    def begin_turn(self, recorded: RecordedTurn) -> None:
        self.recorded = recorded
        if recorded.patches or recorded.ignored_patches:
            self.patches.note_turn(recorded)

    def assign(self, calls: Sequence[Call], instead: Callable[[], tuple[str, str]]) -> None:
        """Give the turn's calls their positions: the recorded ones, or new ones.

        Args:
            calls: What the turn asked for, in order.
            instead: Says what the code did, if it left out a recorded call.

        Raises:
            ReplayMismatch: The calls do not fit the journal.
        """
        records = self.recorded.calls
        for record in records:
            if "|" in record.digest:
                self._traits.update(stored_traits(record.digest))
        for call in calls:
            if call.identity and call.kind == "step":
                self._mixups.used_code.add(call.identity.hints[0].whole)
        if len(calls) == 1 and not records:
            self._add(calls[0], crowded=False)
        elif len(calls) == len(records) == 1 and _is_unchanged(calls[0], records[0]):
            calls[0].position = records[0].position
            calls[0].target = records[0].target
            self._count += 1
        elif calls or records:
            self._assign_any(calls, records, instead)
        if self.is_last_turn:
            if self._changed:
                self._check_changed()
            self._mixups.check_end()

    def is_only_step(self, step: Call, position: int) -> bool:
        """Whether all that the turn recorded is this step, at this position and with no traits."""
        turn = self.recorded
        if len(turn.calls) != 1 or turn.drops or turn.draws or step.kind != "step":
            return False
        record = turn.calls[0]
        is_plain = record.position == position and "|" not in record.digest
        return is_plain and _is_unchanged(step, record)

    def pass_over(self, step: Call) -> None:
        """In place of `assign`, for the only step of a turn that is not the last."""
        if step.identity:
            self._mixups.used_code.add(step.identity.hints[0].whole)
        self._count += 1

    def patched(self, name: str, issued: Iterable[Call], dropped: Container[int]) -> bool:
        """Whether the patch is in force, given the calls made and cancelled so far in the turn."""
        if name in self.patches.in_force:
            return True
        self.patches.note_question(name)
        turn = self.recorded
        marked = turn.patches.get(name)
        # Older code may have done one of these past this point, and that cannot be taken back.
        has_acted = turn.has_emitted or turn.answered or turn.has_cancelled_child
        may_change = self.is_last_turn and not has_acted
        if not (marked or may_change):
            return False
        calls = turn.calls[: marked.calls] if marked else turn.calls
        drops = turn.drops[: marked.drops] if marked else turn.drops
        if not all(drop.position in dropped for drop in drops):
            return False
        # Older code may have cancelled a timer unrecorded, and begun another past this point.
        wait_key: Key = identity_of if marked else timed_identity_of
        if not self._has_made(calls, issued, name_of if self.accepts else wait_key):
            return False
        if not marked:
            self._notes.append(self.patches.new_entry(name))
        self.patches.in_force.add(name)
        return True

    def has_finished(self, name: str) -> bool:
        """Whether the turn recorded just one step of that name, and its outcome is recorded too."""
        return not self.accepts and self.recorded.has_finished(name)

    def is_whole_turn(self, calls: Sequence[Call]) -> bool:
        """Whether the turn recorded just these calls, in this order, and all have outcomes."""
        records = self.recorded.calls
        ledger = self.recorded.ledger
        if self.accepts or ledger is None or len(calls) != len(records):
            return False
        is_open = any(record.position in ledger.open for record in records)
        return not is_open and all(map(_is_unchanged, calls, records))

    def take_notes(self) -> list[j.Entry]:
        """The entries that the journal lacks."""
        notes = self._notes
        self._notes = []
        return notes

    def _assign_any(
        self, calls: Sequence[Call], records: list[j.Called], instead: Callable[[], tuple[str, str]]
    ) -> None:
        crowded: Container[tuple[str, str]] = ()
        if len(calls) > 1:
            crowded = {name for name, count in Counter(map(name_of, calls)).items() if count > 1}
            if self._is_format_1:
                format_1.mark_alike(calls)
        if records:
            pairs = self._match_acting(calls, records)
            pairs += match_waits(_waiting(calls), _waiting(records), self.accepts)
            for call, record in pairs:
                call.position = record.position
                call.target = record.target
            if len(pairs) < len(records):
                raise _left_out(calls, records, instead())
            self._count += len(records)
            for pair in pairs:
                if not _is_unchanged(*pair):
                    self._note_difference(pair, name_of(pair.call) in crowded)
        for call in calls:
            if not call.position:
                self._add(call, name_of(call) in crowded)

    def _match_acting(self, calls: Iterable[Call], records: Sequence[j.Called]) -> list[Pair]:
        acting = [call for call in calls if call.kind in j.ACTING]
        recorded = [record for record in records if record.kind in j.ACTING]
        if not recorded:
            return []
        if self._is_format_1:
            return format_1.match(acting, recorded, self.accepts)
        return pairing.match(acting, recorded, self.accepts, self._traits)

    def _has_made(self, records: list[j.Called], issued: Iterable[Call], key: Key) -> bool:
        """Whether the code has made all these calls again. `key` tells waits apart."""
        if not records:
            return True
        calls = list(issued)
        waits = _waiting(records)
        has_waits = Counter(map(key, waits)) <= Counter(map(key, _waiting(calls)))
        return has_waits and len(self._match_acting(calls, records)) == len(records) - len(waits)

    def _note_difference(self, pair: Pair, crowded: bool) -> None:
        call, record = pair
        ledger = self.recorded.ledger
        is_open = ledger is not None and record.position in ledger.open
        if self.accepts:
            self._notes.append(j.Accepted(call.position, self._text_of(call, crowded, once=False)))
        if call.loose or call.kind not in j.ACTING:
            return
        if is_open and (has_other_hints(*pair) or not self._has_same_arguments(pair)):
            self._changed.append(pair)
        is_revised = revision_of(call.digest) > revision_of(record.digest) and not is_open
        if call.identity and not (self.accepts or is_revised):
            self._mixups.compare(call, record, self._traits)

    def _has_same_arguments(self, pair: Pair) -> bool:
        if self._is_format_1:
            return format_1.has_same_arguments(*pair)
        return pairing.has_same_arguments(*pair)

    def _check_changed(self) -> None:
        """Deal with the calls that have changed and will yet go out."""
        ledger = self.recorded.ledger
        if ledger is None:
            return
        for pair in self._changed:
            position = pair.record.position
            if has_begun(ledger, position):
                self._send_again(pair)
            elif position in ledger.open and position not in ledger.outcomes and not self.accepts:
                text = self._text_of(pair.call, "*" in pair.record.digest, once=False)
                self._notes.append(j.Accepted(position, text))
        self._changed = []

    def _send_again(self, pair: Pair) -> None:
        """A call that has begun may go out under other hints. Other arguments take `accept`."""
        call, record = pair
        if self._has_same_arguments(pair):
            if not self.accepts and record.digest.count(AGAIN) < _MAX_AGAIN:
                text = self._text_of(call, crowded=False, once=False)
                self._notes.append(j.Accepted(record.position, record.digest + AGAIN + text))
        elif self.accepts:
            log.warning(
                "Run %r accepted other arguments for %s, which had begun. It is sent again with "
                "them, under the same key.",
                self._run_id,
                located(call),
                extra={"run_id": self._run_id},
            )
        else:
            raise ArgumentsDiffer(call, record)

    def _add(self, call: Call, crowded: bool) -> None:
        if not self.is_last_turn:
            raise mismatch(self._count + 1, "not made at this point", "asks for", located(call))
        if call.identity and not call.loose:
            self._mixups.check_new(call)
        self._count += 1
        call.position = self._count
        if call.kind in ("call", "spawn") and call.target is None:
            call.target = child_id(self._run_id, self._incarnation, call.position)
        text = self._text_of(call, crowded, once=True)
        self._notes.append(
            j.Called(call.position, call.kind, call.name, text, call.until, call.target, call.bound)
        )

    def _text_of(self, call: Call, crowded: bool, once: bool) -> str:
        """What the journal is to hold. With `once`, it leaves out traits that come earlier."""
        if call.identity is None:
            return call.digest
        text: str = call.identity.write(crowded, self._traits if once else ())
        if "|" in text:
            self._traits.update(stored_traits(text))
        return text


def _is_unchanged(call: Call, record: j.Called) -> bool:
    if call.name != record.name or call.kind != record.kind:
        return False
    if call.identity:
        return record.digest.startswith(call.digest) and AGAIN not in record.digest
    was_not_digested = call.kind == "step" and not call.digest
    return was_not_digested or call.digest == record.digest


def _waiting(calls: Iterable[T]) -> list[T]:
    return [call for call in calls if call.kind not in j.ACTING]


def _left_out(
    calls: Sequence[Call], records: Sequence[j.Called], instead: tuple[str, str]
) -> ReplayMismatch:
    taken = {call.position for call in calls}
    record = next(record for record in records if record.position not in taken)
    spare = [call for call in calls if not call.position]
    namesakes = [call for call in spare if name_of(call) == name_of(record)]
    if namesakes and record.kind in j.ACTING:
        return ArgumentsDiffer(closest(record, namesakes), record)
    return unmatched(record, spare, instead)
