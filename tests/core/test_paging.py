"""Listings, histories and journals come in parts of bounded size, and add up to the whole."""

import pytest

from torpor import BadInput
from torpor.control.control import Control
from torpor.control.inspection import paging
from torpor.control.table import Table
from torpor.model import journal as j
from torpor.model.journal_text import write_page
from torpor.model.memory import MemoryStore
from torpor.model.state import RunState, write_state
from torpor.model.store import Record
from torpor.model.views import to_json

REPLY = 2000
BATCH = 4000
ENVELOPE = 200
AWKWARD = '"\\é😀'


class SmallBatches(MemoryStore):
    """Stops a read of the journal early, as every store does at a larger size."""

    pages_read = 0

    async def read_journal(self, record, start, stop):
        batch = []
        for page in await super().read_journal(record, start, stop):
            if sum(map(len, batch)) < BATCH:
                batch.append(page)
        self.pages_read += len(batch)
        return batch


@pytest.fixture
def control(monkeypatch):
    monkeypatch.setattr(paging, "MAX_REPLY", REPLY)
    return Control(Table(SmallBatches()))


async def write_run(control, pages, id="a", error=None):
    """Each page is a list of values that the run reported."""
    store = control.table.store
    record = Record(
        id=id, kind="run", app="shop", workflow="flow", status="stalled", created_at=1.0,
        origin="o", incarnation="o", revision=0, writer="w", pages=0, inbox=0, inbox_read=0,
        due_at=None, expires_at=None, state=write_state(RunState("seed", [], 1.0, error=error)),
    )  # fmt: skip
    await store.create(record, None)
    texts = [write_page(1.0, [j.Reported(value) for value in values]) for values in pages]
    for text in texts:
        after = record._replace(revision=record.revision + 1, pages=record.pages + 1)
        assert await store.commit(record, after, text, check_inbox=False)
        record = after
    return texts


def values(page, count, size):
    return [f"{page}.{number} {AWKWARD * size}" for number in range(count)]


SHAPES = {
    "many large pages": [values(page, 1, 100) for page in range(40)],
    "one huge page": [values(0, 1, 1), values(1, 40, 60), values(2, 1, 1)],
    "mixed": [values(page, page % 7 + 1, page * 37 % 90) for page in range(30)],
}


@pytest.mark.parametrize("pages", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("limit", [1, 3, 1000])
async def test_history_is_whole_in_either_direction_and_no_part_is_large(control, pages, limit):
    await write_run(control, pages)
    for first, onward in [(None, "later"), ("last", "earlier")]:
        parts = [await control.history("a", cursor=first, limit=limit)]
        while cursor := getattr(parts[-1], onward):
            parts.append(await control.history("a", cursor=cursor, limit=limit))
        in_order = parts if first is None else parts[::-1]
        got = [event.value for part in in_order for event in part.events]
        assert got == [value for page in pages for value in page]
        assert max(len(to_json(part)) for part in parts) <= REPLY + ENVELOPE


@pytest.mark.parametrize("cursor", [None, "last"])
async def test_part_of_a_long_history_reads_only_a_few_pages(control, cursor):
    await write_run(control, [values(page, 1, 150) for page in range(300)])
    await control.history("a", cursor=cursor, limit=1000)
    assert control.table.store.pages_read <= 12


async def test_event_that_is_larger_than_a_reply_comes_alone(control):
    await write_run(control, [["first", "x" * REPLY * 2, "last"]])
    first = await control.history("a")
    second = await control.history("a", cursor=first.later)
    assert [len(event.value) for event in second.events] == [REPLY * 2]
    assert (await control.history("a", cursor=second.earlier)).events == first.events


@pytest.mark.parametrize("cursor", ["", "a", "c1", "a1.", "a-1", "a1.2.3", "a" + "9" * 20])
async def test_cursor_that_was_never_given_is_refused(control, cursor):
    await write_run(control, [["only"]])
    with pytest.raises(BadInput, match="not a cursor"):
        await control.history("a", cursor=cursor)


@pytest.mark.parametrize("pages", SHAPES.values(), ids=SHAPES)
async def test_journal_is_whole_and_no_part_is_large(control, pages):
    texts = await write_run(control, pages)
    got = []
    begun = ""
    while len(got) < len(texts):
        part = await control.journal(
            "a", incarnation="o", start=len(got), stop=len(texts), offset=len(begun)
        )
        assert len(to_json(part)) <= REPLY + ENVELOPE
        begun += part.fragment
        if part.pages:
            got += [begun + part.pages[0], *part.pages[1:]]
            begun = ""
    assert got == texts
    assert (await control.journal("a", incarnation="earlier", start=0, stop=1)).pages == []


async def test_listing_of_runs_with_long_errors_is_whole_and_no_part_is_large(control):
    ids = [f"run-{number:02}" for number in range(20)]
    for id in ids:
        await write_run(control, [], id, error="x" * 500)
    parts = [await control.runs(limit=1000)]
    while parts[-1].cursor:
        parts.append(await control.runs(cursor=parts[-1].cursor, limit=1000))
    assert sorted(run.id for part in parts for run in part.runs) == ids
    assert max(len(to_json(part)) for part in parts) <= REPLY + ENVELOPE
