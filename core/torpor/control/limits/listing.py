"""The limits that are busy, as `client.limits()` shows them."""

from torpor.control.limits.allowance import Allowance
from torpor.control.limits.queue import Queue, Ticket
from torpor.control.table import Table, retry_on_conflict
from torpor.model import formats
from torpor.model.limits import LimitState, claims_of, limit_id
from torpor.model.state import read_state
from torpor.model.store import Query
from torpor.model.views import LimitInfo


async def busy_limits(table: Table, app: str | None, run_id: str | None) -> list[LimitInfo]:
    """Those with a holder or a waiter, or else those that one run waits for."""
    if run_id is None:
        ids = {record.id async for record in table.records(Query("limit", app))}
    else:
        record, state = await table.run(run_id)
        claims = claims_of(record, state.claims)
        waiting = [claim for claim in claims if claim.stage != "held" and not claim.is_leaving]
        ids = {limit_id(record.app, claim.name, claim.key_digest) for claim in waiting}
    found = [await retry_on_conflict(_describe, table, id, run_id) for id in ids]
    return sorted(filter(None, found), key=lambda info: (info.app, info.name, info.key))


async def is_at_rest(table: Table, id: str) -> bool:
    """Whether the limit's record will call no waiter until some run gives a place back."""
    record = await table.load(id)
    if record is None or not formats.is_readable(record):
        return True
    state = read_state(record, LimitState)
    has_plans = state.wake_at is not None or state.ask_at is not None
    all_are_held = all(holder.stage == "held" for holder in Allowance(state).holders.values())
    return all_are_held and not has_plans and record.inbox == state.counted


async def _describe(table: Table, id: str, run_id: str | None) -> LimitInfo | None:
    record = await table.load(id)
    if record is None or not formats.is_readable(record):
        return None
    state = read_state(record, LimitState)
    allowance = Allowance(state)
    holding = len(allowance.holders)
    waiters = await Queue(table, record, state).waiters()
    if allowance.numbers.concurrent is None:
        # A rate has no places. These have been called, and wait for their time.
        called = [
            Ticket(*who) for who, each in allowance.holders.items() if each.stage == "offered"
        ]
        holding -= len(called)
        waiters = called + waiters
    places = (place for place, waiter in enumerate(waiters, 1) if waiter.run_id == run_id)
    place = next(places, None)
    if not (holding or waiters) or (run_id is not None and place is None):
        return None
    return LimitInfo(record.app, record.workflow, state.key, holding, len(waiters), place)
