"""`LiveRun`: a run in memory, with its code, its ledger, and the entries not yet committed.

Everything that happens to the run goes through `record`, which folds an entry into the ledger and
keeps it for the next commit. So the ledger is always what a replay of the journal would give.

A turn begins with one outcome. Those of steps and effects that have just ended go first. Then the
ledger says what is earliest among the timers and the messages. The workflow runs until it is idle,
and the calls that it made are recorded after the outcome that began the turn.
"""

from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from torpor.control.table import StoredRun
from torpor.control.waits import WAITS_SHOWN
from torpor.engine.limits.claims import Claims
from torpor.engine.limits.needs import Needs
from torpor.model import journal as j
from torpor.model.errors import BadInput, RunFinished, Unserializable
from torpor.model.failures import encode_error
from torpor.model.forks import forebears_of
from torpor.model.journal_text import size_of
from torpor.model.ledger import Ledger, Next, OpenCall
from torpor.model.logs import log
from torpor.model.state import Deferred
from torpor.model.store import Record
from torpor.replay.ending import Restart
from torpor.replay.execution import Execution
from torpor.replay.guard import GuardOptions
from torpor.replay.matching import ReplayMismatch
from torpor.replay.patches import Builds
from torpor.replay.replayer import replay
from torpor.replay.turns import RecordedTurn
from torpor.workflow.app import Definition
from torpor.workflow.calls import describe_call
from torpor.workflow.inputs import fit
from torpor.workflow.outdated import change_of_awaited_class

# When a page is full, in entries and in characters. Messages have a share of their own, so that
# neither they nor the turns can keep the other out.
_MAX_PENDING = 2000
_MAX_PENDING_SIZE = 4 * 1024 * 1024
_MAX_RECEIVED = 1000
_MAX_RECEIVED_SIZE = 1024 * 1024
_WITH_VALUES = frozenset({j.Received, j.Reported, j.Heartbeat, j.AttemptFailed, j.Answered})


class CallOutcome(NamedTuple):
    """How a step or an effect ended."""

    position: int
    how: j.How
    value: Any = None
    """Its value or its error, encoded."""


class LiveRun:
    """Make one with `torpor.engine.resuming.resume`, and `discard` it unless it is cached."""

    claims: Claims

    def __init__(
        self, definition: Definition, run: StoredRun, guard: GuardOptions, builds: Builds
    ) -> None:
        record, state = run
        self.incarnation = record.incarnation
        self.ended_at_message = state.ended_at_message
        self.life = state.life
        self.pages = 0
        """How much of the journal it has seen."""
        self.ledger = Ledger()
        self.execution = Execution(
            definition,
            record.id,
            record.incarnation,
            state.seed,
            state.rules,
            guard,
            builds,
            forebears_of(record, state),
        )
        self.needs = Needs(self.ledger, self.execution)
        self.pending: list[j.Entry] = []
        self._pending_size = 0
        self._unmeasured: list[Any] = []
        """Values that `_pending_size` lacks. Most pages hold one turn, and need no measuring."""
        self._received_size = 0
        self.outcomes: OrderedDict[int, CallOutcome] = OrderedDict()
        """Of steps and effects that have ended, for the workflow to be given."""
        self.to_cancel: OrderedDict[int, OpenCall] = OrderedDict()
        """Children that have yet to be told to stop."""
        self.refused: j.Ended | None = None
        """How the run ends without a turn, because its input does not fit."""
        self.mismatch: ReplayMismatch | None = None
        """Why no more turns can be taken under today's code."""
        self.inbox_scanned = 0
        """How many of the inbox's messages it has looked at."""
        self.deferred: dict[str, Deferred] = {}
        """By name, the signals among those that it has left in the inbox."""
        self.links: list[Sequence[Any]] = []
        """The calls of other runs that wait for its outcome."""
        self.has_large_result = False
        """Whether the workflow was given the value of a blob, and so may still hold it."""

    async def replay(self, run: StoredRun, batches: AsyncIterator[list[j.Entry]]) -> None:
        """Catch up with the run, given the entries not yet seen. Raises `ReplayMismatch`."""
        self.pages = run.record.pages
        self.inbox_scanned = run.inbox_scanned
        self.deferred = run.deferred
        self.links = [*run.state.links]
        self.claims = Claims(run, has_own_limit=bool(self.execution.definition.limits))
        self.execution.emitted.expect(run.record, run.state.unstreamed)
        for entry in await replay(self.execution, self.ledger, batches, run.state.accept):
            self.record(entry)
        # Since this copy was parked, another worker may have stopped those children.
        for position in self.to_cancel.keys() - self.ledger.open.keys():
            del self.to_cancel[position]

    def discard(self) -> None:
        """Unwind the workflow's code, with no durable effect."""
        self.execution.discard()

    def committed(self, record: Record) -> None:
        """Note that the pending entries are now in this record's journal."""
        self.pending = []
        self._pending_size = self._received_size = 0
        self._unmeasured.clear()
        self.pages = record.pages
        self.claims.is_changed = False

    def deliver(self, outcome: CallOutcome) -> None:
        """Queue the outcome of a step or an effect for a turn. The first for a call stands."""
        self.outcomes.setdefault(outcome.position, outcome)

    def hold(self, outcome: CallOutcome) -> None:
        """Keep an outcome in the journal, for a turn that cannot be taken yet."""
        if outcome.how != "cancelled" and outcome.position not in self.ledger.outcomes:
            held = j.Message("outcome", 0, "", outcome.value, outcome.position, outcome.how)
            self.record(j.Received(-1, held))

    def record(self, entry: j.Entry) -> None:
        """Fold an entry into the ledger, and keep it for the next commit."""
        self.ledger.apply(entry)
        self.pending.append(entry)
        if type(entry) is j.Settled:
            self.to_cancel.pop(entry.position, None)
            self.has_large_result |= j.holds_blob(entry)
            self._unmeasured.append(entry.value)
        elif type(entry) is j.Received and entry.number >= 0:
            self._received_size += size_of(entry.message.value)
        elif type(entry) in _WITH_VALUES:
            self._unmeasured.append(entry)
        elif (
            type(entry) is j.Called
            and entry.kind == "signal"
            and len(self.ledger.waits[entry.name]) == 2
        ):
            self._warn("has two waits open for signal %r. The older is served first.", entry.name)

    @property
    def ending(self) -> j.Ended | Restart | None:
        """How the run ends, once nothing is left to finish."""
        ending = self.execution.ending
        if ending is None or self.mismatch or self.execution.is_busy:
            return self.refused
        return self.refused or ending

    @property
    def is_full(self) -> bool:
        """Whether to commit before the next turn. Only its size makes a step's outcome wait."""
        while self._unmeasured:
            self._pending_size += size_of(self._unmeasured.pop())
        has_many = len(self.pending) >= _MAX_PENDING and not self.outcomes
        return has_many or self._pending_size >= _MAX_PENDING_SIZE

    @property
    def has_room_for_messages(self) -> bool:
        """Whether more may be taken from the inbox before the next commit."""
        return len(self.pending) < _MAX_RECEIVED and self._received_size < _MAX_RECEIVED_SIZE

    @property
    def inbox_read(self) -> int:
        """How many of the inbox's first messages it has no more need of."""
        if not self.deferred:
            return self.inbox_scanned
        return min(each.next for each in self.deferred.values())

    @property
    def last_message_at(self) -> float:
        """The time of the latest message that has been scanned, whether or not it was deferred."""
        at = self.ledger.last_message_at
        for signals in self.deferred.values():
            at = max(at, signals.last_at)
        return at

    def signal_to_fetch(self) -> str | None:
        """The name of a deferred signal that may be what begins the next turn."""
        ledger = self.ledger
        if not self.deferred or ledger.suspended or self.mismatch or self.ending:
            return None
        awaited = (
            Next(signals.at, False, signals.next, "signal", name)
            for name, signals in self.deferred.items()
            if name in ledger.waits and name not in ledger.signals
        )
        first = min(awaited, default=None)
        rival = ledger.next()
        return first.key if first and (rival is None or first < rival) else None

    def deadlock(self) -> ReplayMismatch | None:
        """The reason for a stall, if the workflow waits and nothing could ever wake it."""
        if self.ledger.open or self.execution.ending or not self.ledger.began:
            return None
        return ReplayMismatch(
            "it can never wake. It waits for an Event, a Queue or a task, and has no step, sleep "
            "or signal open that could end the wait. Nothing was lost.\n"
            "Mend the code, or cancel the run with force. What waits for a thread or for another "
            "run's object belongs in a step: ctx.run()."
        )

    def waits(self) -> list[str]:
        """Its first few open calls, and the limits that it waits for, in words."""
        calls = islice(self.ledger.open.values(), WAITS_SHOWN)
        if not self.claims:
            return [describe_call(call.kind, call.name) for call in calls]
        waiting_for = self.claims.waiting_for
        waits = [f"limit {name}" for at, name in waiting_for.items() if at not in self.ledger.open]
        for call in calls:
            limit = waiting_for.get(call.position) or self.needs.limit_of(call.position)
            waits.append(f"limit {limit}" if limit else describe_call(call.kind, call.name))
        return waits

    def wake_at(self, now: float) -> float | None:
        """The earliest time at which there is something to do, with no news from outside."""
        retry_at = self.ledger.next_retry(now)
        if self.ledger.suspended:
            return None
        item = self.ledger.next()
        if retry_at is None and self.claims.wake_at is None:
            return item.at if item else None
        times = (retry_at, item.at if item else None, self.claims.wake_at)
        return min(at for at in times if at is not None)

    @property
    def next_timer(self) -> float | None:
        """When the timer ends that is the next thing to happen, if a timer is."""
        item = None if self.ledger.suspended else self.ledger.next()
        return item.at if item is not None and item.is_timer else None

    def fit(self, message: j.Message, as_type: Any) -> Any:
        """The value of a signal or a settlement, converted for the journal.

        Raises:
            BadInput: It does not fit the type, and is to be rejected.
            ReplayMismatch: It is an instance of the awaited class, which has changed since.
        """
        try:
            return fit(message.value, as_type)
        except BadInput:
            change = change_of_awaited_class(message.value, as_type)
            if change is None or self.execution.rules < 2:
                raise
            raise outdated(message, change) from None

    def advance(self, now: float, inbox_read_at: float) -> None:
        """Take every turn that can be taken.

        `inbox_read_at` is a time by which the inbox was read to its end. No later timer may fire,
        since a signal that was accepted before it could still be unseen.
        """
        try:
            if self.mismatch is None:
                self._take_turns(now, inbox_read_at)
        except ReplayMismatch as mismatch:
            self.stop_at(mismatch)
        if self.mismatch is not None:
            self._hold_outcomes()

    def stop_at(self, mismatch: ReplayMismatch) -> None:
        """Keep the outcome that began the turn, and nothing that the workflow did with it."""
        self.mismatch = mismatch
        self.execution.cancelling.clear()

    def _hold_outcomes(self) -> None:
        """No turn can take them, so they wait in the journal, as a child's outcome does."""
        while self.outcomes and not self.is_full:
            _, outcome = self.outcomes.popitem(last=False)
            self.hold(outcome)

    def _take_turns(self, now: float, inbox_read_at: float) -> None:
        # A worker whose clock is ahead may have taken in a message. No turn is dated before it,
        # or a short timeout that the turn sets would beat a signal that is here already.
        now = max(now, self.last_message_at, self.execution.loop.now)
        with self.execution.loop:
            while self.can_advance(inbox_read_at) and not self.is_full:
                turn = self._next_turn(now)
                if turn is None:
                    continue
                self.record(turn)
                for entry in self.execution.take_turn(RecordedTurn(turn), self.ledger.input):
                    self.record(entry)
                if self.execution.cancelling:
                    return  # The engine must stop those calls before anything else starts.

    def can_advance(self, inbox_read_at: float) -> bool:
        """Whether a turn can be taken or, after a mismatch, an outcome is still to be kept."""
        if self.outcomes:
            return self.ending is None
        ledger = self.ledger
        item = ledger.next()
        if item is None and ledger.began:
            return False
        if self.ending or self.mismatch or ledger.suspended or self.signal_to_fetch():
            return False
        if item is None or not ledger.began:
            return not self.claims.is_blocked
        return _is_ripe(item, inbox_read_at) and not self._unseen_event(item)

    def event_to_look_up(self, inbox_read_at: float) -> OpenCall | None:
        """The wait for an event that is next to time out, if that keeps the next turn waiting."""
        item = self.ledger.next()
        if item is None or self.ending or self.mismatch or self.ledger.suspended:
            return None
        return self._unseen_event(item) if _is_ripe(item, inbox_read_at) else None

    def _unseen_event(self, item: Next) -> OpenCall | None:
        call = self.ledger.open[item.key] if item.is_timer else None
        return call if call and call.kind == "event" and not call.is_looked_up else None

    def _next_turn(self, at: float) -> j.Turn | None:
        """None if what was next has been used up without a turn, as a rejected signal is."""
        ledger = self.ledger
        if self.outcomes:
            _, outcome = self.outcomes.popitem(last=False)
            call = ledger.open.get(outcome.position)
            return self._settled(at, call, outcome.how, outcome.value) if call else None
        if not ledger.began:
            return self._first_turn(at)
        item = ledger.next()
        return self._turn_for(item, at) if item else None

    def _first_turn(self, at: float) -> j.Began | None:
        given = self.ledger.input
        try:
            input = self.execution.definition.inputs.settle(given)
        except (BadInput, Unserializable) as error:
            self.refused = j.Ended("failed", encode_error(error), 0)
            return None
        return j.Began(at, None if input is given else input)

    def _turn_for(self, item: Next, at: float) -> j.Turn | None:
        ledger = self.ledger
        if item.what == "cancel":
            return j.Cancelling(at)
        if item.what == "signal":
            return self._turn_for_signal(item.key, item.order, at)
        call = ledger.open[item.key]
        if item.what == "timer":
            return self._settled(at, call, "timeout", None)
        promised = item.what == "promise"
        message = ledger.settlements[call.target].message if promised else ledger.outcomes[item.key]
        return self._settled(at, call, message.how, message.value)

    def _turn_for_signal(self, name: str, number: int, at: float) -> j.Settled | None:
        call = next(iter(self.ledger.waits[name].values()))
        signal = self.ledger.signals[name][number]
        try:
            if signal.question and 0 <= number < self.ended_at_message:
                # Its asker may have been told so, and must not find that it took effect after all.
                raise RunFinished(f'Run "{self.execution.run_id}" has ended without answering.')
            payload = self.fit(signal, self.execution.open[call.position].call.work)
        except (BadInput, RunFinished) as error:
            self.reject(j.Rejected(number, name, str(error)))
            if signal.question:
                refusal = encode_error(type(error)(str(error)))
                self.record(j.Answered(signal.question, name, "error", refusal))
            return None
        value = [number, signal.at, payload]
        return self._settled(
            at, call, "ok", [*value, signal.question] if signal.question else value
        )

    def _settled(self, at: float, call: OpenCall, how: j.How, value: Any) -> j.Settled:
        if call.kind == "event" and how == "ok":
            published_at, payload = value
            try:
                value = [published_at, fit(payload, self.execution.open[call.position].call.work)]
            except BadInput as error:
                how = "error"
                value = encode_error(BadInput(f"Event {call.name!r} does not fit. {error}"))
        future = self.execution.open[call.position]
        unused = how == "ok" and future.cancel_requested
        settled = j.Settled(at, call.position, call.kind, call.name, how, value, unused or None)
        # A cancelled step must not take a run of format 1 out of that format.
        is_cancelled = how == "cancelled" and self.execution.rules >= 2
        if call.kind == "step" and (how == "error" or is_cancelled):
            return settled._replace(repeatable=not future.call.work.options.get("at_most_once"))
        return settled

    def reject(self, entry: j.Rejected) -> None:
        """Record and log that a signal or a settlement does not fit."""
        self.record(entry)
        what = f"signal {entry.name!r}" if entry.name else "a promise's value"
        self._warn("rejected %s: %r", what, entry.reason)

    def _warn(self, message: str, *args: object) -> None:
        id = self.execution.run_id
        log.warning(f"Run %r {message}", id, *args, extra={"run_id": id})


def outdated(message: j.Message, change: Exception) -> ReplayMismatch:
    """The stall for a signal or a settlement whose class has changed since it was sent."""
    what = f"signal {message.name!r}" if message.kind == "signal" else "value of a promise"
    return ReplayMismatch(f"an unread {what} cannot be read. Nothing was lost. {change}")


def _is_ripe(item: Next, inbox_read_at: float) -> bool:
    return not item.is_timer or item.at <= inbox_read_at
