"""Doing one thing to many runs: finding them, and working through them behind a progress bar."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from torpor.control.control import MAX_PAGE
from torpor.model.backend import Backend
from torpor.model.store import Status
from torpor.model.views import RunInfo, RunPage
from torpor_cli.output import err, search_progress

ACTIVE: tuple[Status, ...] = ("pending", "running", "waiting")
"""The statuses between which a run moves by itself."""
UNFINISHED: tuple[Status, ...] = (*ACTIVE, "suspended", "stalled")
FINISHED: tuple[Status, ...] = ("completed", "failed", "cancelled")
_AT_ONCE = 16


async def full_page(
    backend: Backend, limit: int, cursor: str | None, on_page: Callable[[int], None], **query: Any
) -> RunPage:
    """`limit` runs, or all that are left. A store may give a short page though there is more."""
    runs: list[RunInfo] = []
    while len(runs) < limit:
        page = await backend.runs(**query, cursor=cursor, limit=min(limit - len(runs), MAX_PAGE))
        runs += page.runs
        on_page(len(page.runs))
        cursor = page.cursor
        if cursor is None:
            break
    return RunPage(runs, cursor)


async def find_runs(backend: Backend, statuses: Sequence[Status], **query: Any) -> list[RunInfo]:
    """All the matches, newest first. Each status is listed by itself, so others cost nothing."""
    found: dict[str, RunInfo] = {}
    # A run that changes status between two listings is in neither, so list these twice.
    active = [status for status in statuses if status in ACTIVE]
    listed: list[Status | None] = [*statuses, *(active if len(active) > 1 else ())]
    if len(statuses) == len(UNFINISHED + FINISHED):
        listed = [None]
    with search_progress() as show:
        for status in listed:
            page = await full_page(backend, sys.maxsize, None, show, status=status, **query)
            found |= {run.id: run for run in page.runs}
    return sorted(found.values(), key=lambda run: run.created_at, reverse=True)


async def for_each(ids: Collection[str], label: str, act: Callable[[str], Awaitable[None]]) -> None:
    """Await `act(id)` for each id, several at once. The first exception stops them all."""
    remaining = iter(ids)
    bar = Progress(
        label,
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=err,
        transient=True,
        redirect_stdout=False,
        disable=not err.is_interactive or len(ids) < 2,
    )
    task = bar.add_task(label, total=len(ids))

    async def work() -> None:
        for id in remaining:
            await act(id)
            bar.advance(task)

    workers = [asyncio.create_task(work()) for _ in range(_AT_ONCE)]
    try:
        with bar:
            await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
