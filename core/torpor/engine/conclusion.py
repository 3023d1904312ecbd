"""Ending or stalling a run, and telling those who must know: parents, announcers and hooks.

No transaction spans a run and those whom it tells. So the commit that ends the run also notes who
has yet to be told, and keeps the lease. Only when they have been told does a second commit clear
the note and let go. After a crash in between, the next wake finds the note and tells them again.
"""

import asyncio
import inspect
from typing import cast

from torpor.control.deletion.removal import remove_run
from torpor.control.table import Commit, StoredRun
from torpor.control.unread import read_unread
from torpor.engine.host import Host
from torpor.engine.lease import Lease, RunCommit
from torpor.engine.runner import Runner
from torpor.engine.threads import in_thread
from torpor.model.errors import NewerFormat, StoreError, StoreUnavailable
from torpor.model.failures import encode_error, error_traceback
from torpor.model.logs import log
from torpor.model.times import later
from torpor.model.values import decode_or_plain

MAX_CRASHED_WAKES = 10
"""After this many wakes in a row have died, whatever kills them is not run again."""

_FIRST_RETRY = 60
_LONGEST_RETRY = 86_400
_MAX_REASON = 4000


async def stall(host: Host, lease: Lease, commit: RunCommit, reason: str) -> bool:
    """Make the commit a stall, to be tried again later. False if a new message kept it out."""
    before = lease.state
    is_new = not before.stalls
    error = f'Run "{lease.record.id}" is stalled: {reason}'[:_MAX_REASON]
    state = commit.state._replace(
        error=error,
        stalls=before.stalls + 1,
        hook_pending=bool(host.app.trouble_hooks) and (is_new or before.hook_pending),
        wake_at=None,
        accept=False,
    )
    pause = min(_FIRST_RETRY * 2 ** min(before.stalls, 11), _LONGEST_RETRY)
    retry_at = later(host.table.now(), pause)
    if is_new:
        log.error("%s", error, extra={"run_id": lease.record.id})
    return await conclude(
        host, lease, commit._replace(state=state, status="stalled", due_at=retry_at)
    )


async def conclude(host: Host, lease: Lease, commit: RunCommit) -> bool:
    """Commit a final or stalled status, tell those who must know, and let the lease go.

    False if a new message kept the commit out.
    """
    state = commit.state
    if not (state.reports_pending or state.hook_pending):
        return await lease.release(commit)
    if not await lease.hold(commit):
        return False
    await host.control.lifecycle.report(lease.run)
    # The hooks are still pending only if each of these wakes has died before they returned.
    tries = state.stalls if commit.status == "stalled" else state.crashed_wakes
    if state.hook_pending and tries <= MAX_CRASHED_WAKES:
        await _call_hooks_under_lease(host, lease)
    told = lease.state._replace(reports_pending=False, hook_pending=False)
    if not await lease.release(Commit(told, commit.due_at, check_inbox=True)):
        await lease.release(Commit(told, host.table.now()))
    return True


async def stall_for_lost_results(
    host: Host, lease: Lease, runner: Runner, error: StoreError
) -> bool:
    """The store refused the results until the wake's time was up. False if it is down.

    Without this, the next wake would take the attempts for crashed, and blame the steps.
    """
    is_refusal = not isinstance(error, StoreUnavailable | NewerFormat)
    is_recorded = lease.record.status not in ("running", "suspended") or not lease.held
    if not is_refusal or is_recorded or not runner.unrecorded:
        return False
    failures = runner.unrecorded_failures(error, host.table.now())
    reason = f"the store refused what its steps had done, so they will run again. {error}"
    return await stall(host, lease, Commit(lease.state, entries=failures), reason)


async def finish_ended_run(host: Host, lease: Lease) -> None:
    """A run that has ended is due only to tell others of it, or to be removed.

    It is removed when `retain` is over, or when a delete was cut off halfway.
    """
    record, state = lease.run
    if (state.reports_pending or state.hook_pending) and not state.half_deleted:
        counted = state._replace(crashed_wakes=state.crashed_wakes + 1)
        await conclude(host, lease, Commit(counted, record.expires_at))
    else:
        await remove_run(host.table, lease.run)


def log_failure(run: StoredRun) -> None:
    """Warn of a run that has just ended, if it failed."""
    record, state = run
    if record.status == "failed":
        log.warning("Run %r failed: %r", record.id, state.error, extra={"run_id": record.id})


async def _call_hooks_under_lease(host: Host, lease: Lease) -> None:
    calling = asyncio.create_task(_call_hooks(host, lease.run))
    try:
        while True:
            await asyncio.wait([calling], timeout=host.lease / 3)
            if calling.done():
                return calling.result()
            await lease.renew()
    finally:
        calling.cancel()


async def _call_hooks(host: Host, run: StoredRun) -> None:
    from torpor.control.inspection import history

    progress = decode_or_plain(await history.read_progress(host.table, run))
    info = history.describe(run, progress, await read_unread(host.table, run))
    for hook in host.app.trouble_hooks:
        error: BaseException | None = None
        try:
            if inspect.iscoroutinefunction(hook):
                result = hook(info)
            else:
                result, error = await in_thread(hook, info)
            if inspect.isawaitable(result):
                await result
        except asyncio.CancelledError as raised:
            if cast("asyncio.Task[None]", asyncio.current_task()).cancelling():
                raise
            error = raised  # The hook has awaited something that was cancelled.
        except Exception as raised:
            error = raised
        if error is not None:
            # As it would be stored, since the error itself may show a request's credentials.
            shown = error_traceback(encode_error(error))
            log.error("on_trouble failed.\n%s", shown, extra={"run_id": info.id})
