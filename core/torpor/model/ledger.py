"""Where a run stands, folded from its journal: what is open, and what may happen next.

`Ledger.apply` takes each entry in turn, whether it was read back or has just been made. It runs no
workflow code and reads no clock, so a wake and a client get the same picture from one journal.
`Ledger.next` gives the earliest timer or message that can begin a turn.
"""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from torpor.model import journal as j
from torpor.model.journal_text import size_of

_SUSPECT_AFTER = 2
"""A step that this many crashes have cut off runs alone. Most crashes are no step's doing."""


class OpenCall:
    """A recorded call that has no outcome yet."""

    attempts = 0
    failures = 0
    """The attempts that count against its retry policy."""
    crashes = 0
    alone = False
    was_cut_short = False
    """Whether an attempt was stopped by its wake, and did not count."""
    retry_at: float | None = None
    progress: Any = None
    round = 0
    is_looked_up = False
    """For an event whose wait is over: whether this process has made sure that it did not come."""

    def __init__(self, called: j.Called) -> None:
        self.position, self.kind, self.name, _, self.until, self.target, _ = called


class Next(NamedTuple):
    """Something that can begin a turn. The earliest goes first, and a message wins a tie."""

    at: float
    is_timer: bool
    order: int
    what: Literal["timer", "signal", "promise", "outcome", "cancel"]
    key: Any
    """A signal's name, or else the position of the call."""


class Ledger:
    def __init__(self, entries: Sequence[j.Entry] = ()) -> None:
        self.input: Any = None
        self.began = False
        self.suspended = False
        self.cancel: j.Received | None = None
        self.cancel_delivered = False
        self.last_message_at = 0.0
        self.answers: list[j.Answered] = []
        """Those that have yet to be copied to their questions' records."""
        self.began_with_start = False
        """Whether a signal of `signal_with_start` had come by the first turn."""
        self._took_start = False
        self._oldest_taken = math.inf
        self.unread = 0
        self.unread_size = 0
        """Of the unread signals' payloads, in characters."""
        self._signal_sizes: dict[int, int] = {}
        self.rejected_settlements: dict[str, int] = {}
        # OrderedDict finds its first item in constant time after many deletions; dict does not.
        self.open: OrderedDict[int, OpenCall] = OrderedDict()
        self.ready_steps: OrderedDict[int, OpenCall] = OrderedDict()
        self.ready_effects: OrderedDict[int, OpenCall] = OrderedDict()
        self.suspects: OrderedDict[int, OpenCall] = OrderedDict()
        """Steps that crashes keep cutting off, so that they may be the cause."""
        self.failing: OrderedDict[int, j.AttemptFailed] = OrderedDict()
        """The last failed attempt of each open step that has had one."""
        self.in_flight: dict[int, OpenCall] = {}
        self.signals: dict[str, OrderedDict[int, j.Message]] = {}
        self.waits: dict[str, OrderedDict[int, OpenCall]] = {}
        self.settlements: dict[int, j.Received] = {}
        self.outcomes: dict[int, j.Message] = {}
        self._results: dict[int, set[int]] = {}
        # Both heaps keep items that no longer apply, and skip them when they reach the top.
        self._agenda: list[Next] = []
        self._retries: list[tuple[float, int]] = []
        if entries:
            self.apply_all(entries)

    def apply_all(self, entries: Sequence[Any]) -> None:
        """Passes over the steps that both begin and end in these entries: they leave no trace."""
        over = {e.position for e in entries if type(e) is j.Settled and e.kind == "step"}
        over -= self.open.keys() & over
        for entry in entries:
            if not (type(entry) in _ABOUT_A_CALL and entry.position in over):
                self.apply(entry)

    def apply(self, entry: j.Entry) -> None:
        fold = _FOLDS.get(type(entry))
        if fold is not None:
            fold(self, entry)

    def next(self) -> Next | None:
        agenda = self._agenda
        while agenda and not self._applies(agenda[0]):
            heapq.heappop(agenda)
        return agenda[0] if agenda else None

    def next_retry(self, now: float) -> float | None:
        """Make ready the steps whose backoff is over, and tell when the next one's ends."""
        while self._retries:
            at, position = self._retries[0]
            call = self.open.get(position)
            if call is not None and call.retry_at == at:
                if at > now:
                    return at
                call.retry_at = None
                self.ready_steps[position] = call
            heapq.heappop(self._retries)
        return None

    def carried_over(self) -> list[j.Received]:
        """The messages that a restart takes along."""
        kept = [j.Received(*item) for queue in self.signals.values() for item in queue.items()]
        if self.cancel and not self.cancel_delivered:
            kept.append(self.cancel)
        kept.sort(key=lambda received: received.number)
        if self.suspended:
            kept.append(j.Received(-1, j.Message("suspend", self.last_message_at)))
        return kept

    def has_worked_off(self, number: int) -> bool:
        """Whether it has taken, or rejected, a signal up to this one, or of `signal_with_start`.

        A later plain signal does not count, since the run may send itself one each time it starts.
        """
        return self._took_start or self._oldest_taken <= number

    def _applies(self, item: Next) -> bool:
        if item.what == "cancel":
            return not self.cancel_delivered
        if item.what == "signal":
            queue = self.signals.get(item.key)
            return item.key in self.waits and queue is not None and next(iter(queue)) == item.order
        if item.key not in self.open:
            return False
        if item.what == "promise":
            settlement = self.settlements.get(self.open[item.key].target)
            return settlement is not None and settlement.number == item.order
        return item.what == "timer" or item.key in self.outcomes

    def _offer_signal(self, name: str) -> None:
        if name in self.waits and name in self.signals:
            number, message = next(iter(self.signals[name].items()))
            heapq.heappush(self._agenda, Next(message.at, False, number, "signal", name))

    def _offer_promise(self, promise: int, positions: Iterable[int]) -> None:
        if settlement := self.settlements.get(promise):
            at = settlement.message.at
            number = settlement.number
            for position in positions:
                heapq.heappush(self._agenda, Next(at, False, number, "promise", position))

    def _take_signal(self, name: str, number: int) -> None:
        if self.signals[name].pop(number).start:
            self._took_start = True
        self._oldest_taken = min(self._oldest_taken, number)
        if not self.signals[name]:
            del self.signals[name]
        self.unread -= 1
        self.unread_size -= self._signal_sizes.pop(number)
        self._offer_signal(name)

    def _started(self, entry: j.Started) -> None:
        self.input = entry.input

    def _began(self, entry: j.Began) -> None:
        self.began = True
        self.began_with_start = any(
            signal.start for queue in self.signals.values() for signal in queue.values()
        )
        if entry.input is not None:
            self.input = entry.input

    def _called(self, entry: j.Called) -> None:
        position = entry.position
        kind = entry.kind
        call = self.open[position] = OpenCall(entry)
        if kind == "step":
            self.ready_steps[position] = call
        elif kind in j.ACTING or kind == "event":
            self.ready_effects[position] = call
        elif kind == "signal":
            self.waits.setdefault(entry.name, OrderedDict())[position] = call
            self._offer_signal(entry.name)
        elif kind == "result":
            self._results.setdefault(entry.target, set()).add(position)
            self._offer_promise(entry.target, [position])
        elif kind == "promise":
            self.outcomes[position] = j.Message("outcome", 0)
            heapq.heappush(self._agenda, Next(0, False, position, "outcome", position))
        if entry.until is not None:
            heapq.heappush(self._agenda, Next(entry.until, True, position, "timer", position))

    def _attempted(self, entry: j.Attempted) -> None:
        call = self.in_flight[entry.position] = self.open[entry.position]
        call.attempts = entry.attempt
        call.alone = entry.alone
        call.retry_at = None
        self.ready_steps.pop(entry.position, None)

    def _attempt_failed(self, entry: j.AttemptFailed) -> None:
        call = self.in_flight.pop(entry.position)
        self.failing[entry.position] = entry
        call.failures += entry.counted
        call.crashes += entry.crashed
        call.was_cut_short |= not (entry.counted or entry.crashed)
        if entry.crashed and call.crashes >= _SUSPECT_AFTER:
            self.suspects[entry.position] = call
        else:
            self.suspects.pop(entry.position, None)
            call.retry_at = entry.retry_at
            heapq.heappush(self._retries, (entry.retry_at, entry.position))

    def _postponed(self, entry: j.Postponed) -> None:
        call = self.in_flight.pop(entry.position)
        call.attempts -= 1
        if entry.position not in self.suspects:
            self.ready_steps[entry.position] = call

    def _heartbeat(self, entry: j.Heartbeat) -> None:
        self.open[entry.position].progress = entry.progress

    def _dispatched(self, entry: j.Dispatched) -> None:
        self.ready_effects.pop(entry.position, None)

    def _renewed(self, entry: j.Renewed) -> None:
        call = self.open[entry.position]
        self._unqueue(call)
        call.failures = call.crashes = 0
        call.was_cut_short = False
        call.round += 1
        (self.ready_steps if call.kind == "step" else self.ready_effects)[call.position] = call

    def _unqueue(self, call: OpenCall) -> None:
        call.retry_at = None
        self.in_flight.pop(call.position, None)
        self.failing.pop(call.position, None)
        if self.ready_steps or self.ready_effects or self.suspects or self.outcomes:
            for table in self.ready_steps, self.ready_effects, self.suspects, self.outcomes:
                table.pop(call.position, None)

    def _closed(self, entry: j.Settled | j.Dropped) -> None:
        call = self.open.pop(entry.position)
        if call.kind == "signal":
            del self.waits[call.name][call.position]
            if not self.waits[call.name]:
                del self.waits[call.name]
            if type(entry) is j.Settled and entry.how == "ok":
                self._take_signal(call.name, entry.value[0])
        elif call.kind == "result":
            self._results[call.target].discard(call.position)
        elif call.kind != "sleep":
            self._unqueue(call)

    def _received(self, entry: j.Received) -> None:
        message = entry.message
        self.last_message_at = max(self.last_message_at, message.at)
        if message.kind == "signal":
            self.signals.setdefault(message.name, OrderedDict())[entry.number] = message
            self.unread += 1
            size = self._signal_sizes[entry.number] = size_of(message.value)
            self.unread_size += size
            self._offer_signal(message.name)
        elif message.kind == "settle":
            self.settlements[message.position] = entry
            self._offer_promise(message.position, self._results.get(message.position, ()))
            self.rejected_settlements.pop(str(message.position), None)
        elif message.kind == "outcome":
            if message.position not in self.open:
                return
            self._unqueue(self.open[message.position])
            self.outcomes[message.position] = message
            item = Next(message.at, False, entry.number, "outcome", message.position)
            heapq.heappush(self._agenda, item)
        elif message.kind == "cancel":
            # What a suspended run has let pile up must not get in ahead of the cancellation.
            at = -1 if self.suspended else message.at
            heapq.heappush(self._agenda, Next(at, False, entry.number, "cancel", None))
            self.cancel = entry
            self.suspended = False
        else:
            self.suspended = message.kind == "suspend"

    def _rejected(self, entry: j.Rejected) -> None:
        if entry.promise is None:
            self._take_signal(entry.name, entry.number)
        else:
            self.rejected_settlements[str(entry.promise)] = (
                self.rejected_settlements.get(str(entry.promise), 0) + 1
            )

    def _answered(self, entry: j.Answered) -> None:
        self.answers.append(entry)

    def _answers_sent(self, entry: j.AnswersSent) -> None:
        del self.answers[: entry.number]

    def _cancelling(self, entry: j.Cancelling) -> None:
        self.cancel_delivered = True


_ABOUT_A_CALL = frozenset(
    {j.Called, j.Attempted, j.AttemptFailed, j.Postponed, j.Heartbeat, j.Renewed, j.Settled}
)
_FOLDS: dict[type, Callable[[Ledger, Any], None]] = {
    j.Started: Ledger._started,
    j.Began: Ledger._began,
    j.Called: Ledger._called,
    j.Attempted: Ledger._attempted,
    j.Settled: Ledger._closed,
    j.Dropped: Ledger._closed,
    j.AttemptFailed: Ledger._attempt_failed,
    j.Postponed: Ledger._postponed,
    j.Heartbeat: Ledger._heartbeat,
    j.Dispatched: Ledger._dispatched,
    j.Renewed: Ledger._renewed,
    j.Received: Ledger._received,
    j.Rejected: Ledger._rejected,
    j.Cancelling: Ledger._cancelling,
    j.Answered: Ledger._answered,
    j.AnswersSent: Ledger._answers_sent,
}
