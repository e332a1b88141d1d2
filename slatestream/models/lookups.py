"""Compiled reads that need only some of the pipeline's stages."""

from slatestream.jit import Array, entry
from slatestream.models.embeddings import latent_cross, recurrences
from slatestream.models.preferences import conversion, dirichlet
from slatestream.models.ranking import ratings
from slatestream.models.reranking import pins
from slatestream.models.retrieval import caps, eligibility, rule_sources, sequence_knn, similarity
from slatestream.models.retrieval import scan as retrieval
from slatestream.models.statistics import repeats, trends
from slatestream.state.model_state import LEARNED_REPEATS, ModelState
from slatestream.state.rules import CompiledRules
from slatestream.state.schema.users import UNKNOWN_USER_ROW
from slatestream.state.user_context import Preferences, UserContext
from slatestream.state.workspace import Eligibility, Pick, Scan, Workspace


@entry
def list_items(
    state: ModelState,
    workspace: Workspace,
    user_row: int,
    excluded_items: Array[int],
    rules: CompiledRules,
    found_items: Array[int],
    is_exhaustive: bool,
) -> None:
    """List in `workspace.scan` the items that a user and a request allow, with their lifts."""
    eligible, allows_repeats = workspace.eligibility, repeats.are_allowed(state, rules.repeats)
    eligibility.reset_for_user(state, state.users[user_row], allows_repeats, eligible)
    eligibility.apply_filter(excluded_items, rules.is_allowed, eligible)
    retrieval.list_eligible_items(state, eligible, is_exhaustive, found_items, workspace.scan)
    rule_sources.compute_lifts(state, rules, workspace.scan)


@entry
def filter_eligible(
    state: ModelState, user_row: int, item_rows: Array[int], eligible: Eligibility
) -> int:
    """Move the `item_rows` that the user may be recommended to the front, and count them."""
    allows_repeats = repeats.are_allowed(state, LEARNED_REPEATS)
    eligibility.reset_for_user(state, state.users[user_row], allows_repeats, eligible)
    count = 0
    for item_row in item_rows:
        item_rows[count] = item_row
        count += eligibility.is_available(state, eligible, item_row)
    return count


@entry
def score_by_trend(state: ModelState, scan: Scan) -> None:
    for index in range(scan.count):
        item = state.items[scan.items[index]]
        count = trends.get_decayed_count(item, state.totals, trends.TRENDING)
        scan.scores[index] = count if item.weighted_count else 0


@entry
def score_by_similarity(state: ModelState, workspace: Workspace, item: int) -> None:
    """Score the items in `workspace.scan` by how like `item` they are."""
    user, history = state.users[UNKNOWN_USER_ROW], workspace.context.history
    neighbors = workspace.context.neighbors
    recurrences.load_history(user, 0.0, 0, history)
    history.length, history.items[0], history.feedback_weights[0] = 1, item, 1
    sequence_knn.score_neighbors(state, user, history, neighbors)
    similarity.score_similarity(state, item, neighbors, workspace.item_categories, workspace.scan)


@entry
def select_in_order(rules: CompiledRules, ranked_items: Array[int], picks: Array[Pick]) -> int:
    """Fill `picks` with the first items that fit the caps. This page's pinned ones must lead."""
    caps.reset_counts(rules)
    count = pinned_count = 0
    for index, item in enumerate(ranked_items):
        if count == len(picks):
            break
        is_pinned = index == pinned_count and 0 <= pins.get_pinned_position(rules, item) < len(
            picks
        )
        if is_pinned or caps.has_capacity(rules, item, 1):
            caps.count_item(rules, item)
            picks[count].item, picks[count].candidate = item, index
            count, pinned_count = count + 1, pinned_count + is_pinned
    pins.move_into_position(rules, pinned_count, picks[:count])
    return count


@entry
def compute_query(
    state: ModelState, user_row: int, time: float, rules: CompiledRules, context: UserContext
) -> None:
    """Write `context.history` and `context.query` alone."""
    recurrences.load_history(state.users[user_row], time, 0, context.history)
    recurrences.compute_query(state, context.history, context.query)
    latent_cross.apply_context(state, rules.context_slots, context.query)


@entry
def predict_rating(state: ModelState, workspace: Workspace, user_row: int, item_row: int) -> float:
    """Return the expected rating as a share of the scale. An `item_row` of -1 is unknown."""
    scratch = workspace.rating_scratch
    item = state.items[item_row] if item_row >= 0 else scratch.unknown_item
    return ratings.predict_stars(state, state.users[user_row], item, scratch) / ratings.MAX_STARS


@entry
def estimate_conversion(state: ModelState, row: int) -> tuple[float, float]:
    """Return an item's purchases per click, and the value of one."""
    value = conversion.estimate_value(state.totals, state.items[row])
    return conversion.estimate_rate(state, row), value


@entry
def infer_preferences(state: ModelState, user_row: int, preferences: Preferences) -> None:
    """Write the user's weights for every category."""
    user = state.users[user_row]
    dirichlet.infer_preferences(state, user, 0, 0, preferences.context_slots, preferences)
    for row in range(state.totals.category_count):
        dirichlet.get_preference(state, user, row, preferences)
