"""The weights w_c with which the submodular term calibrates a slate to its user (Steck, 2018).

    w_c = scale · KL · p_c · max(log(p_c / g_c), 0)

p is the user's diffused Dirichlet posterior, g the site's weights, and KL the sum of the last two
factors over all categories. So a taste gets a share of the slate by how much it sets the user
apart, and a user who is like everyone else is left to the ranker. Within a session, p leans toward
the categories of the latest items. A stated dislike cancels w_c.
"""

from typing import NamedTuple

from slatestream.jit import Array, kernel
from slatestream.models.numerics import fast_log
from slatestream.models.preferences.categories import get_listed_rows
from slatestream.models.reranking import clusters
from slatestream.models.retrieval.candidates import TASTE
from slatestream.state.model_state import ModelState
from slatestream.state.user_context import DIRECTION_COUNT, UserContext
from slatestream.state.watermark import HOUR
from slatestream.state.workspace import Candidate


class Hyperparameters(NamedTuple):
    session_scale: float = 13.0
    return_scale: float = 28.0
    half_gap: float = HOUR
    """After this time since the user's last event, the two scales count alike."""
    recent_share: float = 0.8
    """Of p within a session, for the latest items' categories."""
    max_divergence: float = 1.2
    """A higher KL counts as this, and so does a higher term of it."""
    cluster_share: float = 0.06
    """g_c of a cluster of items that have no categories."""
    cluster_scale: float = 0.35
    """A cluster is a less certain taste than a category."""
    max_deficit: float = 1.2
    """In log probability, below the best candidate."""
    restored_share: float = 0.9
    max_penalty: float = 0.1
    """An item that loses more for being like the user's dislikes is not restored."""
    final_share: float = 0.05
    """Of w_c that remains with many impressions."""
    half_decay_examples: float = 2500.0
    """After the click ranker has learned these, w_c has fallen halfway to that."""


PARAMS = Hyperparameters()


@kernel
def get_personal_diversity(state: ModelState, diversity: float) -> float:
    """Return the part of `diversity` that calibrates."""
    return min(diversity, 1.0) * state.settings.has_personal_weights


@kernel
def get_remaining_share(state: ModelState) -> float:
    """Return the share of every w_c that the click ranker has not yet taken over."""
    initial_share = 1 / (1 + state.totals.closed_count / PARAMS.half_decay_examples)
    return PARAMS.final_share + (1 - PARAMS.final_share) * initial_share


@kernel
def weigh_tastes(
    state: ModelState, context: UserContext, diversity: float, is_personal: bool
) -> None:
    """Write w_c for the categories and clusters of `context`, or 0 unless `is_personal`."""
    weight = get_personal_diversity(state, diversity) * get_remaining_share(state) * is_personal
    _weigh_categories(context, weight)
    if diversity > 0:
        clusters.cluster_history(state, context.long_term, context.clusters)
    _weigh_clusters(context, weight)


@kernel
def limit_deficits(context: UserContext, weight: float, candidates: Array[Candidate]) -> None:
    """Write each `taste_bonus`: most of what a returning user's favorite lacks past `max_deficit`.

    The ranker can rule a whole taste out because the last session had another, and no w_c that is
    safe elsewhere would bring it back.
    """
    best_relevance, share = -1e30, weight * PARAMS.restored_share * get_return_share(context)
    for candidate in candidates:
        best_relevance = max(best_relevance, candidate.relevance)
    for candidate in candidates:
        is_favorite = candidate.sources & TASTE and candidate.dislike_score > -PARAMS.max_penalty
        deficit = best_relevance - PARAMS.max_deficit - candidate.relevance
        is_restored = is_favorite and deficit > 0 and candidate.stated_score >= 0
        candidate.taste_bonus = share * deficit if is_restored else 0.0


@kernel
def _weigh_categories(context: UserContext, weight: float) -> None:
    categories, rows = context.preferences.categories, get_listed_rows(context.preferences)
    recent_share = PARAMS.recent_share * (1 - get_return_share(context))
    recent_total = divergence = 0.0
    for row in rows:
        recent_total += categories[row].recent_share
    recent_scale = recent_share / max(recent_total, 1)
    for row in rows:
        entry = categories[row]
        share = (
            1 - recent_scale * recent_total
        ) * entry.diffused + recent_scale * entry.recent_share
        entry.slate_weight = _compute_term(share, entry.global_weight)
        entry.slate_weight *= 1 + min(entry.stated_sign, 0)
        divergence += entry.slate_weight
    for row in rows:
        categories[row].slate_weight *= weight * _get_scale(context, divergence)


@kernel
def _weigh_clusters(context: UserContext, weight: float) -> None:
    shares, weights, divergence = context.clusters.shares, context.clusters.slate_weights, 0.0
    for cluster in range(DIRECTION_COUNT + 1):
        weights[cluster] = _compute_term(shares[cluster], PARAMS.cluster_share)
        divergence += weights[cluster]
    scale = weight * PARAMS.cluster_scale * _get_scale(context, divergence)
    for cluster in range(DIRECTION_COUNT + 1):
        weights[cluster] *= scale


@kernel
def _compute_term(share: float, site_share: float) -> float:
    log_lift = fast_log((share + 1e-9) / (site_share + 1e-9))
    return min(share * max(log_lift, 0), PARAMS.max_divergence)


@kernel
def get_return_share(context: UserContext) -> float:
    """Return 0 within a session, rising to 1 for a user who has been away."""
    return context.history.gap / (context.history.gap + PARAMS.half_gap)


@kernel
def _get_scale(context: UserContext, divergence: float) -> float:
    scale_range = PARAMS.return_scale - PARAMS.session_scale
    scale = PARAMS.session_scale + get_return_share(context) * scale_range
    return scale * min(divergence, PARAMS.max_divergence)
