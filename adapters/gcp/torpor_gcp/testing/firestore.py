"""A stand-in for Firestore's commits, reads, queries and counts, with Google's limits."""

import math
import re
import time
from collections import Counter
from typing import Any, ClassVar

from google.cloud.firestore_v1 import types

from torpor_gcp.documents import Index
from torpor_gcp.testing.queries import Query
from torpor_gcp.testing.service import Service, require

_MAX_REQUEST = 10 * 1024 * 1024
_MAX_DOCUMENT = 1024 * 1024
_ENTRIES_A_READ = 1000
_Document = types.Document.pb()


class Firestore(Service):
    """Every project and database exists, and starts empty."""

    NAME = "google.firestore.v1.Firestore"
    METHODS: ClassVar = {
        "Commit": ("_commit", types.CommitRequest, False),
        "BatchGetDocuments": ("_get", types.BatchGetDocumentsRequest, True),
        "RunQuery": ("_query", types.RunQueryRequest, True),
        "RunAggregationQuery": ("_count", types.RunAggregationQueryRequest, True),
    }

    def __init__(self) -> None:
        super().__init__()
        self.indexes = set[Index]()
        self.exempt = set[str]()
        """The collections whose fields have no automatic indexes."""
        self.billed = Counter[str]()
        """Document reads, writes and deletes, as Google counts them."""
        self._collections: dict[str, dict[str, Any]] = {}
        self._micros = 0

    def names(self) -> list[str]:
        """Of all the documents."""
        with self._lock:
            return sorted(name for each in self._collections.values() for name in each)

    def expire(self, collection: str, field: str, now: float) -> None:
        """Delete what a TTL policy on this field would by `now`. Only a timestamp counts."""
        with self._lock:
            for path, held in self._collections.items():
                if path.rpartition("/")[2] != collection:
                    continue
                for name, document in [*held.items()]:
                    value = document.fields.get(field)
                    is_time = value is not None and value.HasField("timestamp_value")
                    if is_time and value.timestamp_value.seconds < now:
                        del held[name]

    def _commit(self, request: Any) -> Any:
        require(request.ByteSize() <= _MAX_REQUEST, "Request payload size exceeds the limit.")
        require(not request.transaction, "This stand-in has no transactions.", "UNIMPLEMENTED")
        self._micros = max(self._micros + 1, time.time_ns() // 1000)
        now = {"seconds": self._micros // 10**6, "nanos": self._micros % 10**6 * 1000}
        changed: dict[str, Any] = {}
        reply = types.CommitResponse.pb()(commit_time=now)
        for write in request.writes:
            plain = not (write.update_transforms or write.HasField("transform"))
            require(plain, "This stand-in has no field transforms.", "UNIMPLEMENTED")
            name = _checked(write.delete or write.update.name, request.database)
            old = changed[name] if name in changed else self._find(name)
            _check_precondition(write.current_document, name, old)
            new = changed[name] = None if write.delete else _updated(write, old, now)
            reply.write_results.add(update_time=None if new is None else new.update_time)
        deleted = [self._find(write.delete) for write in request.writes if write.delete]
        size = request.ByteSize() + sum(_size_of_fields(each.fields) for each in deleted if each)
        require(size <= _MAX_REQUEST, "Transaction too big. Decrease transaction size.")
        for name, document in changed.items():
            collection = self._collections.setdefault(name.rpartition("/")[0], {})
            if document is None:
                collection.pop(name, None)
            else:
                collection[name] = document
            self.billed["deletes" if document is None else "writes"] += 1
        return reply

    def _get(self, request: Any) -> list[Any]:
        reply = types.BatchGetDocumentsResponse.pb()
        # Google promises no order, so this is not the one that was asked for.
        names = [_checked(name, request.database) for name in dict.fromkeys(request.documents)]
        self.billed["reads"] += len(names)
        found = {name: self._find(name) for name in reversed(names)}
        return [reply(found=each) if each else reply(missing=name) for name, each in found.items()]

    def _query(self, request: Any) -> list[Any]:
        reply = types.RunQueryResponse.pb()
        found = self._run(request.parent, request.structured_query)
        self.billed["reads"] += len(found) or 1
        return [reply(document=document) for document in found] or [reply(read_time={})]

    def _count(self, request: Any) -> list[Any]:
        asked = request.structured_aggregation_query
        kinds = [each.WhichOneof("operator") for each in asked.aggregations]
        require(kinds == ["count"], "This stand-in gives one count at a time.", "UNIMPLEMENTED")
        (aggregation,) = asked.aggregations
        number = len(self._run(request.parent, asked.structured_query))
        if aggregation.count.HasField("up_to"):
            require(aggregation.count.up_to.value > 0, "up_to must be greater than zero.")
            number = min(number, aggregation.count.up_to.value)
        self.billed["reads"] += math.ceil(number / _ENTRIES_A_READ) or 1
        fields = {aggregation.alias or "field_1": {"integer_value": number}}
        return [types.RunAggregationQueryResponse.pb()(result={"aggregate_fields": fields})]

    def _run(self, parent: str, message: Any) -> list[Any]:
        query = Query(message)
        served = query.is_served(self.indexes, automatic=query.collection not in self.exempt)
        require(served, "The query requires an index.", "FAILED_PRECONDITION")
        return query.run(self._collections.get(f"{parent}/{query.collection}", {}).values())

    def _find(self, name: str) -> Any:
        return self._collections.get(name.rpartition("/")[0], {}).get(name)


def _checked(name: str, database: str) -> str:
    ids = name.removeprefix(f"{database}/documents/").split("/")
    inside = name.startswith(f"{database}/documents/") and len(ids) % 2 == 0
    require(inside, f"{name!r} is not the name of a document in {database}.")
    for id in ids:
        valid = 0 < len(id.encode()) <= 1500 and not re.fullmatch(r"\.\.?|__.*__", id)
        require(valid, f"Resource id {id[:100]!r} is invalid.")
    return name


def _check_precondition(condition: Any, name: str, stored: Any) -> None:
    if condition.HasField("update_time"):
        same = stored is not None and stored.update_time == condition.update_time
        require(same, "The stored version does not match the required one.", "FAILED_PRECONDITION")
    elif condition.exists:
        require(stored is not None, f"No document to update: {name}", "NOT_FOUND")
    elif condition.HasField("exists"):
        require(stored is None, f"Document already exists: {name}", "ALREADY_EXISTS")


def _updated(write: Any, old: Any, now: dict[str, int]) -> Any:
    fields = dict(write.update.fields)
    if write.HasField("update_mask"):
        mask = set(write.update_mask.field_paths)
        kept = {} if old is None else {k: v for k, v in old.fields.items() if k not in mask}
        fields = kept | {name: value for name, value in fields.items() if name in mask}
    if old is not None and fields == dict(old.fields):
        return old  # A write that changes nothing keeps the update time.
    name = write.update.name
    ids = name.partition("/documents/")[2]
    size = len(ids.encode()) + 1 + 16 + _size_of_fields(fields) + 32
    require(size <= _MAX_DOCUMENT, f"{name} is {size:,} bytes, which exceeds the maximum size.")
    created = now if old is None else old.create_time
    return _Document(name=name, fields=fields, create_time=created, update_time=now)


def _size_of_fields(fields: Any) -> int:
    return sum(len(name.encode()) + 1 + _size(value) for name, value in fields.items())


def _size(value: Any) -> int:
    match value.WhichOneof("value_type"):
        case "string_value":
            return len(value.string_value.encode()) + 1
        case "bytes_value":
            return len(value.bytes_value)
        case "array_value":
            return sum(map(_size, value.array_value.values))
        case "map_value":
            return _size_of_fields(value.map_value.fields) + 32
        case _:
            return 8
