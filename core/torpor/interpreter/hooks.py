"""Seeing chosen calls as one thread makes them, through the interpreter's hooks.

Nothing is patched. From Python 3.12 this uses `sys.monitoring`, which stays on once it has begun:
each place in the process's code is looked at once, and then costs nothing unless it makes a chosen
call. Python 3.11 has only `sys.setprofile`, which slows every call, so it is on only from `resume`
to `pause`. If a profiler is already there, it is left alone and nothing is seen.

A watcher stops a call by raising an exception, which the caller gets in place of the call.
"""

import atexit
import functools
import sys
from collections import Counter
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
    """Is told of the chosen calls of one thread."""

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
    """Whether neither this frame's function nor any call that it makes can ever matter."""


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

        self.hook = hook

    def _set_again_soon(self, frame: FrameType) -> None:
        """Python removes a hook that raises. A trace function, which runs next, puts it back."""
        tracer = sys.gettrace()
        frames = {each: each.f_trace for each in (frame, frame.f_back) if each}

        def set_again(*_: object) -> None:
            for each, trace in frames.items():
                each.f_trace = trace
            sys.settrace(tracer)
            resume()

        for each in frames:
            each.f_trace = set_again
        sys.settrace(set_again)


class _Monitoring:
    """The hooks of Python 3.12 and later."""

    _SPARE_TOOLS = (3, 4)
    """The ids that Python keeps for neither debuggers, coverage, profilers nor optimisers."""
    _OFTEN = 1000

    def __init__(self, chosen: Chosen) -> None:
        self._chosen = chosen
        self._calls: Counter[int] = Counter()
        """For the address of each place that stays on, how many calls were looked at there."""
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
            # Finalisers still run after Python has emptied this module, and a hook would fail them.
            atexit.register(monitoring.set_events, self._tool, events.NO_EVENTS)

    def _on_call(self, code: CodeType, offset: int, function: Any, first: object) -> object:
        place = id(code) + offset
        watcher = _watchers.get(get_ident())
        if watcher is None and place in self._calls:
            return None
        while type(function) is functools.partial:
            function = function.func
        kind = type(function)
        name = getattr(function, "__name__", "") if kind in _FUNCTIONS else ""
        is_chosen = name in self._chosen.builtins
        if not (is_chosen or watcher):
            return self._disable
        frame = sys._getframe(1)
        if place not in self._calls and self._chosen.ignores(frame):
            return self._disable
        self._calls[place] += 1
        if not is_chosen:
            # A place may call another function next time, unless it always calls one by name.
            is_settled = self._calls[place] > self._OFTEN and name in code.co_names
            return self._disable if is_settled else None
        if watcher and kind is BuiltinFunctionType:
            watcher.calls_builtin(frame, name, function.__self__)
        elif watcher and kind is MethodDescriptorType:
            watcher.calls_builtin(frame, name, first)
        return None

    def _on_start(self, code: CodeType, offset: int) -> object:
        if code.co_qualname in self._chosen.returns:
            self._monitoring.set_local_events(self._tool, code, self._monitoring.events.PY_RETURN)
        if code.co_qualname not in self._chosen.entries or self._chosen.ignores(sys._getframe(1)):
            return self._disable
        watcher = _watchers.get(get_ident())
        if watcher:
            watcher.enters(sys._getframe(1))
        return None

    def _on_return(self, code: CodeType, offset: int, value: object) -> None:
        watcher = _watchers.get(get_ident())
        if watcher:
            watcher.returns(sys._getframe(1), value)


_FUNCTIONS = frozenset({BuiltinFunctionType, MethodDescriptorType, FunctionType, MethodType, type})
"""The types whose `__name__` can be read without running any code."""

_profile_hook: Any = None
"""Set only where the hooks are those of Python 3.11."""


@functools.cache
def install(chosen: Chosen) -> None:
    """Make the process's hooks, if it has none yet."""
    global _profile_hook
    if hasattr(sys, "monitoring"):
        _Monitoring(chosen)
    else:
        _profile_hook = _Profile(chosen).hook


def start(watcher: Watcher) -> None:
    """Watch the calling thread until `stop`. It begins paused."""
    _watchers[get_ident()] = watcher


def stop() -> None:
    """Watch the calling thread no more."""
    pause()
    _watchers.pop(get_ident(), None)


def pause() -> None:
    """Nothing that matters happens until `resume`, so hooks that slow every call may rest."""
    if _profile_hook and sys.getprofile() is _profile_hook:
        sys.setprofile(None)


def resume() -> None:
    """End a pause, if the calling thread is watched."""
    if _profile_hook and get_ident() in _watchers and sys.getprofile() is None:
        sys.setprofile(_profile_hook)


def unwatched(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a function of Torpor's own at full speed. It makes many calls, and none matters."""
    watcher = _watchers.get(get_ident())
    if watcher is None:
        return function(*args, **kwargs)
    stop()
    try:
        return function(*args, **kwargs)
    finally:
        start(watcher)
        resume()
