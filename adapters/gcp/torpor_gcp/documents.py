"""How a record and what it owns are laid out as Firestore documents, and the indexes on them.

    torpor_records/KEY                  a record, with its newest pages; KEY is a hash of its id
        torpor_parts/ORIGIN.j.INCARNATION.N     a segment that ends with page N, or that page alone
        torpor_parts/ORIGIN.m.N                 message N
        torpor_parts/ORIGIN.k.KEY               a message's key
    torpor_records/KEY-priorities       the priorities that an app has used, and its shards
    torpor_records/KEY-litter           a note of garbage to remove

A page or message that is too long for one document goes on in `ITS_NAME.WRITER.I`.

A record carries the lowest format that can hold it: 2 with a journal, labels or a priority, and
else 1. Format 1 has no tail and no segments: each page has a document of its own.
"""

import hashlib
import itertools
import json
from typing import Any, NamedTuple

from torpor.model import due_shards
from torpor.model.errors import NewerFormat
from torpor.model.store import Query, Record

Fields = dict[str, Any]
Scope = tuple[str | None, ...]
"""The values that a group of records is indexed under."""

FORMAT = 2
"""The newest format that this code can use."""
RECORDS = "torpor_records"
PARTS = "torpor_parts"
SHARDS = due_shards.DEFAULT
"""An index on a rising value takes 500 writes a second for each shard."""
KEY_EXPIRY = "key_expires_at"
"""The field of a message's key on which deploy.sh puts a TTL policy."""
PIECE = 1_000_000
"""A document holds 1 MiB, its name included."""


class Index(NamedTuple):
    """A composite index. Automatic indexes are switched off, so these are the only ones."""

    collection: str
    fields: tuple[tuple[str, str], ...]

    def command(self, project: str, database: str) -> str:
        """The gcloud command that creates this index."""
        configs = " ".join(f"--field-config=field-path={name},{how}" for name, how in self.fields)
        return (
            f"gcloud firestore indexes composite create --collection-group={self.collection} "
            f"{configs} --database='{database}' --project={project}"
        )


DUE = Index(RECORDS, (("due_shard", "order=ascending"), ("due_at", "order=ascending")))
LISTS = Index(RECORDS, (("lists", "array-config=contains"), ("created_at", "order=descending")))


def digest(*values: str | None) -> str:
    """Stands for the values in a document's name or an index."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]


def record_path(id: str) -> str:
    """The path of a record's document."""
    return f"{RECORDS}/{digest(id)}"


def priorities_path(app: str) -> str:
    """The path of the document that has an app's notes for the due index."""
    return f"{RECORDS}/{digest(app)}-priorities"


def owned(record: Record) -> str:
    """What the paths of all the record's parts begin with."""
    return f"{record_path(record.id)}/{PARTS}/{record.origin}."


def journal(record: Record) -> str:
    """What the paths of the record's present journal begin with."""
    return f"{owned(record)}j.{record.incarnation}."


def page_path(record: Record, number: int) -> str:
    """The path of this page, or of the segment that ends with it."""
    return f"{journal(record)}{number:012}"


def message_path(record: Record, number: int) -> str:
    """The path of this message of the inbox."""
    return f"{owned(record)}m.{number:012}"


def key_path(record: Record, key: str) -> str:
    """The path of the document which says that a message had this key."""
    return f"{owned(record)}k.{key}"


def due_scope(app: str, priority: int) -> Scope:
    """The scope in the due index of an app's records that have this priority."""
    return (app, str(priority)) if priority else (app,)


def list_scope(query: Query) -> Scope:
    """The scope that has all the records which the query matches."""
    if query.label is not None:
        return query.kind, query.label
    return query.kind, query.app, query.status, query.workflow


def index_key(scope: Scope, shard: int) -> str:
    """The value under which the scope's records on one shard are indexed."""
    return f"{shard:x}.{digest(*scope)}"


def shards(scope: Scope) -> list[str]:
    """The scope's `index_key` for each of the default shards."""
    return [index_key(scope, shard) for shard in range(SHARDS)]


def shard(id: str, scope: Scope) -> str:
    """The one of those that the record with this id has."""
    return index_key(scope, shard_of(id, SHARDS))


def shard_of(id: str, number: int) -> int:
    """Which of `number` shards the record with this id is on."""
    return int(digest(id), 16) % number


def to_fields(record: Record) -> Fields:
    """None stands for an absent field, which keeps a record with no due time out of the index."""
    # One entry for each query that matches, so that one index serves every mix of filters.
    mixes = itertools.product((None, record.app), (None, record.status), (None, record.workflow))
    queries = [Query(record.kind, *mix) for mix in mixes]
    queries += [Query(record.kind, label=label) for label in record.labels]
    return record._asdict() | {
        "format": 2 if record.pages or record.labels or record.priority else 1,
        "labels": json.dumps(record.labels, ensure_ascii=False) if record.labels else None,
        "priority": record.priority or None,
        "lists": [shard(record.id, list_scope(query)) for query in queries],
    }


def check_format(fields: Fields) -> None:
    """Raises `NewerFormat` if this code may list the record, but must not work it."""
    if fields["format"] > FORMAT:
        raise NewerFormat(
            f"{fields.get('id')!r} is stored in format {fields['format']}, and this Torpor reads "
            f"up to format {FORMAT}. It was left untouched. Upgrade Torpor."
        )


def to_record(fields: Fields) -> Record:
    """The record that a document's fields hold."""
    record = Record._make(map(fields.get, Record._fields))
    labels = tuple(json.loads(fields.get("labels", "[]")))
    return record._replace(labels=labels, priority=fields.get("priority", 0))


def split(path: str, text: str, writer: str) -> dict[str, Fields]:
    """The documents that hold the text. The one at `path`, which leads to the others, is last."""
    first, *others = [text[at : at + PIECE] for at in range(0, len(text) or 1, PIECE)]
    head = {"text": first, "writer": writer, "more": len(others)}
    pieces = zip(piece_paths(path, head), others, strict=True)
    return {name: {"text": piece} for name, piece in pieces} | {path: head}


def piece_paths(path: str, head: Fields) -> list[str]:
    """The paths of the documents in which a long text goes on."""
    return [f"{path}.{head['writer']}.{number}" for number in range(head["more"])]
