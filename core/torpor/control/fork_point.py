"""Which entries of a run's journal a fork takes. The journal is read three times, and never held.

1. Find the **cut**: the entry that begins the turn in which the call at `at` was made.
2. Fold the entries up to there into a ledger. It says which calls were still open, and which
   messages unread. Then look for the outcomes that those calls got later. An outcome is **void**
   if a retry has renewed its call since, whichever side of the cut either is on.
3. Give the entries up to the cut, without the unread messages and the void outcomes. Of what
   follows, give only those outcomes, as messages that wait in the journal, as a retry does.

The turn at the cut becomes the fork's last, so today's code may make any calls in it. Its time
becomes that of the fork, since its sleeps and timeouts count from there.

The fork has an inbox of its own, which counts from 0. So the messages that it inherits get numbers
below -1, in their old order: see `Received`.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from torpor.control.reading import Amended, JournalReader
from torpor.control.rewind import ABOUT_AN_ATTEMPT, as_waiting_outcome
from torpor.control.table import Table
from torpor.model import journal as j
from torpor.model.errors import BadInput, WrongStatus
from torpor.model.ledger import Ledger
from torpor.model.store import Record
from torpor.model.times import later
from torpor.workflow.calls import TIMEOUT, describe_call

_HAVE_A_VALUE = j.ACTING | {"event"}
"""The calls whose outcome can wait in the journal as a message."""


class ForkPoint:
    """The position `at` in a journal. Any method may raise `WriteConflict` or `StoreError`."""

    def __init__(self, table: Table, record: Record, at: int) -> None:
        self._reader = JournalReader(table, record)
        self._id = record.id
        self._shift = record.inbox + 1
        """What is taken from the number of each inherited message."""
        self._at = at
        self._now = table.now()
        self._cut = 0
        """The index of that entry, among those in force."""
        self._cut_time = self._now
        self._next_turn = 0
        """The index of the entry that begins the turn after it."""
        self._ledger = Ledger()
        self._unread: set[int] = set()
        """The indexes of the signals that were unread at the cut."""
        self._promises: set[int] = set()
        """The positions of those that were made before the cut."""
        self._void: set[int] = set()
        """The indexes of the void outcomes."""
        self._later_outcomes: set[int] = set()
        """The indexes of the entries past the cut that the fork takes."""

    async def check(self) -> None:
        """Find the place. Call it before `entries`.

        Raises:
            BadInput: The position is past the end, or in the middle of a turn.
            WrongStatus: A step, a child or a promise before it has no outcome.
        """
        while True:  # At most twice, since a reader raises `Amended` only once.
            with contextlib.suppress(Amended):
                await self._find_cut()
                break
        self._now = max(self._now, self._cut_time)  # The clock here may be behind a worker's.
        await self._survey()

    async def entries(self, after_read: Callable[[], Awaitable[None]]) -> AsyncIterator[j.Entry]:
        """The fork's journal. `after_read` is called for each batch, even one that is left out."""
        async for index, entry in self._indexed(after_read):
            if index in self._void:
                continue
            if index in self._later_outcomes:
                entry = _as_message(entry)
            entry = _as_inherited(entry, self._shift)
            if index < self._cut and index not in self._unread and self._is_kept(entry):
                yield self._with_time_left(entry)
            elif index == self._cut:
                yield entry._replace(at=self._now) if isinstance(entry, j.Turn) else entry
            elif index in self._later_outcomes or self._is_report_at_cut(index, entry):
                yield entry

    async def _indexed(
        self, after_read: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncIterator[tuple[int, j.Entry]]:
        index = 0
        async for entries in self._reader.batches():
            if after_read is not None:
                await after_read()
            for entry in entries:
                yield index, entry
                index += 1

    async def _find_cut(self) -> None:
        """It reads to the end, where a retry may have taken back what came before."""
        calls = 0
        first_in_turn = 1
        is_found = False
        next_place = None
        self._cut = 0
        self._next_turn = -1
        async for index, entry in self._indexed():
            if isinstance(entry, j.Turn):
                if not is_found:
                    self._cut = index
                    self._cut_time = entry.at
                    first_in_turn = calls + 1
                elif self._next_turn < 0:
                    self._next_turn = index
                    next_place = calls + 1
            elif type(entry) is j.Called:
                calls = entry.position
                is_found = calls >= self._at
        if self._next_turn < 0:
            self._next_turn = index + 1
        if first_in_turn == self._at:
            return
        if not is_found:
            raise BadInput(
                f'Position {self._at} is past the end of run "{self._id}", which has made {calls} '
                f"{'call' if calls == 1 else 'calls'}. The last position to fork it at is "
                f"{first_in_turn}."
            )
        last_in_turn = next_place - 1 if next_place else calls
        or_after = f", or after them at {next_place}" if next_place else ""
        raise BadInput(
            f'Position {self._at} is in the middle of a turn of run "{self._id}": calls '
            f"{first_in_turn} to {last_in_turn} were made together. Fork it at {first_in_turn}"
            f"{or_after}."
        )

    async def _survey(self) -> None:
        ledger = self._ledger
        # By a call's position: the indexes of the entries that give its outcome, and are not void.
        outcomes_at: dict[int, list[int]] = {}
        signal_at: dict[int, int] = {}
        async for index, entry in self._indexed():
            if type(entry) is j.Renewed:
                self._void.update(outcomes_at.pop(entry.position, ()))
            elif position := self._call_ended_by(entry):
                outcomes_at.setdefault(position, []).append(index)
            if index > self._cut:
                continue
            ledger.apply(_without_value(entry))
            if type(entry) is j.Called and entry.kind == "promise":
                self._promises.add(entry.position)
            elif type(entry) is j.Received and entry.message.kind == "signal":
                signal_at[entry.number] = index
            elif type(entry) is j.Settled and entry.kind != "promise":
                outcomes_at.pop(entry.position, None)  # Only the open calls are held in memory.
        self._later_outcomes = {first for first, *_ in outcomes_at.values() if first > self._cut}
        self._unread = {signal_at[number] for queue in ledger.signals.values() for number in queue}
        self._check_all_ended({*outcomes_at, *ledger.settlements})

    def _check_all_ended(self, ended: set[int]) -> None:
        """Raises `WrongStatus` if the fork would wait for what only the original can get."""
        lacking = dict.fromkeys(self._promises - ended, "promise")
        for position, call in self._ledger.open.items():
            if call.kind in j.ACTING and position not in ended:
                lacking[position] = describe_call(call.kind, call.name)
        if lacking:
            position = min(lacking)
            raise WrongStatus(
                f'Run "{self._id}" cannot be forked at {self._at}: call {position} '
                f"({lacking[position]}) has no outcome. Fork it at or before that call, or when "
                "that has one."
            )

    def _call_ended_by(self, entry: j.Entry) -> int | None:
        """The promise or open call from before the cut to which this entry gives an outcome."""
        is_open = self._ledger.open
        if type(entry) is j.Received:
            message = entry.message
            if message.kind == "settle" and message.position in self._promises:
                return message.position
            call = is_open.get(message.position) if message.kind == "outcome" else None
            return message.position if call and call.kind in _HAVE_A_VALUE else None
        if type(entry) is j.Settled and entry.position in is_open:
            has_value = entry.kind in _HAVE_A_VALUE or entry.kind == "signal"
            return entry.position if has_value and entry.how in ("ok", "error") else None
        return None

    def _is_report_at_cut(self, index: int, entry: j.Entry) -> bool:
        return self._cut < index < self._next_turn and type(entry) is j.Reported

    def _is_kept(self, entry: j.Entry) -> bool:
        """For an entry before the cut."""
        if isinstance(entry, ABOUT_AN_ATTEMPT):
            return entry.position not in self._ledger.open
        if type(entry) is j.Received:
            kind = entry.message.kind
            if kind == "cancel":
                return self._ledger.cancel_delivered
            if kind == "settle":
                # After a retry, a settlement may come before the call that makes its promise.
                return entry.message.position in self._promises
            return kind in ("signal", "outcome")
        return type(entry) is not j.Accepted  # The reader has amended the calls already.

    def _with_time_left(self, entry: j.Entry) -> j.Entry:
        """An `asyncio.timeout` around the fork's first call has as long left as it had then."""
        if type(entry) is not j.Called or (entry.kind, entry.name) != ("sleep", TIMEOUT):
            return entry
        if entry.until is None or entry.position not in self._ledger.open:
            return entry
        return entry._replace(until=later(self._now, max(entry.until - self._cut_time, 0)))


def _without_value(entry: j.Entry) -> j.Entry:
    if type(entry) is j.Received:
        return entry._replace(fields=entry.message._replace(value=None))
    return entry


def _as_inherited(entry: j.Entry, shift: int) -> j.Entry:
    """The entry, with any message's number lowered. A signal no longer starts a run afresh."""
    if type(entry) is j.Received:
        return j.Received(entry.number - shift, entry.message._replace(start=None))
    if type(entry) is j.Rejected:
        return entry._replace(number=entry.number - shift)
    if type(entry) is j.Settled and entry.kind == "signal" and entry.how == "ok":
        number, *rest = entry.value
        return entry._replace(value=[number - shift, *rest])
    return entry


def _as_message(entry: j.Entry) -> j.Entry:
    """An outcome, in the form in which it waits for a turn."""
    if not isinstance(entry, j.Settled):
        return entry
    if entry.kind == "signal":
        number, sent_at, payload = entry.value[:3]
        return j.Received(number, j.Message("signal", sent_at, entry.name, payload))
    return as_waiting_outcome(entry)
