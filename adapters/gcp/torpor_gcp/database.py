"""The four Firestore calls that the store makes, in terms of paths and plain dicts."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from google.api_core import exceptions as api
from google.cloud.firestore_v1 import types
from google.cloud.firestore_v1.services.firestore import FirestoreClient

from torpor.model.errors import StoreError
from torpor_gcp.documents import Fields, Index
from torpor_gcp.rpc import TIMEOUT, Service, advise_access

# Plain protobuf messages, which are many times faster to build and read than their wrappers.
Write = Any
Version = Any
_Write = types.Write.pb()
_Commit = types.CommitRequest.pb()
_Get = types.BatchGetDocumentsRequest.pb()
_Query = types.RunQueryRequest.pb()
_Aggregation = types.RunAggregationQueryRequest.pb()

_SLOW_LINE = 100_000
"""Bytes a second. A large request is given time enough for this."""
_SECONDS_A_DOCUMENT = 0.2
_CONFLICTS: dict[str, tuple[type[Exception], ...]] = {
    "exists": (api.AlreadyExists,),
    # A missing database is NOT_FOUND too. The read that follows a conflict will say so.
    "update_time": (api.FailedPrecondition, api.NotFound),
}
_KINDS = {
    str: "string_value",
    bytes: "bytes_value",
    int: "integer_value",
    float: "double_value",
    datetime: "timestamp_value",
}


class Document(NamedTuple):
    """A document as it was read. Its path begins with its collection."""

    path: str
    fields: Fields
    version: Version
    """Its update time."""


class Conflict(Exception):
    """A precondition did not hold, and nothing was written."""


class Database:
    """One Firestore database. Every call raises `StoreError` with the remedy, where it has one."""

    def __init__(self, project: str, database: str, emulator: str | None) -> None:
        self._project = project
        self._database = database
        self._name = f"projects/{project}/databases/{database}"
        self._root = f"{self._name}/documents/"
        self._service = Service(FirestoreClient, "Firestore", emulator, self._advise)
        self._metadata = [("google-cloud-resource-prefix", self._name)]
        if emulator:
            self._metadata.append(("authorization", "Bearer owner"))  # Skips its security rules.

    def put(
        self,
        path: str,
        fields: Fields,
        *,
        new: bool = False,
        version: Version = None,
        merge: bool = False,
    ) -> Write:
        """A write that leaves out the fields that are None. With `merge`, it keeps all others."""
        values = {name: to_value(value) for name, value in fields.items() if value is not None}
        write = _Write(
            update={"name": self._root + path, "fields": values},
            update_mask={"field_paths": [*fields]} if merge else None,
        )
        if new:
            write.current_document.exists = False
        elif version is not None:
            write.current_document.update_time.CopyFrom(version)
        return write

    def remove(self, path: str, version: Version = None) -> Write:
        """The write that deletes a document. With `version`, only if it is unchanged."""
        condition = None if version is None else {"update_time": version}
        return _Write(delete=self._root + path, current_document=condition)

    def reference(self, path: str) -> dict[str, str]:
        """A document's name, as a value in a query."""
        return {"reference_value": self._root + path}

    async def commit(self, writes: Sequence[Write]) -> Version:
        """Apply all the writes or none. The first has the condition, and its version is given."""
        message = _Commit(database=self._name, writes=writes)
        request = types.CommitRequest.wrap(message)
        options = self._options(message.ByteSize() / _SLOW_LINE)
        try:
            reply = await self._service.call(lambda client: client.commit(request, **options))
        except StoreError as error:
            condition = writes[0].current_document.WhichOneof("condition_type")
            if isinstance(error.__cause__, _CONFLICTS.get(condition, ())):
                raise Conflict from None
            raise
        return types.CommitResponse.pb(reply).write_results[0].update_time

    async def get(self, paths: Iterable[str]) -> dict[str, Document]:
        """Those of the documents that exist, all as they were at one moment."""
        names = [self._root + path for path in paths]
        if not names:
            return {}
        request = types.BatchGetDocumentsRequest.wrap(_Get(database=self._name, documents=names))
        found = await self._read("batch_get_documents", request, "found", len(names))
        return {document.path: document for document in found}

    async def query(self, collection: str, index: Index, **clauses: Any) -> list[Document]:
        """`clauses` are fields of a StructuredQuery, and `index` is the one that it needs."""
        request = types.RunQueryRequest.wrap(self._query(collection, **clauses))
        with self._needing(index):
            return await self._read("run_query", request, "document", 1)

    async def between(self, start: str, stop: str, limit: int, enough: int) -> list[Document]:
        """Up to `limit` documents from path `start` until `stop`, or fewer with `enough` bytes."""
        message = self._query(
            start.rpartition("/")[0],
            where=where(
                ("__name__", "GREATER_THAN_OR_EQUAL", self.reference(start)),
                ("__name__", "LESS_THAN", self.reference(stop)),
            ),
            order_by=order("ASCENDING", "__name__"),
            limit={"value": limit},
        )
        request = types.RunQueryRequest.wrap(message)
        return await self._read("run_query", request, "document", limit, enough)

    async def count(self, collection: str, index: Index, up_to: int | None, **clauses: Any) -> int:
        """How many documents `query` would give, or `up_to` if that is less."""
        query = self._query(collection, **clauses)
        count = {} if up_to is None else {"up_to": {"value": up_to}}
        aggregation = {
            "structured_query": query.structured_query,
            "aggregations": [{"count": count, "alias": "number"}],
        }
        message = _Aggregation(parent=query.parent, structured_aggregation_query=aggregation)
        request = types.RunAggregationQueryRequest.wrap(message)
        options = self._options(0)

        def read(client: Any) -> int:
            replies = client.run_aggregation_query(request, **options)
            (result,) = (reply.result for reply in replies if "result" in reply)
            return int(result.aggregate_fields["number"].integer_value)

        with self._needing(index):
            return await self._service.call(read)

    def close(self) -> None:
        self._service.close()

    def _options(self, extra_seconds: float) -> dict[str, Any]:
        # The core repeats what fails, and knows what to make of a write whose reply was lost.
        return {"retry": None, "timeout": TIMEOUT + extra_seconds, "metadata": self._metadata}

    def _query(self, collection: str, **clauses: Any) -> Any:
        parent, _, name = (self._root + collection).rpartition("/")
        query = {"from_": [{"collection_id": name}], **clauses}
        return _Query(parent=parent, structured_query=query)

    @contextlib.contextmanager
    def _needing(self, index: Index) -> Iterator[None]:
        """Turns Firestore's refusal for want of the index into the command that makes it."""
        try:
            yield
        except StoreError as error:
            cause = error.__cause__
            if not (isinstance(cause, api.FailedPrecondition) and "index" in str(cause)):
                raise
            raise StoreError(
                f"Firestore has no index on {' and '.join(name for name, _ in index.fields)}, or "
                f"is still building it. Create it:\n    "
                f"{index.command(self._project, self._database)}"
            ) from cause

    async def _read(
        self, method: str, request: Any, field: str, count: int, enough: float = math.inf
    ) -> list[Document]:
        options = self._options(count * _SECONDS_A_DOCUMENT)

        def read(client: Any) -> list[Document]:
            found = []
            size = 0
            stream = getattr(client, method)(request, **options)
            for wrapped in stream:
                reply = type(wrapped).pb(wrapped)
                if reply.HasField(field):
                    found.append(self._document(getattr(reply, field)))
                    size += reply.ByteSize()
                if size >= enough:
                    stream.cancel()
                    break
            return found

        return await self._service.call(read)

    def _document(self, message: Any) -> Document:
        fields = {name: _from_value(value) for name, value in message.fields.items()}
        # A part of a message keeps the whole of it in memory, so the version is a copy.
        version = type(message.update_time)()
        version.CopyFrom(message.update_time)
        return Document(message.name.partition("/documents/")[2], fields, version)

    def _advise(self, error: Exception) -> str:
        if isinstance(error, api.NotFound):
            return (
                "Check the project's id, or create the database:\n    gcloud firestore databases "
                f"create --database='{self._database}' --location=REGION --project={self._project}"
            )
        # deploy.sh adds a binding with a condition, after which gcloud asks every other for one.
        grant = (
            f"gcloud projects add-iam-policy-binding {self._project} --member=MEMBER "
            "--role=roles/datastore.user --condition=None"
        )
        return advise_access(error, self._project, "firestore.googleapis.com", grant)


def to_value(value: Any) -> dict[str, Any]:
    """The value as Firestore's `Value` message."""
    if isinstance(value, list):
        return {"array_value": {"values": [*map(to_value, value)]}}
    return {next(kind for cls, kind in _KINDS.items() if isinstance(value, cls)): value}


def where(*filters: tuple[str, str, dict[str, Any]]) -> dict[str, Any]:
    """All of these: a field, an operator's name, and a value."""
    each = [
        {"field_filter": {"field": {"field_path": field}, "op": operator, "value": value}}
        for field, operator, value in filters
    ]
    return each[0] if len(each) == 1 else {"composite_filter": {"op": "AND", "filters": each}}


def order(direction: str, *fields: str) -> list[dict[str, Any]]:
    """A query's `order_by`. `direction` is "ASCENDING" or "DESCENDING"."""
    return [{"field": {"field_path": field}, "direction": direction} for field in fields]


def select(*fields: str) -> dict[str, Any]:
    """A query's `select`, so that it reads only these fields."""
    return {"fields": [{"field_path": field} for field in fields]}


def _from_value(value: Any) -> Any:
    """An array stays a message: arrays are there for the indexes, and are never read."""
    return getattr(value, value.WhichOneof("value_type"))
