"""Trying a run against other code, before it is deployed. No step runs, and nothing is written."""

import contextlib
import math
from typing import Any

from torpor.control.table import StoredRun, Table, retry_on_conflict
from torpor.control.unread import unread_in_inbox
from torpor.engine.live import LiveRun, outdated
from torpor.engine.resuming import resume
from torpor.model import journal as j
from torpor.model.errors import BadInput, NewerFormat
from torpor.model.store import FINAL
from torpor.model.values.scopes import local_classes
from torpor.replay.guard import GuardOptions
from torpor.replay.matching import ReplayMismatch
from torpor.replay.patches import Builds
from torpor.workflow.app import App
from torpor.workflow.outdated import change_of_own_class


async def find_mismatch(table: Table, app: App, id: str, build: str = "") -> ReplayMismatch | None:
    """Why the run would stall under this app. It only loads, and reads journal and inbox.

    With the app's `build`, it also finds a run that has taken a patch which this code predates.
    """

    async def replay() -> ReplayMismatch | None:
        record = await table.load(id)
        if record is None or record.status in FINAL:
            return None
        run = StoredRun.of(record)
        guard_options = GuardOptions(watched_turns=math.inf)
        try:
            live = await resume(table, app, run, guard_options, Builds(build))
            try:
                if run.state.rules >= 2:
                    with contextlib.suppress(NewerFormat):  # That run waits, but does not stall.
                        await _check_unread(table, run, live)
                return live.deadlock()
            finally:
                live.discard()
        except ReplayMismatch as mismatch:
            return mismatch

    return await retry_on_conflict(replay)


async def _check_unread(table: Table, run: StoredRun, live: LiveRun) -> None:
    """Raises `ReplayMismatch` for an unread signal or settlement whose class has changed."""
    for queue in live.ledger.signals.values():
        for signal in queue.values():
            _check_signal(live, signal)
    settled = {*live.ledger.settlements}
    async for _, message in unread_in_inbox(table, run, run.deferred):
        if message.kind == "signal":
            _check_signal(live, message)
        elif message.kind == "settle" and message.position not in settled:
            is_ours = message.name.startswith(live.incarnation)
            if is_ours and _settles(live, message):
                settled.add(message.position)


def _check_signal(live: LiveRun, signal: j.Message) -> None:
    execution = live.execution
    if waits := live.ledger.waits.get(signal.name):
        with contextlib.suppress(BadInput):
            live.fit(signal, execution.open[next(iter(waits))].call.work)
    elif change := change_of_own_class(signal.value, lambda: local_classes(execution.workflow)):
        raise outdated(signal, change)


def _settles(live: LiveRun, settlement: j.Message) -> bool:
    """Whether its promise would take it. Raises `ReplayMismatch` as a wake would."""
    try:
        if settlement.how == "ok":
            live.fit(settlement, live.execution.promise_types.get(settlement.position, Any))
    except BadInput:
        return False
    return True
