"""The DynamoDB store.

A commit is one conditional update, which adds its page to the record's `tail`. A tail that is full
is copied to an item of its own. Its pages are published already, so any writer may copy it, at any
time and however often.

A transaction, at twice the price, is used where other items must appear with the write: for a
message, for a large page, and for the write that gives a record its labels. layout.py shows the
items. journals.py, large_items.py, garbage.py, indexes.py and due_index.py each do one part.
"""

import builtins
import math
import re
import time
from collections.abc import Sequence
from urllib.parse import unquote

from torpor.model.errors import BadInput, StoreUnavailable
from torpor.model.segments import Segment
from torpor.model.store import (
    FINAL,
    MAX_READ,
    Appended,
    Count,
    Due,
    Listing,
    Query,
    Record,
    gives_up_messages,
)
from torpor.model.times import Clock
from torpor_aws import indexes, layout
from torpor_aws.due_index import DueIndex
from torpor_aws.garbage import Garbage, or_later
from torpor_aws.items import Items, Write, back_off, delete, put, update
from torpor_aws.journals import Journals, next_tail, put_segment
from torpor_aws.large_items import LargeItems, Staged
from torpor_aws.layout import Item, Owner
from torpor_aws.services import Contended, Refused, Services

_URL = re.compile(r"dynamodb://([\w.-]{3,255})/?(?:\?region=([a-z0-9-]+))?", re.ASCII | re.I)
_UNCHANGED = "#incarnation = :incarnation AND #revision = :revision AND #format <= :format"
_WORTH_A_TRANSACTION = 8
"""A tail of so many pages is copied within its commit, which costs more and saves a round trip."""
_APPEND_TRIES = 12
_COLLECT_EVERY = 50


async def open_store(url: str) -> "DynamoStore":
    """Open `dynamodb://TABLE`, perhaps with `?region=REGION`. Any other URL raises `BadInput`."""
    table, region = read_url(url)
    return DynamoStore(Services(region), table)


def read_url(url: str) -> tuple[str, str | None]:
    """The table and the region."""
    match = _URL.fullmatch(unquote(url.strip()))
    if match is None:
        raise BadInput(
            "A DynamoDB store's URL is dynamodb://TABLE or dynamodb://TABLE?region=eu-west-1, "
            "where TABLE is a name, not an ARN. The stack's output Store has it."
        )
    return match[1], match[2] and match[2].lower()


class DynamoStore:
    """The `Store` on the table that infra/aws/template.yaml makes."""

    can_search = False
    bills_for_due_times = True

    def __init__(self, services: Services, table: str, clock: Clock = time.time) -> None:
        self._items = Items(services, table)
        self._clock = clock
        self._large_items = LargeItems(self._items, clock)
        self._garbage = Garbage(self._items, self._large_items, clock)
        self._due_index = DueIndex(self._items)
        self._journals = Journals(self._items)
        self._collected_at = -math.inf

    async def create(self, record: Record, page: str | None) -> bool:
        item = layout.to_item(record) | await self._due_index.enter(record)
        staged = await self._stage_page(record, page)
        if staged:
            item["tail"] = Segment.of(record.pages, [staged.head]).data
        writes = [put(item, "attribute_not_exists(#pk)"), *map(put, layout.label_items(record))]
        done = await self._publish(record, writes, staged)
        if done:
            self._journals.remember(record, item.get("tail"))
        return done

    async def load(self, id: str) -> Record | None:
        item = await self._items.get(layout.record_key(id))
        if item is None:
            self._journals.forget(id)
            return None
        layout.check_format(item)
        record = layout.to_record(item)
        self._journals.remember(record, item.get("tail"))
        self._due_index.learn_from(item)
        return record

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        journal = Owner.journal(before)
        restarts = after.incarnation != before.incarnation
        tail = None
        if page is not None and before.pages > 0 and not restarts:
            tail = await self._journals.tail(before, before.pages)
            if tail is None or tail.stop != before.pages:
                return False
        changes = layout.changing(after)
        if after.due_at not in (None, before.due_at):  # Only then is a change of shard free.
            changes |= await self._due_index.move(after)
        if restarts:
            await self._garbage.remind(journal)
            changes["tail"] = None
        expires = after.expires_at not in (None, before.expires_at)
        if expires:
            # TTL would remove the record's own item, and nothing else.
            await self._garbage.remind(Owner(after.id, after.origin), changes["ttl"])
        others = [] if before.labels else [*map(put, layout.label_items(after))]
        has_copied = False
        staged = await self._stage_page(after, page)
        if staged:
            tail, full = next_tail(after, tail, staged.head)
            changes["tail"] = tail.data
            if full and len(full.pages()) >= _WORTH_A_TRANSACTION:
                others.append(put_segment(before, full))
            elif full:
                await self._items.write(put_segment(before, full, is_ahead=True))
                has_copied = True
        when = _UNCHANGED + (" AND #inbox = :inbox" if check_inbox else "")
        write = update(layout.record_key(before.id), changes, when, **_version(before))
        done = await self._publish(after, [write, *others], staged)
        if done and "tail" in changes:
            self._journals.remember(after, changes["tail"])
        with or_later():
            if done and restarts:
                await self._garbage.release(journal)
            elif done and gives_up_messages(before, after):
                await self._garbage.drop_read_messages(after)
            elif not done and (restarts or expires or has_copied):
                await self._take_back(before)
        return done

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        if start >= stop:
            return []
        return await self._large_items.texts(await self._journals.heads(record, start, stop))

    async def append(
        self,
        record: Record,
        key: str,
        message: str,
        *,
        due_at: float,
        below: int | None,
        key_expires_at: float | None = None,
    ) -> Appended:
        receipt = layout.receipt_key(record, key)
        ttl = None if key_expires_at is None else math.ceil(key_expires_at)
        staged = None
        result: Appended | None = None
        for tries in range(_APPEND_TRIES):
            stored = await self.load(record.id)
            if stored is None or stored.origin != record.origin:
                result = "missing"
                break
            if stored.status in FINAL:
                result = "finished"
            elif below is not None and stored.inbox >= below:
                result = "full"
            if (result or tries) and await self._items.get(receipt):
                result = "duplicate"
            if result:
                break
            if staged is None:
                staged = await self._large_items.stage(Owner(stored.id, stored.origin), message)
            try:
                await self._items.write(
                    _count_message(stored, due_at),
                    put(receipt | {"ttl": ttl}, "attribute_not_exists(#pk)"),
                    put(layout.message_key(stored, stored.inbox) | {"head": staged.head}),
                    *staged.publication(),
                )
            except (Refused, Contended):
                await back_off(tries)
            else:
                return "appended"
        await self._discard(staged)
        if result is None:
            raise StoreUnavailable(f'Too many messages are being sent to "{record.id}" at once.')
        return result

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        if start >= stop:
            return []
        texts = await self._messages(record, start, stop)
        if len(texts) < stop - start and sum(map(len, texts)) < MAX_READ:
            stored = await self.load(record.id)
            # A reader can see one item of a transaction a moment before it sees the others.
            if stored and stored.origin == record.origin and stored.inbox_read <= start:
                raise StoreUnavailable(f'A message to "{record.id}" cannot be read yet.')
        return texts

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        found = await self._due_index.due(app, until, limit)
        # Whoever asks this is a sweep, a worker or a scheduler, so every deployment has one.
        if self._clock() >= self._collected_at + _COLLECT_EVERY:
            self._collected_at = self._clock()
            with or_later():
                await self._garbage.collect()
        return found

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        return await self._due_index.backlog(app, until, limit)

    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        return await indexes.listing(self._items, query, cursor, limit)

    async def count(self, query: Query, cursor: str | None) -> Count:
        return await indexes.count(self._items, query, cursor)

    async def delete(self, record: Record) -> bool:
        owner = Owner(record.id, record.origin)
        done = True
        await self._garbage.remind(owner)
        try:
            key = layout.record_key(record.id)
            await self._items.write(delete(key, _UNCHANGED, **_version(record)))
        except Refused:
            done = False
        # Long after a run's end no writer is left, and a second look would only slow the sweep.
        has_expired = record.expires_at is not None and record.expires_at <= self._clock()
        with or_later():
            if has_expired:
                await self._garbage.release(owner)
            else:
                await self._garbage.release_twice(owner)
        self._journals.forget(record.id)
        return done

    async def close(self) -> None:
        self._items.services.close()

    async def _take_back(self, record: Record) -> None:
        """Remove what a refused commit wrote ahead, if its journal or its record has gone."""
        if await self._garbage.release(Owner.journal(record)):
            await self._garbage.release_twice(Owner(record.id, record.origin))

    async def _stage_page(self, record: Record, page: str | None) -> Staged | None:
        return None if page is None else await self._large_items.stage(Owner.journal(record), page)

    async def _publish(self, record: Record, writes: Sequence[Write], page: Staged | None) -> bool:
        """Make the writes, all or none. The first is of the record. False if that is refused."""
        try:
            await self._items.write(*writes, *(page.publication() if page else ()))
        except Refused as refused:
            await self._discard(page)
            if refused.failed[0]:
                return False
            raise StoreUnavailable(f'A page of "{record.id}" took too long to write.') from None
        return True

    async def _discard(self, staged: Staged | None) -> None:
        if staged and staged.manifest:
            with or_later():
                await self._large_items.discard(staged.manifest)

    async def _messages(self, record: Record, start: int, stop: int) -> builtins.list[str]:
        """From `start` on: up to `stop`, to the first gap, or until they fill one read."""
        size = 0

        def fills_a_read(items: list[Item]) -> bool:
            nonlocal size
            size += sum(len(item["head"]) - 1 for item in items)
            return size >= MAX_READ

        found = await self._items.query(
            "#pk = :pk AND #sk BETWEEN :first AND :last",
            is_last_reply=fills_a_read,
            pk=record.origin,
            first=layout.message_key(record, start)["sk"],
            last=layout.message_key(record, stop - 1)["sk"],
        )
        heads = {int(item["sk"].rpartition("#")[2]): item["head"] for item in found}
        gap = next((number for number in range(start, stop) if number not in heads), stop)
        return await self._large_items.texts([heads[number] for number in range(start, gap)])


def _version(record: Record) -> Item:
    """The values for a condition that the stored record is still this one."""
    return record._asdict() | {"format": layout.FORMAT}


def _count_message(stored: Record, due_at: float) -> Write:
    """It does not depend on the revision, or a busy run would keep every message out."""
    changes: Item = {"inbox": stored.inbox + 1}
    when = (
        "#origin = :origin AND #inbox = :inbox AND NOT #status IN (:completed, :failed, :cancelled)"
    )
    if stored.due_at is not None and stored.due_at <= due_at:
        when += " AND #due_at <= :at"
    else:
        when += " AND (attribute_not_exists(#due_at) OR #due_at >= :at)"
        changes["due_at"] = due_at
    values = {"origin": stored.origin, "inbox": stored.inbox, "at": due_at}
    return update(layout.record_key(stored.id), changes, when, **values | {s: s for s in FINAL})
