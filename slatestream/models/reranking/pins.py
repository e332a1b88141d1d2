"""Pinned items are selected first, so that diversity and caps allow for them, and then moved."""

from slatestream.jit import Array, kernel
from slatestream.state.rules import CompiledRules
from slatestream.state.workspace import Pick


@kernel
def get_pinned_position(rules: CompiledRules, item: int) -> int:
    """Return an item's position, which may lie on a later page, or -1 if it has no pin."""
    for pin in rules.pins:
        if pin.item == item:
            return pin.position
    return -1


@kernel
def move_into_position(rules: CompiledRules, pinned_count: int, picks: Array[Pick]) -> None:
    """Move the first `pinned_count` picks to their positions, or to a short slate's end."""
    for start in range(pinned_count - 1, -1, -1):
        last_position = len(picks) - pinned_count + start
        for index in range(
            start, min(get_pinned_position(rules, picks[start].item), last_position)
        ):
            left, right = picks[index], picks[index + 1]
            left.item, right.item = right.item, left.item
            left.candidate, right.candidate = right.candidate, left.candidate
            left.probability, right.probability = right.probability, left.probability
