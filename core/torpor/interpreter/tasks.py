"""The private parts of asyncio and anyio that a deterministic event loop needs."""

import asyncio
import dis
import gc
import operator
from collections.abc import Collection
from types import FrameType, FunctionType
from typing import Any

Gathering: Any = vars(asyncio.tasks).get("_GatheringFuture")
"""The class of the future that `asyncio.gather` gives."""

run_handle: Any = getattr(asyncio.Handle, "_run", None)
"""Calls a handle's callback, even if the handle was cancelled."""

context_of = operator.attrgetter("_context")
"""Gives the context variables under which a handle's callback runs."""

_SEND = dis.opmap.get("SEND", -1)
_SCOPE_MESSAGES = ("Cancelled via cancel scope ", "Cancelled by cancel scope ")


Host = tuple[asyncio.AbstractEventLoop | None, asyncio.Task[Any] | None]
"""The event loop that was running before a workflow's took over, and its current task."""


def running_loop() -> asyncio.AbstractEventLoop | None:
    """This thread's event loop, or None."""
    return asyncio._get_running_loop()


def take_over(loop: asyncio.AbstractEventLoop) -> Host:
    """Make `loop` this thread's running loop, until `hand_back`."""
    host_loop = asyncio._get_running_loop()
    host_task = asyncio.current_task(host_loop) if host_loop else None
    # Python 3.14 lets no task be entered while another is current, even one of another loop.
    if host_loop and host_task:
        asyncio._leave_task(host_loop, host_task)
    asyncio._set_running_loop(loop)
    return host_loop, host_task


def hand_back(host: Host) -> None:
    """Undo `take_over`."""
    host_loop, host_task = host
    asyncio._set_running_loop(host_loop)
    if host_loop and host_task:
        asyncio._enter_task(host_loop, host_task)


def awaited_by(task: Any) -> Any:
    """The future that the task is waiting for, or None."""
    return task._fut_waiter


def error_of(task: Any) -> BaseException | None:
    """What a task that has ended raised. Unlike `exception()`, it does not count as retrieved."""
    return task._exception  # type: ignore[no-any-return]


def would_wait(task: Any) -> bool:
    """False for no task, and for a running one whose next wait will be cancelled at once."""
    return task is not None and not task._must_cancel


def suspends_its_task(frame: FrameType | None) -> bool:
    """Whether nothing but `await`s lie between this running frame and the loop's own callback.

    It is false in the first step of an eager task, and in a coroutine that is driven by hand.
    """
    while frame is not None:
        code = frame.f_code
        if code is run_handle.__code__:
            return True
        # Python 3.12 points to the cache that follows the instruction.
        if _SEND not in code.co_code[frame.f_lasti - 2 : frame.f_lasti + 1 : 2]:
            return False
        frame = frame.f_back
    return False


def branches_of(gathering: Any) -> list[asyncio.Future[Any]]:
    """The futures that a `gather` waits for."""
    return gathering._children  # type: ignore[no-any-return]


def was_asked_to_cancel(gathering: Any) -> bool:
    """Whether a `gather` was itself cancelled, and not just one of its branches."""
    return gathering._cancel_requested  # type: ignore[no-any-return]


def callback_of(handle: Any) -> Any:
    """The function that the handle calls."""
    return handle._callback


def task_of(handle: asyncio.Handle) -> asyncio.Task[Any] | None:
    """The task that the handle's callback starts or wakes, if it is such a callback."""
    owner = getattr(callback_of(handle), "__self__", None)
    return owner if isinstance(owner, asyncio.Task) else None


def is_scope_cancel(message: object) -> bool:
    """Whether a cancel with this message comes from one of anyio's cancel scopes."""
    return isinstance(message, str) and message.startswith(_SCOPE_MESSAGES)


def is_scope_repeat(handle: asyncio.Handle) -> bool:
    """Whether it is the callback by which such a scope cancels its tasks again."""
    name = getattr(callback_of(handle), "__qualname__", None)
    return name == "CancelScope._deliver_cancellation"


def bring_deadline_forward(timer: asyncio.TimerHandle, deadline: float) -> None:
    """If the timer is a cancel scope's timeout, give that scope this deadline."""
    callback = callback_of(timer)
    if getattr(callback, "__qualname__", None) == "CancelScope._timeout":
        callback.__self__._deadline = deadline


def is_group_exit(frame: FrameType) -> bool:
    """Whether it is where a task group waits for its tasks. It may have put a cancel aside."""
    return frame.f_code.co_qualname == "TaskGroup.__aexit__"


def held_directly_by(value: object) -> list[Any]:
    """The objects that it refers to, such as a coroutine's variables, but no function's globals."""
    if isinstance(value, FunctionType):
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    return gc.get_referents(value)


def replace_argument(handle: Any, old: object, new: object) -> None:
    """If `old` is the one argument of the handle's callback, call it with `new`."""
    if handle._args == (old,):
        handle._args = (new,)


def as_completed_input(frame: FrameType | None) -> Collection[Any] | None:
    """What `asyncio.as_completed` was given, if `frame` is within it, and otherwise None.

    It is empty where the input has no order of its own, as a set or a generator has none.
    """
    given: Collection[Any] | None = None
    while frame is not None and frame.f_globals is vars(asyncio.tasks):
        if frame.f_code.co_qualname.startswith(("as_completed", "_AsCompletedIterator")):
            awaitables = frame.f_locals.get("fs")
            given = awaitables if isinstance(awaitables, list | tuple | dict) else given or ()
        frame = frame.f_back
    return given


def timer_origin(frame: FrameType, loop_globals: dict[str, Any]) -> tuple[FrameType, bool]:
    """The frame that asked asyncio for a timer, and whether it did so by `asyncio.sleep`."""
    is_sleep = False
    while frame.f_back and (_is_in_asyncio(frame) or frame.f_globals is loop_globals):
        is_sleep = is_sleep or frame.f_code is asyncio.sleep.__code__
        frame = frame.f_back
    return frame, is_sleep


def keep_for_ever(value: object) -> None:
    """See that the object is never finalised, not even when the process ends."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _is_in_asyncio(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("asyncio."))
