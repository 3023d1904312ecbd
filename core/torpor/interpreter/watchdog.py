"""Interrupting a thread that has stayed too long in one piece of code.

A thread says when it enters and leaves such code. A daemon thread looks at it twenty times a
second, and ends when there has been nothing to look at for a while. It interrupts by having the
interpreter raise `Stopped` in that thread, again at each look until the thread has left.

The main thread also gets a signal, which ends a wait for a lock or a socket. Any other thread is
interrupted only when such a wait ends. Pyodide has no threads, so nothing is interrupted there.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from threading import get_ident
from types import FrameType
from typing import Protocol

_TICK = 0.05
_IDLE_TICKS = 40
_HAS_THREADS = sys.platform != "emscripten"
_SIGNAL = getattr(signal, "SIGVTALRM", None)


class Stopped(BaseException):
    """Raised in code that may not go on. It passes any `except Exception`."""


class Timed(Protocol):
    """Whoever decides how long a stay may last."""

    def is_overdue(self, frame: FrameType, seconds: float) -> bool:
        """Whether to interrupt, given where the thread is and how long it has stayed.

        This is called on the watchdog's thread.
        """


class Stay:
    """One stay of one thread in the code."""

    __slots__ = ("place", "seconds", "timed")

    def __init__(self, timed: Timed) -> None:
        self.timed = timed
        self.seconds = 0.0
        self.place: tuple[int, int] | None = None
        """The frame and the instruction at which it was last seen."""


class Watchdog:
    """There is one in a process: `watchdog`."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._stays: dict[int, Stay] = {}
        self._lock = threading.Lock()
        self._is_awake = not _HAS_THREADS  # So that none is ever started.
        self._main_without_handler = threading.main_thread().ident if _HAS_THREADS else None
        self._idle_ticks = 0

    def enter(self, timed: Timed) -> None:
        """From now until `leave` has returned, `Stopped` may be raised in this thread."""
        thread = get_ident()
        if thread == self._main_without_handler:
            self._add_handler()
        self._stays[thread] = Stay(timed)
        self._idle_ticks = 0
        if not self._is_awake:
            self._wake()

    def start_over(self) -> None:
        """Count this thread's stay from now, if it has one."""
        stay = self._stays.get(get_ident())
        if stay is not None:
            stay.seconds = 0.0

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Let this thread enter and leave other code, and then go on with the stay that it had."""
        thread = get_ident()
        stay = self._stays.get(thread)
        try:
            yield
        finally:
            if stay is not None:
                self._stays[thread] = stay

    def leave(self) -> None:
        """End this thread's stay. Safe to repeat."""
        stay = self._stays.pop(get_ident(), None)
        if stay is None or stay.place is not None:
            # An interruption may be under way. Wait for it, so that it lands here and no later.
            with self._lock:
                _do_nothing()

    def _add_handler(self) -> None:
        """Only the main thread can. A signal that the program has a use for is left alone."""
        self._main_without_handler = None
        if _SIGNAL and signal.getsignal(_SIGNAL) is signal.SIG_DFL:
            with contextlib.suppress(ValueError):  # This is not the main interpreter.
                signal.signal(_SIGNAL, _do_nothing)

    def _wake(self) -> None:
        with self._lock:
            if not self._is_awake:
                threading.Thread(target=self._watch, name="torpor-watchdog", daemon=True).start()
                self._is_awake = True

    def _watch(self) -> None:
        while True:
            cpu_before = time.process_time()
            time.sleep(_TICK)
            cpu_seconds = min(time.process_time() - cpu_before, 2 * _TICK)
            for thread, stay in self._stays.copy().items():
                self._check_thread(thread, stay, cpu_seconds)
            self._idle_ticks += 1
            if self._idle_ticks > _IDLE_TICKS and self._goes_to_sleep():
                return

    def _goes_to_sleep(self) -> bool:
        with self._lock:
            self._is_awake = False  # First, so that a thread that enters now starts another.
            self._is_awake = bool(self._stays)
            return not self._is_awake

    def _check_thread(self, thread: int, stay: Stay, cpu_seconds: float) -> None:
        frame = sys._current_frames().get(thread)
        if frame is None:
            return
        # Only time in which the process ran counts, so that a freeze or a busy machine does not.
        # A thread that has not moved is waiting, which takes no processor time.
        place = id(frame), frame.f_lasti
        if stay.place is not None:
            # On a line of its own, so that no `start_over` can fall within the addition.
            passed = max(cpu_seconds, _TICK if place == stay.place else 0)
            stay.seconds += passed
        stay.place = place
        with self._lock:
            if self._stays.get(thread) is stay and stay.timed.is_overdue(frame, stay.seconds):
                _interrupt(thread)


def _interrupt(thread: int) -> None:
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Stopped))
    is_main = thread == threading.main_thread().ident
    if is_main and _SIGNAL and signal.getsignal(_SIGNAL) is _do_nothing:
        signal.pthread_kill(thread, _SIGNAL)


def _do_nothing(*_: object) -> None:
    """Entering any Python function raises the exception that is pending for the thread."""


watchdog = Watchdog()
