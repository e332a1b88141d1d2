"""The ranker that needs no impressions: it learns which candidates a user goes on to choose.

    z = W·x + U·c        s = Σ_{j<m} g_j(c)·z_j + Σ_{j≥m} v_j·relu(z_j)

x is a candidate's centered features, and c is the request's context. The first m units are linear,
and gated by 1, the time since the user's last event and the length of their history. So that time
decides between short-term and long-term features. The hidden units learn other interactions, such
as of a user's repeat rate with an item's. The loss is a softmax over a list of candidates, plus a
term that holds the log of its normalizer near 0, so that s is a log probability in any list.
Slates use a moving average of the weights, which starts again when the loss shows a sudden change.
"""

import math
from typing import NamedTuple

import numpy as np

from slatestream.jit import Array, Matrix, combine_rows, float32, kernel
from slatestream.models.numerics import (
    add_scaled,
    dot,
    draw_normal,
    fast_log,
    fill_zeros,
    splitmix64,
)
from slatestream.models.ranking import probit
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.features import FEATURES, KNOT_COUNT, LEVELS_PER_KNOT
from slatestream.state.schema.learning import CandidateList, ImplicitRanker, RankerLayers, Totals
from slatestream.state.schema.sizes import FEATURE_COUNT, RANKER_CONTEXT_DIM, RANKER_UNIT_COUNT
from slatestream.state.workspace import Candidate, RankerScratch

GATES = np.array([1, 0.5, 0.5, 0.4, 0.4, 0.4, 0.3], np.float32)
"""g_j is this times the context's value j, of which the first is 1."""
_LINEAR_COUNT = len(GATES)
FLOORS = np.array([-1e30] * _LINEAR_COUNT + [0] * (RANKER_UNIT_COUNT - _LINEAR_COUNT), np.float32)
"""Each unit's lowest activation."""
_TINY = float32(1e-12)  # keeps a squared gradient from becoming subnormal, which is slow


class Hyperparameters(NamedTuple):
    initial_learning_rate: float = 0.002
    final_learning_rate: float = 0.0006
    half_decay_steps: float = 3000.0
    """After these, the learning rate of RMSprop is halfway between the two."""
    gradient_decay: float = 0.998
    epsilon: float = 0.02
    weight_decay: float = 0.006
    """As a share of the learning rate."""
    normalizer_weight: float = 0.08
    label_exponent: float = 0.5
    """A list with n chosen items weighs n to this power."""
    min_error: float = 0.02
    """Candidates with a smaller share of the gradient are sampled."""
    min_average_rate: float = 0.002
    min_mean_rate: float = 0.001
    """Of the moving average of the features, by which they are centered."""
    loss_rates: tuple[float, float] = (0.2, 0.01)
    drift_ratio: float = 2.5
    """The stream has changed if the fast average of the loss is this many times the slow one."""
    initial_deviation: float = 0.08
    prior_intercept: float = -4.5
    prior_scale: float = 0.56
    """Turns a feature's `implicit_prior` into a weight."""


PARAMS = Hyperparameters()
_PRIOR_WEIGHTS = np.array([PARAMS.prior_scale * f.implicit_prior for f in FEATURES], np.float32)
IS_INPUT = np.array([not feature.needs_impressions for feature in FEATURES], np.float32)


@kernel
def initialize_weights(ranker: ImplicitRanker, seed: int) -> None:
    """Give blank weights their priors. The context's weights and the hidden outputs start at 0."""
    for feature in range(FEATURE_COUNT):
        if ranker.feature_means[feature] == 0 and ranker.trained.feature_weights[feature, -1] == 0:
            ranker.feature_means[feature] = (KNOT_COUNT - 1) / 2 * (_PRIOR_WEIGHTS[feature] != 0)
    for layers in (ranker.trained, ranker.averaged):
        for feature in range(FEATURE_COUNT):
            weights = layers.feature_weights[feature]
            _initialize_row(weights, _PRIOR_WEIGHTS[feature], splitmix64(seed, feature))
        _initialize_row(layers.context_weights[0], PARAMS.prior_intercept, splitmix64(seed, -1))


@kernel
def _initialize_row(weights: Array[float], prior_weight: float, seed: int) -> None:
    weights[0] = weights[0] or prior_weight
    for unit in range(_LINEAR_COUNT, RANKER_UNIT_COUNT):
        weights[unit] = weights[unit] or PARAMS.initial_deviation * draw_normal(seed, unit)


@kernel
def score_candidates(
    ranker: ImplicitRanker,
    context: Array[float],
    candidates: Array[Candidate],
    scratch: RankerScratch,
) -> None:
    """Write each candidate's `base_score`: its probability of being chosen, on the probit scale."""
    _apply_context(ranker.averaged, context, scratch)
    inputs, activations = scratch.inputs[0], scratch.activations[0]
    for candidate in candidates:
        for feature in range(FEATURE_COUNT):
            inputs[feature] = _center(ranker, feature, candidate.features[feature])
        log_probability = _forward(ranker.averaged, scratch, inputs, activations)
        candidate.base_score = probit.invert_log_cdf(log_probability)


@kernel
def train_on_list(
    state: ModelState, example: CandidateList, seed: int, scratch: RankerScratch
) -> None:
    """Take one step on a list that has a chosen item."""
    totals, ranker, errors = state.totals, edit(state.implicit_ranker), scratch.errors
    _apply_context(ranker.trained, example.context, scratch)
    for index in range(example.count):
        inputs, levels = scratch.inputs[index], example.features[index]
        for feature in range(FEATURE_COUNT):
            knots = levels[feature] * float32(1 / LEVELS_PER_KNOT)
            inputs[feature] = _center(ranker, feature, knots)
        errors[index] = _forward(ranker.trained, scratch, inputs, scratch.activations[index])
    _compute_errors(example, totals, errors)
    _backpropagate(example, scratch)
    ranker.step_count += 1
    _update_weights(ranker, ranker.step_count, scratch.gradients)
    if totals.implicit_losses[0] > _get_drift_loss(totals):
        ranker.drift_step = ranker.step_count
    mean_rate = max(1 / (30 + ranker.step_count), PARAMS.min_mean_rate)
    add_scaled(ranker.feature_means, mean_rate, scratch.inputs[seed % example.count], FEATURE_COUNT)


@kernel
def _get_drift_loss(totals: Totals) -> float:
    return PARAMS.drift_ratio * totals.implicit_losses[1] + 1


@kernel
def _center(ranker: ImplicitRanker, feature: int, knots: float) -> float:
    return float32((knots - ranker.feature_means[feature]) * IS_INPUT[feature])


@kernel
def _apply_context(layers: RankerLayers, context: Array[float], scratch: RankerScratch) -> None:
    """Write each unit's bias U·c, and its weight in s."""
    weights = layers.context_weights
    combine_rows(weights, context, RANKER_CONTEXT_DIM, scratch.biases, RANKER_UNIT_COUNT)
    for unit in range(RANKER_UNIT_COUNT):
        scratch.unit_weights[unit] = layers.output_weights[0, unit]
    for unit in range(_LINEAR_COUNT):
        scratch.unit_weights[unit] = GATES[unit] * context[unit]


@kernel
def _forward(
    layers: RankerLayers, scratch: RankerScratch, inputs: Array[float], activations: Array[float]
) -> float:
    """Return s, and write each unit's activation."""
    combine_rows(layers.feature_weights, inputs, FEATURE_COUNT, activations, RANKER_UNIT_COUNT)
    for unit in range(RANKER_UNIT_COUNT):
        activations[unit] = max(activations[unit] + scratch.biases[unit], FLOORS[unit])
    return dot(scratch.unit_weights, activations, RANKER_UNIT_COUNT)


@kernel
def _compute_errors(example: CandidateList, totals: Totals, values: Array[float]) -> None:
    """Turn the scores in `values` into the loss's gradients by them."""
    best, total, label_total = float32(-1e30), float32(0), float32(0)
    for index in range(example.count):
        best, label_total = max(best, values[index]), label_total + example.labels[index]
    for index in range(example.count):
        values[index] = math.exp(max(values[index] - best, float32(-30)))
        total += values[index]
    log_normalizer = min(max(best + math.log(total), -4), 4)
    list_weight, loss = label_total**PARAMS.label_exponent, 0.0
    for index in range(example.count):
        probability, target = values[index] / total, example.labels[index] / label_total
        if not example.step_count:
            probit.record_calibration(totals.implicit_calibration, probability, target)
            loss -= target * fast_log(probability)
        values[index] = list_weight * (probability - target)
        values[index] += PARAMS.normalizer_weight * log_normalizer * probability
    if not example.step_count:
        losses = totals.implicit_losses
        losses[1] = losses[1] or loss
        losses[0] += PARAMS.loss_rates[0] * (loss - losses[0])
        losses[1] += PARAMS.loss_rates[1] * (min(loss, _get_drift_loss(totals)) - losses[1])


@kernel
def _backpropagate(example: CandidateList, scratch: RankerScratch) -> None:
    """Write `scratch.gradients`. Small errors are carried on until they add up to `min_error`."""
    gradients, bias_gradients = scratch.gradients, scratch.biases
    combine_rows(
        scratch.activations,
        scratch.errors,
        example.count,
        gradients.output_weights[0],
        RANKER_UNIT_COUNT,
    )
    fill_zeros(gradients.output_weights[0], _LINEAR_COUNT)
    fill_zeros(bias_gradients, RANKER_UNIT_COUNT)
    count, carried_error = 0, float32(0)
    for index in range(example.count):
        error = scratch.errors[index]
        if 0 <= error < PARAMS.min_error:
            carried_error += error
            if carried_error < PARAMS.min_error:
                continue
            error, carried_error = carried_error, float32(0)
        activations, unit_errors = scratch.activations[index], scratch.unit_errors[count]
        for unit in range(RANKER_UNIT_COUNT):
            is_active = activations[unit] > FLOORS[unit]
            unit_errors[unit] = error * scratch.unit_weights[unit] * float32(is_active)
        add_scaled(bias_gradients, 1.0, unit_errors, RANKER_UNIT_COUNT)
        for feature in range(FEATURE_COUNT):
            scratch.error_inputs[feature, count] = scratch.inputs[index, feature]
        count += 1
    for feature in range(FEATURE_COUNT):
        inputs = scratch.error_inputs[feature]
        combine_rows(
            scratch.unit_errors,
            inputs,
            count,
            gradients.feature_weights[feature],
            RANKER_UNIT_COUNT,
        )
    for index in range(RANKER_CONTEXT_DIM):
        for unit in range(RANKER_UNIT_COUNT):
            gradients.context_weights[index, unit] = example.context[index] * bias_gradients[unit]


@kernel
def _update_weights(ranker: ImplicitRanker, step_count: int, gradients: RankerLayers) -> None:
    trained, averaged, squares = ranker.trained, ranker.averaged, ranker.squared_gradients
    average_rate = max(10 / (10 + step_count - ranker.drift_step), PARAMS.min_average_rate)
    _update_layer(
        trained.feature_weights,
        averaged.feature_weights,
        squares.feature_weights,
        gradients.feature_weights,
        step_count,
        average_rate,
    )
    _update_layer(
        trained.context_weights,
        averaged.context_weights,
        squares.context_weights,
        gradients.context_weights,
        step_count,
        average_rate,
    )
    _update_layer(
        trained.output_weights,
        averaged.output_weights,
        squares.output_weights,
        gradients.output_weights,
        step_count,
        average_rate,
    )


@kernel
def _update_layer(
    weights: Matrix[float],
    averages: Matrix[float],
    squares: Matrix[float],
    gradients: Matrix[float],
    step_count: int,
    average_rate: float,
) -> None:
    """Take an RMSprop step, and move the average."""
    rate_range = PARAMS.initial_learning_rate - PARAMS.final_learning_rate
    rate = float32(
        PARAMS.final_learning_rate + rate_range / (1 + step_count / PARAMS.half_decay_steps)
    )
    square_rate = float32(max(1 / step_count, 1 - PARAMS.gradient_decay))
    for row in range(len(weights)):
        for unit in range(RANKER_UNIT_COUNT):
            gradient, weight = gradients[row, unit], weights[row, unit]
            squares[row, unit] += square_rate * (gradient * gradient + _TINY - squares[row, unit])
            step = gradient / (math.sqrt(squares[row, unit]) + float32(PARAMS.epsilon))
            weights[row, unit] = weight - rate * (step + float32(PARAMS.weight_decay) * weight)
            averages[row, unit] += float32(average_rate) * (
                weights[row, unit] - averages[row, unit]
            )
