"""What each parser must do with any bytes: read them rightly, or refuse them with a clear error.

A target raises if its parser does neither. Its seeds are good inputs, for a fuzzer to change.
"""

import asyncio
import contextlib
import enum
import functools
import io
import json
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import NamedTuple, get_args
from urllib.error import HTTPError
from uuid import UUID
from zoneinfo import ZoneInfo

import httpx
import pydantic

import torpor
from tests.proof.fuzz_cloud_cursors import check_cloud_cursor, cloud_cursor_seeds
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.model import journal as j
from torpor.model import values
from torpor.model.errors import BadInput, PromiseNotFound, StoreError, UnknownClass, Unserializable
from torpor.model.failures import decode_error, describe_error, encode_error, error_traceback
from torpor.model.journal_text import read_message, read_page, read_pages, write_message, write_page
from torpor.model.memory import MemoryStore
from torpor.model.names import PromiseAddress, promise_address
from torpor.model.segments import Segment
from torpor.model.store import Query, Record
from torpor.model.views import to_json
from torpor.testing import Simulator
from torpor_sql import rows

ENTRIES = get_args(j.Entry)
PROMISE = PromiseAddress("order-é", 7, True).sign("seed")


class Target(NamedTuple):
    check: Callable
    seeds: Callable


def check_journal(data):
    text = data.decode("latin-1")
    with contextlib.suppress(StoreError):
        message = read_message(text)
        fields = json.loads(text)
        assert repr([*message[: len(fields)]]) == repr(fields)
    try:
        at, entries = read_page(text)
    except StoreError:
        return
    stored_at, *stored = json.loads(text)
    assert repr(at) == repr(stored_at)
    assert repr(entries) == repr(read_pages([text]))
    for entry, row in zip(entries, stored, strict=True):
        read = [ENTRIES.index(type(entry)), *entry]
        assert read[0] == row[0]
        assert repr(read[1:]) == repr(row[1:] + [None] * (len(read) - len(row)))
    with contextlib.suppress(StoreError):
        to_json(history_with_only(text))


def history_with_only(page):
    store = MemoryStore()
    record = stored_run().record._replace(pages=1)
    finish(store.create(record, page))
    return finish(Control(Table(store)).history(record.id))


def journal_seeds():
    messages = [write_message(j.Message(kind, 1.5, "go")) for kind in get_args(j.MessageKind)]
    pages = [write_page(1.5, [entry(*[[1]] * len(entry._fields))]) for entry in ENTRIES]
    return [text.encode() for text in [*messages, *pages, *stored_run().pages]]


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Money:
    cents: int
    currency: str = "EUR"


class Point(NamedTuple):
    x: int
    y: int


class Customer(pydantic.BaseModel, extra="allow"):
    name: str
    since: date | None = None


class Fraction:
    def __init__(self, parts):
        self.top, self.bottom = parts


torpor.register_type(Fraction, encode=lambda each: [each.top, each.bottom], decode=Fraction)


def check_value(data):
    try:
        tree = json.loads(data)
    except (ValueError, RecursionError):
        return
    assert isinstance(decode_error(tree), BaseException)
    assert isinstance(describe_error(tree) + error_traceback(tree), str)
    for read in (values.decode, values.decode_or_plain, values.to_plain):
        with contextlib.suppress(BadInput, UnknownClass):
            read(tree)
    try:
        values.check(tree)
    except BadInput:
        return
    # What has passed the check is stored. So it must be fit to show, and to store again.
    json.dumps(values.to_plain(tree), allow_nan=False)
    with contextlib.suppress(BadInput, UnknownClass, Unserializable):
        values.check(values.encode(values.decode(tree)))


def value_seeds():
    samples = [
        {"a": [1, 2.5, None, True, "é\ud800"], "$": 2**70},
        (b"a", bytearray(b"b"), {1: {2}}, frozenset([(1,)]), float("inf")),
        [datetime(2041, 1, 1, tzinfo=ZoneInfo("Europe/Paris")), time(1, tzinfo=UTC)],
        [date(2041, 1, 1), timedelta(seconds=-1.5), Decimal("1.5"), UUID(int=1)],
        [PurePosixPath("a/b"), pydantic.SecretStr("a"), pydantic.SecretBytes(b"a")],
        Access.READ | Access.WRITE,
        {Money(1): Point(1, 2)},
        Customer(name="Ada", since=date(2041, 1, 1), plan="free"),
        [Access.READ, Fraction([1, 3])],
    ]
    errors = [OSError(2, "No file", "a"), ExceptionGroup("both", [KeyError(1), torpor.Fatal("no")])]
    trees = [*map(values.encode, samples), *map(encode_error, errors + errors_of_libraries())]
    return [json.dumps(tree).encode() for tree in trees]


def errors_of_libraries():
    url = "http://127.0.0.1/"
    errors = [HTTPError(url, 404, "Not Found", {}, io.BytesIO(b"gone"))]
    response = httpx.Response(500, text="down", request=httpx.Request("GET", url))
    for fail in [response.raise_for_status, Customer, b"\xff".decode]:
        try:
            fail()
        except Exception as error:
            errors.append(error.with_traceback(None))
    errors[0].__cause__ = errors[-1]
    return errors


class StoredRun(NamedTuple):
    control: Control
    record: Record
    pages: list
    events: list
    items: list


def fail_at_first():
    torpor.current_step().heartbeat(Money(1))
    if torpor.current_step().attempt == 1:
        raise KeyError("first")


async def count_up(ctx):
    for number in range(12):  # More pages of items than a stream's state has room to name.
        ctx.emit(number)
        await ctx.sleep(1)
    ctx.report(ctx.patched("new"))
    await ctx.run(fail_at_first)
    ctx.reply(await ctx.wait_for_signal("ask"), {1})
    await ctx.wait_for_signal("never", timeout=1)
    with contextlib.suppress(ValueError):
        await ctx.options(retry=torpor.Retry(attempts=1)).run(int, "one")


def finish(coroutine):
    """The store in memory never waits, so its calls need no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("It waited.")


@functools.cache
def stored_run():
    app = torpor.App("fuzz")
    app.workflow(count_up)
    store = MemoryStore()
    with Simulator(app, store=lambda: asyncio.sleep(0, store), warm=True) as simulator:
        for id in "abc":
            run = simulator.start(id, count_up)
            run.ask("ask", timeout="1h")
            run.result()
    control = Control(Table(store))
    record = finish(store.load("a"))
    pages = finish(store.read_journal(record, 0, record.pages))
    items = asyncio.run(control.items("a")).items
    return StoredRun(control, record, pages, finish(control.history("a")).events, items)


def check_cursor(data):
    cursor = data.decode(errors="surrogateescape")
    control, _, _, events, items = stored_run()
    with contextlib.suppress(BadInput):
        place = rows.read_cursor(cursor)
        assert 0 < place.serial < 2**63
        json.dumps(place, allow_nan=False)
    with contextlib.suppress(BadInput):
        ids = "".join(run.id for run in finish(control.runs(cursor=cursor)).runs)
        assert "cba".endswith(ids)
    with contextlib.suppress(BadInput):
        page = finish(control.history("a", cursor=cursor, limit=2))
        earlier = finish(control.history("a", cursor=page.earlier)).events if page.earlier else []
        later = finish(control.history("a", cursor=page.later)).events if page.later else []
        assert earlier + page.events + later == events
    if re.fullmatch("-?[0-9]{1,30}", cursor):
        # A stream's first offset is random, so the input counts from there.
        after = items[0].offset + int(cursor)
        with contextlib.suppress(BadInput):
            rest = asyncio.run(control.items("a", after=after)).items
            assert rest == [item for item in items if item.offset > after]
    with contextlib.suppress(PromiseNotFound):
        promise_address(cursor).verify(cursor, "seed")
        assert cursor == PROMISE


def cursor_seeds():
    listing = finish(stored_run().control.table.store.list(Query(), None, 1))
    of_sql = "41dad27480000000" + "0000000000000007"
    cursors = ["last", "a1", "b3.1", listing.cursor, of_sql, PROMISE, "2", "10"]
    return [cursor.encode() for cursor in cursors]


def check_segment(data):
    with contextlib.suppress(StoreError):
        assert "\0".join(Segment(1000, data).pages()).encode() == zlib.decompress(data)
    pages = data.decode("ascii", "ignore").split("\0")
    segment = Segment.of(1000, pages)
    for count in {1, len(pages) // 2 + 1, len(pages)}:
        assert segment.pages_from(1000 - count) == pages[-count:]
    assert segment.pages_from(999 - len(pages)) == []
    if longer := segment.extended("[1]", room=200):
        assert longer.pages_from(1000 - len(pages)) == [*pages, "[1]"]
        assert len(longer.data) <= 200


def segment_seeds():
    pages = stored_run().pages
    return [Segment.of(9, pages).data, Segment.of(1, pages[:1]).data, "\0".join(pages[:2]).encode()]


TARGETS = {
    "journal": Target(check_journal, journal_seeds),
    "value": Target(check_value, value_seeds),
    "cursor": Target(check_cursor, cursor_seeds),
    "cloud-cursor": Target(check_cloud_cursor, cloud_cursor_seeds),
    "segment": Target(check_segment, segment_seeds),
}
