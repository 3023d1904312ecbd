"""A run's labels: the texts by which a store finds it. They are stored, so their spelling stays.

    tag:TEXT     one of its tags
    parent:ID    the run that started it
    family:ID    an ancestor above its parent, as a rule the topmost one
    untraced     it was stored in format 1, and nothing says who started its topmost known ancestor

A run with no tags and no parent has no labels. `torpor.model.lineage` chooses the second and
third kinds, and `torpor.control.backfill` the last.
"""

from torpor.model.store import Record

TAG = "tag:"
PARENT = "parent:"
FAMILY = "family:"
UNTRACED = "untraced"


def labelled(record: Record, prefix: str) -> list[str]:
    """What follows the prefix, in each of the record's labels that has it."""
    return [label.removeprefix(prefix) for label in record.labels if label.startswith(prefix)]


def tags_of(record: Record) -> tuple[str, ...]:
    """A run's tags, in the order in which they were given."""
    return tuple(labelled(record, TAG))
