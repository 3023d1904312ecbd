"""Removing what a deleted record or a restarted one leaves behind, and messages that were read.

That can be more than one transaction takes, and the process can die half way. So a reminder goes
into the due index before the write that gives the items up, and is removed after the last of them.
`collect`, which every sweep calls, finishes the work of the reminders that have come due.

A writer that has not heard of a delete can still add an item, which it removes once its commit is
refused. It may die first, so a delete also leaves a reminder to look again, which names no run.
What such a writer adds does name it, so that the second look can tell whether the record is there.
"""

import contextlib
import time
from collections.abc import Iterator

from torpor.model.errors import StoreError
from torpor.model.logs import log
from torpor.model.store import Record
from torpor.model.times import Clock
from torpor_aws import layout
from torpor_aws.items import Items, delete, put, together
from torpor_aws.large_items import GRACE, LargeItems, blobs_in
from torpor_aws.layout import Item, Owner

_RECHECK = 30 * 86_400
"""After how many seconds a reminder whose owner still lives is looked at again."""
_AT_ONCE = 400


@contextlib.contextmanager
def or_later() -> Iterator[None]:
    """For clean-up that follows a write, whose outcome must reach the caller all the same."""
    try:
        yield
    except StoreError as error:
        log.warning("Some clean-up is left for a later sweep: %s", error)


class Garbage:
    """Keeps the reminders, and removes the items whose owner has gone."""

    def __init__(self, items: Items, large_items: LargeItems, clock: Clock) -> None:
        self._items = items
        self._large_items = large_items
        self._clock = clock

    async def remind(self, owner: Owner, at: float | None = None) -> None:
        """Have `collect` call `release`, in case this process dies before it does."""
        due = layout.garbage_due(owner.origin, self._clock() + GRACE if at is None else at)
        about = {"id": owner.id, "incarnation": owner.incarnation}
        await self._items.write(put(owner.reminder | about | due))

    async def release(self, owner: Owner, seconds: float = 2) -> bool:
        """Remove what the owner had, for up to `seconds`. False, and no change, if it lives."""
        until = time.monotonic() + seconds
        stored = await self._items.get(layout.record_key(owner.id))
        if stored is not None and stored["origin"] == owner.origin:
            if owner.incarnation in (None, stored["incarnation"]):
                return False
            if not await self.drop_read_messages(layout.to_record(stored), seconds):
                await self.remind(owner, self._clock())
                return True
        where = "#pk = :pk" + (" AND begins_with(#sk, :prefix)" if owner.prefix else "")
        after = None
        while True:
            found = await self._items.query(
                where, limit=_AT_ONCE, after=after, pk=owner.origin, prefix=owner.prefix
            )
            # An unpublished manifest stays: its writer may still be adding parts.
            owned = [item for item in found if item.get("fate", "published") == "published"]
            # What a manifest names goes first, so that a crash leaves the way to it.
            await self._items.delete_many([key for item in owned for key in layout.named_by(item)])
            keys = [layout.key_of(item) for item in owned]
            await self._items.delete_many([key for key in keys if key != owner.reminder])
            if len(found) < _AT_ONCE:
                await self._items.write(delete(owner.reminder))
                return True
            if time.monotonic() >= until:
                await self.remind(owner, self._clock())
                return True
            after = layout.key_of(found[-1])

    async def drop_read_messages(self, record: Record, seconds: float = 2) -> bool:
        """Remove them, with any that an earlier call left. False if the time ran out first."""
        if record.inbox_read == 0:
            return True
        until = time.monotonic() + seconds
        owner = Owner(record.id, record.origin)
        while True:
            found = await self._items.query(
                "#pk = :pk AND #sk BETWEEN :first AND :last",
                limit=_AT_ONCE,
                pk=record.origin,
                first=layout.message_key(record, 0)["sk"],
                last=layout.message_key(record, record.inbox_read - 1)["sk"],
            )
            blobs = blobs_in(found)
            await self._items.delete_many([key for blob in blobs for key in layout.part_keys(blob)])
            manifests = [layout.manifest_key(owner, blob) for blob in blobs]
            await self._items.delete_many([*manifests, *map(layout.key_of, found)])
            if len(found) < _AT_ONCE:
                return True
            if time.monotonic() >= until:
                return False

    async def release_twice(self, owner: Owner) -> None:
        """`release` what a record had, now and again when its last writers have surely ended."""
        if await self.release(owner):
            due = layout.garbage_due(owner.origin, self._clock() + GRACE)
            # No record has this id. Releases before format 2 need one in every reminder.
            reminder = layout.second_look_key(owner.origin) | {"id": owner.origin}
            await self._items.write(put(reminder | due))

    async def collect(self, seconds: float = 5) -> None:
        """Finish, for about `seconds`, the clean-up that crashes and long journals have left."""
        until = time.monotonic() + seconds
        now = self._clock()

        async def collect_shard(key: str) -> None:
            where = "#due_key = :key AND #due_at <= :now"
            for hint in await self._items.query(where, index="due", limit=500, key=key, now=now):
                if time.monotonic() >= until:
                    return
                item = await self._items.get(layout.key_of(hint))
                if item and "blob" in item:
                    await self._large_items.discard(item)
                elif item and layout.key_of(item) == layout.second_look_key(item["pk"]):
                    await self._look_again(item, until - time.monotonic())
                elif item:
                    owner = Owner(item["id"], item["pk"], item.get("incarnation"))
                    if not await self.release(owner, until - time.monotonic()):
                        await self.remind(owner, now + _RECHECK)

        await together(map(collect_shard, layout.garbage_keys()))

    async def _look_again(self, reminder: Item, seconds: float) -> None:
        """The record may be back, if its `create` was sent again after the delete."""
        origin = reminder["pk"]
        found = await self._items.query("#pk = :pk", limit=_AT_ONCE, pk=origin)
        for id in {item["id"] for item in found if "id" in item} - {origin}:
            await self.release(Owner(id, origin), seconds)
        await self._items.write(delete(layout.key_of(reminder)))
