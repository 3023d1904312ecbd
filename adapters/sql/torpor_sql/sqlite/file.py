"""The database file: finding it, creating it, refusing one that is not ours, naming its faults."""

import os
import random
import re
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from torpor.model.errors import BadInput, NewerFormat, StoreError, StoreUnavailable
from torpor_sql.sqlite.garbage import TOMBSTONE
from torpor_sql.sqlite.schema import FORMAT
from torpor_sql.sqlite.tables import Tables

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"Torp")
LOCK_PATIENCE = 10.0
"""How many seconds to wait for another process's lock."""

_FORMS = "Write sqlite:///relative/runs.db, or sqlite:////absolute/runs.db."
_NOT_OURS = "is not a Torpor database, and was left as it is. Choose another path."
_NO_ACCESS = "Check that this user may write to the file and to its folder."
_ADVICE = {
    sqlite3.SQLITE_FULL: "Free some disk space; what was stored before is intact.",
    sqlite3.SQLITE_IOERR: "Check that the disk is not full or failing, and is not a network share.",
    sqlite3.SQLITE_READONLY: _NO_ACCESS,
    sqlite3.SQLITE_CANTOPEN: _NO_ACCESS,
    sqlite3.SQLITE_CORRUPT: "The file is damaged: restore it from a backup.",
}

# Code of format 1 checks the format only as it connects. So that one that was left running can do
# no damage, triggers refuse its writes. A step's commit sets no incarnation, and so runs none.
_WRITES_OF_FORMAT_1 = {
    "create": "INSERT ON torpor_records WHEN new.labels IS NULL",
    "commit": "UPDATE OF incarnation ON torpor_records WHEN new.incarnation = old.incarnation",
    "delete": f"DELETE ON torpor_records WHEN old.kind <> '{TOMBSTONE}'",
}
_REFUSAL = """BEGIN SELECT raise(
    ABORT, 'a newer Torpor has upgraded this store. Stop this process, and upgrade Torpor'
); END"""


def path_of(url: str) -> Path:
    """The rest of the URL is a path as it is: `%` and `#` mean nothing special."""
    match = re.fullmatch(r"sqlite:///([^\0]+)", url.strip(), re.IGNORECASE)
    if not match:
        raise BadInput(f"{url!r} names no SQLite file. {_FORMS}")
    if match[1] == ":memory:":
        raise BadInput(f"Runs in {url!r} would be lost. {_FORMS} In tests, use the Simulator.")
    if re.search(r"\?\w+=", match[1]):
        raise BadInput(f"{url!r} has options, and the SQLite store takes none. {_FORMS}")
    path = os.path.expanduser(match[1])  # noqa: PTH111 (Path's raises on "~a.db")
    if not path.startswith(".") and _may_mean_absolute(Path(path)):
        raise BadInput(
            f"{url.strip()} would make a new folder under {Path.cwd()}, since three slashes start "
            f"a relative path. For /{path}, write sqlite:////{path}. For {Path(path).absolute()}, "
            f"write sqlite:///./{path}."
        )
    return Path(path).absolute()


def _may_mean_absolute(path: Path) -> bool:
    """Whether one of the path's folders is missing here, and exists at the root."""
    is_folder = os.path.isdir  # Path's raises where it may not look.
    return any(not is_folder(folder) and is_folder("/" / folder) for folder in path.parents)


def is_locked(error: BaseException) -> bool:
    """Whether it comes from a lock of SQLite's, or of the guard's, that another holds."""
    busy = _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)
    return busy or isinstance(error, BlockingIOError)


def explain(error: Exception, path: Path) -> Exception:
    """The error as a user should see it."""
    if is_locked(error):
        return StoreUnavailable(f"Another process has kept {path} locked for {LOCK_PATIENCE:g} s.")
    if _code(error) == sqlite3.SQLITE_NOTADB:
        return StoreError(f"{path} {_NOT_OURS}")
    if isinstance(error, sqlite3.Error):
        return StoreError(f"Cannot use {path}: {error}. {_ADVICE.get(_code(error), '')}".strip())
    if isinstance(error, OSError):
        return StoreError(f"Cannot use {path}: {error.strerror} ({error.filename}).")
    if isinstance(error, NewerFormat):
        return NewerFormat(f"Cannot use {path}. {error}")
    if isinstance(error, UnicodeEncodeError):
        return BadInput(f"{error.object!r} is not valid Unicode.")
    return error


def when_unlocked(action: Callable[[], T]) -> T:
    """SQLite's own waiting backs off to 100 ms, in which a busy process starves the others."""
    start = time.monotonic()
    while True:
        try:
            return action()
        except (sqlite3.OperationalError, BlockingIOError) as error:
            waited = time.monotonic() - start
            if not is_locked(error) or waited > LOCK_PATIENCE:
                raise
        time.sleep(random.uniform(0, 0.002 if waited < 1 else 0.02))


def tables_of(connection: sqlite3.Connection) -> Tables:
    """Torpor's tables, through this connection."""
    return Tables(
        lambda sql, values: connection.execute(sql, values).fetchall(), longest_text=2**27
    )


def connect_reader(path: Path) -> sqlite3.Connection:
    """It cannot write, so closing it never starts a checkpoint."""
    return _connect(path, "ro")


def create(path: Path) -> None:
    """Make the file and its folders, unless they are there."""
    if path.is_dir():
        raise StoreError(f"{path} is a folder. Name a file, such as {path / 'runs.db'}.")
    with suppress(FileExistsError):
        path.parent.mkdir(parents=True)
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    # SQLite would take a file of one byte for an empty one, and overwrite it.
    if not path.is_file() or path.stat().st_size == 1:
        raise StoreError(f"{path} {_NOT_OURS}")


def connect_writer(path: Path) -> sqlite3.Connection:
    """Connect to a file that has Torpor's tables, creating or migrating them if need be."""
    create(path)
    if Path(f"{path}-wal").exists():
        # Closing a writer would fold that log into the file, even one that is then refused.
        with closing(connect_reader(path)) as reader:
            when_unlocked(lambda: _is_ready(reader, path))
    return when_unlocked(lambda: _set_up(path))


def _set_up(path: Path) -> sqlite3.Connection:
    connection = _connect(path, "rw")
    try:
        ready = _is_ready(connection, path)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the cache.
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA journal_size_limit = 67108864")
        connection.execute("PRAGMA secure_delete = ON")  # Overwrite what a deleted run held.
        if not ready:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            _migrate(tables_of(connection))
            connection.execute("COMMIT")
        # If the file was not in WAL mode, it is this read that makes the log and its index.
        connection.execute("PRAGMA schema_version").fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


def _migrate(tables: Tables) -> None:
    found = tables.stored_format()  # Another process may have come first.
    tables.prepare()
    if found == 1:
        for name, event in _WRITES_OF_FORMAT_1.items():
            tables.execute(f"CREATE TRIGGER torpor_old_{name} BEFORE {event} {_REFUSAL}", ())


def _is_ready(connection: sqlite3.Connection, path: Path) -> bool:
    """False for a database that is empty or needs migrating. One that is not ours is refused."""
    return check_is_ours(connection, path) and tables_of(connection).stored_format() >= FORMAT


def check_is_ours(connection: sqlite3.Connection, path: Path) -> bool:
    """True for a Torpor database and False for an empty one. Any other raises `StoreError`."""
    owner, version, objects = connection.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    if owner == APPLICATION_ID:
        return True
    if owner or version or objects:
        raise StoreError(f"{path} {_NOT_OURS}")
    return False


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
