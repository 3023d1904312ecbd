"""What an instance does with a run that its code does not fit, while builds overlap.

During a rollout an old instance may get a run that a new one has taken further. That is no reason
to stall the run. The old instance hands it back, again and again, until a new one takes it.
"""

from torpor.control.table import Commit, StoredRun
from torpor.engine.conclusion import stall
from torpor.engine.host import Host
from torpor.engine.lease import Lease
from torpor.engine.resuming import WorkflowMissing, definition_for
from torpor.model import formats
from torpor.model.names import deployment_id
from torpor.model.state import Deployment, read_state
from torpor.model.times import later
from torpor.replay.matching import ReplayMismatch
from torpor.replay.patches import OlderThanPatch
from torpor.workflow.app import App

ROLLOUT = 300
"""For how many seconds an instance leaves alone what seems to be another build's."""
_SHORTEST_PAUSE = 2


async def is_superseded(host: Host) -> bool:
    """Whether another build has been deployed since this one was."""
    record = await host.table.load(deployment_id(host.app.name))
    if record is None:
        return False
    return not formats.is_readable(record) or read_state(record, Deployment).build != host.build


def newer_version_needed(app: App, run: StoredRun) -> WorkflowMissing | None:
    """Why an engine with this app would leave the run for a newer build, whatever is deployed."""
    try:
        definition_for(app, run)
    except WorkflowMissing as missing:
        return missing if missing.newer else None
    return None


async def leave_or_stall(host: Host, lease: Lease, mismatch: ReplayMismatch) -> None:
    """Leave the run for a newer build, if one may come. Otherwise stall it."""
    now = host.table.now()
    state = lease.state._replace(crashed_wakes=0)
    since = state.mismatched_since or now
    may_wait = not state.stalls and now < since + ROLLOUT
    needs_newer_version = isinstance(mismatch, WorkflowMissing) and mismatch.newer
    needs_newer_code = needs_newer_version or isinstance(mismatch, OlderThanPatch)
    if may_wait and (needs_newer_code or await is_superseded(host)):
        # The pauses double, with no counter to store.
        pause = max(now - since, _SHORTEST_PAUSE)
        due_at = min(later(now, pause), later(since, ROLLOUT))
        await lease.release(Commit(state._replace(mismatched_since=since), due_at, "waiting"))
    else:
        await stall(host, lease, Commit(state), str(mismatch))
