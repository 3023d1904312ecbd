"""Reading a whole journal, with only one read's worth of it in memory at a time.

Two entries **amend** earlier ones: `Rewound` takes entries back, and `Accepted` gives a call
another digest. Few journals have either, so a reader begins as if there were none. When it meets
one, it surveys the journal for all of them. If it had given out entries by then, it raises
`Amended`, and whoever reads must begin again.

A retry records again what arrived after the failure. In a large journal it does not copy the
values, which could make a page of any size, but refers to the entries that hold them.
"""

import contextlib
from collections import OrderedDict
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torpor.control.table import Table
from torpor.model import journal as j
from torpor.model.journal_text import may_amend, read_pages, size_of
from torpor.model.ledger import Ledger
from torpor.model.store import MAX_READ, Record

Batches = AsyncGenerator[list[j.Entry], None]
"""A journal's entries, a few pages at a time."""

_PAGES_AT_ONCE = 50
"""So few that a replay frees their entries before the garbage collector comes."""
_SIZE_AT_ONCE = 512 * 1024
_REFERENCE = "reference"
"""The tag of a value that stands for another: `{"$": "reference", "v": [page, entry]}`."""
_WORTH_A_REFERENCE = 100
_MOST_FOLLOWED = 4


class _Followed(NamedTuple):
    """A ledger, as of so many pages."""

    ledger: Ledger
    pages: int


_followed: WeakKeyDictionary[Table, OrderedDict[tuple[str, str], _Followed]] = WeakKeyDictionary()
"""For each table, the last few that `follow_ledger` gave, by run and incarnation."""


class Amended(Exception):
    """Entries that were given out have been amended. The same reader now gives them right."""


class JournalReader:
    """The entries that are in force. Any method may raise `WriteConflict` or `StoreError`.

    Without `fills_in`, a reference is left in the place of its value.
    """

    def __init__(self, table: Table, record: Record, fills_in: bool = True) -> None:
        self._fills_in = fills_in
        self._table = table
        self._record = record
        self._is_surveyed = False
        # An index counts all the entries of the journal, whether they are in force or not.
        self._in_force: list[range] = []
        self._accepted: dict[int, tuple[int, str]] = {}
        """By a call's position: the index of its last `Accepted`, and the digest."""

    async def batches(self) -> Batches:
        """From the first entry to the last, a few at a time. Raises `Amended`."""
        first_page = 0
        index = 0
        async for pages in self._table.page_batches(self._record, 0, self._record.pages):
            if not self._is_surveyed and any(map(may_amend, pages)):
                await self._survey(pages if first_page == 0 else [])
                if first_page:
                    raise Amended
            first_page += len(pages)
            for entries in _parsed(pages):
                yield await self._amend(entries, index) if self._is_surveyed else entries
                index += len(entries)

    async def _survey(self, first_pages: list[str]) -> None:
        """Find all the amendments. `first_pages` have been read already."""
        kept = [range(0)]
        accepted: list[tuple[int, j.Accepted]] = []
        index = 0

        def look_through(pages: list[str]) -> None:
            nonlocal kept, index
            for page in pages:
                for entry in read_pages([page]):
                    if type(entry) is j.Rewound:
                        kept[-1] = range(kept[-1].start, index)
                        kept = [*_first(kept, entry.length), range(index + 1, index + 1)]
                    elif type(entry) is j.Accepted:
                        accepted.append((index, entry))
                    index += 1

        look_through(first_pages)
        record = self._record
        async for pages in self._table.page_batches(record, len(first_pages), record.pages):
            look_through(pages)
        kept[-1] = range(kept[-1].start, index)
        self._in_force = kept
        self._accepted = {
            entry.position: (at, entry.digest)
            for at, entry in accepted
            if any(at in span for span in kept)
        }
        self._is_surveyed = True

    async def _amend(self, entries: list[j.Entry], first: int) -> list[j.Entry]:
        """Those of the entries that are in force, as they now count. `first` is their index."""
        referred = _ReferredValues(self._table, self._record)
        amended: list[j.Entry] = []
        for span in self._in_force:
            for index in range(max(span.start, first), min(span.stop, first + len(entries))):
                entry = entries[index - first]
                if type(entry) is j.Called and entry.position in self._accepted:
                    accepted_at, digest = self._accepted[entry.position]
                    # An earlier one was for a call that had this position before a retry.
                    if accepted_at > index:
                        entry = entry._replace(digest=digest)
                elif self._fills_in and _is_reference(_value_of(entry)):
                    entry = await referred.fill_in(entry)
                amended.append(entry)
        return amended


class _ReferredValues:
    """Looks up references. They come in the journal's order, so one read serves many."""

    def __init__(self, table: Table, record: Record) -> None:
        self._table = table
        self._record = record
        self._pages: dict[int, str] = {}
        self._page: int | None = None
        self._entries: list[j.Entry] = []

    async def fill_in(self, entry: j.Entry) -> j.Entry:
        page, index = _value_of(entry)["v"]
        if page not in self._pages:
            reads = self._table.page_batches(self._record, page, self._record.pages)
            async with contextlib.aclosing(reads):
                self._pages = dict(enumerate(await anext(reads), page))
        if page != self._page:
            self._page = page
            self._entries = read_pages([self._pages[page]])
        return _with_value(entry, _value_of(self._entries[index]))


async def read_ledger(table: Table, record: Record) -> Ledger:
    """Where the run stands. The messages in this ledger lack their values."""
    reader = JournalReader(table, record, fills_in=False)
    while True:
        ledger = Ledger()
        with contextlib.suppress(Amended):
            async for entries in reader.batches():
                ledger.apply_all(_without_payloads(entries))
            return ledger


async def follow_ledger(table: Table, record: Record) -> Ledger:
    """`read_ledger` for one who looks again and again: it reads only the pages that are new.

    The next call may change the ledger, so use it at once, and do not change it.
    """
    followed = _followed.setdefault(table, OrderedDict())
    key = record.id, record.incarnation
    # It is taken out while it is behind, so a call at the same time cannot get it half done.
    known = followed.pop(key, None)
    if known and await _catch_up(table, record, known):
        ledger = known.ledger
    else:
        ledger = await read_ledger(table, record)
    followed[key] = _Followed(ledger, record.pages)
    if len(followed) > _MOST_FOLLOWED:
        followed.popitem(last=False)
    return ledger


async def _catch_up(table: Table, record: Record, known: _Followed) -> bool:
    """False if the journal must be read from its start."""
    if known.pages > record.pages:
        return False
    async for pages in table.page_batches(record, known.pages, record.pages):
        if any(map(may_amend, pages)):
            return False
        known.ledger.apply_all(_without_payloads(read_pages(pages)))
    return True


def _without_payloads(entries: list[j.Entry]) -> list[j.Entry]:
    return [_with_value(entry, None) if type(entry) is j.Received else entry for entry in entries]


async def read_outline(table: Table, record: Record) -> list[j.Entry]:
    """All the entries in force. Past the journal's first megabytes, long values are references."""
    entries: list[j.Entry] = []
    size = 0
    number = 0
    async for pages in table.page_batches(record, 0, record.pages):
        for page in pages:
            size += len(page)
            for index, entry in enumerate(read_pages([page])):
                if size > MAX_READ and size_of(_value_of(entry)) > _WORTH_A_REFERENCE:
                    entry = _with_value(entry, {"$": _REFERENCE, "v": [number, index]})
                entries.append(entry)
            number += 1
    return j.in_force(entries)


def has_references(entries: list[j.Entry]) -> bool:
    """Whether any of these entries, from `read_outline`, refers to another's value."""
    return any(_is_reference(_value_of(entry)) for entry in entries)


def _parsed(pages: list[str]) -> Iterator[list[j.Entry]]:
    """Their entries, a few pages at a time."""
    start = 0
    size = 0
    for stop, page in enumerate(pages, 1):
        size += len(page)
        if size >= _SIZE_AT_ONCE or stop - start == _PAGES_AT_ONCE or stop == len(pages):
            yield read_pages(pages[start:stop])
            start = stop
            size = 0


def _is_reference(value: Any) -> bool:
    return type(value) is dict and value.get("$") == _REFERENCE


def _value_of(entry: j.Entry) -> Any:
    """The part of an entry that may be long, and that a retry has no need to look into."""
    if type(entry) is j.Received:
        return entry.message.value
    if type(entry) is j.Heartbeat:
        return entry.progress
    if type(entry) is j.Settled and entry.how == "ok":
        return entry.value[2] if entry.kind == "signal" else entry.value
    return entry.value if type(entry) is j.Reported else None


def _with_value(entry: j.Entry, value: Any) -> j.Entry:
    if type(entry) is j.Received:
        return entry._replace(fields=entry.message._replace(value=value))
    if type(entry) is j.Heartbeat:
        return entry._replace(progress=value)
    if type(entry) is j.Settled and entry.kind == "signal":
        return entry._replace(value=[*entry.value[:2], value])
    assert isinstance(entry, j.Settled | j.Reported)
    return entry._replace(value=value)


def _first(spans: list[range], count: int) -> list[range]:
    """The first `count` indexes of these spans."""
    first = []
    for span in spans:
        first.append(span[:count])
        count -= len(first[-1])
    return first
