"""The interface of a server's checkpoint store, and the values that it stores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct

from slatestream.errors import StateError
from slatestream.state.backends.checksums import NewerRecordError
from slatestream.state.backends.rating_window import RatingWindow

type Changes = dict[str, dict[int, bytes]]
"""Rows of the engine's tables, as `Recommender.changes` returns them."""
type Offsets = dict[str, int]
"""The next record to read, by `topic/partition`; or the next segment of the journal."""


class Position(Struct, frozen=True, forbid_unknown_fields=True):
    """The input that an engine's state includes."""

    offsets: Offsets = {}
    rejected: int = 0
    skipped: dict[str, int] = {}
    """Valid Kafka records, or entries of them, that hold no event, by reason."""
    topic_ids: dict[str, str] = {}
    """Kafka's id of each topic that `offsets` refers to. Version 1 has none."""
    last_records: dict[str, tuple[int, int]] = {}
    """The offset and timestamp of the last record read from each `topic/partition`."""
    ratings: RatingWindow = RatingWindow()


class Checkpoint(NamedTuple):
    """Rows, and the engine's position after they are applied. Both are written atomically."""

    changes: Changes
    position: Position
    full: bool
    """Whether these are all the rows, or those changed since the previous checkpoint."""


class FencedError(Exception):
    """Another worker has become the learner."""


class DivergedError(Exception):
    """The store cannot apply an incremental checkpoint to its own, and needs a full one."""


class DamagedStateError(StateError):
    """Stored state failed a check. Unlike a newer release's, a learner may overwrite it."""


def make_state_error(location: str, error: Exception) -> StateError:
    """Return the error for the state at `location`, which could not be decoded."""
    if isinstance(error, NewerRecordError):
        return StateError(f"cannot read {location}: {error}")
    return DamagedStateError(f"{location} is damaged: {error}")


class CheckpointStore(ABC):
    """Methods block, so call them in a thread. Each raises `UnavailableError` in an outage."""

    location: str
    """The location of the checkpoint, for error messages."""

    @abstractmethod
    def acquire_lease(self) -> bool:
        """Acquire or renew the learner's lease. Returns False if another worker holds it."""

    @abstractmethod
    def read(self, *, full: bool = False) -> Checkpoint | None:
        """Return what was written since this object last read or wrote, if anything was.

        With `full`, return all rows, even if none changed. Raises `StateError`.
        """

    @abstractmethod
    def write(self, checkpoint: Checkpoint) -> None:
        """Write `checkpoint` atomically, and leave no copy of the rows that it replaces."""

    def sample_rows(self) -> Changes:
        """Return some stored rows to verify. Successive calls cycle through all of them."""
        return {}

    def request_full_write(self) -> None:  # noqa: B027
        """Make the learner's next incremental write raise `DivergedError`."""

    @abstractmethod
    def exchange_reports(self, report: bytes) -> list[bytes]:
        """Share this worker's report, and return those of the other live workers."""

    @abstractmethod
    def write_emitted_offsets(self, partitions: list[int], offsets: Offsets) -> None:
        """Record that the users who hash to `partitions` have their slates up to `offsets`."""

    @abstractmethod
    def read_emitted_offsets(self) -> dict[int, Offsets]:
        """Return those offsets by partition. A damaged entry is omitted, so its slates repeat."""

    @abstractmethod
    def append_to_list(self, name: str, entry: bytes, keep: int) -> None:
        """Append `entry` to the list `name`, and trim the list to its newest `keep` entries."""

    @abstractmethod
    def read_list(self, name: str, last: int) -> list[bytes]:
        """Return the `last` newest entries of the list `name`, oldest first."""

    @abstractmethod
    def close(self) -> None:
        """Release the lease, and close the store."""


def decode_emitted_offsets(stored: Iterable[tuple[int | bytes, bytes]]) -> dict[int, Offsets]:
    """Decode pairs of a partition and its offsets as JSON, and omit the damaged ones."""
    offsets_by_partition = {}
    for partition, text in stored:
        with suppress(ValueError, TypeError):
            offsets_by_partition[int(partition)] = msgspec.json.decode(text, type=dict[str, int])
    return offsets_by_partition
