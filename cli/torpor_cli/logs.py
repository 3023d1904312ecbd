"""Log records from workflows and from Torpor, as lines on stderr."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

from rich.text import Text

from torpor.model.logs import without_promise_ids
from torpor_cli.output import clock, err, now, safe, safe_lines, write


def stamped(line: Text, run_id: str | None = None) -> Text:
    """The line, after the time of day and the run's id."""
    who = (f"{safe(run_id)}  ", "cyan") if run_id else ""
    return Text.assemble((f"{clock(now())}  ", "dim"), who, line)


class _Handler(logging.Handler):
    def __init__(self, own_run: str | None) -> None:
        super().__init__()
        self._own_run = own_run

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
            is_from_workflow = record.name == "torpor.workflow"
            first, *rest = safe_lines(text if is_from_workflow else without_promise_ids(text))
            warns = record.levelno >= logging.WARNING
            style = "red" if record.levelno >= logging.ERROR else "yellow" if warns else ""
            level = f"{record.levelname.lower()}: " if warns else ""
            # Torpor's own messages name their run.
            run_id = getattr(record, "run_id", None) if is_from_workflow else None
            line = Text.assemble(("· ", "dim"), (level, style), first)
            head = stamped(line, None if run_id == self._own_run else run_id)
            write(err, [head, *(Text(" " * 12 + line) for line in rest)])
        except Exception:
            self.handleError(record)


@contextlib.contextmanager
def logging_to_stderr(
    own_run: str | None = None, keep: Callable[[logging.LogRecord], bool] = lambda _: True
) -> Iterator[None]:
    """Enter it after the user's file is loaded, so that the levels which that sets are kept."""
    logger = logging.getLogger("torpor")
    handler = _Handler(own_run)
    handler.addFilter(keep)
    level = logger.level
    propagate = logger.propagate
    logger.setLevel(level or min(logger.getEffectiveLevel(), logging.INFO))
    if any(getattr(other, "stream", None) is sys.stderr for other in logging.root.handlers):
        logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
