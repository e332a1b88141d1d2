"""The unit of work that a source sends to the learning agent."""

from collections.abc import Sequence
from typing import NamedTuple

from slatestream.events import Event
from slatestream.state.backends.base import Position

BATCH_SIZE = 256
"""Events learned before the event loop runs other tasks, such as HTTP requests."""

type Origin = tuple[str, int]
"""A record's `topic/partition` and offset."""


class Batch(NamedTuple):
    """Events in the order to learn them."""

    events: list[Event]
    arrival: float
    """The arrival time of the oldest event, in Unix seconds."""
    origins: Sequence[Origin] = ()
    """The origin of each event, or empty if they did not come from Kafka."""
    progress: Position | None = None
    """The change to the position: counts are added, and other fields are replaced."""
    generation: int = 0
    """`LiveModel.generation` at the time when the events were read."""
