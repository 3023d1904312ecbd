"""What an instance does with a run that its code does not fit, while builds overlap.

During a rollout an old instance may get a run that a new one has taken further, or has come to
mend. That is no reason to stall the run. The old instance hands it back, again and again, until a
new one takes it.
"""

from torpor.control.table import StoredRun
from torpor.engine.conclusion import stall
from torpor.engine.host import Host
from torpor.engine.lease import Lease, RunCommit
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


def needs_newer_code(mismatch: ReplayMismatch) -> bool:
    """Whether the journal itself shows that a later build has worked the run."""
    needs_newer_version = isinstance(mismatch, WorkflowMissing) and mismatch.newer
    return needs_newer_version or isinstance(mismatch, OlderThanPatch)


async def leave_or_stall(
    host: Host, lease: Lease, commit: RunCommit, reason: str, *, expects_newer: bool = False
) -> bool:
    """Make the commit, and leave the run for a newer build if one may come. Otherwise stall it.

    False if a new message kept the commit out.
    """
    now = host.table.now()
    before = lease.state
    since = before.mismatched_since or now
    # A run that has stalled is left too once it is retried, as it is by each new build.
    may_wait = lease.record.status != "stalled" and now < since + ROLLOUT
    if not (may_wait and ((expects_newer and not before.stalls) or await is_superseded(host))):
        return await stall(host, lease, commit, reason)
    # The pauses double, with no counter to store.
    pause = max(now - since, _SHORTEST_PAUSE)
    due_at = min(later(now, pause), later(since, ROLLOUT))
    state = commit.state._replace(
        mismatched_since=since, stalls=before.stalls, hook_pending=before.hook_pending
    )
    return await lease.release(commit._replace(state=state, due_at=due_at, status="waiting"))
