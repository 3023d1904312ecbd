"""The stored form of the journal's pages and of the inbox's messages.

A page is what one commit adds: `[time, [tag, field, ...], ...]`, with trailing nulls left out.
A tag is the entry's place in `journal.Entry`. `format_needed` says which format a page needs.
"""

import json
import re
from collections.abc import Iterable
from typing import Any, get_args

from torpor.model import journal as j
from torpor.model.errors import NewerFormat, StoreError
from torpor.model.values.json_text import json_writer

_ENTRIES: tuple[Any, ...] = get_args(j.Entry)
_TAGS = {entry: tag for tag, entry in enumerate(_ENTRIES)}
_BY_TAG = dict(enumerate(_ENTRIES))
_NULLS = [[[None] * n for n in range(len(entry._fields), -1, -1)] for entry in _ENTRIES]
"""By tag and by the number of fields that were stored: those that were left out."""
_SHORTEST_ROWS = [1 + len(entry._fields) - len(entry._field_defaults) for entry in _ENTRIES]
"""By tag: the length of a row that has the tag and the fields that are not optional."""
_AMENDS = re.compile(rf",\[(?:{_TAGS[j.Accepted]}|{_TAGS[j.Rewound]}),")

_FORMAT_1_FIELDS = (1, 2, 7, 4, 6, 7, 3, 1, 3, 2, 4, 1, 1, 1, 2, 4, 1, 1)
"""By tag: how many fields an entry has in format 1."""
_FORMAT_1_MESSAGE_FIELDS = 6
_FORMAT_2_CALLS = ("hold", "event", "publish")
_MESSAGE_KINDS = frozenset(get_args(j.MessageKind))
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading a damaged page or message may raise, before `damaged` names it."""

to_text = json_writer(ascii_only=True, sort_keys=False, allow_nan=False)
"""Compact JSON, all in ASCII."""


def write_page(at: float, entries: Iterable[j.Entry]) -> str:
    rows: list[Any] = [at]
    for entry in entries:
        tag = _TAGS[type(entry)]
        row = [tag, *entry]
        if type(entry) is j.Received:
            row[2] = _stored_fields(entry.fields)
        while row[-1] is None and len(row) > _SHORTEST_ROWS[tag]:
            row.pop()
        rows.append(row)
    return to_text(rows)


def write_message(message: j.Message) -> str:
    """The text for an inbox."""
    return to_text(_stored_fields(message))


def _stored_fields(message: Iterable[Any]) -> list[Any]:
    """Without the later fields that are not set, so that format 1 can read it."""
    fields = [*message]
    while len(fields) > _FORMAT_1_MESSAGE_FIELDS and fields[-1] is None:
        fields.pop()
    return fields


def format_needed(entries: Iterable[j.Entry]) -> int:
    """The lowest format that has these entries, with the fields that are set in them."""
    for entry in entries:
        tag = _TAGS[type(entry)]
        if tag >= len(_FORMAT_1_FIELDS):
            return 2
        if any(field is not None for field in entry[_FORMAT_1_FIELDS[tag] :]):
            return 2
        if _holds_error(entry) or (type(entry) is j.Called and entry.kind in _FORMAT_2_CALLS):
            return 2
        if type(entry) is j.Received and any(entry.fields[_FORMAT_1_MESSAGE_FIELDS:]):
            return 2
        if j.holds_blob(entry):
            return 2
    return 1


def _holds_error(entry: j.Entry) -> bool:
    """Format 2 keeps more of an exception, in ways that format 1 would misread."""
    if isinstance(entry, j.Received):
        return entry.message.how == "error"
    if isinstance(entry, j.Ended):
        return entry.status == "failed"
    return isinstance(entry, j.Settled) and entry.how == "error"


def read_page(page: str) -> tuple[float, list[j.Entry]]:
    """When it was written, and its entries. Raises `StoreError` if it is damaged."""
    [at], entries = _parse([page])
    return at, entries


def read_pages(pages: list[str]) -> list[j.Entry]:
    """Their entries. Raises `StoreError` if one is damaged."""
    return _parse(pages)[1]


def may_amend(page: str) -> bool:
    """False if the page surely has no entry that changes the meaning of earlier ones."""
    return _AMENDS.search(page) is not None


def size_of(value: Any) -> int:
    """About how many characters a part of an entry takes in a page."""
    if type(value) is str and value.isascii():
        return len(value) + 2
    if type(value) is int:
        return len(str(value))
    if type(value) in (list, tuple) and len(value) <= 3:  # As is a signal, around its payload.
        return sum(map(size_of, value)) + 4
    return 4 if value is None else len(to_text(value))


def _parse(texts: list[str]) -> tuple[list[float], list[j.Entry]]:
    # Much quicker than calling each class, which counts in a long replay.
    new = tuple.__new__
    try:
        pages = json.loads(f"[{','.join(texts)}]")
        times = [page[0] for page in pages]
        if len(pages) != len(texts) or not {int, float}.issuperset(map(type, times)):
            raise ValueError("a page does not begin with its time")
        return times, [
            new(_BY_TAG[tag := row.pop(0)], row + _NULLS[tag][len(row)])
            for page in pages
            for row in page[1:]
        ]
    except MALFORMED as error:
        raise damaged() from error


def damaged(what: str = "A page of the journal") -> StoreError:
    """The error for a stored text that Torpor cannot have written."""
    return StoreError(
        f"{what} cannot be read: it was changed in the store. Restore it from a backup."
    )


def read_message(text: str) -> j.Message:
    """Raises `NewerFormat` if only a later release understands it, and `StoreError` if damaged."""
    try:
        fields = json.loads(text)
        if fields[0] in _MESSAGE_KINDS and len(fields) <= len(j.Message._fields):
            return j.Message(*fields)
    except MALFORMED as error:
        raise damaged("A message in the inbox") from error
    raise NewerFormat(
        f"A message of the kind {fields[0]!r} was sent by a newer Torpor. It was left "
        "unread. Upgrade Torpor."
    )
