"""A durable call as `Context` hands it over, and the protocol of whatever takes it."""

import dis
import functools
import os
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol

from torpor.model.digest import Frozen
from torpor.model.values import decode, return_hint
from torpor.model.views import CallKind

if TYPE_CHECKING:
    from random import Random
    from uuid import UUID

    from torpor.workflow.building import CallBuilder

Site = tuple[CodeType, int]
"""Where a call was made: the code, and the offset of the instruction."""

TIMEOUT = "timeout"
"""The name of a "sleep" that one of asyncio's timeouts makes. A real sleep has none."""


@dataclass(slots=True)
class StepWork:
    fn: Callable[..., Any]
    arguments: Frozen
    options: dict[str, Any]
    workflow: Callable[..., Any]

    def read(self, data: Any) -> Any:
        return decode(data, self._hint)

    def _hint(self) -> Any:
        return return_hint(self.fn, self.workflow)()


class ChildWork(NamedTuple):
    app: str
    args: list[Any]
    kwargs: dict[str, Any]


class Call:
    __slots__ = (
        "bound", "digest", "kind", "loose", "name", "position", "read", "site", "target", "until",
        "work",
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

    def __str__(self) -> str:
        return describe_call(self.kind, self.name)


class Runtime(Protocol):
    run_id: str
    builder: "CallBuilder"

    @property
    def silent(self) -> bool:
        """Whether what the workflow does now has been done before, or does not count."""

    def is_current(self) -> bool:
        """Whether the caller is the workflow's own code, in a turn."""

    def issue(self, call: Call) -> Awaitable[Any]: ...
    def spawn(self, coroutine: Coroutine[Any, Any, Any]) -> None: ...
    def now(self) -> float: ...
    def random(self) -> "Random": ...
    def uuid(self) -> "UUID": ...
    def promise_id(self, position: int, typed: bool) -> str: ...
    def patched(self, name: str) -> bool: ...
    def report(self, data: Any) -> None: ...
    def restart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn: ...


@functools.lru_cache(maxsize=4096)
def discards_result(site: Site) -> bool:
    """Whether the call is a statement of its own, so that nothing can ever await it."""
    code, offset = site
    following = next(op for op in dis.get_instructions(code) if op.offset > offset)
    return following.opname == "POP_TOP"


def describe_site(site: Site) -> str:
    code, offset = site
    line = next((n for start, end, n in code.co_lines() if start <= offset < end), None)
    return f"{os.path.basename(code.co_filename)}:{line or code.co_firstlineno}"  # noqa: PTH119


def describe_call(kind: CallKind, name: str) -> str:
    if kind == "sleep":
        return name or kind
    words = {"result": "promise result", "call": "child", "send": "send signal"}
    return f"{words.get(kind, kind)} {name}".strip()
