"""What is stored for large values: the reference in a journal, and the record of a run's blobs.

`torpor.control.blobs` says how they are used.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torpor.model.names import message_key

BLOB = "blob"
"""The tag of a value that is kept in a blob: `{"$": "blob", "v": [the fields of a Blob]}`."""


class Blob(NamedTuple):
    """Where a large value is. It is stored as a list, so fields may only be appended."""

    name: str
    """Its parts are the objects NAME.0, NAME.1 and so on."""
    size: int
    """Of the value, in bytes."""
    parts: int
    checksum: int
    """The CRC-32 of all the parts, as they are when decrypted."""
    key: str | None
    """What encrypts the parts, in hexadecimal. The journal that holds it is itself encrypted."""

    def as_value(self) -> dict[str, Any]:
        """What a journal entry holds in place of the value."""
        return {"$": BLOB, "v": [*self]}


class Fetched(dict[str, Any]):
    """A blob's reference, with the value at hand. Only the reference is ever stored.

    Decoding it takes the value out, so that no entry keeps a large value in memory.
    """

    decode: Callable[[Any], Any] | None = None
    """Takes a hint, and gives the value."""


class BlobsState(NamedTuple):
    """That a run may have blobs. They are in the folder that this record's origin names."""

    run_id: str
    """Empty once the run has been deleted."""
    url: str
    """`TORPOR_BLOBS`, as it was when the last blob was written."""
    unknown: Mapping[str, Any] | None = None

    @property
    def format(self) -> int:
        """The lowest format in which these fields can be understood."""
        return 2


def is_blob(value: Any) -> bool:
    """Whether an encoded value is a reference to a blob."""
    return isinstance(value, dict) and value.get("$") == BLOB


def blobs_id(run_id: str) -> str:
    """The id of the record of a run's blobs."""
    return f"blobs/{message_key('run', run_id)}"


def describe_blob(value: dict[str, Any]) -> str:
    """What is shown in place of a large value."""
    size = Blob(*value["v"]).size
    return f"<large value: {size / 2**20:.1f} MiB, {size:,} bytes>"
