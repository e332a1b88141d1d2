"""Computes the features that `state/schema/features.py` declares, scaled to their knots."""

import math
from typing import NamedTuple

import numpy as np

from slatestream.jit import Array, float32, kernel
from slatestream.models.embeddings import content
from slatestream.models.embeddings.projection import MEDIUM
from slatestream.models.numerics import dot, fast_log, fill_zeros
from slatestream.models.preferences import dirichlet, facets, fatigue
from slatestream.models.ranking import history_features, ratings, request_features
from slatestream.models.retrieval import sequence_knn
from slatestream.models.statistics import cooccurrence, sessions, trends
from slatestream.state import hash_map
from slatestream.state.model_state import ModelState
from slatestream.state.schema import features as ids
from slatestream.state.schema.features import FEATURES, KNOT_COUNT
from slatestream.state.schema.items import ItemRecord
from slatestream.state.schema.learning import History, Totals
from slatestream.state.schema.sizes import EMBEDDING_DIM, FEATURE_COUNT, LATENT_DIM
from slatestream.state.schema.users import UserRecord
from slatestream.state.user_context import TraitSummary, UserContext
from slatestream.state.watermark import DAY
from slatestream.state.workspace import BUCKET_COUNT, Candidate, Scan


class Hyperparameters(NamedTuple):
    trait_history_length: int = 8
    """The user's latest items whose popularity, rating and age are summarized."""
    title_history_length: int = 4
    history_decay: float = 0.75
    """Of an item's weight in either, for each step back."""
    min_trait_deviations: tuple[float, float, float] = (0.3, 0.1, 0.25)
    short_history_inflation: float = 8.0
    """Widens those deviations, by this over the square of the history's weight."""
    half_mature_count: float = 10.0
    """Interactions for each item at which being untried counts half. At first, all are untried."""
    stated_weight: float = 1.5
    """What a stated like adds to the probit score."""
    disliked_item_score: float = -3.0
    """What the user's own dislike of an item adds to it."""


PARAMS = Hyperparameters()
_LOWS = np.array([feature.low for feature in FEATURES], np.float32)
_SCALES = np.array([(KNOT_COUNT - 1) / (f.high - f.low) for f in FEATURES], np.float32)
_IS_LOGARITHMIC = np.array([feature.is_logarithmic for feature in FEATURES], np.float32)
_TREND_FEATURES = (ids.CLICKS_NOW, ids.CLICKS_LATELY, ids.CLICKS_SEASON)
_TRAIT_FEATURES = (ids.POPULARITY_GAP, ids.RATING_GAP, ids.YEAR_GAP)
_YEAR = 365.25 * DAY


@kernel
def compute_features(
    state: ModelState,
    user: UserRecord,
    context: UserContext,
    scan: Scan,
    candidates: Array[Candidate],
) -> None:
    """Write each candidate's `features`, and the other fields that this stage owns."""
    totals, query, preferences = state.totals, context.query, context.preferences
    medium = query.recurrent_states[MEDIUM * LATENT_DIM :]
    medium_scale = 1 / math.sqrt(dot(medium, medium, LATENT_DIM) + 1e-12)
    log_season_total = math.log(1 + min(totals.activity, trends.PARAMS.horizons[trends.SEASON]))
    history_features.set_directions(state.item_embeddings, context)
    request_features.compute_request_features(user, scan, context)
    for candidate in candidates:
        row, values = candidate.item, candidate.features
        item, embedding = state.items[row], state.item_embeddings[row]
        compute_item_features(item, totals, context.time, values)

        score = dot(embedding.vector, query.vector, EMBEDDING_DIM)
        score_gap = max(scan.histogram.best_score - score, 0)
        bucket = int(min(score_gap / scan.histogram.bucket_width, BUCKET_COUNT - 1))
        values[ids.RETRIEVAL] = -score_gap - scan.log_total
        values[ids.RANK] = 1 + scan.bucket_ranks[bucket]
        values[ids.AUDIENCE] = dot(item.audience_state, medium, LATENT_DIM) * medium_scale

        neighbor = sequence_knn.get_score(context.neighbors, row)
        values[ids.TRANSITION], values[ids.KNN] = neighbor.transition_score, neighbor.knn_score
        values[ids.RECENT_REPEATS] = neighbor.recency
        values[ids.KNN_LIFT] = (
            fast_log(neighbor.knn_score) + log_season_total - max(values[ids.CLICKS_SEASON], -1)
        )

        dirichlet.average_preferences(state, user, item, preferences)
        candidate.category_score = preferences.item_mean.ctr_mean
        candidate.category_draw = preferences.item_mean.ctr_draw
        if context.facet_profile.listed_count:
            values[ids.PROPERTIES] = facets.score_item(state, context.facet_profile, row)
        if preferences.context_slots[0]:
            values[ids.CONTEXT] = dot(embedding.vector, query.context_shift, EMBEDDING_DIM)
        history_features.compare_states(state, context, candidate)
        history_features.compare_categories(item, preferences, values)
        values[ids.COOCCURRENCE], values[ids.LAST_COOCCURRENCE] = cooccurrence.compute_similarities(
            state, context.anchors, row
        )
        if totals.rating_count:
            values[ids.PREDICTED_RATING] = ratings.predict_deviation(
                user, item, preferences.item_mean.rating_bias
            )

        traits, summary = _get_traits(item, context.time), context.traits
        for trait, feature in enumerate(_TRAIT_FEATURES):
            gap = traits[trait] - summary.means[trait]
            values[feature] = gap * summary.inverse_deviations[trait]
            values[ids.TRAIT_MATCH] -= abs(values[feature])
        if item.first_word_digest and context.history.length:
            _compare_titles(state.items, context.history, item, values)
        if context.content_profile.squared_norm > 0:
            contents, profile = state.item_contents, context.content_profile
            values[ids.TEXT_PROFILE] = content.compute_cosine(profile.vector, contents[row].vector)
            values[ids.CLOSEST_TEXT] = content.compute_nearest_cosine(
                contents, context.history, row
            )
        _compute_pair_features(state, user, context, candidate)
    for candidate in candidates:
        scale_to_knots(candidate.features)


@kernel
def compute_item_features(
    item: ItemRecord, totals: Totals, time: float, values: Array[float]
) -> None:
    """Write the features that do not depend on the user, and 0 for the rest."""
    fill_zeros(values, FEATURE_COUNT)
    for horizon, feature in enumerate(_TREND_FEATURES):
        values[feature] = max(trends.get_log_count(item, totals, horizon), -9)
    values[ids.RETURNING_CLICKS] = trends.get_returning_log_count(item, totals)
    values[ids.REPEAT_RATE] = sessions.get_repeat_rate(item.repeat_count, item.weighted_count)
    if values[ids.CLICKS_NOW] > 1:  # spares most items the exponential
        values[ids.SURGE] = math.exp(values[ids.CLICKS_NOW]) / trends.PARAMS.horizons[0]
    maturity = totals.activity / (
        totals.activity + PARAMS.half_mature_count * totals.item_count + 1
    )
    values[ids.TRIED] = 1 - maturity / (1 + item.weighted_count)
    values[ids.CLICKS_EVER] = 1 + item.weighted_count
    values[ids.AGE] = max(time - item.first_seen_at, 0)
    values[ids.IDLE] = abs(time - item.last_clicked_at)
    values[ids.RATING] = item.rating_bias
    values[ids.YEARS_OLD] = _get_years_since_release(item, time)


@kernel
def scale_to_knots(values: Array[float]) -> None:
    """Scale features in place. An absent one is 0, which puts a logarithmic one at knot 0."""
    for feature in range(FEATURE_COUNT):
        value = values[feature]
        value += _IS_LOGARITHMIC[feature] * (fast_log(abs(value)) - value)
        knot = (value - _LOWS[feature]) * _SCALES[feature]
        values[feature] = min(max(knot, float32(0)), float32(KNOT_COUNT - 1))


@kernel
def summarize_traits(
    items: Array[ItemRecord], history: History, time: float, summary: TraitSummary
) -> None:
    """Summarize the latest items, since people work through lists that are sorted by a trait."""
    means, squares = summary.means, summary.inverse_deviations
    fill_zeros(means, 3)
    fill_zeros(squares, 3)
    weight, total_weight = 1.0, 1e-9
    for steps_back in range(min(history.length, PARAMS.trait_history_length)):
        traits = _get_traits(items[history.items[steps_back]], time)
        for trait in range(3):
            means[trait] += weight * traits[trait]
            squares[trait] += weight * traits[trait] ** 2
        total_weight, weight = total_weight + weight, weight * PARAMS.history_decay
    inflation = 1 + PARAMS.short_history_inflation / total_weight**2
    for trait in range(3):
        mean = means[trait] / total_weight
        variance = max(squares[trait] / total_weight - mean**2, 0)
        variance += PARAMS.min_trait_deviations[trait] ** 2 * inflation
        means[trait], summary.inverse_deviations[trait] = mean, 1 / math.sqrt(variance)


@kernel
def _get_years_since_release(item: ItemRecord, time: float) -> float:
    return max(1972 + time * (1 / _YEAR) - item.release_year, 1) if item.release_year else 1.0


@kernel
def _get_traits(item: ItemRecord, time: float) -> tuple[float, float, float]:
    log_age = fast_log(_get_years_since_release(item, time))
    return fast_log(1 + item.weighted_count), item.rating_bias, log_age


@kernel
def _compare_titles(
    items: Array[ItemRecord], history: History, item: ItemRecord, values: Array[float]
) -> None:
    weight = 1.0
    for steps_back in range(min(history.length, PARAMS.title_history_length)):
        if items[history.items[steps_back]].first_word_digest == item.first_word_digest:
            values[ids.SAME_WORD] = max(values[ids.SAME_WORD], weight)
        weight *= PARAMS.history_decay


@kernel
def _compute_pair_features(
    state: ModelState, user: UserRecord, context: UserContext, candidate: Candidate
) -> None:
    """Write what this user has done with this item, and has stated of its categories."""
    row, values, time = candidate.item, candidate.features, context.time
    item = state.items[row]
    candidate.stated_score = 0
    if user.has_stated:
        sign = context.preferences.item_mean.stated_sign * item.category_count
        candidate.stated_score = PARAMS.stated_weight * min(max(sign, -1), 1)
    if context.allows_repeats:
        seen = hash_map.find(state.seen_items, user.seen_items, row)
        if seen.count < 0:
            candidate.stated_score += PARAMS.disliked_item_score
        elif seen.key:
            history_features.describe_repeats(user, seen, context, values)
    shown = hash_map.find(state.shown_items, user.shown_items, row)
    if shown.long_exposure > 0:
        short_exposure, long_exposure = fatigue.get_decayed_exposure(shown, time)
        values[ids.SHOWN_TODAY], values[ids.SHOWN_LATELY] = 1 + short_exposure, 1 + long_exposure
        values[ids.SHOWN_TIME] = 1 / (1 + abs(time - shown.time))
