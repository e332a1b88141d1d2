"""The embedded server's write-ahead log of the events that no checkpoint holds yet.

It is not in SQLite. A damaged frame in SQLite's WAL silently drops the commits from there on, and
a rollback journal makes a post of one event at least a third slower.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from slatestream.errors import StateError, UnavailableError
from slatestream.events import Event
from slatestream.state.backends.checksums import decode_record, encode_record, has_checksum
from slatestream.state.backends.sqlite import sync_directory

MAX_JOURNAL_BYTES = 256 * 2**20

_UNWRITTEN_BLOCK = bytes(16)  # a file system may leave zeros after a crash during an append


class _JournalRecord(msgspec.Struct, forbid_unknown_fields=True):
    events: list[Event]


def list_segments(directory: Path) -> dict[int, int]:
    """Return the size in bytes of each journal segment in `directory`, by number."""
    return {int(path.stem): path.stat().st_size for path in directory.glob("*.journal")}


class Journal:
    """Numbered segments of JSON Lines, with one checksummed line for each append.

    A checkpoint holds every segment below some number. Methods block, and are not thread-safe.
    """

    def __init__(self, directory: Path, first_segment: int) -> None:
        """Open the journal that follows a checkpoint of the segments below `first_segment`."""
        self._directory, self._first_segment = directory, first_segment
        self._segment_sizes = list_segments(directory)
        self.discard_before(first_segment)
        # Start a new segment, since the last one may end with a partially written line.
        self._current_segment = max(self._segment_sizes, default=first_segment - 1) + 1

    def replay(self) -> Iterator[list[Event]]:
        """Yield the events that were appended before this process started."""
        for segment in sorted(self._segment_sizes):
            path = self._get_segment_path(segment)
            is_contiguous = segment <= self._first_segment or segment - 1 in self._segment_sizes
            with path.open("rb") as lines:
                for line_number, line in enumerate(lines, 1):
                    if not is_contiguous and line.startswith(b"{"):  # version 1 could skip one
                        raise StateError(f"{self._get_segment_path(segment - 1)} is missing")
                    try:
                        events = _decode_line(line)
                    except ValueError as error:
                        # A crash can tear only the last line, which was never acknowledged.
                        is_torn = not line.endswith(b"\n") or _UNWRITTEN_BLOCK in line
                        if is_torn and not lines.read(1):
                            break
                        raise StateError(
                            f"line {line_number} of {path} is damaged: {error}"
                        ) from None
                    yield events

    def append(self, events: list[Event]) -> None:
        """Return once the events are on disk, or raise `UnavailableError` and keep none of them."""
        if sum(self._segment_sizes.values()) > MAX_JOURNAL_BYTES:
            raise UnavailableError(
                f"the journal in {self._directory} is full until a checkpoint succeeds"
            )
        line = encode_record(_JournalRecord(events)) + b"\n"
        path, size = (
            self._get_segment_path(self._current_segment),
            self._segment_sizes.setdefault(self._current_segment, 0),
        )
        try:
            with path.open("ab") as file:
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
            if not size:
                sync_directory(self._directory)
        except OSError as error:
            try:
                os.truncate(path, size)
            except OSError:
                self.seal()
            raise UnavailableError(f"cannot write {path}: {error.strerror}") from None
        self._segment_sizes[self._current_segment] += len(line)

    def seal(self) -> int:
        """Start a new segment, unless this one is unused. Returns the number that appends go to."""
        if self._get_segment_path(self._current_segment).exists():
            self._current_segment += 1
        return self._current_segment

    def discard_before(self, segment: int) -> None:
        """Delete the segments that a checkpoint now holds."""
        for old_segment in [index for index in self._segment_sizes if index < segment]:
            with suppress(OSError):  # the next checkpoint tries again
                self._get_segment_path(old_segment).unlink(missing_ok=True)
                del self._segment_sizes[old_segment]

    def _get_segment_path(self, segment: int) -> Path:
        return self._directory / f"{segment:012}.journal"


def _decode_line(line: bytes) -> list[Event]:
    if line.startswith(b"["):  # version 1
        return msgspec.json.decode(line, type=list[Event])
    # The last byte is the newline, unless it is missing or damaged.
    return decode_record(line if has_checksum(line) else line[:-1], _JournalRecord).events
