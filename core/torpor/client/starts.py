"""From a workflow and its arguments to the request that starts it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torpor.control.control import Control
from torpor.model.backend import Backend
from torpor.model.start import Start
from torpor.model.start_options import StartOptions
from torpor.model.values import Hint, encode, return_hint
from torpor.workflow.app import App, definition_of


class KnownWorkflow(NamedTuple):
    """What the client knows of a workflow that it was given, as a function or by name."""

    name: str
    app: str | None
    code: App | None
    result_hint: Hint | None

    def request(
        self, id: str, args: Sequence[Any], kwargs: dict[str, Any], options: StartOptions
    ) -> Start:
        """Raises `Unserializable` if an argument cannot be stored."""
        what = f"An argument of workflow {self.name}"
        return Start(
            id=id,
            workflow=self.name,
            args=[encode(value, what) for value in args],
            kwargs={key: encode(value, what) for key, value in kwargs.items()},
            text={},
            app=self.app,
            options=options,
        )


def identify(workflow: Any, backend: Backend, app: str | None) -> KnownWorkflow:
    """For a workflow's function or name. `app` is the client's, if it has one."""
    if isinstance(workflow, str):
        return KnownWorkflow(workflow, app, code=None, result_hint=None)
    hosted = backend.apps.values() if isinstance(backend, Control) else ()
    definition = definition_of(workflow, hosted, app)
    app = app or definition.app.name
    code = definition.app if definition.app.name == app else None
    return KnownWorkflow(definition.name, app, code, return_hint(workflow))


async def start_with_code(backend: Backend, request: Start, code: App | None) -> bool:
    """As `Backend.start`. On a store, `code` checks the arguments; a function has its own."""
    if isinstance(backend, Control):
        return await backend.start(request, code)
    return await backend.start(request)


async def signal_with_code(
    backend: Backend, request: Start, code: App | None, name: str, payload: Any, key: str | None
) -> bool:
    """As `Backend.signal_with_start`, with `code` as for `start_with_code`."""
    if isinstance(backend, Control):
        return await backend.signal_with_start(request.id, name, request, payload, key, code)
    return await backend.signal_with_start(request.id, name, request, payload, key)
