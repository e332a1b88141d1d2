"""The implicit ranker's examples: a request's best candidates, labeled by what the user then chose.

A list is stored with the features that it had before the choice. One from the start of a returning
user's session is labeled by every item of that session. Any other is labeled by every item of its
instant, so that a basket is a set, and faintly by the next few. Session starts have their own ring
and their own budget, so that the far more frequent later events do not crowd them out.
"""

from typing import NamedTuple

from slatestream.jit import Array, kernel
from slatestream.models.actions import Action
from slatestream.models.numerics import splitmix64
from slatestream.models.ranking import implicit_ranker
from slatestream.models.retrieval.scan import build_histogram, select_top_k
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.features import LEVELS_PER_KNOT
from slatestream.state.schema.learning import CandidateList
from slatestream.state.schema.sizes import (
    CANDIDATE_LIST_CAPACITY,
    CANDIDATE_LIST_LENGTH,
    FEATURE_COUNT,
    RANKER_CONTEXT_DIM,
)
from slatestream.state.schema.users import UserRecord
from slatestream.state.workspace import Candidates, RankerScratch, get_position

WITHIN_SESSION, SESSION_START = range(2)  # kinds of list


class Hyperparameters(NamedTuple):
    events_per_list: float = 15.0
    """At an `effort` of 1."""
    events_per_start_list: float = 14.0
    """The same for lists from session starts."""
    refund: float = 0.6
    """Of a list's budget, if retrieval missed the chosen item and nothing more was computed."""
    max_saved_lists: float = 16.0
    """An unused budget is kept up to this, and session starts may spend what is left over."""
    effort_exponent: float = 1.9
    """It is above 1, since at low effort the embeddings gain more from training."""
    warm_up_lists: float = 300.0
    """A new model stores a list at every event, and waits for one more after each so many."""
    steps_per_list: int = 3
    steps_per_start_list: int = 5
    label_delay: int = 4
    """A list is first trained on when so many more have been stored, so that it has its labels."""
    follow_count: int = 4
    """Interactions after a list's own instant that still label it, within a session."""
    follow_label: float = 0.4
    follow_decay: float = 0.75
    """Their label is the former times the latter to the power of their distance."""


PARAMS = Hyperparameters()


@kernel
def claim_list(state: ModelState, kind: int, is_trainable: bool) -> bool:
    """Add an event's budget, and spend it if that covers a list."""
    totals, credits = state.totals, state.totals.candidate_list_credits
    for each_kind, event_count in enumerate((PARAMS.events_per_list, PARAMS.events_per_start_list)):
        warm_up_cost = 1 + totals.candidate_list_counts[each_kind] / PARAMS.warm_up_lists
        cost = min(warm_up_cost, event_count)
        credit = credits[each_kind] + state.settings.effort**PARAMS.effort_exponent / cost
        credits[each_kind] = min(credit, PARAMS.max_saved_lists)
    if credits[kind] < 1 and credits[WITHIN_SESSION] == PARAMS.max_saved_lists:
        kind = WITHIN_SESSION
    is_claimed = is_trainable and credits[kind] >= 1
    credits[kind] -= is_claimed
    return is_claimed


@kernel
def refund_list(state: ModelState, kind: int) -> None:
    state.totals.candidate_list_credits[kind] += PARAMS.refund


@kernel
def store_list(
    state: ModelState,
    action: Action,
    kind: int,
    context: Array[float],
    candidates: Candidates,
) -> None:
    """Store the candidates with the highest `base_score`, and open the list for labels.

    The item of `action` is kept however it scored, so that the worst errors are trained on too.
    """
    totals, records, user_row = state.totals, candidates.records, action.user
    indexes, scores, top = candidates.source_items, candidates.source_scores, candidates.top_items
    for index in range(candidates.count):
        indexes[index], scores[index] = index, records[index].base_score
    build_histogram(scores, candidates.count, candidates.histogram)
    totals.candidate_list_counts[kind] += 1
    sequence = state.users[user_row].list_sequences[kind] = totals.candidate_list_counts[kind]
    example = edit(_get_list(state, kind, sequence))
    example.user, example.time = user_row, action.time
    example.step_count, example.has_label = 0, False
    example.interaction_count = state.users[user_row].interaction_count
    example.count = select_top_k(
        indexes, scores, candidates.count, candidates.histogram, CANDIDATE_LIST_LENGTH, top
    )
    chosen_index = get_position(candidates.positions, action.item)
    if chosen_index >= 0 and chosen_index not in top[: example.count]:
        top[example.count - 1] = chosen_index
    for index in range(RANKER_CONTEXT_DIM):
        example.context[index] = context[index]
    for index in range(CANDIDATE_LIST_LENGTH):
        candidate, is_used = records[top[index % example.count]], index < example.count
        example.items[index], example.labels[index] = candidate.item if is_used else -1, 0
        for feature in range(FEATURE_COUNT):
            example.features[index, feature] = int(
                LEVELS_PER_KNOT * candidate.features[feature] + 0.5
            )


@kernel
def close_lists(user: UserRecord) -> None:
    user.list_sequences[WITHIN_SESSION] = user.list_sequences[SESSION_START] = 0


@kernel
def label_choice(
    state: ModelState, user: UserRecord, item: int, time: float, liking: float
) -> None:
    """Label an item in the user's open lists.

    A returning user's first slate should hold what they will like, so its label is `liking`, from 0
    to 1. Any other follows the user's attention, which a dislike shows too.
    """
    for kind in (WITHIN_SESSION, SESSION_START):
        sequence = user.list_sequences[kind]
        if sequence <= max(state.totals.candidate_list_counts[kind] - CANDIDATE_LIST_CAPACITY, 0):
            continue
        example, label = _get_list(state, kind, sequence), liking
        distance = (user.interaction_count - example.interaction_count) * (time != example.time)
        if kind == WITHIN_SESSION or example.interaction_count == 0:
            label = PARAMS.follow_label * PARAMS.follow_decay**distance if distance else 1.0
            label *= distance <= PARAMS.follow_count
        for index in range(example.count if label > 0 else 0):
            if example.items[index] == item and label > example.labels[index]:
                edit(example).labels[index], example.has_label = label, True


@kernel
def train_on_lists(state: ModelState, kind: int, scratch: RankerScratch) -> None:
    """Train the ranker on one recent list of a kind, and on some random ones.

    While the stream has hardly any later events, a new visitor's list also replays one of theirs,
    or a run of one-click visitors would overwrite what the ranker knows of users with a history.
    """
    counts, credits = state.totals.candidate_list_counts, state.totals.candidate_list_credits
    seed = splitmix64(state.settings.seed + kind, counts[kind])
    step_count = PARAMS.steps_per_start_list if kind == SESSION_START else PARAMS.steps_per_list
    is_idle = kind == SESSION_START and credits[WITHIN_SESSION] >= PARAMS.max_saved_lists - 1
    is_new_visitor = _get_list(state, kind, counts[kind]).interaction_count == 0
    for step in range(step_count + (is_idle and is_new_visitor and counts[WITHIN_SESSION] > 0)):
        ring = kind if step < step_count else WITHIN_SESSION
        stored_count = min(counts[ring], CANDIDATE_LIST_CAPACITY)
        recent_age = min(stored_count // 8, PARAMS.label_delay)
        age = splitmix64(seed, step) % stored_count if step else recent_age
        example = _get_list(state, ring, counts[ring] - age)
        if example.has_label:
            implicit_ranker.train_on_list(state, example, splitmix64(~seed, step), scratch)
            edit(example).step_count += 1


@kernel
def _get_list(state: ModelState, kind: int, sequence: int) -> CandidateList:
    return state.candidate_lists[2 * ((sequence - 1) % CANDIDATE_LIST_CAPACITY) + kind]
