"""Finding a wait for a limit whose every place is held by something that encloses the waiter."""

from collections.abc import Iterable

from torpor.control.table import StoredRun, Table
from torpor.model import formats
from torpor.model.errors import LimitDeadlock
from torpor.model.limits import Claim, Terms, claims_of, digest_key
from torpor.model.state import Link


async def find_deadlock(
    table: Table, run: StoredRun, terms: Terms, enclosing: Iterable[Claim]
) -> LimitDeadlock | None:
    """The error, if the run's own `enclosing` claims and its ancestors' have all the places."""
    places = terms.numbers.concurrent
    if places is None:
        return None
    claims = [*enclosing, *await _held_by_ancestors(table, run)]
    wanted = terms.name, digest_key(terms.key)
    held = {
        claim.ticket
        for claim in claims
        if (claim.name, claim.key_digest) == wanted and claim.has_place and not claim.is_leaving
    }
    if len(held) < places:
        return None
    key = f" for the key {terms.key!r:.80}" if terms.key else ""
    return LimitDeadlock(
        f'Run "{run.record.id}" would wait for ever for limit {terms.name}{key}: every place is '
        "held by a ctx.hold() or a workflow that waits for this very call. Take the limit only "
        "once, or give the inner one another name or key."
    )


async def _held_by_ancestors(table: Table, run: StoredRun) -> list[Claim]:
    claims = []
    links = [Link(*fields) for fields in run.state.links]
    for link in links:
        record = await table.load(link.id)
        if record is None or record.incarnation != link.incarnation:
            continue
        if not formats.is_readable(record):
            continue
        state = StoredRun.of(record).state
        if record.app == run.record.app:
            own = claims_of(record, state.claims)
            claims += [claim for claim in own if claim.encloses(link.position)]
        links += [Link(*fields) for fields in state.links if Link(*fields) not in links]
    return claims
