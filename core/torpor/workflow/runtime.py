"""What `Context` needs of whatever takes its calls."""

from collections.abc import Awaitable, Coroutine
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from torpor.interpreter.bytecode import Site
from torpor.workflow.calls import Call

if TYPE_CHECKING:
    from random import Random
    from uuid import UUID

    from torpor.model.journal import Answered
    from torpor.workflow.building import CallBuilder
    from torpor.workflow.holds import Holds


class Runtime(Protocol):
    """One execution of a run's body. A method does the work of its namesake on `Context`."""

    run_id: str
    rules: int
    builder: "CallBuilder"
    holds: "Holds"

    @property
    def silent(self) -> bool:
        """Whether what the workflow does now has been done before, or does not count."""

    @property
    def visible_run_id(self) -> str:
        """What `ctx.run_id` gives."""

    def is_current(self) -> bool:
        """Whether the caller is the workflow's own code, in a turn."""

    def keep_track(
        self, coroutine: Coroutine[Any, Any, Any], method: str, site: Site
    ) -> Coroutine[Any, Any, Any]:
        """The coroutine of a call that is not awaited at once, wrapped so that it is not lost."""

    def recall(self, call: Call) -> Any:
        """The call's recorded result, if it need not be issued. Otherwise `NOT_RECALLED`."""

    def unchecked(self) -> AbstractContextManager[None]: ...
    def issue(self, call: Call) -> Awaitable[Any]: ...
    def spawn(self, coroutine: Coroutine[Any, Any, Any]) -> None: ...
    def now(self) -> float: ...
    def random(self) -> "Random": ...
    def uuid(self) -> "UUID": ...
    def promise_id(self, position: int, typed: bool) -> str: ...
    def patched(self, name: str) -> bool: ...
    def reply(self, answer: "Answered") -> None: ...
    def emit(self, value: Any) -> None: ...
    def report(self, data: Any) -> None: ...
    def restart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn: ...
