"""Which items a slate may hold."""

from slatestream.jit import Array, kernel, uint32
from slatestream.state import hash_map
from slatestream.state.model_state import ModelState
from slatestream.state.schema.users import UserRecord
from slatestream.state.workspace import Eligibility


@kernel
def reset_for_user(
    state: ModelState, user: UserRecord, allows_repeats: bool, eligibility: Eligibility
) -> None:
    """Allow every visible item but those that the user has seen, unless `allows_repeats`."""
    eligibility.epoch += 1
    eligibility.is_filtered = False
    if not allows_repeats:
        excluded_epochs, epoch = eligibility.excluded_epochs, eligibility.epoch
        for seen in hash_map.get_slots(state.seen_items, user.seen_items):
            excluded_epochs[uint32(seen.key)] = epoch


@kernel
def apply_filter(
    excluded_items: Array[int], is_allowed: Array[bool], eligibility: Eligibility
) -> None:
    """Rule out `excluded_items` and, unless `is_allowed` is empty, the items that it refuses."""
    for item in excluded_items:
        eligibility.excluded_epochs[item + 1] = eligibility.epoch
    eligibility.is_filtered = len(is_allowed) > 0
    for item in range(len(is_allowed)):
        eligibility.is_allowed[item] = is_allowed[item]


@kernel
def is_available(state: ModelState, eligibility: Eligibility, item: int) -> bool:
    """Return whether an item is neither hidden nor excluded. It has no branch, for speed."""
    is_excluded = eligibility.excluded_epochs[uint32(item + 1)] == eligibility.epoch
    return not state.item_embeddings[uint32(item)].is_hidden | is_excluded


@kernel
def is_eligible(state: ModelState, eligibility: Eligibility, item: int) -> bool:
    is_allowed = not eligibility.is_filtered or eligibility.is_allowed[uint32(item)]
    return is_allowed and is_available(state, eligibility, item)
