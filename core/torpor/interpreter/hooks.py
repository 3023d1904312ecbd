"""Seeing chosen calls as one thread makes them, through the interpreter's hooks.

Nothing is patched. From Python 3.12 this uses `sys.monitoring`, which stays on once it has begun:
each place in the process's code is looked at once, and then costs nothing unless it makes a chosen
call. Python 3.11 has only `sys.setprofile`, which slows every call, so it is on only between
`start` and `stop`. If a profiler is already there, it is left alone and nothing is seen.

A watcher stops a call by raising an exception, which the caller gets in place of the call.
"""

import functools
import sys
from collections.abc import Callable
from threading import get_ident
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
)
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Watcher(Protocol):
    def calls_builtin(self, frame: FrameType, name: str, owner: object) -> None:
        """The frame is about to call a C function. `owner` is its module, class or object."""

    def enters(self, frame: FrameType) -> None:
        """A Python function is about to run its first line."""

    def returns(self, frame: FrameType, value: object) -> None:
        """A Python function is about to return."""


class Chosen(NamedTuple):
    """What a watcher is told of. It is also told of other functions that have these names."""

    builtins: frozenset[str]
    """The names of C functions."""
    entries: frozenset[str]
    """The qualified names of Python functions, for `enters`."""
    returns: frozenset[str]
    """The qualified names of Python functions, for `returns`."""
    ignores: Callable[[FrameType], bool]
    """Whether no call that this frame's code makes can ever matter."""


_watchers: dict[int, Watcher] = {}
"""By thread."""


class _Profile:
    """The hooks of Python 3.11."""

    def __init__(self, chosen: Chosen) -> None:
        builtins = chosen.builtins
        functions = chosen.entries | chosen.returns

        def hook(frame: FrameType, event: str, arg: Any) -> None:
            if event == "c_call":
                if arg.__name__ in builtins:
                    tell(frame, event, arg)
            elif event != "c_return" and frame.f_code.co_qualname in functions:
                tell(frame, event, arg)

        def tell(frame: FrameType, event: str, arg: Any) -> None:
            watcher = _watchers[get_ident()]
            try:
                if event == "c_call":
                    watcher.calls_builtin(frame, arg.__name__, arg.__self__)
                elif event == "call" and frame.f_code.co_qualname in chosen.entries:
                    watcher.enters(frame)
                elif event == "return" and frame.f_code.co_qualname in chosen.returns:
                    watcher.returns(frame, arg)
            except BaseException:
                self._set_again_soon(frame)
                raise

        self._hook = hook

    def start(self, watcher: Watcher) -> None:
        if sys.getprofile() is None:
            _watchers[get_ident()] = watcher
            sys.setprofile(self._hook)

    def stop(self) -> None:
        if sys.getprofile() is self._hook:
            sys.setprofile(None)
        _watchers.pop(get_ident(), None)

    def _set_again_soon(self, frame: FrameType) -> None:
        """Python removes a hook that raises. A trace function, which runs next, puts it back."""
        tracer = sys.gettrace()
        frames = {each: each.f_trace for each in (frame, frame.f_back) if each}

        def set_again(*_: object) -> None:
            for each, trace in frames.items():
                each.f_trace = trace
            sys.settrace(tracer)
            if get_ident() in _watchers:
                sys.setprofile(self._hook)

        for each in frames:
            each.f_trace = set_again
        sys.settrace(set_again)


class _Monitoring:
    """The hooks of Python 3.12 and later."""

    _SPARE_TOOLS = (3, 4)
    """The ids that Python keeps for neither debuggers, coverage, profilers nor optimisers."""

    def __init__(self, chosen: Chosen) -> None:
        self._chosen = chosen
        self._monitoring = monitoring = vars(sys)["monitoring"]
        self._disable = monitoring.DISABLE
        free = [tool for tool in self._SPARE_TOOLS if monitoring.get_tool(tool) is None]
        if free:
            self._tool = free[-1]
            events = monitoring.events
            monitoring.use_tool_id(self._tool, "torpor")
            monitoring.register_callback(self._tool, events.CALL, self._on_call)
            monitoring.register_callback(self._tool, events.PY_START, self._on_start)
            monitoring.register_callback(self._tool, events.PY_RETURN, self._on_return)
            monitoring.set_events(self._tool, events.CALL | events.PY_START)

    def start(self, watcher: Watcher) -> None:
        _watchers[get_ident()] = watcher

    def stop(self) -> None:
        _watchers.pop(get_ident(), None)

    def _on_call(self, code: CodeType, offset: int, function: Any, first: object) -> object:
        while type(function) is functools.partial:
            function = function.func
        kind = type(function)
        name = getattr(function, "__name__", "") if kind in _FUNCTIONS else ""
        is_chosen = name in self._chosen.builtins
        watcher = _watchers.get(get_ident())
        # A watched place stays on whatever it calls now, since it may call something else later.
        if not (is_chosen or watcher):
            return self._disable
        frame = sys._getframe(1)
        if self._chosen.ignores(frame):
            return self._disable
        if is_chosen and watcher:
            if kind is BuiltinFunctionType:
                watcher.calls_builtin(frame, name, function.__self__)
            elif kind is MethodDescriptorType:
                watcher.calls_builtin(frame, name, first)
        return None

    def _on_start(self, code: CodeType, offset: int) -> object:
        if code.co_qualname in self._chosen.returns:
            self._monitoring.set_local_events(self._tool, code, self._monitoring.events.PY_RETURN)
        if code.co_qualname not in self._chosen.entries:
            return self._disable
        watcher = _watchers.get(get_ident())
        if watcher:
            watcher.enters(sys._getframe(1))
        return None

    def _on_return(self, code: CodeType, offset: int, value: object) -> None:
        watcher = _watchers.get(get_ident())
        if watcher:
            watcher.returns(sys._getframe(1), value)


_FUNCTIONS = frozenset({BuiltinFunctionType, MethodDescriptorType, FunctionType, MethodType})
"""The types whose `__name__` can be read without running any code."""

_HAS_MONITORING = hasattr(sys, "monitoring")


@functools.cache
def hooks_for(chosen: Chosen) -> _Profile | _Monitoring:
    """The process's hooks. `start(watcher)` watches the calling thread, until `stop()`."""
    return _Monitoring(chosen) if _HAS_MONITORING else _Profile(chosen)


def unwatched(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a function of Torpor's own at full speed. It makes many calls, and none matters."""
    if _HAS_MONITORING or get_ident() not in _watchers:
        return function(*args, **kwargs)
    hook = sys.getprofile()
    sys.setprofile(None)
    try:
        return function(*args, **kwargs)
    finally:
        sys.setprofile(hook)
