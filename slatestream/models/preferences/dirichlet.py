"""Category preferences, after Teo et al. (RecSys 2016).

    global       w_c = (clicks_c + a) / (views_c + a + b)
    personal     w_u = normalize(c_u + a0), the Dirichlet posterior mean, with a0 ∝ w

Without impressions there are no views, and the global weight is the category's share of clicks.
A category that the user's clicks and their diffusion miss is computed when it is first read.
"""

import math
from typing import NamedTuple

from slatestream.jit import float32, kernel
from slatestream.models.numerics import draw_normal, splitmix64
from slatestream.models.preferences import diffusion
from slatestream.models.preferences.categories import (
    DENSE_CATEGORY_COUNT,
    get_listed_rows,
    list_category,
)
from slatestream.state import hash_map
from slatestream.state.dirty import edit
from slatestream.state.history import get_interaction
from slatestream.state.model_state import ModelState
from slatestream.state.schema.common import ContextSlots
from slatestream.state.schema.items import ItemRecord
from slatestream.state.schema.learning import ContextCross, History
from slatestream.state.schema.sizes import CONTEXT_CROSS_COUNT, MAX_HISTORY_LENGTH
from slatestream.state.schema.users import UserRecord
from slatestream.state.user_context import CategoryPreference, Preferences

_MAX_AFFINITY_SCALE = 1e6
_EQUAL, _BY_CLICKS, _BY_RATE = range(1, 4)  # kinds of global weight


class Hyperparameters(NamedTuple):
    concentration: float = 4.0
    """The sum of a0, in clicks."""
    click_decay: float = 0.985
    """Of a user's earlier clicks, at each new one."""
    recent_length: int = 10
    recent_decay: float = 0.75
    """Of an item's weight in the recent shares, for each step back."""
    prior_view_count: float = 200.0
    """a + b."""
    prior_click_rate: float = 0.05
    """a / (a + b)."""
    stated_like_clicks: float = 3.0
    """What a stated like adds to c_u."""
    statement_half_life: float = 10.0
    """After this many interactions, a statement has half its weight."""
    attribute_clicks: float = 4.0
    """What the choices of users with the same attributes add to c_u."""
    attribute_smoothing: float = 10.0
    """Interactions added to an attribute's total, so that a small group counts for less."""
    affinity_variance: float = 0.08
    """The prior of the click ranker's weight for a user in a category."""


PARAMS = Hyperparameters()


@kernel
def count_click(
    state: ModelState, user: UserRecord, item: ItemRecord, feedback_weight: float, influence: float
) -> None:
    """Share a click among the item's categories: for the user, and by `influence` for all."""
    for row in item.categories[: item.category_count]:
        share = feedback_weight / item.category_count
        affinity = hash_map.find_or_add(state.category_affinities, user.category_affinities, row)
        affinity.count += share * user.affinity_scale
        user.affinity_total += share * user.affinity_scale
        if influence > 0:
            edit(state.categories[row]).click_weight += share * influence
            state.totals.category_click_weight += share * influence
            diffusion.update_likes(state, user, affinity)
    user.affinity_scale /= PARAMS.click_decay
    if user.affinity_scale > _MAX_AFFINITY_SCALE:
        for affinity in hash_map.get_slots(state.category_affinities, user.category_affinities):
            affinity.count /= user.affinity_scale
        user.affinity_total /= user.affinity_scale
        user.affinity_scale = 1


@kernel
def refresh_totals(state: ModelState, added_credit: int) -> None:
    """Sum over all categories once the credit covers them, or if the weights' kind has changed."""
    totals, sums, weighting = state.totals, state.totals.category_totals, _EQUAL
    if state.settings.has_adaptive_weights:
        weighting = _BY_RATE if totals.closed_count and totals.impression_count else _BY_CLICKS
    sums.credit += added_credit
    if sums.weighting == weighting and (sums.credit < totals.category_count or not added_credit):
        return
    sums.credit, sums.weighting, sums.like_total = 0, weighting, 1e-30
    for row in range(totals.category_count):
        sums.like_total += state.coliked_categories[row].total
    weight_total = unreached_total = 1e-30
    for row in range(totals.category_count):
        weight = _get_raw_weight(state, row)
        weight_total += weight
        unreached_total += weight * diffusion.compute_lift(state, row, 0.0)
    sums.weight_total, sums.unreached_total = weight_total, unreached_total / weight_total


@kernel
def infer_preferences(
    state: ModelState,
    user: UserRecord,
    ignored_slate: int,
    seed: int,
    context_slots: ContextSlots,
    preferences: Preferences,
) -> None:
    """List the user's categories and write their weights, without one slate's early clicks."""
    preferences.epoch, preferences.listed_count = preferences.epoch + 1, 0
    preferences.seed = seed
    for index, slot in enumerate(context_slots):
        preferences.context_slots[index] = slot
    for row in range(min(state.totals.category_count, DENSE_CATEGORY_COUNT)):
        list_category(preferences, row)
    _count_clicks(state, user, ignored_slate, preferences)
    diffusion.spread_clicks(state, preferences)
    spread_total = state.totals.category_totals.unreached_total if preferences.reach_total else 1.0
    for row in get_listed_rows(preferences):
        if preferences.categories[row].reach:
            share = preferences.categories[row].reach / preferences.reach_total
            lift = diffusion.compute_lift(state, row, share) - diffusion.compute_lift(
                state, row, 0.0
            )
            spread_total += lift * _get_global_weight(state, row)
    preferences.spread_scale = preferences.click_total / spread_total
    for row in get_listed_rows(preferences):
        _compute_weights(state, user, row, preferences)


@kernel
def get_preference(
    state: ModelState, user: UserRecord, row: int, preferences: Preferences
) -> CategoryPreference:
    if preferences.categories[row].epoch != preferences.epoch:
        list_category(preferences, row)
        _compute_weights(state, user, row, preferences)
    return preferences.categories[row]


@kernel
def average_preferences(
    state: ModelState, user: UserRecord, item: ItemRecord, preferences: Preferences
) -> None:
    """Write `preferences.item_mean`. Its `ctr_mean` includes the categories' shared biases."""
    mean, share = preferences.item_mean, float32(1 / max(item.category_count, 1))
    mean.global_weight = mean.posterior = mean.spread_posterior = mean.repulsion = 0
    mean.ctr_mean = mean.ctr_draw = mean.stated_sign = mean.rating_bias = 0
    for row in item.categories[: item.category_count]:
        entry = get_preference(state, user, row, preferences)
        mean.global_weight += share * entry.global_weight
        mean.posterior += share * entry.posterior
        mean.spread_posterior += share * entry.spread_posterior
        mean.ctr_mean += share * (entry.ctr_mean + state.categories[row].ctr_bias.mean)
        mean.ctr_draw += share * entry.ctr_draw
        mean.stated_sign += share * entry.stated_sign
        mean.rating_bias += share * entry.rating_bias
        mean.repulsion = max(mean.repulsion, entry.repulsion)


@kernel
def count_recent_categories(
    state: ModelState, user: UserRecord, history: History, preferences: Preferences
) -> None:
    """Write the short-term counterpart of the posterior."""
    weight = 1 - PARAMS.recent_decay
    for index in range(min(history.length, PARAMS.recent_length)):
        item = state.items[history.items[index]]
        for row in item.categories[: item.category_count]:
            get_preference(state, user, row, preferences).recent_share += weight
        weight *= PARAMS.recent_decay
    preferences.recent_focus = 0
    for row in get_listed_rows(preferences):
        preferences.recent_focus += preferences.categories[row].recent_share ** 3


@kernel
def get_context_cross(state: ModelState, context_slot: int, category: int) -> ContextCross:
    return state.context_crosses[splitmix64(context_slot << 32, category) % CONTEXT_CROSS_COUNT]


@kernel
def _get_raw_weight(state: ModelState, row: int) -> float:
    category, weighting = state.categories[row], state.totals.category_totals.weighting
    if not category.has_items:
        return 0.0
    if weighting == _BY_RATE:
        clicks = category.viewed_click_count + PARAMS.prior_click_rate * PARAMS.prior_view_count
        return clicks / (category.view_count + PARAMS.prior_view_count)
    return category.click_weight + 1 if weighting == _BY_CLICKS else 1.0


@kernel
def _get_global_weight(state: ModelState, row: int) -> float:
    return _get_raw_weight(state, row) / state.totals.category_totals.weight_total


@kernel
def _add_clicks(item: ItemRecord, weight: float, preferences: Preferences) -> None:
    for row in item.categories[: item.category_count]:
        list_category(preferences, row).click_count += weight / item.category_count


@kernel
def _count_clicks(
    state: ModelState, user: UserRecord, ignored_slate: int, preferences: Preferences
) -> None:
    """Write c_u and its sum, with the user's statements and attributes."""
    statement_age = user.interaction_count - user.stated_at_interaction
    statement_weight = 1 / (1 + (statement_age / PARAMS.statement_half_life) ** 2)
    for affinity in hash_map.get_slots(state.category_affinities, user.category_affinities):
        if affinity.count or affinity.stated_sign or affinity.rating_bias.mean:
            entry = list_category(preferences, affinity.key - 1)
            stated = PARAMS.stated_like_clicks * statement_weight * (affinity.stated_sign > 0)
            entry.click_count = affinity.count / user.affinity_scale + stated
            entry.stated_sign = statement_weight * affinity.stated_sign
            entry.rating_bias = affinity.rating_bias.mean
    searched_count = min(user.interaction_count, MAX_HISTORY_LENGTH) if ignored_slate else 0
    for steps_back in range(searched_count):
        interaction = get_interaction(user, steps_back)
        if interaction.awaited_slate == ignored_slate:
            weight = interaction.feedback_weight * PARAMS.click_decay ** (steps_back + 1)
            _add_clicks(state.items[interaction.item], -weight, preferences)
    for row in user.attributes[: user.attribute_count]:
        group = state.attributes[row]
        scale = PARAMS.attribute_clicks / user.attribute_count
        scale /= group.total + PARAMS.attribute_smoothing
        for slot in range(len(group.keys)):
            _add_clicks(state.items[group.keys[slot]], scale * group.weights[slot], preferences)
    preferences.click_total = 0
    for row in get_listed_rows(preferences):
        entry = preferences.categories[row]
        entry.click_count = max(entry.click_count, 0) * state.settings.has_personal_weights
        preferences.click_total += entry.click_count


@kernel
def _compute_weights(
    state: ModelState, user: UserRecord, row: int, preferences: Preferences
) -> None:
    """Complete a listed category's entry from its `click_count` and `reach`."""
    entry, diffusion_share = preferences.categories[row], state.settings.diffusion
    entry.global_weight = spread = _get_global_weight(state, row)
    prior, total = PARAMS.concentration * spread, preferences.click_total + PARAMS.concentration
    if preferences.reach_total:
        spread *= diffusion.compute_lift(state, row, entry.reach / preferences.reach_total)
    entry.posterior = (entry.click_count + prior) / total
    spread = (spread * preferences.spread_scale + prior) / total
    entry.spread_posterior = spread if diffusion_share else entry.global_weight
    entry.diffused = entry.posterior + diffusion_share * (spread - entry.posterior)
    if state.totals.impression_count:
        own = hash_map.find(state.category_affinities, user.category_affinities, row).ctr_bias
        variance = state.categories[row].ctr_bias.variance
        deviation = math.sqrt(variance + (own.variance or PARAMS.affinity_variance))
        entry.ctr_draw = deviation * abs(draw_normal(~preferences.seed, row))
        entry.ctr_mean = own.mean
        for slot in preferences.context_slots:
            if slot:
                entry.ctr_mean += get_context_cross(state, slot, row).ctr_bias.mean
