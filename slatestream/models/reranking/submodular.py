"""The greedy submodular slate of Teo et al. (RecSys 2016).

    F(A) = Σ_{i∈A} s_i + Σ_c w_c · log(1 + n_c(A) / ε) - κ · (categories that pairs in A share)

s_i is an item's log click probability after the Thompson draw, the prior, the objective, boosts and
`calibration`'s bonus, so that one `diversity` suits sites with any click rate. An item with m
categories adds 1/m to each n_c. Within a session, what it adds to the second sum is capped.
Items with no categories are grouped by `clusters` instead. A `diversity` up to 1 gives w_c the
user's own weights from `calibration`, and more than 1 adds a weight for every group. κ is the
redundancy penalty that impressions have shown; as they accumulate, it and the click ranker take
over from most of w_c. A must hold the pinned items, and satisfy `max_per`.
"""

import math
from typing import NamedTuple

import numpy as np

from slatestream.jit import Array, float32, kernel
from slatestream.limits import MAX_CATEGORIES
from slatestream.models.preferences.categories import get_listed_rows
from slatestream.models.reranking import calibration, clusters, pins
from slatestream.models.retrieval import caps
from slatestream.state.model_state import ModelState
from slatestream.state.rules import CompiledRules
from slatestream.state.user_context import DIRECTION_COUNT, UserContext
from slatestream.state.workspace import Candidate, Candidates, Group, Pick, Selection, get_position

_UNAVAILABLE = float32(-1e30)  # the gain of an item that is selected, or that a cap rules out
_WITHHELD_BOOST = -1000.0  # of an item that is pinned on a later page


class Hyperparameters(NamedTuple):
    spread_weight: float = 4.0
    """What every w_c gains for each unit of `diversity` that does not calibrate."""
    personal_spread_share: float = 0.05
    """Of the first unit of `diversity`, under personal weights. The rest of it calibrates."""
    preference_share: float = 0.2
    """Of that gain that follows the category's weight. All of it would narrow the slate."""
    mass_scale: float = 0.6
    """ε."""
    max_gain: float = 1.7
    """Of the second term for one item within a session, so that relevance orders its category."""
    redundancy_scale: float = 3.5
    """Turns a loss on the probit scale into one of log probability."""
    lifted_share: float = 0.8
    """An untried item that the Thompson draw lifted is placed after this share of a slate."""


PARAMS = Hyperparameters()
_FIRST_GAINS = np.log1p(1 / PARAMS.mass_scale / np.arange(1, MAX_CATEGORIES + 1, dtype=np.float32))
"""What a group's first item adds to its logarithm, by the item's number of groups."""


@kernel
def assign_groups(
    state: ModelState,
    context: UserContext,
    diversity: float,
    redundancy_loss: float,
    candidates: Array[Candidate],
    selection: Selection,
) -> None:
    """Write each candidate's groups c, and to `selection` their weights w_c and κ."""
    category_count, groups = state.totals.category_count, selection.groups
    calibrated = calibration.get_personal_diversity(state, diversity)
    remaining_share = calibration.get_remaining_share(state)
    calibration.limit_deficits(context, calibrated * remaining_share, candidates)
    for candidate in candidates:
        item = state.items[candidate.item]
        candidate.is_pinned = False
        candidate.group_count = item.category_count if diversity > 0 else 0
        for index in range(candidate.group_count):
            candidate.groups[index] = item.categories[index]
        candidate.group_share = 1 / max(candidate.group_count, 1)
        if diversity > 0 and item.category_count == 0:
            embedding = state.item_embeddings[candidate.item]
            cluster = clusters.assign_cluster(embedding, DIRECTION_COUNT, context.clusters)
            candidate.groups[0], candidate.group_count = category_count + cluster, 1
    spread = PARAMS.spread_weight * (diversity - (1 - PARAMS.personal_spread_share) * calibrated)
    spread *= remaining_share
    preferences, max_preference = context.preferences, 1e-30
    for row in get_listed_rows(preferences):
        max_preference = max(max_preference, preferences.categories[row].diffused)
    for row in get_listed_rows(preferences):
        entry = preferences.categories[row]
        affinity = math.sqrt(entry.diffused / max_preference)
        spread_share = 1 + PARAMS.preference_share * (affinity - 1)
        _reset_group(groups[row], entry.slate_weight + spread * spread_share)
    for cluster, weight in enumerate(context.clusters.slate_weights):
        _reset_group(groups[category_count + cluster], weight + spread)
    session_share = 1 - calibration.get_return_share(context)
    selection.max_gain = PARAMS.max_gain * (calibrated + spread) / (session_share + 1e-6)
    selection.redundancy_penalty = diversity * PARAMS.redundancy_scale * redundancy_loss


@kernel
def select_greedily(
    pool: Candidates, rules: CompiledRules, selection: Selection, picks: Array[Pick]
) -> int:
    """Fill `picks`, and return how many there are.

    Gains only fall as the slate grows, so a stale gain is a bound that spares most updates (CELF).
    """
    candidates, gains = pool.records[: pool.count], selection.gains
    pick_count = pinned_count = _select_pins(pool, rules, selection, picks)
    for index, candidate in enumerate(candidates):
        gains[index] = (
            _UNAVAILABLE if candidate.is_pinned else _compute_gain(rules, selection, candidate)
        )
    slate_size = min(len(picks), len(candidates))
    while pick_count < slate_size:
        best = 0
        for index in range(len(candidates)):
            best = index if gains[index] > gains[best] else best
        if gains[best] == _UNAVAILABLE:
            break
        gains[best] = best_gain = float32(_compute_gain(rules, selection, candidates[best]))
        for index in range(len(candidates)):
            if gains[index] > best_gain:
                gains[index] = _compute_gain(rules, selection, candidates[index])
                if gains[index] > best_gain:
                    best, best_gain = index, gains[index]
        if best_gain == _UNAVAILABLE:
            break
        if pick_count >= int(PARAMS.lifted_share * slate_size):
            best = _lift_untried(rules, selection, candidates, best, best_gain)
        _select(candidates, best, rules, selection, picks[pick_count])
        gains[best], pick_count = _UNAVAILABLE, pick_count + 1
    pins.move_into_position(rules, pinned_count, picks[:pick_count])
    return pick_count


@kernel
def _reset_group(group: Group, weight: float) -> None:
    group.weight, group.selected_mass, group.selected_count = weight, 0, 0


@kernel
def _select_pins(
    pool: Candidates, rules: CompiledRules, selection: Selection, picks: Array[Pick]
) -> int:
    """Select and count this page's pinned candidates, and hold back those of later pages."""
    caps.reset_counts(rules)
    count = 0
    for pin in rules.pins:
        index = get_position(pool.positions, pin.item)
        if index >= 0 and pin.position < len(picks):
            pool.records[index].is_pinned = True
            _compute_gain(rules, selection, pool.records[index])
            _select(pool.records, index, rules, selection, picks[count])
            count += 1
        elif index >= 0:
            pool.records[index].boost, pool.records[index].is_lifted = _WITHHELD_BOOST, False
    return count


@kernel
def _select(
    candidates: Array[Candidate], index: int, rules: CompiledRules, selection: Selection, pick: Pick
) -> None:
    winner = candidates[index]
    pick.item, pick.candidate, pick.probability = winner.item, index, math.exp(winner.relevance)
    caps.count_item(rules, winner.item)
    for row in winner.groups[: winner.group_count]:
        selection.groups[row].selected_mass += winner.group_share
        selection.groups[row].selected_count += 1


@kernel
def _lift_untried(
    rules: CompiledRules,
    selection: Selection,
    candidates: Array[Candidate],
    best: int,
    best_gain: float,
) -> int:
    """Raise a lifted candidate's gain to `best_gain`, and return its index, or else `best`."""
    for index, candidate in enumerate(candidates):
        if candidate.is_lifted and selection.gains[index] != _UNAVAILABLE:
            gain = _compute_gain(rules, selection, candidate)
            if gain != _UNAVAILABLE:
                candidate.exploration += max(best_gain - gain, 0)
                return index
    return best


@kernel
def _compute_gain(rules: CompiledRules, selection: Selection, candidate: Candidate) -> float:
    """Return what the candidate would add to F now, and write its `diversity` term."""
    term, overlap_count, share = candidate.taste_bonus, float32(0), candidate.group_share
    for index in range(candidate.group_count):
        group = selection.groups[candidate.groups[index]]
        overlap_count += group.selected_count
        if group.selected_count:
            term += group.weight * math.log1p(share / (PARAMS.mass_scale + group.selected_mass))
        else:
            term += group.weight * _FIRST_GAINS[candidate.group_count - 1]
    term = min(term, candidate.taste_bonus + selection.max_gain)
    term -= selection.redundancy_penalty * overlap_count
    candidate.diversity = term
    if len(rules.cap_limits) and not caps.has_capacity(rules, candidate.item, 1):
        return _UNAVAILABLE
    score = candidate.relevance + candidate.exploration + candidate.novelty
    return score + candidate.objective + candidate.boost + term
