"""One run in depth: what holds it up, and what can be done about it.

As a rule its record says all of it. The journal is read only for a run that has failed, and for a
live one that began under format 1, whose state has no notes about its waits.
"""

from torpor.control.inspection import history, relatives
from torpor.control.inspection.causes import mismatch_of
from torpor.control.limits.listing import busy_limits
from torpor.control.reading import follow_ledger, read_outline
from torpor.control.rewind import check_unseen_by_parent, plan_retry
from torpor.control.table import StoredRun, Table
from torpor.control.waits import wait_notes
from torpor.model import journal as j
from torpor.model.errors import WrongStatus
from torpor.model.failures import describe_error
from torpor.model.reports import Standing
from torpor.model.views import Event

_MOST_CULPRITS = 5


async def read_standing(table: Table, run: StoredRun) -> Standing:
    """How the run stands. Raises `WriteConflict` if it changes meanwhile."""
    record, state = run
    if state.rules < 2 and state.waits:
        notes = wait_notes(await follow_ledger(table, record), state.waits, state.wake_at)
        run = StoredRun(record, state._replace(**notes))
    entries = await read_outline(table, record) if record.status == "failed" else []
    is_limited = any(wait.startswith("limit ") for wait in state.waits)
    return Standing(
        run=await history.read_info(table, run),
        signal_schemas={**(state.signal_schemas or {})} if state.waits else {},
        queues=await busy_limits(table, None, record.id) if is_limited else [],
        blocked_by=await relatives.find_blocker(table, run),
        mismatch=mismatch_of(state.error or "") if record.status == "stalled" else None,
        culprits=_culprits(entries) if entries else [],
        retry_refusal=await retry_refusal(table, run, entries) if entries else None,
        has_stream=state.has_stream,
    )


def _culprits(entries: list[j.Entry]) -> list[Event]:
    ended = entries[-1]
    assert isinstance(ended, j.Ended)
    raised = [entry for entry in entries if type(entry) is j.Settled and entry.how == "error"]
    if ended.causes:
        causes = set(ended.causes)
        culprits = [entry for entry in raised if entry.position in causes]
    else:
        # A run that cannot be retried records no causes.
        error = describe_error(ended.value)
        culprits = [entry for entry in raised if describe_error(entry.value) == error]
    return [*history.events(0, culprits[:_MOST_CULPRITS])]


async def retry_refusal(table: Table, run: StoredRun, entries: list[j.Entry]) -> str | None:
    """Why a failed run cannot be retried, if so. It takes a retry's steps, and writes nothing."""
    try:
        check_unseen_by_parent(run)
        await plan_retry(table, run.record, entries)
    except WrongStatus as refusal:
        return str(refusal)
    return None
