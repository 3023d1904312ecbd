"""The `Store` protocol: all that a platform's table must do.

A store keeps records. Each has a journal (a list of pages) and an inbox (a list of messages).
Pages, messages and a record's `state` are ASCII text without NUL that the store never reads.
No operation touches two records. Times are seconds since 1970, as floats that must come back
exactly as they were given.

The core repeats any call that raised `StoreUnavailable`, as a rule with the same arguments, and
works out for itself whether a write whose reply was lost was applied. A store only has to make sure
that a write which is refused, or applied twice, damages nothing that is published.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, aclosing
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from torpor.model.errors import StoreError

Kind = str
"""What a record is, such as "run": up to 16 lower-case letters. A store accepts any."""

Status = Literal[
    "pending", "running", "waiting", "suspended", "stalled", "completed", "failed", "cancelled"
]
FINAL: frozenset[Status] = frozenset({"completed", "failed", "cancelled"})
OVER: frozenset[Status] = FINAL | {"stalled"}
"""The statuses at which a wait for a run's result ends."""

MAX_STATE = 256 * 1024
"""The longest `Record.state`. A run's is about 200 characters."""

MAX_READ = 4 * 1024 * 1024
"""How many characters of pages or messages one read gathers before it may stop."""

MAX_LABELS = 12
MAX_LABEL_LENGTH = 600
MIN_PRIORITY = -10
MAX_PRIORITY = 10


class StoreLost(StoreError):
    """The store that was opened is gone for good, so a worker stops and does not wait for it."""


class Record(NamedTuple):
    """A run, or another thing that is stored and woken like a run, such as a schedule."""

    id: str
    """Unique in the store. Up to 512 characters of any Unicode but NUL; `/` occurs."""
    kind: Kind
    app: str
    workflow: str
    status: Status
    created_at: float
    origin: str
    """Random, and fixed for the record's life. The inbox and its keys belong to it."""
    incarnation: str
    """Random, and new at each restart. The journal belongs to it."""
    revision: int
    """Rises by one with each commit."""
    writer: str
    """Random letters and digits, new for each commit, and the same when that commit is resent."""
    pages: int
    """The length of the journal."""
    inbox: int
    """How many messages were ever appended. Only `append` changes it."""
    inbox_read: int
    """Messages before this one will not be asked for again. See `gives_up_messages`."""
    due_at: float | None
    """When the record next needs a wake. None keeps it out of the due index."""
    expires_at: float | None
    """When `retain` ends. The engine deletes it then; a store may set its own TTL as well."""
    state: str
    labels: tuple[str, ...] = ()
    """What `Query.label` finds the record by. They come back in the order given.

    Up to `MAX_LABELS` different texts, each of 1 to `MAX_LABEL_LENGTH` characters of any Unicode
    but NUL. They are set by `create`, or by one `commit` of a record that has none, and then never
    change. A record without labels should cost no write for them.
    """
    priority: int = 0
    """Orders the `backlog`. From `MIN_PRIORITY` to `MAX_PRIORITY`, and fixed for the record's life.

    Nearly all records have 0, and those should cost no second entry in an index.
    """


class Due(NamedTuple):
    """A record's id and its `due_at`."""

    id: str
    at: float


class Query(NamedTuple):
    """Which records to list. `kind` and any field that is not None must match."""

    kind: Kind = "run"
    app: str | None = None
    status: Status | None = None
    workflow: str | None = None
    label: str | None = None
    """One of the record's labels, exactly. A store may filter the label's page by the rest."""
    search: str | None = None
    """Any part of the id. ASCII case is ignored, and no character is special.

    It is set only for a store that `can_search`.
    """
    before: float | None = None
    """For `list` only: records created at or after this time are not wanted. It is not negative.

    A store should begin its first page below it. The core drops any such records that it gets.
    """


class Listing(NamedTuple):
    """One page of what a query matches."""

    records: list[Record]
    cursor: str | None
    """URL-safe text that leads to the next page. None when there is none."""


class Count(NamedTuple):
    """How many records a query matches, in all of the store or in one part of it."""

    number: int
    cursor: str | None
    """URL-safe text with which `count` goes on to the next part. None when there is none."""


Appended = Literal["appended", "missing", "duplicate", "finished", "full"]


class Store(Protocol):
    """Reads are strongly consistent, apart from `due`, `backlog`, `list` and `count`.

    A store that pays for each change of a `due_at` may also set `bills_for_due_times = True`. A
    function then makes fewer such changes, as `torpor.engine.lease` describes.
    """

    can_search: bool
    """Whether `list` and `count` apply `Query.search`. If not, the core filters each page."""

    async def create(self, record: Record, page: str | None) -> bool:
        """Add the record, with `page` as page 0. False, and no change, if the id is taken."""

    async def load(self, id: str) -> Record | None:
        """The record with this id, or None."""

    async def commit(
        self, before: Record, after: Record, page: str | None, *, check_inbox: bool
    ) -> bool:
        """Replace the record, and publish `page` as page `after.pages - 1`, both or neither.

        False, and no change, unless the stored record has the incarnation and revision of
        `before` and, with `check_inbox`, its `inbox`. Every field but `inbox` is taken from
        `after`. Id, kind, app, workflow, created_at, origin and priority never differ, and labels
        differ only where `before` has none. Where the incarnation differs, the journal starts
        again, and the old one is dropped. A page may be of any size: a store with a limit on items
        splits it.
        """

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        """Pages `start` to `stop - 1` of the record's incarnation, or the first of them.

        `stop` is at most `record.pages`. The read may stop after any whole page once it holds
        `MAX_READ` characters, and must not bring much more than that into memory. The caller asks
        again for the rest. Otherwise the list is short only if the journal has been dropped. It
        never has a hole, so it is empty if page `start` is gone.
        """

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
        """Atomically add a message, count it, keep its key, and lower `due_at` to at most this.

        The revision does not change. `record` may be out of date; only its id and origin count.
        Nothing is written where, in this order, no record has that id and origin ("missing"), the
        key was appended before ("duplicate"), the status is final ("finished"), or the stored
        `inbox` is not less than `below` ("full"). A message is up to 7 MiB.

        A key is up to 64 characters of `[0-9a-z.-]`. It is kept until the record is deleted, or,
        with `key_expires_at`, at least until then. Expired keys must not pile up: a store can give
        them a TTL, or have each append drop the record's keys that expired before its `due_at`.
        """

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        """Messages `start` to `stop - 1`, or the first of them.

        `stop` is at most `record.inbox`. The read is bounded as that of `read_journal` is, and
        never has a hole either: the list is empty if message `start` has been dropped.
        """

    async def due(self, app: str, until: float, limit: int) -> list[Due]:
        """Up to `limit` of the app's records, of any kind, due by `until`. Earliest first."""

    async def backlog(self, app: str, until: float, limit: int) -> list[Due]:
        """As `due`, but the highest priority first, and the earliest first within a priority.

        It is called when more is due than a worker can take, so it must not read all that is due.
        """

    async def list(self, query: Query, cursor: str | None, limit: int) -> Listing:
        """Up to `limit` matches, newest `created_at` first, without a scan of the whole store.

        A page may be short, or empty, and still have a cursor. A cursor that this store did not
        make raises `BadInput`. A listing by label reads only records that have the label.
        """

    async def count(self, query: Query, cursor: str | None) -> Count:
        """How many records `list` would give, over all its pages.

        A store that cannot count cheaply counts a bounded part and gives a cursor. The caller adds
        up the parts. A cursor that this store's `count` did not make raises `BadInput`.
        """

    async def delete(self, record: Record) -> bool:
        """Remove the record with all that it owns. False unless incarnation and revision match."""

    async def close(self) -> None:
        """Finish the writes that have begun, and let go of connections and files."""


WaitForEnd = Callable[[float | None], Awaitable[None]]


@runtime_checkable
class EndWatchable(Protocol):
    """A store that can tell when a run is over. On any other, `result()` polls."""

    def watch_end(self, id: str) -> AbstractContextManager[WaitForEnd]:
        """Gives a function that waits, for at most so many seconds or else for ever.

        It returns soon after any process has given the record a status in `OVER`, or deleted it,
        since the block was entered. Returning early is harmless.
        """


class Notifying(Protocol):
    """A `Watchable` store that can also wait without asking its database anything."""

    async def wait_for_notice(self, app: str, timeout: float) -> None:
        """As `wait_for_work`, but it never polls, and so may miss what other processes write."""


@runtime_checkable
class Reserving(Protocol):
    """A store that can share out due records. On any other, workers race for each of them."""

    async def reserve(self, ids: Sequence[str], until: float) -> list[Record]:
        """Those of the records that are due by `until`, and that no other caller has just got.

        A reservation ends at the record's next commit, or else within seconds. It only saves work:
        the lease still decides who has a run.
        """


@runtime_checkable
class Watchable(Protocol):
    """A store that can tell when to look at `due` again. Any other is polled."""

    async def wait_for_work(self, app: str, timeout: float) -> None:
        """Return when a record of the app may have become due sooner, or after `timeout`.

        That is: after any `create`, `append`, or `commit` of a status other than "running" with
        a `due_at`, by any process, since this store object's last call of `due` for the app began.
        Returning early is harmless.
        """


def gives_up_messages(before: Record, after: Record) -> bool:
    """Whether a store that outlives its process must now drop the messages that have been read.

    It may drop them at any commit. One that pays for each delete can keep a run's until it
    restarts, as its journal has them too. A queue may never restart, and names deleted runs.
    """
    if after.incarnation != before.incarnation:
        return after.inbox_read > 0
    return after.kind != "run" and after.inbox_read > before.inbox_read


async def take_one_read(texts: AsyncGenerator[str | None, None]) -> list[str]:
    """For a store's reads: the texts up to `MAX_READ`, or up to a None, which stands for a gap."""
    taken: list[str] = []
    size = 0
    async with aclosing(texts):
        async for text in texts:
            if text is None:
                break
            taken.append(text)
            size += len(text)
            if size >= MAX_READ:
                break
    return taken
