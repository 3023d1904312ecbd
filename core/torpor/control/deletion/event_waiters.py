"""Taking a run that is being deleted out of the queues of events, which hold its id.

Nothing can be taken from the middle of an inbox, so the other waiters are moved to the back. A long
queue is left to a review that is made due at once, and that serves any number of deletes.
"""

from torpor.control.batches import in_parallel
from torpor.control.events import BATCH, Events, StoredEvent
from torpor.control.table import Commit, Table, retry_on_conflict
from torpor.model import journal as j
from torpor.model.journal_text import read_pages
from torpor.model.store import Record
from torpor.model.talk import event_id


async def remove_waiters(table: Table, events: Events, run: Record) -> None:
    """Take an ended run out of every queue. Safe to repeat. Raises `WriteConflict`."""
    for name in await _unanswered_waits(table, run):
        await retry_on_conflict(_remove, table, events, event_id(run.app, name), run.id)


async def _unanswered_waits(table: Table, run: Record) -> set[str]:
    names: dict[int, str] = {}
    async for pages in table.page_batches(run, 0, run.pages):
        # Most pages have no such wait, and are not worth parsing.
        for entry in read_pages([page for page in pages if '"event"' in page]):
            if type(entry) is j.Called and entry.kind == "event":
                names[entry.position] = entry.name
            elif type(entry) is j.Settled and entry.how == "ok":
                names.pop(entry.position, None)
    return set(names.values())


async def _remove(table: Table, events: Events, id: str, run_id: str) -> None:
    record = await table.load(id)
    if record is None:
        return
    event = StoredEvent.of(record)
    if not event.queued:
        return
    if event.queued > BATCH:
        if event.is_open:  # Otherwise its waiters are being told, which empties the queue.
            review = event.state._replace(review_to=record.inbox, survivors=0)
            await table.commit(record, Commit(review, table.now()))
        return
    if not event.is_open:
        await events.finish_telling(event)
        return
    waiters = await events.next_waiters(record, BATCH)
    others = [waiter for waiter in waiters if waiter.link.id != run_id]
    if len(others) == len(waiters):
        return
    review_at = record.due_at or table.now()
    await in_parallel(events.enqueue(record, each, review_at) for each in others)
    read = record.inbox_read + len(waiters)
    record = record._replace(inbox=record.inbox + len(others))
    await table.commit(record, Commit(event.state, review_at, inbox_read=read))
