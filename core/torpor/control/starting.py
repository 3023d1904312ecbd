"""Starting a run, or reconnecting to the one that has its id."""

from typing import Any, NamedTuple

from torpor.control.deletion.erasure_notes import LOOK_WITHIN
from torpor.control.directory import Directory
from torpor.control.table import StoredRun, Table, retry_on_conflict
from torpor.model import journal as j
from torpor.model.errors import RunConflict
from torpor.model.labels import TAG
from torpor.model.lineage import lineage_below
from torpor.model.names import check_app_name, check_id
from torpor.model.start import Start
from torpor.model.state import RULES, Link, RunState
from torpor.model.store import Record
from torpor.model.timer import Ring
from torpor.model.times import later
from torpor.workflow.app import App
from torpor.workflow.inputs import accept_unseen, input_digest, same_input


class CheckedStart(NamedTuple):
    """Where a request to start leads, and its arguments as they are stored."""

    app: str
    version: int | None
    input: Any


async def accept(directory: Directory, request: Start, code: App | None) -> CheckedStart:
    """Check a request against the code, or else the deployment.

    Raises:
        BadInput: An argument does not fit.
        WorkflowNotFound: No app has that workflow, or more than one has.
        MissingKey: The app is encrypted with a key that this process lacks.
    """
    name = check_id(request.workflow, "A workflow's name")
    given = request.args, request.kwargs, request.text
    if code is not None:
        await directory.check_key(code.name)
        definition = code.latest(name)
        return CheckedStart(code.name, definition.version, definition.inputs.accept_encoded(*given))
    app = None if request.app is None else check_app_name(request.app)
    deployed = await directory.find(name, app)
    if deployed is None:
        return CheckedStart(app or "", None, accept_unseen(name, None, *given))
    input = accept_unseen(name, deployed.parameters, *given)
    return CheckedStart(deployed.app, max(deployed.versions), input)


async def start(
    table: Table,
    directory: Directory,
    request: Start,
    code: App | None,
    parent: Record | None = None,
    link: Link | None = None,
) -> tuple[StoredRun, bool]:
    """The run, and whether it is new."""
    id = check_id(request.id)
    accepted = await accept(directory, request, code)
    app = accepted.app

    async def create() -> tuple[StoredRun, bool]:
        now = table.now()
        run, new = await create_run(table, request, accepted, parent, link)
        record = run.record
        if not new:
            check_same_workflow(run, app, request.workflow)
            await _check_same_input(table, run, accepted.input)
        if run.begins_at is not None and record.due_at is not None:
            await directory.ring(app, Ring.current(record), record.due_at)
        elif record.status == "pending":
            await directory.ring(app, Ring(id, None), now)
        return run, new

    return await retry_on_conflict(create)


async def create_run(
    table: Table,
    request: Start,
    accepted: CheckedStart,
    parent: Record | None = None,
    link: Link | None = None,
    *,
    signal_within: float = 0,
) -> tuple[StoredRun, bool]:
    """Store the run, or find the one that has its id, and ring nothing. True if it is new.

    With `signal_within`, it is started for a signal, which has so many seconds to make it due.
    """
    options = request.options
    lineage = lineage_below(parent)
    now = table.now()
    state = RunState(
        table.token(16),
        [input_digest(accepted.input)],
        now,
        accepted.version,
        lineage.parent,
        [link] if link else [],
        rules=RULES,
        ancestors=lineage.ancestors,
        parent_mark=lineage.parent_mark,
        owed_signal=0 if signal_within > 0 else None,
    )
    due_at = later(now, options.delay or signal_within)
    if options.delay:
        state = state.delayed_until(due_at)
    if parent is not None:
        due_at = min(due_at, later(now, LOOK_WITHIN))
    record, new = await table.create(
        request.id,
        "run",
        accepted.app,
        state,
        due_at,
        request.workflow,
        [j.Started(accepted.input)],
        labels=[*(TAG + tag for tag in options.tags), *lineage.labels],
        priority=options.priority,
    )
    is_as_written = new and record.revision == 0
    return StoredRun(record, state) if is_as_written else StoredRun.of(record), new


def check_is_whole(run: StoredRun) -> None:
    """Raises `RunConflict` if the run is a fork that may yet be deleted and made again."""
    id = run.record.id
    if run.state.copying and run.state.forced:
        raise RunConflict(f'Run "{id}" is a fork that was cancelled as it was made. Delete it.')
    if run.state.copying:
        raise RunConflict(f'Run "{id}" is a fork that is still being made. Try again.')


def check_same_workflow(run: StoredRun, app: str, name: str) -> None:
    """Raises `RunConflict` unless it is a whole run of this workflow."""
    check_is_whole(run)
    record = run.record
    if (record.app, record.workflow) != (app, name):
        raise RunConflict(
            f'Run "{record.id}" exists already, of workflow {record.workflow} in app '
            f'"{record.app}". Choose another id.'
        )


async def _check_same_input(table: Table, run: StoredRun, input: Any) -> None:
    record, state = run
    if input_digest(input) in state.inputs:
        return
    if record.incarnation == record.origin:
        for entry in await table.entries(record, 0, min(record.pages, 2)):
            recorded = entry.input if isinstance(entry, j.Started | j.Began) else None
            if recorded is not None and same_input(recorded, input):
                return
    raise RunConflict(
        f'Run "{record.id}" exists already, with other input. Give the same input to reconnect '
        "to it, or choose another id."
    )
