"""The doctor's verbs. Each works on one app, or on all that the target has."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from typing import TypeVar

from torpor.control import starting
from torpor.control.directory import Directory
from torpor.control.doctor import trials, trouble
from torpor.control.doctor.notes import (
    FAR_SLEEP,
    SIGNAL,
    Notes,
    change_notes,
    notes_id,
    remove_checkup,
    stage_of,
)
from torpor.control.doctor.verdicts import Checkup
from torpor.control.messaging import Messaging
from torpor.control.table import Table
from torpor.model.checks import Diagnosis, Examination, Finding
from torpor.model.errors import BadInput, RunNotFound, StoreError, WorkflowNotFound
from torpor.model.names import CANARY, CANARY_PREFIX, check_id, deployment_id
from torpor.model.start import Start
from torpor.model.state import Deployment, read_state
from torpor.model.store import Record
from torpor.model.timer import Ring
from torpor.workflow.inputs import accept_unseen

T = TypeVar("T")

LONGEST_WAIT = 3600
_BACKDATED = 180
"""The notes are due this many seconds ago, since a sweep may look only at what is overdue."""
_KEPT = 300
"""For how many seconds a checkup outlasts its wait, before it expires."""


class Checkups:
    """The checkups that have one id. `hosted` are the apps whose code this process has."""

    def __init__(
        self, table: Table, directory: Directory, hosted: list[str], id: str, app: str | None
    ) -> None:
        self._table = table
        self._directory = directory
        self._hosted = hosted
        self._id = check_id(id, "A checkup's id", 64)
        self._app = None if app is None else check_id(app, "An app's name", 100)

    async def advance(self, wait: float, long: bool) -> list[str]:
        """Begin them if need be, and say what they wait for."""
        if not 0 < wait <= LONGEST_WAIT:
            raise BadInput(f"A checkup waits for more than 0 s, and up to {LONGEST_WAIT} s.")
        waits = await self._for_each(lambda app: self._advance(app, wait, long))
        return sorted({each for of_app in waits for each in of_app})

    async def diagnose(self) -> list[Diagnosis]:
        """What they have shown by now."""
        return await self._for_each(self._diagnose)

    async def end(self) -> None:
        """Remove all that they stored."""
        await self._for_each(lambda app: remove_checkup(self._table, self._canary_id(app)))

    async def _for_each(self, work: Callable[[str], Awaitable[T]]) -> list[T]:
        if self._app is None:
            apps = self._hosted or sorted(await self._directory.deployments())
        else:
            apps = [self._app] if await self._directory.deployment(self._app) else []
        if not apps:
            raise _not_deployed(self._app)
        # All must have ended before an error is raised, or one could write after the clean-up.
        tasks = [asyncio.ensure_future(work(app)) for app in apps]
        await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result() for task in tasks]

    def _canary_id(self, app: str) -> str:
        return f"{CANARY_PREFIX}{self._id}.{app}"

    async def _advance(self, app: str, wait: float, long: bool) -> list[str]:
        canary_id = self._canary_id(app)
        record = await self._table.load(notes_id(canary_id))
        if record is None:
            now = self._table.now()
            notes = Notes(wait, now + wait + _KEPT + (FAR_SLEEP + wait if long else 0), long)
            record, _ = await self._table.create(
                notes_id(canary_id), "checkup", app, notes, now - _BACKDATED
            )
        if await self._table.load(canary_id) is None:
            input = accept_unseen(CANARY, None, [long], {}, {})
            request = Start(canary_id, CANARY, [], {}, {})
            await starting.create_run(self._table, request, starting.CheckedStart(app, 1, input))
            await self._ring(app)
        checkup = await self._read(app)
        if checkup.notes.ring_error and checkup.canary.is_untouched:
            await self._ring(app)  # A new right can take a while to arrive.
        if stage_of(checkup.canary) == "signal" and not checkup.canary.record.inbox:
            await Messaging(self._table, self._directory).signal(canary_id, SIGNAL, None, None)
        return checkup.waiting_for

    async def _ring(self, app: str) -> None:
        """Unlike other rings, one that fails is kept for the report."""
        canary_id = self._canary_id(app)
        failure = None
        try:
            if timer := await self._directory.timer(app):
                await timer.ring(Ring(canary_id, None), self._table.now())
        except Exception as error:
            failure = trials.describe(error)
        await change_notes(self._table, canary_id, lambda it: it._replace(ring_error=failure))

    async def _read(self, app: str) -> Checkup:
        # The canary is read first, since each note is written before the stage that it is about.
        canary = await self._table.run(self._canary_id(app))
        record = await self._notes_record(app)
        notes = read_state(record, Notes)
        deployed = await self._table.load(deployment_id(app))
        if deployed is None:
            raise _not_deployed(app)
        return Checkup(
            notes,
            canary,
            trials.from_stored(notes.examination) if notes.examination else Examination(),
            has_timer=read_state(deployed, Deployment).timer is not None,
            first_deployed_at=deployed.created_at,
            began_at=record.created_at,
            now=self._table.now(),
        )

    async def _notes_record(self, app: str) -> Record:
        record = await self._table.load(notes_id(self._canary_id(app)))
        if record is None:
            raise RunNotFound(f'The checkup "{self._id}" has ended.')
        return record

    async def _diagnose(self, app: str) -> Diagnosis:
        checkup = await self._read(app)
        if checkup.notes.examination is None:
            checkup = checkup._replace(examination=await self._examine_here(app, checkup.notes))
        findings = [*checkup.findings(), *checkup.examination.findings]
        for check, find in (("overdue", trouble.find_overdue), ("stalled", trouble.find_stalled)):
            try:
                findings.append(await find(self._table, app))
            except StoreError as error:
                findings.append(Finding(check, "fault", f"Cannot look for such runs. {error}"))
        return Diagnosis(app, findings, checkup.examination.url, checkup.fix_for("url"))

    async def _examine_here(self, app: str, notes: Notes) -> Examination:
        """No function has run the canary's step, so this process tries what it can."""
        try:
            timer = await self._directory.timer(app)
        except Exception:
            timer = None  # The notes have that error already.
        examination = await trials.examine(self._table, timer, app, self._canary_id(app), notes)
        if app in self._hosted:
            return examination
        # That this process has a right says nothing of the function's.
        kept = [
            it for it in examination.findings if (it.check, it.verdict) != ("permissions", "ok")
        ]
        return dataclasses.replace(examination, findings=kept)


def _not_deployed(app: str | None) -> WorkflowNotFound:
    which = "any app" if app is None else f'app "{app}"'
    return WorkflowNotFound(f"No function or worker has run {which} on this store yet.")
