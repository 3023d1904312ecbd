"""The pages that this process has just written, and is likely to read next.

Those are a new run's first page, which its wake reads, and a finished run's last, which `result()`
reads. A page never changes, and a record's random `writer` names the commit that wrote it. So
whoever has just loaded that very record can be given the page with no trip to the database.
"""

from typing import NamedTuple

from torpor.model.recent import Recent
from torpor.model.store import FINAL, Record

_MOST_PAGES = 2000
_LONGEST_PAGE = 1000


class _Kept(NamedTuple):
    incarnation: str
    writer: str
    page: str


_kept: Recent[str, _Kept] = Recent(_MOST_PAGES)
"""For all stores, by the record's id. A namesake in another store only takes the place of one."""


def note_write(record: Record, page: str | None) -> None:
    """Call it for each create, commit and delete that was applied."""
    _kept.pop(record.id)
    is_wanted = record.kind == "run" and (record.revision == 0 or record.status in FINAL)
    if is_wanted and page is not None and len(page) <= _LONGEST_PAGE:
        _kept.put(record.id, _Kept(record.incarnation, record.writer, page))


def take(record: Record, start: int, stop: int) -> list[str] | None:
    """What `Store.read_journal` would give, if that is known. Each page is given once."""
    if start != record.pages - 1 or stop != record.pages:
        return None
    kept = _kept.pop(record.id)
    if kept is None or (kept.incarnation, kept.writer) != (record.incarnation, record.writer):
        return None
    return [kept.page]
