"""The items worth ranking for a request, from several sources."""

import math
from typing import NamedTuple

from slatestream.jit import Array, kernel
from slatestream.models.embeddings import content
from slatestream.models.numerics import draw_normal, fast_log, splitmix64
from slatestream.models.preferences import dirichlet, facets, fatigue
from slatestream.models.preferences.categories import average_over_categories, get_listed_rows
from slatestream.models.retrieval import personal
from slatestream.models.retrieval.eligibility import is_eligible
from slatestream.models.retrieval.scan import build_histogram, select_top_k
from slatestream.models.statistics import sessions
from slatestream.state import hash_map
from slatestream.state.model_state import ModelState
from slatestream.state.schema.sizes import NEWEST_ITEM_COUNT, RECENT_ITEM_COUNT
from slatestream.state.schema.users import UserRecord
from slatestream.state.user_context import DIRECTION_COUNT, UserContext
from slatestream.state.workspace import (
    Candidates,
    Eligibility,
    Scan,
    clear_positions,
    get_position,
    set_position,
)

SOURCE_NAMES = (
    "state",
    "transitions",
    "trends",
    "history",
    "text",
    "appeal",
    "fresh",
    "request",
    "taste",
    "properties",
    "rules",
    "baskets",
)
"""As explanations report them, by the bits below."""
QUERY, KNN, TRENDS, HISTORY, CONTENT, CTR, FRESH, REQUEST, TASTE = (1 << bit for bit in range(9))
PROPERTIES, RULES, BASKETS = (1 << bit for bit in range(9, 12))


class Hyperparameters(NamedTuple):
    query_count: int = 50
    """The least number of candidates by retrieval score. A long slate gets more."""
    start_query_count: int = 80
    """The same at a session's start, where the query says less."""
    max_surplus: int = 100
    """A slate of k gets k more of those, up to this."""
    knn_count: int = 24
    repeat_count: int = 64
    """Of the user's whole history, where repeats are allowed."""
    history_count: int = 16
    """Of their latest items, likewise."""
    favorite_group_count: int = 3
    favorite_count: int = 10
    """Of each of those categories or clusters. A long slate gets more."""
    min_favorite_weight: float = 1.2
    """One with a lower w_c would hardly change the slate, so it is not searched."""
    content_count: int = 24
    facet_count: int = 24
    facet_retrieval_weight: float = 0.25
    """Of the retrieval score, beside that of the properties, in choosing those."""
    ctr_count: int = 96
    fresh_pool_sizes: tuple[int, int, int, int] = (4, 16, 64, NEWEST_ITEM_COUNT)
    """One item is drawn from each of these numbers of the newest."""
    stated_weight: float = 2.0
    """This and the rest are the weights of the rough click score, on the probit scale."""
    preference_weight: float = 0.1
    retrieval_weight: float = 0.2
    """It applies only before the first impression."""
    lift_weight: float = 0.45
    exposure_penalty: float = 0.2
    seen_penalty: float = 0.5


PARAMS = Hyperparameters()


@kernel
def clear_candidates(candidates: Candidates) -> None:
    candidates.count = 0
    clear_positions(candidates.positions)


@kernel
def append_candidate(candidates: Candidates, item: int, source: int) -> None:
    """Add an item that is not yet a candidate, whether or not it is eligible."""
    candidate = candidates.records[candidates.count]
    candidate.item, candidate.sources = item, source
    set_position(candidates.positions, item, candidates.count)
    candidates.count += 1


@kernel
def add_candidate(
    state: ModelState, eligibility: Eligibility, item: int, source: int, candidates: Candidates
) -> None:
    """Add an item if it is eligible, or add `source` to it if it is a candidate already."""
    position = get_position(candidates.positions, item)
    if position >= 0:
        candidates.records[position].sources |= source
    elif is_eligible(state, eligibility, item):
        append_candidate(candidates, item, source)


@kernel
def generate_candidates(
    state: ModelState,
    user: UserRecord,
    context: UserContext,
    eligibility: Eligibility,
    scan: Scan,
    k: int,
    exploration: float,
    candidates: Candidates,
) -> None:
    """Write at least `k` candidates, if `scan` holds as many."""
    totals, scores, top_items = state.totals, candidates.source_scores, candidates.top_items
    clear_candidates(candidates)
    is_start = sessions.is_between_sessions(context.history)
    query_count = PARAMS.start_query_count if is_start else PARAMS.query_count
    query_count = max(query_count, k + min(k, PARAMS.max_surplus))
    top_count = select_top_k(
        scan.items, scan.scores, scan.count, scan.histogram, query_count, top_items
    )
    for item in top_items[:top_count]:
        add_candidate(state, eligibility, item, QUERY, candidates)

    neighbors, voted_items, voted_count = context.neighbors, candidates.source_items, 0
    for index in range(neighbors.voted_count):
        item = voted_items[voted_count] = neighbors.voted_items[index]
        scores[voted_count] = fast_log(neighbors.scores[item + 1].knn_score)
        voted_count += is_eligible(state, eligibility, item)
    add_top_k(state, eligibility, voted_items, voted_count, PARAMS.knn_count, KNN, candidates)

    for index in range(min(totals.click_count + totals.rating_count, RECENT_ITEM_COUNT)):
        add_candidate(state, eligibility, totals.recent_items[index], TRENDS, candidates)

    if context.allows_repeats:
        for index in range(min(context.history.length, PARAMS.history_count)):
            add_candidate(state, eligibility, context.history.items[index], HISTORY, candidates)
        count = personal.list_repeats(state, user, eligibility, candidates)
        add_top_k(state, eligibility, voted_items, count, PARAMS.repeat_count, HISTORY, candidates)

    if context.content_profile.squared_norm > 0:
        for index in range(scan.count):
            vector = state.item_contents[scan.items[index]].vector
            scores[index] = content.compute_cosine(context.content_profile.vector, vector)
        count = PARAMS.content_count
        add_top_k(state, eligibility, scan.items, scan.count, count, CONTENT, candidates)

    if context.facet_profile.listed_count:
        for index in range(scan.count):
            scores[index] = facets.score_item(state, context.facet_profile, scan.items[index])
            scores[index] += PARAMS.facet_retrieval_weight * scan.scores[index]
        count = PARAMS.facet_count
        add_top_k(state, eligibility, scan.items, scan.count, count, PROPERTIES, candidates)
    if totals.impression_count or user.has_stated:
        _estimate_ctr_scores(state, user, context, scan, exploration, candidates)
        count = max(PARAMS.ctr_count, k)
        add_top_k(state, eligibility, scan.items, scan.count, count, CTR, candidates)

    if exploration > 0 and totals.item_count:
        item = splitmix64(context.seed, -1) % totals.item_count
        add_candidate(state, eligibility, item, FRESH, candidates)
        for pool_size in PARAMS.fresh_pool_sizes:
            age = splitmix64(context.seed, -pool_size) % min(
                totals.initialized_item_count, pool_size
            )
            slot = (totals.initialized_item_count - 1 - age) % NEWEST_ITEM_COUNT
            add_candidate(state, eligibility, state.newest_items[slot].item, FRESH, candidates)


@kernel
def add_favorites(
    state: ModelState,
    context: UserContext,
    eligibility: Eligibility,
    scan: Scan,
    k: int,
    candidates: Candidates,
) -> None:
    """Add the best scanned items of the categories and clusters that weigh most in the slate.

    A cluster costs a scan, so it is searched only at a session's start.
    """
    preferences, items = context.preferences, candidates.source_items
    category_count = preferences.listed_count
    is_start = sessions.is_between_sessions(context.history)
    weights, group_count = candidates.group_weights, category_count + DIRECTION_COUNT * is_start
    for index, row in enumerate(get_listed_rows(preferences)):
        weights[index] = preferences.categories[row].slate_weight
    for cluster in range(DIRECTION_COUNT):
        weights[category_count + cluster] = context.clusters.slate_weights[cluster]
    top_count = PARAMS.favorite_count + min(k // 4, PARAMS.max_surplus)
    for _ in range(PARAMS.favorite_group_count):
        group, weight = -1, PARAMS.min_favorite_weight
        for row in range(group_count):
            if weights[row] > weight:
                group, weight = row, weights[row]
        if group < 0:
            return
        weights[group] = 0
        if group < category_count:
            count = personal.list_category(state, scan, preferences.listed_rows[group], candidates)
        else:
            centers = context.clusters.centers
            count = personal.list_cluster(state, scan, centers, group - category_count, candidates)
        add_top_k(state, eligibility, items, count, top_count, TASTE, candidates)


@kernel
def add_top_k(
    state: ModelState,
    eligibility: Eligibility,
    items: Array[int],
    item_count: int,
    k: int,
    source: int,
    candidates: Candidates,
) -> None:
    """Add the `k` best of `items`, by `candidates.source_scores`."""
    scores, histogram, top_items = (
        candidates.source_scores,
        candidates.histogram,
        candidates.top_items,
    )
    build_histogram(scores, item_count, histogram)
    for item in top_items[: select_top_k(items, scores, item_count, histogram, k, top_items)]:
        add_candidate(state, eligibility, item, source, candidates)


@kernel
def _estimate_ctr_scores(
    state: ModelState,
    user: UserRecord,
    context: UserContext,
    scan: Scan,
    exploration: float,
    candidates: Candidates,
) -> None:
    """Write a rough click score for each scanned item. It needs no earlier clicks on the item."""
    preferences, category_scores = context.preferences, candidates.category_scores
    unlisted_log_lift = -fast_log(1 + preferences.click_total / dirichlet.PARAMS.concentration)
    for row in get_listed_rows(preferences):
        entry = preferences.categories[row]
        log_lift = fast_log(entry.diffused / max(entry.global_weight, 1e-30)) - unlisted_log_lift
        category_scores[row] = (
            entry.ctr_mean
            + exploration * entry.ctr_draw
            + PARAMS.stated_weight * entry.stated_sign
            + PARAMS.preference_weight * log_lift
        )
    for index in range(scan.count):
        row = scan.items[index]
        item = state.items[row]
        error = (
            exploration * math.sqrt(item.ctr_bias.variance) * abs(draw_normal(context.seed, row))
        )
        score = item.ctr_bias.mean + error + item.static_ctr_score
        score += average_over_categories(item, category_scores)
        if scan.has_lifts:
            score += PARAMS.lift_weight * scan.lifts[index]
        if state.totals.impression_count == 0:
            score += PARAMS.retrieval_weight * scan.scores[index]
        shown = hash_map.find(state.shown_items, user.shown_items, row)
        if shown.key:
            score -= PARAMS.exposure_penalty * fatigue.get_decayed_exposure(shown, context.time)[1]
            seen = hash_map.find(state.seen_items, user.seen_items, row)
            if seen.key:
                age = abs(context.time - seen.time) / fatigue.PARAMS.long_time_constant
                score -= PARAMS.seen_penalty / (1 + age)
        candidates.source_scores[index] = score
    for row in get_listed_rows(preferences):
        category_scores[row] = 0
