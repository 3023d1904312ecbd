"""Trying a run against other code, before it is deployed. No step runs, and nothing is written."""

import math

from torpor.control.table import StoredRun, Table, retry_on_conflict
from torpor.engine.live import LiveRun
from torpor.model.store import FINAL
from torpor.replay.guard import GuardOptions
from torpor.replay.matching import ReplayMismatch
from torpor.replay.patches import Builds
from torpor.workflow.app import App


async def find_mismatch(table: Table, app: App, id: str, build: str = "") -> ReplayMismatch | None:
    """Why the run would stall under this app. It calls only `load` and `read_journal`.

    With the app's `build`, it also finds a run that has taken a patch which this code predates.
    """

    async def replay() -> ReplayMismatch | None:
        record = await table.load(id)
        if record is None or record.status in FINAL:
            return None
        try:
            guard_options = GuardOptions(watched_turns=math.inf)
            live = await LiveRun.resume(
                table, app, StoredRun.of(record), guard_options, Builds(build)
            )
        except ReplayMismatch as mismatch:
            return mismatch
        deadlock = live.deadlock()
        live.discard()
        return deadlock

    return await retry_on_conflict(replay)
