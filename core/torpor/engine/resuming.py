"""Bringing a run back into memory: from a cached copy if that will do, or else from its journal.

The journal is replayed as it is read, so a wake needs little more memory than the workflow does.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable

from torpor.control.reading import Amended, Batches, JournalReader
from torpor.control.table import StoredRun, Table
from torpor.engine.live import LiveRun
from torpor.model import journal as j
from torpor.model.journal_text import read_pages
from torpor.model.store import Record
from torpor.model.wrappers import setting
from torpor.replay.guard import GuardOptions
from torpor.replay.matching import ReplayMismatch
from torpor.replay.patches import Builds, OlderThanPatch, without_ignored_patches
from torpor.replay.turns import continues
from torpor.workflow.app import App, Definition


class WorkflowMissing(ReplayMismatch):
    """The app lacks the run's workflow, or that version of it."""

    def __init__(self, message: str, newer: bool) -> None:
        super().__init__(message)
        self.newer = newer


async def resume(
    table: Table,
    app: App,
    run: StoredRun,
    guard: GuardOptions,
    builds: Builds,
    cached: LiveRun | None = None,
) -> LiveRun:
    """Replay what `cached` has not seen, or else everything. Raises `ReplayMismatch`."""
    record, state = run
    if cached is not None and _is_earlier_copy(cached, run) and not state.accept:
        # After either of these, only a replay from the start can tell.
        with contextlib.suppress(ReplayMismatch, Amended):
            return await _replay(table, cached, run, _later_entries(table, record, cached.pages))
    elif cached is not None:
        cached.discard()
    definition = definition_for(app, run)
    reader = JournalReader(table, record)

    async def replay_all(batches: Batches) -> LiveRun:
        return await _replay(table, LiveRun(definition, run, guard, builds), run, batches)

    while True:  # At most twice, since a reader raises `Amended` only once.
        with contextlib.suppress(Amended):
            try:
                return await replay_all(reader.batches())
            except ReplayMismatch as mismatch:
                # This reads to the end, and so also meets any amendment that undoes the mismatch.
                ignored = await _ignored_patches(reader.batches())
                if ignored and not isinstance(mismatch, OlderThanPatch):
                    # Code that ignored a patch may have taken the old path.
                    with contextlib.suppress(ReplayMismatch):
                        return await replay_all(_without_patches(reader.batches(), ignored))
                raise


def definition_for(app: App, run: StoredRun) -> Definition:
    """The version of the workflow that the run follows. Raises `WorkflowMissing`."""
    name = run.record.workflow
    version = run.state.version
    versions = app.workflows.get(name)
    if not versions:
        raise WorkflowMissing(
            f'app "{app.name}" has no workflow {name}. Nothing was run or lost.\n'
            f'Roll back, or register it again: @app.workflow(name="{name}")',
            newer=False,
        )
    if version is not None and version not in versions:
        raise WorkflowMissing(
            f'app "{app.name}" has no version {version} of workflow {name}. Nothing was run or '
            "lost.\nRoll back, or register it again: "
            f'@app.workflow(name="{name}", version={version})',
            newer=version > max(versions),
        )
    return versions[version or max(versions)]


def _is_earlier_copy(cached: LiveRun, run: StoredRun) -> bool:
    record, state = run
    is_same_run = cached.incarnation == record.incarnation and cached.life == state.life
    return is_same_run and cached.pages <= record.pages


async def _replay(table: Table, live: LiveRun, run: StoredRun, batches: Batches) -> LiveRun:
    has_blobs = bool(setting("TORPOR_BLOBS"))
    if has_blobs:
        from torpor.engine import large_results

        batches = _noting_blobs(live, large_results.with_blobs(table, batches))
    try:
        async with contextlib.aclosing(batches):
            await live.replay(run, batches)
        if has_blobs:
            await large_results.fetch_held_outcomes(table, live.ledger)
    except BaseException:
        live.discard()
        raise
    return live


async def _noting_blobs(live: LiveRun, batches: Batches) -> Batches:
    async with contextlib.aclosing(batches):
        async for entries in batches:
            live.has_large_result |= any(map(j.holds_blob, entries))
            yield entries


async def _later_entries(table: Table, record: Record, start: int) -> Batches:
    """Those from page `start` on. Raises `Amended` if they change an earlier turn."""
    async for pages in table.page_batches(record, start, record.pages):
        entries = read_pages(pages)
        if not continues(entries):
            raise Amended
        yield entries


async def _ignored_patches(batches: Batches) -> Counter[str]:
    """By name, how many of the first `Patched` entries were ignored afterwards."""
    patches: list[j.Entry] = []
    async for entries in batches:
        patches += (entry for entry in entries if isinstance(entry, j.Patched | j.PatchIgnored))
    kept = without_ignored_patches(patches)
    return Counter() if kept is None else _count_patches(patches) - _count_patches(kept)


def _count_patches(entries: Iterable[j.Entry]) -> Counter[str]:
    return Counter(entry.name for entry in entries if type(entry) is j.Patched)


async def _without_patches(batches: Batches, to_drop: Counter[str]) -> Batches:
    async for entries in batches:
        kept = []
        for entry in entries:
            if type(entry) is j.Patched and to_drop[entry.name]:
                to_drop[entry.name] -= 1
            else:
                kept.append(entry)
        yield kept
