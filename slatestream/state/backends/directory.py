"""A state directory that one server locks, with SQLite files for the checkpoint and history."""

from contextlib import ExitStack, closing
from pathlib import Path

import filelock
import msgspec

from slatestream.errors import InputError
from slatestream.state.backends.base import (
    Checkpoint,
    CheckpointStore,
    Offsets,
    decode_emitted_offsets,
)
from slatestream.state.backends.sqlite import CheckpointFile, Database

_HISTORY_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS lists (name TEXT, place INTEGER, entry BLOB, PRIMARY KEY (name, place));
CREATE TABLE IF NOT EXISTS emitted (part INTEGER PRIMARY KEY, offsets BLOB);
"""


class DirectoryStore(CheckpointStore):
    """The process that holds the directory's lock is the learner."""

    def __init__(self, directory: Path) -> None:
        self._lock = filelock.FileLock(directory / "lock", blocking=False, thread_local=False)
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(f"another server is using {directory}") from None
        except OSError as error:
            raise InputError(f"cannot keep state in {directory}: {error.strerror}") from None
        path = directory / "checkpoint.sqlite"
        self.location, self._was_read = str(path), False
        with ExitStack() as stack:
            stack.callback(self._lock.release)
            self._checkpoint = stack.enter_context(closing(CheckpointFile(path)))
            history = Database(directory / "history.sqlite", _HISTORY_SCHEMA)
            self._history = stack.enter_context(closing(history))
            self._resources = stack.pop_all()

    def acquire_lease(self) -> bool:
        return True

    def read(self, *, full: bool = False) -> Checkpoint | None:
        if self._was_read and not full:
            return None
        self._was_read = True
        return self._checkpoint.read()

    def write(self, checkpoint: Checkpoint) -> None:
        self._checkpoint.write(checkpoint)

    def exchange_reports(self, report: bytes) -> list[bytes]:
        return []

    def write_emitted_offsets(self, partitions: list[int], offsets: Offsets) -> None:
        encoded = msgspec.json.encode(offsets)
        with self._history.transaction() as database:
            database.executemany(
                "REPLACE INTO emitted VALUES (?, ?)",
                ((partition, encoded) for partition in partitions),
            )

    def read_emitted_offsets(self) -> dict[int, Offsets]:
        with self._history.transaction() as database:
            return decode_emitted_offsets(database.execute("SELECT * FROM emitted"))

    def append_to_list(self, name: str, entry: bytes, keep: int) -> None:
        with self._history.transaction() as database:
            [(index,)] = database.execute(
                "INSERT INTO lists SELECT :name, coalesce(max(place), 0) + 1, :entry"
                " FROM lists WHERE name = :name RETURNING place",
                {"name": name, "entry": entry},
            )
            database.execute(
                "DELETE FROM lists WHERE name = ? AND place <= ?", (name, index - keep)
            )

    def read_list(self, name: str, last: int) -> list[bytes]:
        with self._history.transaction() as database:
            newest_first = database.execute(
                "SELECT entry FROM lists WHERE name = ? ORDER BY place DESC LIMIT ?", (name, last)
            )
            return [entry for (entry,) in newest_first][::-1]

    def close(self) -> None:
        self._resources.close()
