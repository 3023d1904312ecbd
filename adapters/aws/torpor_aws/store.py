"""The DynamoDB store.

A commit is one conditional update, which carries its page as the record's `tail`. The page that it
displaces is first copied to an item of its own. That page is published already, so any writer may
copy it, at any time and however often, and no transaction is needed.

A transaction, at twice the price, is used only where other items must appear with the write: for a
message, for a large page, and for the write that gives a record its labels. layout.py shows the
items. large_items.py, garbage.py, indexes.py and priorities.py each do one part of the work.
"""

import builtins
import math
import re
import time
from collections import OrderedDict
from dataclasses import dataclass
from urllib.parse import unquote

from torpor.model.errors import BadInput, StoreUnavailable
from torpor.model.store import FINAL, MAX_READ, Appended, Count, Due, Listing, Query, Record
from torpor.model.times import Clock
from torpor_aws import indexes, layout
from torpor_aws.garbage import Garbage, or_later
from torpor_aws.items import Items, Write, back_off, delete, put, update
from torpor_aws.large_items import LargeItems, Staged
from torpor_aws.layout import Item, Owner
from torpor_aws.priorities import DueIndex
from torpor_aws.services import Contended, Refused, Services

_URL = re.compile(r"dynamodb://([\w.-]{3,255})/?(?:\?region=([a-z0-9-]+))?", re.ASCII | re.I)
_UNCHANGED = "#incarnation = :incarnation AND #revision = :revision AND #format <= :format"
_TAILS = 1024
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


@dataclass(slots=True)
class _Tail:
    """The newest page that this process has seen of a journal, kept to save reading it."""

    place: tuple[str, int]
    """The incarnation, and the length of the journal."""
    head: str
    copied: bool = False


class DynamoStore:
    """The `Store` on the table that infra/aws/template.yaml makes."""

    can_search = False

    def __init__(self, services: Services, table: str, clock: Clock = time.time) -> None:
        self._items = Items(services, table)
        self._clock = clock
        self._large_items = LargeItems(self._items, clock)
        self._garbage = Garbage(self._items, self._large_items, clock)
        self._due_index = DueIndex(self._items)
        self._tails: OrderedDict[str, _Tail] = OrderedDict()
        self._collected_at = -math.inf

    async def create(self, record: Record, page: str | None) -> bool:
        await self._due_index.note_priority(record)
        tail = await self._stage_page(record, page)
        item = layout.to_item(record) | {"tail": tail and tail.head}
        write = put(item, "attribute_not_exists(#pk)")
        return await self._publish(record, write, tail, with_labels=True)

    async def load(self, id: str) -> Record | None:
        item = await self._items.get(layout.record_key(id))
        if item is None:
            return None
        layout.check_format(item)
        record = layout.to_record(item)
        if "tail" in item:
            self._note_tail(record, item["tail"])
        return record

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        journal = Owner.journal(before)
        restarts = after.incarnation != before.incarnation
        displaces = page is not None and before.pages > 0 and not restarts
        if displaces and not await self._copy_tail(before):
            return False
        if restarts:
            await self._garbage.remind(journal)
        changes = layout.changing(after)
        if after.expires_at not in (None, before.expires_at):
            # TTL would remove the record's own item, and nothing else.
            await self._garbage.remind(Owner(after.id, after.origin), changes["ttl"])
        tail = await self._stage_page(after, page)
        if tail or restarts:
            changes["tail"] = tail and tail.head
        when = _UNCHANGED + (" AND #inbox = :inbox" if check_inbox else "")
        write = update(layout.record_key(before.id), changes, when, **_version(before))
        done = await self._publish(after, write, tail, with_labels=not before.labels)
        # A refused writer may have copied its page into a journal that had been dropped.
        if restarts or (displaces and not done):
            with or_later():
                await self._garbage.release(journal)
        return done

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        if start >= stop:
            return []
        # The tail comes first: any page that is not the tail by then has an item of its own.
        tail = await self._tail(record) if stop == record.pages else None
        heads = {} if tail is None else {stop - 1: tail.head}
        last = min(heads, default=stop) - 1
        if start <= last:
            heads |= await self._heads(
                layout.page_key(record, start), layout.page_key(record, last)
            )
        return await self._texts(heads, start, stop)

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
        first = layout.message_key(record, start)
        last = layout.message_key(record, stop - 1)
        texts = await self._texts(await self._heads(first, last), start, stop)
        if len(texts) < stop - start and sum(map(len, texts)) < MAX_READ:
            stored = await self.load(record.id)
            # A reader can see one item of a transaction a moment before it sees the others.
            if stored and stored.origin == record.origin:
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
        with or_later():
            await self._garbage.release(owner)
        self._tails.pop(record.id, None)
        return done

    async def close(self) -> None:
        self._items.services.close()

    async def _stage_page(self, record: Record, page: str | None) -> Staged | None:
        return None if page is None else await self._large_items.stage(Owner.journal(record), page)

    async def _copy_tail(self, record: Record) -> bool:
        """Give the record's newest page an item of its own. False if the record has moved on."""
        tail = await self._tail(record)
        if tail is None:
            return False
        if not tail.copied:
            key = layout.page_key(record, record.pages - 1)
            await self._items.write(put(key | {"head": tail.head}))
            tail.copied = True
        return True

    async def _publish(
        self, record: Record, write: Write, tail: Staged | None, *, with_labels: bool
    ) -> bool:
        """Make the write of a record, together with what must appear at the same moment."""
        writes = [write]
        if tail:
            writes += tail.publication()
        if with_labels:
            writes += map(put, layout.label_items(record))
        try:
            await self._items.write(*writes)
        except Refused as refused:
            await self._discard(tail)
            if refused.failed[0]:
                return False
            raise StoreUnavailable(f'A page of "{record.id}" took too long to write.') from None
        if tail:
            self._note_tail(record, tail.head)
        return True

    async def _discard(self, staged: Staged | None) -> None:
        if staged and staged.manifest:
            with or_later():
                await self._large_items.discard(staged.manifest)

    def _note_tail(self, record: Record, head: str) -> None:
        self._tails[record.id] = self._known_tail(record) or _Tail(_place(record), head)
        self._tails.move_to_end(record.id)
        if len(self._tails) > _TAILS:
            self._tails.popitem(last=False)

    def _known_tail(self, record: Record) -> _Tail | None:
        tail = self._tails.get(record.id)
        return tail if tail and tail.place == _place(record) else None

    async def _tail(self, record: Record) -> _Tail | None:
        """None if a later commit has displaced it."""
        if self._known_tail(record) is None:
            await self.load(record.id)
        return self._known_tail(record)

    async def _heads(self, first: Item, last: Item) -> dict[int, str]:
        """By number, the heads from `first` on: up to `last`, or until they fill one read."""

        def fills_a_read(found: list[Item]) -> bool:
            return sum(len(item["head"]) - 1 for item in found) >= MAX_READ

        where = "#pk = :pk AND #sk BETWEEN :first AND :last"
        found = await self._items.query(
            where, enough=fills_a_read, pk=first["pk"], first=first["sk"], last=last["sk"]
        )
        return {int(item["sk"].rpartition("#")[2]): item["head"] for item in found}

    async def _texts(self, heads: dict[int, str], start: int, stop: int) -> builtins.list[str]:
        gap = next((number for number in range(start, stop) if number not in heads), stop)
        return await self._large_items.texts([heads[number] for number in range(start, gap)])


def _version(record: Record) -> Item:
    """The values for a condition that the stored record is still this one."""
    return record._asdict() | {"format": layout.FORMAT}


def _place(record: Record) -> tuple[str, int]:
    return record.incarnation, record.pages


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
