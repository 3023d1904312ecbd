"""A durable call as `Context` hands it over."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torpor.interpreter.bytecode import Site as Site
from torpor.interpreter.bytecode import describe_site as describe_site
from torpor.model.calls import CallKind
from torpor.model.digest import Frozen
from torpor.model.values import decode, return_hint

TIMEOUT = "timeout"
"""The name of a "sleep" that one of asyncio's timeouts makes. A real sleep has none."""

NOT_RECALLED = object()
"""Stands in for the result of a call that must be issued and awaited."""


@dataclass(slots=True)
class StepWork:
    fn: Callable[..., Any]
    arguments: Frozen
    options: dict[str, Any]
    workflow: Callable[..., Any]
    variables: contextvars.Context = field(default_factory=contextvars.copy_context, init=False)
    """The context variables that the body had set when it made the call."""
    _read_early: tuple[Any, Any] | None = field(default=None, init=False)

    def read(self, data: Any) -> Any:
        """The step's result, as the workflow gets it."""
        if self._read_early is not None:
            early_data, value = self._read_early
            self._read_early = None
            if early_data is data:
                return value
        return decode(data, self._hint)

    def read_early(self, data: Any) -> None:
        """Raise what `read` would, before the result is recorded, and save `read` the work."""
        value = decode(data, self._hint)
        if type(data) in (dict, list):  # A large value is not held while it goes to its blob.
            self._read_early = data, value

    def _hint(self) -> Any:
        return return_hint(self.fn, self.workflow)()


class ChildWork(NamedTuple):
    app: str
    args: list[Any]
    kwargs: dict[str, Any]
    options: dict[str, Any] | None = None
    """Those of `ctx.options`. They are no part of the call's identity."""


class PublishWork(NamedTuple):
    payload: Any
    keep: float


class Call:
    __slots__ = (
        "bound", "digest", "identity", "kind", "loose", "name", "position", "read", "site",
        "target", "until", "within", "work",
    )  # fmt: skip

    def __init__(
        self,
        kind: CallKind,
        name: str,
        site: Site,
        digest: str = "",
        work: Any = None,
        read: Callable[[Any], Any] | None = None,
        loose: bool = False,
        until: float | None = None,
        target: Any = None,
    ) -> None:
        self.kind = kind
        self.name = name
        self.site = site
        self.digest = digest
        self.work = work
        """What the engine needs: a StepWork, a ChildWork, a payload to send, or a type to fit."""
        self.read = read
        """Turns the recorded value into what the workflow gets."""
        self.loose = loose
        self.until = until
        self.target = target
        self.position = 0
        """Given at the end of the turn."""
        self.bound: str | None = None
        self.identity: Any = None
        self.within: tuple[Any, ...] = ()
        """The holds that enclose it."""

    def __str__(self) -> str:
        return describe_call(self.kind, self.name)


_WORDS = {
    "result": "promise result",
    "call": "child",
    "send": "send signal",
    "publish": "publish event",
    "hold": "limit",
}


def describe_call(kind: CallKind, name: str) -> str:
    if kind == "sleep":
        return name or kind
    return f"{_WORDS.get(kind, kind)} {name}".strip()
