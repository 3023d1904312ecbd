"""`App`: the workflows and schedules of one deployment.

`@app.workflow` keeps a `Definition` under the workflow's name and version. A run stores only those
two, and each wake looks its code up here. An app does no I/O: an engine gives it a store.
"""

import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar, overload

from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import WorkflowNotFound
from torpor.model.names import check_id, check_schedule_name
from torpor.model.values import encode
from torpor.model.values.scopes import remember_scope
from torpor.workflow.cron import check_cron
from torpor.workflow.inputs import Inputs
from torpor.workflow.lifespan import GivenLifespan, read_lifespan
from torpor.workflow.limits import KnownLimits, Limit, Limits, check_keys, read_limits
from torpor.workflow.registration import (
    Origin,
    check_workflow,
    may_be_decorated_again,
    skipped_decorator,
    takes_arguments,
    wrapper_of,
)
from torpor.workflow.schedule import Schedule, check_zone
from torpor.workflow.steps import Middleware

if TYPE_CHECKING:
    from torpor.model.views import RunInfo

W = TypeVar("W", bound=Callable[..., Awaitable[Any]])
Hook = TypeVar("Hook", bound=Callable[["RunInfo"], Any])
M = TypeVar("M", bound=Middleware)

# An app's and a schedule's names, with a time, must fit in the id of a scheduled run.
_MAX_NAME = 100


class Definition:
    """One version of one workflow."""

    def __init__(
        self,
        app: "App",
        name: str,
        version: int,
        fn: Callable[..., Any],
        limits: tuple[Limit, ...] = (),
    ) -> None:
        self.app = app
        self.name = name
        self.version = version
        self.fn = fn
        self.limits = limits
        self.inputs = Inputs(fn, name)
        remember_scope(fn)


class App:
    """The workflows and schedules that are deployed together.

    Args:
        name: Tells this app's runs from those of other apps in the same store.
        retain: How long a run is kept after it has ended. None keeps it until it is deleted.
        max_parallel_steps: How many steps of one run may run at once. The rest wait.
        lifespan: An async context manager function of no arguments. Each process enters it before
            its first step, and leaves it at shutdown. What it yields is `current_step().state`.

    Raises:
        BadInput: The name is empty or too long, or `retain` is not a length of time.
        ValueError: `max_parallel_steps` is less than 1.
        TypeError: `lifespan` is not such a function.
    """

    def __init__(
        self,
        name: str,
        retain: Duration | None = None,
        max_parallel_steps: int = 32,
        *,
        lifespan: GivenLifespan | None = None,
    ) -> None:
        if type(max_parallel_steps) is not int or max_parallel_steps < 1:
            raise ValueError(f"max_parallel_steps={max_parallel_steps!r}: it must be 1 or more.")
        self.name = check_id(name, "An app's name", _MAX_NAME)
        self.retain = None if retain is None else to_seconds(retain)
        self.max_parallel_steps = max_parallel_steps
        self.lifespan = None if lifespan is None else read_lifespan(lifespan)
        self.workflows: dict[str, dict[int, Definition]] = {}
        self.schedules: dict[str, Schedule] = {}
        self.trouble_hooks: list[Callable[[RunInfo], Any]] = []
        self.limits = KnownLimits()
        self.middlewares: list[Middleware] = []
        self._by_function: dict[Callable[..., Any], Definition] = {}
        self._origins: dict[tuple[Any, ...], Origin] = {}
        self._unchecked: dict[Definition, FrameType] = {}
        """Workflows that may have another decorator, with the frames that will show it."""

    def __repr__(self) -> str:
        return f"App({self.name!r})"

    @overload
    def workflow(
        self, fn: W, /, *, name: str | None = None, version: int = 1, limit: Limits = None
    ) -> W: ...
    @overload
    def workflow(
        self, /, *, name: str | None = None, version: int = 1, limit: Limits = None
    ) -> Callable[[W], W]: ...
    def workflow(
        self, fn: Any = None, /, *, name: str | None = None, version: int = 1, limit: Limits = None
    ) -> Any:
        """Register a workflow. As a decorator, it goes above any other.

        A notebook's cell that runs again replaces the workflow that it registered.

        Args:
            fn: An `async def` that takes a `Context` first, or such a method of an object.
            name: What runs and clients know it by. The default is the function's name.
            version: New runs take the highest, and a run keeps the one that it started on.
            limit: A `Limit`, or a list of them. A run has a place from its first turn to its end.

        Returns:
            `fn` itself, or a decorator if it was left out.

        Raises:
            TypeError: `fn` is not an `async def` that takes a context, or is a method with no
                object.
            ValueError: That name and version are registered already.
            BadInput: The name is not valid, or a schedule's arguments do not fit this version.
                Or a limit's key names no parameter, or the app has its name with other numbers.
        """
        if fn is None:
            return functools.partial(self.workflow, name=name, version=version, limit=limit)
        check_workflow(fn)
        name = check_id(_name_of(fn) if name is None else name, "A workflow's name")
        if type(version) is not int or version < 1:
            raise ValueError(f"version={version!r}: it must be a whole number from 1.")
        versions = self.workflows.get(name, {})
        origin = Origin()
        if version in versions and not origin.repeats(self._origins["workflow", name, version]):
            raise ValueError(
                f"Workflow {name} is registered twice as version {version}.\n"
                f'    right: @app.workflow(name="{name}", version={max(versions) + 1})'
            )
        limits = read_limits(limit)
        check_keys(limits, fn, skip=1)
        if version in versions:
            self.limits = KnownLimits()  # The cell that runs again may have other numbers.
        self.limits.add(limits)
        definition = Definition(self, name, version, fn, limits)
        for schedule in self.schedules.values():
            if schedule.workflow == name and version > max(versions):
                definition.inputs.accept_encoded(schedule.args, schedule.kwargs, {})
        self.workflows.setdefault(name, versions)[version] = definition
        self._by_function[fn] = definition
        self._origins["workflow", name, version] = origin
        # The methods of all objects of one class share a function, and so this table.
        marks = vars(getattr(fn, "__func__", fn))
        key = self.name, id(getattr(fn, "__self__", fn))
        marks["__torpor_workflow__"] = marks.get("__torpor_workflow__", {}) | {key: definition}
        caller = sys._getframe(1)
        if may_be_decorated_again(fn, caller):
            self._unchecked[definition] = caller
        return fn

    def on_trouble(self, hook: Hook) -> Hook:
        """Have a function called, at least once, when a run fails or stalls.

        Args:
            hook: A `def` or `async def` that takes the run's `RunInfo`.

        Returns:
            `hook` itself.

        Raises:
            TypeError: `hook` is not a function of one argument.
        """
        if not takes_arguments(hook, 1):
            raise TypeError(
                f"on_trouble takes a function of one argument, and got {hook!r}.\n"
                "    right: def alert(run: torpor.RunInfo): ..."
            )
        self._append("on_trouble", self.trouble_hooks, hook)
        return hook

    def middleware(self, fn: M) -> M:
        """Wrap every attempt of every step. The first one that is registered is outermost.

        Args:
            fn: An `async def fn(step, call_next)` that returns `await call_next()`.

        Returns:
            `fn` itself.

        Raises:
            TypeError: `fn` is not an `async def` of two arguments.
        """
        is_async = inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
        if not (is_async and takes_arguments(fn, 2)):
            raise TypeError(
                f"app.middleware takes an async def of two arguments, and got {fn!r}.\n"
                "    right: async def wrap(step, call_next): return await call_next()"
            )
        self._append("middleware", self.middlewares, fn)
        return fn

    def schedule(
        self,
        name: str,
        cron: str,
        workflow: Callable[..., Awaitable[Any]] | str,
        *args: Any,
        tz: str = "UTC",
        **kwargs: Any,
    ) -> None:
        """Start one run of the workflow for each cron time, from the first deployment on.

        Args:
            name: Names the schedule, and is part of its runs' ids.
            cron: Such as "0 9 * * mon-fri", or "@daily".
            workflow: A registered workflow, or its name.
            *args: The workflow's arguments.
            tz: The time zone of the cron times, such as "Europe/Paris".
            **kwargs: The workflow's arguments, by name.

        Raises:
            ValueError: A schedule of that name is registered already.
            WorkflowNotFound: The workflow is not registered.
            BadInput: The name, the cron text, the zone or an argument is wrong.
        """
        name = check_schedule_name(name)
        origin = Origin()
        if name in self.schedules and not origin.repeats(self._origins["schedule", name]):
            raise ValueError(f"Schedule {name} is registered twice.")
        definition = self.latest(
            workflow if isinstance(workflow, str) else self.definition_of(workflow).name
        )
        definition.inputs.accept(args, kwargs)
        what = f"An argument of schedule {name}"
        self.schedules[name] = Schedule(
            name,
            check_cron(cron),
            check_zone(str(tz)),
            definition.name,
            [encode(value, what) for value in args],
            {key: encode(value, what) for key, value in kwargs.items()},
        )
        self._origins["schedule", name] = origin

    def latest(self, name: str) -> Definition:
        """Find the version of a workflow that new runs take.

        Args:
            name: The workflow's name.

        Returns:
            Its highest version.

        Raises:
            WorkflowNotFound: No workflow has that name.
            TypeError: One of the app's workflows has a decorator above `@app.workflow`.
        """
        self._check_decorators()
        versions = self.workflows.get(name)
        if not versions:
            raise no_such_workflow(name, f'App "{self.name}"', self.workflows)
        return versions[max(versions)]

    def definition_of(self, fn: Callable[..., Any]) -> Definition:
        """Find what a function is registered as: here if it is, or else in another app.

        Args:
            fn: A workflow's function.

        Returns:
            The version of the workflow that `fn` is.

        Raises:
            WorkflowNotFound: `fn` is not registered in any app.
        """
        return definition_of(fn, [self])

    def _append(self, kind: str, registered: list[Any], fn: Any) -> None:
        """Add a function, in the place of its namesake if that one's cell is running again."""
        origin = Origin()
        name = getattr(fn, "__qualname__", None)
        names = [getattr(other, "__qualname__", None) for other in registered]
        earlier = self._origins.get((kind, name))
        if name and earlier and origin.repeats(earlier) and name in names:
            registered[names.index(name)] = fn
        else:
            registered.append(fn)
        self._origins[kind, name] = origin

    def _check_decorators(self) -> None:
        for definition, caller in [*self._unchecked.items()]:
            is_replaced = self.workflows[definition.name][definition.version] is not definition
            wrapper = None if is_replaced else wrapper_of(definition.fn, caller)
            if wrapper is not None and not _registrations(wrapper):
                raise TypeError(skipped_decorator(definition.name))
            self._unchecked.pop(definition, None)


def definition_of(fn: Any, preferred: Iterable[App] = (), app: str | None = None) -> Definition:
    """Find what a function is registered as. One function may be a workflow of several apps.

    Args:
        fn: A workflow's function.
        preferred: The apps to look in first.
        app: The name of the app to prefer. Failing both, the last registration counts.

    Raises:
        WorkflowNotFound: `fn` is not registered in any app.
    """
    if not callable(fn):
        raise WorkflowNotFound(_not_a_function(fn))
    for candidate in preferred:
        if app in (None, candidate.name) and fn in candidate._by_function:
            return candidate._by_function[fn]
    registered = _registrations(fn)
    if not registered:
        raise WorkflowNotFound(_why_not_a_workflow(fn))
    return next((found for found in registered if found.app.name == app), registered[-1])


def _name_of(fn: Any) -> str:
    if not hasattr(fn, "__name__"):
        raise TypeError(
            f"{fn!r:.80} has no name of its own, so give it one.\n"
            '    right: app.workflow(fn, name="a name")'
        )
    return str(fn.__name__)


def _registrations(fn: Any) -> list[Definition]:
    """Those of `fn` itself. A wrapper, or another object's method, only shares their mark."""
    marked: dict[Any, Definition] = getattr(fn, "__torpor_workflow__", {})
    return [definition for definition in marked.values() if definition.fn == fn]


def _not_a_function(given: Any) -> str:
    if not inspect.iscoroutine(given):
        return f"A workflow is given as its function or its name, and this is {given!r:.80}."
    given.close()
    name = given.__name__
    return (
        f"A workflow is given as its function, and this is the coroutine of {name}().\n"
        f"    wrong: start(id, {name}(ctx, x))\n    right: start(id, {name}, x)"
    )


def _why_not_a_workflow(fn: Any) -> str:
    name = getattr(fn, "__name__", repr(fn))
    if not hasattr(fn, "__torpor_workflow__"):
        return f"{name} is not a workflow. Put @app.workflow above it, or run it with ctx.run()."
    if hasattr(fn, "__wrapped__") and not inspect.ismethod(fn):
        return skipped_decorator(name)
    return (
        f"{name} is a workflow only as the method of another object, and a run cannot carry this "
        "one. Pass what differs as an argument, or register this object too.\n"
        f'    right: app.workflow(the_object.{name}, name="another name")'
    )


def no_such_workflow(name: str, owner: str, known: Iterable[str]) -> WorkflowNotFound:
    """The error for a name that `owner`, such as 'App "shop"', lacks. It lists those it has."""
    listed = ", ".join(sorted(known)) or "none"
    return WorkflowNotFound(f"{owner} has no workflow {name!r}. Its workflows: {listed}.")
