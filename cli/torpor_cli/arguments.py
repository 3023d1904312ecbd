"""Values from the user: NAME=VALUE, `--input FILE.json`, JSON payloads and durations."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torpor.model.duration import to_seconds
from torpor.model.errors import BadInput
from torpor.model.names import check_id
from torpor.model.start import Start
from torpor.model.values import MAX_BYTES, encode
from torpor_cli.output import without_passwords
from torpor_http.wire import finite

_LARGEST_FILE = 16 * MAX_BYTES
"""Leaves room for indentation and UTF-16. The value itself is held to `MAX_BYTES`."""


def request_for(
    id: str | None, workflow: str, app: str | None, pairs: Sequence[str], input: Path | None
) -> Start:
    """The start that was typed. A pair overrides the file's value. Raises `BadInput`."""
    text = _read_pairs(pairs)
    values = {} if input is None else _read_file(input)
    kwargs = {
        name: encode(value, f"The argument {name} in {input}")
        for name, value in values.items()
        if name not in text
    }
    id = os.urandom(6).hex() if id is None else check_id(id)
    return Start(id, workflow, [], kwargs, text, app)


def _read_pairs(pairs: Sequence[str]) -> dict[str, str]:
    text: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        name = name.strip()
        if "://" in name:
            raise BadInput(
                f"{without_passwords(pair)!r:.80} is not NAME=VALUE. Put --store before a store's "
                "URL, and NAME= before an argument."
            )
        if not (equals and name):
            raise BadInput(
                f"{pair!r:.80} is not NAME=VALUE. Put no space around the =, and quote a value "
                "that has spaces: note='on time'"
            )
        if name in text:
            raise BadInput(f"The argument {name} is given twice.")
        text[name] = value
    return text


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _LARGEST_FILE:
        raise BadInput(f"{path} is too large: a run's input is at most {MAX_BYTES >> 20} MiB.")
    values = read_json(data, str(path))
    if not isinstance(values, dict):
        raise BadInput(f'{path} must hold one object of arguments by name: {{"count": 3}}')
    return values


def read_json(data: str | bytes, what: str, advice: str = "") -> Any:
    """The value of JSON that a user wrote. `BadInput` calls it `what`, and gives `advice`."""
    try:
        return json.loads(
            data, object_pairs_hook=_object, parse_float=finite, parse_constant=finite
        )
    except UnicodeDecodeError:
        raise BadInput(f"{what} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise BadInput(f"{what} is nested too deeply.") from None
    except ValueError as error:
        raise BadInput(f"{what} is not JSON: {error}. {advice}".strip()) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r:.80} is there twice")
        found[key] = value
    return found


def seconds_of(option: str, duration: str, least: float = 0) -> float:
    """The value of an option such as "--grace". Raises `BadInput`, naming the option."""
    try:
        seconds = to_seconds(duration)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None
    if seconds < least:
        raise BadInput(f"{option} must be at least {least:g}s, and is {duration}.")
    return seconds
