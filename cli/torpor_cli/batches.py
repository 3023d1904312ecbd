"""Doing one thing to many runs: finding them, and working through them behind a progress bar."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from torpor.model.backend import Backend
from torpor.model.store import Status
from torpor.model.views import RunInfo
from torpor_cli.output import err, looking
from torpor_cli.target import every_run

ACTIVE: tuple[Status, ...] = ("pending", "running", "waiting")
"""The statuses between which a run moves by itself."""
UNFINISHED: tuple[Status, ...] = (*ACTIVE, "suspended", "stalled")
FINISHED: tuple[Status, ...] = ("completed", "failed", "cancelled")
_AT_ONCE = 16


async def find_runs(backend: Backend, statuses: Sequence[Status], **query: Any) -> list[RunInfo]:
    """By status, so that finished runs cost nothing when unfinished ones are wanted."""
    found: dict[str, RunInfo] = {}
    # A run that changes status between two listings is in neither, so list these twice.
    active = [status for status in statuses if status in ACTIVE]
    listed: list[Status | None] = [*statuses, *(active if len(active) > 1 else ())]
    if len(statuses) == len(UNFINISHED + FINISHED):
        listed = [None]
    with looking() as show:
        for status in listed:
            async for run in every_run(backend, show, status=status, **query):
                found[run.id] = run
    return sorted(found.values(), key=lambda run: run.created_at, reverse=True)


async def for_each(ids: Collection[str], label: str, act: Callable[[str], Awaitable[None]]) -> None:
    """The first exception stops it."""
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
