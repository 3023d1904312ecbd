"""Starting a run, or reconnecting to the one that has its id."""

from typing import Any, NamedTuple

from torpor.control.directory import Directory
from torpor.control.table import StoredRun, Table, retry_on_conflict
from torpor.model import journal as j
from torpor.model.backend import Start
from torpor.model.errors import RunConflict
from torpor.model.labels import TAG
from torpor.model.lineage import lineage_below
from torpor.model.names import check_id
from torpor.model.state import RULES, Link, RunState
from torpor.model.store import Record
from torpor.model.timer import Ring
from torpor.model.times import later
from torpor.workflow.app import App
from torpor.workflow.inputs import accept_unseen, input_digest, same_input


class Accepted(NamedTuple):
    """Where a request to start leads, and its arguments as they are stored."""

    app: str
    version: int | None
    input: Any


async def accept(directory: Directory, request: Start, code: App | None) -> Accepted:
    """Check a request against the code, or else the deployment.

    Raises:
        BadInput: An argument does not fit.
        WorkflowNotFound: No app has that workflow, or more than one has.
    """
    name = check_id(request.workflow, "A workflow's name")
    given = request.args, request.kwargs, request.text
    if code is not None:
        definition = code.latest(name)
        return Accepted(code.name, definition.version, definition.inputs.accept_encoded(*given))
    deployed = await directory.find(name, request.app and check_id(request.app, "app="))
    if deployed is None:
        return Accepted(request.app or "", None, accept_unseen(name, None, *given))
    input = accept_unseen(name, deployed.parameters, *given)
    return Accepted(deployed.app, max(deployed.versions), input)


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
    app, version, input = await accept(directory, request, code)
    name = request.workflow
    options = request.options
    lineage = lineage_below(parent)
    labels = [*(TAG + tag for tag in options.tags), *lineage.labels]

    async def create() -> tuple[StoredRun, bool]:
        now = table.now()
        links = [link] if link else []
        state = RunState(
            table.token(16),
            [input_digest(input)],
            now,
            version,
            lineage.parent,
            links,
            rules=RULES,
            ancestors=lineage.ancestors,
        )
        due_at = later(now, options.delay)
        if options.delay:
            state = state._replace(wake_at=due_at, waits=["delay"])
        record, new = await table.create(
            id,
            "run",
            app,
            state,
            due_at,
            name,
            [j.Started(input)],
            labels=labels,
            priority=options.priority,
        )
        run = StoredRun.of(record)
        if not new:
            await _check_same(table, run, app, name, input)
        if run.begins_at is not None and record.due_at is not None:
            await directory.ring(app, Ring.current(record), record.due_at)
        elif record.status == "pending":
            await directory.ring(app, Ring(id, None), now)
        return run, new

    return await retry_on_conflict(create)


async def _check_same(table: Table, run: StoredRun, app: str, name: str, input: Any) -> None:
    record, state = run
    if (record.app, record.workflow) != (app, name):
        raise RunConflict(
            f'Run "{record.id}" exists already, of workflow {record.workflow} in app '
            f'"{record.app}". Choose another id.'
        )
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
