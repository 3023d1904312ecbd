"""How records lie in the one DynamoDB table.

    pk          sk                       what
    ID          record                   a record, with the newest pages of its journal as `tail`
    ORIGIN      j#INCARNATION#p#NUMBER   a segment of earlier pages, which ends with that one
    ORIGIN      m#NUMBER, k#KEY          a message, and its key
    ORIGIN      ...x#NAME                the manifest of a large page or message
    NAME#NUMBER part                     one part of that
    ORIGIN      drop#[INCARNATION]       a reminder to remove what a record or a journal leaves
    ORIGIN      again                    a reminder to look once more after a delete
    label#...   RANK#ORIGIN              an entry for one label of a record
    ORIGIN      labels                   the manifest of the record's label entries
    priorities#APP  PRIORITY             a note that the app has used this priority
    priorities#APP  shards#NUMBER        a note that it has used so many shards of the due index

A write is billed by the kilobyte, and twice more for each index key that it changes. So a record's
item is kept small, and only its due time, of all the index keys, changes from commit to commit.

A record's item carries the lowest layout that can hold it: 2 with a journal, labels or a priority,
and else 1. In layout 1, a tail and a segment are one page each, and are not compressed.
"""

import hashlib
import json
import struct
from typing import Any, NamedTuple

from torpor.model import due_shards
from torpor.model.errors import NewerFormat
from torpor.model.store import Record, Status

Item = dict[str, Any]

FORMAT = 2
"""The newest layout that this code can use."""
RECORD = "record"

# A key of an index takes 1,000 writes a second. Stored data depends on this number.
LIST_SHARDS = 4

STATUS_GROUPS: dict[Status, str] = {
    "pending": "live",
    "running": "live",
    "waiting": "live",
    "suspended": "suspended",
    "stalled": "stalled",
    "completed": "completed",
    "failed": "failed",
    "cancelled": "cancelled",
}
"""Where each status is listed. Those that a run passes through at every wake share a group."""

TTL_MARGIN = 30 * 86_400
"""The sweep deletes a run when `retain` ends. TTL does, this much later, if its app has gone."""


def _index(name: str, partition: str, sort: str, *carried: str) -> dict[str, Any]:
    projection: dict[str, Any] = {"ProjectionType": "INCLUDE" if carried else "KEYS_ONLY"}
    return {
        "IndexName": name,
        "KeySchema": _schema(partition, sort),
        "Projection": projection | ({"NonKeyAttributes": [*carried]} if carried else {}),
    }


def _schema(partition: str, sort: str) -> list[dict[str, str]]:
    return [
        {"AttributeName": partition, "KeyType": "HASH"},
        {"AttributeName": sort, "KeyType": "RANGE"},
    ]


TABLE = {
    "BillingMode": "PAY_PER_REQUEST",
    "AttributeDefinitions": [
        {"AttributeName": name, "AttributeType": "N" if name == "due_at" else "S"}
        for name in ("pk", "sk", "due_key", "due_at", "list_key", "workflow_key", "rank")
    ],
    "KeySchema": _schema("pk", "sk"),
    "GlobalSecondaryIndexes": [
        _index("due", "due_key", "due_at"),
        _index("list", "list_key", "rank", "app"),
        _index("workflow", "workflow_key", "rank", "app"),
    ],
}
"""The arguments of CreateTable, but for its name."""


class Owner(NamedTuple):
    """What items belong to: a record, or with `incarnation` only that journal of it."""

    id: str
    origin: str
    incarnation: str | None = None

    @classmethod
    def journal(cls, record: Record) -> "Owner":
        return cls(record.id, record.origin, record.incarnation)

    @property
    def prefix(self) -> str:
        """What the sort keys of its items begin with."""
        return journal_prefix(self.incarnation) if self.incarnation else ""

    @property
    def reminder(self) -> Item:
        """The key of the reminder to remove its items."""
        return {"pk": self.origin, "sk": f"drop#{self.incarnation or ''}"}


def key_of(item: Item) -> Item:
    """The item's own key."""
    return {"pk": item["pk"], "sk": item["sk"]}


def record_key(id: str) -> Item:
    """The key of a record's item."""
    return {"pk": id, "sk": RECORD}


def second_look_key(origin: str) -> Item:
    """The key of the reminder to look for garbage once more after a delete."""
    return {"pk": origin, "sk": "again"}


def journal_prefix(incarnation: str) -> str:
    """What the sort keys of one journal's items begin with."""
    return f"j#{incarnation}#"


def page_key(record: Record, number: int) -> Item:
    """The key of the segment that ends with this page."""
    return {"pk": record.origin, "sk": f"{journal_prefix(record.incarnation)}p#{number:012}"}


def message_key(record: Record, number: int) -> Item:
    """The key of the item that holds this message of the inbox."""
    return {"pk": record.origin, "sk": f"m#{number:012}"}


def receipt_key(record: Record, key: str) -> Item:
    """The key of the item which says that a message had this `key`."""
    return {"pk": record.origin, "sk": f"k#{key}"}


def manifest_key(owner: Owner, blob: str) -> Item:
    """The key of the manifest of a large page or message."""
    return {"pk": owner.origin, "sk": f"{owner.prefix}x#{blob.partition(':')[0]}"}


def part_keys(blob: str) -> list[Item]:
    """Each has a partition key of its own, as one partition takes only a megabyte a second."""
    name, count = blob.split(":")
    return [{"pk": f"{name}#{number}", "sk": "part"} for number in range(int(count))]


def named_by(item: Item) -> list[Item]:
    """The keys of the items that a manifest names. Any other item names none."""
    if "blob" in item:
        return part_keys(item["blob"])
    return [{"pk": key, "sk": item["entry"]} for key in item.get("label_keys", "").split()]


def due_key(app: str, priority: int, shard: int) -> str:
    """The key in the due index for one shard of an app's records of one priority."""
    scope = f"{_digest(app)}#p{priority}" if priority else _digest(app)
    return f"{scope}#{shard}"


def priorities_key(app: str) -> str:
    """The partition of an app's notes for the due index."""
    return f"priorities#{_digest(app)}"


def garbage_keys() -> list[str]:
    """Where the due index holds what the store itself must see to."""
    return [f"litter#{shard}" for shard in range(LIST_SHARDS)]


def garbage_due(name: str, at: float) -> Item:
    """The attributes that have a sweep look at an item at this time."""
    return {"due_key": pick(garbage_keys(), name), "due_at": at}


def list_keys(kind: str, group: str, workflow: str | None = None) -> list[str]:
    """Each shard's key in the index `list`, or with a workflow in the index `workflow`."""
    scope = kind if workflow is None else f"{kind}#{_digest(workflow)}"
    return [f"{scope}#{group}#{shard}" for shard in range(LIST_SHARDS)]


def group_of(kind: str, status: Status) -> str:
    """Where a record is listed. Only runs are listed by their status."""
    return STATUS_GROUPS[status] if kind == "run" else "all"


def label_keys(kind: str, label: str) -> list[str]:
    """Each shard's partition for the entries of one label."""
    return [f"label#{kind}#{_digest(label)}#{shard}" for shard in range(LIST_SHARDS)]


def label_items(record: Record) -> list[Item]:
    """An entry for each label, and their manifest. They are written with the record, all or none.

    They are items of the table, and not of an index, so a listing by label never lags.
    """
    if not record.labels:
        return []
    keys = [pick(label_keys(record.kind, label), record.id) for label in record.labels]
    # With the origin in the key, removing an old record's entries cannot touch a new record's.
    sort_key = f"{_rank(record)}#{record.origin}"
    entry = {"sk": sort_key, "rank": _rank(record), "id": record.id, "app": record.app}
    entries = [{"pk": key, **entry} for key in keys]
    names = {"label_keys": " ".join(keys), "entry": sort_key}
    return [*entries, {"pk": record.origin, "sk": "labels", **names}]


def pick(keys: list[str], by: str) -> str:
    """The one of these shards' keys that the name `by` always gets."""
    return keys[shard_of(by, len(keys))]


def shard_of(name: str, shards: int) -> int:
    """The number of the shard that this name always gets."""
    return int(_digest(name), 16) % shards


def changing(record: Record) -> Item:
    """The attributes that a commit sets. None stands for one that is absent."""
    group = group_of(record.kind, record.status)
    return {
        "format": 2 if record.pages or record.labels or record.priority else 1,
        "status": record.status,
        "incarnation": record.incarnation,
        "revision": record.revision,
        "writer": record.writer,
        "pages": record.pages,
        "inbox_read": record.inbox_read,
        "due_at": record.due_at,
        "expires_at": record.expires_at,
        "ttl": None if record.expires_at is None else int(record.expires_at) + TTL_MARGIN,
        "state": record.state,
        "labels": json.dumps(record.labels, ensure_ascii=False) if record.labels else None,
        "list_key": pick(list_keys(record.kind, group), record.id),
        "workflow_key": pick(list_keys(record.kind, group, record.workflow), record.id),
    }


def to_item(record: Record) -> Item:
    """The item of a new record, without its tail."""
    return {
        **record_key(record.id),
        "kind": record.kind,
        "app": record.app,
        "workflow": record.workflow,
        "created_at": record.created_at,
        "origin": record.origin,
        "inbox": record.inbox,
        "priority": record.priority or None,
        "due_key": due_key(record.app, record.priority, shard_of(record.id, due_shards.DEFAULT)),
        "rank": _rank(record),
        **changing(record),
    }


def check_format(item: Item) -> None:
    """Raises `NewerFormat` if this code may list the record, but must not work it."""
    if item["format"] > FORMAT:
        raise NewerFormat(
            f'"{item["pk"]}" is stored in DynamoDB layout {item["format"]}, and this Torpor reads '
            f"up to layout {FORMAT}. It was left untouched. Upgrade Torpor."
        )


def to_record(item: Item) -> Record:
    """The record that an item holds."""
    fields: Item = {name: item.get(name) for name in Record._fields} | {"id": item["pk"]}
    for name in ("created_at", "due_at", "expires_at"):
        fields[name] = None if fields[name] is None else float(fields[name])
    fields["labels"] = tuple(json.loads(item.get("labels", "[]")))
    fields["priority"] = int(item.get("priority", 0))
    return Record(**fields)


def _rank(record: Record) -> str:
    """Sorts as `created_at` does, since the bits of a positive float sort as the float does."""
    return struct.pack(">d", record.created_at).hex() + _digest(record.id)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
