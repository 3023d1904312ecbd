"""The record of a run's blobs, and removing them: with the run, at a restart, or as orphans."""

import contextlib
import re
from collections.abc import AsyncIterator

from torpor.control.table import Commit, StoredRun, Table, WriteConflict, retry_on_conflict
from torpor.model.blobs import BLOB, BlobsState, blobs_id
from torpor.model.buckets import Bucket, open_bucket
from torpor.model.errors import StoreError
from torpor.model.logs import log
from torpor.model.state import read_state
from torpor.model.store import Record
from torpor.model.times import later
from torpor.model.wrappers import setting

COLLECT_AFTER = 900
"""For how many seconds after the last sign of a write its objects are left alone."""

_LOOK_AGAIN_AFTER = 30 * 86_400
"""In seconds. A store's own TTL may delete a run, and tell nobody."""
_NAMED = re.compile(rf'\{{"\$":"{BLOB}","v":\["([^"]+)"')


def current_bucket(last_url: str = "URL") -> Bucket:
    """The one that `TORPOR_BLOBS` names. Raises `StoreError` if that is not set."""
    url = setting("TORPOR_BLOBS")
    if not url:
        raise StoreError(
            "The run has large values, and TORPOR_BLOBS is not set. Nothing was changed. "
            f"Set TORPOR_BLOBS={last_url}"
        )
    return open_bucket(url)


async def expect_orphans(table: Table, app: str, run_id: str) -> Record:
    """Have the run's blobs looked through later. Gives their record, which is made if need be."""

    async def write() -> Record:
        state = BlobsState(run_id, setting("TORPOR_BLOBS"))
        due_at = later(table.now(), COLLECT_AFTER)
        record = await table.load(blobs_id(run_id))
        if record is None:
            record, is_new = await table.create(blobs_id(run_id), "blobs", app, state, due_at)
            if is_new:
                return record
        state = state._replace(unknown=read_state(record, BlobsState).unknown)
        return (await table.commit(record, Commit(state, due_at))).record

    return await retry_on_conflict(write)


@contextlib.asynccontextmanager
async def deleting(table: Table, blobs: Record, run: StoredRun) -> AsyncIterator[None]:
    """Around the deletion of a run's record. Its blobs go afterwards, as a retry may yet win."""
    bucket, names = await _objects(table, blobs)
    blobs = await expect_orphans(table, blobs.app, run.record.id)
    yield
    if await table.load(run.record.id) is not None:
        return  # The id is in use again, so some of the objects may be the new run's.
    await table.retry_unavailable(bucket.delete, names)
    if run.state.forced:
        # Its worker may be in the middle of a write, so the folder is looked through once more.
        forgotten = read_state(blobs, BlobsState)._replace(run_id="")
        with contextlib.suppress(WriteConflict):
            await table.commit(blobs, Commit(forgotten, blobs.due_at))
    else:
        await table.delete(blobs)


@contextlib.asynccontextmanager
async def restarting(table: Table, run: Record) -> AsyncIterator[None]:
    """Around the commit that restarts a run. If that drops the journal, its blobs are removed.

    A rollback would bring the journal back, so in a transaction they are left to go as orphans.
    """
    blobs = await table.load(blobs_id(run.id))
    if blobs is not None:
        await expect_orphans(table, run.app, run.id)
    yield
    if blobs is None or table.may_roll_back:
        return
    try:
        bucket, names = await _objects(table, blobs)
        found = await table.load_again(run)
        if found is not None and found.incarnation != run.incarnation:
            current = f"{blobs.origin}/{found.incarnation}-"
            dropped = [name for name in names if not name.startswith(current)]
            await table.retry_unavailable(bucket.delete, dropped)
    except StoreError as error:
        log.warning("The old blobs of run %r are left for later: %s", run.id, error)


async def collect_orphans(table: Table, blobs: Record) -> None:
    """Remove the objects that the run's journal does not name. Raises `WriteConflict`.

    They are listed before the run is read. If no worker holds the run then, whoever wrote one of
    them has either committed its name, or never can.
    """
    state = read_state(blobs, BlobsState)
    bucket, names = await _objects(table, blobs)
    run = await table.load(state.run_id) if state.run_id else None
    named: set[str] = set()
    if run is not None:
        if StoredRun.of(run).state.holder is not None:
            await table.commit(blobs, Commit(state, later(table.now(), COLLECT_AFTER)))
            return
        async for pages in table.page_batches(run, 0, run.pages):
            named.update(name for page in pages for name in _NAMED.findall(page))
    # After a forced delete no run is read, though a new one may have the id. This finds it out.
    blobs, _ = await table.commit(blobs, Commit(state, blobs.due_at))
    orphans = [name for name in names if name.rpartition(".")[0] not in named]
    await table.retry_unavailable(bucket.delete, orphans)
    if named:
        await table.commit(blobs, Commit(state, later(table.now(), _LOOK_AGAIN_AFTER)))
    else:
        await table.delete(blobs)


async def _objects(table: Table, blobs: Record) -> tuple[Bucket, list[str]]:
    bucket = current_bucket(read_state(blobs, BlobsState).url)
    return bucket, await table.retry_unavailable(bucket.names, blobs.origin)
