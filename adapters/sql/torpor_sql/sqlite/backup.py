"""Copying a SQLite store while it is in use."""

import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from torpor.model.errors import BadInput, StoreError
from torpor_sql.sqlite import file

_COMPANIONS = ("-wal", "-shm", "-journal")


def back_up(source: Path, copy: Path, *, overwrite: bool = False) -> None:
    """Write the store, as it is at one moment, to one new file. Writers go on meanwhile.

    The store is only read, so one of an older format is not migrated. The copy has mode 0600, and
    gets its name only once it is whole and on disk.

    Raises:
        FileExistsError: `copy` exists, and `overwrite` is not set.
        BadInput: `copy` is a folder, a part of the store, or a database that is in use.
        StoreError: `source` is not a Torpor store, or one of the two cannot be read or written.
    """
    _check_destination(source, copy, overwrite)
    try:
        with closing(file.connect_reader(source)) as connection:
            file.when_unlocked(lambda: file.check_is_ours(connection, source))
            with suppress(FileExistsError):
                copy.parent.mkdir(parents=True)
            with tempfile.TemporaryDirectory(dir=copy.parent, prefix=".torpor-backup-") as folder:
                draft = Path(folder, "copy").absolute()
                draft.touch(0o600)
                _write(connection, draft, copy)
                if not overwrite:
                    copy.touch(0o600, exist_ok=False)  # Another may have made it since the check.
                draft.replace(copy)
    except sqlite3.Error as error:
        raise file.explain(error, source) from error
    if os.name == "posix":
        _sync(copy.parent, os.O_RDONLY)


def _check_destination(source: Path, copy: Path, overwrite: bool) -> None:
    if copy.is_dir():
        raise BadInput(f"{copy} is a folder. Name a file, such as {copy / 'backup.db'}.")
    if str(copy.resolve()) in [f"{source.resolve()}{ending}" for ending in ("", *_COMPANIONS)]:
        raise BadInput(f"{copy} belongs to the store itself. Name another file.")
    for ending in _COMPANIONS:
        # SQLite would apply that log to the copy.
        if Path(f"{copy}{ending}").exists():
            raise BadInput(
                f"{copy}{ending} exists, so a database of that name is in use or was not closed. "
                "Name another file."
            )
    if os.path.lexists(copy) and not overwrite:
        raise FileExistsError(f"{copy} exists.")


def _write(connection: sqlite3.Connection, draft: Path, copy: Path) -> None:
    try:
        file.when_unlocked(lambda: connection.execute("VACUUM INTO ?", (str(draft),)))
    except sqlite3.Error as error:
        raise StoreError(f"Cannot make the backup {copy}: {error}.") from error
    _sync(draft, os.O_RDWR)


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
