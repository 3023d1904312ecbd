"""The bodies of the HTTP API that are neither a view nor a verb's parameters."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from torpor.model.names import check_id
from torpor.model.start import Start
from torpor.model.start_options import NO_OPTIONS, READERS
from torpor.model.views import Encoded, RunInfo


class Closed:
    """The base of a model that refuses unknown fields."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012


@dataclass(frozen=True)
class _Option:
    """Has a start's option checked as it was sent, before pydantic could make 1 of `true`."""

    name: str

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(READERS[self.name], handler(source))


@dataclass
class StartRun(Closed):
    """`args` go by name. Each of `text` is read by its parameter's annotation, as typed text."""

    workflow: str
    id: str | None = None
    args: dict[str, Any] | None = None
    positional: list[Any] = field(default_factory=list)
    text: dict[str, str] = field(default_factory=dict)
    app: str | None = None
    priority: Annotated[int, _Option("priority")] | None = None
    delay: Annotated[float | str, _Option("delay")] | None = None
    tags: Annotated[list[str], _Option("tags")] | None = None

    @classmethod
    def of(cls, request: Start) -> "StartRun":
        """The body that asks for this start, with its values still encoded."""
        return cls(
            workflow=request.workflow,
            id=check_id(request.id),
            args=request.kwargs,
            positional=request.args,
            text=request.text,
            app=request.app,
            priority=request.options.priority or None,
            delay=request.options.delay or None,
            tags=[*request.options.tags] or None,
        )

    def request(self, take: Callable[[Any, str], Any]) -> Start:
        """`take` makes an encoded value of what was sent, and is told what to call it."""
        args = self.args or {}
        return Start(
            os.urandom(12).hex() if self.id is None else self.id,
            self.workflow,
            [take(value, "An argument") for value in self.positional],
            {name: take(value, f"The argument {name[:80]}") for name, value in args.items()},
            self.text,
            self.app,
            NO_OPTIONS.updated(priority=self.priority, delay=self.delay, tags=self.tags),
        )


@dataclass
class Wake:
    """A ring for the record `id`. With a `generation`, it is ignored once it is out of date."""

    id: str
    generation: str | None = None


@dataclass(frozen=True, slots=True)
class RunWithResult(RunInfo):
    """A run, with its `result` once it has completed."""

    result: Encoded = None


@dataclass
class Done:
    """The reply of a verb that has no result."""

    ok: bool = True


@dataclass
class Woken(Done):
    """The reply to a wake: the function's `app`, and a mark of the `store` that it uses."""

    app: str | None = None
    store: str | None = None


@dataclass
class Swept(Done):
    """`due` is how many records the sweep found."""

    due: int = 0


@dataclass
class Problem:
    """RFC 9457. `error` names the exception that Torpor's own client raises for it."""

    title: str
    status: int
    detail: str
    error: str | None = None
    type: str = "about:blank"
