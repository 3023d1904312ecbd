"""Locks on ranges of bytes that belong to one open file, and not to the process.

SQLite uses POSIX locks. A process loses all of those on a file when any of its code closes any
descriptor of that file. These locks last until their own descriptor is closed. The two kinds
exclude each other, even within one process.
"""

import errno
import struct
import sys
import threading
from typing import NamedTuple


class Span(NamedTuple):
    """A range of bytes in a file."""

    start: int
    length: int


if sys.platform in ("linux", "darwin"):
    import fcntl

    SHARED = fcntl.F_RDLCK
    EXCLUSIVE = fcntl.F_WRLCK
    UNLOCKED = fcntl.F_UNLCK
    # Python has no name for it on macOS, nor in builds for old Linux, such as conda-forge's 3.11.
    _F_OFD_SETLK = 37 if sys.platform == "linux" else 90

    def set_lock(descriptor: int, kind: int, span: Span) -> None:
        """Raises `BlockingIOError` if another holds a lock that is in the way."""
        if sys.platform == "linux":
            fcntl.fcntl(descriptor, _F_OFD_SETLK, struct.pack("hhqqi4x", kind, 0, *span, 0))
        else:
            fcntl.fcntl(descriptor, _F_OFD_SETLK, struct.pack("qqihh", *span, 0, kind, 0))

else:
    SHARED, EXCLUSIVE, UNLOCKED = range(3)

    def set_lock(descriptor: int, kind: int, span: Span) -> None:
        raise OSError(errno.EINVAL, "This system has no open file description locks")


class Mutex:
    """Excludes other threads and other processes. Entering it never waits.

    Raises:
        BlockingIOError: On entering, if it is held.
    """

    def __init__(self, descriptor: int | None, byte: int) -> None:
        """Without a descriptor, it excludes only threads."""
        self._descriptor = descriptor
        self._span = Span(byte, 1)
        self._among_threads = threading.Lock()

    def __enter__(self) -> None:
        if not self._among_threads.acquire(blocking=False):
            raise BlockingIOError
        try:
            self._set(EXCLUSIVE)
        except BaseException:
            self._among_threads.release()
            raise

    def __exit__(self, *exc: object) -> None:
        try:
            self._set(UNLOCKED)
        finally:
            self._among_threads.release()

    def _set(self, kind: int) -> None:
        if self._descriptor is not None:
            set_lock(self._descriptor, kind, self._span)
