"""The numbers of the stored formats, and which records this release may read.

A record carries the lowest format that it needs, and not the newest that its writer knew. So
neighbouring releases can share a store, and a rollback leaves waiting only the records that the
older code could misread. A record's format never falls, since its journal stays as it was written.

- A new kind of record, a new kind of journal entry, or a new field of an entry needs a new format.
- A new field of a state needs none, if older code may ignore it. That code keeps it as it is.
- A message has no format of its own. A run whose next message is of an unknown kind is left alone.
"""

from torpor.model.errors import NewerFormat
from torpor.model.store import Record

FORMAT = 2
"""The newest format that this release reads. It covers a record's state, journal and inbox."""

_PREFIX = len('{"format":')


def format_of(record: Record) -> int:
    """The format that the record needs. It is the first field of the state, in every format."""
    return int(record.state[_PREFIX : record.state.index(",")])


def is_readable(record: Record) -> bool:
    """Whether this release can read the record. Any other must be left as it is."""
    return format_of(record) <= FORMAT


def newer_format(record: Record) -> NewerFormat:
    """The error for a record that this release cannot read."""
    return NewerFormat(
        f'"{record.id}" is stored in format {format_of(record)}, and this Torpor reads up to '
        f"format {FORMAT}. It was left untouched. Upgrade Torpor."
    )
