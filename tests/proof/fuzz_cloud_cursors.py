"""The fuzz target for the cursors of DynamoDB, Firestore and Azure.

Each store's own code lists the same records, from a stand-in for the service's ordered read.
"""

import asyncio
import contextlib
import functools

from torpor.model.errors import BadInput
from torpor.model.store import Query, Record
from torpor_aws import indexes
from torpor_aws import layout as aws_layout
from torpor_azure import layout as azure_layout
from torpor_azure.finding import Finder
from torpor_gcp import documents, finding
from torpor_gcp.database import Database, Document

QUERIES = [Query("run"), Query("run", status="waiting", label="tag")]
RECORDS = [
    Record(
        id=f"run-{number}",
        kind="run",
        app="fuzz",
        workflow="flow",
        status="waiting",
        created_at=1.75e9 + number // 2,
        origin=f"{number:024x}",
        incarnation=f"{number:024x}",
        revision=0,
        writer="",
        pages=0,
        inbox=0,
        inbox_read=0,
        due_at=None,
        expires_at=None,
        state="{}",
        labels=("tag",),
    )
    for number in range(5)
]


class DynamoDB:
    def __init__(self):
        self._records = [
            {name: value for name, value in item.items() if value is not None}
            for item in map(aws_layout.to_item, RECORDS)
        ]
        self._labels = [item for each in RECORDS for item in aws_layout.label_items(each)]
        self.list = functools.partial(indexes.listing, self)
        self.count = functools.partial(indexes.count, self)

    async def query(self, where, *, key, cursor, limit, backwards, index=None):
        assert (":cursor" in where) == (cursor is not None)  # DynamoDB refuses an unused value.
        items = self._records if index else self._labels
        partition = f"{index}_key" if index else "pk"
        order = "rank" if index else "sk"
        found = [each for each in items if each[partition] == key and each[order] < (cursor or "~")]
        return sorted(found, key=lambda each: each[order], reverse=backwards)[:limit]

    async def get_many(self, keys):
        return [each for each in self._records if aws_layout.record_key(each["pk"]) in keys]


class FirestoreDatabase(Database):
    def __init__(self):
        self._root = "documents/"

    def _after(self, clauses):
        self._query(documents.RECORDS, **clauses)  # The request must be one that can be sent.
        places = {(each.created_at, documents.record_path(each.id)): each for each in RECORDS}
        if "start_at" in clauses:
            at, name = clauses["start_at"]["values"]
            start = at["double_value"], name["reference_value"].removeprefix(self._root)
            assert start[1].count("/") == 1
            places = {place: each for place, each in places.items() if place < start}
        return [
            Document(path, documents.to_fields(each), None)
            for (_, path), each in sorted(places.items(), reverse=True)
        ]

    async def query(self, collection, index, **clauses):
        return self._after(clauses)[: clauses["limit"]["value"]]

    async def count(self, collection, index, up_to, **clauses):
        return len(self._after(clauses))


class Firestore:
    def __init__(self):
        self.list = functools.partial(finding.listing, FirestoreDatabase())
        self.count = functools.partial(finding.count, FirestoreDatabase())


class Azure:
    def __init__(self):
        places = [(place, each) for each in RECORDS for place in azure_layout.places_of(each)]
        self._rows = [azure_layout.entry_row(each, f"{place}.0") for place, each in sorted(places)]
        finder = Finder(self, self._load)
        self.list = finder.listing
        self.count = finder.count

    async def scan(self, partition, span, limit):
        assert "'" not in span.first + span.end  # They are put into the text of a filter.
        rows = [row for row in self._rows if row["PartitionKey"] == partition]
        return [row for row in rows if span.first <= row["RowKey"] < span.end][:limit]

    async def _load(self, id):
        return next(each for each in RECORDS if each.id == id)


STORES = [DynamoDB(), Firestore(), Azure()]
_whole_listings = {}


async def ids_from(store, query, cursor):
    ids = []
    while True:
        records, cursor = await store.list(query, cursor, 3)
        ids += [record.id for record in records]
        assert len(ids) <= len(RECORDS)
        if cursor is None:
            return ids


async def _check(cursor):
    """A cursor that is not refused leads to the rest of the listing, and to a count of the same."""
    for store in STORES:
        if store not in _whole_listings:
            _whole_listings[store] = await ids_from(store, QUERIES[0], None)
        whole = _whole_listings[store]
        assert len(whole) == len(RECORDS)
        for query in QUERIES:
            with contextlib.suppress(BadInput):
                rest = await ids_from(store, query, cursor)
                assert rest == whole[len(whole) - len(rest) :]
                assert await store.count(query, cursor) == (len(rest), None)


def check_cloud_cursor(data):
    asyncio.run(_check(data.decode(errors="surrogateescape")))


def cloud_cursor_seeds():
    check_cloud_cursor(b"")
    listings = [asyncio.run(store.list(QUERIES[0], None, n)) for store in STORES for n in (1, 2)]
    not_a_number = "7ff8" + "0" * 44
    cursors = [not_a_number, not_a_number[:32], *(listing.cursor for listing in listings)]
    return [cursor.encode() for cursor in cursors]
