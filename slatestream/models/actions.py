"""An event as kernels take it: row numbers in place of ids."""

from slatestream.jit import Int32, Record
from slatestream.state.schema.common import ContextSlots

# An IMPRESSION is followed by its SHOWN_ITEMs, and a USER by its STATEMENTs.
CLICK, PURCHASE, RATING, IMPRESSION, SHOWN_ITEM, ITEM, USER, STATEMENT = range(8)


class Action(Record):
    time: float
    value: float
    """A click's weight, a rating, an impression's length, a position, or a statement's sign."""
    kind: Int32
    user: Int32
    item: Int32
    """A statement has its category here."""
    slate: Int32
    """A digest of its id, or 0."""
    context_slots: ContextSlots
    amount: float
    """A purchase's value, or -1 if it has none."""
    scenario: int
    """The row of the scenario that its slate id names, or 0."""
    labeled_time: float
    """The join writes here the time of the impression that this action labeled as clicked."""
    labeled_slate: int
    """It writes that impression's slate here. This stays 0 if the action labeled none."""
    credited_time: float
    credited_slate: int
    """The same two for the impression that a purchase is attributed to."""
