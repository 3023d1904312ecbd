"""Telling that a worker on this machine has died, so that nobody waits out its leases.

Each worker keeps a file locked, and the system drops the lock when the process ends, however it
ends. The lock belongs to the open file, so a step that reads the folder cannot drop it. A forked
child closes its copy at once, so it cannot keep a dead worker's lock alive.
"""

import contextlib
import os
import sys
import tempfile
import threading
from pathlib import Path

_descriptors: dict[Path, int] = {}
"""The locks that this process holds."""
_not_forking = threading.RLock()


class WorkerLock:
    """One worker's lock, and its view of the others'."""

    def __init__(self, group: str, holder: str) -> None:
        """`group` is the same for the workers of one app on one store."""
        self._folder = Path(tempfile.gettempdir())
        self._prefix = f"torpor-worker-{group}-"
        self._path = self._path_of(holder)
        with _not_forking:
            _descriptors[self._path] = _create_locked(self._path)

    def dead(self) -> set[str]:
        """The holders of the group whose processes ended without releasing their runs."""
        others = self._folder.glob(f"{self._prefix}*.lock")
        return {path.stem.removeprefix(self._prefix) for path in others if _is_unlocked(path)}

    def forget(self, holder: str) -> None:
        """Call it once a dead holder's runs have been taken over."""
        with contextlib.suppress(OSError):
            self._path_of(holder).unlink()

    def close(self, released: bool) -> None:
        """Unless every run was `released`, the file stays, to tell the next worker."""
        with _not_forking:
            if self._path not in _descriptors:
                return
            os.close(_descriptors.pop(self._path))
        if released:
            self._path.unlink(missing_ok=True)

    def _path_of(self, holder: str) -> Path:
        return self._folder / f"{self._prefix}{holder}.lock"


if sys.platform == "win32":
    # There, having a file open is the lock: nobody can rename it.

    def _create_locked(path: Path) -> int:
        return os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR)

    def _is_unlocked(path: Path) -> bool:
        try:
            path.rename(path)
        except OSError:
            return False
        return True

else:
    import fcntl

    def _create_locked(path: Path) -> int:
        # It gets its name only once it is locked, or another could take it for a dead worker's.
        draft = path.with_suffix(".new")
        descriptor = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        draft.rename(path)
        return descriptor

    def _is_unlocked(path: Path) -> bool:
        try:
            with path.open("rb") as probe:
                fcntl.flock(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    def _close_in_child() -> None:
        while _descriptors:
            _, descriptor = _descriptors.popitem()
            os.close(descriptor)
        _not_forking.release()

    os.register_at_fork(
        before=_not_forking.acquire,
        after_in_parent=_not_forking.release,
        after_in_child=_close_in_child,
    )
