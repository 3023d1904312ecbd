"""Intercepts what users' code prints, so that it mixes with neither the display nor the result."""

import contextlib
import io
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from torpor_cli.output import err


def _child_page_faults() -> int:
    """Grows whenever a child process ends."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


class Tap(io.RawIOBase):
    """Passes bytes on, and knows whether they ended their line."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.RLock()
        self._partial_line = b""
        self._mid_line = False
        self._child_faults_at_start = _child_page_faults()
        self.sink: Callable[[str], None] | None = None
        """While this is set, it gets whole lines in place of the stream."""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, data: Any) -> int:
        data = bytes(data)
        with self._lock:
            if self.sink is not None:
                lines, newline, self._partial_line = (self._partial_line + data).rpartition(b"\n")
                if newline:
                    self.sink((lines + newline).decode(self._stream.encoding, "replace"))
            elif data:
                self._stream.buffer.write(data)
                self._stream.buffer.flush()
                self._mid_line = not data.endswith(b"\n")
        return len(data)

    def flush_partial_line(self) -> None:
        """Hand the sink a line that was begun and not ended."""
        if self._partial_line:
            self.write(b"\n")

    def end_line(self) -> None:
        # What a step's child process wrote did not pass through here.
        child_may_have_written = (
            _child_page_faults() != self._child_faults_at_start and not self.isatty()
        )
        if self._mid_line or child_may_have_written:
            self.write(b"\n")


@contextlib.contextmanager
def tapped() -> Iterator[tuple[Tap, Tap]]:
    """The taps on stdout and stderr, which `err` bypasses. It leaves stdout on a fresh line."""
    originals = sys.stdout, sys.stderr
    taps = Tap(sys.stdout), Tap(sys.stderr)
    err.file = sys.stderr
    # Held here, since a wrapper that users' code replaces would close its tap as it is freed.
    wrappers = [
        io.TextIOWrapper(tap, stream.encoding, "backslashreplace", write_through=True)  # type: ignore[type-var]
        for tap, stream in zip(taps, originals, strict=True)
    ]
    sys.stdout, sys.stderr = wrappers
    try:
        yield taps
        sys.stdout.flush()
        taps[0].end_line()
    finally:
        # A step's thread may outlive its run, and must not write after the result.
        taps[0].sink = lambda _: None
        sys.stdout, sys.stderr = originals
        err.file = None  # type: ignore[assignment]
