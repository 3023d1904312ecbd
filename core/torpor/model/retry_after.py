"""How long a server asked its client to wait."""

import contextlib
import math
import re
from datetime import UTC
from typing import Any


def retry_after(error: BaseException, now: float) -> float | None:
    """The seconds that the `Retry-After` header of an HTTP error asks for. Never raises.

    Args:
        error: An error of httpx, requests, aiohttp, urllib or botocore, or any other that has
            `headers`, or a `response` with `headers`.
        now: The time in seconds since 1970, for a header that gives a date.

    Returns:
        A finite number that is not negative, or None if there is no header that can be read.
        A date in the past gives 0. There is no upper limit: the caller should set one.
    """
    for find in (_of_response, _of_error, _of_botocore):
        with contextlib.suppress(Exception):
            for name, value in find(error).items():
                if name.lower() == "retry-after":
                    return _seconds(str(value).strip(), now)
    return None


def _of_response(error: Any) -> Any:
    return error.response.headers


def _of_error(error: Any) -> Any:
    return error.headers


def _of_botocore(error: Any) -> Any:
    return error.response["ResponseMetadata"]["HTTPHeaders"]


def _seconds(text: str, now: float) -> float | None:
    from email.utils import parsedate_to_datetime

    # A header that was sent twice arrives as "3, 3".
    if number := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)(?:, *[0-9.]+)*", text):
        seconds = float(number[1])
        return seconds if math.isfinite(seconds) else None
    date = parsedate_to_datetime(text)
    return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0.0)
