"""When a record has waited so long for its wake that nothing may be working its app.

No worker says that it is alive. The sign is in the store: work is due, and stays due.
"""

from torpor.control.table import StoredRun
from torpor.model.store import FINAL

AFTER_A_RING = 5
"""In seconds. A start or a message is rung at once."""
AFTER_A_TIMER = 90
"""In seconds. A timer may be a minute late, and by now a sweep would have made up for it."""


def has_new_message(run: StoredRun) -> bool:
    """Whether it has a message that no wake has looked at."""
    return run.record.status not in FINAL and run.record.inbox > run.inbox_scanned


def overdue_since(run: StoredRun, now: float) -> float | None:
    """When the run fell due, if it should have been woken by now."""
    record, state = run
    if record.due_at is None or record.status in FINAL:
        return None
    # A client may date the due time back, and a message makes even a leased run due.
    due_at = max(record.due_at, state.at, state.lease if state.holder else 0)
    is_put_off = record.status == "stalled" or run.begins_at is not None
    was_rung = not is_put_off and (record.status == "pending" or has_new_message(run))
    patience = AFTER_A_RING if was_rung else AFTER_A_TIMER
    return due_at if now - due_at > patience else None
