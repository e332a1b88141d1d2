"""`max_per`: how many items of a slate may share a value of a property.

An item with a list counts for each of its elements, and one that lacks the property for none.
"""

from slatestream.jit import kernel
from slatestream.state.rules import CompiledRules


@kernel
def reset_counts(rules: CompiledRules) -> None:
    for code in range(len(rules.cap_counts)):
        rules.cap_counts[code] = 0


@kernel
def has_capacity(rules: CompiledRules, item: int, limit_factor: int) -> bool:
    """Return whether an item fits under each limit times `limit_factor`."""
    for cap, limit in enumerate(rules.cap_limits):
        code = rules.cap_codes[cap, item]
        for element in rules.cap_elements[rules.cap_spans[code, 0] : rules.cap_spans[code, 1]]:
            if rules.cap_counts[element] >= limit * limit_factor:
                return False
    return True


@kernel
def count_item(rules: CompiledRules, item: int) -> None:
    for cap in range(len(rules.cap_limits)):
        code = rules.cap_codes[cap, item]
        for element in rules.cap_elements[rules.cap_spans[code, 0] : rules.cap_spans[code, 1]]:
            rules.cap_counts[element] += 1
