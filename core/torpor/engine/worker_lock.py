"""Telling that a worker on this machine has died, so that nobody waits out its leases.

Each worker keeps a file locked, and the system drops the lock when the process ends, however it
ends. SQLite does the locking, because it does so alike on every system and between threads.
"""

import contextlib
import sqlite3
import tempfile
from pathlib import Path


class WorkerLock:
    def __init__(self, group: str, holder: str) -> None:
        """`group` is the same for the workers of one app on one store."""
        self._folder, self._prefix = Path(tempfile.gettempdir()), f"torpor-{group}-"
        self._path = self._folder / f"{self._prefix}{holder}.lock"
        while True:
            self._lock = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            self._lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            # In the instant before the lock, another worker may have removed it as a dead one's.
            if self._path.exists():
                break
            self._lock.close()

    def dead(self) -> set[str]:
        others = self._folder.glob(f"{self._prefix}*.lock")
        return {path.stem.removeprefix(self._prefix) for path in others if _is_unlocked(path)}

    def forget(self, holder: str) -> None:
        with contextlib.suppress(OSError):
            (self._folder / f"{self._prefix}{holder}.lock").unlink()

    def close(self, released: bool) -> None:
        """Unless every run was `released`, the file stays, to tell the next worker."""
        self._lock.close()
        if released:
            self._path.unlink(missing_ok=True)


def _is_unlocked(path: Path) -> bool:
    try:
        probe = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)
        with contextlib.closing(probe):
            probe.execute("PRAGMA schema_version")
    except sqlite3.Error:
        return False
    return True
