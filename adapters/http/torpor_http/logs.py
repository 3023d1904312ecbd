"""Keeping promise ids, which are credentials, out of the request logs of other libraries."""

import logging
import re

_PROMISE = re.compile(r"(?<=/promises/)(?!resolve\b|reject\b)[^/\s]+")


def hide_promise_ids(logger: str) -> None:
    """Blank them in all that the logger of this name logs from now on."""
    logging.getLogger(logger).addFilter(_hide)


def _hide(record: logging.LogRecord) -> bool:
    # The arguments keep their places, because uvicorn's formatter unpacks them.
    if isinstance(record.args, tuple):
        record.args = tuple(
            _PROMISE.sub("...", str(arg)) if "/promises/" in str(arg) else arg
            for arg in record.args
        )
    return True
