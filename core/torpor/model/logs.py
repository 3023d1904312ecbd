"""Torpor's own logger, which leaves promise ids out."""

import logging
import re

_PROMISE_SECRET = re.compile(r"(\.[at]\d+\.)[0-9a-f]{8,32}")


def without_promise_ids(text: str) -> str:
    """They are credentials, and a step's result or error may hold one, in a callback's URL."""
    return _PROMISE_SECRET.sub(r"\1***", text)


def _hide(record: logging.LogRecord) -> bool:
    if _PROMISE_SECRET.search(message := record.getMessage()):
        record.msg = without_promise_ids(message)
        record.args = ()
    if record.exc_info:
        record.exc_text = without_promise_ids(logging.Formatter().formatException(record.exc_info))
    return True


log = logging.getLogger("torpor")
log.addFilter(_hide)
