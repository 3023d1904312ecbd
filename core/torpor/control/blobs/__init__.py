"""Blobs: steps' results that are too large for a journal. Only a run that has any imports this.

A blob is written before the commit that names it, in parts of a few megabytes. Each part is an
object of its own, so no bucket is ever left with a half-finished upload that a listing hides.

No transaction spans a store and a bucket. So before anything happens that could leave a blob with
no journal to name it, a record of the kind "blobs" is made due a little later. That is before a
blob is written, and before a journal is dropped. When that record is woken, it removes what the
run's journal does not name. So a crash at any line leaves no orphan for good.

- `transfer` writes, reads and copies blobs.
- `upkeep` has the record, and all that removes blobs.
"""

from torpor.control.blobs.transfer import BlobLost, copy_blobs, read_blob, write_blob
from torpor.control.blobs.upkeep import collect_orphans, deleting, restarting

__all__ = [
    "BlobLost",
    "collect_orphans",
    "copy_blobs",
    "deleting",
    "read_blob",
    "restarting",
    "write_blob",
]
