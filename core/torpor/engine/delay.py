"""Keeping a delayed run asleep until its time.

A delayed run is stored at once, and is due when it is to begin. A message makes it due sooner. The
wake then only puts the due time back: it runs no code, and leaves the message in the inbox, where
the run finds it when it begins. A run that has started afresh is also woken once in this way, to
give back the places that it had under limits.
"""

from torpor.control.table import Commit, StoredRun
from torpor.engine.host import Host
from torpor.engine.kinds import WakeRequest, handle_early_ring
from torpor.model.limits import claims_of


async def keep_delayed(host: Host, request: WakeRequest, run: StoredRun) -> None:
    """Deal with a ring for a run whose `begins_at` has not come. Raises `WriteConflict`."""
    if run.record.due_at == run.begins_at:
        await handle_early_ring(host, request)
    else:
        await host.control.lifecycle.give_back_places(run)
        # A run that waits for its turn under a rate comes here too, and keeps its claims.
        claims = claims_of(run.record, run.state.claims)
        state = run.state._replace(claims=[claim for claim in claims if not claim.is_leaving])
        written = await host.table.commit(run.record, Commit(state, run.begins_at))
        await host.ring(written.record)
