"""Journals in DynamoDB: a tail in the record's item, and segments before it.

`torpor.model.segments` explains both. Here each holds heads, which large_items.py turns into pages.
A write is billed by the kilobyte, so the tail grows only into space that is paid for anyway.

A segment never changes, so it is read at half price, from a replica that may lag. One that the
replica lacks shows as a gap, and is read again consistently.
"""

import math
from collections import OrderedDict
from typing import NamedTuple

from torpor.model.segments import MAX_PAGES, Segment
from torpor.model.store import MAX_READ, Record
from torpor_aws import layout
from torpor_aws.items import Items, Write, put, size_of
from torpor_aws.layout import Item, Owner

_WRITE_UNIT = 1024
_REMEMBERED = 1024


class _Seen(NamedTuple):
    journal: Owner
    tail: Segment


class Journals:
    """Reads journals. It remembers the tails that it has seen, to save reading them again."""

    def __init__(self, items: Items) -> None:
        self._items = items
        self._seen: OrderedDict[str, _Seen] = OrderedDict()

    def remember(self, record: Record, tail: bytes | str | None) -> None:
        """Note the `tail` that this record's item has."""
        self.forget(record.id)
        if tail is not None:
            self._seen[record.id] = _Seen(Owner.journal(record), _segment(record.pages, tail))
            if len(self._seen) > _REMEMBERED:
                self._seen.popitem(last=False)

    def forget(self, id: str) -> None:
        """Drop what is remembered of this record's tail."""
        self._seen.pop(id, None)

    async def tail(self, record: Record, stop: int) -> Segment | None:
        """A tail that the journal had with `stop` pages or more. None if the journal is gone."""
        journal = Owner.journal(record)
        seen = self._seen.get(record.id)
        if seen and seen.journal == journal and seen.tail.stop >= stop:
            return seen.tail
        item = await self._items.get(layout.record_key(record.id))
        if item is None or "tail" not in item:
            return None
        layout.check_format(item)
        stored = layout.to_record(item)
        self.remember(stored, item["tail"])
        if Owner.journal(stored) != journal:
            return None
        return _segment(stored.pages, item["tail"])

    async def heads(self, record: Record, start: int, stop: int) -> list[str]:
        """Those of pages `start` to `stop - 1`, up to the first gap or to what fills one read."""
        # The tail comes first: any page before it is in a segment by then.
        tail = await self.tail(record, stop)
        if tail is None:
            return []
        tail_start = tail.stop - len(tail.pages())
        heads: list[str] = []
        for is_consistent in (False, True):
            if start + len(heads) < min(stop, tail_start) and not _fills_a_read(heads):
                wanted = range(start + len(heads), min(stop, tail_start))
                heads += await self._read_segments(record, wanted, tail_start, is_consistent)
        heads += tail.pages_from(start + len(heads))
        return heads[: stop - start]

    async def _read_segments(
        self, record: Record, wanted: range, tail_start: int, is_consistent: bool
    ) -> list[str]:
        heads: list[str] = []
        size = 0

        def take(items: list[Item]) -> bool:
            """Add what one reply holds, and say whether the read is over."""
            nonlocal size
            for item in items:
                number = wanted.start + len(heads)
                stop = int(item["sk"].rpartition("#")[2]) + 1
                # Segments overlap where a refused writer has left one.
                more = _segment(stop, item["head"]).pages_from(number)
                heads.extend(more)
                size += sum(map(len, more)) - len(more)
                if not more or len(heads) >= len(wanted) or size >= MAX_READ:
                    return True
            return False

        last = min(wanted[-1] + MAX_PAGES, tail_start - 1)
        await self._items.query(
            "#pk = :pk AND #sk BETWEEN :first AND :last",
            limit=len(wanted),
            is_consistent=is_consistent,
            is_last_reply=take,
            pk=record.origin,
            first=layout.page_key(record, wanted.start)["sk"],
            last=layout.page_key(record, last)["sk"],
        )
        return heads


def next_tail(after: Record, tail: Segment | None, head: str) -> tuple[Segment, Segment | None]:
    """The tail with one more page, and the old tail if that must become a segment."""
    alone = Segment.of(after.pages, [head])
    if tail is None:
        return alone, None
    rest = size_of(layout.to_item(after) | {"tail": b""})
    paid_for = math.ceil((rest + len(alone.data)) / _WRITE_UNIT) * _WRITE_UNIT
    longer = tail.extended(head, room=paid_for - rest)
    return (longer, None) if longer else (alone, tail)


def put_segment(record: Record, segment: Segment, *, is_ahead: bool = False) -> Write:
    """The write that gives a full tail an item of its own.

    One that goes ahead of its commit may come after a delete. So it names its record.
    """
    key = layout.page_key(record, segment.stop - 1)
    return put(key | {"head": segment.data, "id": record.id if is_ahead else None})


def _segment(stop: int, stored: bytes | str) -> Segment:
    """Layout 1 has text, which is the head of one page."""
    return Segment.of(stop, [stored]) if isinstance(stored, str) else Segment(stop, stored)


def _fills_a_read(heads: list[str]) -> bool:
    return sum(map(len, heads)) - len(heads) >= MAX_READ
