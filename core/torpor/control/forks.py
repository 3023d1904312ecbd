"""Forking a run: storing a new one whose journal is the start of another's.

A small journal is stored with the new record, in one write. A large one takes a commit for each
page. Until the last of them the record is marked as `copying`, and is leased, so no worker starts
it, and it takes no message. The copier renews the lease as it works. If it dies, the lease ends,
and the wake that follows deletes the record.

The record is stored before any blob is copied. So the id is the fork's by then, and the clean-up of
an earlier run with that id cannot take the copies for that run's.
"""

import contextlib
from collections.abc import AsyncIterator

from torpor.control.directory import Directory
from torpor.control.fork_point import ForkPoint
from torpor.control.starting import check_is_whole
from torpor.control.table import Commit, StoredRun, Table, WriteConflict
from torpor.model import journal as j
from torpor.model.errors import BadInput, RunConflict, StoreError
from torpor.model.forks import Forebear, forebears_before, forebears_of
from torpor.model.journal_text import size_of
from torpor.model.labels import TAG, tags_of
from torpor.model.state import RunState
from torpor.model.store import Record
from torpor.model.timer import Ring
from torpor.model.times import later

_PAGE_SIZE = 1024 * 1024
_PAGE_ENTRIES = 5000
_COPIER = "fork"
_LEASE = 120
_RENEW_AFTER = 10
_MAX_FOREBEARS = 50


async def fork(table: Table, directory: Directory, run: StoredRun, at: int, new_id: str) -> None:
    """Make the fork, unless this very fork exists. Raises `WriteConflict` if `run` has gone."""
    if type(at) is not int or at < 1:
        raise BadInput(
            f"at={at!r:.80}: it must be a call's position, from 1, as `torpor show` numbers them."
        )
    record, state = run
    new_state = RunState(
        seed=table.token(16),
        inputs=state.inputs,
        at=table.now(),
        version=state.version,
        rules=state.rules,
        forebears=_forebears(run, at),
    )
    point = ForkPoint(table, record, at)
    await point.check()
    copy = _Copy(table, record, new_id, new_state._replace(forked_from=[record.incarnation, at]))
    try:
        made = await copy.write(point)
    except (WriteConflict, StoreError):
        await copy.abandon()
        raise
    if made.status == "pending":
        await directory.ring(record.app, Ring(new_id, None), table.now())


def _forebears(run: StoredRun, at: int) -> list[Forebear]:
    check_is_whole(run)
    record, state = run
    itself = Forebear(at, record.id, state.seed, record.incarnation)
    forebears = forebears_before(at, [*forebears_of(record, state), itself])
    if len(forebears) > _MAX_FOREBEARS:
        raise BadInput(
            f'Run "{record.id}" is the last of {_MAX_FOREBEARS} forks, each of the one before, '
            "which is the limit. Fork an earlier one, or at an earlier position."
        )
    return forebears


class _Copy:
    """The new run, as it is written."""

    def __init__(self, table: Table, original: Record, id: str, state: RunState) -> None:
        self._table = table
        self._original = original
        self._id = id
        self._state = state
        self._record: Record | None = None

    async def write(self, point: ForkPoint) -> Record:
        """Store every page, and give the finished record."""
        table = self._table
        async for page, is_last in _pages(point.entries(self._renew_lease)):
            if any(map(j.holds_blob, page)):
                from torpor.control.blobs import copy_blobs

                page = await copy_blobs(
                    table, self._original.app, self._id, page, self._renew_lease
                )
            if any(type(entry) is j.Reported for entry in page):
                number = self._record.pages if self._record else 0
                self._state = self._state._replace(progress=number)
            self._state = self._state._replace(at=table.now())
            state = self._state if is_last else _leased(self._state)
            due_at = state.at if is_last else state.lease
            if self._record is not None:
                await self._add(self._record, Commit(state, due_at, entries=page))
            elif earlier := await self._create(state, due_at, page):
                return earlier
        assert self._record is not None
        return self._record

    async def abandon(self) -> None:
        """Delete what has been written. If that fails, the end of the lease will."""
        if self._record is not None:
            with contextlib.suppress(StoreError):
                await self._table.delete(self._record)

    async def _renew_lease(self) -> None:
        """Raises `RunConflict` if the record is no longer this call's."""
        now = self._table.now()
        if self._record is not None and now >= self._state.at + _RENEW_AFTER:
            self._state = self._state._replace(at=now)
            state = _leased(self._state)
            await self._add(self._record, Commit(state, state.lease))

    async def _create(self, state: RunState, due_at: float, page: list[j.Entry]) -> Record | None:
        """Gives a record only if an earlier call has made this same fork."""
        original = self._original
        while True:
            record, is_new = await self._table.create(
                self._id,
                "run",
                original.app,
                state,
                due_at,
                original.workflow,
                page,
                labels=[TAG + tag for tag in tags_of(original)],
                priority=original.priority,
            )
            if is_new:
                self._record = record
                return None
            found = StoredRun.of(record).state
            if [*found.forked_from] != [*state.forked_from]:
                raise RunConflict(
                    f'Run "{self._id}" exists already, and is not this fork. Choose another id.'
                )
            if not found.copying:
                return record
            await self._table.delete(record)  # That call was cut off, and this one repeats it.

    async def _add(self, record: Record, commit: Commit[RunState]) -> None:
        try:
            self._record, _ = await self._table.commit(record, commit)
        except WriteConflict:
            # If the reply to the last commit was lost, a worker may have begun the fork since.
            found = await self._table.load(self._id)
            if not found or found.origin != record.origin or StoredRun.of(found).state.copying:
                raise RunConflict(
                    f'Run "{self._id}" was cancelled, deleted or forked again as it was being made.'
                ) from None
            self._record = found


def _leased(state: RunState) -> RunState:
    return state._replace(copying=True, holder=_COPIER, lease=later(state.at, _LEASE))


async def _pages(entries: AsyncIterator[j.Entry]) -> AsyncIterator[tuple[list[j.Entry], bool]]:
    """The entries in pages of bounded size, each with whether it is the last.

    The first page names no blob.
    """
    page: list[j.Entry] = []
    size = 0
    is_first = True
    async for entry in entries:
        is_full = size >= _PAGE_SIZE or len(page) == _PAGE_ENTRIES
        if is_full or (is_first and j.holds_blob(entry)):
            yield page, False
            is_first = False
            page = []
            size = 0
        page.append(entry)
        size += size_of(entry)
    yield page, True
