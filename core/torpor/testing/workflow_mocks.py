"""The Simulator's fakes for workflows.

A mocked run is a real run, which its parent calls, cancels and lists as any other. Only its code
differs: it is woken by an engine whose copy of the app has a stand-in, which runs the fake as its
one step. A run that had begun before the mock keeps the real code, which its journal needs.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, cast

from torpor.control.table import StoredRun
from torpor.engine.attempt import Attempt
from torpor.testing.mocks import Mocks
from torpor.workflow.app import App, Definition
from torpor.workflow.context import Context
from torpor.workflow.steps import Retry, current_step

Fake = Callable[..., Any]

_ONLY_AFTER_A_CRASH = Retry(attempts=None, delay=0, when=lambda error: False)


class WorkflowMocks:
    """The fakes for workflows. `steps` runs them, so that an `assert` in one fails the test."""

    def __init__(self, steps: Mocks) -> None:
        self._steps = steps
        self.by_workflow: dict[tuple[str, str], Fake] = {}
        """By the names of the app and the workflow."""
        self.by_name: dict[str, Fake] = {}
        """For children only, since a test's own workflow may have the name of its step."""
        self._mocked_runs: set[str] = set()
        """Their origins."""

    def __bool__(self) -> bool:
        return bool(self.by_workflow or self.by_name)

    def app_for(self, app: App, run: StoredRun) -> App | None:
        """The code that is to work this run, if it is a mocked one."""
        record, state = run
        fake = self.by_workflow.get((app.name, record.workflow))
        if fake is None and state.parent is not None:
            fake = self.by_name.get(record.workflow)
            if fake is None and run.is_untouched:
                self._steps.names.check_real(record.workflow)
        if fake is None or not (run.is_untouched or record.origin in self._mocked_runs):
            return None
        self._mocked_runs.add(record.origin)
        self._steps.names.unused.discard(record.workflow)
        mocked = without_code(app)
        versions = app.workflows.get(record.workflow, {})
        mocked.workflows[record.workflow] = {
            version: self._stand_in(definition, fake) for version, definition in versions.items()
        }
        return mocked

    def _stand_in(self, real: Definition, fake: Fake) -> Definition:
        @functools.wraps(real.fn)
        async def workflow(ctx: Context, /, *args: Any, **kwargs: Any) -> Any:
            # Wrapped, so that its result is read back as the workflow's would be.
            @functools.wraps(real.fn, updated=())
            async def step(*unused: Any) -> Any:
                attempt = cast(Attempt, current_step())
                attempt.args = args
                attempt.kwargs = kwargs
                return await self._steps.run(attempt, fake)

            options = ctx.options(name="mock", retry=_ONLY_AFTER_A_CRASH, match_args=False)
            return await options.run(step)

        definition = copy.copy(real)
        definition.fn = workflow
        return definition


def without_code(app: App) -> App:
    """An app of the same name and settings, with nothing of the user's in it."""
    return App(app.name, app.retain, app.max_parallel_steps)
