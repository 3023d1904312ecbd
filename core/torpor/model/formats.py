"""The numbers of the stored formats, and which records this release may read.

A record carries the lowest format that it needs, and not the newest that its writer knew. So
neighbouring releases can share a store, and a rollback leaves waiting only the records that the
older code could misread. A record's format never falls, since its journal stays as it was written.

- A new kind of record, a new kind of journal entry, or a new field of an entry needs a new format.
- A new field of a state needs none, if older code may ignore it. That code keeps it as it is.
- A message has no format of its own. A run whose next message is of an unknown kind is left alone.

An encrypted record is **locked** for a process that lacks its key, and is left alone too.
"""

from torpor.model.errors import MissingKey, NewerFormat, StoreError
from torpor.model.store import Record

FORMAT = 2
"""The newest format that this release reads. It covers a record's state, journal and inbox."""

DAMAGED = '{"format":2,"sealed":""}'
"""Stands for an encrypted state that its own key does not open."""

_PREFIX = len('{"format":')
_SEALED = ',"sealed":"'


def format_of(record: Record) -> int:
    """The format that the record needs. It is the first field of the state, in every format."""
    return int(record.state[_PREFIX : record.state.find(",")])  # With no comma, up to the brace.


def is_locked(record: Record) -> bool:
    """Whether the record's state is still encrypted. `torpor.model.encryption` has its form."""
    return record.state.startswith(_SEALED, record.state.find(","))


def key_id_of(locked: Record) -> str:
    """The id of the master key that a locked record needs."""
    return locked.state.partition(_SEALED)[2].partition(".")[0]


def is_readable(record: Record) -> bool:
    """Whether this process can read the record. Any other must be left as it is."""
    return format_of(record) <= FORMAT and not is_locked(record)


def unreadable(record: Record) -> StoreError:
    """The error for a record that this process cannot read: as a rule, one of these two.

    Returns:
        NewerFormat: A later release wrote it.
        MissingKey: It is encrypted with a key that this process lacks.
    """
    if format_of(record) > FORMAT:
        return NewerFormat(
            f'"{record.id}" is stored in format {format_of(record)}, and this Torpor reads up to '
            f"format {FORMAT}. It was left untouched. Upgrade Torpor."
        )
    if record.state == DAMAGED:
        return StoreError(
            f'The state of "{record.id}" cannot be decrypted: it was changed in the store, or '
            "comes from another record. Restore the record from a backup."
        )
    return MissingKey(
        f'"{record.id}" is encrypted with the key whose id is {key_id_of(record)}, and TORPOR_KEYS '
        "does not have that key. Nothing was changed. Add the key to TORPOR_KEYS."
    )
