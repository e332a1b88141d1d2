"""The ranker that learns from impressions: the chance of a click on an item that is shown.

Its score is the implicit ranker's, times a learned weight, plus its own splines and biases for
the item, its categories, the user, and the user and the context in each category. Position enters
in training only. Before any impression that weight is 1 and only fatigue has a slope, so the two
agree.
"""

import math
from typing import NamedTuple

import numpy as np

from slatestream.jit import Array, float32, kernel
from slatestream.models.numerics import fill_zeros
from slatestream.models.preferences import dirichlet
from slatestream.models.ranking import features, probit
from slatestream.state import hash_map
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.features import FEATURES, KNOT_COUNT, LEVELS_PER_KNOT, OVERLAP
from slatestream.state.schema.learning import PendingImpression, RankerWeights
from slatestream.state.schema.sizes import FEATURE_COUNT, POSITION_COUNT
from slatestream.state.schema.users import UserRecord
from slatestream.state.watermark import DAY
from slatestream.state.workspace import Candidate, RankerScratch


class Hyperparameters(NamedTuple):
    """Each variance is a prior's. Each decay factor applies at each update of its weight."""

    base_score_center: float = -2.5
    """A usual base score. It is subtracted, so that its weight does not act as an intercept."""
    base_score_weight_variance: float = 0.25
    intercept_variance: float = 1.0
    position_slope: float = -0.2
    """The prior bias of a position is this times log(1 + position)."""
    position_variance: float = 0.02
    wide_variances: tuple[float, float] = (0.024, 0.3)
    """Of a knot and of a slope, for a feature that impressions train freely."""
    narrow_variances: tuple[float, float] = (0.0015, 0.015)
    """The same for a feature that the base score already holds."""
    shared_decay: float = 0.997
    shared_decay_interval: int = 4096
    """Examples between decays of all the weights above."""
    item_variance: float = 0.03
    item_decay: float = 0.9998
    item_time_constant: float = 90 * DAY
    """An item's bias also decays with event time."""
    category_variance: float = 0.02
    category_decay: float = 0.9999
    user_variance: float = 0.02
    user_decay: float = 0.999
    affinity_decay: float = 0.9997
    cross_variance: float = 0.03
    cross_decay: float = 0.9999


PARAMS = Hyperparameters()
_PRIOR_MEANS, _PRIOR_VARIANCES = probit.build_spline_prior(
    [feature.ctr_prior for feature in FEATURES],
    [
        PARAMS.wide_variances
        if feature.has_wide_ctr_prior or feature.needs_impressions
        else PARAMS.narrow_variances
        for feature in FEATURES
    ],
)
# So that an absent feature adds 0.
_PRIOR_MEANS[: probit.FIRST_SLOPE] += np.tile(0.5 * _PRIOR_MEANS[probit.FIRST_SLOPE :], KNOT_COUNT)


@kernel
def decay_weights(rankers: RankerWeights, decay_factor: float) -> None:
    probit.decay_splines(rankers.ctr_weights, decay_factor, _PRIOR_MEANS, _PRIOR_VARIANCES)
    for position in range(POSITION_COUNT):
        prior_mean = PARAMS.position_slope * math.log1p(position)
        bias = rankers.position_biases[position]
        probit.decay_toward_prior(bias, decay_factor, prior_mean, PARAMS.position_variance)
    probit.decay_toward_prior(
        rankers.base_score_weight, decay_factor, 1.0, PARAMS.base_score_weight_variance
    )
    probit.decay_toward_prior(
        rankers.intercept, decay_factor, PARAMS.base_score_center, PARAMS.intercept_variance
    )


@kernel
def score_candidates(
    state: ModelState,
    user: UserRecord,
    candidates: Array[Candidate],
    scratch: RankerScratch,
) -> None:
    """Write each candidate's probit `score`, and its `relevance`: the log click probability."""
    rankers = state.rankers
    for candidate in candidates:
        centered_score = candidate.base_score - PARAMS.base_score_center
        mean = rankers.intercept.mean + rankers.base_score_weight.mean * centered_score
        if state.totals.impression_count:
            item = state.items[candidate.item]
            mean += _evaluate_splines(rankers, candidate.features, scratch)[0]
            mean += item.ctr_bias.mean + candidate.category_score + user.ctr_bias.mean
        candidate.score = mean + candidate.stated_score + candidate.dislike_score
        candidate.relevance = probit.log_cdf(np.float64(candidate.score))


@kernel
def refresh_item(state: ModelState, row: int, scratch: RankerScratch) -> None:
    """Decay an item's bias with time, and write its `static_ctr_score`."""
    totals, time = state.totals, state.totals.watermark.time
    if totals.impression_count or state.items[row].ctr_bias.variance == 0:
        item = edit(state.items[row])
        decay_factor = math.exp(-max(time - item.refreshed_at, 0) / PARAMS.item_time_constant)
        probit.decay_toward_prior(item.ctr_bias, decay_factor, 0.0, PARAMS.item_variance)
        features.compute_item_features(item, totals, time, scratch.features)
        features.scale_to_knots(scratch.features)
        item.static_ctr_score = _evaluate_splines(state.rankers, scratch.features, scratch)[0]
        for category in item.categories[: item.category_count]:
            item.static_ctr_score += state.categories[category].ctr_bias.mean / item.category_count
        item.refreshed_at = time


@kernel
def estimate_redundancy_loss(rankers: RankerWeights, scratch: RankerScratch) -> float:
    """Return what an item's probit score has been seen to lose for each similar item above it."""
    fill_zeros(scratch.features, FEATURE_COUNT)
    score_alone = _evaluate_splines(rankers, scratch.features, scratch)[0]
    scratch.features[OVERLAP] = 2
    return max(score_alone - _evaluate_splines(rankers, scratch.features, scratch)[0], 0) / 2


@kernel
def train_on_impression(
    state: ModelState, pending: PendingImpression, label: bool, scratch: RankerScratch
) -> None:
    """Update every weight of one shown item."""
    totals, rankers = state.totals, edit(state.rankers)
    user, item = edit(state.users[pending.user]), edit(state.items[pending.item])
    for feature in range(FEATURE_COUNT):
        scratch.features[feature] = pending.features[feature] * float32(1 / LEVELS_PER_KNOT)
    centered_score = pending.base_score - PARAMS.base_score_center
    category_share = 1 / max(item.category_count, 1)
    probit.decay_toward_prior(item.ctr_bias, PARAMS.item_decay, 0.0, PARAMS.item_variance)
    probit.decay_toward_prior(user.ctr_bias, PARAMS.user_decay, 0.0, PARAMS.user_variance)
    position_bias = rankers.position_biases[pending.impression.position]
    biases = (rankers.intercept, position_bias, item.ctr_bias, user.ctr_bias)

    mean, variance = _evaluate_splines(rankers, scratch.features, scratch)
    mean += centered_score * rankers.base_score_weight.mean
    variance += centered_score**2 * rankers.base_score_weight.variance
    for bias in biases:
        mean, variance = mean + bias.mean, variance + bias.variance
    for row in item.categories[: item.category_count]:
        bias = edit(state.categories[row]).ctr_bias
        affinity = hash_map.find(state.category_affinities, user.category_affinities, row)
        probit.decay_toward_prior(bias, PARAMS.category_decay, 0.0, PARAMS.category_variance)
        if affinity.key:
            prior_variance = dirichlet.PARAMS.affinity_variance
            probit.decay_toward_prior(affinity.ctr_bias, PARAMS.affinity_decay, 0.0, prior_variance)
        mean += category_share * (bias.mean + affinity.ctr_bias.mean)
        variance += category_share**2 * (bias.variance + affinity.ctr_bias.variance)
        for slot in pending.context_slots:
            if slot:
                cross = edit(dirichlet.get_context_cross(state, slot, row)).ctr_bias
                probit.decay_toward_prior(cross, PARAMS.cross_decay, 0.0, PARAMS.cross_variance)
                mean += category_share * cross.mean
                variance += category_share**2 * cross.variance

    mean_step, variance_step = probit.observe_label(mean, variance, label, totals.ctr_calibration)
    probit.update_splines(rankers.ctr_weights, scratch.basis, mean_step, variance_step)
    probit.update_weight(rankers.base_score_weight, centered_score, mean_step, variance_step)
    for bias in biases:
        probit.update_weight(bias, 1.0, mean_step, variance_step)
    for row in item.categories[: item.category_count]:
        category = edit(state.categories[row])
        affinity = hash_map.find(state.category_affinities, user.category_affinities, row)
        probit.update_weight(category.ctr_bias, category_share, mean_step, variance_step)
        if affinity.key:
            probit.update_weight(affinity.ctr_bias, category_share, mean_step, variance_step)
        for slot in pending.context_slots:
            if slot:
                cross = dirichlet.get_context_cross(state, slot, row).ctr_bias
                probit.update_weight(cross, category_share, mean_step, variance_step)
        category.view_count += category_share
        category.viewed_click_count += category_share * label
    if totals.closed_count % PARAMS.shared_decay_interval == 0:
        decay_weights(rankers, PARAMS.shared_decay)


@kernel
def _evaluate_splines(
    rankers: RankerWeights, values: Array[float], scratch: RankerScratch
) -> tuple[float, float]:
    """Return the splines' mean and variance at `values`, whose basis stays in `scratch`."""
    probit.expand_basis(values, scratch.basis)
    return probit.compute_moments(rankers.ctr_weights, scratch.basis)
