"""Joins two users' states into one, as if their events had all had one id.

The state of the user who was active last is laid over the other's. Counts and decays are exact if
the two did not overlap in time, as with visits before and after a login.
"""

import numpy as np

from slatestream.jit import Array, RawArray, entry, kernel
from slatestream.models.embeddings import recurrences
from slatestream.models.numerics import update_moving_average
from slatestream.models.preferences import dirichlet, fatigue
from slatestream.models.statistics import sessions
from slatestream.state import hash_map, impression_log, interaction_log, profiles
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.common import Gaussian
from slatestream.state.schema.sizes import EXAMPLE_CAPACITY, LATENT_DIM, MAX_HISTORY_LENGTH
from slatestream.state.schema.users import Interaction, UserRecord
from slatestream.state.tables import StateTables
from slatestream.state.user_table import UserTable

_SUMMED_FIELDS = ("event_count", "unlearned_count", "repeat_count")
_LATEST_FIELDS = ("last_seen_at", "last_event_time", "last_active_at", "daily_event_rate")


def reserve_for_merge(users: UserTable, rows: list[int]) -> None:
    for name, arena in users.arenas.items():
        arena.reserve_growth(int(users.rows[name]["count"][rows].sum()), 1)


def merge_users(tables: StateTables, users: UserTable, rows: list[int]) -> tuple[int, int]:
    """Merge two rows of `users`, and return the one that holds both and the one to free."""
    kept_row, other_row = sorted(rows, key=users.rows["last_active_at"].item)
    reserve_for_merge(users, rows)
    kept, other = users.edit(kept_row), users.rows[other_row]
    interactions = np.concatenate([_list_interactions(kept), _list_interactions(other)])
    interactions = interactions[np.argsort(interactions["time"], kind="stable")]
    is_shared = users is tables.users
    _merge_states(
        tables.get_state(users),
        kept_row,
        other_row,
        interactions.astype(kept["history"].dtype),
        is_shared,
    )
    for name in _SUMMED_FIELDS:
        kept[name] += other[name]
    for name in _LATEST_FIELDS:
        kept[name] = max(kept[name], other[name])
    if other["last_rated_at"] and not kept["last_rated_at"]:
        kept["rating_state"], kept["last_rated_at"] = other["rating_state"], other["last_rated_at"]
    profiles.merge_attributes(tables, users, kept_row, other_row)
    return kept_row, other_row


def _list_interactions(user: RawArray) -> RawArray:
    count = int(user["interaction_count"])
    oldest_first = np.arange(max(count - MAX_HISTORY_LENGTH, 0), count) % MAX_HISTORY_LENGTH
    interactions: RawArray = user["history"][oldest_first]
    return interactions


@entry
def _merge_states(
    state: ModelState, row: int, other_row: int, interactions: Array[Interaction], is_shared: bool
) -> None:
    user, other = state.users[row], state.users[other_row]
    _merge_seen_items(state, user, other)
    _merge_impressions(state, row, other_row, is_shared)
    _merge_affinities(state, user, other, is_shared)
    _merge_gaussian(user.ctr_bias, other.ctr_bias)
    if other.has_stated:
        user.stated_at_interaction = user.interaction_count + other.stated_at_interaction
        user.has_stated = True
    if other.interaction_count:
        user.session_start_index = user.interaction_count + other.session_start_index
        user.session_count += other.session_count
        user.list_sequences[0] = user.list_sequences[1] = user.instant_sequence = 0
    _merge_histories(state, user, other, interactions)
    if is_shared:
        _reassign_shared_rows(state, row, other_row)


@kernel
def _merge_histories(
    state: ModelState, user: UserRecord, other: UserRecord, interactions: Array[Interaction]
) -> None:
    """Refill the ring with both users' `interactions`, which are in the order of time."""
    folded_count = max(other.interaction_count - MAX_HISTORY_LENGTH, 0)
    decay_factor = recurrences.PARAMS.long_term_decay**folded_count
    update_moving_average(
        user.long_term_state, decay_factor, 1.0, other.long_term_state, LATENT_DIM
    )
    user.interaction_count += other.interaction_count - len(interactions)
    for interaction in user.history:
        interaction.feedback_weight = 0
    for interaction in interactions:
        slot = user.interaction_count % MAX_HISTORY_LENGTH
        recurrences.append_history(user, state.item_embeddings)
        user.history[slot] = interaction


@kernel
def _merge_seen_items(state: ModelState, user: UserRecord, other: UserRecord) -> None:
    for source in hash_map.get_slots(state.seen_items, other.seen_items):
        if source.key == 0:
            continue
        seen = hash_map.find_or_add(state.seen_items, user.seen_items, source.key - 1)
        seen.flags |= source.flags
        seen.interval_code = seen.interval_code or source.interval_code
        if seen.count and source.time < seen.time:
            seen.count += max(source.count, 0) * (seen.count > 0)
            continue
        seen.count = max(seen.count, 0) + source.count if source.count > 0 else source.count
        seen.time = source.time
        seen.interaction_index = user.interaction_count + source.interaction_index
        seen.session = (user.session_count + source.session) & sessions.SESSION_MASK


@kernel
def _merge_impressions(state: ModelState, row: int, other_row: int, is_shared: bool) -> None:
    user, other = state.users[row], state.users[other_row]
    for source in hash_map.get_slots(state.shown_items, other.shown_items):
        if source.key == 0:
            continue
        shown = hash_map.find_or_add(state.shown_items, user.shown_items, source.key - 1)
        time = max(shown.time, source.time)
        own_short, own_long = fatigue.get_decayed_exposure(shown, time)
        other_short, other_long = fatigue.get_decayed_exposure(source, time)
        shown.short_exposure, shown.long_exposure = own_short + other_short, own_long + other_long
        shown.time = time
        if is_shared:
            impression_log.join_chains(state, shown, row, source, other_row)
    for click in hash_map.get_slots(state.clicked_items, other.clicked_items):
        if click.key:
            clicked = hash_map.find_or_add(state.clicked_items, user.clicked_items, click.key - 1)
            if clicked.slate == 0 or clicked.time <= click.time:
                clicked.time, clicked.slate, clicked.scenario = (
                    click.time,
                    click.slate,
                    click.scenario,
                )


@kernel
def _merge_affinities(
    state: ModelState, user: UserRecord, other: UserRecord, is_shared: bool
) -> None:
    decay_factor = dirichlet.PARAMS.click_decay**other.interaction_count / max(
        user.affinity_scale, 1
    )
    scale = 1 / max(other.affinity_scale, 1)
    for affinity in hash_map.get_slots(state.category_affinities, user.category_affinities):
        affinity.count *= decay_factor
    user.affinity_total = decay_factor * user.affinity_total + scale * other.affinity_total
    user.affinity_scale = 1
    for source in hash_map.get_slots(state.category_affinities, other.category_affinities):
        if source.key == 0:
            continue
        category = source.key - 1
        affinity = hash_map.find_or_add(
            state.category_affinities, user.category_affinities, category
        )
        affinity.count += scale * source.count
        affinity.is_liked |= source.is_liked
        _merge_gaussian(affinity.ctr_bias, source.ctr_bias)
        _merge_gaussian(affinity.rating_bias, source.rating_bias)
        if source.stated_sign:
            if is_shared and affinity.stated_sign:
                edit(state.categories[category]).statement_count -= 1
            affinity.stated_sign = source.stated_sign


@kernel
def _merge_gaussian(weight: Gaussian, other: Gaussian) -> None:
    """Average two posteriors by their precisions. A variance of 0 stands for a blank weight."""
    if other.variance > 0:
        share = weight.variance / (weight.variance + other.variance) if weight.variance else 1.0
        weight.mean += share * (other.mean - weight.mean)
        weight.variance = min(weight.variance or other.variance, other.variance)


@kernel
def _reassign_shared_rows(state: ModelState, row: int, other_row: int) -> None:
    """Make all that points to `other_row` point to `row`, so that `forget` finds it."""
    user, other, totals = state.users[row], state.users[other_row], state.totals
    user.first_log_sequence = user.first_log_sequence or other.first_log_sequence
    user.last_log_sequence = interaction_log.join_chains(
        state.interaction_log,
        totals.log_sequence,
        user.last_log_sequence,
        other.last_log_sequence,
        user.first_log_sequence,
    )
    if other.last_basket_sequence > user.last_basket_sequence:
        user.last_basket_at = other.last_basket_at
    user.last_basket_sequence = interaction_log.join_chains(
        state.basket_log,
        totals.basket_sequence,
        user.last_basket_sequence,
        other.last_basket_sequence,
        0,
    )
    if other.interaction_count:
        for example in state.examples[: min(totals.example_count, EXAMPLE_CAPACITY)]:
            if example.user == other_row:
                edit(example).user = row
        for candidate_list in state.candidate_lists:
            if candidate_list.user == other_row:
                edit(candidate_list).user = row
    for index, reported_row in enumerate(totals.reported_users):
        if reported_row == other_row:
            totals.reported_users[index] = 0 if row in totals.reported_users else row
