"""Connections under a file's `FileGuard`, which a forked child does not inherit.

SQLite remembers, for the whole process, which locks it holds on each file. A child would inherit
that memory without the locks, and any transaction that was open would keep it out for ever. So a
fork waits until no connection is in use, and the child closes them all, and the guards after them.
"""

import functools
import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from torpor.model.errors import StoreError
from torpor.model.logs import log
from torpor_sql.sqlite import file, scrubbing
from torpor_sql.sqlite.guard import FileGuard, FileLost, identity_of
from torpor_sql.sqlite.tables import Tables

T = TypeVar("T")

# It covers the three collections. Never wait for it while holding a connection's `_in_use`.
_registry_lock = threading.RLock()
_connections: set["_Connection"] = set()
_guards: dict[tuple[int, int] | None, FileGuard] = {}
_users: Counter[FileGuard] = Counter()


class _Connection:
    def __init__(self, path: Path, guard: FileGuard | None = None) -> None:
        self._path = path
        self._sqlite: sqlite3.Connection | None = None
        self._in_use = threading.RLock()
        self._why_closed: str | None = None
        with _registry_lock:
            if guard is None:
                identity = identity_of(path)
                if identity not in _guards:
                    _guards[identity] = FileGuard(path)
                guard = _guards[identity]
            self.guard = guard
            _users[guard] += 1
            _connections.add(self)

    def check_open(self) -> None:
        """Raises `StoreError` if it cannot be used. It does not look at the disk."""
        if self.guard.lost is not None:
            raise FileLost(self.guard.lost)
        if self._why_closed is not None:
            raise StoreError(self._why_closed)

    def close(self) -> None:
        with self._in_use:
            self._disconnect(f"The store {self._path} is closed.")
        with _registry_lock:
            if self not in _connections:
                return
            _connections.remove(self)
            _users[self.guard] -= 1
            if _users[self.guard] == 0:
                del _users[self.guard]
                for identity in [key for key, guard in _guards.items() if guard is self.guard]:
                    del _guards[identity]
                self.guard.close()

    def _checked(self) -> sqlite3.Connection:
        self.check_open()
        self.guard.check()
        assert self._sqlite is not None
        return self._sqlite

    def _disconnect(self, why: str) -> None:
        self._why_closed = self._why_closed or why
        if self._sqlite is not None:
            self._sqlite.close()
            self._sqlite = None


class ReadConnection(_Connection):
    """It cannot write, and relies on a `WriteConnection` to keep the guard's locks."""

    def __init__(self, path: Path, guard: FileGuard) -> None:
        super().__init__(path, guard)
        try:
            with self._in_use:
                self.check_open()
                self._sqlite = file.connect_reader(path)
        except BaseException:
            self.close()
            raise
        self._tables = file.tables_of(self._sqlite)

    def read(self, read: Callable[[Tables], T], *, many_statements: bool = False) -> T:
        """What `read` gives, from one state of the file."""
        with self._in_use:
            connection = self._checked()
            while True:
                before = self.guard.log_state()
                try:
                    if many_statements:
                        connection.execute("BEGIN")
                    result = read(self._tables)
                except Exception:
                    if not self.guard.may_have_overwritten(before):
                        raise
                else:
                    if not self.guard.may_have_overwritten(before):
                        return result
                finally:
                    if connection.in_transaction:
                        connection.rollback()


class WriteConnection(_Connection):
    """Opening it creates or migrates the file. Every call may wait for a lock or for the disk."""

    def __init__(self, path: Path) -> None:
        file.create(path)
        super().__init__(path)
        try:
            self._tables = file.when_unlocked(self._connect)
        except BaseException:
            super().close()
            raise

    def transact(self, write: Callable[[Tables], T]) -> T:
        """Run `write` as one transaction, which is on disk when this returns."""
        return file.when_unlocked(lambda: self.transact_now(write))

    def transact_now(self, write: Callable[[Tables], T]) -> T:
        """The same, but it does not wait for a lock. It raises what `file.is_locked` knows."""
        with self._in_use:
            connection = self._checked()
            with self.guard.writing:
                try:
                    # Inside, since on the main thread a signal's handler may raise as it returns.
                    connection.execute("BEGIN IMMEDIATE")
                    result = write(self._tables)
                    connection.execute("COMMIT")
                except BaseException:
                    with suppress(sqlite3.Error):
                        connection.rollback()
                    raise
                return result

    def checkpoint(self) -> None:
        """Try to copy the log into the file, so that the next write can use its space again."""
        with suppress(sqlite3.Error, BlockingIOError), self._in_use, self.guard.writing:
            self._tables.execute("PRAGMA wal_checkpoint(PASSIVE)", ())

    def close(self) -> None:
        try:
            if self._must_scrub():
                self._scrub()
            with suppress(BlockingIOError):  # The log then stays, for the next process to fold in.
                file.when_unlocked(self._leave)
        finally:
            super().close()

    def _must_scrub(self) -> bool:
        def announce() -> bool:
            with self._in_use:
                self._checked()
                with self.guard.connecting:
                    return self.guard.announce_leaving()

        try:
            is_last = file.when_unlocked(announce)
            with self._in_use:
                return file.when_unlocked(lambda: scrubbing.is_due(self._tables, is_last))
        except (sqlite3.Error, OSError, StoreError):
            return False  # The file keeps its mark for the next process.

    def _scrub(self) -> None:
        for action in scrubbing.rebuild, scrubbing.empty_log:
            try:
                file.when_unlocked(functools.partial(self._outside_transaction, action))
            except (sqlite3.Error, OSError, StoreError) as error:
                log.warning(
                    "Fragments of deleted runs may remain in %s until it is next closed: %s",
                    *(self._path, error),
                )

    def _outside_transaction(self, action: Callable[[sqlite3.Connection], None]) -> None:
        with self._in_use:
            connection = self._checked()
            with self.guard.writing:
                action(connection)

    def _connect(self) -> Tables:
        with self._in_use, self.guard.connecting:
            self.guard.check(at_once=True)
            self._sqlite = file.connect_writer(self._path)
            self.guard.add_writer()
            self.guard.check(at_once=True)
            return file.tables_of(self._sqlite)

    def _leave(self) -> None:
        with self._in_use, self.guard.connecting:
            try:
                self.guard.check(at_once=True)
            except FileLost:
                # A file that was moved gets its last commits, and one that took its place is not
                # left beside a log that would corrupt it.
                with suppress(sqlite3.Error):
                    if self.guard.can_save_log():
                        self._tables.execute("PRAGMA wal_checkpoint(TRUNCATE)", ())
            self.guard.remove_writer()
            self._disconnect(f"The store {self._path} is closed.")


def _before_fork() -> None:
    _registry_lock.acquire()
    for connection in _connections:
        connection._in_use.acquire()


def _after_fork_in_parent() -> None:
    for connection in _connections:
        connection._in_use.release()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    # The guards' locks are still held here, so no connection takes itself for the last one.
    for connection in _connections:
        connection._disconnect(
            f"The store {connection._path} was opened before this process was forked. "
            "Connect again in the child."
        )
        connection._in_use.release()
    for guard in _users:
        guard.close()
    _connections.clear()
    _guards.clear()
    _users.clear()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
