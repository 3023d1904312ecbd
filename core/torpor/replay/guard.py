"""The guard on a workflow's body: it stalls a run whose own code could not be replayed.

While a turn runs, the interpreter's hooks tell the guard of each call that `forbidden` lists. If
the user's own code made it, the guard keeps the reason for the stall, halts the loop, and raises
`Stopped` in place of the call. So the effect never happens, and catching the exception changes
nothing. The watchdog ends a turn that never yields in the same way.

A thread is different: like any real I/O in a body it raises `NotDurable`, which fails the run.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torpor.interpreter import hooks
from torpor.interpreter.bytecode import describe_site, site_of
from torpor.interpreter.interruptions import is_interruption
from torpor.interpreter.watchdog import Stopped, watchdog
from torpor.model.errors import NotDurable
from torpor.replay import factories, forbidden
from torpor.replay.forbidden import Misuse
from torpor.replay.loop import WorkflowLoop, unguarded
from torpor.replay.matching import ReplayMismatch
from torpor.replay.own_code import OwnCode, body_frames, is_python_or_torpor, module_name

_SLOW_BY_NATURE = ("importlib", "bdb", "pdb", "pydevd", "torpor.replay.shortcut")
"""A turn is not interrupted in an import, while a debugger holds it, or while a result is read."""

_endless: dict[tuple[CodeType, int], float] = {}
"""Lines at which a turn has lately been interrupted, and until when that is held against them."""


class GuardOptions(NamedTuple):
    """How closely a body is guarded."""

    turn_limit: float = 15
    """How many seconds a turn may take."""
    watched_turns: float = 200
    """How many turns of a replay the hooks watch, besides its last.

    Each turn was watched when it was live, so this is only for code that a deploy has put in its
    past. A longer journal goes round a loop, and must replay quickly.
    """


class Guard:
    """The guard of one execution."""

    def __init__(self, loop: WorkflowLoop, own: OwnCode, options: GuardOptions) -> None:
        self.refused: str | None = None
        """The call by which the latest turn tried to start a thread."""
        self._options = options
        self._stall: ReplayMismatch | None = None
        self._loop = loop
        self._own = own
        hooks.install(_CHOSEN)
        self._unchecked: Counter[asyncio.Task[Any] | None] | None = None
        """How many `ctx.unchecked()` blocks each task is in."""
        self._is_too_long = False

    def take_turn(self, code: Callable[[], None], number: int, must_watch: bool) -> None:
        """Run the code of the turn with that number, from 1.

        Raises:
            ReplayMismatch: The code was stopped, and the run must stall.
        """
        self.refused = None
        self._run(code, must_watch or number <= self._options.watched_turns)
        if self._stall is not None:
            raise self._stall

    def may_go_on_to(self, number: int, must_watch: bool) -> bool:
        """Whether the running code may begin that turn. Not if the hooks must start or stop."""
        return self._loop.is_watched == (must_watch or number <= self._options.watched_turns)

    def unwind(self, code: Callable[[], None]) -> None:
        """Run the `finally` blocks of a body that is discarded. They too may be stopped."""
        # The garbage collector may discard one run in the middle of another's turn.
        with watchdog.set_aside():
            hooks.unwatched(self._run, code, watch=True)

    def _run(self, code: Callable[[], None], watch: bool) -> None:
        """Run it under the watchdog, and if `watch`, under the hooks too."""
        self._loop.is_watched = watch
        try:
            try:
                watchdog.enter(self)
                if watch:
                    hooks.start(self)
                code()
            finally:
                if watch:
                    hooks.stop()
                watchdog.leave()
        except Stopped:
            # The watchdog may have interrupted the `finally` itself.
            watchdog.leave()
            hooks.stop()
        except Exception:
            if self._stall is None:
                raise
        self._is_too_long = False

    @contextlib.contextmanager
    def unchecked(self) -> Iterator[None]:
        task = asyncio.current_task()
        blocks = self._unchecked = self._unchecked or Counter()
        blocks[task] += 1
        try:
            yield
        finally:
            blocks[task] -= 1
            if not blocks[task]:
                del blocks[task]

    # Called by the hooks.

    def calls_builtin(self, frame: FrameType, name: str, owner: object) -> None:
        found = forbidden.builtin_misuse(name, owner, frame)
        if found is not None:
            self._judge(frame, *found)

    def enters(self, frame: FrameType) -> None:
        function = module_name(frame.f_globals), frame.f_code.co_qualname
        if function in forbidden.AWAITS_THREAD:
            self._refuse_thread(frame)
        elif function in forbidden.STARTS_THREAD:
            caller, _ = _past_go_betweens(frame.f_back)
            if self._counts(caller):
                self._refuse_thread(frame)
        elif frame.f_code.co_qualname in factories.DATACLASS_BUILDERS:
            self._judge_factories(frame, factories.in_dataclass(frame))
        elif misuse := forbidden.python_misuse(frame):
            self._judge(frame, misuse, "")

    def returns(self, frame: FrameType, value: object) -> None:
        if module_name(frame.f_globals).startswith("pydantic."):
            self._judge_factories(frame, factories.in_models(frame, value))

    def _judge(self, frame: FrameType, misuse: Misuse, name: str) -> None:
        caller, entrance = _past_go_betweens(frame)
        if caller is None or not self._counts(caller):
            return
        if entrance is not None:
            misuse = forbidden.BY_ENTRANCE.get(_package_of(entrance), misuse)
            name = "os.environ" if misuse is forbidden.ENVIRONMENT else _public_name(entrance)
        self._stop(caller, misuse, name if name == "os.environ" else f"{name}()")

    def _judge_factories(self, frame: FrameType, uses: Iterable[factories.FactoryUse]) -> None:
        for cls, field, misuse in uses:
            if self._own.has_class(cls) and not self._is_excused(frame):
                misuse = misuse._replace(right=f"give {field} a value from {misuse.right}")
                self._stop(frame, misuse, f"the default_factory of {cls.__name__}.{field}")

    def _counts(self, caller: FrameType | None) -> bool:
        return caller is not None and self._own.has_frame(caller) and not self._is_excused(caller)

    def _is_excused(self, frame: FrameType) -> bool:
        if unguarded.get():
            return True
        if self._unchecked and asyncio.current_task(self._loop) in self._unchecked:
            return True
        if _is_under(frame, forbidden.EXCUSES):
            return True
        # A collection or a signal may run anyone's code in any turn.
        return any(map(is_interruption, body_frames(frame)))

    def _stop(self, frame: FrameType, misuse: Misuse, wrong: str) -> None:
        self._halt(
            f"its body {misuse.does}. Nothing was lost.\n"
            f"    wrong: {wrong}{_located(self._own_line(frame))}\n"
            f"    right: {misuse.right}\n"
            "Mend the code, and the run goes on. What cannot change its course, such as a metric, "
            "may go inside `with ctx.unchecked():`."
        )
        raise Stopped

    def _refuse_thread(self, frame: FrameType) -> None:
        error = NotDurable(
            f"The workflow's body uses a thread or a process{_located(self._own_line(frame))}, "
            "which a replay would do again. Run the function with ctx.run(), which gives a def a "
            "thread of its own.\n"
            "    wrong: await anyio.to_thread.run_sync(fn, x)\n"
            "    right: await ctx.run(fn, x)"
        )
        self.refused = frame.f_code.co_qualname
        self._loop.fault = self._loop.fault or error
        raise error

    # Called by the watchdog, on its own thread.

    def is_overdue(self, frame: FrameType, seconds: float) -> bool:
        if self._is_too_long:
            return True
        limit = self._options.turn_limit
        # Many runs may be caught in one loop, and together they would hold the process too long.
        if seconds < limit / 10 or _is_under(frame, _SLOW_BY_NATURE):
            return False
        own = self._own_line(frame)
        line = (own.f_code, own.f_lineno) if own else None
        is_known = line is not None and _endless.get(line, 0) > time.monotonic()
        # Outside the user's code, it waits a little for a line to name.
        if not is_known and seconds < limit * (1 if own else 1.1):
            return False
        if line is not None:
            _endless[line] = time.monotonic() + 4 * limit
        self._is_too_long = True
        self._halt(
            f"its body does not yield, which holds up every other run in its process. It was "
            f"stopped{_located(own)}. Nothing was lost.\n"
            "    wrong: while not done: pass\n"
            '    right: while not await ctx.run(is_done): await ctx.sleep("1m")\n'
            f"Work that takes {limit:g} s or more belongs in a step: ctx.run()."
        )
        return True

    def _halt(self, reason: str) -> None:
        self._stall = self._stall or ReplayMismatch(reason)
        self._loop.halted = True

    def _own_line(self, frame: FrameType) -> FrameType | None:
        """The nearest frame that the user wrote. A class's generated `__init__` is not one."""
        for each in body_frames(frame):
            code = each.f_code
            is_generated = code.co_name == "__init__" and code.co_filename.startswith("<")
            if not is_generated and self._own.has_frame(each):
                return each
        return None


def _located(frame: FrameType | None) -> str:
    return f" at {describe_site(site_of(frame))}" if frame else ""


def _package_of(frame: FrameType) -> str:
    return module_name(frame.f_globals).partition(".")[0]


def _is_go_between(frame: FrameType) -> bool:
    return _package_of(frame) in forbidden.GO_BETWEENS and _is_python_or_torpor(frame)


def _is_python_or_torpor(frame: FrameType) -> bool:
    return is_python_or_torpor(module_name(frame.f_globals), frame.f_globals.get("__file__"))


def _past_go_betweens(frame: FrameType | None) -> tuple[FrameType | None, FrameType | None]:
    """The frame that a call belongs to, and the go-between that it called, if any."""
    entrance = None
    while frame is not None and _is_go_between(frame):
        entrance = frame
        frame = frame.f_back
    return frame, entrance


def _public_name(frame: FrameType) -> str:
    package = _package_of(frame)
    package = "os.path" if package.endswith("path") else package
    owner, _, name = frame.f_code.co_qualname.rpartition(".")
    return f"{package}.{owner if name == '__init__' else name}"


def _is_under(frame: FrameType, modules: tuple[str, ...]) -> bool:
    """Whether one of these modules, or one in one of these packages, led to the frame."""
    prefixes = tuple(f"{module}." for module in modules)
    names = (module_name(each.f_globals) for each in body_frames(frame))
    return any(f"{name}.".startswith(prefixes) for name in names)


def _is_ignored(frame: FrameType) -> bool:
    function = module_name(frame.f_globals), frame.f_code.co_qualname
    if function in forbidden.STARTS_THREAD or function in forbidden.AWAITS_THREAD:
        return False
    is_named_tuple = function[0].startswith("namedtuple_")
    return is_named_tuple or (_is_python_or_torpor(frame) and not _is_go_between(frame))


_CHOSEN = hooks.Chosen(
    builtins=forbidden.BUILTINS,
    entries=factories.DATACLASS_BUILDERS.union(
        name
        for table in (forbidden.PYTHON_FUNCTIONS, forbidden.STARTS_THREAD, forbidden.AWAITS_THREAD)
        for _, name in table
    ),
    returns=factories.MODEL_BUILDERS,
    ignores=_is_ignored,
)
