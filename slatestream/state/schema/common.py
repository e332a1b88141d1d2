"""Records that several tables share."""

from typing import Annotated

from slatestream.jit import Array, Float32, Matrix, Record, UInt8, UInt16
from slatestream.limits import MAX_CONTEXT_VALUES
from slatestream.state.schema.sizes import RATING_STATE_DIM

ContextSlots = Annotated[Array[UInt16], MAX_CONTEXT_VALUES]
"""The rows in `contexts` of an event's or a request's context, and then zeros."""


class Row(Record):
    """A row of a stored table."""

    dirty_flag: UInt8
    """Only `state/dirty.py` reads or writes it."""


class ExpiringRow(Row):
    last_seen_at: float
    """The watermark's `elapsed` when an event last named this user or item."""
    last_event_time: float
    """The greatest time of those events."""


class Gaussian(Record):
    """The posterior of one weight. A variance of 0 means that it has no prior yet."""

    mean: Float32
    variance: Float32


class Ratio(Record):
    """A decayed sum, and the decayed count of the observations in it."""

    total: Float32
    count: Float32


class KalmanState(Record):
    mean: Annotated[Array[Float32], RATING_STATE_DIM]
    covariance: Annotated[Matrix[Float32], RATING_STATE_DIM, RATING_STATE_DIM]
