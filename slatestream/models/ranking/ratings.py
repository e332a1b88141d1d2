"""The expected rating, in stars out of five, tracked by extended Kalman filters.

    r = site + b_i·(1 + a_u) + b_u + mood_u + mean_c b_uc + p_u·q_i + noise

A user's bias b_u, agreement with the crowd a_u, transient mood and factors p_u share one
covariance. So do an item's bias b_i and factors q_i. Each b_uc is a user's bias in a category.
`site` is a small linear model of how often the two have rated and been rated.
"""

import math
from typing import NamedTuple

from slatestream.jit import float32, kernel
from slatestream.models.numerics import add_scaled, dot, draw_normal, fast_log, splitmix64
from slatestream.state import hash_map
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.common import KalmanState
from slatestream.state.schema.items import ItemRecord
from slatestream.state.schema.sizes import RATING_STATE_DIM, RATING_TERM_COUNT
from slatestream.state.schema.users import UserRecord
from slatestream.state.watermark import DAY
from slatestream.state.workspace import RatingScratch

MAX_STARS = 5.0
_BIAS, _AGREEMENT, _MOOD, _FIRST_FACTOR = range(4)  # indexes in a `KalmanState`
_USER, _ITEM = range(2)  # rows of the scratch matrices


class Hyperparameters(NamedTuple):
    """Each variance but the first is a prior's, in squared stars."""

    noise_variance: float = 0.5
    prior_mean: float = 3.5
    user_variance: float = 0.15
    agreement_variance: float = 0.08
    mood_variance: float = 0.06
    user_factor_variance: float = 0.1
    item_variance: float = 0.2
    item_factor_variance: float = 0.1
    category_variance: float = 0.04
    initial_factor_deviation: float = 0.1
    """Of the random means that an item's factors start from."""
    user_drift: float = 5e-4
    """The variance that is added to a user's bias at each rating."""
    item_drift: float = 1e-4
    mood_decay: float = 0.9
    """At each rating. A mood also decays to 1/e in a day."""
    site_learning_rate: float = 0.002


PARAMS = Hyperparameters()


@kernel
def initialize_item(item: ItemRecord, row: int, seed: int) -> None:
    filter_state, item_seed = item.rating_state, splitmix64(seed, ~row)
    filter_state.covariance[_BIAS, _BIAS] = PARAMS.item_variance
    for factor in range(_FIRST_FACTOR, RATING_STATE_DIM):
        filter_state.mean[factor] = PARAMS.initial_factor_deviation * draw_normal(item_seed, factor)
        filter_state.covariance[factor, factor] = PARAMS.item_factor_variance


@kernel
def predict_stars(
    state: ModelState, user: UserRecord, item: ItemRecord, scratch: RatingScratch
) -> float:
    time = max(state.totals.watermark.time, user.last_active_at)
    stars = _compute_expectation(state, user, item, _get_mood_decay(user, time), scratch)
    return min(max(stars, 0.0), MAX_STARS)


@kernel
def predict_deviation(user: UserRecord, item: ItemRecord, category_bias: float) -> float:
    """Return the terms of the expected rating that differ between items, in stars."""
    user_mean, item_mean = user.rating_state.mean, item.rating_state.mean
    deviation = item_mean[_BIAS] * (1 + user_mean[_AGREEMENT])
    for factor in range(_FIRST_FACTOR, RATING_STATE_DIM):
        deviation += user_mean[factor] * item_mean[factor]
    return deviation + category_bias


@kernel
def train_on_rating(
    state: ModelState,
    user: UserRecord,
    item_row: int,
    stars: float,
    time: float,
    updates_shared_state: bool,
    scratch: RatingScratch,
) -> float:
    """Learn a rating, and return the error of its prediction in stars."""
    item = state.items[item_row]
    _advance_user(user, time)
    expected = _compute_expectation(state, user, item, 1.0, scratch)
    error, category_share = stars - expected, 1 / max(item.category_count, 1)
    variance = PARAMS.noise_variance
    variance += _compute_gain(user.rating_state, _USER, scratch) + _compute_gain(
        item.rating_state, _ITEM, scratch
    )
    variance += category_share * PARAMS.category_variance
    _correct_state(user.rating_state, _USER, error, variance, scratch)
    for row in item.categories[: item.category_count]:
        affinity = hash_map.find_or_add(state.category_affinities, user.category_affinities, row)
        bias = affinity.rating_bias
        gain = category_share * (bias.variance or PARAMS.category_variance)
        bias.mean += gain * error / variance
        bias.variance = gain / category_share - gain * gain / variance
    if updates_shared_state:
        _correct_state(edit(item).rating_state, _ITEM, error, variance, scratch)
        item.rating_state.covariance[_BIAS, _BIAS] += PARAMS.item_drift
        item.rating_count, item.rating_bias = item.rating_count + 1, item.rating_state.mean[_BIAS]
        rate = PARAMS.site_learning_rate + 0.1 / (10 + state.totals.rating_count)
        add_scaled(
            edit(state.rankers).rating_weights, rate * error, scratch.terms, RATING_TERM_COUNT
        )
    return stars - min(max(expected, 0.0), MAX_STARS)


@kernel
def _get_mood_decay(user: UserRecord, time: float) -> float:
    return PARAMS.mood_decay * math.exp(float32(max(-abs(time - user.last_rated_at) / DAY, -30)))


@kernel
def _compute_expectation(
    state: ModelState, user: UserRecord, item: ItemRecord, mood_decay: float, scratch: RatingScratch
) -> float:
    """Return the expected rating, and write its Jacobians and the site's terms to `scratch`."""
    terms, jacobians = scratch.terms, scratch.jacobians
    user_mean, item_mean = user.rating_state.mean, item.rating_state.mean
    for index in range(RATING_STATE_DIM):
        jacobians[_USER, index], jacobians[_ITEM, index] = item_mean[index], user_mean[index]
    jacobians[_USER, _BIAS], jacobians[_USER, _AGREEMENT] = 1, item_mean[_BIAS]
    jacobians[_USER, _MOOD], jacobians[_ITEM, _BIAS] = mood_decay, 1 + user_mean[_AGREEMENT]
    terms[0] = 1
    terms[1] = 1 / (1 + item.rating_count / 4)
    terms[2] = 0.3 * fast_log(1.0 + item.rating_count) - 1
    terms[3] = 1 / (1 + user.interaction_count / 8)
    terms[4] = 0.3 * fast_log(1.0 + user.interaction_count) - 1
    terms[5] = user_mean[_BIAS] * item_mean[_BIAS]
    terms[6] = user_mean[_BIAS] + mood_decay * user_mean[_MOOD]
    terms[7] = item_mean[_BIAS]
    expected = PARAMS.prior_mean + dot(state.rankers.rating_weights, terms, RATING_TERM_COUNT)
    expected += item_mean[_BIAS] + dot(jacobians[_USER], user_mean, RATING_STATE_DIM)
    for row in item.categories[: item.category_count]:
        affinity = hash_map.find(state.category_affinities, user.category_affinities, row)
        expected += affinity.rating_bias.mean / item.category_count
    return expected


@kernel
def _advance_user(user: UserRecord, time: float) -> None:
    """Take the filter's prediction step: decay the mood, and let the bias drift."""
    covariance, decay = user.rating_state.covariance, float32(_get_mood_decay(user, time))
    if covariance[_BIAS, _BIAS] == 0:
        covariance[_BIAS, _BIAS], decay = PARAMS.user_variance, float32(0)
        covariance[_AGREEMENT, _AGREEMENT] = PARAMS.agreement_variance
        for factor in range(_FIRST_FACTOR, RATING_STATE_DIM):
            covariance[factor, factor] = PARAMS.user_factor_variance
    user.rating_state.mean[_MOOD] *= decay
    for index in range(RATING_STATE_DIM):
        covariance[_MOOD, index] *= decay
        covariance[index, _MOOD] *= decay
    covariance[_MOOD, _MOOD] += (1 - decay * decay) * PARAMS.mood_variance
    covariance[_BIAS, _BIAS] += PARAMS.user_drift
    user.last_rated_at = time


@kernel
def _compute_gain(filter_state: KalmanState, side: int, scratch: RatingScratch) -> float:
    """Write P·h to `scratch`, and return the variance hᵀ·P·h that this state gives the rating."""
    gain, jacobian = scratch.gains[side], scratch.jacobians[side]
    for index in range(RATING_STATE_DIM):
        gain[index] = dot(filter_state.covariance[index], jacobian, RATING_STATE_DIM)
    return dot(gain, jacobian, RATING_STATE_DIM)


@kernel
def _correct_state(
    filter_state: KalmanState, side: int, error: float, variance: float, scratch: RatingScratch
) -> None:
    gain = scratch.gains[side]
    add_scaled(filter_state.mean, error / variance, gain, RATING_STATE_DIM)
    for index in range(RATING_STATE_DIM):
        add_scaled(filter_state.covariance[index], -gain[index] / variance, gain, RATING_STATE_DIM)
