"""Joins impressions to their clicks, at any rate and in bounded memory.

Every item of an impression is counted. Whole slates are sampled, before any click is known, at a
rate that lets the ring of pending impressions last for the join window. A pending impression
keeps its features, and trains the click ranker when its window closes. Those that were not
sampled lie in a compact ring, so that their clicks are counted.

A slate id may be reused, so a click belongs to the last impression dated before it. A click that
finds none to label is kept in the same rings, with a negative position, for its impression.
"""

from typing import NamedTuple

from slatestream.jit import kernel
from slatestream.models.actions import IMPRESSION, Action
from slatestream.models.numerics import draw_uniform, splitmix64
from slatestream.models.ranking import ctr_ranker
from slatestream.state import hash_map, impression_log, watermark
from slatestream.state.dirty import edit
from slatestream.state.impression_log import NO_LOCATION
from slatestream.state.model_state import ModelState
from slatestream.state.schema.features import LEVELS_PER_KNOT
from slatestream.state.schema.learning import ItemImpression
from slatestream.state.schema.sizes import FEATURE_COUNT, PENDING_CAPACITY, POSITION_COUNT
from slatestream.state.schema.users import UNKNOWN_USER_ROW, ShownItem, UserRecord
from slatestream.state.workspace import Candidate, RankerScratch

# The positions of a click that waits for its impression. A further click on the same item and
# slate is most often a cart add or a purchase, so it joins no impression dated after it.
FIRST_CLICK, FURTHER_CLICK, JOINED_CLICK = -1, -2, -3
_NO_MATCH, _DATED_AFTER = 1e30, 1e12  # distances


class Hyperparameters(NamedTuple):
    max_burst: int = PENDING_CAPACITY // 8
    """Pending impressions that may be opened beyond the sustainable rate."""
    sampling_range: int = PENDING_CAPACITY // 128
    """Over the last of those, the sample rate falls from 1 to 0."""
    max_chain_length: int = 256
    """Impressions of one user and item that are searched, in each ring."""
    backfill_run_length: int = 4_096
    """Late impressions in a row, after which the join clock follows them."""


PARAMS = Hyperparameters()


@kernel
def advance_clock(state: ModelState, action: Action, scratch: RankerScratch) -> None:
    """Count an event on the join clock, and train on the impressions whose window has passed."""
    totals, clock, window = state.totals, state.totals.join_clock, state.settings.join_window
    if action.time < clock.time - watermark.get_tolerance(clock):
        totals.late_impression_run += action.kind == IMPRESSION
    else:
        totals.late_impression_run = 0
    may_rewind = totals.late_impression_run > PARAMS.backfill_run_length
    watermark.advance(clock, action.time, action.user, _NO_MATCH, may_rewind)
    repaid = (
        (clock.elapsed - totals.sampling_debt_at) * (PENDING_CAPACITY - PARAMS.max_burst) / window
    )
    totals.sampling_debt = max(totals.sampling_debt - repaid, 0)
    totals.sampling_debt_at = clock.elapsed
    while totals.closed_count < totals.opened_count:
        pending = state.pending_impressions[totals.closed_count % PENDING_CAPACITY]
        is_erased = pending.user == UNKNOWN_USER_ROW
        is_recent = (
            clock.elapsed - pending.opened_at <= window
            or abs(clock.time - pending.impression.time) <= window  # it came just before a jump
        )
        if is_recent and not is_erased:
            break
        totals.closed_count += 1
        if not is_erased and pending.impression.position >= 0:
            ctr_ranker.train_on_impression(state, pending, pending.impression.is_clicked, scratch)
        edit(pending).is_open = False


@kernel
def is_sampled(state: ModelState, action: Action, item_count: int) -> bool:
    """Return whether to train on a slate. An early click and its impression draw alike."""
    totals, settings = state.totals, state.settings
    period = int(totals.join_clock.elapsed / settings.join_window)
    draw = draw_uniform(splitmix64(splitmix64(settings.seed, action.slate), action.user), period)
    has_capacity = totals.opened_count + item_count - totals.closed_count <= PENDING_CAPACITY
    return has_capacity and draw < (PARAMS.max_burst - totals.sampling_debt) / PARAMS.sampling_range


@kernel
def find_match(state: ModelState, shown: ShownItem, action: Action, seeks_click: bool) -> int:
    """Return the location of a click's impression or, if `seeks_click`, of an early click."""
    best_location, best_distance, window = NO_LOCATION, _NO_MATCH, state.settings.join_window
    location = shown.last_pending
    for _ in range(PARAMS.max_chain_length):
        if location == NO_LOCATION:
            break
        pending = impression_log.get_pending(state, location)
        if pending.user != action.user or pending.item != shown.key - 1:
            break  # the ring has wrapped around and overwritten it
        distance = _get_distance(pending.impression, action, window, seeks_click)
        if distance < best_distance:
            best_location, best_distance = location, distance
        location = pending.previous + 1
    sequence = shown.last_unsampled
    for _ in range(PARAMS.max_chain_length):
        if not impression_log.is_stored(state, sequence):
            break
        impression = impression_log.get_impression(state, -sequence)
        distance = _get_distance(impression, action, window, seeks_click)
        if distance < best_distance:
            best_location, best_distance = -sequence, distance
        sequence = impression_log.get_previous_sequence(state, sequence)
    return best_location


@kernel
def open_pending(state: ModelState, user: UserRecord, user_row: int, candidate: Candidate) -> int:
    """Store a scored candidate's features, and return the location for `write_impression`."""
    shown = hash_map.find_or_add(state.shown_items, user.shown_items, candidate.item)
    location = impression_log.add_pending(state, shown, user_row)
    pending = edit(impression_log.get_pending(state, location))
    pending.base_score, pending.is_open = candidate.base_score, True
    pending.opened_at = state.totals.join_clock.elapsed
    for feature in range(FEATURE_COUNT):
        pending.features[feature] = round(candidate.features[feature] * LEVELS_PER_KNOT)
    item = state.items[candidate.item]
    for category in item.categories[: item.category_count]:
        hash_map.find_or_add(state.category_affinities, user.category_affinities, category)
    state.totals.sampling_debt += 1
    return location


@kernel
def write_impression(state: ModelState, location: int, action: Action, position: int) -> None:
    impression = impression_log.edit_impression(state, location)
    impression.time, impression.slate, impression.is_clicked = action.time, action.slate, False
    impression.scenario = action.scenario
    impression.position = min(position, POSITION_COUNT - 1)
    if position >= 0:
        state.totals.shown_by_position[impression.position] += 1
    if location > 0:
        for index, slot in enumerate(action.context_slots):
            impression_log.get_pending(state, location).context_slots[index] = slot


@kernel
def label_as_clicked(
    state: ModelState, location: int, cause: Action, scratch: RankerScratch
) -> None:
    """Record an impression's click. If it has closed as a negative, add the positive now."""
    impression = impression_log.edit_impression(state, location)
    impression.is_clicked = True
    cause.labeled_time, cause.labeled_slate = impression.time, impression.slate
    state.totals.clicked_by_position[impression.position] += 1
    if impression.scenario:
        edit(state.scenarios[impression.scenario]).click_count += 1
    clicked = hash_map.find_or_add(
        state.clicked_items, state.users[cause.user].clicked_items, cause.item
    )
    if clicked.slate == 0 or clicked.time <= impression.time:
        clicked.time, clicked.slate, clicked.scenario = (
            impression.time,
            impression.slate,
            impression.scenario,
        )
    if location > 0 and not impression_log.get_pending(state, location).is_open:
        pending = impression_log.get_pending(state, location)
        ctr_ranker.train_on_impression(state, pending, True, scratch)


@kernel
def attribute_purchase(state: ModelState, user: UserRecord, action: Action) -> None:
    """Credit a purchase to the slate that it names, or else to that of its item's last click.

    A named slate whose impression is not stored, since it is late or long gone, is credited too.
    """
    clicked = hash_map.find(state.clicked_items, user.clicked_items, action.item)
    time, slate, scenario = clicked.time, clicked.slate, clicked.scenario
    if action.slate and action.slate != slate:
        shown = hash_map.find(state.shown_items, user.shown_items, action.item)
        location = find_match(state, shown, action, False)
        time = impression_log.get_impression(state, location).time if location else action.time
        slate, scenario = action.slate, action.scenario
    if (
        slate
        and -state.settings.join_window <= action.time - time <= state.settings.purchase_window
    ):
        action.credited_time, action.credited_slate = time, slate
        state.totals.attributed_purchase_count += 1
        state.totals.attributed_revenue += max(action.amount, 0)
        if scenario:
            edit(state.scenarios[scenario]).purchase_count += 1
            state.scenarios[scenario].revenue += max(action.amount, 0)


@kernel
def _get_distance(
    stored: ItemImpression, action: Action, window: float, seeks_click: bool
) -> float:
    age = action.time - stored.time
    if action.slate and stored.slate != action.slate:
        return _NO_MATCH
    if seeks_click:
        is_match = (stored.position == FIRST_CLICK and age <= window) or (
            stored.position == FURTHER_CLICK and -window <= age <= 0
        )
        return abs(age) if is_match else _NO_MATCH
    if stored.position < 0 or age < -window or (age > window and not action.slate):
        return _NO_MATCH
    return age if age >= 0 else _DATED_AFTER - age
