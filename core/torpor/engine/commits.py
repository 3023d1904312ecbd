"""What each commit of a wake holds: the new entries, and a summary of where the run stands.

These functions only describe a commit. The wake decides when to make one, and the lease makes it.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from torpor.control.table import Commit, StoredRun
from torpor.control.unread import note_unread
from torpor.control.waits import WAITS_SHOWN, wait_notes
from torpor.engine.host import Host
from torpor.engine.lease import RunCommit
from torpor.engine.live import LiveRun
from torpor.model import journal as j
from torpor.model.failures import describe_error
from torpor.model.state import RunState
from torpor.model.times import later
from torpor.replay.ending import Restart
from torpor.workflow.inputs import input_digest

_SCHEMAS_WHEN_PARKED = 4000
_SCHEMAS_AT_WORK = 300
"""In characters. Each step costs a commit, which DynamoDB bills by the kilobyte."""


def progress(
    run: StoredRun,
    live: LiveRun,
    attempts: Sequence[j.Attempted],
    *,
    wake_at: float | None,
    crashed_wakes: int,
    check_inbox: bool,
) -> RunCommit:
    """The turns that were taken, and the attempts that are about to start."""
    return Commit(
        _summary(run, live, wake_at, crashed_wakes),
        status="suspended" if live.ledger.suspended else "running",
        entries=[*live.pending, *attempts],
        check_inbox=check_inbox,
        inbox_read=live.inbox_read,
    )


def park(run: StoredRun, live: LiveRun, wake_at: float | None) -> RunCommit:
    """The run has only waiting left, until `wake_at` or the next message."""
    return Commit(
        _summary(run, live, wake_at, schemas_size=_SCHEMAS_WHEN_PARKED),
        due_at=wake_at,
        status="suspended" if live.ledger.suspended else "waiting",
        entries=live.pending,
        check_inbox=True,
        inbox_read=live.inbox_read,
    )


def restart(host: Host, run: StoredRun, live: LiveRun, ending: Restart) -> RunCommit:
    """A new journal, with the new input and the messages that the old one had not used."""
    state = _summary(run, live)._replace(
        seed=host.table.token(16), progress=None, waits=(), rejected_settlements=None
    )
    return Commit(
        state,
        due_at=host.table.now(),
        status="suspended" if live.ledger.suspended else "pending",
        entries=[j.Started(ending.input), *live.ledger.carried_over()],
        check_inbox=True,
        inbox_read=live.inbox_read,
        restarts=True,
    )


def end(host: Host, run: StoredRun, live: LiveRun, ending: j.Ended) -> RunCommit:
    """The run's outcome, and a note of who must be told."""
    failed = ending.status == "failed"
    claims = live.claims.stored(has_ended=True)
    state = _summary(run, live)._replace(
        waits=(),
        error=describe_error(ending.value) if failed else None,
        claims=claims,
        reports_pending=bool(live.links or claims) or host.announces,
        hook_pending=failed and bool(host.app.trouble_hooks),
    )
    retain = host.app.retain
    expires_at = None if retain is None else later(host.table.now(), retain)
    return Commit(
        state,
        due_at=expires_at,
        status=ending.status,
        entries=[*live.pending, ending],
        check_inbox=True,
        inbox_read=live.inbox_read,
        expires_at=expires_at,
    )


def _summary(
    run: StoredRun,
    live: LiveRun,
    wake_at: float | None = None,
    crashed_wakes: int = 0,
    schemas_size: int = _SCHEMAS_AT_WORK,
) -> RunState:
    """The state of a run whose code fits its journal, so that any earlier trouble is over."""
    record, state = run
    report_page = state.progress
    inputs = state.inputs
    is_first_start = record.incarnation == record.origin
    for entry in live.pending:
        if type(entry) is j.Reported:
            report_page = record.pages
        elif type(entry) is j.Began and entry.input is not None and is_first_start:
            inputs = [*state.inputs, input_digest(entry.input)]
    waits = live.waits()
    # A release that knows only format 1 would keep the notes, but not keep them up to date.
    notes = wait_notes(live.ledger, waits, wake_at) if state.rules >= 2 else {}
    return note_unread(state, live.ledger)._replace(
        **notes,
        handling=_handling(live) if notes else None,
        signal_schemas=_signal_schemas(live, schemas_size) if live.ledger.waits else None,
        inputs=inputs,
        life=live.life,
        version=live.execution.definition.version,
        links=[*dict.fromkeys(map(tuple, live.links))],  # A call may send its watch more than once.
        only_joined=state.only_joined or bool(live.links and not state.links),
        claims=live.claims.stored(),
        wake_at=wake_at,
        waits=waits,
        error=None,
        progress=report_page,
        has_stream=state.has_stream or live.execution.emitted.is_waiting,
        unstreamed=live.execution.emitted.note(record),
        owed_signal=owed_signal(state, live),
        deferred={**live.deferred},
        inbox_scanned=live.inbox_scanned if live.deferred else 0,
        rejected_settlements=live.ledger.rejected_settlements,
        crashed_wakes=crashed_wakes,
        stalls=0,
        mismatched_since=None,
        accept=False,
        hook_pending=False,
    )


def owed_signal(state: RunState, live: LiveRun) -> int | None:
    """`RunState.owed_signal`, after the turns that have been taken since the state was stored."""
    owed = state.owed_signal
    return None if owed is None or live.ledger.has_worked_off(owed) else owed


def _handling(live: LiveRun) -> str | None:
    """A clean-up's calls are the newest."""
    for future in islice(reversed(live.execution.open.values()), WAITS_SHOWN):
        if future.handling:
            return future.handling
    return None


def _signal_schemas(live: LiveRun, size: int) -> dict[str, Any]:
    """Only the running code knows what type each wait asks for. The oldest wait is served first."""
    from torpor.workflow.schemas import schema_of, within

    schemas = []
    for name, positions in islice(live.ledger.waits.items(), WAITS_SHOWN):
        if waiting := live.execution.open.get(next(iter(positions))):
            schemas.append((name, schema_of(waiting.call.work)))
    return within(size, schemas)
