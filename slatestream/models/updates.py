"""What each event changes, in compiled code. `engine/ingestion.py` makes the actions."""

from typing import NamedTuple

from slatestream.jit import Array, entry, kernel
from slatestream.limits import MAX_CATEGORIES
from slatestream.models import impression_updates, item_updates
from slatestream.models.actions import IMPRESSION, ITEM, PURCHASE, RATING, STATEMENT, USER, Action
from slatestream.models.embeddings import batches, item_states, recurrences
from slatestream.models.impression_updates import AWAITING_IMPRESSION, JOINED, UNJOINED
from slatestream.models.preferences import conversion, dirichlet, facets
from slatestream.models.preferences.categories import DENSE_CATEGORY_COUNT
from slatestream.models.ranking import (
    candidate_lists,
    ctr_ranker,
    features,
    implicit_ranker,
    join,
    ratings,
)
from slatestream.models.retrieval import baskets, sequence_knn
from slatestream.models.retrieval import candidates as sources
from slatestream.models.statistics import bots, cooccurrence, repeats, sessions, trends
from slatestream.state import expiry, hash_map, profiles, watermark
from slatestream.state.dirty import edit
from slatestream.state.history import get_interaction
from slatestream.state.model_state import ModelState
from slatestream.state.schema.items import ItemRecord
from slatestream.state.schema.users import AWAITS_PURCHASE, PURCHASED, RATED, SeenItem, UserRecord
from slatestream.state.workspace import Workspace, get_position


class Hyperparameters(NamedTuple):
    max_dislike_share: float = 0.4
    """A rating of this share of the scale, or less, is a dislike."""
    dislike_weight: float = 0.7
    """In shared state: to other users, a dislike still says that the item draws attention."""


PARAMS = Hyperparameters()
type SlotCounts = tuple[int, int, int, int]
_NO_SLOTS = (0, 0, 0, 0)


@entry
def initialize_rankers(state: ModelState, decay_factor: float) -> None:
    """Give blank weights their priors. A `decay_factor` of 1 leaves the others as they are."""
    implicit_ranker.initialize_weights(edit(state.implicit_ranker), state.settings.seed)
    ctr_ranker.decay_weights(edit(state.rankers), decay_factor)


@entry
def refresh_category_totals(state: ModelState) -> None:
    """Compute them if the state has none, or has them for other settings."""
    dirichlet.refresh_totals(state, 0)


@entry
def apply_actions(
    state: ModelState, workspace: Workspace, actions: Array[Action], index: int, is_learned: bool
) -> tuple[int, SlotCounts, bool]:
    """Apply `actions` from `index` on. Unless `is_learned`, only their user changes.

    It stops early if an arena must grow or a training step is due. Returns the next index, the
    slots that each arena must reserve, and whether a step is due.
    """
    totals, scratch = state.totals, workspace.ranker_scratch
    while index < len(actions):
        action = actions[index]
        length = int(action.value) if action.kind == IMPRESSION else 0
        slot_counts = _get_required_capacities(state, action, length)
        if max(slot_counts):
            return index, slot_counts, False
        index += 1 + length
        if action.kind == ITEM:
            item_updates.touch_item(state, action.item, action.time, action.time, True, scratch)
            dirichlet.refresh_totals(state, DENSE_CATEGORY_COUNT)
            continue
        user = edit(state.users[action.user])
        if action.kind == STATEMENT:
            profiles.set_statement(state, user, action.item, int(action.value), is_learned)
            continue
        if is_learned and action.kind != USER:
            watermark.advance(totals.watermark, action.time, action.user, watermark.HOUR, False)
            join.advance_clock(state, action, scratch)
        expiry.postpone_expiry(user, totals.watermark, action.time)
        user.affinity_scale = max(user.affinity_scale, 1)
        if action.kind == USER:
            dirichlet.refresh_totals(state, DENSE_CATEGORY_COUNT * is_learned)
            continue
        trusted_time = watermark.get_trusted_time(totals.watermark, action.time)
        item_actions = actions[index - (length if action.kind == IMPRESSION else 1) : index]
        if is_learned:
            for named in item_actions:
                item_updates.touch_item(
                    state, named.item, action.time, trusted_time, False, scratch
                )
        updates_shared_state = bots.count_activity(user, action.time) and is_learned
        if is_learned and not updates_shared_state:
            bots.count_unlearned(state, user, action.user, bots.BOT)
        if action.kind == IMPRESSION:
            impression_updates.apply_impression(
                state, workspace, user, action, item_actions, is_learned, updates_shared_state
            )
        else:
            _apply_interaction(
                state, workspace, user, item_actions, trusted_time, is_learned, updates_shared_state
            )
        dirichlet.refresh_totals(state, DENSE_CATEGORY_COUNT * is_learned)
        if is_learned and batches.is_step_due(state, trusted_time):
            return index, _NO_SLOTS, True
    return index, _NO_SLOTS, False


@kernel
def _get_required_capacities(state: ModelState, action: Action, length: int) -> SlotCounts:
    """Return the slots that each of the user's arenas lacks for an action of `length` items."""
    user = state.users[action.user]
    seen_count, shown_count = int(action.kind <= RATING), max(length, action.slate != 0)
    affinities = user.category_affinities
    affinity_count = min(
        MAX_CATEGORIES * max(length, 1), state.totals.category_count - affinities.count
    )
    return (
        hash_map.get_required_capacity(state.seen_items, user.seen_items, seen_count),
        hash_map.get_required_capacity(state.shown_items, user.shown_items, shown_count),
        hash_map.get_required_capacity(state.category_affinities, affinities, affinity_count),
        hash_map.get_required_capacity(state.clicked_items, user.clicked_items, max(length, 1)),
    )


@kernel
def _apply_interaction(
    state: ModelState,
    workspace: Workspace,
    user: UserRecord,
    one_action: Array[Action],
    trusted_time: float,
    is_counted: bool,
    updates_shared_state: bool,
) -> None:
    action, totals, rating_scale = one_action[0], state.totals, state.settings.rating_scale
    row, is_click, is_purchase = action.item, action.kind != RATING, action.kind == PURCHASE
    seen = hash_map.find(state.seen_items, user.seen_items, row)
    rating = -1.0 if is_click else action.value / rating_scale
    feedback_weight = action.value if is_click else 1.0 * (rating > PARAMS.max_dislike_share)

    if is_purchase:
        feedback_weight *= conversion.get_purchase_weight(totals)
    outcome, influence = UNJOINED, 0.0
    if is_counted:
        outcome = impression_updates.join_interaction(
            state, workspace, user, one_action, feedback_weight > 0, updates_shared_state
        )
        edit(state.items[row]).click_count += 1
        if is_purchase:
            join.attribute_purchase(state, user, action)
    is_start = sessions.is_session_start(user, action.time)
    if is_start:
        candidate_lists.close_lists(user)
    if updates_shared_state and outcome != JOINED:
        kind = candidate_lists.SESSION_START if is_start else candidate_lists.WITHIN_SESSION
        is_trainable = _could_be_recommended(user, state.items[row], action.time, trusted_time)
        if candidate_lists.claim_list(state, kind, is_trainable):
            _train_implicit_ranker(state, workspace, user, action, kind)
        liking = (rating - PARAMS.max_dislike_share) / (1 - PARAMS.max_dislike_share)
        candidate_lists.label_choice(state, user, row, action.time, 1.0 if is_click else liking)
    if is_start:
        user.session_count += 1
        user.session_start_index = user.interaction_count
    if updates_shared_state:
        influence = bots.get_influence(seen)
        if influence > bots.PARAMS.min_influence:
            _update_shared_state(
                state, user, seen, action, feedback_weight, influence, trusted_time
            )
        else:
            bots.count_unlearned(state, user, action.user, bots.REPEATED_ITEM)

    if not is_click:
        stars, trains_item = (
            ratings.MAX_STARS * rating,
            updates_shared_state and not seen.flags & RATED,
        )
        error = ratings.train_on_rating(
            state, user, row, stars, action.time, trains_item, workspace.rating_scratch
        )
        totals.rating_squared_error += is_counted * (error * rating_scale / ratings.MAX_STARS) ** 2
    if feedback_weight > 0:
        dirichlet.count_click(state, user, state.items[row], feedback_weight, influence)
    seen = hash_map.find_or_add(state.seen_items, user.seen_items, row)
    sessions.count_interaction(user, seen, action.time)
    seen.count = max(seen.count, 0) + 1 if feedback_weight > 0 else -1
    seen.time, seen.interaction_index = action.time, user.interaction_count
    if is_purchase:
        seen.flags = seen.flags & ~AWAITS_PURCHASE | PURCHASED
    else:
        seen.flags |= AWAITS_PURCHASE if is_click else RATED
    interaction = recurrences.append_history(user, state.item_embeddings)
    interaction.time, interaction.item = action.time, row
    interaction.feedback_weight, interaction.rating = feedback_weight, rating
    interaction.awaited_slate = action.slate if outcome == AWAITING_IMPRESSION else 0
    totals.click_count += is_counted and is_click
    totals.rating_count += is_counted and not is_click
    if is_counted and is_purchase:
        state.items[row].purchase_count += 1
        totals.purchase_count += 1
        totals.revenue += max(action.amount, 0)


@kernel
def _update_shared_state(
    state: ModelState,
    user: UserRecord,
    seen: SeenItem,
    action: Action,
    feedback_weight: float,
    influence: float,
    trusted_time: float,
) -> None:
    """Learn what an interaction says of its item. The user's own state does not yet hold it."""
    row, weight = action.item, influence * (feedback_weight or PARAMS.dislike_weight)
    batches.queue_example(state, action, weight)
    sequence_knn.record_interaction(state, user, row, influence * feedback_weight)
    baskets.record_line(state, user, action)
    item_states.update_audience(state, user, row, weight)
    trends.count_interaction(state, row, weight, trusted_time)
    cooccurrence.count_pairs(state, user, row, weight)
    state.items[row].repeat_count += weight * sessions.is_repeat(user, seen)
    if user.session_count > 1:
        trends.count_returning_interaction(state.items[row], state.totals, weight)
    repeats.count_interaction(state.totals, seen, action, influence)
    if feedback_weight > 0:
        facets.count_click(state, user, row, influence)
    if action.kind != RATING:
        conversion.count_interaction(state, seen, action, influence)


@kernel
def _train_implicit_ranker(
    state: ModelState, workspace: Workspace, user: UserRecord, action: Action, kind: int
) -> None:
    """Store the candidates that the user would have had, and train on the stored lists."""
    context, scan, pool = workspace.context, workspace.scan, workspace.candidates
    impression_updates.retrieve_for_event(state, workspace, user, action, 0)
    sources.generate_candidates(state, user, context, workspace.eligibility, scan, 0, 0.0, pool)
    is_retrieved = get_position(pool.positions, action.item) >= 0
    if pool.count > 1 and (is_retrieved or kind == candidate_lists.SESSION_START):
        candidates, scratch = pool.records[: pool.count], workspace.ranker_scratch
        features.compute_features(state, user, context, scan, candidates)
        request_features = context.request_features
        implicit_ranker.score_candidates(
            state.implicit_ranker, request_features, candidates, scratch
        )
        candidate_lists.store_list(state, action, kind, request_features, pool)
        candidate_lists.train_on_lists(state, kind, scratch)
    else:
        candidate_lists.refund_list(state, kind)


@kernel
def _could_be_recommended(
    user: UserRecord, item: ItemRecord, time: float, trusted_time: float
) -> bool:
    """Return whether a slate could have offered this choice.

    None holds an item that is first named now. None is requested between a user's events of one
    instant, unless all times are equal.
    """
    if item.weighted_count == 0 and item.first_seen_at in (time, trusted_time):
        return False
    is_new_instant = get_interaction(user, 0).time != time
    return user.interaction_count == 0 or is_new_instant or user.history[0].time == time
