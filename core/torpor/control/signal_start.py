"""`signal_with_start`: a signal to a run that is started first, or started afresh, if need be.

Starting and signalling are two writes. The first leaves the run due a little later, and the second
makes it due at once. So the run finds its signal when it begins, and a caller that dies in between
leaves a run with no signal, which the same call mends when it is made again.

The signal holds the input. A run that completes with it unread is started afresh by its own wake:
see `torpor.engine.talking`. So whichever comes first, the signal or the end, the signal is taken.
"""

import contextlib
from typing import Any

from torpor.control.deletion.removal import dropping_journal, remove_run
from torpor.control.lifecycle import Lifecycle
from torpor.control.messaging import Messaging
from torpor.control.reading import Amended, JournalReader
from torpor.control.starting import CheckedStart, check_same_workflow, create_run
from torpor.control.table import Commit, StoredRun, Table, WriteConflict, retry_on_conflict
from torpor.control.unread import note_unread
from torpor.model import journal as j
from torpor.model.errors import RunFinished, RunNotFound
from torpor.model.ledger import Ledger
from torpor.model.start import Start
from torpor.model.store import FINAL
from torpor.model.times import later

_TIME_TO_SIGNAL = 10
"""Seconds after which a run that was started for a signal begins without it."""


class SignalStarter:
    """Carries out `signal_with_start`."""

    def __init__(self, table: Table, messaging: Messaging, lifecycle: Lifecycle) -> None:
        self._table = table
        self._messaging = messaging
        self._lifecycle = lifecycle

    async def signal(
        self, request: Start, new: CheckedStart, name: str, payload: Any, key: str | None
    ) -> bool:
        """Send the signal. True if the run had to be started for it."""
        table = self._table
        delay = request.options.delay
        has_started = False

        async def send() -> None:
            nonlocal has_started
            record = await table.load(request.id)
            if record is None:
                run, is_new = await create_run(table, request, new, signal_within=_TIME_TO_SIGNAL)
                has_started = has_started or is_new
            else:
                run = StoredRun.of(record)
            check_same_workflow(run, new.app, request.workflow)
            start = [new.input, new.version, *([delay] if delay else [])]
            signal = j.Message("signal", table.now(), name, payload, start=start)
            try:
                await self._messaging.send(run, signal, key)
            except RunNotFound:
                raise WriteConflict from None
            except RunFinished:
                await self._start_afresh(run, new, delay)
                has_started = True
                raise WriteConflict from None

        await retry_on_conflict(send)
        return has_started

    async def _start_afresh(self, run: StoredRun, new: CheckedStart, delay: float | None) -> None:
        table = self._table
        record, state = run
        if record.status not in FINAL:
            raise WriteConflict  # It has ended since it was read.
        if state.half_deleted:
            await remove_run(table, run)
            raise WriteConflict  # Its id is free now.
        if record.status == "failed":
            raise RunFinished(
                f'Run "{record.id}" has failed, and is not overwritten. Retry it or delete it, '
                "and then send the signal again."
            )
        await self._lifecycle.report(run)
        entries: list[j.Entry] = [j.Started(new.input), *await self._unread_signals(run)]
        now = table.now()
        state = note_unread(state, Ledger(entries))._replace(
            seed=table.token(16),
            at=now,
            version=new.version,
            links=(),
            claims=(),
            holder=None,
            lease=0,
            wake_at=None,
            progress=None,
            rejected_settlements=None,
            crashed_wakes=0,
            stalls=0,
            mismatched_since=None,
            reports_pending=False,
            forced=False,
            owed_signal=record.inbox,
            ended_at_message=record.inbox,
        )
        due_at = later(now, delay or _TIME_TO_SIGNAL)
        if delay:
            state = state.delayed_until(due_at)
        async with dropping_journal(table, record):
            await table.commit(record, Commit(state, due_at, "pending", entries, restarts=True))

    async def _unread_signals(self, run: StoredRun) -> list[j.Received]:
        """Those in its journal. The others stay where they are, in its inbox."""
        if not run.state.unread:
            return []
        reader = JournalReader(self._table, run.record)
        while True:
            ledger = Ledger()
            with contextlib.suppress(Amended):
                async for entries in reader.batches():
                    ledger.apply_all(entries)
                return [each for each in ledger.carried_over() if each.message.kind == "signal"]
