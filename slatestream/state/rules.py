"""A request's rules as kernels take them. `engine/rules.py` makes them from its options."""

from slatestream.jit import Array, Float32, Int32, Matrix, Record, Struct
from slatestream.state.schema.common import ContextSlots

CLICKS, PURCHASES, REVENUE = range(3)  # objectives


class PinnedItem(Record):
    item: Int32
    position: Int32
    """From the start of this page."""


class CompiledRules(Struct):
    """An array is empty if the request has no such rule."""

    is_allowed: Array[bool]
    """By item."""
    log_boosts: Array[Float32]
    """By item."""
    pins: Array[PinnedItem]
    """In the order of their positions."""
    cap_limits: Array[int]
    cap_codes: Matrix[Int32]
    """For each property of `max_per`, the code of each item's value."""
    cap_spans: Matrix[Int32]
    """For each code, where its elements begin and end in `cap_elements`."""
    cap_elements: Array[Int32]
    cap_counts: Array[Int32]
    """Scratch: how many selected items have each code as an element."""
    basket: Array[Int32]
    """The items that the slate should complement."""
    context_slots: ContextSlots
    objective: int
    repeats: int
    """0, 1, or `LEARNED_REPEATS` for the engine's own decision."""
