"""`LiveRun`: a run in memory, with its code, its ledger, and the entries not yet committed.

Everything that happens to the run goes through `record`, which folds an entry into the ledger and
keeps it for the next commit. So the ledger is always what a replay of the journal would give.

A turn begins with one outcome. Those of steps and effects that have just ended go first. Then the
ledger says what is earliest among the timers and the messages. The workflow runs until it is idle,
and the calls that it made are recorded after the outcome that began the turn.
"""

import contextlib
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from torpor.control.table import StoredRun, Table
from torpor.model import journal as j
from torpor.model.errors import BadInput, Unserializable
from torpor.model.failures import encode_error
from torpor.model.ledger import Ledger, Next, OpenCall
from torpor.model.logs import log
from torpor.model.store import Record
from torpor.model.times import CLOCK_TOLERANCE
from torpor.replay.ending import Restart
from torpor.replay.execution import Execution
from torpor.replay.guard import GuardOptions
from torpor.replay.matching import ReplayMismatch
from torpor.replay.patches import Builds, OlderThanPatch, without_ignored_patches
from torpor.replay.replayer import replay
from torpor.replay.turns import RecordedTurn, continues
from torpor.workflow.app import App, Definition
from torpor.workflow.calls import describe_call
from torpor.workflow.inputs import fit

_MAX_PENDING = 2000
_WAITS_SHOWN = 20


class CallOutcome(NamedTuple):
    """How a step or an effect ended."""

    position: int
    how: j.How
    value: Any = None
    """Its value or its error, encoded."""


class WorkflowMissing(ReplayMismatch):
    """The app lacks the run's workflow, or that version of it."""

    def __init__(self, message: str, newer: bool) -> None:
        super().__init__(message)
        self.newer = newer


class LiveRun:
    """Make one with `resume`, and `discard` it unless it is cached."""

    def __init__(
        self, definition: Definition, run: StoredRun, guard: GuardOptions, builds: Builds
    ) -> None:
        record, state = run
        self.incarnation = record.incarnation
        self.pages = 0
        """How much of the journal it has seen."""
        self.ledger = Ledger()
        self.execution = Execution(
            definition, record.id, record.incarnation, state.seed, state.rules, guard, builds
        )
        self.pending: list[j.Entry] = []
        self.outcomes: OrderedDict[int, CallOutcome] = OrderedDict()
        """Of steps and effects that have ended, for the workflow to be given."""
        self.to_cancel: OrderedDict[int, OpenCall] = OrderedDict()
        """Children that have yet to be told to stop."""
        self.refused: j.Ended | None = None
        """How the run ends without a turn, because its input does not fit."""
        self.mismatch: ReplayMismatch | None = None
        """Why no more turns can be taken under today's code."""
        self.inbox_read = 0
        """How many of the inbox's messages it has taken in."""
        self.links: list[Sequence[Any]] = []
        """The calls of other runs that wait for its outcome."""

    @classmethod
    async def resume(
        cls,
        table: Table,
        app: App,
        run: StoredRun,
        guard: GuardOptions,
        builds: Builds,
        cached: "LiveRun | None" = None,
    ) -> "LiveRun":
        """Replay what `cached` has not seen, or else everything. Raises `ReplayMismatch`."""
        record, state = run
        if cached is not None:
            try:
                if cached.incarnation == record.incarnation and not state.accept:
                    entries = await table.entries(record, cached.pages)
                    if continues(entries):
                        return await cached._replay(run, [entries])
            except ReplayMismatch:
                pass  # Only a replay from the start can tell.
            except BaseException:
                cached.discard()
                raise
            cached.discard()
        definition = definition_for(app, run)
        pages = await table.pages(record, 0, record.pages)

        async def replay_all(batches: Iterable[list[j.Entry]]) -> "LiveRun":
            live = cls(definition, run, guard, builds)
            try:
                return await live._replay(run, batches)
            except BaseException:
                live.discard()
                raise

        try:
            return await replay_all(j.read_in_force(pages))
        except OlderThanPatch:
            raise
        except ReplayMismatch:
            # Code that ignored a patch may have taken the old path.
            if entries := without_ignored_patches(j.in_force(j.read_pages(pages))):
                with contextlib.suppress(ReplayMismatch):
                    return await replay_all([entries])
            raise

    async def _replay(self, run: StoredRun, batches: Iterable[list[j.Entry]]) -> "LiveRun":
        self.pages = run.record.pages
        self.inbox_read = run.record.inbox_read
        self.links = [*run.state.links]
        for entry in await replay(self.execution, self.ledger, batches, run.state.accept):
            self.record(entry)
        return self

    def discard(self) -> None:
        """Unwind the workflow's code, with no durable effect."""
        self.execution.discard()

    def committed(self, record: Record) -> None:
        """Note that the pending entries are now in this record's journal."""
        self.pending = []
        self.pages = record.pages

    def deliver(self, outcome: CallOutcome) -> None:
        """Queue the outcome of a step or an effect for a turn. The first for a call stands."""
        if self.mismatch is None:
            self.outcomes.setdefault(outcome.position, outcome)
        elif outcome.how != "cancelled" and outcome.position not in self.ledger.outcomes:
            # No turn can take it, so it waits in the journal, as a child's outcome does.
            held = j.Message("outcome", 0, "", outcome.value, outcome.position, outcome.how)
            self.record(j.Received(-1, held))

    def record(self, entry: j.Entry) -> None:
        """Fold an entry into the ledger, and keep it for the next commit."""
        self.ledger.apply(entry)
        self.pending.append(entry)
        if type(entry) is j.Settled:
            self.to_cancel.pop(entry.position, None)
        elif (
            type(entry) is j.Called
            and entry.kind == "signal"
            and len(self.ledger.waits[entry.name]) == 2
        ):
            self._warn("has two waits open for signal %r. The older is served first.", entry.name)

    @property
    def ending(self) -> j.Ended | Restart | None:
        """How the run ends, once nothing is left to finish."""
        ending = None if self.mismatch else self.execution.ending
        return self.refused or (None if ending is None or self.execution.is_busy else ending)

    @property
    def is_full(self) -> bool:
        """Whether to commit before the next turn. A step's outcome is never left waiting."""
        return len(self.pending) >= _MAX_PENDING and not self.outcomes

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
        """Its first few open calls, in words."""
        calls = islice(self.ledger.open.values(), _WAITS_SHOWN)
        return [describe_call(call.kind, call.name) for call in calls]

    def wake_at(self, now: float) -> float | None:
        """The earliest time at which there is something to do, with no news from outside."""
        retry_at = self.ledger.next_retry(now)
        if self.ledger.suspended:
            return None
        item = self.ledger.next()
        if item is None:
            return retry_at
        return item.at if retry_at is None else min(item.at, retry_at)

    def has_timer_between(self, start: float, end: float) -> bool:
        """Whether the next thing to happen is a timer that ends after `start`, and by `end`."""
        item = None if self.ledger.suspended else self.ledger.next()
        return item is not None and item.is_timer and start < item.at <= end

    def receive(self, message: j.Message, now: float) -> None:
        """Move the inbox's next message into the journal, unless it is for what is over."""
        ledger = self.ledger
        number = self.inbox_read
        self.inbox_read += 1
        if message.kind == "watch":
            self.links.append(message.value)
            return
        message = message._replace(at=self._time_sent(message, now))
        if message.kind in ("settle", "outcome") and not message.name.startswith(self.incarnation):
            return
        if message.kind == "outcome" and message.position not in ledger.open:
            return
        if message.kind == "settle":
            position = message.position
            if position in ledger.settlements:
                return
            try:
                if message.how == "ok":
                    as_type = self.execution.promise_types.get(position, Any)
                    message = message._replace(value=fit(message.value, as_type))
            except BadInput as error:
                self._reject(j.Rejected(number, "", str(error), position))
                return
        self.record(j.Received(number, message))

    def _time_sent(self, message: j.Message, now: float) -> float:
        """Senders' clocks differ. The order of the inbox, and our own clock, bound their claims."""
        at = message.at
        if at > now + CLOCK_TOLERANCE and (first := self.ledger.next()) and first.at > 0:
            # Its time says nothing, and it may have come in time, so it must beat every timeout.
            at = first.at
        return min(max(at, self.ledger.last_message_at), now)

    def advance(self, now: float, inbox_read_at: float) -> None:
        """Take every turn that can be taken.

        `inbox_read_at` is a time by which the inbox was read to its end. No later timer may fire,
        since a signal that was accepted before it could still be unseen.
        """
        try:
            self._take_turns(now, inbox_read_at)
        except ReplayMismatch as mismatch:
            self._stop_at(mismatch)

    def _stop_at(self, mismatch: ReplayMismatch) -> None:
        """Keep the outcome that began the turn, and nothing that the workflow did with it."""
        self.mismatch = mismatch
        self.execution.cancelling.clear()
        while self.outcomes:
            self.deliver(self.outcomes.popitem(last=False)[1])

    def _take_turns(self, now: float, inbox_read_at: float) -> None:
        with self.execution.loop.running():
            while not self.is_full:
                turn = self._next_turn(max(now, self.execution.loop.now), inbox_read_at)
                if turn is None:
                    return
                self.record(turn)
                for entry in self.execution.take_turn(RecordedTurn(turn), self.ledger.input):
                    self.record(entry)
                if self.execution.cancelling:
                    return  # The engine must stop those calls before anything else starts.

    def can_advance(self, inbox_read_at: float) -> bool:
        """Whether a turn can be taken."""
        if self.ending is not None or self.mismatch is not None:
            return False
        if self.outcomes:
            return True
        if self.ledger.suspended:
            return False
        item = self.ledger.next()
        return not self.ledger.began or (item is not None and _is_ripe(item, inbox_read_at))

    def _next_turn(self, at: float, inbox_read_at: float) -> j.Turn | None:
        ledger = self.ledger
        while self.can_advance(inbox_read_at):
            if self.outcomes:
                _, outcome = self.outcomes.popitem(last=False)
                if call := ledger.open.get(outcome.position):
                    return self._settled(at, call, outcome.how, outcome.value)
            elif not ledger.began:
                return self._first_turn(at)
            elif (item := ledger.next()) and (turn := self._turn_for(item, at)):
                return turn
        return None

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
            call = next(iter(ledger.waits[item.key].values()))
            signal = ledger.signals[item.key][item.order]
            try:
                payload = fit(signal.value, self.execution.open[call.position].call.work)
            except BadInput as error:
                self._reject(j.Rejected(item.order, item.key, str(error)))
                return None
            return self._settled(at, call, "ok", [item.order, signal.at, payload])
        call = ledger.open[item.key]
        if item.what == "timer":
            return self._settled(at, call, "timeout", None)
        promised = item.what == "promise"
        message = ledger.settlements[call.target].message if promised else ledger.outcomes[item.key]
        return self._settled(at, call, message.how, message.value)

    def _settled(self, at: float, call: OpenCall, how: j.How, value: Any) -> j.Settled:
        unused = how == "ok" and self.execution.open[call.position].cancel_requested
        return j.Settled(at, call.position, call.kind, call.name, how, value, unused or None)

    def _reject(self, entry: j.Rejected) -> None:
        self.record(entry)
        what = f"signal {entry.name!r}" if entry.name else "a promise's value"
        self._warn("rejected %s: %r", what, entry.reason)

    def _warn(self, message: str, *args: object) -> None:
        id = self.execution.run_id
        log.warning(f"Run %r {message}", id, *args, extra={"run_id": id})


def _is_ripe(item: Next, inbox_read_at: float) -> bool:
    return not item.is_timer or item.at <= inbox_read_at


def definition_for(app: App, run: StoredRun) -> Definition:
    """The version of the workflow that the run follows. Raises `WorkflowMissing`."""
    name = run.record.workflow
    version = run.state.version
    versions = app.workflows.get(name)
    if not versions:
        raise WorkflowMissing(
            f'app "{app.name}" has no workflow {name}. Nothing was run or lost.\n'
            f'Roll back, or register it again: @app.workflow(name="{name}")',
            newer=False,
        )
    if version is not None and version not in versions:
        raise WorkflowMissing(
            f'app "{app.name}" has no version {version} of workflow {name}. Nothing was run or '
            "lost.\nRoll back, or register it again: "
            f'@app.workflow(name="{name}", version={version})',
            newer=version > max(versions),
        )
    return versions[version or max(versions)]
