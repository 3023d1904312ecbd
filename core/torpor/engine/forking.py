"""Giving a forked child the default handling of SIGINT and SIGTERM.

A step may fork, as `multiprocessing` does. The child would inherit the handlers that stop the
worker cleanly, which do nothing there, so `terminate()` would not end it. Through the wake-up
descriptor that it shares, a signal to the child could also stop its parent's event loop.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}

_blocks: list[object] = []
"""One item for each `default_signals_in_children` that has been entered and not left."""
_masks: dict[int, set[int]] = {}
"""For each thread that is forking, the signals that it had blocked before."""


@contextlib.contextmanager
def default_signals_in_children() -> Iterator[None]:
    """It holds for forks by any thread, since a process pool forks from a thread of its own."""
    _blocks.append(None)
    try:
        yield
    finally:
        if _blocks:  # A child starts with none.
            _blocks.pop()


def _hold_signals() -> None:
    """Or one that came before the child had put its handlers back would be lost."""
    if _blocks:
        _masks[threading.get_ident()] = set(signal.pthread_sigmask(signal.SIG_BLOCK, _DEFAULTS))


def _release_signals() -> None:
    mask = _masks.pop(threading.get_ident(), None)
    if mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reset_signals() -> None:
    if threading.get_ident() in _masks:
        signal.set_wakeup_fd(-1)
        for number, default in _DEFAULTS.items():
            if callable(signal.getsignal(number)):  # One that is ignored stays so.
                signal.signal(number, default)
    _blocks.clear()
    _release_signals()
    _masks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_signals, after_in_parent=_release_signals, after_in_child=_reset_signals
    )
