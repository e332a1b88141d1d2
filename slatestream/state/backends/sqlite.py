"""SQLite connections, and a checkpoint file in which a replaced row leaves no copy.

When SQLite rebalances a B-tree, it leaves copies of the moved cells in the pages' unallocated
space, even with `secure_delete`. So payloads are kept in `slots`, which is never rebalanced: its
records are only appended, or overwritten at the same size. A payload that changes its size class
moves to another slot, and the old one is zeroed and reused. `locations` maps rows to slots.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import batched
from pathlib import Path

import msgspec

from slatestream.errors import UnavailableError
from slatestream.state.backends.base import (
    Changes,
    Checkpoint,
    DamagedStateError,
    DivergedError,
    Position,
    make_state_error,
)
from slatestream.state.backends.checksums import decode_record, encode_record, has_checksum

_PRAGMAS = "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON;"
# Version 1 has `rows` as a table. It reads this view, and reports the newer header row.
_SCHEMA = """
CREATE TABLE head (id INTEGER PRIMARY KEY CHECK (id = 0), position BLOB);
CREATE TABLE slots (id INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE locations (
    slot INTEGER PRIMARY KEY, capacity INTEGER, name TEXT, row INTEGER, length INTEGER,
    UNIQUE (name, row)
);
CREATE INDEX free_slots ON locations (capacity) WHERE name IS NULL;
CREATE VIEW rows (name, row, payload) AS
    SELECT name, row, substr(data, 1, length) FROM locations JOIN slots ON id = slot
    WHERE +name IS NOT NULL;
"""
_OUTAGE_CODES = frozenset({
    sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY,
})  # fmt: skip
_ROWS_PER_STATEMENT = 1_000


class Database:
    """A connection that threads share. Its errors are `UnavailableError` or `StateError`."""

    def __init__(self, path: Path, script: str) -> None:
        self._path, self._lock = path, threading.Lock()
        with self._translate_errors():
            self._connection = sqlite3.connect(path, check_same_thread=False)
            try:
                self._connection.executescript(script)
            except BaseException:
                self._connection.close()
                raise

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit when the block ends, or roll back if it raises."""
        with self._lock, self._translate_errors(), self._connection:
            yield self._connection

    def close(self) -> None:
        """Close the connection, after any transaction in progress."""
        with self._lock:
            self._connection.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError, TypeError, OverflowError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _OUTAGE_CODES or isinstance(error, sqlite3.ProgrammingError):
                raise UnavailableError(f"cannot use {self._path}: {error}") from None
            raise make_state_error(str(self._path), error) from None


class CheckpointFile:
    """The file exists only once a full checkpoint is in it."""

    def __init__(self, path: Path) -> None:
        self._path, self._partial_path = path, path.with_suffix(".partial")
        self._remove_partial_file()
        self._database = Database(path, _PRAGMAS) if path.exists() else None
        self._inode = path.stat().st_ino if self._database else None

    def read(self) -> Checkpoint | None:
        """Return the full checkpoint, if there is one."""
        if self._database is None:
            return None
        changes: Changes = {}
        with self._database.transaction() as connection:
            # It also covers the indexes, which only later writes would use.
            [(result,)] = connection.execute("PRAGMA integrity_check(1)").fetchall()
            if result != "ok":
                raise ValueError(" ".join(result.split()))
            head = connection.execute("SELECT position FROM head").fetchone()
            for name, row, payload in connection.execute("SELECT name, row, payload FROM rows"):
                if (type(name), type(row), type(payload)) != (str, int, bytes):
                    raise ValueError("a row has a column of the wrong type")
                changes.setdefault(name, {})[row] = payload
            is_version_1 = not _has_table(connection, "slots")
            if head is None and not changes and is_version_1:
                return None  # version 1 created its tables before the first checkpoint
            if head is None or not changes:
                raise ValueError(f"the table {'head' if head is None else 'rows'} is empty")
            if not is_version_1 and not has_checksum(head[0]):
                raise ValueError("the position has no checksum")
            return Checkpoint(changes, decode_record(head[0], Position), full=True)

    def write(self, checkpoint: Checkpoint) -> None:
        """Write atomically. Raises `DivergedError` if an incremental write is impossible."""
        if checkpoint.full:
            self._replace_file(checkpoint)
            return
        if self._database is None or not self._is_linked():
            raise DivergedError(f"{self._path} was deleted or replaced")
        if checkpoint.changes:
            try:
                with self._database.transaction() as connection:
                    _write_checkpoint(connection, checkpoint)
            except DamagedStateError as error:
                raise DivergedError(str(error)) from None

    def close(self) -> None:
        """Close the file."""
        if self._database:
            self._database.close()

    def _is_linked(self) -> bool:
        try:
            return self._path.stat().st_ino == self._inode
        except OSError:
            return False

    def _replace_file(self, checkpoint: Checkpoint) -> None:
        """Build a new file, so that no free page or table of the old one remains."""
        try:
            script = f"{_PRAGMAS} PRAGMA journal_mode = MEMORY; {_SCHEMA}"
            with (
                closing(Database(self._partial_path, script)) as database,
                database.transaction() as connection,
            ):
                _write_checkpoint(connection, checkpoint)
            self.close()
            self._database = None
            self._partial_path.replace(self._path)
            sync_directory(self._path.parent)
            self._database, self._inode = Database(self._path, _PRAGMAS), self._path.stat().st_ino
        except OSError as error:
            raise UnavailableError(f"cannot write {self._path}: {error.strerror}") from None
        finally:
            self._remove_partial_file()

    def _remove_partial_file(self) -> None:
        with suppress(OSError):
            self._partial_path.unlink()


def sync_directory(directory: Path) -> None:
    """Make the creation or renaming of a file in `directory` durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _has_table(connection: sqlite3.Connection, name: str) -> bool:
    query = "SELECT 1 FROM sqlite_master WHERE name = ?"
    return bool(connection.execute(query, (name,)).fetchall())


def _get_capacity(length: int) -> int:
    """Round `length` up to a size class, by at most an eighth or 16 bytes."""
    step = 1 << max(length.bit_length() - 4, 4)
    return max(-(-length // step), 1) * step


def _write_checkpoint(connection: sqlite3.Connection, checkpoint: Checkpoint) -> None:
    connection.execute("REPLACE INTO head VALUES (0, ?)", (encode_record(checkpoint.position),))
    for name, rows in checkpoint.changes.items():
        for chunk in batched(rows.items(), _ROWS_PER_STATEMENT, strict=False):
            _write_rows(connection, name, dict(chunk))


def _write_rows(connection: sqlite3.Connection, name: str, rows: dict[int, bytes]) -> None:
    stored = connection.execute(
        "SELECT row, slot, capacity, length FROM locations"
        " WHERE name = ? AND row IN (SELECT value FROM json_each(?))",
        (name, msgspec.json.encode(list(rows)).decode()),
    ).fetchall()
    unassigned = dict(rows)
    overwrites: list[tuple[bytes, int]] = []
    moves: list[tuple[str | None, int | None, int, int]] = []
    for row, slot, capacity, length in stored:
        if capacity == _get_capacity(len(rows[row])):
            overwrites.append((unassigned.pop(row).ljust(capacity, b"\0"), slot))
            if length != len(rows[row]):
                moves.append((name, row, len(rows[row]), slot))
        else:
            overwrites.append((bytes(capacity), slot))
            moves.append((None, None, 0, slot))

    rows_by_capacity: dict[int, list[int]] = {}
    for row, payload in unassigned.items():
        rows_by_capacity.setdefault(_get_capacity(len(payload)), []).append(row)
    for capacity, candidates in rows_by_capacity.items():
        free_slots = connection.execute(
            "SELECT slot FROM locations INDEXED BY free_slots"
            " WHERE name IS NULL AND capacity = ? LIMIT ?",
            (capacity, len(candidates)),
        ).fetchall()
        for row, (slot,) in zip(candidates, free_slots, strict=False):
            overwrites.append((unassigned.pop(row).ljust(capacity, b"\0"), slot))
            moves.append((name, row, len(rows[row]), slot))
    connection.executemany("UPDATE slots SET data = ? WHERE id = ?", overwrites)
    connection.executemany(
        "UPDATE locations SET name = ?, row = ?, length = ? WHERE slot = ?", moves
    )

    [(first_slot,)] = connection.execute("SELECT coalesce(max(id), 0) + 1 FROM slots").fetchall()
    appended = [
        (slot, _get_capacity(len(payload)), name, row, len(payload))
        for slot, (row, payload) in enumerate(unassigned.items(), first_slot)
    ]
    connection.executemany("INSERT INTO locations VALUES (?, ?, ?, ?, ?)", appended)
    connection.executemany(
        "INSERT INTO slots VALUES (?, ?)",
        ((slot, rows[row].ljust(capacity, b"\0")) for slot, capacity, _, row, _ in appended),
    )
