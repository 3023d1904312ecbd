"""What the checks are written with."""

import asyncio
import re
import reprlib
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from torpor.model.store import MAX_READ, Appended, Query, Record, Store

Check = Callable[[Store], Awaitable[None]]
CHECKS: list[Check] = []

NOW = 4_000_000_000.0  # In 2096, so that no store's own expiry acts during a check.
YEAR_9999 = 253402300799.999
MIB = 1024 * 1024
RACERS = 6
ASCII = "".join(map(chr, range(1, 128)))


def new_record(**fields: Any) -> Record:
    """A run that is in no store yet, of an app of its own."""
    blank = Record(
        id=token(),
        kind="run",
        app=f"app-{token()}",
        workflow="flow",
        status="pending",
        created_at=NOW,
        origin=token(),
        incarnation=token(),
        revision=0,
        writer=token(),
        pages=0,
        inbox=0,
        inbox_read=0,
        due_at=None,
        expires_at=None,
        state="{}",
    )
    return blank._replace(**fields)


def successor(record: Record, page: str | None = None, **fields: Any) -> Record:
    """The record as a commit of `page` would leave it."""
    pages = record.pages + (page is not None)
    after = record._replace(revision=record.revision + 1, writer=token(), pages=pages)
    return after._replace(**fields)


def token() -> str:
    """Random text, for an id or a name that no other check has."""
    return secrets.token_hex(8)


def check(check: Check) -> Check:
    """Add a check to `CHECKS`."""
    CHECKS.append(check)
    return check


def same(got: object, expected: object) -> None:
    """Raises `AssertionError`, with a message of bounded length, unless they are equal."""
    if got != expected:
        short = reprlib.Repr()
        short.maxstring = 80
        short.maxother = 600
        short.maxlist = 12
        raise AssertionError(f"expected {short.repr(expected)}\n but got {short.repr(got)}")


async def soon(read: Callable[[], Awaitable[object]], expected: object) -> None:
    """Wait for a read that may lag, such as `due` or `list`, to give what is expected."""
    for _ in range(50):
        if await read() == expected:
            return
        await asyncio.sleep(0.1)
    same(await read(), expected)


def long_text(size: int) -> str:
    """Text in which a lost, repeated or misplaced part shows, and which compresses badly."""
    return secrets.token_urlsafe(size)[:size]


async def create(store: Store, page: str | None = None, **fields: Any) -> Record:
    """Store a new record, which must be accepted."""
    record = new_record(pages=int(page is not None), **fields)
    same(await store.create(record, page), True)
    return record


async def commit(store: Store, before: Record, page: str | None = None, **fields: Any) -> Record:
    """Commit a change, which must be accepted."""
    after = successor(before, page, **fields)
    same(await store.commit(before, after, page, check_inbox=False), True)
    return after


async def append(store: Store, record: Record, key: str, message: str = "m") -> Appended:
    """Append a message that is due at `NOW`."""
    return await store.append(record, key, message, due_at=NOW, below=None)


async def holds(store: Store, record: Record, journal: list[str]) -> None:
    """Check that the store has just this record and this journal."""
    same(await store.load(record.id), record)
    same(await read_all(store.read_journal, record, 0, record.pages), journal)


async def read_all(
    read: Callable[[Record, int, int], Awaitable[list[str]]], record: Record, start: int, stop: int
) -> list[str]:
    """Read pages or messages as the core does, and check that no read stops too soon or late."""
    found: list[str] = []
    while start + len(found) < stop:
        texts = await read(record, start + len(found), stop)
        found += texts
        size = sum(map(len, texts))
        if size < MAX_READ:
            break
        if size - len(texts[-1]) > 2 * MAX_READ:
            raise AssertionError(
                f"expected about {MAX_READ} characters in one read, but got {size}"
            )
    return found


async def counted(store: Store, query: Query) -> int:
    """The sum of all the parts of a count."""
    total, cursor = await store.count(query, None)
    while cursor is not None:
        number, cursor = await store.count(query, cursor)
        total += number
    return total


async def listed(store: Store, query: Query, limit: int = 100) -> list[Record]:
    """All the pages of a listing. It checks their lengths, and that cursors are safe in a URL."""
    found: list[Record] = []
    cursor = None
    while True:
        records, cursor = await store.list(query, cursor, limit)
        same(records[limit:], [])
        found += records
        if cursor is None:
            return found
        same(re.sub(r"[\w.~=-]", "", cursor, flags=re.ASCII), "")
