"""What an impression changes, and how a click finds its impression."""

from slatestream.jit import Array, kernel
from slatestream.models import pipeline
from slatestream.models.actions import Action
from slatestream.models.numerics import fill_zeros, splitmix64
from slatestream.models.preferences import fatigue
from slatestream.models.preferences.categories import add_to_categories, average_over_categories
from slatestream.models.ranking import features, implicit_ranker, join
from slatestream.models.retrieval import candidates as sources
from slatestream.models.retrieval import eligibility
from slatestream.models.retrieval import scan as retrieval
from slatestream.models.statistics import bots
from slatestream.state import hash_map, impression_log
from slatestream.state.dirty import edit
from slatestream.state.impression_log import NO_LOCATION
from slatestream.state.model_state import LEARNED_REPEATS, ModelState
from slatestream.state.schema.features import KNOT_COUNT, LEVELS_PER_KNOT, OVERLAP
from slatestream.state.schema.users import ShownItem, UserRecord
from slatestream.state.workspace import Workspace

UNJOINED, JOINED, AWAITING_IMPRESSION = range(3)  # outcomes of `join_interaction`


@kernel
def retrieve_for_event(
    state: ModelState, workspace: Workspace, user: UserRecord, action: Action, ignored_slate: int
) -> None:
    """Write the context and the scan that a request just before `action` would have had."""
    totals, context, scan = state.totals, workspace.context, workspace.scan
    seed = splitmix64(state.settings.seed, totals.click_count + totals.rating_count)
    pipeline.build_user_context(
        state,
        user,
        action.time,
        seed,
        ignored_slate,
        action.context_slots,
        LEARNED_REPEATS,
        context,
    )
    eligibility.reset_for_user(state, user, context.allows_repeats, workspace.eligibility)
    retrieval.list_eligible_items(
        state, workspace.eligibility, False, totals.recent_items[:0], scan
    )
    retrieval.score_items(state.item_embeddings, context.query, scan)


@kernel
def apply_impression(
    state: ModelState,
    workspace: Workspace,
    user: UserRecord,
    action: Action,
    shown_items: Array[Action],
    is_counted: bool,
    updates_shared_state: bool,
) -> None:
    is_sampled = updates_shared_state and join.is_sampled(state, action, len(shown_items))
    if is_sampled:
        _score_shown_items(state, workspace, user, action, shown_items)
    state.totals.impression_count += is_counted
    if is_counted and action.scenario:
        edit(state.scenarios[action.scenario]).impression_count += 1
        state.scenarios[action.scenario].shown_count += len(shown_items)
    state.totals.unlearned_counts[bots.UNSAMPLED_IMPRESSION] += (
        updates_shared_state and not is_sampled
    )
    fill_zeros(workspace.item_categories, state.totals.category_count)
    for index, shown_item in enumerate(shown_items):
        shown = hash_map.find_or_add(state.shown_items, user.shown_items, shown_item.item)
        fatigue.add_exposure(shown, action.time, int(shown_item.value))
        if is_counted:
            item = edit(state.items[shown_item.item])
            item.shown_count += 1
            item.exposure_count += updates_shared_state
            _store_item_impression(state, workspace, user, shown_item, shown, index, is_sampled)
    for interaction in user.history:
        if interaction.awaited_slate == action.slate:
            interaction.awaited_slate = 0


@kernel
def join_interaction(
    state: ModelState,
    workspace: Workspace,
    user: UserRecord,
    one_action: Array[Action],
    is_positive: bool,
    updates_shared_state: bool,
) -> int:
    """Label the impression that a click or rating belongs to, or store it for that impression."""
    action = one_action[0]
    shown = hash_map.find(state.shown_items, user.shown_items, action.item)
    location = join.find_match(state, shown, action, False)
    is_joined = location != NO_LOCATION
    if is_positive and is_joined and not impression_log.get_impression(state, location).is_clicked:
        join.label_as_clicked(state, location, action, workspace.ranker_scratch)
    elif is_positive and action.slate:
        is_first = not is_joined and join.find_match(state, shown, action, True) == NO_LOCATION
        if is_first and updates_shared_state and join.is_sampled(state, action, 1):
            _score_shown_items(state, workspace, user, action, one_action)
            location = join.open_pending(state, user, action.user, workspace.candidates.records[0])
        else:
            shown = hash_map.find_or_add(state.shown_items, user.shown_items, action.item)
            location = impression_log.add_unsampled(state, shown)
        position = join.FIRST_CLICK if is_first else join.FURTHER_CLICK
        join.write_impression(state, location, action, position)
        return JOINED if is_joined else AWAITING_IMPRESSION
    return JOINED if is_joined else UNJOINED


@kernel
def _score_shown_items(
    state: ModelState,
    workspace: Workspace,
    user: UserRecord,
    action: Action,
    shown_items: Array[Action],
) -> None:
    """Make the shown items the candidates, as they stood before any click on this slate."""
    context, pool = workspace.context, workspace.candidates
    retrieve_for_event(state, workspace, user, action, action.slate)
    sources.clear_candidates(pool)
    for shown_item in shown_items:
        sources.append_candidate(pool, shown_item.item, sources.REQUEST)
    candidates = pool.records[: pool.count]
    features.compute_features(state, user, context, workspace.scan, candidates)
    implicit_ranker.score_candidates(
        state.implicit_ranker, context.request_features, candidates, workspace.ranker_scratch
    )


@kernel
def _store_item_impression(
    state: ModelState,
    workspace: Workspace,
    user: UserRecord,
    shown_item: Action,
    shown: ShownItem,
    candidate_index: int,
    is_sampled: bool,
) -> None:
    location = click_location = join.find_match(state, shown, shown_item, True)
    # A pending early click has the features from before that click, so its row is the one to keep.
    if not (is_sampled and click_location > 0):
        if click_location != NO_LOCATION:
            join.write_impression(state, click_location, shown_item, join.JOINED_CLICK)
        if is_sampled:
            candidate = workspace.candidates.records[candidate_index]
            location = join.open_pending(state, user, shown_item.user, candidate)
        else:
            location = impression_log.add_unsampled(state, shown)
    join.write_impression(state, location, shown_item, int(shown_item.value))
    if is_sampled:
        item, counts = state.items[shown_item.item], workspace.item_categories
        overlap = min(average_over_categories(item, counts) * item.category_count, KNOT_COUNT - 1)
        pending = edit(impression_log.get_pending(state, location))
        pending.features[OVERLAP] = int(LEVELS_PER_KNOT * overlap)
        add_to_categories(item, 1.0 * item.category_count, counts)
    if click_location != NO_LOCATION:
        join.label_as_clicked(state, location, shown_item, workspace.ranker_scratch)
