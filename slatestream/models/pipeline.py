"""From a user to a slate: context, retrieval, features, ranking, Thompson draw, selection.

Each stage takes its inputs first and the buffer that it writes last.
"""

from typing import NamedTuple

from slatestream.jit import Array, RawArray, entry, kernel
from slatestream.models.embeddings import content, latent_cross, long_term, recurrences
from slatestream.models.preferences import dirichlet, dislikes, facets
from slatestream.models.ranking import (
    complements,
    ctr_ranker,
    features,
    implicit_ranker,
    objectives,
    thompson,
)
from slatestream.models.reranking import calibration, priors, submodular
from slatestream.models.retrieval import baskets, eligibility, rule_sources, sequence_knn
from slatestream.models.retrieval import candidates as sources
from slatestream.models.retrieval import scan as retrieval
from slatestream.models.statistics import cooccurrence, repeats
from slatestream.models.trace import Trace, copy_trace
from slatestream.state.model_state import ModelState
from slatestream.state.rules import CompiledRules
from slatestream.state.schema.common import ContextSlots
from slatestream.state.schema.users import UserRecord
from slatestream.state.user_context import UserContext
from slatestream.state.workspace import Workspace

# What a request's `listed_items` are: none, as all are scanned; a search's results; its own.
SCAN, SEARCH, RERANK = range(3)


class Options(NamedTuple):
    """What the slates of one call share."""

    k: int
    diversity: float
    exploration: float
    novelty: float
    excluded_items: RawArray
    rules: CompiledRules
    listed_items: RawArray
    mode: int


def run_pipeline(
    state: ModelState, workspace: Workspace, request_count: int, options: Options, is_traced: bool
) -> Trace | None:
    """Answer the first of `workspace.requests`, each in `k` slots of `workspace.picks`.

    If `is_traced`, there must be one request, and its trace is returned.
    """
    _make_slates(state, workspace, request_count, *options)
    return copy_trace(state, workspace, options.rules) if is_traced else None


@kernel
def build_user_context(
    state: ModelState,
    user: UserRecord,
    time: float,
    seed: int,
    ignored_slate: int,
    context_slots: ContextSlots,
    requested_repeats: int,
    context: UserContext,
) -> None:
    """Write all that is known of the user at `time`, without one slate's early clicks."""
    context.time, context.seed, history = time, seed, context.history
    context.allows_repeats = repeats.are_allowed(state, requested_repeats)
    recurrences.load_history(user, time, ignored_slate, history)
    recurrences.compute_query(state, history, context.query)
    latent_cross.apply_context(state, context_slots, context.query)
    sequence_knn.score_neighbors(state, user, history, context.neighbors)
    dirichlet.infer_preferences(
        state, user, ignored_slate, seed, context_slots, context.preferences
    )
    dirichlet.count_recent_categories(state, user, history, context.preferences)
    long_term.summarize_history(state, user, history, context.long_term)
    dislikes.infer_repulsions(state, user, context.long_term, context.preferences)
    facets.build_profile(state, context.long_term, context.facet_profile)
    cooccurrence.select_anchors(state, history, context.anchors)
    content.build_profile(state, history, context.content_profile)
    features.summarize_traits(state.items, history, time, context.traits)


@entry
def _make_slates(
    state: ModelState,
    workspace: Workspace,
    request_count: int,
    k: int,
    diversity: float,
    exploration: float,
    novelty: float,
    excluded_items: Array[int],
    rules: CompiledRules,
    listed_items: Array[int],
    mode: int,
) -> None:
    context, eligible, scan = workspace.context, workspace.eligibility, workspace.scan
    pool, selection, scratch = workspace.candidates, workspace.selection, workspace.ranker_scratch
    has_basket, votes = len(rules.basket) > 0, workspace.basket_votes
    for index in range(request_count):
        request = workspace.requests[index]
        user, time, seed = state.users[request.user], request.time, request.seed
        build_user_context(state, user, time, seed, 0, rules.context_slots, rules.repeats, context)
        eligibility.reset_for_user(state, user, context.allows_repeats, eligible)
        eligibility.apply_filter(excluded_items, rules.is_allowed, eligible)
        retrieval.list_eligible_items(state, eligible, mode == SCAN, listed_items, scan)
        retrieval.score_items(state.item_embeddings, context.query, scan)
        calibration.weigh_tastes(state, context, diversity, not has_basket)
        if mode == RERANK:
            sources.clear_candidates(pool)
            for item in listed_items:
                sources.add_candidate(state, eligible, item, sources.REQUEST, pool)
        else:
            rule_sources.compute_lifts(state, rules, scan)
            fresh_share = exploration * (not has_basket)
            sources.generate_candidates(state, user, context, eligible, scan, k, fresh_share, pool)
            sources.add_favorites(state, context, eligible, scan, k, pool)
            if has_basket:
                baskets.count_votes(state, rules.basket, votes)
                complements.add_voted_items(state, eligible, votes, k, pool)
            rule_sources.add_rule_candidates(state, eligible, scan, rules, k, pool)

        while True:  # it repeats only if `max_per` has left the slate short
            candidates = pool.records[: pool.count]
            features.compute_features(state, user, context, scan, candidates)
            implicit_ranker.score_candidates(
                state.implicit_ranker, context.request_features, candidates, scratch
            )
            if has_basket:
                complements.score_candidates(state, votes, candidates)
            else:
                ctr_ranker.score_candidates(state, user, candidates, scratch)
            thompson.draw_exploration(state, context, exploration, k, candidates)
            objectives.score_candidates(state, rules, exploration, seed, candidates)
            priors.score_novelty(state, novelty, candidates)
            loss = 0.0
            if state.totals.impression_count:
                loss = ctr_ranker.estimate_redundancy_loss(state.rankers, scratch)
            submodular.assign_groups(state, context, diversity, loss, candidates, selection)
            picks = workspace.picks[index * k : (index + 1) * k]
            request.pick_count = submodular.select_greedily(pool, rules, selection, picks)
            missing_count = (k - request.pick_count) * (mode != RERANK)
            if not rule_sources.add_within_caps(scan, rules, 1, missing_count, pool):
                break
