"""Keeping a SQLite file safe from the other code in this process, and from `rm`, `mv` and `cp`.

A step that merely reads the store's folder makes the process lose SQLite's locks (see `locks`).
The guard stands in for each of them with something that cannot be lost in that way:

| SQLite's lock says                            | the guard                                        |
| "do not delete the log or reset its index"    | holds the same two locks a second time           |
| "I am writing"                                | has a mutex that every Torpor process takes      |
| "do not overwrite the pages that I am reading"| tells afterwards if they were, for a second read |

The offsets are from https://sqlite.org/walformat.html, and are the same in every SQLite.
"""

import errno
import mmap
import os
import struct
import time
from pathlib import Path
from typing import NamedTuple

from torpor.model.store import StoreLost
from torpor_sql.sqlite.locks import EXCLUSIVE, SHARED, UNLOCKED, Mutex, Span, set_lock

CHECK_INTERVAL = 0.05
"""How many seconds may pass before a call looks again whether the files are still in place."""

_IN_USE = Span(0x4000_0002, 510)  # In the database file.
_INDEX_IN_USE = Span(128, 1)  # In the -shm file.
# The first bytes past SQLite's own. Every build of Torpor must use the same.
_WRITING_BYTE = 0x4000_0200
_CONNECTING_BYTE = 0x4000_0201
_STAYING = Span(0x4000_0202, 1)  # Shared by the processes that have not begun to close.

_LOG_STATE = struct.Struct("=16xI12xQ56xI28xI")
_SAMPLE_SIZE = 64 * 1024
"""The start of the file, which holds the root of every table."""


class FileLost(StoreLost):
    """The store's file was deleted or replaced while it was open."""


class LogState(NamedTuple):
    """From the header of the write-ahead log's index."""

    frames: int
    salt: int
    """New each time that the log starts again."""
    copied: int
    """How many frames checkpoints have copied into the database file."""
    copying: int
    """How many they will have copied when the one that began last has ended."""


class _Sample(NamedTuple):
    """The database file between two checkpoints, when SQLite does not write to it."""

    checkpoint: tuple[int, int]
    modified_at: int
    content: tuple[int, bytes]


class FileGuard:
    """One for each database file in a process.

    It takes no locks on Windows, where SQLite's own belong to the open file, or where the process
    may not write to the file, and so can do no damage.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()  # SQLite keeps the log beside the target of a link.
        self._log_path = Path(f"{self._path}-wal")
        self._index_path = Path(f"{self._path}-shm")
        self._descriptor = _open_for_locks(self._path)
        self.writing = Mutex(self._descriptor, _WRITING_BYTE)
        """Held during each transaction that writes, and each checkpoint."""
        self.connecting = Mutex(self._descriptor, _CONNECTING_BYTE)
        """Held while a writer connects or closes, when for a moment only SQLite's locks hold."""
        self.lost: str | None = None
        """Why the store can no longer be used."""
        self._writers = 0
        self._staying_writers = 0
        self._index_descriptor: int | None = None
        self._index: mmap.mmap | None = None
        self._identities: dict[Path, tuple[int, int] | None] = {}
        self._sample: _Sample | None = None
        self._checked_at = 0.0

    def add_writer(self) -> None:
        """Call it under `connecting`, once the writer has read from the file."""
        if self._writers == 0:
            paths = self._path, self._log_path, self._index_path
            self._identities = {path: identity_of(path) for path in paths}
            self._sample = None
            if self._descriptor is not None:
                set_lock(self._descriptor, SHARED, _IN_USE)
                self._index_descriptor = os.open(self._index_path, os.O_RDONLY)
                set_lock(self._index_descriptor, SHARED, _INDEX_IN_USE)
                self._index = mmap.mmap(
                    self._index_descriptor, _LOG_STATE.size, access=mmap.ACCESS_READ
                )
        self._writers += 1
        self._staying_writers += 1
        if self._descriptor is not None:
            set_lock(self._descriptor, SHARED, _STAYING)

    def announce_leaving(self) -> bool:
        """Call it under `connecting`, as a writer begins to close. True if no other is staying.

        So of several that close together, the last to call it is told that it is the last.
        """
        self._staying_writers -= 1
        if self._staying_writers > 0 or self._descriptor is None:
            return self._staying_writers <= 0
        try:
            set_lock(self._descriptor, EXCLUSIVE, _STAYING)
        except BlockingIOError:
            return False
        finally:
            set_lock(self._descriptor, UNLOCKED, _STAYING)
        return True

    def remove_writer(self) -> None:
        """Call it under `connecting`, just before the writer closes.

        The last connection of all folds the log into the file and deletes it. That must not happen
        to a file that is no longer the one that the log belongs to, so then the lock stays.
        """
        self._writers -= 1
        if self._writers == 0:
            self._close_index()
            if self._descriptor is not None and self.lost is None:
                set_lock(self._descriptor, UNLOCKED, _IN_USE)

    def close(self) -> None:
        """It unlocks nothing itself, so a forked child can call it and leave its parent's locks."""
        self._close_index()
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def log_state(self) -> LogState | None:
        """None where the guard takes no locks, or has been closed."""
        index = self._index
        try:
            return None if index is None else LogState._make(_LOG_STATE.unpack_from(index))
        except ValueError:  # Another thread has just closed it.
            return None

    def may_have_overwritten(self, before: LogState | None) -> bool:
        """Whether pages may have changed under a read that began just after `before`."""
        now = self.log_state()
        if before is None or now is None:
            return False
        return now.salt != before.salt or now.copying > max(before.frames, before.copying)

    def check(self, *, at_once: bool = False) -> None:
        """Raises `FileLost`, now and ever after, if the files are not those that were opened."""
        now = time.monotonic()
        if self.lost is None and (at_once or now - self._checked_at >= CHECK_INTERVAL):
            self._checked_at = now
            self.lost = self._find_loss() if self._writers else None
        if self.lost is not None:
            raise FileLost(self.lost)

    def can_save_log(self) -> bool:
        """After a loss: whether a checkpoint would put the log into the file that it belongs to."""
        moved = identity_of(self._path) != self._identities[self._path]
        return moved or not self._log_path.exists()

    def _find_loss(self) -> str | None:
        for path, identity in self._identities.items():
            if identity_of(path) != identity:
                return (
                    f"{path} was deleted, moved or replaced while this process had it open, so "
                    "nothing more is stored. Restart the process."
                )
        if self._was_overwritten():
            return (
                f"{self._path} was overwritten while this process had it open, so nothing more is "
                "stored. To restore a backup, stop every process that uses the store, delete the "
                f"files {self._log_path.name} and {self._index_path.name}, and copy it again."
            )
        return None

    def _was_overwritten(self) -> bool:
        """Only a checkpoint writes to the database file, so no other change can be SQLite's."""
        checkpoint = self._last_checkpoint()
        if checkpoint is None or self._descriptor is None:
            return False
        status = os.fstat(self._descriptor)
        last = self._sample
        if last and last.checkpoint == checkpoint and last.modified_at == status.st_mtime_ns:
            return False
        content = status.st_size, os.pread(self._descriptor, _SAMPLE_SIZE, 0)
        if self._last_checkpoint() != checkpoint:
            return False
        self._sample = _Sample(checkpoint, status.st_mtime_ns, content)
        return last is not None and last.checkpoint == checkpoint and last.content != content

    def _last_checkpoint(self) -> tuple[int, int] | None:
        """None while one may be under way."""
        state = self.log_state()
        if state is None or state.copying != state.copied:
            return None
        return state.salt, state.copied

    def _close_index(self) -> None:
        if self._index is not None:
            self._index.close()
            self._index = None
        if self._index_descriptor is not None:
            os.close(self._index_descriptor)
            self._index_descriptor = None


def identity_of(path: Path) -> tuple[int, int] | None:
    """What tells the file from any other, or None if there is none."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def _open_for_locks(path: Path) -> int | None:
    descriptor = None
    try:
        descriptor = os.open(path, os.O_RDWR)
        set_lock(descriptor, UNLOCKED, _IN_USE)
    except OSError as error:
        if descriptor is not None:
            os.close(descriptor)
        if error.errno in (errno.EACCES, errno.EROFS, errno.EINVAL):
            return None
        raise
    return descriptor
