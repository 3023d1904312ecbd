"""Giving the runs that were stored in format 1 the labels that lead from a parent to them.

An app's deployment records how far this has got. Its wakes do the work in the background, a page at
a time. A call that needs the labels sooner finishes the work itself, so it never misses a run.
"""

import re

from torpor.control.directory import Directory
from torpor.control.table import Commit, StoredRun, Table, WriteConflict, retry_on_conflict
from torpor.model import formats
from torpor.model.labels import FAMILY, UNTRACED, labelled
from torpor.model.lineage import CLOCK_SLACK, labels_by_ids
from torpor.model.names import deployment_id
from torpor.model.state import Deployment, read_state
from torpor.model.store import Query, Record
from torpor.model.timer import Ring

_RUNS_AT_ONCE = 200
_MOST_GENERATIONS = 50
_MADE_UP_ID = re.compile(r"(.+)\.[0-9a-f]{16}\.[0-9]+")
"""What `child_id` gives. It begins with the parent's id."""


class Backfill:
    """Labels the runs of format 1. Any number of processes may do so at once, and any may die."""

    def __init__(self, table: Table, directory: Directory) -> None:
        self._table = table
        self._directory = directory
        self._is_finished = False

    async def finish(self) -> None:
        """Return once the runs of every app have their labels."""
        if self._is_finished:
            return
        deployments = await self._directory.deployments()
        for app, deployment in deployments.items():
            is_labelled = deployment.labelled
            while not is_labelled:
                is_labelled = await retry_on_conflict(self._save_next_page, app)
        self._is_finished = bool(deployments)

    async def next_page(self, app: str, deployment: Deployment) -> Deployment:
        """Label one more page of the app's runs, and give the state that says so."""
        if deployment.labelled:
            return deployment
        table = self._table
        listed, cursor = await table.retry_unavailable(
            table.store.list, Query("run", app), deployment.label_cursor, _RUNS_AT_ONCE
        )
        for record in listed:
            if _lacks_labels(record):
                await retry_on_conflict(self._label, record.id)
        return deployment._replace(labelled=cursor is None, label_cursor=cursor)

    async def _save_next_page(self, app: str) -> bool:
        record = await self._table.load(deployment_id(app))
        if record is None:
            return True
        before = read_state(record, Deployment)
        after = await self.next_page(app, before)
        if after != before:
            written = await self._table.commit(record, Commit(after, record.due_at))
            await self._ring(written.record)
        return after.labelled

    async def _label(self, id: str) -> None:
        record = await self._table.load(id)
        if record is None or not _lacks_labels(record):
            return
        run = StoredRun.of(record)
        ancestors = await self._ancestors(run)
        labels = labels_by_ids(ancestors)
        topmost = await self._table.load(ancestors[0])
        if topmost is None or topmost.created_at > record.created_at + CLOCK_SLACK:
            labels.append(UNTRACED)
        # As a renewal, so that a worker which is in the middle of a step keeps the run.
        commit = Commit(run.state, record.due_at, check_inbox=True, only_renews=True, labels=labels)
        written = await self._table.commit(record, commit)
        if not written.applied:
            raise WriteConflict
        await self._ring(written.record)

    async def _ancestors(self, run: StoredRun) -> list[str]:
        """Their ids, from the top down, as far as they can still be told."""
        ids: list[str] = []
        id = run.state.parent
        while id is not None and len(ids) < _MOST_GENERATIONS:
            ids.insert(0, id)
            record = await self._table.load(id)
            if record is None or not formats.is_readable(record):
                made_up = _MADE_UP_ID.fullmatch(id)
                id = made_up[1] if made_up else None
            elif record.created_at > run.record.created_at + CLOCK_SLACK:
                break  # The id has been used again.
            elif family := labelled(record, FAMILY):
                return [*family, *filter(None, [StoredRun.of(record).state.parent]), *ids]
            else:
                id = StoredRun.of(record).state.parent
        return ids

    async def _ring(self, record: Record) -> None:
        """Ring again after a commit, which has made the earlier ring stale."""
        if record.due_at is not None:
            await self._directory.ring(record.app, Ring.current(record), record.due_at)


def _lacks_labels(record: Record) -> bool:
    if record.labels or not formats.is_readable(record):
        return False
    return StoredRun.of(record).state.parent is not None
