"""Messages to a run: appended to its inbox, and followed by a ring."""

from collections.abc import AsyncIterator
from typing import Any

from torpor.control.directory import Directory
from torpor.control.table import StoredRun, Table, WriteConflict
from torpor.model import journal as j
from torpor.model.errors import BadInput, InboxFull, PromiseSettled, RunFinished, RunNotFound
from torpor.model.journal_text import read_pages, write_message
from torpor.model.names import check_id, check_name, message_key, no_such_promise, promise_address
from torpor.model.store import FINAL, Appended, Record
from torpor.model.timer import Ring
from torpor.model.times import later

MAX_UNREAD = 10_000
_KEEP_RANDOM_KEY = 3600
"""In seconds. A key that nobody chose is used again only by the retries of one `post`."""


class Messaging:
    """Sending signals, settlements and requests to runs."""

    def __init__(self, table: Table, directory: Directory) -> None:
        self._table = table
        self._directory = directory

    async def post(
        self,
        record: Record,
        message: j.Message,
        key: str | None = None,
        below: int | None = None,
        keep_key: float | None = None,
    ) -> Appended:
        """Append a message, and ring for its run.

        Args:
            record: The run's.
            message: What to append.
            key: A message with the key of an earlier one is dropped.
            below: It is refused if the inbox has ever had this many.
            keep_key: For how many seconds `key` counts. None is for as long as the run exists.
        """
        table = self._table
        if key is None:
            # Every message has a key, so that one whose reply was lost is not added twice.
            key = table.token()
            keep_key = _KEEP_RANDOM_KEY
        result = await table.retry_unavailable(
            table.store.append,
            record,
            key,
            write_message(message),
            due_at=message.at,
            below=below,
            key_expires_at=None if keep_key is None else later(message.at, keep_key),
        )
        if result in ("appended", "duplicate"):
            await self._directory.ring(record.app, Ring(record.id, None), message.at)
        return result

    async def send(
        self,
        run: StoredRun,
        message: j.Message,
        key: str | None = None,
        keep_key: float | None = None,
    ) -> Appended:
        """As `post`, for a message from outside, which the run may have to refuse.

        Raises:
            RunNotFound: The run has been deleted, or is a fork that is still being made.
            RunFinished: It has ended.
            InboxFull: It has too many unread signals.
        """
        record, state = run
        # Such a fork may yet be deleted and made again, and the message would be lost.
        if state.copying and record.status not in FINAL:
            raise RunNotFound(f'There is no run "{record.id}" yet: that fork is still being made.')
        below = None
        if message.kind in ("signal", "settle"):
            unread = state.unread + sum(signals.count for signals in run.deferred.values())
            below = run.inbox_scanned - unread + MAX_UNREAD
        result = await self.post(record, message, key, below, keep_key)
        if result == "missing":
            raise RunNotFound(f'There is no run "{record.id}".')
        if result == "finished":
            raise RunFinished(f'Run "{record.id}" has finished.')
        if result == "full":
            raise InboxFull(
                f'Run "{record.id}" has {MAX_UNREAD:,} unread signals, and takes no more until '
                "it has read some."
            )
        return result

    async def signal(self, id: str, name: str, payload: Any, key: str | None) -> None:
        """Send a signal with an encoded payload. Raises `BadInput`, and as `send` does."""
        check_name(name, "A signal's name")
        run = await self._table.run(id)
        await self.send(run, j.Message("signal", self._table.now(), name, payload), key)

    async def signal_key(self, id: str, name: str, given: str | None) -> str | None:
        """The key under which that run's inbox knows a client's signal. Raises `BadInput`."""
        if given is None:
            return None
        key = check_name(given, "A signal's key", 1024)
        text = check_name(name, "A signal's name")
        if type(name) is not str or type(given) is not str:
            # Format 1 made keys from an enum's member as it prints, and not from its text.
            old_key = message_key("signal", name, given)
            if await self._has_old_key(id, old_key):
                return old_key
        return message_key("signal", text, key)

    async def _has_old_key(self, id: str, key: str) -> bool:
        record = await self._table.load(check_id(id))
        if record is None or StoredRun.of(record).state.rules >= 2:
            return False
        # With no room, the append writes nothing, and still tells a repeat from a full inbox.
        probe = j.Message("signal", self._table.now())
        return await self.post(record, probe, key, below=0) == "duplicate"

    async def run_of_promise(self, promise_id: str) -> StoredRun:
        """The run that made this promise. Raises `PromiseNotFound` unless the id is genuine."""
        promise_id = _tidy(promise_id)
        address = promise_address(promise_id)
        found = await self._table.load(address.run_id)
        if found is None:
            raise no_such_promise()
        run = StoredRun.of(found)
        address.verify(promise_id, run.state.seed)
        return run

    async def settle(self, promise_id: str, how: j.How, value: Any) -> None:
        """Give a promise its value or its error.

        Only the workflow can tell whether a value fits the promise's type. So a settlement's key
        holds the number of those that were rejected so far, and only one sender gets each key.
        Any other is refused, unless the winner has yet to be read and may be rejected too.

        Raises:
            PromiseNotFound: No promise has that id.
            PromiseSettled: Another settlement came first.
        """
        table = self._table
        address = promise_address(_tidy(promise_id))
        position = address.position
        token = table.token(6)
        tried_after: int | None = None  # How many rejections there were at the last try.
        first_page = 0
        while True:
            run = await self.run_of_promise(promise_id)
            record, state = run
            name = f"{record.incarnation} {token}"
            message = j.Message("settle", table.now(), name, value, position, how)
            rejections = (state.rejected_settlements or {}).get(str(position), 0)
            if tried_after is None or rejections > tried_after:
                key = message_key("promise", record.incarnation, position, rejections)
                if await self.send(run, message, key) == "appended":
                    return
                tried_after = rejections
                first_page = record.pages
                continue
            has_rival = False
            try:
                async for other in self._unread_settlements(run):
                    # After a lost reply, the settlement that has taken the key is this very one.
                    if other.name == name:
                        return
                    has_rival = has_rival or other.position == position
                if await self._was_received(record, first_page, name):
                    return
            except WriteConflict:
                continue
            if not (address.typed and has_rival):
                raise PromiseSettled("The promise has been settled already.")
            await self.send(run, message)
            return

    async def _unread_settlements(self, run: StoredRun) -> AsyncIterator[j.Message]:
        record = run.record
        async for _, message in self._table.messages(record, run.inbox_scanned, record.inbox):
            if message.kind == "settle":
                yield message

    async def _was_received(self, record: Record, first_page: int, name: str) -> bool:
        """Whether the journal, from that page on, has the settlement of this name."""
        async for pages in self._table.page_batches(record, first_page, record.pages):
            for entry in read_pages(pages):
                message = entry.message if isinstance(entry, j.Received) else None
                if message and message.kind == "settle" and message.name == name:
                    return True
        return False


def _tidy(promise_id: object) -> str:
    if not isinstance(promise_id, str):
        raise BadInput(f"A promise's id must be text, and got {type(promise_id).__name__}.")
    return promise_id.strip()
