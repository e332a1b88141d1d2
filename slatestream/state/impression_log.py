"""The two rings that hold item impressions: pending ones with features, and unsampled ones.

A user's `ShownItem` points to the pair's latest impression in each ring, and each of those to the
one before it. A location is a pending row plus one, or an unsampled sequence number negated.
"""

from slatestream.jit import kernel
from slatestream.state import hash_map
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.learning import ImpressionPage, ItemImpression, PendingImpression
from slatestream.state.schema.sizes import (
    IMPRESSION_PAGE_SIZE,
    MAX_IMPRESSION_PAGES,
    PENDING_CAPACITY,
)
from slatestream.state.schema.users import ShownItem, UserRecord

NO_LOCATION = 0
_UNSAMPLED_CAPACITY = MAX_IMPRESSION_PAGES * IMPRESSION_PAGE_SIZE


@kernel
def get_pending(state: ModelState, location: int) -> PendingImpression:
    return state.pending_impressions[location - 1]


@kernel
def get_impression(state: ModelState, location: int) -> ItemImpression:
    if location > 0:
        return get_pending(state, location).impression
    return _get_page(state, -location).impressions[-location % IMPRESSION_PAGE_SIZE]


@kernel
def edit_impression(state: ModelState, location: int) -> ItemImpression:
    if location > 0:
        edit(get_pending(state, location))
    else:
        edit(_get_page(state, -location))
    return get_impression(state, location)


@kernel
def add_pending(state: ModelState, shown: ShownItem, user_row: int) -> int:
    """Take the next row of the pending ring for this pair, and return its location."""
    row = state.totals.opened_count % PENDING_CAPACITY
    pending = edit(state.pending_impressions[row])
    pending.previous, shown.last_pending = shown.last_pending - 1, row + 1
    pending.user, pending.item = user_row, shown.key - 1
    state.totals.opened_count += 1
    return row + 1


@kernel
def add_unsampled(state: ModelState, shown: ShownItem) -> int:
    """Take the next entry of the unsampled ring for this pair, and return its location."""
    state.totals.unsampled_sequence += 1
    sequence = state.totals.unsampled_sequence
    distance = sequence - shown.last_unsampled if is_stored(state, shown.last_unsampled) else 0
    edit(_get_page(state, sequence)).previous_distances[sequence % IMPRESSION_PAGE_SIZE] = distance
    shown.last_unsampled = sequence
    return -sequence


@kernel
def is_stored(state: ModelState, sequence: int) -> bool:
    """Return whether the unsampled ring still holds this sequence number."""
    return sequence > max(state.totals.unsampled_sequence - _UNSAMPLED_CAPACITY, 0)


@kernel
def get_previous_sequence(state: ModelState, sequence: int) -> int:
    distance = _get_page(state, sequence).previous_distances[sequence % IMPRESSION_PAGE_SIZE]
    return sequence - distance if distance else 0


@kernel
def erase_unsampled(state: ModelState, user: UserRecord) -> None:
    for shown in hash_map.get_slots(state.shown_items, user.shown_items):
        sequence = shown.last_unsampled
        while is_stored(state, sequence):
            impression = edit_impression(state, -sequence)
            impression.time = impression.slate = impression.position = impression.scenario = 0
            impression.is_clicked = False
            previous_sequence = get_previous_sequence(state, sequence)
            _get_page(state, sequence).previous_distances[sequence % IMPRESSION_PAGE_SIZE] = 0
            sequence = previous_sequence


@kernel
def join_chains(
    state: ModelState, shown: ShownItem, user_row: int, other: ShownItem, other_row: int
) -> None:
    """Add the impressions of `other`, which is another user's entry for the item, to `shown`."""
    location, oldest = other.last_pending, NO_LOCATION
    while location != NO_LOCATION:
        pending = get_pending(state, location)
        if pending.user != other_row or pending.item != shown.key - 1:
            break
        edit(pending).user, oldest, location = user_row, location, pending.previous + 1
    if oldest != NO_LOCATION:
        get_pending(state, oldest).previous = shown.last_pending - 1
        shown.last_pending = other.last_pending
    shown.last_unsampled = _join_unsampled(state, shown.last_unsampled, other.last_unsampled)


@kernel
def _join_unsampled(state: ModelState, sequence: int, other_sequence: int) -> int:
    """Link two chains of unsampled impressions in order, and return the latest's number."""
    latest, later = max(sequence, other_sequence), 0
    while is_stored(state, max(sequence, other_sequence)):
        sequence, other_sequence = max(sequence, other_sequence), min(sequence, other_sequence)
        if later:
            page = edit(_get_page(state, later))
            page.previous_distances[later % IMPRESSION_PAGE_SIZE] = later - sequence
        later, sequence = sequence, get_previous_sequence(state, sequence)
    return latest


@kernel
def _get_page(state: ModelState, sequence: int) -> ImpressionPage:
    return state.impression_pages[sequence // IMPRESSION_PAGE_SIZE % MAX_IMPRESSION_PAGES]
