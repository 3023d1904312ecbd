"""What is refused when a workflow is registered, and what counts as registering it again.

Two things can only be told from where a registration was made. A notebook's cell that runs again
replaces what it registered, while a file that registers one name twice has a mistake. And a
decorator above `@app.workflow` makes a function that the app never sees.
"""

import inspect
import sys
from types import FrameType
from typing import Any

from torpor.model.values.scopes import held_by


class Origin:
    """The execution of a file or a cell that is under way."""

    def __init__(self) -> None:
        frame = sys._getframe(1)
        while frame.f_code.co_name != "<module>" and frame.f_back is not None:
            frame = frame.f_back
        self._frame = frame
        self._module = frame.f_globals.get("__name__"), frame.f_globals.get("__file__")

    def repeats(self, earlier: "Origin") -> bool:
        """Whether this is a later cell of the same notebook, or the same file run again."""
        return self._frame is not earlier._frame and self._module == earlier._module


def check_workflow(fn: Any) -> None:
    """Raises `TypeError` if `fn` cannot be a workflow."""
    if not callable(fn):
        raise TypeError(f"app.workflow takes its options by name: @app.workflow(name={fn!r})")
    name = getattr(fn, "__name__", "workflow")
    if not inspect.iscoroutinefunction(fn):
        raise TypeError(
            f"A workflow is an async def that does not yield, and {name} is not.\n"
            f"    wrong: def {name}(ctx, ...)\n    right: async def {name}(ctx, ...)"
        )
    signature = inspect.signature(fn)
    try:
        signature.bind_partial(None)
    except TypeError:
        raise TypeError(
            f"A workflow takes the context first, and {name} does not.\n"
            f"    right: async def {name}(ctx: Context, ...)"
        ) from None
    owner = getattr(fn, "__qualname__", "").rpartition(".")[0].rpartition(".")[2]
    first, *others = signature.parameters
    takes_object = first in ("self", "cls") or others[:1] == ["ctx"]
    if owner not in ("", "<locals>") and takes_object:
        raise TypeError(
            f"{owner}.{name} is a method, and has no object to run on. Register an object's.\n"
            f"    wrong: @app.workflow inside class {owner}\n"
            f"    right: app.workflow({owner}(...).{name})"
        )


def takes_arguments(fn: Any, count: int) -> bool:
    """False if `fn` surely cannot be called with so many arguments by position."""
    try:
        inspect.signature(fn, follow_wrapped=False).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True


def may_be_decorated_again(fn: Any, caller: FrameType) -> bool:
    """False where `caller` is applying the topmost decorator of `fn`, or did not define it."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    if code is None or code.co_filename != caller.f_code.co_filename:
        return False
    return bool(caller.f_lineno != code.co_firstlineno)


def wrapper_of(fn: Any, caller: FrameType) -> Any:
    """What took the name of `fn` where it was defined, if that wraps `fn`. Otherwise None."""
    named = caller.f_locals.get(getattr(fn, "__name__", ""))
    if isinstance(named, staticmethod):
        named = named.__func__
    return named if named is not fn and _wraps(named, fn, depth=4) else None


def _wraps(outer: Any, fn: Any, depth: int) -> bool:
    if outer is fn:
        return True
    if not (depth and callable(outer)):
        return False
    inner = [outer.__wrapped__] if hasattr(outer, "__wrapped__") else [*held_by(outer)][1:]
    return any(_wraps(value, fn, depth - 1) for value in inner)


def skipped_decorator(name: str) -> str:
    """The message for a workflow that has a decorator above `@app.workflow`."""
    return (
        f"Workflow {name} has a decorator above @app.workflow, which its runs would skip. "
        "Put @app.workflow on top.\n"
        "    wrong: @decorator, then @app.workflow\n"
        "    right: @app.workflow, then @decorator"
    )
