"""Trying each thing that an app needs of its platform, with the rights of this process.

A store's and a timer's errors already name the right or the index that is missing, and how to add
it. So a trial only has to make the call, and keep the error.
"""

import asyncio
import dataclasses
import functools
import itertools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from torpor.control.doctor.notes import Notes, remove_record, scratch_id
from torpor.control.table import Commit, Table
from torpor.model import journal as j
from torpor.model.checks import Examinable, Examination, Finding
from torpor.model.errors import StoreUnavailable, TorporError
from torpor.model.failures import describe_error, encode_error
from torpor.model.journal_text import write_message
from torpor.model.labels import TAG
from torpor.model.names import CANARY
from torpor.model.store import Query
from torpor.model.timer import Ring, Timer
from torpor.model.wrappers import setting, unwrapped

Trial = Callable[[], Awaitable[object]]

_PATIENCE = 20
"""The seconds that one trial may take."""
_LABEL = TAG + CANARY
_LONGEST_TEXT = 2000


async def examine(
    table: Table,
    timer: Timer | None,
    app: str,
    canary_id: str,
    notes: Notes,
    enter_lifespan: Trial | None = None,
) -> Examination:
    """Make every trial, and add the platform's own checks. A failure is a finding, not an error."""
    writes: list[Trial] = [functools.partial(_try_writes, table, app, canary_id, notes)]
    if timer is not None:
        # No record has this id when the ring comes, and a ring for none is harmless.
        ring = Ring(f"{scratch_id(canary_id)}/ring", None)
        writes.append(functools.partial(timer.ring, ring, table.now()))
    if bucket := setting("TORPOR_BLOBS"):
        writes.append(functools.partial(_try_bucket, bucket, table.token()))
    checks = [
        _check("permissions", "Every kind of read and write is allowed.", writes),
        _check("indexes", "Every listing can be read.", _queries(table, app)),
    ]
    if enter_lifespan is not None:
        checks.append(_check("lifespan", "It starts.", [enter_lifespan]))
    platform, found = await asyncio.gather(
        _ask_platform(app, unwrapped(table.store), timer), asyncio.gather(*checks)
    )
    return dataclasses.replace(platform, findings=[*itertools.chain(*found), *platform.findings])


def to_stored(examination: Examination) -> dict[str, Any]:
    """Its fields, as plain JSON."""
    return dataclasses.asdict(examination)


def from_stored(fields: Mapping[str, Any]) -> Examination:
    """The reverse of `to_stored`."""
    findings = [Finding(**finding) for finding in fields["findings"]]
    return Examination(**{**fields, "findings": findings})


def describe(error: Exception) -> str:
    """An error's text, without the credentials that a library's error may show."""
    if isinstance(error, TimeoutError):
        return "It did not answer in time."
    text = str(error) if isinstance(error, TorporError) else describe_error(encode_error(error))
    return text[:_LONGEST_TEXT]


async def _check(name: str, success: str, trials: list[Trial]) -> list[Finding]:
    """One fault for each different error, or else one finding that all is well."""
    errors = dict.fromkeys(filter(None, await asyncio.gather(*map(_error_of, trials))))
    return [Finding(name, "fault", error) for error in errors] or [Finding(name, "ok", success)]


async def _error_of(trial: Trial) -> str | None:
    try:
        async with asyncio.timeout(_PATIENCE):
            try:
                await trial()
            except StoreUnavailable:  # One passing fault is no finding.
                await asyncio.sleep(0.5)
                await trial()
    except Exception as error:
        return describe(error)
    return None


async def _ask_platform(app: str, *parts: object) -> Examination:
    """What the parts say, in one. Where two say a thing, the later one counts."""
    told: list[Examination] = []

    async def ask(part: Examinable) -> None:
        told.append(await part.examine(app))

    for part in parts:
        if not isinstance(part, Examinable):
            continue
        error = await _error_of(functools.partial(ask, part))
        if error:
            told.append(Examination([Finding("platform", "fault", error)]))
    return functools.reduce(_merged, told, Examination())


def _merged(first: Examination, second: Examination) -> Examination:
    return Examination(
        [*first.findings, *second.findings],
        {**first.fixes, **second.fixes},
        second.url or first.url,
        second.sweep_every or first.sweep_every,
        second.sweep_begins_within or first.sweep_begins_within,
    )


def _queries(table: Table, app: str) -> list[Trial]:
    """Some stores have an index for each combination of filters."""
    store = table.store
    combinations = itertools.product((None, app), (None, "stalled"), (None, CANARY), (None, _LABEL))
    queries = [Query("run", *filters) for filters in combinations]  # type: ignore[arg-type]
    return [
        *(functools.partial(store.list, query, None, 1) for query in queries),
        functools.partial(store.count, Query("run", app, workflow=CANARY), None),
        functools.partial(store.due, app, table.now(), 1),
        functools.partial(store.backlog, app, table.now(), 1),
    ]


async def _try_writes(table: Table, app: str, canary_id: str, notes: Notes) -> None:
    id = scratch_id(canary_id)
    state = Notes(notes.wait, notes.expires_at)
    due_at = state.expires_at
    page = [j.Started(None)]
    record, _ = await table.create(id, "checkup", app, state, due_at, "", page, labels=[_LABEL])
    try:
        record, _ = await table.commit(record, Commit(state, due_at, entries=page))
        await table.pages(record, 0, record.pages)
        message = write_message(j.Message("signal", table.now()))
        await table.store.append(record, table.token(), message, due_at=due_at, below=None)
        await table.store.read_inbox(record._replace(inbox=1), 0, 1)
    finally:
        await remove_record(table, id)


async def _try_bucket(url: str, folder: str) -> None:
    from torpor.model.buckets import open_bucket

    bucket = open_bucket(url)
    name = f"{folder}/doctor"
    await bucket.put(name, b"canary")
    try:
        await bucket.get(name)
        await bucket.names(folder)
    finally:
        await bucket.delete([name])
