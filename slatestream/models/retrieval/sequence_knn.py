"""Which items follow which, read from the log of everyone's latest interactions.

For each of a user's last few items, the anchors, take the latest paths of other users through it.
Every path votes for the items around that point: equally for the transition score, and for the
kNN score by its overlap with the user's own history, as in sequence-aware kNN (Ludewig and
Jannach, 2018). Users who share an attribute with the user vote too, until the user has a history.
"""

import math
from typing import NamedTuple

from slatestream.jit import Array, float32, kernel, uint32
from slatestream.models.numerics import fast_log
from slatestream.models.statistics import neighbor_lists
from slatestream.state import interaction_log
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.learning import History, LogEntry
from slatestream.state.schema.sizes import MAX_HISTORY_LENGTH
from slatestream.state.schema.users import UserRecord
from slatestream.state.user_context import (
    MAX_PATHS,
    STEPS_AFTER,
    STEPS_BEFORE,
    Neighbors,
    NeighborScore,
)


class Hyperparameters(NamedTuple):
    anchor_count: int = 6
    paths_per_anchor: int = 8
    anchor_decay: float = 0.85
    """Of a path's kNN weight, for each step from the user's last item to its anchor."""
    match_decay: float = 0.95
    """Of a shared item's weight, for each step in the user's history and along a path."""
    dislike_match_weight: float = 0.6
    """A dislike is no anchor, but shows whose paths are like the user's."""
    knn_vote_decay: float = 0.8
    """Of a path's vote, for each step from the anchor."""
    transition_decay: float = 0.5
    """The same for the transition score, and for each step to an older anchor."""
    backward_weight: float = 0.6
    """Of the votes for the items before the anchor."""
    backward_step_count: int = 4
    knn_smoothing: float = 0.8
    """Added to the paths' total weight, so that a few paths give low scores."""
    transition_smoothing: float = 4.0
    attribute_smoothing: float = 40.0
    max_attribute_total: float = 2000.0
    """Past this weight an attribute's items are decayed, so that they follow change."""
    attribute_decay: float = 0.8


PARAMS = Hyperparameters()


@kernel
def record_interaction(state: ModelState, user: UserRecord, item: int, weight: float) -> None:
    """Add an interaction to the log, and to the groups of the user's attributes."""
    for row in user.attributes[: user.attribute_count]:
        group = edit(state.attributes[row])
        neighbor_lists.add_weight(group, item, weight)
        if group.total > PARAMS.max_attribute_total:
            neighbor_lists.decay_weights(group, PARAMS.attribute_decay)
    interaction_log.append_interaction(state, user, edit(state.items[item]), item)


@kernel
def get_score(neighbors: Neighbors, item: int) -> NeighborScore:
    """Return an item's scores, which are zero unless `score_neighbors` has written them."""
    score = neighbors.scores[item + 1]
    if score.epoch != neighbors.epoch:
        score.epoch = neighbors.epoch
        score.recency = score.match_weight = score.transition_score = score.knn_score = 0
    return score


@kernel
def score_neighbors(
    state: ModelState, user: UserRecord, history: History, neighbors: Neighbors
) -> None:
    """Write each item's chance to come next, and list the items that have one."""
    neighbors.epoch += 1
    neighbors.voted_count, recency = 0, 1.0
    for index in range(MAX_HISTORY_LENGTH):
        if history.feedback_weights[index]:
            score, is_liked = get_score(neighbors, history.items[index]), index < history.length
            score.recency += recency * is_liked
            rarity = 1 / fast_log(3 + state.items[history.items[index]].weighted_count)
            match_weight = rarity * (recency if is_liked else PARAMS.dislike_match_weight)
            score.match_weight = max(score.match_weight, match_weight)
            recency *= PARAMS.match_decay
    _find_paths(state, user, history, neighbors)
    _read_paths(state.interaction_log, neighbors)
    _count_path_votes(neighbors)
    for row in user.attributes[: user.attribute_count]:
        group = state.attributes[row]
        scale = 1 / math.sqrt(user.attribute_count) / (1 + history.interaction_count)
        for slot in range(len(group.keys)):
            if group.weights[slot] > 0:
                vote = scale * group.weights[slot] / (group.total + PARAMS.attribute_smoothing)
                _add_vote(neighbors, group.keys[slot], vote, vote)


@kernel
def _find_paths(
    state: ModelState, user: UserRecord, history: History, neighbors: Neighbors
) -> None:
    log, newest = state.interaction_log, state.totals.log_sequence
    anchor_count, count = min(history.length, PARAMS.anchor_count), 0
    for anchor in range(anchor_count):
        row = interaction_log.get_row(newest, state.items[history.items[anchor]].last_log_sequence)
        limit = min(
            count + PARAMS.paths_per_anchor * PARAMS.anchor_count // anchor_count, MAX_PATHS
        )
        age = -1
        for _ in range(2 * (limit - count)):
            if row == 0 or count == limit or interaction_log.get_age(newest, row) <= age:
                break  # a link that leads forward in time points to an overwritten entry
            if log[row].item_key and log[row].sequence_id != uint32(user.first_log_sequence):
                neighbors.path_starts[count], neighbors.path_anchors[count] = row, anchor
                count += 1
            row, age = log[row].previous_of_item, interaction_log.get_age(newest, row)
    neighbors.path_count = count


@kernel
def _read_paths(log: Array[LogEntry], neighbors: Neighbors) -> None:
    """Read and weigh all paths one step at a time, so that their cache misses overlap."""
    scores, epoch, count = neighbors.scores, neighbors.epoch, neighbors.path_count
    cursors, weights = neighbors.path_cursors, neighbors.path_weights
    for path in range(count):
        weights[path] = scores[log[neighbors.path_starts[path]].item_key].match_weight
    closeness = float32(1)
    for step in range(STEPS_BEFORE + STEPS_AFTER):
        if step in (0, STEPS_BEFORE):
            closeness = float32(1)
            for path in range(count):
                start = log[neighbors.path_starts[path]]
                cursors[path] = start.next if step else start.previous
        for path in range(count):
            entry = log[cursors[path]]
            cursors[path] = entry.previous if step < STEPS_BEFORE else entry.next
            neighbors.path_items[step, path] = entry.item_key
            score = scores[entry.item_key]
            weights[path] += closeness * score.match_weight * float32(score.epoch == epoch)
        closeness *= float32(PARAMS.match_decay)


@kernel
def _count_path_votes(neighbors: Neighbors) -> None:
    weights, anchors = neighbors.path_weights, neighbors.path_anchors
    knn_total, transition_total = PARAMS.knn_smoothing, PARAMS.transition_smoothing
    for path in range(neighbors.path_count):
        weights[path] *= weights[path] * PARAMS.anchor_decay ** anchors[path]
        knn_total += weights[path]
        transition_total += PARAMS.transition_decay ** anchors[path]
    for path in range(neighbors.path_count):
        transition_vote = PARAMS.transition_decay ** anchors[path] / transition_total
        knn_vote = weights[path] / knn_total
        _vote_along_path(neighbors, path, STEPS_BEFORE, STEPS_AFTER, transition_vote, knn_vote)
        transition_vote *= PARAMS.backward_weight
        knn_vote *= PARAMS.backward_weight
        _vote_along_path(neighbors, path, 0, PARAMS.backward_step_count, transition_vote, knn_vote)


@kernel
def _vote_along_path(
    neighbors: Neighbors,
    path: int,
    first_step: int,
    step_count: int,
    transition_vote: float,
    knn_vote: float,
) -> None:
    for step in range(first_step, first_step + step_count):
        if neighbors.path_items[step, path]:
            _add_vote(neighbors, neighbors.path_items[step, path] - 1, transition_vote, knn_vote)
        transition_vote *= PARAMS.transition_decay
        knn_vote *= PARAMS.knn_vote_decay


@kernel
def _add_vote(neighbors: Neighbors, item: int, transition_vote: float, knn_vote: float) -> None:
    score = get_score(neighbors, item)
    neighbors.voted_items[neighbors.voted_count] = item
    neighbors.voted_count += score.transition_score == 0
    score.transition_score += transition_vote
    score.knn_score += knn_vote
